package failure

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"revisionguard.dev/revision-guard/pkg/internal/pacing"
)

// firstStatusSlack is how far apart the times in a kubelet's first status for a pod can be.
const firstStatusSlack = time.Second

// Inspect says what a pod's status means. It allocates nothing for a healthy pod, and the result
// keeps none of the pod's messages alive.
func Inspect(p *corev1.Pod) Pod {
	pod := Pod{
		Name:     p.Name,
		UID:      p.UID,
		Node:     p.Spec.NodeName,
		Created:  p.CreationTimestamp.Time,
		Deleting: p.DeletionTimestamp != nil,
		Finished: finished(p),

		Placement:     placement(p),
		FailsRevision: failsRevision(p),
	}
	if pod.Finished {
		pod.Failures = []Failure{ending(p)}
		if pod.Failures[0].Cause == PodFailed {
			pod.Output = finalOutput(p)
		}
	} else {
		pod.Admitted = !p.Status.StartTime.IsZero()
		pod.Ready, pod.WasReady, pod.ReadySince = readiness(p)
		if !pod.Deleting {
			pod.Failures = troubles(p)
			pod.Output = lastOutput(p, pod.Failures)
		}
		if !pod.Deleting && !pod.Ready && len(pod.Failures) == 0 {
			pod.Start = starting(p, &pod)
		}
	}
	for i := range pod.Failures {
		f := &pod.Failures[i]
		f.Node = pod.Node
		f.At = plausible(p, f.At)
	}
	return pod
}

func placement(p *corev1.Pod) *Placement {
	if p.Spec.NodeName != "" {
		return nil
	}
	gated, avoids := pacing.Gated(p), pacing.Avoided(p.Spec.Affinity)
	if !gated && len(avoids) == 0 {
		return nil
	}
	return &Placement{Gated: gated, Avoids: avoids}
}

func finished(p *corev1.Pod) bool {
	phase := p.Status.Phase
	// A dump that was trimmed by hand may have kept the reason alone.
	return phase == corev1.PodFailed || phase == corev1.PodSucceeded || phase == "" && p.Status.Reason != ""
}

func readiness(p *corev1.Pod) (ready, wasReady bool, since time.Time) {
	c := condition(p, corev1.PodReady)
	since = c.LastTransitionTime.Time
	if c.Status != corev1.ConditionTrue {
		// The condition starts out False along with the pod, so a later change was from True.
		start := timeOf(p.Status.StartTime)
		wasReady = p.Status.Phase == corev1.PodRunning && !start.IsZero() && since.Sub(start) > firstStatusSlack
		return false, wasReady, time.Time{}
	}
	// A quick restart may pass without the condition changing.
	for status := range containerStatuses(p) {
		if running := status.State.Running; running != nil {
			since = latest(since, running.StartedAt.Time)
		}
	}
	return true, true, plausible(p, since)
}

// troubles lists what is wrong with a pod that has not finished.
func troubles(p *corev1.Pod) []Failure {
	if c := condition(p, corev1.PodScheduled); c.Status == corev1.ConditionFalse && c.Reason == corev1.PodReasonUnschedulable {
		return []Failure{unscheduled(c.Message, c.LastTransitionTime.Time)}
	}
	if disruption(p).Reason == corev1.PodReasonTerminationByKubelet {
		// The kubelet is killing the containers, and the pod is judged once it has finished.
		return nil
	}
	return containerFailures(p)
}

// failsRevision reports whether Serving would mark a revision failed on reading this pod, now or
// once its container has restarted.
func failsRevision(p *corev1.Pod) bool {
	if condition(p, corev1.PodScheduled).Status == corev1.ConditionFalse {
		// Serving reads the first pod by name, and those at the guard's gate sort last.
		return !pacing.Gated(p)
	}
	return slices.ContainsFunc(p.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
		return s.Name != queueProxy && (s.LastTerminationState.Terminated != nil || s.State.Terminated != nil && !finished(p))
	})
}

// unreadySince dates a failure that has no time of its own.
func unreadySince(p *corev1.Pod) time.Time {
	if since := condition(p, corev1.PodReady).LastTransitionTime; !since.IsZero() {
		return since.Time
	}
	return timeOf(p.Status.StartTime)
}

// plausible bounds a time from a node's clock by what the API server's clock says: after the pod's
// creation, and no later than the last write of its status.
func plausible(p *corev1.Pod, t time.Time) time.Time {
	var written time.Time
	for i := range p.ManagedFields {
		if entry := &p.ManagedFields[i]; entry.Subresource == "status" && entry.Time != nil {
			written = latest(written, entry.Time.Time)
		}
	}
	if !written.IsZero() && t.After(written) {
		t = written
	}
	return latest(t, p.CreationTimestamp.Time)
}

// condition is empty if the pod does not have it.
func condition(p *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, c := range p.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1.PodCondition{}
}

// disruption is the DisruptionTarget condition if that is True, and otherwise empty.
func disruption(p *corev1.Pod) corev1.PodCondition {
	if c := condition(p, corev1.DisruptionTarget); c.Status == corev1.ConditionTrue {
		return c
	}
	return corev1.PodCondition{}
}

func timeOf(t *metav1.Time) time.Time { return ptr.Deref(t, metav1.Time{}).Time }

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

func earliest(times ...time.Time) time.Time { return slices.MinFunc(times, time.Time.Compare) }
