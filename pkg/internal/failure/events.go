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
	// sameTrouble is how long a complaint stays current. The kubelet retries a mount every two minutes.
	sameTrouble = 5 * time.Minute
	// A kubelet sends 25 Events about a pod, and then one every five minutes from the first. That one can
	// come just before half of the default deadline, and the next only at its end.
	throttledAt   = 10
	throttleSlack = 30 * time.Second
)

// Refine makes a failure more precise, given the Events of its own pod. It never changes the effect
// or the time.
func Refine(f Failure, events []corev1.Event) Failure {
	switch {
	case Rejection(f.Cause) && slices.ContainsFunc(events, func(e corev1.Event) bool { return showsEarlierAdmission(&e, f) }):
		return f.AfterRunning()
	case !f.Vague():
		return f
	case f.Effect == Ends:
		return refineEnding(f, events)
	}
	return refineExit(f, events)
}

// showsEarlierAdmission reports whether an Event shows that a rejected pod had been admitted before:
// it is about a container, or it is the rejection and came long after the pod's start.
func showsEarlierAdmission(e *corev1.Event, f Failure) bool {
	cause, _ := kubeletVerdict(e.Reason, e.Message, false)
	first, _, _ := occurrences(e)
	return e.Reason == "Started" || e.InvolvedObject.FieldPath != "" ||
		cause == f.Cause && !AfterAdmission(f.Variant) && !f.At.IsZero() && first.Sub(f.At) > maxClockDrift
}

