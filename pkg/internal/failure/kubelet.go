package failure

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

const (
	rejectedPrefix = "Pod was rejected: "
	// amount is a quantity such as 2Mi or 1.5G, less the sentence's full stop.
	amount = `(\d+(?:\.\d+)?[A-Za-z]*\d*)`
)

// The kubelet's wordings.
var (
	storageLimit   = regexp.MustCompile(`(?:total limit of containers|Container (\S+) exceeded its local ephemeral storage limit|EmptyDir volume "([^"\s]+)" exceeds the limit) "?` + amount)
	shortage       = regexp.MustCompile(`requested: (\d+), used: (\d+), capacity: (\d+)`)
	nodeConditions = regexp.MustCompile(`\[([A-Za-z ]+)\]`)
	lowResource    = regexp.MustCompile(`low on resource: ([\w-]+)`)
	containerUsage = regexp.MustCompile(`Container (\S+) was using ` + amount + `, (?:request is|which exceeds its request of) ` + amount)
)

// kubeletVerdict judges the reason and message that a kubelet puts on a pod or in an Event. The
// cause is empty if they say nothing known.
func kubeletVerdict(reason, message string, started bool) (guard.Cause, facts) {
	if lacking, ok := strings.CutPrefix(reason, "OutOf"); ok && lacking != "" {
		return shortageVerdict(strings.ToLower(lacking), message)
	}
	switch reason {
	case "UnexpectedAdmissionError", "TopologyAffinityError", "SMTAlignmentError", "NodeAffinity", "NodePorts",
		"TaintToleration", "VolumeAttachmentLimitExceeded", "InvalidNodeInfo", "PodOSSelectorNodeLabelDoesNotMatch",
		"UnknownReason", "UnexpectedPredicateFailureType":
		return NodeAdmissionFailed, quoteKubelet(reason, message)
	case "SysctlForbidden", "AppArmor", "PodOSNotSupported", "SupplementalGroupsPolicyNotSupported",
		"InitContainerRestartPolicyForbidden", "PodFeatureUnsupported", "PodLevelResourcesNotSupported":
		return PodSpecRejected, quoteKubelet(reason, message)
	case "NodeShutdown":
		if !started && !strings.Contains(message, "terminated in response") {
			return NodeAdmissionFailed, quoteKubelet(reason, message)
		}
		return Disrupted, facts{note: "node shutdown"}
	case "Shutdown", "Terminated":
		return Disrupted, facts{note: "node shutdown"}
	case "Preempting", "Preempted":
		return Disrupted, facts{note: "preempted"}
	case "NodeLost":
		return Disrupted, facts{note: "node lost"}
	case "Evicted", "":
		return messageVerdict(message)
	}
	// A kubelet repeats some of the scheduler's checks, whose names differ from version to version.
	// Only the start of a message is surely the kubelet's: an Event may go on to quote a container.
	if strings.HasPrefix(strings.TrimPrefix(strings.TrimPrefix(message, rejectedPrefix), "Pod "), "Predicate "+reason+" failed") {
		return NodeAdmissionFailed, quoteKubelet(reason, message)
	}
	return "", facts{}
}

// messageVerdict judges the kubelet's message where the reason does not say enough.
func messageVerdict(message string) (guard.Cause, facts) {
	switch {
	case containsAny(message, "exceeds the total limit of containers", "exceeded its local ephemeral storage limit", "Usage of EmptyDir volume"):
		m := submatches(storageLimit, message)
		return EphemeralStorageExceeded, facts{container: m[1], volume: m[2], limit: m[3]}
	case containsAny(message, "node had condition", "low on resource: ["):
		return NodePressureRejected, facts{quote: join(strings.Fields(submatches(nodeConditions, message)[1])...)}
	case strings.Contains(message, "node was low on"):
		known := facts{resource: submatches(lowResource, message)[1]}
		// The kubelet lists every container above its request, and the user's matter most.
		for _, m := range containerUsage.FindAllStringSubmatch(message, 2) {
			if known.container == "" || known.container == queueProxy {
				known.container, known.used, known.requested = m[1], m[2], m[3]
			}
		}
		return NodePressureEvicted, known
	case containsAny(message, "node shutdown", "Node is shutting"):
		return Disrupted, facts{note: "node shutdown"}
	case containsAny(message, "preempted by Kubelet", "Preempted in order to admit"):
		return Disrupted, facts{note: "preempted"}
	}
	return "", facts{}
}

// shortageVerdict gives the kubelet's bare numbers their units.
func shortageVerdict(lacking, message string) (guard.Cause, facts) {
	m := submatches(shortage, message)
	switch lacking {
	case "cpu":
		return OutOfCPU, facts{requested: around("", m[1], "m"), used: around("", m[2], "m"), capacity: around("", m[3], "m")}
	case "memory":
		return OutOfMemory, facts{requested: byteSize(m[1]), used: byteSize(m[2]), capacity: byteSize(m[3])}
	case "ephemeral-storage":
		return OutOfEphemeralStorage, facts{requested: byteSize(m[1]), used: byteSize(m[2]), capacity: byteSize(m[3])}
	case "pods":
		return OutOfPods, facts{requested: m[1], used: m[2], capacity: m[3]}
	}
	return OutOfResource, facts{resource: lacking, requested: m[1], used: m[2], capacity: m[3]}
}

// byteSize rounds to whole mebibytes, which people can compare at a glance.
func byteSize(digits string) string {
	const mebibyte = 1 << 20
	n, err := strconv.ParseInt(digits, 10, 64)
	if err != nil {
		return digits
	}
	if n < mebibyte {
		return resource.NewQuantity(n, resource.BinarySI).String()
	}
	return fmt.Sprintf("%.0fMi", float64(n)/mebibyte)
}

// quoteKubelet repeats a pod's own reason and message, which no container can write.
func quoteKubelet(reason, message string) facts {
	return facts{reason: reason, quote: essence(strings.TrimPrefix(message, rejectedPrefix))}
}
