package failure

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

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
		f.Detail = Printable(f.Detail, MaxDetail)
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
	if c == nil {
		return false, false, time.Time{}
	}
	since = c.LastTransitionTime.Time
	if c.Status != corev1.ConditionTrue {
		// The condition starts out False along with the pod, so a later change was from True.
		start := p.Status.StartTime
		wasReady = p.Status.Phase == corev1.PodRunning && !start.IsZero() && since.Sub(start.Time) > firstStatusSlack
		return false, wasReady, time.Time{}
	}
	// A quick restart may pass without the condition changing.
	for status := range containerStatuses(p) {
		if running := status.State.Running; running != nil {
			since = later(since, running.StartedAt.Time)
		}
	}
	return true, true, plausible(p, since)
}

// troubles lists what is wrong with a pod that has not finished.
func troubles(p *corev1.Pod) []Failure {
	if c := condition(p, corev1.PodScheduled); c != nil && c.Status == corev1.ConditionFalse && c.Reason == corev1.PodReasonUnschedulable {
		return []Failure{unscheduled(c)}
	}
	if c := disruption(p); c != nil && c.Reason == corev1.PodReasonTerminationByKubelet {
		// The kubelet is killing the containers, and the pod is judged once it has finished.
		return nil
	}
	if p.Status.Phase == corev1.PodPending && p.Status.Reason != "" {
		// An older kubelet does not end a pod whose AppArmor profile it lacks, but keeps it Pending.
		if cause, detail := kubeletVerdict(p.Status.Reason, p.Status.Message, false); cause == PodSpecRejected {
			return []Failure{{Cause: cause, Effect: Blocks, At: unreadySince(p), Detail: detail}}
		}
	}
	return containerFailures(p)
}

// plausible bounds a time from a node's clock by what the API server's clock says: after the pod's
// creation, and no later than the last write of its status.
func plausible(p *corev1.Pod, t time.Time) time.Time {
	var written time.Time
	for i := range p.ManagedFields {
		if entry := &p.ManagedFields[i]; entry.Subresource == "status" && entry.Time != nil {
			written = later(written, entry.Time.Time)
		}
	}
	if !written.IsZero() && t.After(written) {
		t = written
	}
	return later(t, p.CreationTimestamp.Time)
}

func condition(p *corev1.Pod, kind corev1.PodConditionType) *corev1.PodCondition {
	for i := range p.Status.Conditions {
		if p.Status.Conditions[i].Type == kind {
			return &p.Status.Conditions[i]
		}
	}
	return nil
}

// disruption returns the DisruptionTarget condition, if it is True.
func disruption(p *corev1.Pod) *corev1.PodCondition {
	if c := condition(p, corev1.DisruptionTarget); c != nil && c.Status == corev1.ConditionTrue {
		return c
	}
	return nil
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func withoutStop(s string) string { return strings.TrimRight(s, ". \t\r\n") }
