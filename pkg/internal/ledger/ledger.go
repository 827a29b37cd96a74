// Package ledger remembers which of a revision's pods failed, and when. It is pure: no client,
// no clock. The cost of one more failure does not grow with the number before it.
package ledger

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

const (
	// deletionTime is how long an abandoned pod counts as gone. If it is still there, its deletion has failed.
	deletionTime = 5 * time.Second
	// maxUnseenExits bounds the exits that are filled in from a jump in a container's count.
	maxUnseenExits = 50
	// maxClockLag is how far the time in a pod's status may be behind when the watch brings it. One
	// that is further behind is believed.
	maxClockLag = 5 * time.Minute
	// maxListLag is the same for a list, where an early time more likely means an old event.
	maxListLag = 10 * time.Second
)

// Ledger is the history of one revision's pods. The zero value is empty and ready to use. It is
// not safe for concurrent use.
type Ledger struct {
	// ProgressDeadline is the revision's. Zero stands for Knative's default.
	ProgressDeadline time.Duration
	// StoredUntil is the time up to which the revision's history has its failures. Later ones are kept
	// for it, even once they no longer count.
	StoredUntil time.Time
	// NodeReady tells a lost node from a hung pod. If it is nil, all nodes are Ready.
	NodeReady func(node string) bool
	// Stopped is true while the guard keeps the revision at zero. A pod that leaves then has proved nothing.
	Stopped bool

	live   map[types.UID]*livePod
	dead   map[types.UID]DeadPod
	series map[seriesKey]*series
	// removed has when each pod ceased to exist, and swept when the old ones were last forgotten.
	removed map[types.UID]time.Time
	swept   time.Time

	// cleared is the time up to which failures no longer count.
	cleared time.Time
	// atLimitSince is when they came to a limit, or zero.
	atLimitSince time.Time
	// stable is when the latest pod to prove stable turned Ready.
	stable time.Time
	// unsettled are the past periods of readiness that may yet prove stable, and served the latest past ones.
	unsettled, served []period
	// blamed has the latest nodes that were to blame for a failure, the least recent first.
	blamed []guard.Tally
	// admittedFailed is when a pod that a node had admitted last ended in a failure.
	admittedFailed time.Time
	// missteered is when a steered pod was last seen to have no node to go to.
	missteered time.Time
	// output is that of the latest exit.
	output *failure.Output
	// deadFailing counts the dead pods with FailsRevision.
	deadFailing int
	// vague are the latest failures that Events may make more precise.
	vague   []VagueFailure
	refined []Refinement
}

type livePod struct {
	*failure.Pod
	// born is when the pod appeared or, if it was gated, when its gate opened.
	born time.Time
	// abandoned is when the guard last set out to delete it, or zero.
	abandoned time.Time
	// turnedReady is when it last did, and unreadySince is set once that is over.
	turnedReady, unreadySince time.Time
	exits                     []lastExit
	// finding is nil for a pod that starts in good time.
	finding *finding
	// opened is true once its gate has, which the watch may not show yet.
	opened bool
	// ran is true once its containers have been seen running.
	ran                 bool
	witnessed, wasReady bool
}

// lastExit is a container's latest entry.
type lastExit struct {
	entry
	key seriesKey
	// doubted is set until Events say whether the sandbox has ended this run too.
	doubted bool
}

// Sighting says when and how a pod was seen.
type Sighting struct {
	Now time.Time
	// Witnessed is false for what was already so when the guard started.
	Witnessed bool
	// Listed is true for what a list found after the watch was lost. That can be of any age.
	Listed bool
}

// fresh reports whether the guard saw something happen, and did not come upon it later.
func (s Sighting) fresh(reported time.Time) bool {
	return s.Witnessed && (!s.Listed || s.Now.Sub(reported) < maxListLag)
}

// date prefers the guard's own clock, by which all else is timed. A pod's times are also in whole
// seconds, which is too coarse to order the events of a storm.
func (s Sighting) date(reported time.Time) time.Time {
	if reported.After(s.Now) || s.fresh(reported) && s.Now.Sub(reported) < maxClockLag {
		return s.Now
	}
	return reported
}

// Counts reports whether a pod with a revision's labels belongs in its ledger. A copy made for
// debugging has them too, but no ReplicaSet replaces it.
func Counts(pod metav1.Object) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == "ReplicaSet"
}

func (l *Ledger) init() {
	if l.live == nil {
		l.live, l.dead = map[types.UID]*livePod{}, map[types.UID]DeadPod{}
		l.series, l.removed = map[seriesKey]*series{}, map[types.UID]time.Time{}
	}
}

