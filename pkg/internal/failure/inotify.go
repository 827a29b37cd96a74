package failure

import "strings"

var (
	inotifyNames = []string{"inotify", "fsnotify"}
	// watchCalls are how programs name a call to inotify without its name.
	watchCalls = []string{"failed to watch ", "add watch ", "directory watch:", "create watcher", "device, watch", "files, watch"}
	// refusals are the kernel's errors for no more watches, and for no more instances.
	refusals = []string{"no space left on device", "enospc", "too many open files", "emfile"}
)

// OutOfInotify reports whether a message tells of a node that is out of watches or instances.
func OutOfInotify(message string) bool {
	message = strings.ToLower(message)
	if containsAny(message, "system limit for number of file watchers reached", "file watch limit reached") {
		return true
	}
	// A stack trace names inotify on one line and the error on another.
	if containsAny(message, inotifyNames...) && containsAny(message, refusals...) {
		return true
	}
	// These words are too common in logs to trust unless they share a line.
	for line := range strings.Lines(message) {
		if containsAny(line, inotifyNames...) && strings.Contains(line, "limit") && strings.Contains(line, "reached") ||
			containsAny(line, watchCalls...) && containsAny(line, refusals...) {
			return true
		}
	}
	return false
}
