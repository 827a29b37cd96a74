package failure

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxQuoted bounds the work on one message. The API server allows 32 KiB in a condition.
const maxQuoted = 32 << 10

var (
	// wrapping is what each layer between the kubelet and the fault puts before an error.
	wrapping = regexp.MustCompile(`(?i)` + strings.Join([]string{
		`\(combined from similar events\): `,
		`rpc error: code = \w+ desc = `,
		`Error response from daemon: `,
		`Back-off pulling image "[^"]*":? ?`,
		`ErrImagePull: `,
		`failed to (?:pull|pull and unpack|resolve) (?:image|reference) "[^"]*": `,
		`initializing source docker://\S+ `,
		`httpReadSeeker: failed open: `,
		`failed (?:to )?create pod sandbox: `,
		`failed to set ?up network for sandbox "\w*": `,
		`failed to set up sandbox container "\w*" network for pod "[^"]*": `,
		`networkPlugin cni failed to set up pod "[^"]*" network: `,
		`failed to create pod network sandbox \S+: `,
		`error adding pod \S+ to CNI network "[^"]*": `,
		`failed to create (?:containerd task|shim task|shim|containerd container|task for container): `,
		`(?:OCI runtime|runc|container) create failed: `,
		`unable to start container process: `,
		`error during container init: `,
		`\w+\.go:\d+: (?:(?:starting container process|container init) caused:? )?`,
		`time="[^"]*" level=\w+ msg=`,
		`, unattached volumes=\[[^\]]*\]`,
		`, failed to process volumes=\[\]`,
		`Mounting command: .*\n|Mounting arguments: .*\n`,
		` \(pod: "[^"]*", container: [^)]*\)`,
		`, which is unexpected`,
		`: unknown\.?$`,
	}, "|"))
	// volatile differs from one attempt to the next, and would make a condition flap: IDs, source
	// ports, times, a URL's query, which can also hold a token, and a runtime's scratch directories.
	volatile = regexp.MustCompile(`[0-9a-f]{32,}|(?:pvc-)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\S+:\d+->|\d{4}-\d\d-\d\dT[\d:.]+Z|\?[\w-]+=[^\s"]*|` +
		`containerd-mount\d+|container_images_storage\d+|snapshots/\d+`)
)

// essence keeps the part of an error that says what is wrong.
func essence(message string) string {
	message = wrapping.ReplaceAllString(message[:min(len(message), maxQuoted)], "")
	return withoutStop(volatile.ReplaceAllStringFunc(message, func(part string) string {
		if strings.HasPrefix(part, "pvc-") { // A volume's name.
			return part
		}
		return "*"
	}))
}

// Printable makes s one line of valid UTF-8, of at most limit bytes, that is safe on a terminal.
// Each run of white space becomes one space, anything else that does not print becomes "?", and a
// cut ends in "...". The result shares no memory with s.
func Printable(s string, limit int) string {
	if limit <= 0 {
		return ""
	}
	line := make([]byte, 0, min(len(s), limit))
	gap := false
	for _, r := range s {
		if unicode.IsSpace(r) {
			gap = len(line) > 0
			continue
		}
		if gap {
			line, gap = append(line, ' '), false
		}
		if r == utf8.RuneError || !unicode.IsPrint(r) {
			r = '?'
		}
		if line = utf8.AppendRune(line, r); len(line) > limit {
			return cut(line, limit)
		}
	}
	return string(line)
}

// cut shortens a line that is longer than limit.
func cut(line []byte, limit int) string {
	mark := "..."
	if limit <= len(mark) {
		mark = ""
	}
	return strings.TrimRight(strings.ToValidUTF8(string(line[:limit-len(mark)]), ""), " ") + mark
}

// fit shortens a message in its middle: an error starts with what was tried, and ends with why it failed.
func fit(message string, limit int) string {
	line := Printable(message, maxQuoted)
	if len(line) <= limit {
		return line
	}
	head := Printable(line, limit/3)
	tail := line[len(line)-max(0, limit-len(head)-1):]
	if _, whole, ok := strings.Cut(tail, " "); ok && len(whole) > len(tail)/2 {
		tail = whole
	}
	return head + " " + strings.ToValidUTF8(tail, "")
}

// runtimeOpenings are how the errors of a kubelet or a runtime begin.
var runtimeOpenings = []string{
	"failed to ", "rpc error", "error response from daemon", "oci runtime", "container create failed", "container has ",
	"container's ", "kubelet may be retrying", "error reserving ", "error creating ", "context deadline", "no command specified", "unable to ", "cannot load ", "exec: ",
}

// quoteRuntime repeats why a container did not start, if the words are surely the runtime's. It
// leaves out an error about the environment, which can hold a Secret's value.
func quoteRuntime(message string) string {
	lower := strings.ToLower(message)
	if !slices.ContainsFunc(runtimeOpenings, func(opening string) bool { return strings.HasPrefix(lower, opening) }) ||
		containsAny(lower, "environment variable", "setenv") {
		return ""
	}
	return essence(message)
}

// submatches returns the groups of the first match, which are all empty if there is none.
func submatches(pattern *regexp.Regexp, s string) []string {
	if m := pattern.FindStringSubmatch(s); m != nil {
		return m
	}
	return make([]string, pattern.NumSubexp()+1)
}

func containsAny(s string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(s, part) })
}

func withoutStop(s string) string { return strings.TrimRight(s, ". \t\r\n") }

// join lists the parts that are not empty.
func join(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}

// around wraps s, unless it is empty.
func around(before, s, after string) string {
	if s == "" {
		return ""
	}
	return before + s + after
}
