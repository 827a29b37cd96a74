package failure

import (
	"cmp"
	"iter"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

const (
	// reasonLost is the exit that the kubelet makes up for a container that it cannot find.
	reasonLost    = "ContainerStatusUnknown"
	reasonBackOff = "CrashLoopBackOff"
	reasonHook    = "PostStartHookError"
	reasonConfig  = "CreateContainerConfigError"
)

var (
	// startReasons are those of a container that never ran. The two hooks are the kubelet's own, as for pinning CPUs.
	startReasons = []string{"StartError", "ContainerCannotRun", "RunContainerError", "CreateContainerError", "PreCreateHookError", "PreStartHookError"}
	pullReasons  = []string{"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "SignatureValidationFailed", "ImageInspectError", "RegistryUnavailable"}
	// creatingReasons are those of a container that does not exist yet.
	creatingReasons = []string{"ContainerCreating", "PodInitializing"}

	// execError is all the output of a container whose command the kernel refused, as runc or crun words
	// it. The runtime has reported a start by then, so the status shows a plain exit.
	execError = regexp.MustCompile(`(?i)^(?:exec \S+|standard_init_linux\.go:\d+: exec user process caused|(?:\{"msg":")?exec container process [^:]+):? "?` +
		`(exec format error|no such file or directory|permission denied|operation not permitted|argument list too long)[^\n]*$`)
)

// containerFailures lists each container's last exit and what blocks it, the most telling first.
func containerFailures(p *corev1.Pod) []Failure {
	var down, recovered []Failure
	for status, isInit := range containerStatuses(p) {
		var exit Failure
		exited := hasFailed(p, status, isInit)
		if exited {
			exit = exitFailure(p, status)
		}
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

// hasFailed reports whether a container's last run ended in a failure of its own.
func hasFailed(p *corev1.Pod, status *corev1.ContainerStatus, isInit bool) bool {
	exit := lastExit(status)
	mayComplete := isInit && ptr.Deref(containerSpec(p, status.Name).RestartPolicy, "") != corev1.ContainerRestartPolicyAlways
	switch {
	case waitingReason(status) == reasonBackOff:
		return true
	case exit == nil:
		return !mayComplete && status.RestartCount > 0 && status.State.Running != nil && !rebooted(p, status)
	}
	return !lostByNode(exit) && (!mayComplete || exit.ExitCode != 0 || exit.Reason == "OOMKilled")
}

// rebooted reports whether a restart that left no last state is best put down to a runtime that lost its
// containers. Only a container that restarts again and again, alone, and is not ready is taken to crash.
func rebooted(p *corev1.Pod, status *corev1.ContainerStatus) bool {
	return status.RestartCount == 1 || status.Ready || slices.ContainsFunc(p.Status.ContainerStatuses, func(other corev1.ContainerStatus) bool {
		return other.Name != status.Name && other.RestartCount > 0 && lastExit(&other) == nil
	})
}

// lostByNode reports whether an exit is made up: by a kubelet that cannot find the container, or by
// containerd for one that was running when the node went down.
func lostByNode(exit *corev1.ContainerStateTerminated) bool {
	return exit.Reason == reasonLost || exit.Reason == "Unknown" && exit.ExitCode == 255
}

func exitFailure(p *corev1.Pod, status *corev1.ContainerStatus) Failure {
	f := Failure{
		Effect: Restarts, Container: status.Name, Exit: exitNumber(status), RestartCount: status.RestartCount,
		StartupSeconds: startupSeconds(containerSpec(p, status.Name)), At: unreadySince(p),
	}
	if running := status.State.Running; running != nil {
		f.At = running.StartedAt.Time
	}
	exit := lastExit(status)
	if f.Exit <= 0 || status.RestartCount == 0 && exit != nil && slices.Contains(startReasons, exit.Reason) {
		f.Effect, f.Exit = Blocks, 0
	}
	if exit == nil {
		// The kubelet has collected the dead container.
		return f.as(CrashLoop, facts{container: status.Name}, evidence{})
	}
	// A time that the runtime does not know is 1970.
	if exit.FinishedAt.Unix() > 0 {
		f.At = exit.FinishedAt.Time
	}
	if exit.StartedAt.Unix() > 0 {
		f.RunStarted = exit.StartedAt.Time
	}
	return f.as(exitCause(p, status, exit))
}

// exitNumber numbers the exit that a status shows, or returns 0 if that cannot be known.
// restartCount numbers the newest container from 0, so the question is whether that one has exited.
func exitNumber(status *corev1.ContainerStatus) int32 {
	switch reason := waitingReason(status); {
	case status.State.Terminated == nil && reason == "":
		// The next container is running, or is created and about to.
		return status.RestartCount
	case slices.Contains(creatingReasons, reason):
		// The kubelet found no container and copied its last status, whichever kind that was.
		return 0
	}
	return status.RestartCount + 1
}

func exitCause(p *corev1.Pod, status *corev1.ContainerStatus, exit *corev1.ContainerStateTerminated) (guard.Cause, facts, evidence) {
	known, e := facts{container: status.Name}, evidence{pod: p, exit: exit, message: exit.Message}
	switch refused := submatches(execError, strings.TrimSpace(exit.Message))[1]; {
	case exit.Reason == "OOMKilled":
		if limit, ok := containerSpec(p, status.Name).Resources.Limits[corev1.ResourceMemory]; ok {
			known.limit = limit.String()
		}
		return OOMKilled, known, e
	case outOfInotify(exit.Message):
		return InotifyExhausted, known, e
	case slices.Contains(startReasons, exit.Reason):
		known.quote = quoteRuntime(exit.Message)
		return ContainerCannotRun, known, e
	case refused != "":
		// A container could have written this, so none of it is repeated or can blame the node.
		return ContainerCannotRun, known, evidence{message: "exec: " + refused}
	case waitingReason(status) == reasonHook:
		return HookFailed, known, e
	}
	known.hasExitCode, known.exitCode = true, exit.ExitCode
	return CrashLoop, known, e
}

// blocked returns what keeps a waiting container from starting.
func blocked(p *corev1.Pod, status *corev1.ContainerStatus) (Failure, bool) {
	if status.State.Waiting == nil {
		return Failure{}, false
	}
	reason, message := status.State.Waiting.Reason, status.State.Waiting.Message
	f := Failure{Effect: Blocks, At: unreadySince(p), Container: status.Name, RestartCount: status.RestartCount}
	known, e := facts{container: status.Name}, evidence{reason: reason, message: message}
	switch {
	case slices.Contains(pullReasons, reason):
		return f.as(pullCause(pulled(p, status, message), reason, message)), true
	case reason == reasonHook:
		// The message quotes the hook's output.
		return f.as(HookFailed, known, e), true
	case outOfInotify(message):
		return f.as(InotifyExhausted, known, e), true
	case slices.Contains(startReasons, reason), reason == reasonConfig && containsAny(message, "runAsNonRoot", "non-root policy"):
		known.quote = quoteRuntime(message)
		return f.as(ContainerCannotRun, known, e), true
	case reason == reasonConfig:
		known.quote = essence(message)
		return f.as(ConfigMissing, known, e), true
	}
	return Failure{}, false
}

// pulled finds the image that a message is about. The kubelet reports an image volume's failure on
// the containers that mount it.
func pulled(p *corev1.Pod, status *corev1.ContainerStatus, message string) facts {
	known := facts{image: cmp.Or(containerSpec(p, status.Name).Image, status.Image)}
	if isInjected(status.Name) {
		known.container = status.Name
	}
	for i := range p.Spec.Volumes {
		v := &p.Spec.Volumes[i]
		// One reference can be the start of another.
		if v.Image != nil && v.Image.Reference != "" && strings.Contains(message, v.Image.Reference) &&
			(len(v.Image.Reference) > len(known.image) || !strings.Contains(message, known.image)) {
			known = facts{image: v.Image.Reference, volume: v.Name}
		}
	}
	return known
}

func pullCause(known facts, reason, message string) (guard.Cause, facts, evidence) {
	known.quote = strings.ReplaceAll(essence(message), around("", known.image, ": "), "")
	return ImagePullFailed, known, evidence{reason: reason, message: withoutRepository(known.quote, known.image)}
}

// withoutRepository keeps a name such as team/forbidden-words from being read as an error.
func withoutRepository(message, image string) string {
	name := image[strings.LastIndex(image, "/")+1:]
	if i := strings.IndexAny(name, ":@"); i >= 0 {
		name = name[:i]
	}
	if len(name) < 2 {
		return message
	}
	return strings.Join(slices.DeleteFunc(strings.Fields(message), func(word string) bool { return strings.Contains(word, "/"+name) }), " ")
}

// containerStatuses yields the status of each container, and whether it is an init container.
func containerStatuses(p *corev1.Pod) iter.Seq2[*corev1.ContainerStatus, bool] {
	return func(yield func(*corev1.ContainerStatus, bool) bool) {
		for list, statuses := range [][]corev1.ContainerStatus{p.Status.InitContainerStatuses, p.Status.ContainerStatuses} {
			for i := range statuses {
				if !yield(&statuses[i], list == 0) {
					return
				}
			}
		}
	}
}

// containerSpec is empty for a container that a trimmed dump lacks.
func containerSpec(p *corev1.Pod, name string) corev1.Container {
	for _, containers := range [][]corev1.Container{p.Spec.Containers, p.Spec.InitContainers} {
		if i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == name }); i >= 0 {
			return containers[i]
		}
	}
	return corev1.Container{}
}

func lastExit(status *corev1.ContainerStatus) *corev1.ContainerStateTerminated {
	return cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
}

func waitingReason(status *corev1.ContainerStatus) string {
	return ptr.Deref(status.State.Waiting, corev1.ContainerStateWaiting{}).Reason
}
