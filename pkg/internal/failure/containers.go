package failure

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

const (
	// reasonLost is the exit that the kubelet makes up for a container that it cannot find.
	reasonLost    = "ContainerStatusUnknown"
	reasonBackOff = "CrashLoopBackOff"
	queueProxy    = "queue-proxy"
)

// containerStatuses yields the status of each container, and whether it is an init container.
func containerStatuses(p *corev1.Pod) iter.Seq2[*corev1.ContainerStatus, bool] {
	return func(yield func(*corev1.ContainerStatus, bool) bool) {
		for i := range p.Status.InitContainerStatuses {
			if !yield(&p.Status.InitContainerStatuses[i], true) {
				return
			}
		}
		for i := range p.Status.ContainerStatuses {
			if !yield(&p.Status.ContainerStatuses[i], false) {
				return
			}
		}
	}
}

// containerFailures lists each container's last exit and what blocks it, the most telling first.
func containerFailures(p *corev1.Pod) []Failure {
	var down, recovered []Failure
	for status, isInit := range containerStatuses(p) {
		exit, exited := lastExit(p, status, isInit)
		if block, ok := blocked(p, status); ok && block.Cause != exit.Cause {
			down = append(down, block)
		}
		switch {
		case exited && status.State.Running != nil:
			recovered = append(recovered, exit)
		case exited:
			down = append(down, exit)
		}
	}
	slices.SortStableFunc(down, mostTelling)
	slices.SortStableFunc(recovered, mostTelling)
	return append(down, recovered...)
}

// mostTelling puts a precise cause before a plain crash, and the user's containers before Knative's.
func mostTelling(a, b Failure) int {
	return cmp.Or(
		trueFirst(a.Cause != CrashLoop, b.Cause != CrashLoop),
		trueFirst(a.Container != queueProxy, b.Container != queueProxy),
	)
}

// lastExit returns a container's last exit, if that was a failure.
func lastExit(p *corev1.Pod, status *corev1.ContainerStatus, isInit bool) (Failure, bool) {
	exit := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
	backingOff := status.State.Waiting != nil && status.State.Waiting.Reason == reasonBackOff
	if !backingOff {
		if exit == nil && (status.RestartCount <= 0 || status.State.Running == nil) {
			return Failure{}, false
		}
		if exit != nil && exit.Reason == reasonLost {
			return Failure{}, false
		}
		if isInit && !isSidecar(p, status.Name) && (exit == nil || exit.ExitCode == 0 && exit.Reason != "OOMKilled") {
			return Failure{}, false
		}
	}

	f := Failure{
		Cause: CrashLoop, Effect: Restarts, Detail: containerDetail(status.Name),
		Container: status.Name, Exit: exitNumber(status), RestartCount: status.RestartCount,
	}
	// The exit itself is gone once the kubelet has collected the dead container.
	if exit != nil {
		var fact string
		f.Cause, fact = exitCause(p, status.Name, exit)
		f.Detail = join(f.Detail, fact)
		f.At = exit.FinishedAt.Time
		if exit.StartedAt.Unix() > 0 { // A container that never started says 1970.
			f.RunStarted = exit.StartedAt.Time
		}
	}
	if f.At.Unix() <= 0 {
		f.At = unreadySince(p)
		if running := status.State.Running; running != nil {
			f.At = running.StartedAt.Time
		}
	}
	if f.Exit <= 0 || status.RestartCount == 0 && exit != nil && neverRan(exit.Reason) {
		f.Effect, f.Exit = Blocks, 0
	}
	return f, true
}

// exitNumber numbers the exit that a status shows, or returns 0 if that cannot be known.
// restartCount numbers the newest container from 0, so the question is whether that one has exited.
func exitNumber(status *corev1.ContainerStatus) int32 {
	switch waiting := status.State.Waiting; {
	case status.State.Terminated != nil:
		return status.RestartCount + 1
	case waiting == nil || waiting.Reason == "":
		// The next container is running, or is created and about to.
		return status.RestartCount
	case waiting.Reason == "ContainerCreating" || waiting.Reason == "PodInitializing":
		// The kubelet found no container and copied its last status, whichever kind that was.
		return 0
	default:
		// Any other reason says why the dead container has no successor yet.
		return status.RestartCount + 1
	}
}

func exitCause(p *corev1.Pod, container string, exit *corev1.ContainerStateTerminated) (guard.Cause, string) {
	switch {
	case exit.Reason == "OOMKilled":
		return OOMKilled, memoryLimitDetail(p, container)
	case OutOfInotify(exit.Message):
		return InotifyExhausted, ""
	case neverRan(exit.Reason):
		return ContainerCannotRun, gist(startErrors, exit.Message)
	}
	return CrashLoop, "exit code " + strconv.Itoa(int(exit.ExitCode))
}

func neverRan(reason string) bool {
	return slices.Contains(startReasons, reason)
}

// The two hooks are the kubelet's own, as for pinning CPUs.
var startReasons = []string{
	"StartError", "ContainerCannotRun", "RunContainerError", "CreateContainerError", "PreCreateHookError", "PreStartHookError",
}

// blocked returns what keeps a waiting container from starting.
func blocked(p *corev1.Pod, status *corev1.ContainerStatus) (Failure, bool) {
	waiting := status.State.Waiting
	if waiting == nil {
		return Failure{}, false
	}
	f := Failure{Effect: Blocks, At: unreadySince(p), Container: status.Name, RestartCount: status.RestartCount}
	misconfigured := waiting.Reason == "CreateContainerConfigError"
	switch {
	case slices.Contains(pullReasons, waiting.Reason):
		f.Cause, f.Detail = ImagePullFailed, join(imageOf(p, status), gist(pullErrors, waiting.Reason+" "+waiting.Message))
	case OutOfInotify(waiting.Message):
		f.Cause, f.Detail = InotifyExhausted, containerDetail(status.Name)
	case neverRan(waiting.Reason), misconfigured && containsAny(waiting.Message, "runAsNonRoot", "non-root policy"):
		f.Cause, f.Detail = ContainerCannotRun, join(containerDetail(status.Name), gist(startErrors, waiting.Message))
	case misconfigured:
		f.Cause, f.Detail = ConfigMissing, cmp.Or(missingConfig.FindString(waiting.Message), containerDetail(status.Name))
	default:
		return Failure{}, false
	}
	return f, true
}

var pullReasons = []string{
	"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull",
	"SignatureValidationFailed", "ImageInspectError", "RegistryUnavailable",
}

// unreadySince dates a failure that has no time of its own.
func unreadySince(p *corev1.Pod) time.Time {
	if c := condition(p, corev1.PodReady); c != nil && !c.LastTransitionTime.IsZero() {
		return c.LastTransitionTime.Time
	}
	if start := p.Status.StartTime; start != nil {
		return start.Time
	}
	return time.Time{}
}

func containerSpec(p *corev1.Pod, name string) *corev1.Container {
	for _, containers := range [][]corev1.Container{p.Spec.Containers, p.Spec.InitContainers} {
		for i := range containers {
			if containers[i].Name == name {
				return &containers[i]
			}
		}
	}
	return nil
}

func isSidecar(p *corev1.Pod, name string) bool {
	spec := containerSpec(p, name)
	return spec != nil && spec.RestartPolicy != nil && *spec.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
