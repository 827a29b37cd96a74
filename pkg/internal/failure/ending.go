package failure

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// maxClockDrift is more than a node's clock differs from the API server's.
const maxClockDrift = 5 * time.Minute

// disruptions words the reasons that others than the kubelet give a DisruptionTarget condition.
var disruptions = map[string]string{
	"EvictionByEvictionAPI":        "drained or evicted through the API",
	"PreemptionByScheduler":        "preempted",
	"DeletionByTaintManager":       "removed from a tainted node",
	"DeletionByDeviceTaintManager": "removed from a tainted device",
	"DeletionByPodGC":              "node lost",
}

// ending judges a finished pod.
func ending(p *corev1.Pod) Failure {
	f := statedEnding(p)
	switch {
	case endedByDeletion(p, f):
		return f.asVariant(Disrupted, "", facts{note: "deleted"})
	case everStarted(p), rejectedLate(p) && !AfterAdmission(f.Variant):
		return f.AfterRunning()
	}
	f.NodeRejected = Rejection(f.Cause) && (f.Cause != NodeAdmissionFailed || variantOf(f.Cause, f.Variant).unprovoked)
	return f
}

// statedEnding reads the kubelet's verdict first: a drain also marks pods that were long dead.
func statedEnding(p *corev1.Pod) Failure {
	reason, message, disrupted := p.Status.Reason, p.Status.Message, disruption(p)
	cause, known := kubeletVerdict(reason, message, everStarted(p))
	if cause == "" {
		cause, known = messageVerdict(disrupted.Message)
	}
	switch {
	case cause != "":
	case disruptions[disrupted.Reason] != "":
		cause, known = Disrupted, facts{note: disruptions[disrupted.Reason]}
	case reason == "" && message == "" && p.Status.Phase == corev1.PodSucceeded:
		cause, known = PodFailed, facts{note: "phase Succeeded, with no reason"}
	default:
		cause, known = PodFailed, quoteKubelet(reason, message)
	}
	return Failure{Effect: Ends, At: finishTime(p)}.as(cause, known, evidence{pod: p, reason: reason, message: cmp.Or(message, disrupted.Message)})
}

// AfterAdmission reports whether a variant is the one rejection that a kubelet gives a pod that it has
// admitted: it learns that a volume cannot be attached only once it has waited for it.
func AfterAdmission(variant string) bool { return variant == attachLimit }

// AfterRunning judges the end of a pod that has run. A kubelet admits its pods anew when it restarts,
// so a rejection of such a pod is a disruption.
func (f Failure) AfterRunning() Failure {
	if !Rejection(f.Cause) {
		return f
	}
	f.NodeRejected = false
	return f.asVariant(Disrupted, nodeRestarted, facts{reason: cmp.Or(f.facts().reason, string(f.Cause))})
}

// everStarted reports whether the kubelet had taken the pod on.
func everStarted(p *corev1.Pod) bool {
	for status := range containerStatuses(p) {
		exit := status.State.Terminated
		if status.State.Running != nil || status.RestartCount > 0 || status.LastTerminationState.Terminated != nil || exit != nil && exit.Reason != reasonLost {
			return true
		}
	}
	return disruption(p).Reason == corev1.PodReasonTerminationByKubelet
}

// rejectedLate spots the same where the kubelet has wiped the containers from the status: it keeps
// the start time, and a new pod is rejected at once.
func rejectedLate(p *corev1.Pod) bool {
	if p.Status.StartTime == nil || p.DeletionTimestamp != nil {
		return false
	}
	started := latest(p.Status.StartTime.Time, p.CreationTimestamp.Time, condition(p, corev1.PodScheduled).LastTransitionTime.Time)
	return slices.ContainsFunc(p.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == "kubelet" && timeOf(entry.Time).Sub(started) > maxClockDrift
	})
}

// endedByDeletion reports whether the pod ended because it was being deleted, whatever it states.
func endedByDeletion(p *corev1.Pod, stated Failure) bool {
	if p.DeletionTimestamp == nil || stated.Cause == Disrupted {
		return false
	}
	if stated.Cause == PodFailed && p.Status.Reason == "" {
		// Times cannot tell this from a scale-down: the containers may have been down already, and
		// the kubelet's final delete can move deletionTimestamp past their exits.
		return true
	}
	// The API server gives no grace to a pod that it knows to have finished.
	return !graceless(p) && plausible(p, stated.At).After(deletionBegan(p))
}

func graceless(p *corev1.Pod) bool { return ptr.Deref(p.DeletionGracePeriodSeconds, -1) == 0 }

func deletionBegan(p *corev1.Pod) time.Time {
	return p.DeletionTimestamp.Add(-time.Duration(ptr.Deref(p.DeletionGracePeriodSeconds, 0)) * time.Second)
}

// finishTime is the last moment that the kubelet tells of. A rejected pod has only a start time,
// and containers that the kubelet lost have no times at all.
func finishTime(p *corev1.Pod) time.Time {
	last := timeOf(p.Status.StartTime)
	for status := range containerStatuses(p) {
		for _, exit := range []*corev1.ContainerStateTerminated{status.State.Terminated, status.LastTerminationState.Terminated} {
			if exit != nil {
				last = latest(last, exit.FinishedAt.Time)
			}
		}
	}
	for _, c := range p.Status.Conditions {
		// Other conditions can be set long after the pod's end.
		if c.Type == corev1.PodReady || c.Type == corev1.PodReadyToStartContainers || c.Reason == corev1.PodReasonTerminationByKubelet {
			last = latest(last, c.LastTransitionTime.Time)
		}
	}
	return last
}
