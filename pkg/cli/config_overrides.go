package cli

import (
	"slices"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/manifest"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// override is what the annotations of one Namespace, or of one Service's template, come to.
type override struct {
	Kind      string         `json:"kind"`
	Namespace string         `json:"namespace,omitempty"`
	Name      string         `json:"name"`
	Settings  []view.Setting `json:"settings"`
}

func (o override) title() string {
	return failure.Printable(manifest.Title(o.Kind, o.Namespace, o.Name), 2*maxName)
}

func (r *configReport) addOverrides(cluster config.Settings, in manifest.Settings, focus string) {
	inNamespace := map[string]config.Settings{}
	for _, namespace := range in.Namespaces {
		o := override{Kind: "Namespace", Name: namespace.Name}
		outer, _ := cluster.For(namespace.Name, nil)
		own, problems := cluster.InNamespace(namespace.Annotations)
		own, _ = own.For(namespace.Name, nil)
		if inNamespace[namespace.Name] = own; focus != "" && namespace.Name == focus {
			r.Namespace, r.Settings = focus, view.Settings(own)
		} else {
			o.Settings = overridden(outer, own, namespace.Annotations)
		}
		r.add(o, problems, config.AsLabels(namespace.Labels, namespace.Annotations))
	}
	for _, service := range in.Services {
		outer, read := inNamespace[service.Namespace]
		if !read {
			outer, _ = cluster.For(service.Namespace, nil)
		}
		template := service.Spec.Template.Annotations
		own, problems := outer.For(service.Namespace, template)
		o := override{Kind: "Service", Namespace: service.Namespace, Name: service.Name, Settings: overridden(outer, own, template)}
		if !read && in.ConfigMap != nil {
			o.Settings = sameKeys(view.Settings(own.Unread(config.FromNamespace)), o.Settings)
		}
		r.add(o, problems, config.Misplaced(service.Annotations, template))
	}
}

func (r *configReport) add(o override, problems []config.Problem, warnings []string) {
	if len(o.Settings) > 0 {
		r.Overrides = append(r.Overrides, o)
	}
	for _, problem := range problems {
		r.Problems = append(r.Problems, o.title()+": "+problem.String())
	}
	for _, warning := range warnings {
		r.warnings = append(r.warnings, o.title()+": "+warning)
	}
}

// overridden lists the settings that the annotations change, and those that they name in vain.
func overridden(outer, own config.Settings, annotations map[string]string) []view.Setting {
	before := view.Settings(outer)
	return slices.DeleteFunc(view.Settings(own), func(s view.Setting) bool {
		_, named := annotations[guard.AnnotationPrefix+s.Key]
		return !named && slices.Contains(before, s)
	})
}

func sameKeys(all, like []view.Setting) []view.Setting {
	return slices.DeleteFunc(all, func(s view.Setting) bool {
		return !slices.ContainsFunc(like, func(other view.Setting) bool { return other.Key == s.Key })
	})
}
