package failure

import (
	"cmp"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

const (
	// reasonLost is the exit that the kubelet makes up for a container that it cannot find.
	reasonLost    = "ContainerStatusUnknown"
	reasonBackOff = "CrashLoopBackOff"
	reasonHook    = "PostStartHookError"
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
		if block, ok := blocked(p, status); ok && block.Cause != exit.Cause && (block.Cause != HookFailed || !exited) {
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
		if exit == nil && (!restartedUnseen(status) || rebooted(p, status)) {
			return Failure{}, false
		}
		if exit != nil && lostByNode(exit) {
			return Failure{}, false
		}
		if isInit && !isSidecar(p, status.Name) && (exit == nil || exit.ExitCode == 0 && exit.Reason != "OOMKilled") {
			return Failure{}, false
		}
	}

	f := Failure{
		Cause: CrashLoop, Variant: match(CrashLoop, evidence{container: status.Name}).name, Effect: Restarts, Detail: containerDetail(status.Name),
		Container: status.Name, Exit: exitNumber(status), RestartCount: status.RestartCount,
	}
	// The exit itself is gone once the kubelet has collected the dead container.
	if exit != nil {
		f.Cause, f.Variant, f.Detail = exitCause(p, status, exit)
		f.At = exit.FinishedAt.Time
		if exit.StartedAt.Unix() > 0 { // A container that never started says 1970.
			f.RunStarted = exit.StartedAt.Time
		}
	}
	if spec := containerSpec(p, status.Name); spec != nil {
		f.StartupSeconds = startupSeconds(spec)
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

// restartedUnseen reports whether a container runs again, with no word of how its last run ended.
func restartedUnseen(status *corev1.ContainerStatus) bool {
	return status.RestartCount > 0 && status.State.Running != nil && status.LastTerminationState.Terminated == nil
}

// rebooted reports whether such a restart is best put down to a runtime that lost its containers.
// Only a container that restarts again and again, alone, and is not ready is taken to crash.
func rebooted(p *corev1.Pod, status *corev1.ContainerStatus) bool {
	return status.RestartCount == 1 || status.Ready || slices.ContainsFunc(p.Status.ContainerStatuses, func(other corev1.ContainerStatus) bool {
		return other.Name != status.Name && other.RestartCount > 0 && other.State.Terminated == nil && other.LastTerminationState.Terminated == nil
	})
}

// lostByNode reports whether an exit is made up: by a kubelet that cannot find the container, or by
// containerd for one that was running when the node went down.
func lostByNode(exit *corev1.ContainerStateTerminated) bool {
	return exit.Reason == reasonLost || exit.Reason == "Unknown" && exit.ExitCode == 255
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

// execError is all the output of a container whose command the kernel refused, as runc or crun words
// it. The runtime has reported a start by then, so the status shows a plain exit.
var execError = regexp.MustCompile(`(?i)^(?:exec \S+|standard_init_linux\.go:\d+: exec user process caused|(?:\{"msg":")?exec container process [^:]+):? "?` +
	`(exec format error|no such file or directory|permission denied|operation not permitted|argument list too long)[^\n]*$`)

func exitCause(p *corev1.Pod, status *corev1.ContainerStatus, exit *corev1.ContainerStateTerminated) (cause guard.Cause, variant, detail string) {
	e := evidence{pod: p, container: status.Name, exit: exit, message: exit.Message}
	cause, fact := CrashLoop, "exit code "+strconv.Itoa(int(exit.ExitCode))
	switch refused := execError.FindStringSubmatch(strings.TrimSpace(exit.Message)); {
	case exit.Reason == "OOMKilled":
		cause, fact = OOMKilled, memoryLimitDetail(p, status.Name)
	case OutOfInotify(exit.Message):
		cause, fact = InotifyExhausted, ""
	case neverRan(exit.Reason):
		return cannotRun(status.Name, exit.Message, quoteRuntime(exit.Message))
	case refused != nil:
		// A container could have written this, so none of it is repeated or can blame the node.
		return cannotRun(status.Name, "exec: "+refused[1], "")
	case status.State.Waiting != nil && status.State.Waiting.Reason == reasonHook:
		cause, fact = HookFailed, ""
	}
	return cause, match(cause, e).name, join(containerDetail(status.Name), fact)
}

func cannotRun(container, message, quote string) (cause guard.Cause, variant, detail string) {
	v := match(ContainerCannotRun, evidence{container: container, message: message})
	return ContainerCannotRun, v.name, detailOf(containerDetail(container), v.gist, quote)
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
		image, volume := pulled(p, status, waiting.Message)
		f.Cause = ImagePullFailed
		f.Variant, f.Detail = pullFailure(image, volume, status.Name, waiting.Reason, waiting.Message)
		f.HidesError = waiting.Reason == "ImagePullBackOff" && essence(waiting.Message) == ""
	case waiting.Reason == reasonHook:
		// The message quotes the hook's output.
		f.Cause, f.Variant, f.Detail = HookFailed, match(HookFailed, evidence{container: status.Name}).name, containerDetail(status.Name)
	case OutOfInotify(waiting.Message):
		f.Cause, f.Detail = InotifyExhausted, containerDetail(status.Name)
	case neverRan(waiting.Reason), misconfigured && containsAny(waiting.Message, "runAsNonRoot", "non-root policy"):
		f.Cause, f.Variant, f.Detail = cannotRun(status.Name, waiting.Reason+" "+waiting.Message, quoteRuntime(waiting.Message))
	case misconfigured:
		f.Cause, f.Variant = ConfigMissing, match(ConfigMissing, evidence{container: status.Name, message: waiting.Message}).name
		if f.Detail = missingConfig.FindString(waiting.Message); f.Detail == "" || injectorOf(status.Name) != nil {
			f.Detail = detailOf(containerDetail(status.Name), "", essence(waiting.Message))
		}
	default:
		return Failure{}, false
	}
	return f, true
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
