package diagnosis

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// Stage is what a pod waits for. The guard never holds such pods: they make no storm, and a slow
// start looks just the same.
type Stage string

// The stages, in the order in which a pod passes them.
const (
	StageScheduling Stage = "Scheduling"
	StageVolume     Stage = "Volume"
	StageSandbox    Stage = "Sandbox"
	StageStarting   Stage = "Starting"
	StageInit       Stage = "Init"
	StageNeverReady Stage = "NeverReady"
	StageNotReady   Stage = "NotReady"
)

// Wait is why a pod that has not failed is not Ready.
type Wait struct {
	Stage  Stage
	Since  time.Time
	Detail string
	// hint is set where the pod's Events name a cause.
	hint string
	pod  failure.Pods
	// container is the one that runs and is not ready.
	container string
}

// Hint says what to look at.
func (w *Wait) Hint() string {
	logs := w.pod.WithLogs(w.container)
	return cmp.Or(w.hint, map[Stage]string{
		StageScheduling: "Check that its scheduler is running, and whatever is meant to lift its scheduling gates",
		StageStarting:   "A large image takes time to pull. If it lasts, read the kubelet's log on the node, and the pod's Events" + w.pod.WithEvents(),
		StageInit:       "The init container may be waiting for something that is down. Read its output" + logs,
		StageNeverReady: "It may still be loading. If not, check that the program listens on $PORT on all addresses, and its readiness probe. See how far it got" + logs,
		StageNotReady:   "Its readiness probe fails, or its node has stopped reporting. Check what it depends on, and read its output" + logs,
	}[w.Stage])
}

func waitOf(p *corev1.Pod, pod *failure.Pod) *Wait {
	blocked := slices.ContainsFunc(pod.Failures, func(f failure.Failure) bool { return f.Effect == failure.Blocks })
	if pod.Finished || pod.Deleting || pod.Ready || blocked || pod.Gated() || p.Status.Phase == "" {
		return nil
	}
	initRunning, running := unready(p.Status.InitContainerStatuses), unready(p.Status.ContainerStatuses)
	allRun := len(p.Status.ContainerStatuses) > 0 &&
		!slices.ContainsFunc(p.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.State.Running == nil })

	wait := &Wait{Since: pod.Created, pod: failure.Pods{Namespace: p.Namespace, Name: p.Name}, container: awaited(p)}
	switch {
	case allRun:
		wait.Stage, wait.Detail = StageNeverReady, "running, but not Ready: "+cmp.Or(running, initRunning, "a readiness gate or the node")
		if pod.WasReady {
			wait.Stage, wait.Since = StageNotReady, condition(p, corev1.PodReady).LastTransitionTime.Time
		}
	case len(pod.Failures) > 0:
		return nil
	case pod.Node == "" && len(p.Spec.SchedulingGates) > 0:
		wait.Stage, wait.Detail = StageScheduling, "held by the scheduling gate "+p.Spec.SchedulingGates[0].Name
	case pod.Node == "":
		wait.Stage, wait.Detail = StageScheduling, "no scheduler has placed it"
	case initRunning != "":
		wait.Stage, wait.Detail = StageInit, "still running: init "+initRunning
	case condition(p, corev1.PodReadyToStartContainers).Status == corev1.ConditionFalse:
		wait.Stage, wait.Detail = StageStarting, "its volumes or its sandbox are not ready"
	default:
		wait.Stage, wait.Detail = StageStarting, "its containers have not started"
	}
	wait.Detail = failure.Printable(cmp.Or(statedReason(p), wait.Detail), failure.MaxDetail)
	return wait
}

// statedReason is what Kubernetes itself says of a pod that has not finished, as when its node is lost.
// No container can write these fields.
func statedReason(p *corev1.Pod) string {
	reason, message := p.Status.Reason, p.Status.Message
	if c := condition(p, corev1.PodScheduled); c.Reason == corev1.PodReasonSchedulerError {
		reason, message = c.Reason, c.Message
	}
	if reason == "" || message == "" {
		return reason
	}
	return reason + ": " + message
}

// awaited is the container whose log tells why a pod waits. It is empty for the pod's first, which is
// the user's: Knative's queue-proxy is unready whenever that does not answer.
func awaited(p *corev1.Pod) string {
	for _, s := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		if s.State.Running != nil && !s.Ready && s.Name != "queue-proxy" {
			return s.Name
		}
	}
	return ""
}

// unready names the containers that run and are not ready.
func unready(statuses []corev1.ContainerStatus) string {
	var names []string
	for i := range statuses {
		if s := &statuses[i]; s.State.Running != nil && !s.Ready {
			names = append(names, "container "+s.Name)
		}
	}
	return strings.Join(names, ", ")
}

func condition(p *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, c := range p.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1.PodCondition{}
}

func (w *Wait) stuckOn(f failure.Failure) {
	w.Stage, w.Detail, w.hint = StageSandbox, f.Tally().Detail, failure.Hint([]guard.Tally{f.Tally()}, w.pod)
	if f.Cause == failure.VolumeUnavailable {
		w.Stage = StageVolume
	}
}
