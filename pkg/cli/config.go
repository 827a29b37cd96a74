package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/configmap"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/manifest"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

func newConfigCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "config",
		Short:   "Check the guard's settings",
		Example: e.examples("Check a file before it is applied", "config check -f "+guard.ConfigName+".yaml"),
		Args:    cobra.NoArgs,
		// Without this, a misspelt subcommand would pass in CI.
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newConfigCheckCommand(e))
	return cmd
}

type configCheckOptions struct {
	*env
	output     *output
	file       fileName
	everywhere bool
}

func newConfigCheckCommand(e *env) *cobra.Command {
	o := &configCheckOptions{env: e}
	cmd := &cobra.Command{
		Use:   "check [-f FILE | -n NAMESPACE | -A]",
		Short: "Print the settings and where each comes from, and fail if one is wrong",
		Long: "Print the settings that ConfigMap " + guard.ConfigName + " gives, and those that Namespaces and Knative\n" +
			"Services override. The exit code is 1 for a bad value, an unknown key, or a value for which kubectl\n" +
			"apply would refuse the file.",
		Example: e.examples(
			"Check a ConfigMap, Namespaces or Services before they are applied, with no cluster", "config check -f "+guard.ConfigName+".yaml",
			"Check the ConfigMap in the cluster", "config check",
			"What is in force for one team?", "config check -n shop",
			"Which namespaces and services have settings of their own?", "config check -A"),
	}
	o.output = e.addOutputFlags(cmd)
	addAllNamespacesFlag(cmd, &o.everywhere)
	o.file.addFlag(cmd, "A file that has the ConfigMap, Namespaces or Knative Services")
	cmd.MarkFlagsMutuallyExclusive("filename", "all-namespaces")
	return e.bind(cmd, o)
}

func (*configCheckOptions) Validate([]string) error { return nil }

func (o *configCheckOptions) Run(ctx context.Context, _ []string) (err error) {
	r := configReport{Settings: []view.Setting{}, Problems: []string{}, warn: o.warn}
	if o.file != "" {
		err = o.checkFile(&r)
	} else {
		err = o.checkCluster(ctx, &r)
	}
	if err != nil {
		return err
	}
	r.Valid = len(r.Problems) == 0
	if err := o.output.print(r); err != nil || r.Valid {
		return err
	}
	return errors.New("the configuration has " + view.Count(len(r.Problems), "problem"))
}

func (o *configCheckOptions) checkFile(r *configReport) error {
	var in manifest.Settings
	err := o.file.read(o.In, fmt.Sprintf("kubectl get configmap %s -n %s -o yaml", guard.ConfigName, o.guardNamespace()), func(input io.Reader) (err error) {
		in, err = manifest.ReadSettings(input)
		return err
	})
	if err != nil {
		return err
	}
	for _, refusal := range in.Refusals {
		r.addProblem(refusal)
	}
	settings := config.Defaults()
	if cm := in.ConfigMap; cm != nil {
		if cm.Namespace != "" && cm.Namespace != o.guardNamespace() {
			o.warn(fmt.Sprintf("the ConfigMap is in namespace %s, and the guard reads it only in its own (see --knative-namespace)", cm.Namespace))
		}
		var problems []config.Problem
		settings, problems = config.Parse(cm.Data, nil)
		r.addConfigMap(cm, settings, problems)
	}
	for _, service := range in.Services {
		service.Namespace = cmp.Or(service.Namespace, *o.kube.Namespace)
	}
	r.addOverrides(settings, in, "")
	return nil
}

// checkCluster goes by -n alone, and not by the kubeconfig's namespace: with no flag, an admin asks
// about the ConfigMap.
func (o *configCheckOptions) checkCluster(ctx context.Context, r *configReport) error {
	if _, err := o.open(); err != nil {
		return err
	}
	cm, err := o.client.ConfigMap(ctx)
	if err != nil {
		return err
	}
	settings, problems := config.ParseLive(cm.Data)
	r.addConfigMap(cm, settings, problems)
	in, namespace := manifest.Settings{ConfigMap: cm}, *o.kube.Namespace
	if o.everywhere {
		namespace = metav1.NamespaceAll
	} else if namespace == "" {
		return nil
	}
	in.Namespaces, in.Services, err = o.client.Overriders(ctx, namespace)
	r.addOverrides(settings, in, namespace)
	return err
}

type configReport struct {
	Valid bool `json:"valid"`
	// Namespace is set if Settings are that namespace's, and not only the ConfigMap's.
	Namespace string `json:"namespace,omitempty"`
	// Settings is empty for a file with no ConfigMap.
	Settings  []view.Setting `json:"settings"`
	Overrides []override     `json:"overrides,omitempty"`
	Problems  []string       `json:"problems"`

	warn func(string)
}