// Observe takes in the state of a pod, which it keeps and never changes. It returns the failures
// that it had not seen before.
func (l *Ledger) Observe(pod *failure.Pod, s Sighting) []failure.Failure {
	l.init()
	if _, removed := l.removed[pod.UID]; removed {
		return nil
	}
	if dead, ok := l.dead[pod.UID]; ok {
		dead.deleting = dead.deleting || pod.Deleting
		l.dead[pod.UID] = dead
		return nil
	}
	if pod.Finished {
		return l.observeEnd(pod, s)
	}

	known, ok := l.live[pod.UID]
	if !ok {
		known = &livePod{Pod: &failure.Pod{}, born: s.date(pod.Created), witnessed: s.Witnessed}
		l.live[pod.UID] = known
	}
	l.trackReadiness(known, pod, s)
	known.ran = known.ran || known.wasReady || len(known.exits) > 0 || stepOf(pod) == failure.Probing
	if stepOf(pod) != stepOf(known.Pod) {
		known.finding = nil
	}
	if known.Gated() && !pod.Gated() {
		l.Opened(pod.UID, s.Now)
	}
	if pod.Admitted && !known.Admitted && s.Witnessed {
		l.forgiveRejection()
	}
	if pod.Unschedulable() && l.steered(pod) {
		// That is the guard's doing, and no failure of the revision's.
		l.missteered, known.Pod = s.Now, pod
		return nil
	}

	var news []failure.Failure
	for _, f := range pod.Failures {
		if f.Effect == failure.Restarts {
			news = append(news, l.countExits(known, pod, f, s)...)
		} else if !slices.ContainsFunc(known.Failures, func(old failure.Failure) bool { return old.Cause == f.Cause }) {
			l.addBlock(f, s.date(f.At))
			news = append(news, f)
		}
	}
	known.Pod = pod
	return news
}

// Abandon counts a blocked pod as ended, since the guard is deleting it.
func (l *Ledger) Abandon(uid types.UID, now time.Time) {
	pod, ok := l.live[uid]
	if !ok {
		return
	}
	if f := l.block(pod, now); f.Cause != "" && pod.abandoned.IsZero() {
		l.insert(keyOf(f), entry{pod: uid, at: now, seen: now, born: pod.born, running: l.running() - 1}, f)
	}
	pod.abandoned = now
}

// Opened notes that a pod's gate is open.
func (l *Ledger) Opened(uid types.UID, now time.Time) {
	if pod, ok := l.live[uid]; ok && !pod.opened {
		pod.opened, pod.born = true, now
	}
}

func (l *Ledger) running() (n int32) {
	for _, pod := range l.live {
		if (pod.Admitted || pod.Ready) && !pod.Deleting {
			n++
		}
	}
	return n
}

// countExits adds the exits of f's container that have not been counted, f's being the last.
func (l *Ledger) countExits(known *livePod, pod *failure.Pod, f failure.Failure, s Sighting) []failure.Failure {
	i := slices.IndexFunc(known.exits, func(e lastExit) bool { return e.container == f.Container })
	if i < 0 {
		i = len(known.exits)
		known.exits = append(known.exits, lastExit{entry: entry{container: f.Container}})
		if known.wasReady {
			// The earlier exits of a pod that has served may be months old.
			known.exits[i].exit = f.Exit - 1
		}
	}
	doubted := known.exits[i].key.cause == failure.SandboxFailed && f.Vague()
	var news []failure.Failure
	for left := min(f.Exit-known.exits[i].exit, maxUnseenExits); left > 0; left-- {
		e := entry{born: known.born, undated: left > 1 && !s.Witnessed}
		known.exits[i], l.output = lastExit{l.add(e, pod, f, s), keyOf(f), doubted}, cmp.Or(pod.Output, l.output)
		news = append(news, f)
	}
	return news
}

// Clear stops the failures up to a time from counting, those that are yet to be seen included.
func (l *Ledger) Clear(until time.Time) {
	l.cleared = Latest(l.cleared, until)
}

// AtLimitSince notes whether the failures that count are at a limit, and returns since when, or zero.
func (l *Ledger) AtLimitSince(atLimit bool, now time.Time) time.Time {
	if l.atLimitSince = Earliest(l.atLimitSince, now); !atLimit {
		l.atLimitSince = time.Time{}
	}
	return l.atLimitSince
}

// HasFailures reports whether there is any that may still bear on a new pod.
func (l *Ledger) HasFailures() bool {
	return len(l.series)+len(l.blamed) > 0
}

// HasPods reports whether any pod of the revision still exists.
func (l *Ledger) HasPods() bool {
	return len(l.live)+len(l.dead) > 0
}
