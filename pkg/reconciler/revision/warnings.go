package revision

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

// misplacedDelay lets the revision appear that is made by the same edit as a Service's annotation.
const misplacedDelay = 5 * time.Second

// misplaced are the settings on a Service that its template lacks.
type misplaced struct {
	warnings []string
	since    time.Time
	sent     bool
}

// warnOfSettings tells of the mistakes that belong to no revision.
func (r *reconciler) warnOfSettings() {
	if !r.leads() {
		return
	}
	loaded := r.settings.Load()
	r.events.invalid(loaded.Source, lines(loaded.Problems))
	for _, item := range r.informers.Namespaces.GetStore().List() {
		if namespace, ok := item.(*corev1.Namespace); ok {
			r.warnOfNamespace(namespace)
		}
	}
}

func (r *reconciler) warnOfNamespace(namespace *corev1.Namespace) {
	cluster := r.settings.Load()
	if outer, _ := cluster.For(namespace.Name, nil); outer.Mode == config.Disabled || !r.leads() {
		return
	}
	_, problems := cluster.InNamespace(namespace.Annotations)
	// With no namespace of its own the Event would go to "default", where the team cannot read it.
	about := &corev1.ObjectReference{APIVersion: "v1", Kind: "Namespace", Namespace: namespace.Name, Name: namespace.Name, UID: namespace.UID}
	r.events.invalid(about, append(lines(problems), config.AsLabels(namespace.Labels, namespace.Annotations)...))
}

// warnOfService needs no informer of Services. Serving copies their annotations to the Route, and
// their template's to the newest revision.
func (r *reconciler) warnOfService(o hold.Objects, m *misplaced) {
	rev := o.Revision
	route := watch.Find[*servingv1.Route](r.informers.Routes, rev.Namespace, rev.Labels[serving.ConfigurationLabelKey])
	if route == nil || serviceOf(route) == nil {
		return
	}
	warnings := config.Misplaced(route.Annotations, rev.Annotations)
	if len(warnings) == 0 || len(o.Newer()) > 0 || r.settingsOf(rev).Mode == config.Disabled {
		*m = misplaced{}
		return
	}
	if !slices.Equal(m.warnings, warnings) {
		*m = misplaced{warnings: warnings, since: r.now()}
	}
	if wait := m.since.Add(misplacedDelay).Sub(r.now()); wait > 0 {
		r.enqueue(idOf(rev).NamespacedName, wait)
	} else if !m.sent {
		r.events.invalid(serviceOf(route), warnings)
		m.sent = true
	}
}

func lines(problems []config.Problem) (all []string) {
	for _, problem := range problems {
		all = append(all, problem.String())
	}
	return all
}
