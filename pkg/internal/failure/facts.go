package failure

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unique"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// MaxDetail is the most bytes that a tally's Detail may have.
const MaxDetail = 300

// facts are what is known of a failure beyond its cause. None is anything that a container wrote.
type facts struct {
	container, volume, image string
	// resource is the one that the node lacked. The others are quantities.
	resource, limit, requested, used, capacity string

	hasExitCode bool
	exitCode    int32
	// probe is "liveness" or "startup", and probeAllows how long a startup probe waits.
	probe       string
	probeAllows time.Duration
	// port is the one on which Knative's probe gets no answer.
	port int32

	// reason and quote are the words of the kubelet, the runtime, the scheduler or admission.
	reason, quote string
	// note is a few words of ours, where there are none to quote. It is only ever shown.
	note string
}

// as gives a failure a cause, its facts, and the first variant that the evidence meets.
func (f Failure) as(cause guard.Cause, known facts, e evidence) Failure {
	e.container = known.container
	return f.asVariant(cause, match(cause, e), known)
}

func (f Failure) asVariant(cause guard.Cause, variant string, known facts) Failure {
	known.image, known.quote = Printable(known.image, MaxDetail), fit(known.quote, MaxDetail)
	f.Cause, f.Variant, f.interned = cause, variant, unique.Make(known)
	return f
}

func (f Failure) facts() facts {
	if f.interned == (unique.Handle[facts]{}) {
		return facts{}
	}
	return f.interned.Value()
}

// Tally counts the failure once, and puts its facts into words.
func (f Failure) Tally() guard.Tally {
	known := f.facts()
	return guard.Tally{
		Cause: f.Cause, Variant: f.Variant, Node: f.Node, Count: 1, First: f.At, Last: f.At,
		Detail: Printable(f.detail(), MaxDetail),
		Facts:  guard.Facts{Container: known.container, Volume: known.volume, Resource: known.resource, Limit: known.limit}.Sanitized(),
	}
}

func (f Failure) detail() string {
	known := f.facts()
	switch {
	case f.Variant == nodeRestarted:
		return "its kubelet restarted and refused it with " + known.reason
	case f.Cause == NodePressureEvicted:
		return join(around("low on ", known.resource, ""), around("container ", known.container, " used "+known.used+" and requested "+known.requested))
	case known.port > 0:
		return fmt.Sprintf("Knative's queue-proxy gets no good answer on port %d", known.port)
	}
	label := cmp.Or(known.reason, variantOf(f.Cause, f.Variant).gist)
	if known.reason == "" && strings.Contains(strings.ToLower(known.quote), label) {
		label = ""
	}
	start := join(known.subject(), known.figures(), known.note, label)
	switch {
	case known.quote == "":
	case label != "":
		start += ": "
	case start != "":
		start += ", "
	}
	return start + fit(known.quote, MaxDetail-len(start))
}

func (known facts) subject() string {
	volume := "emptyDir volume "
	if known.image != "" {
		volume = "image volume "
	}
	return join(around("container ", known.container, ""), around(volume, known.volume, ""), known.image, known.resource)
}

func (known facts) figures() string {
	switch {
	case known.hasExitCode:
		return fmt.Sprintf("exit code %d", known.exitCode)
	case known.capacity != "":
		return fmt.Sprintf("requested %s, used %s of %s", known.requested, known.used, known.capacity)
	case known.probeAllows > 0:
		return fmt.Sprintf("%s probe that allows %s", known.probe, known.probeAllows)
	}
	return join(around("limit ", known.limit, ""), around("", known.probe, " probe"))
}
