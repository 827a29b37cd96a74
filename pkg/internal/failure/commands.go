package failure

import (
	"k8s.io/apimachinery/pkg/util/validation"
	"knative.dev/serving/pkg/apis/serving"
)

// Pods says which pods a hint is about, so that its commands run as they stand. Where too little is
// known, the hint has no command.
type Pods struct {
	Namespace string
	// Name is that of one pod. Without it, a command selects all of the Revision's.
	Name, Revision string
	// Gone is true if the pods have been removed. A hint then names no command that needs one.
	Gone bool
}

// pasteable drops a name that is not one: it can come from a file, and goes to a shell.
func pasteable(name string) string {
	if len(validation.IsDNS1123Subdomain(name)) == 0 {
		return name
	}
	return ""
}

func (p Pods) inNamespace() string { return around(" -n ", pasteable(p.Namespace), "") }

// selection picks the pods on a command line. It is empty if there are none to pick.
func (p Pods) selection() string {
	switch {
	case p.Gone:
		return ""
	case pasteable(p.Name) != "":
		return p.Name + p.inNamespace()
	}
	return around("-l "+serving.RevisionLabelKey+"=", pasteable(p.Revision), p.inNamespace())
}

// WithLogs ends a sentence with the command that prints a container's log.
func (p Pods) WithLogs(container string, flags ...string) string {
	rest := around(" -c ", pasteable(container), "")
	for _, flag := range flags {
		rest += " " + flag
	}
	if pasteable(p.Name) == "" {
		// With a selector, kubectl prints 10 lines, and stops at the first pod that has no such log.
		rest += " --tail=50 --ignore-errors"
	}
	return around(" with: kubectl logs ", p.selection(), rest)
}

// WithEvents ends a sentence with the command that prints the pods' Events.
func (p Pods) WithEvents() string {
	if selection := p.selection(); selection != "" {
		return " with: kubectl describe pod " + selection
	}
	return " with: kubectl get events" + p.inNamespace() + around(" --field-selector involvedObject.name=", pasteable(p.Name), "")
}

// withDescribe ends a sentence with the command that describes the object of a kind that has the revision's name.
func (p Pods) withDescribe(kind string) string {
	return around(" with: kubectl describe "+kind+" ", pasteable(p.Revision), p.inNamespace())
}
