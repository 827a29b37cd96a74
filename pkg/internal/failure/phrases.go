package failure

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	maxNamedNodes = 3
	maxNodeName   = 80
)

var placeholder = regexp.MustCompile(`\{[a-z ]+\}`)

var containerName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,62}$`)

// phrases fills the placeholders of the table's facts and hints. Those that may come out empty
// bring their own leading space. Tallies come from an annotation, so none of their text is trusted.
var phrases = map[string]func(*summary) string{
	"{pods}":            func(s *summary) string { return s.plural("1 pod", "%d pods") },
	"{pods were}":       func(s *summary) string { return s.plural("1 pod was", "%d pods were") },
	"{times}":           func(s *summary) string { return s.plural("once", "%d times") },
	"{containers}":      (*summary).containers,
	"{span}":            (*summary).span,
	"{nodes}":           func(s *summary) string { return cmp.Or(s.nodes(), "the node") },
	"{on nodes}":        func(s *summary) string { return around(" on ", s.nodes(), "") },
	"{node}":            func(s *summary) string { return cmp.Or(s.node(), "the node") },
	"{detail}":          (*summary).attributedDetail,
	"{node detail}":     func(s *summary) string { return around(" (", s.detail(), ")") },
	"{allowance}":       (*summary).allowance,
	"{storage limit}":   (*summary).storageSetting,
	"{memory limit}":    func(s *summary) string { return s.limitSetting("memory", s.injector().memory) },
	"{defaults}":        (*summary).defaults,
	"{pods have}":       func(s *summary) string { return s.plural("1 pod has", "%d pods have") },
	"{no sandbox}":      (*summary).noSandbox,
	"{container}":       func(s *summary) string { return cmp.Or(containerDetail(s.container()), "the container") },
	"{injected}":        (*summary).injected,
	"{image}":           (*summary).image,
	"{request}":         (*summary).request,
	"{with events}":     func(s *summary) string { return s.pods.WithEvents() },
	"{with claims}":     func(s *summary) string { return " with: kubectl describe pvc" + s.pods.inNamespace() },
	"{with conditions}": func(s *summary) string { return s.pods.withConditions() },
	"{if injected}":     (*summary).ifInjected,
	"{read output}":     (*summary).readOutput,
	"{thresholds}":      (*summary).thresholds,
}

func (s *summary) fill(template string) string {
	return placeholder.ReplaceAllStringFunc(template, func(name string) string { return phrases[name](s) })
}

func (s *summary) plural(one, many string) string {
	if s.count == 1 {
		return one
	}
	return fmt.Sprintf(many, s.count)
}

func (s *summary) readOutput() string {
	if s.pods.Gone {
		return "Read the container's last output in the revision's Ready condition" + s.pods.withConditions()
	}
	return "Read the container's last output" + s.pods.WithLogs(s.container(), "--previous")
}

func (s *summary) ifInjected() string {
	if injectorOf(s.container()) == nil {
		return ""
	}
	return ". " + s.injected()
}

func (s *summary) containers() string {
	if s.count == 1 {
		return "a container"
	}
	return "containers"
}

func (s *summary) span() string {
	span := s.last.Sub(s.first).Round(time.Second)
	if s.count == 1 || s.first.IsZero() || span <= 0 {
		return ""
	}
	return " in " + span.String()
}

// node is the one that the detail is about.
func (s *summary) node() string { return Printable(s.latest.Node, maxNodeName) }

func (s *summary) detail() string { return Printable(s.latest.Detail, MaxDetail) }

// attributedDetail says whose figures they are, where several nodes are to blame.
func (s *summary) attributedDetail() string {
	if len(s.byNode) > 1 && s.variant.blame == BlameNode {
		return around(" ("+around("", s.node(), ": "), s.detail(), ")")
	}
	return around(" (", s.detail(), ")")
}

// nodes names those with the most failures.
func (s *summary) nodes() string {
	names := make([]string, 0, len(s.byNode))
	for name := range s.byNode {
		if name != "" {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b string) int {
		return cmp.Or(cmp.Compare(s.byNode[b], s.byNode[a]), cmp.Compare(a, b))
	})
	return listNodes(names, s.byNode[""] > 0)
}

// listNodes names the first few. unnamed says that there are others, in unknown number.
func listNodes(names []string, unnamed bool) string {
	if len(names) == 0 {
		return ""
	}
	var items []string
	for _, name := range names[:min(len(names), maxNamedNodes)] {
		items = append(items, Printable(name, maxNodeName))
	}
	switch more := len(names) - len(items); {
	case unnamed:
		items = append(items, "other nodes")
	case more == 1:
		items = append(items, "1 more node")
	case more > 1:
		items = append(items, fmt.Sprintf("%d more nodes", more))
	}
	last := len(items) - 1
	return around("", strings.Join(items[:last], ", "), " and ") + items[last]
}

// storageLimit reads back a storageDetail: the limit, and the container or volume that has it.
func (s *summary) storageLimit() (limit, owner string) {
	rest, ok := strings.CutPrefix(s.detail(), limitPrefix)
	if !ok {
		return "", s.detail()
	}
	limit, owner, _ = strings.Cut(rest, separator)
	return limit, owner
}

func (s *summary) allowance() string {
	whose := "their "
	if s.count == 1 {
		whose = "its "
	}
	limit, owner := s.storageLimit()
	return whose + cmp.Or(limit, "limit") + " of ephemeral storage" + around(" (", owner, ")")
}

func (s *summary) storageSetting() string {
	limit, owner := s.storageLimit()
	setting := s.limitSetting("ephemeral-storage", s.injector().storage)
	if strings.HasPrefix(owner, volumePrefix) {
		return "the sizeLimit of " + owner + around(" above ", limit, "") + " (and any " + setting + " to match)"
	}
	return setting + around(" above ", limit, "")
}

// container reads back the one that a detail names. A hint puts it in a command, so it must be a name.
func (s *summary) container() string {
	if name := field(s.detail(), containerPrefix); containerName.MatchString(name) {
		return name
	}
	return ""
}

func (s *summary) injector() injector {
	if known := injectorOf(s.container()); known != nil {
		return *known
	}
	return injector{name: "The platform"}
}

func (s *summary) injected() string {
	return s.injector().name + " adds " + cmp.Or(containerDetail(s.container()), "this container") +
		", which is configured in " + cmp.Or(s.injector().place, "its own settings") + ", not in the service's containers"
}

// limitSetting names where a limit is set. own is the injector's setting for it, if there is one.
func (s *summary) limitSetting(resource, own string) string {
	return cmp.Or(own, around("its "+resource+" limit in ", s.injector().place, ""), "resources.limits."+resource)
}

// defaults names the ConfigMap that gives the container a limit when the user does not.
func (s *summary) defaults() string {
	const clause = "; a limit that is not in your YAML comes from Knative's "
	switch name := s.container(); {
	case name == queueProxy:
		return clause + "config-deployment"
	case injectorOf(name) != nil:
		return ""
	}
	return clause + "config-defaults"
}

func (s *summary) image() string {
	if volume := field(s.detail(), imageVolumePrefix); containerName.MatchString(volume) {
		return "the reference of " + imageVolumePrefix + volume
	}
	return "the image's name and tag"
}

func (s *summary) noSandbox() string {
	if s.variant.name == sandboxChanged {
		return s.containers() + " restarted " + s.plural("once", "%d times") + " because the pod's sandbox changed"
	}
	return s.plural("1 pod", "%d pods") + " cannot get a sandbox"
}

// scarce reads back from a pressureDetail what the node ran short of.
func (s *summary) scarce() string {
	first, _, _ := strings.Cut(s.detail(), separator)
	return strings.TrimPrefix(first, pressurePrefix)
}

func (s *summary) request() string {
	if scarce := s.scarce(); scarce == "memory" || scarce == "ephemeral-storage" {
		return "a request (resources.requests." + scarce + ")"
	}
	return "a request (resources.requests)"
}

func (s *summary) thresholds() string {
	if scarce := s.scarce(); scarce == "memory" || scarce == "pids" {
		return ""
	}
	return "; by default the kubelet evicts below 10% free on the root disk, or 15% on the image disk"
}

// around wraps s, unless it is empty.
func around(before, s, after string) string {
	if s == "" {
		return ""
	}
	return before + s + after
}