// refineExit looks for what killed a container. Lack of watches outranks the probe that it broke.
func refineExit(f Failure, events []corev1.Event) Failure {
	known := facts{container: f.Container}
	var kill evidence
	var hook, stopped, changed, changedWithExit bool
	for i := range events {
		e := &events[i]
		if !concerns(e, f.Container) {
			continue
		}
		if outOfInotify(e.Message) && aroundRun(e, f) {
			return f.as(InotifyExhausted, facts{container: f.Container}, evidence{})
		}
		switch probe := killedByProbe(e, f.Container); {
		case probe != "" && duringRun(e, f):
			known.probe, kill.message = probe, e.Message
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
		return f.as(HookFailed, facts{container: f.Container}, evidence{})
	case known.probe != "":
		if known.probe == "startup" {
			known.probeAllows = seconds(f.StartupSeconds)
		}
		return f.as(ProbeFailed, known, kill)
	case changedWithExit, changed && stopped:
		return f.asVariant(SandboxFailed, sandboxChanged, facts{})
	}
	return f
}

// refineEnding takes the latest verdict. A pod ends only once, so any of its Events may tell why.
func refineEnding(f Failure, events []corev1.Event) Failure {
	var newest time.Time
	for i := range events {
		e := &events[i]
		if cause, known := kubeletVerdict(e.Reason, e.Message, !strings.Contains(e.Message, "rejected")); cause != "" && !LastSeen(e).Before(newest) {
			f, newest = f.as(cause, known, evidence{reason: e.Reason, message: e.Message}), LastSeen(e)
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
	for _, probe := range []string{"liveness", "startup"} {
		// The sentence begins "Container" or "Init container".
		if strings.Contains(e.Message, "ontainer "+container+" failed "+probe+" probe") {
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
		from = earliest(f.RunStarted.Add(time.Second), f.At)
	}
	return occurred(e, from, f.At.Add(eventSlack))
}

// aroundRun also takes in the attempt to start the run. A block lasts, so any later Event fits it.
func aroundRun(e *corev1.Event, f Failure) bool {
	from := f.At.Add(-startLead)
	if f.Effect == Blocks {
		return !LastSeen(e).Before(from)
	}
	return occurred(e, from, f.At.Add(eventSlack)) || duringRun(e, f)
}

func occurred(e *corev1.Event, from, until time.Time) bool {
	first, last, count := occurrences(e)
	within := func(t time.Time) bool { return !t.Before(from) && !t.After(until) }
	// Repeats are folded into one Event, which keeps only the first time and the last.
	return within(first) || within(last) || count > 2 && first.Before(from) && last.After(until)
}

// StillProbing reports whether Events show a readiness probe that failed at or after a time.
func StillProbing(events []corev1.Event, at time.Time) bool {
	return slices.ContainsFunc(events, func(e corev1.Event) bool {
		_, last, count := occurrences(&e)
		if count >= throttledAt {
			last = last.Add(throttleSlack)
		}
		return e.Reason == "Unhealthy" && strings.Contains(e.Message, "Readiness probe") && !last.Before(at)
	})
}

// complaints has the Events that the kubelet and the volume controller word themselves.
var complaints = map[string]guard.Cause{
	"FailedMount":              VolumeUnavailable,
	"FailedAttachVolume":       VolumeUnavailable,
	"FailedMapVolume":          VolumeUnavailable,
	"FailedCreatePodSandBox":   SandboxFailed,
	"FailedCreatePodContainer": SandboxFailed,
	"NetworkNotReady":          SandboxFailed,
}

// Stuck returns what the Events of a pod with no container say that it lacks. past reports that they
// show it to have its volumes and its sandbox.
func (p *Pod) Stuck(events []corev1.Event) (f Failure, past bool) {
	if p.Start == nil || p.Start.Step == Probing {
		return Failure{}, true
	}
	events = slices.Clone(events)
	// Within one second, progress counts as later than a complaint.
	slices.SortStableFunc(events, func(a, b corev1.Event) int {
		return cmp.Or(LastSeen(&a).Compare(LastSeen(&b)), trueFirst(complaints[a.Reason] != "", complaints[b.Reason] != ""))
	})
	var open []Failure
	for i := range events {
		e := &events[i]
		switch cause := complaints[e.Reason]; {
		case p.Start.Step == Prepared && !LastSeen(e).After(p.Start.Since):
		case cause != "":
			past = false
			open = slices.DeleteFunc(open, func(f Failure) bool { return f.Cause != cause })
			// One timeout of the kubelet's cache is part of many sound starts.
			if f := complaint(cause, e); f.Variant != cacheTimeout || repeated(e) {
				open = append(open, f)
			}
		case e.Reason == "Pulling" || e.Reason == "Pulled" || e.Reason == "Created" || e.Reason == "Started":
			open, past = nil, true
		case e.Reason == "SuccessfulAttachVolume":
			open = slices.DeleteFunc(open, func(f Failure) bool { return !strings.Contains(f.facts().quote, "MountVolume.") })
		}
	}
	if len(open) == 0 {
		return Failure{}, past
	}
	f = clearest(open)
	if outOfInotify(f.facts().quote) {
		f.Cause, f.Variant = InotifyExhausted, ""
	}
	f.Node, f.At = p.Node, p.Start.Since
	return f, false
}

func complaint(cause guard.Cause, e *corev1.Event) Failure {
	// The pod's name is its owner's choice, and no evidence.
	message := e.Message
	if name := e.InvolvedObject.Name; strings.Contains(name, "-") {
		message = strings.ReplaceAll(message, name, "POD")
	}
	return Failure{Effect: Blocks, At: LastSeen(e)}.as(cause, facts{quote: essence(message)}, evidence{message: message})
}

// clearest picks among complaints, which are in order of time. A bare timeout yields to any that says
// why, and two that take turns always give the same answer.
func clearest(open []Failure) Failure {
	if telling := slices.DeleteFunc(slices.Clone(open), func(f Failure) bool { return f.Variant == "" }); len(telling) > 0 {
		open = telling
	}
	stale := open[len(open)-1].At.Add(-sameTrouble)
	return slices.MinFunc(open, func(a, b Failure) int {
		return cmp.Or(
			trueFirst(a.At.After(stale), b.At.After(stale)),
			cmp.Compare(rank(a.Cause, a.Variant), rank(b.Cause, b.Variant)),
			cmp.Compare(a.facts().quote, b.facts().quote),
		)
	})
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
	first, last, count = latest(e.FirstTimestamp.Time, e.EventTime.Time), e.LastTimestamp.Time, e.Count
	if e.Series != nil {
		last, count = latest(last, e.Series.LastObservedTime.Time), e.Series.Count
	}
	if first.IsZero() {
		first = last
	}
	if first.IsZero() {
		first = e.CreationTimestamp.Time
	}
	return first, latest(first, last), count
}
