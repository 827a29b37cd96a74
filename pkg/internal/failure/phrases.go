package failure

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"
)

var placeholder = regexp.MustCompile(`\{[a-z ]+\}`)

// phrases fills the placeholders of the tables' sentences. Those that may come out empty bring their
// own leading space. Each must be true without facts too, since earlier releases stored none.
var phrases = map[string]func(*summary) string{
	"{pods}":            func(s *summary) string { return s.plural("1 pod", fmt.Sprint(s.count, " pods")) },
	"{pods were}":       func(s *summary) string { return s.plural("1 pod was", fmt.Sprint(s.count, " pods were")) },
	"{pods have}":       func(s *summary) string { return s.plural("1 pod has", fmt.Sprint(s.count, " pods have")) },
	"{times}":           func(s *summary) string { return s.plural("once", fmt.Sprint(s.count, " times")) },
	"{containers}":      func(s *summary) string { return s.plural("a container", "containers") },
	"{span}":            (*summary).span,
	"{nodes}":           func(s *summary) string { return cmp.Or(s.nodes(), "the node") },
	"{on nodes}":        func(s *summary) string { return around(" on ", s.nodes(), "") },
	"{node}":            func(s *summary) string { return cmp.Or(s.shown.Node, "the node") },
	"{detail}":          (*summary).detail,
	"{node detail}":     func(s *summary) string { return around(" (", s.shown.Detail, ")") },
	"{container}":       (*summary).container,
	"{injected}":        (*summary).injected,
	"{if injected}":     func(s *summary) string { return around(". ", s.injected(), "") },
	"{allowance}":       (*summary).allowance,
	"{storage limit}":   (*summary).storageSetting,
	"{memory limit}":    (*summary).memorySetting,
	"{defaults}":        (*summary).defaults,
	"{image}":           (*summary).image,
	"{request}":         (*summary).request,
	"{thresholds}":      (*summary).thresholds,
	"{read output}":     (*summary).readOutput,
	"{with events}":     func(s *summary) string { return s.pods.WithEvents() },
	"{with claims}":     func(s *summary) string { return " with: kubectl describe pvc" + s.pods.inNamespace() },
	"{with conditions}": func(s *summary) string { return s.pods.withDescribe("revision") },
	"{with health}":     func(s *summary) string { return s.pods.withDescribe("revisionhealth") },
}

func (s *summary) fill(template string) string {
	return placeholder.ReplaceAllStringFunc(template, func(name string) string { return phrases[name](s) })
}

func (s *summary) plural(one, many string) string {
	if s.count == 1 {
		return one
	}
	return many
}

func (s *summary) span() string {
	span := s.last.Sub(s.first).Round(time.Second)
	if s.count == 1 || s.first.IsZero() || span <= 0 {
		return ""
	}
	return " in " + span.String()
}

// nodes names those with the most failures.
func (s *summary) nodes() string {
	names := slices.SortedFunc(maps.Keys(s.byNode), func(a, b string) int {
		return cmp.Or(cmp.Compare(s.byNode[b], s.byNode[a]), cmp.Compare(a, b))
	})
	return listNodes(slices.DeleteFunc(names, func(name string) bool { return name == "" }), s.byNode[""] > 0)
}

// detail says whose figures they are, where several nodes are to blame.
func (s *summary) detail() string {
	var whose string
	if len(s.byNode) > 1 && s.variant.blame == BlameNode {
		whose = around("", s.shown.Node, ": ")
	}
	return around(" ("+whose, s.shown.Detail, ")")
}

func (s *summary) container() string {
	return cmp.Or(around("container ", s.shown.Facts.Container, ""), "the container")
}

// injector is empty unless the container is known to be injected, by its name or by the variant.
func (s *summary) injector() injector {
	if name := s.shown.Facts.Container; name != "" || s.variant.test != inInjected && s.variant.containers == nil {
		return injectorOf(name)
	}
	return injector{name: "The platform", place: "the injector's settings"}
}

func (s *summary) injected() string {
	by := s.injector()
	return around("", by.name, " adds "+s.container()+", which is configured in "+by.place+", not in the service's containers")
}

func (s *summary) allowance() string {
	known, whose := s.shown.Facts, s.plural("its ", "their ")
	if known.Limit == "" {
		return whose + "limit of ephemeral storage" + s.detail()
	}
	owner := facts{container: known.Container, volume: known.Volume}.subject()
	return whose + known.Limit + " of ephemeral storage" + around(" (", owner, ")")
}

func (s *summary) storageSetting() string {
	known, by := s.shown.Facts, s.injector()
	setting := cmp.Or(by.storage, around("its ephemeral-storage limit in ", by.place, ""), "resources.limits.ephemeral-storage")
	switch {
	case known.Limit == "":
		return setting + " (or the limit of the emptyDir volume or injected container that ran over)"
	case known.Volume != "":
		return "the sizeLimit of emptyDir volume " + known.Volume + " above " + known.Limit + " (and any " + setting + " to match)"
	}
	return setting + " above " + known.Limit
}

func (s *summary) memorySetting() string {
	switch by := s.injector(); {
	case by.name != "":
		return cmp.Or(by.memory, "its memory limit in "+by.place)
	case s.shown.Facts.Container == "":
		return "resources.limits.memory (or an injected container's own limit)"
	}
	return "resources.limits.memory"
}

// defaults names the ConfigMap that gives the container a storage limit when the user does not.
func (s *summary) defaults() string {
	const clause = "; a limit that is not in your YAML comes from Knative's "
	switch known := s.shown.Facts; {
	case known.Container == queueProxy:
		return clause + "config-deployment"
	case known.Limit == "", isInjected(known.Container):
		return ""
	}
	return clause + "config-defaults"
}

func (s *summary) image() string {
	return cmp.Or(around("the reference of image volume ", s.shown.Facts.Volume, ""), "the image's name and tag")
}

func (s *summary) request() string {
	if lacking := s.shown.Facts.Resource; lacking == "memory" || lacking == "ephemeral-storage" {
		return "a request (resources.requests." + lacking + ")"
	}
	return "a request (resources.requests)"
}

func (s *summary) thresholds() string {
	if lacking := s.shown.Facts.Resource; lacking == "memory" || lacking == "pids" {
		return ""
	}
	return "; by default the kubelet evicts below 10% free on the root disk, or 15% on the image disk"
}

func (s *summary) readOutput() string {
	switch container := pasteable(s.shown.Facts.Container); {
	case s.pods.Gone:
		return "Read the container's last output in the revision's Ready condition" + s.pods.withDescribe("revision")
	case container == "":
		return "Read the container's last output" + s.pods.WithLogs("", "--all-containers", "--previous")
	default:
		return "Read the container's last output" + s.pods.WithLogs(container, "--previous")
	}
}
