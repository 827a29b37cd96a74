package failure

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/internal/pacing"
)

// maxOutput is as much of a container's log as the kubelet puts in a termination message.
const maxOutput = 2048

// Output is the last that a failed container wrote. It may hold secrets, so it goes only where
// Serving itself quotes it: into the message of ContainerHealthy.
type Output struct {
	Container, Text string
}

// String keeps the text out of logs.
func (o *Output) String() string {
	return "the output of container " + o.Container
}

// Quote gives the text in a sentence.
func (o *Output) Quote() string {
	if o.Text == "" {
		return "Container " + o.Container + " left no output"
	}
	return "Last output of container " + o.Container + ": " + o.Text
}

// lastOutput is that of the most telling exit among a pod's failures, or nil.
func lastOutput(p *corev1.Pod, failures []Failure) *Output {
	i := slices.IndexFunc(failures, func(f Failure) bool { return f.Effect == Restarts })
	for status := range containerStatuses(p) {
		if exit := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated); i >= 0 && exit != nil && status.Name == failures[i].Container {
			// The end of a log says the most.
			return &Output{status.Name, Printable(exit.Message[max(0, len(exit.Message)-maxOutput):], maxOutput)}
		}
	}
	return nil
}

// failsRevision reports whether Serving would mark a revision failed on reading this pod, now or
// once its container has restarted.
func failsRevision(p *corev1.Pod) bool {
	if c := condition(p, corev1.PodScheduled); c != nil && c.Status == corev1.ConditionFalse {
		// Serving reads the first pod by name, and those at the guard's gate sort last.
		return !pacing.Gated(p)
	}
	return slices.ContainsFunc(p.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
		return s.Name != queueProxy && (s.LastTerminationState.Terminated != nil || s.State.Terminated != nil && !finished(p))
	})
}
