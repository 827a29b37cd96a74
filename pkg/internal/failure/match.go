package failure

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// variant is a case of a cause that has its own owner or its own fix. Hold records store its name.
type variant struct {
	name  string
	blame Blame

	// The evidence: each kind that is set must be met.
	words      []string // Any of these in the message, in lower case. "*" is any text on the same line.
	reasons    []string // Any of these reasons.
	codes      []int32  // Any of these exit codes.
	containers []string // Any of these containers.
	test       *test

	// unprovoked marks a rejection that a sound node never gives, whatever a pod asks for.
	unprovoked bool
	// gist sums the message up in our own words.
	gist string
	// fact replaces that of the cause, where that would not be true.
	fact string
	hint string
}

// test is evidence that is not in a message.
type test struct {
	// meaning explains it in docs/causes.md.
	meaning string
	// met is nil where no one message or status shows it, and code picks the variant by name.
	met func(evidence) bool
}

// evidence is what picks a variant. Unlike facts it may hold what a container wrote, and is never kept.
type evidence struct {
	reason, message string
	container       string
	exit            *corev1.ContainerStateTerminated
	// pod may be left out where only Events are at hand.
	pod *corev1.Pod
}

// match names the first variant of a cause that the evidence meets, if any does.
func match(cause guard.Cause, e evidence) string {
	e.pod = cmp.Or(e.pod, &corev1.Pod{})
	e.message = strings.ToLower(e.reason + " " + e.message)
	for _, v := range variants[cause] {
		if v.fits(e) {
			return v.name
		}
	}
	return ""
}

func (v *variant) fits(e evidence) bool {
	return (v.containers == nil || slices.Contains(v.containers, e.container)) &&
		(v.reasons == nil || slices.Contains(v.reasons, e.reason)) &&
		(v.codes == nil || e.exit != nil && slices.Contains(v.codes, e.exit.ExitCode)) &&
		(v.test == nil || v.test.met != nil && v.test.met(e)) &&
		(v.words == nil || slices.ContainsFunc(v.words, func(words string) bool { return says(e.message, words) }))
}

// says reports whether one line of a message has the parts of a pattern, in order.
func says(message, pattern string) bool {
	for line := range strings.Lines(message) {
		found := true
		for part := range strings.SplitSeq(pattern, "*") {
			if _, line, found = strings.Cut(line, part); !found {
				break
			}
		}
		if found {
			return true
		}
	}
	return false
}

// rank is a variant's place among those of its cause. One that is not known, as from a newer
// release's record, comes last.
func rank(cause guard.Cause, name string) int {
	if i := slices.IndexFunc(variants[cause], func(v variant) bool { return v.name == name }); i >= 0 {
		return i
	}
	return len(variants[cause])
}

// variantOf falls back on what is known of the cause as a whole.
func variantOf(cause guard.Cause, name string) variant {
	if rows, i := variants[cause], rank(cause, name); i < len(rows) {
		return rows[i]
	}
	if name == seeMessage {
		return variant{name: name, blame: BlameUnknown, hint: "Follow the fix in the guard's message. Its RevisionHealth says who is to blame{with health}"}
	}
	return variant{blame: rowOf(cause).blame, hint: rowOf(cause).hint}
}

// BlameOf says who must act on the failures of a tally.
func BlameOf(t guard.Tally) Blame { return variantOf(t.Cause, t.Variant).blame }

var (
	rejectedAfterRunning = &test{meaning: "a kubelet's rejection of a pod that has run"}
	deadlinePassed       = &test{meaning: "in `explain`: a condition that says so, or a pod that was removed at the deadline"}
	noDigest             = &test{meaning: "in `explain`: a condition that says `Unable to fetch image`, for any other reason"}
	onlyReported         = &test{meaning: "in `explain`: a failed condition that fits no cause"}

	outOfSharedMemory = &test{"an error about `/dev/shm` or shared memory, as NCCL, PyTorch, Triton and Python word it", func(e evidence) bool {
		return sharedMemoryError.MatchString(e.message)
	}}
	inInjected = &test{"an [injected container](#injected-containers)", func(e evidence) bool {
		return isInjected(e.container)
	}}
	inKServePod = &test{"a pod of KServe", func(e evidence) bool {
		return e.pod.Labels["serving.kserve.io/inferenceservice"] != ""
	}}
	withoutMemoryLimit = &test{"the container has no memory limit", func(e evidence) bool {
		spec := containerSpec(e.pod, e.container)
		return spec.Name != "" && spec.Resources.Limits.Memory().IsZero() && e.pod.Spec.Resources == nil
	}}
	outlastedStartupProbe = &test{"a pod that was never Ready, and a run as long as its startup probe allows", func(e evidence) bool {
		spec := containerSpec(e.pod, e.container)
		if _, wasReady, _ := readiness(e.pod); wasReady || e.exit == nil || spec.StartupProbe == nil || isInjected(e.container) {
			return false
		}
		// The first probe can come at once, so the last one a period early. Only a SIGKILL comes much later.
		period := seconds(spec.StartupProbe.PeriodSeconds)
		over := e.exit.FinishedAt.Sub(e.exit.StartedAt.Time) - seconds(startupSeconds(spec))
		return over >= -period && (over <= period+usualStop || e.exit.ExitCode == 137 && over <= longestKill)
	}}
	onAutopilot = &test{"a pod on GKE Autopilot, by its annotations or its node's name", func(e evidence) bool {
		for key := range e.pod.Annotations {
			if strings.HasPrefix(key, "autopilot.gke.io/") {
				return true
			}
		}
		return strings.HasPrefix(e.pod.Spec.NodeName, "gk3-")
	}}
)
