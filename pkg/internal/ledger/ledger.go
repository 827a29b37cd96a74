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
	// dyingTime is how long before a pod's end its containers' exits are part of that end. A kubelet
	// can report them first, which looks like a crash.
	dyingTime = 30 * time.Second

	// deletionTime is how long an abandoned pod counts as gone. If it is still there, its deletion has failed.
	deletionTime = 5 * time.Second

	// maxUnseenExits bounds the exits that are filled in from a jump in a container's count.
	maxUnseenExits = 50
)

// Ledger is the history of one revision's pods. The zero value is empty and ready to use. It is
// not safe for concurrent use.
type Ledger struct {
	// ProgressDeadline is the revision's. Zero stands for Knative's default.
	ProgressDeadline time.Duration
	// StoredUntil is the time up to which the revision's history has its failures. Later ones are kept
	// for it, even once they no longer count.
	StoredUntil time.Time
	// NodeReady reports whether a node is. If it is nil, all are.
	NodeReady func(node string) bool
	// Stopped is true while the guard keeps the revision at zero. A pod that leaves then has proved nothing.
	Stopped bool

	live   map[types.UID]*livePod
	dead   map[types.UID]DeadPod
	gone   tombstones
	series map[seriesKey]*series

	// cleared is the time up to which failures no longer count.
	cleared time.Time
	// atLimitSince is when they came to a limit, or zero.
	atLimitSince time.Time
	// stable is when the latest pod to prove stable turned Ready.
	stable time.Time
	// spells are the past spells of readiness that may yet prove stable.
	spells []spell
	// served are the latest spells that are over.
	served []Spell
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
	vague    []VagueFailure
	refined  []Refinement
	findings map[types.UID]finding
}

type livePod struct {
	*failure.Pod
	// born is when the pod appeared or, if it was gated, when its gate opened.
	born time.Time
	// opened is true once its gate has, which the watch may not show yet.
	opened bool
	// abandoned is when the guard last set out to delete it, or zero.
	abandoned time.Time
	witnessed bool
	wasReady  bool
	// Once it has been Ready, one of these is set.
	readySince, unreadySince time.Time
	// turnedReady is the latest readySince.
	turnedReady time.Time
	exits       []lastExit
	// ran is true once its containers have been seen running.
	ran bool
}

// lastExit is a container's latest entry.
type lastExit struct {
	entry
	variant string
	// doubted is set until Events say whether the sandbox has ended this run too.
	doubted bool
}

// Counts reports whether a pod with a revision's labels belongs in its ledger. A copy made for
// debugging has them too, but no ReplicaSet replaces it.
func Counts(pod metav1.Object) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == "ReplicaSet"
}

// Observe takes in the state of a pod, which it keeps and never changes. It returns the failures
// that it had not seen before.
func (l *Ledger) Observe(pod *failure.Pod, s Sighting) []failure.Failure {
	if l.gone.has(pod.UID) {
		return nil
	}
	if dead, ok := l.dead[pod.UID]; ok {
		dead.deleting = dead.deleting || pod.Deleting
		l.dead[pod.UID] = dead
		return nil
	}
	if pod.Finished {
		return l.bury(pod, s)
	}

	known, ok := l.live[pod.UID]
	if !ok {
		known = &livePod{Pod: &failure.Pod{}, born: s.date(pod.Created), witnessed: s.Witnessed}
		if l.live == nil {
			l.live = map[types.UID]*livePod{}
		}
		l.live[pod.UID] = known
	}
	l.trackReadiness(known, pod, s)
	known.ran = known.ran || known.wasReady || len(known.exits) > 0 || stepOf(pod) == failure.Probing
	l.trackFinding(known.Pod, pod)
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
		l.file(keyOf(f), entry{pod: uid, cause: f.Cause, at: now, seen: now, born: pod.born, running: l.running() - 1}, f)
	}
	pod.abandoned = now
}

// Opened notes that a pod's gate is open.
func (l *Ledger) Opened(uid types.UID, now time.Time) {
	if pod, ok := l.live[uid]; ok && !pod.opened {
		pod.opened, pod.born = true, now
	}
}

func (l *Ledger) bury(pod *failure.Pod, s Sighting) []failure.Failure {
	e := entry{born: s.date(pod.Created), running: unknownCount}
	if s.Witnessed && !s.Listed {
		e.running = l.running()
	}
	failures := pod.Failures
	if known, ok := l.live[pod.UID]; ok {
		if known.ran && len(failures) > 0 {
			failures = []failure.Failure{failures[0].AfterRunning()}
		}
		e.born = known.born
		if known.Admitted && len(pod.Failures) > 0 {
			l.admittedFailed = s.Now
		}
		l.endSpell(known, s.Now, pod.Deleting)
		for _, exit := range known.exits {
			// A pod that is being deleted shows no exit, so one that is known came before.
			if s.Now.Sub(exit.at) < dyingTime && !known.Deleting {
				l.unfile(seriesKey{cause: exit.cause, variant: exit.variant, node: known.Node}, exit.sameExit)
			}
		}
		delete(l.live, pod.UID)
		delete(l.findings, pod.UID)
	}
	if l.dead == nil {
		l.dead = map[types.UID]DeadPod{}
	}
	l.dead[pod.UID] = DeadPod{PodID: PodID{pod.Name, pod.UID}, Created: pod.Created, died: s.Now, deleting: pod.Deleting, failsRevision: pod.FailsRevision}
	if pod.FailsRevision {
		l.deadFailing++
	}
	for _, f := range failures {
		l.add(e, pod, f, s)
	}
	return failures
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
	doubted := known.exits[i].cause == failure.SandboxFailed && f.Vague()
	var news []failure.Failure
	for left := min(f.Exit-known.exits[i].exit, maxUnseenExits); left > 0; left-- {
		e := entry{born: known.born, undated: left > 1 && !s.Witnessed}
		known.exits[i], l.output = lastExit{l.add(e, pod, f, s), f.Variant, doubted}, cmp.Or(pod.Output, l.output)
		news = append(news, f)
	}
	return news
}

// Remove forgets a pod that no longer exists. Its failures still count.
func (l *Ledger) Remove(uid types.UID, now time.Time) {
	if known, ok := l.live[uid]; ok {
		l.endSpell(known, now, true)
	}
	if l.dead[uid].failsRevision {
		l.deadFailing--
	}
	delete(l.live, uid)
	delete(l.findings, uid)
	delete(l.dead, uid)
	l.gone.add(uid, now)
}

// Clear stops the failures up to a time from counting, those that are yet to be seen included.
func (l *Ledger) Clear(until time.Time) {
	if until.After(l.cleared) {
		l.cleared = until
	}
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
