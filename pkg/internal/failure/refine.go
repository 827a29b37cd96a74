package failure

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

const (
	// eventSlack allows for times that are cut to the second, and for an Event that trails its exit.
	eventSlack = 2 * time.Second
	// longestKill is how long a killed container may take to exit: Knative's default grace, and some.
	longestKill = 6 * time.Minute
	// usualStop is how long one takes that heeds its SIGTERM.
	usualStop = 30 * time.Second
	// startLead is how long before a run an Event about starting it may come.
	startLead = time.Minute
)

// Refine makes a failure more precise, given the Events of its own pod. It never changes the effect
// or the time.
func Refine(f Failure, events []corev1.Event) Failure {
	switch {
	case Rejection(f.Cause) && slices.ContainsFunc(events, func(e corev1.Event) bool { return showsEarlierAdmission(&e, f) }):
		f = readmission(f)
	case !f.Vague():
	case f.Cause == ImagePullFailed:
		f = refinePull(f, events)
	case f.Effect == Ends:
		f = refineEnding(f, events)
	default:
		f = refineExit(f, events)
	}
	f.Detail = Printable(f.Detail, MaxDetail)
	return f
}

// showsEarlierAdmission reports whether an Event shows that a rejected pod had been admitted before:
// it is about a container, or it is the rejection and came long after the pod's start.
func showsEarlierAdmission(e *corev1.Event, f Failure) bool {
	cause, _ := kubeletVerdict(e.Reason, e.Message, false)
	first, _, _ := occurrences(e)
	return e.Reason == "Started" || e.InvolvedObject.FieldPath != "" ||
		cause == f.Cause && !AfterAdmission(f.Variant) && !f.At.IsZero() && first.Sub(f.At) > longerThanClocksDrift
}

// refineExit looks for what killed a container. Lack of watches outranks the probe that it broke.
func refineExit(f Failure, events []corev1.Event) Failure {
	became := func(cause guard.Cause, fact string) Failure {
		f.Cause, f.Detail = cause, join(containerDetail(f.Container), fact)
		f.Variant = match(cause, evidence{container: f.Container, message: fact}).name
		return f
	}
	var probe string
	var hook, stopped, changed, changedWithExit bool
	for i := range events {
		e := &events[i]
		if !concerns(e, f.Container) {
			continue
		}
		if OutOfInotify(e.Message) && aroundRun(e, f) {
			return became(InotifyExhausted, "")
		}
		switch kind := killedByProbe(e, f.Container); {
		case kind != "" && duringRun(e, f):
			probe = kind
		case e.Reason == "FailedPostStartHook":
			hook = hook || occurred(e, cmp.Or(f.RunStarted, f.At.Add(-longestKill)).Add(-eventSlack), f.At.Add(eventSlack))
		case e.Reason == "Killing" && strings.HasPrefix(e.Message, "Stopping container"):
			stopped = stopped || duringRun(e, f)
		case e.Reason == "SandboxChanged":
			changed = true
			// The kubelet may tell of the change only once the other containers have stopped too.
			changedWithExit = changedWithExit || repeated(e) && (duringRun(e, f) || occurred(e, f.At, f.At.Add(startLead)))
		}
	}
	switch {
	case f.Cause != CrashLoop:
	case hook:
		return became(HookFailed, "")
	case probe == "startup probe" && f.StartupSeconds > 0:
		return became(ProbeFailed, probe+" that allows "+seconds(f.StartupSeconds).String())
	case probe != "":
		return became(ProbeFailed, probe)
	case changedWithExit, changed && stopped:
		f.Cause, f.Variant, f.Detail = SandboxFailed, sandboxChanged, ""
	}
	return f
}

// refineEnding takes the latest verdict. A pod ends only once, so any of its Events may tell why.
func refineEnding(f Failure, events []corev1.Event) Failure {
	var latest time.Time
	for i := range events {
		e := &events[i]
		cause, detail := kubeletVerdict(e.Reason, e.Message, !strings.Contains(e.Message, "rejected"))
		if _, last, _ := occurrences(e); cause != "" && !last.Before(latest) {
			f.Cause, f.Detail, latest = cause, detail, last
			f.Variant = match(cause, evidence{message: reasonPrefix + e.Reason + " " + e.Message}).name
		}
	}
	return f
}

// concerns reports whether an Event is about this container, or about the whole pod.
func concerns(e *corev1.Event, container string) bool {
	path := e.InvolvedObject.FieldPath
	return path == "" || strings.HasSuffix(path, "{"+container+"}")
}

// killedByProbe names the probe for which an Event says that the container is being restarted.
func killedByProbe(e *corev1.Event, container string) string {
	if e.Reason == "Unhealthy" {
		// Its message is the probe's output, which the container wrote.
		return ""
	}
	for _, probe := range []string{"liveness probe", "startup probe"} {
		// The sentence begins "Container" or "Init container".
		if strings.Contains(e.Message, "ontainer "+container+" failed "+probe) {
			return probe
		}
	}
	return ""
}

// duringRun reports whether an Event fell in the run that ended in f, and not in the one before.
func duringRun(e *corev1.Event, f Failure) bool {
	from := f.At.Add(-longestKill)
	if !f.RunStarted.IsZero() {
		// The kill that ended the run before can share a second with this run's start.
		from = earlier(f.RunStarted.Add(time.Second), f.At)
	}
	return occurred(e, from, f.At.Add(eventSlack))
}

// aroundRun also takes in the attempt to start the run. A block lasts, so any later Event fits it.
func aroundRun(e *corev1.Event, f Failure) bool {
	from := f.At.Add(-startLead)
	if f.Effect == Blocks {
		_, last, _ := occurrences(e)
		return !last.Before(from)
	}
	return occurred(e, from, f.At.Add(eventSlack)) || duringRun(e, f)
}

func occurred(e *corev1.Event, from, until time.Time) bool {
	first, last, count := occurrences(e)
	within := func(t time.Time) bool { return !t.Before(from) && !t.After(until) }
	// Repeats are folded into one Event, which keeps only the first time and the last.
	return within(first) || within(last) || count > 2 && first.Before(from) && last.After(until)
}

// LastSeen is when an Event last occurred.
func LastSeen(e *corev1.Event) time.Time {
	_, last, _ := occurrences(e)
	return last
}

func repeated(e *corev1.Event) bool {
	_, _, count := occurrences(e)
	return count > 1
}

// occurrences reads the times of an Event from either Events API.
func occurrences(e *corev1.Event) (first, last time.Time, count int32) {
	first, last, count = later(e.FirstTimestamp.Time, e.EventTime.Time), e.LastTimestamp.Time, e.Count
	if e.Series != nil {
		last, count = later(last, e.Series.LastObservedTime.Time), e.Series.Count
	}
	if first.IsZero() {
		first = last
	}
	if first.IsZero() {
		first = e.CreationTimestamp.Time
	}
	return first, later(first, last), count
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
