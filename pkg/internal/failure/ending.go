package failure

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// disruptions words the reasons that others than the kubelet give a DisruptionTarget condition.
var disruptions = map[string]string{
	"EvictionByEvictionAPI":        "drained or evicted through the API",
	"PreemptionByScheduler":        "preempted",
	"PreemptionByKubeScheduler":    "preempted",
	"DeletionByTaintManager":       "removed from a tainted node",
	"DeletionByDeviceTaintManager": "removed from a tainted device",
	"DeletionByPodGC":              "node lost",
}

// shortages maps the resource in an "OutOf" reason to its cause. Any other is OutOfResource.
var shortages = map[string]guard.Cause{
	"cpu":               OutOfCPU,
	"memory":            OutOfMemory,
	"ephemeral-storage": OutOfEphemeralStorage,
	"ephemeralstorage":  OutOfEphemeralStorage,
	"pods":              OutOfPods,
}

// ending judges a finished pod.
func ending(p *corev1.Pod) Failure {
	f := Failure{Effect: Ends, At: finishTime(p)}
	f.Cause, f.Detail = statedCause(p)
	if f.Cause != Disrupted && endedByDeletion(p, f) {
		f.Cause, f.Detail = Disrupted, deletedDetail
	}
	v := match(f.Cause, evidence{pod: p, message: reasonPrefix + p.Status.Reason + " " + cmp.Or(p.Status.Message, disruptionMessage(p))})
	f.Variant = v.name
	if Rejection(f.Cause) && (everStarted(p) || rejectedLate(p) && !AfterAdmission(f.Variant)) {
		return readmission(f)
	}
	f.NodeRejected = Rejection(f.Cause) && (f.Cause != NodeAdmissionFailed || v.unprovoked)
	return f
}

// AfterAdmission reports whether a variant is the one rejection that a kubelet gives a pod that it has
// admitted: it learns that a volume cannot be attached only once it has waited for it.
func AfterAdmission(variant string) bool { return variant == attachLimit }

// AfterRunning judges the end of a pod that was seen running, which a rejection wipes from its status.
func (f Failure) AfterRunning() Failure {
	if Rejection(f.Cause) {
		return readmission(f)
	}
	return f
}

const (
	// reasonPrefix marks a pod's reason as evidence. A message can quote names that a tenant chose.
	reasonPrefix    = "reason="
	restartedDetail = "its kubelet restarted"
	deletedDetail   = "deleted"

	longerThanClocksDrift = 5 * time.Minute
)

// readmission is the rejection of a pod that has run. A kubelet admits its pods anew when it starts.
func readmission(f Failure) Failure {
	reason, _, _ := strings.Cut(f.Detail, ":")
	if f.Cause != NodeAdmissionFailed {
		reason = string(f.Cause)
	}
	f.Cause, f.Variant, f.Detail, f.NodeRejected = Disrupted, nodeRestarted, restartedDetail+" and refused it with "+reason, false
	return f
}

// rejectedLate spots the same where the kubelet has wiped the containers from the status: it keeps
// the start time, and a new pod is rejected at once.
func rejectedLate(p *corev1.Pod) bool {
	if p.Status.StartTime == nil || p.DeletionTimestamp != nil {
		return false
	}
	started := later(p.Status.StartTime.Time, p.CreationTimestamp.Time)
	if c := condition(p, corev1.PodScheduled); c != nil {
		started = later(started, c.LastTransitionTime.Time)
	}
	return slices.ContainsFunc(p.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == "kubelet" && entry.Time != nil && entry.Time.Sub(started) > longerThanClocksDrift
	})
}

func disruptionMessage(p *corev1.Pod) string {
	if c := disruption(p); c != nil {
		return c.Message
	}
	return ""
}

// statedCause reads the kubelet's verdict first: a drain also marks pods that were long dead.
func statedCause(p *corev1.Pod) (guard.Cause, string) {
	reason, message := p.Status.Reason, p.Status.Message
	if cause, detail := kubeletVerdict(reason, message, everStarted(p)); cause != "" {
		return cause, detail
	}
	if c := disruption(p); c != nil {
		if detail, ok := disruptions[c.Reason]; ok {
			return Disrupted, detail
		}
		if cause, detail := messageVerdict(c.Message); cause != "" {
			return cause, detail
		}
	}
	if reason == "" && message == "" && p.Status.Phase == corev1.PodSucceeded {
		return PodFailed, "phase Succeeded, with no reason"
	}
	return PodFailed, quoteKubelet(reason, message)
}