// override is what the annotations of one Namespace, or of one Service's template, come to.
type override struct {
	Kind      string         `json:"kind"`
	Namespace string         `json:"namespace,omitempty"`
	Name      string         `json:"name"`
	Settings  []view.Setting `json:"settings"`
}

func (o override) title() string {
	return failure.Printable(manifest.Title(o.Kind, o.Namespace, o.Name), maxLine/2)
}

func (r *configReport) addProblem(text string) {
	r.Problems = append(r.Problems, failure.Printable(text, maxLine))
}

func (r *configReport) addConfigMap(cm *corev1.ConfigMap, settings config.Settings, problems []config.Problem) {
	r.Settings = view.Settings(settings)
	for _, entry := range onlyInExample(cm.Data) {
		r.warn(fmt.Sprintf("%s is %s only in %s, which is documentation: a setting goes directly under data", entry.Key, entry.Value, configmap.ExampleKey))
	}
	for _, key := range slices.Sorted(maps.Keys(cm.BinaryData)) {
		r.addProblem(key + ": the guard does not read binaryData; move it to data")
	}
	for _, problem := range problems {
		r.addProblem(problem.String())
	}
}

// onlyInExample lists the settings that someone has changed in the example block, to no effect.
func onlyInExample(data map[string]string) (changed []config.Entry) {
	example := map[string]string{}
	for line := range strings.Lines(data[configmap.ExampleKey]) {
		if key, value, ok := strings.Cut(line, ":"); ok {
			example[strings.TrimSpace(key)] = strings.Trim(strings.TrimSpace(value), `"'`)
		}
	}
	shown, _ := config.Parse(example, nil)
	actual, _ := config.Parse(data, nil)
	unchanged, inForce := config.Defaults().Entries(), actual.Entries()
	for i, entry := range shown.Entries() {
		if entry.Source == config.FromConfigMap && entry.Value != unchanged[i].Value && entry.Value != inForce[i].Value {
			changed = append(changed, entry)
		}
	}
	return changed
}

// addOverrides makes the settings of the namespace in focus, if there is one, the report's own.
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
			o.Settings = overridden(outer, own, own, namespace.Annotations)
		}
		r.addOverride(o, problems, config.AsLabels(namespace.Labels, namespace.Annotations))
	}
	for _, service := range in.Services {
		outer, read := inNamespace[service.Namespace]
		if !read {
			outer, _ = cluster.For(service.Namespace, nil)
		}
		template := service.Spec.Template.Annotations
		own, problems := outer.For(service.Namespace, template)
		known := own
		if !read && in.ConfigMap != nil {
			known = own.Unread(config.FromNamespace)
		}
		o := override{Kind: "Service", Namespace: service.Namespace, Name: service.Name, Settings: overridden(outer, own, known, template)}
		r.addOverride(o, problems, config.Misplaced(service.Annotations, template))
	}
}

func (r *configReport) addOverride(o override, problems []config.Problem, warnings []string) {
	if len(o.Settings) > 0 {
		r.Overrides = append(r.Overrides, o)
	}
	for _, problem := range problems {
		r.addProblem(o.title() + ": " + problem.String())
	}
	for _, warning := range warnings {
		r.warn(o.title() + ": " + warning)
	}
}

// overridden lists what is known of the settings that annotations change, or name in vain.
func overridden(outer, own, known config.Settings, annotations map[string]string) (listed []view.Setting) {
	before, after := outer.Entries(), own.Entries()
	for i, setting := range view.Settings(known) {
		if _, named := annotations[guard.AnnotationPrefix+setting.Key]; named || before[i] != after[i] {
			listed = append(listed, setting)
		}
	}
	return listed
}

func (r configReport) Draw(page *screen.Page) {
	switch {
	case len(r.Settings) > 0 && r.Namespace != "":
		page.Linef("In namespace %s:", r.Namespace)
		view.DrawSettings(page, "", r.Settings)
	case len(r.Settings) > 0:
		view.DrawSettings(page, "", r.Settings)
	case len(r.Overrides) > 0:
		page.Linef("The file has no ConfigMap, so this is only what it asks for. The cluster may have a weaker mode.")
	default:
		page.Linef("The file has no setting.")
	}
	for _, o := range r.Overrides {
		page.Heading(o.title())
		view.DrawSettings(page, view.Indent, o.Settings)
	}
	if !r.Valid {
		page.Heading("Problems")
	}
	for _, problem := range r.Problems {
		page.Line(screen.Cell{Text: view.Indent + problem, Style: screen.Red})
	}
}
