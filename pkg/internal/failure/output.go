package failure

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const (
	// maxOutput is as much of a container's log as the kubelet puts in a termination message.
	maxOutput = 2048
	// outputMarker parts a condition's message from the output, as Serving's "Container failed with" does.
	outputMarker = "Last output of container "
)

// Output is the last that a failed container wrote. It may hold secrets, so the controller puts it only
// where Serving itself quotes it: into the message of ContainerHealthy.
type Output struct {
	// Container is empty if a condition quotes the text and does not say whose it is.
	Container string
	// Text is printable lines.
	Text string
}

var (
	colour       = regexp.MustCompile(`\x1b\[[0-9;]*m`)
	quotedOutput = regexp.MustCompile(`(?s)(?:Container failed with|` + outputMarker + `(\S+)): ?(.*)`)
)

// newOutput keeps the end of a log, which says the most.
func newOutput(container, log string) *Output {
	var lines []string
	for line := range strings.Lines(colour.ReplaceAllString(log[max(0, len(log)-maxOutput):], "")) {
		if line = Printable(line, maxOutput); line != "" {
			lines = append(lines, line)
		}
	}
	return &Output{Printable(container, maxName), strings.Join(lines, "\n")}
}

// cutOutput parts a condition's message from the output that it quotes, which is nil if there is none.
func cutOutput(message string) (rest string, output *Output) {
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
	return outputMarker + o.Container + ": " + strings.ReplaceAll(o.Text, "\n", " ")
}

// lastOutput is that of the most telling exit among a pod's failures, or nil.
func lastOutput(p *corev1.Pod, failures []Failure) *Output {
	i := slices.IndexFunc(failures, func(f Failure) bool { return f.Effect == Restarts })
	for status := range containerStatuses(p) {
		if exit := lastExit(status); i >= 0 && exit != nil && status.Name == failures[i].Container {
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

var (
	inotifyNames = []string{"inotify", "fsnotify"}
	// watchCalls are how programs name a call to inotify without its name.
	watchCalls = []string{"failed to watch ", "add watch ", "directory watch:", "create watcher", "device, watch", "files, watch"}
	// refusals are the kernel's errors for no more watches, and for no more instances.
	refusals = []string{"no space left on device", "enospc", "too many open files", "emfile"}
	// otherCall is one of those errors from a call that has nothing to do with inotify.
	otherCall = regexp.MustCompile(`\b(?:write|mkdir|open|accept4?|socket)(?: \S+)?: (?:no space left|too many open)|device, write`)
)

// outOfInotify reports whether a message tells of a node that is out of watches or instances. A full
// disk gives the same error, so the error and the watch must share a line or a stack trace.
func outOfInotify(message string) bool {
	var inTrace, refused bool
	for line := range strings.Lines(strings.ToLower(message)) {
		named := containsAny(line, inotifyNames...)
		refusal := containsAny(line, refusals...) && !otherCall.MatchString(line)
		if refusal && (named || containsAny(line, watchCalls...)) ||
			named && strings.Contains(line, "limit") && strings.Contains(line, "reached") ||
			containsAny(line, "system limit for number of file watchers reached", "file watch limit reached") {
			return true
		}
		frame := strings.TrimSpace(line)
		inTrace = inTrace || named && (strings.HasPrefix(frame, `file "`) || strings.HasPrefix(frame, "at "))
		refused = refused || refusal
	}
	return inTrace && refused
}

var (
	// sharedMemory is how programs name it, or a call that uses it. PyTorch names only its own file there.
	sharedMemory = `(?:/dev/shm|shared[ _]?memory|\bshm(?:\b|_|utils)|semlock|sem_open|</torch_)`
	noRoom       = `(?:no space left|enospc|bus error|sigbus)`

	// sharedMemoryError reads output in lower case. The kernel words a full /dev/shm as a full disk.
	sharedMemoryError = regexp.MustCompile(
		sharedMemory + `.*` + noRoom + `|` + noRoom + `.*` + sharedMemory +
			// A stack trace has the call just above an error that names no file.
			`|` + sharedMemory + `.*(?:\n.*){1,4}no space left on device\s*(?:\n|$)` +
			`|(?:error while (?:creating|attaching to)|(?:failed|unable) to (?:extend|increase|allocate|initialize|write to)|insufficient|not enough|are out of).{0,30}` + sharedMemory)
)