// kubeletVerdict judges the reason and message that a kubelet puts on a pod or in an Event. The
// cause is empty if they say nothing known.
func kubeletVerdict(reason, message string, started bool) (guard.Cause, string) {
	name := strings.ToLower(strings.ReplaceAll(reason, " ", ""))
	if resource, ok := strings.CutPrefix(name, "outof"); ok && resource != "" {
		if cause, ok := shortages[resource]; ok {
			return cause, shortageDetail(cause, message)
		}
		return OutOfResource, join(resource, shortageDetail(OutOfResource, message))
	}
	switch name {
	case "unexpectedadmissionerror", "topologyaffinityerror", "smtalignmenterror", "nodeaffinity", "nodeports",
		"tainttoleration", "volumeattachmentlimitexceeded", "invalidnodeinfo", "podosselectornodelabeldoesnotmatch",
		"unknownreason", "unexpectedpredicatefailuretype":
		return NodeAdmissionFailed, quoteKubelet(reason, message)
	case "sysctlforbidden", "apparmor", "podosnotsupported", "supplementalgroupspolicynotsupported",
		"initcontainerrestartpolicyforbidden", "podfeatureunsupported", "podlevelresourcesnotsupported":
		return PodSpecRejected, quoteKubelet(reason, message)
	case "nodeshutdown":
		if !started && !strings.Contains(message, "terminated in response") {
			return NodeAdmissionFailed, "NodeShutdown: the node is shutting down"
		}
		return Disrupted, "node shutdown"
	case "shutdown", "terminated":
		return Disrupted, "node shutdown"
	case "preempting", "preempted":
		return Disrupted, "preempted"
	case "nodelost":
		return Disrupted, "node lost"
	case "evicted", "":
		return messageVerdict(message)
	}
	// A kubelet repeats some of the scheduler's checks, whose names differ from version to version.
	// Only the start of a message is surely the kubelet's: an Event may go on to quote a container.
	if strings.HasPrefix(strings.TrimPrefix(strings.TrimPrefix(message, rejectedPrefix), "Pod "), "Predicate "+reason+" failed") {
		return NodeAdmissionFailed, quoteKubelet(reason, message)
	}
	return "", ""
}

// messageVerdict judges the kubelet's message where the reason does not say enough.
func messageVerdict(message string) (guard.Cause, string) {
	switch {
	case containsAny(message, "exceeds the total limit of containers", "exceeded its local ephemeral storage limit", "Usage of EmptyDir volume"):
		return EphemeralStorageExceeded, storageDetail(message)
	case containsAny(message, "node had condition", "low on resource: ["):
		return NodePressureRejected, nodeConditionsDetail(message)
	case strings.Contains(message, "node was low on"):
		return NodePressureEvicted, pressureDetail(message)
	case containsAny(message, "node shutdown", "Node is shutting"):
		return Disrupted, "node shutdown"
	case containsAny(message, "preempted by Kubelet", "Preempted in order to admit"):
		return Disrupted, "preempted"
	}
	return "", ""
}

// endedByDeletion reports whether the pod ended because it was being deleted.
func endedByDeletion(p *corev1.Pod, f Failure) bool {
	if p.DeletionTimestamp == nil {
		return false
	}
	if f.Cause == PodFailed && p.Status.Reason == "" {
		// Times cannot tell this from a scale-down: the containers may have been down already, and
		// the kubelet's final delete can move deletionTimestamp past their exits.
		return true
	}
	// The API server gives no grace to a pod that it knows to have finished.
	return !graceless(p) && plausible(p, f.At).After(deletionBegan(p))
}

func graceless(p *corev1.Pod) bool { return ptr.Deref(p.DeletionGracePeriodSeconds, -1) == 0 }

func deletionBegan(p *corev1.Pod) time.Time {
	return p.DeletionTimestamp.Add(-time.Duration(ptr.Deref(p.DeletionGracePeriodSeconds, 0)) * time.Second)
}

// finishTime is the last moment that the kubelet tells of. A rejected pod has only a start time,
// and containers that the kubelet lost have no times at all.
func finishTime(p *corev1.Pod) time.Time {
	var last time.Time
	if start := p.Status.StartTime; start != nil {
		last = start.Time
	}
	for status := range containerStatuses(p) {
		for _, exit := range []*corev1.ContainerStateTerminated{status.State.Terminated, status.LastTerminationState.Terminated} {
			if exit != nil {
				last = later(last, exit.FinishedAt.Time)
			}
		}
	}
	for i := range p.Status.Conditions {
		// Other conditions can be set long after the pod's end.
		c := &p.Status.Conditions[i]
		if c.Type == corev1.PodReady || c.Type == corev1.PodReadyToStartContainers || c.Reason == corev1.PodReasonTerminationByKubelet {
			last = later(last, c.LastTransitionTime.Time)
		}
	}
	return last
}

// everStarted reports whether the kubelet had taken the pod on.
func everStarted(p *corev1.Pod) bool {
	if c := disruption(p); c != nil && c.Reason == corev1.PodReasonTerminationByKubelet {
		return true
	}
	for status := range containerStatuses(p) {
		exit := status.State.Terminated
		if status.State.Running != nil || status.RestartCount > 0 || status.LastTerminationState.Terminated != nil || exit != nil && exit.Reason != reasonLost {
			return true
		}
	}
	return false
}
