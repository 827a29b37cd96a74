package failure

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/internal/pacing"
)

// maxOutput is as much of a container's log as the kubelet puts in a termination message.
const maxOutput = 2048

// Output is the last that a failed container wrote. It may hold secrets, so the controller puts it only
// where Serving itself quotes it: into the message of ContainerHealthy.
type Output struct {
	// Container is empty if a condition quotes the text and does not say whose it is.
	Container string
	// Text is printable lines.
	Text string
}

var (
	colour = regexp.MustCompile(`\x1b\[[0-9;]*m`)
	// quotedOutput finds it in a condition's message, as Serving and Quote word it.
	quotedOutput = regexp.MustCompile(`(?s)(?:Container failed with|Last output of container (\S+)): ?(.*)`)
)

// newOutput keeps the end of a log, which says the most.
func newOutput(container, log string) *Output {
	var lines []string
	for line := range strings.Lines(colour.ReplaceAllString(log[max(0, len(log)-maxOutput):], "")) {
		if line = Printable(line, maxOutput); line != "" {
			lines = append(lines, line)
		}
	}
	return &Output{Printable(container, maxNodeName), strings.Join(lines, "\n")}
}

// CutOutput parts a condition's message from the output that it quotes, which is nil if there is none.
func CutOutput(message string) (rest string, output *Output) {
	at := quotedOutput.FindStringSubmatchIndex(message)
	if at == nil {
		return message, nil
	}
	return message[:at[0]], newOutput(message[max(0, at[2]):max(0, at[3])], message[at[4]:])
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
	return "Last output of container " + o.Container + ": " + strings.ReplaceAll(o.Text, "\n", " ")
}

// lastOutput is that of the most telling exit among a pod's failures, or nil.
func lastOutput(p *corev1.Pod, failures []Failure) *Output {
	i := slices.IndexFunc(failures, func(f Failure) bool { return f.Effect == Restarts })
	for status := range containerStatuses(p) {
		if exit := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated); i >= 0 && exit != nil && status.Name == failures[i].Container {
			return newOutput(status.Name, exit.Message)
		}
	}
	return nil
}

// finalOutput is that of the first container of a finished pod to have failed with any, or nil.
func finalOutput(p *corev1.Pod) *Output {
	for status := range containerStatuses(p) {
		if exit := status.State.Terminated; exit != nil && exit.ExitCode != 0 && exit.Message != "" && !lostByNode(exit) {
			return newOutput(status.Name, exit.Message)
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
