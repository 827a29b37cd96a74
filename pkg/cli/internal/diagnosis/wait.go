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

// Stage is what a pod waits for. The guard leaves such pods alone: they make no storm, and a slow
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

var stageHints = map[Stage]string{
	StageScheduling: "Check that its scheduler is running, and whatever is meant to lift its scheduling gates",
	StageVolume:     "Check that the claim, Secret or ConfigMap exists, that no other node holds the volume, and that the storage driver runs on the node",
	StageSandbox:    "Check the network plugin and the container runtime on the node, and that the node has pod addresses left",
	StageStarting:   "A large image takes time to pull. If it lasts, run kubectl describe on the pod, and read the kubelet's log on the node",
	StageInit:       "Read the init container's output with kubectl logs -c: it may be waiting for something that is down",
	StageNeverReady: "It may still be loading. If not, check that the program listens on $PORT on all addresses, and its readiness probe; kubectl logs shows how far it got",
	StageNotReady:   "Its readiness probe fails, or its node has stopped reporting. Read its output with kubectl logs, and check what it depends on",
}

// eventStages has the Events that the kubelet and the volume controller word themselves. A probe's
// Event is not among them: it quotes what the container answered.
var eventStages = map[string]Stage{
	"FailedMount":            StageVolume,
	"FailedAttachVolume":     StageVolume,
	"FailedMapVolume":        StageVolume,
	"FailedCreatePodSandBox": StageSandbox,
	"NetworkNotReady":        StageSandbox,
}

// Wait is why a pod that has not failed is not Ready.
type Wait struct {
	Stage  Stage
	Since  time.Time
	Detail string
	// outOfInotify is set if the node says that this is why.
	outOfInotify bool
}

// Hint says what to look at.
func (w *Wait) Hint() string {
	if w.outOfInotify {
		return failure.Hint([]guard.Tally{{Cause: failure.InotifyExhausted, Count: 1}})
	}
	return stageHints[w.Stage]
}

func waitOf(p *corev1.Pod, pod *failure.Pod) *Wait {
	blocked := slices.ContainsFunc(pod.Failures, func(f failure.Failure) bool { return f.Effect == failure.Blocks })
	if pod.Finished || pod.Deleting || pod.Ready || blocked || p.Status.Phase == "" {
		return nil
	}
	initRunning, running := unready(p.Status.InitContainerStatuses), unready(p.Status.ContainerStatuses)
	allRun := len(p.Status.ContainerStatuses) > 0 &&
		!slices.ContainsFunc(p.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.State.Running == nil })

	wait := &Wait{Since: pod.Created}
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

// refine takes the latest complaint about a volume or a sandbox, unless the pod has got past it.
func (w *Wait) refine(events []corev1.Event) {
	if w.Stage != StageStarting {
		return
	}
	starting := *w
	slices.SortStableFunc(events, func(a, b corev1.Event) int { return lastSeen(&a).Compare(lastSeen(&b)) })
	for i := range events {
		e := &events[i]
		if stage, ok := eventStages[e.Reason]; ok {
			w.Stage, w.Detail, w.outOfInotify = stage, failure.Printable(e.Message, failure.MaxDetail), failure.OutOfInotify(e.Message)
		} else if e.Reason == "Pulling" || e.Reason == "Pulled" {
			*w = starting
		}
	}
}

func lastSeen(e *corev1.Event) time.Time {
	if e.Series != nil {
		return e.Series.LastObservedTime.Time
	}
	return cmp.Or(e.LastTimestamp.Time, e.EventTime.Time, e.FirstTimestamp.Time, e.CreationTimestamp.Time)
}
