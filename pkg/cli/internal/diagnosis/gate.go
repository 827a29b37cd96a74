package diagnosis

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

const (
	// guardGrace lets the guard act on what the pods show, so that the result can tell what it did.
	// A storm can make each of its writes take seconds.
	guardGrace = 10 * time.Second
	// knativeGrace is how long Knative's own failure must last. It tries again, and a registry or a
	// webhook may have been away for a moment.
	knativeGrace = 10 * time.Second
)

// Outcome is how a wait ends. The values are public.
type Outcome string

// The outcomes that Judge gives.
const (
	OutcomeStable     Outcome = "stable"
	OutcomeStopped    Outcome = "stopped"
	OutcomeRolledBack Outcome = "rolled-back"
	OutcomeCrashLoop  Outcome = "crash-loop"
	// OutcomeStorm is what would be a final stop, where the guard does not act.
	OutcomeStorm Outcome = "storm"
	// OutcomeFailed is Knative's own verdict.
	OutcomeFailed Outcome = "failed"
)

// The outcomes that are no verdict on a revision.
const (
	OutcomeDeleted     Outcome = "deleted"
	OutcomeTimeout     Outcome = "timeout"
	OutcomeUntested    Outcome = "untested"
	OutcomeInterrupted Outcome = "interrupted"
)

// Obstacle is what keeps a revision from passing.
type Obstacle uint8

// The obstacles, the most telling first.
const (
	// ObstacleNone leaves only time to pass.
	ObstacleNone Obstacle = iota
	// ObstacleNoRevision is a template of which Knative has yet to make a revision.
	ObstacleNoRevision
	ObstacleHeld
	ObstacleFailing
	ObstacleNotReady
	// ObstacleUnproven is a revision that has had no Ready pod since its pods failed.
	ObstacleUnproven
	// ObstacleUntested is a revision at zero that is not known to have had a Ready pod.
	ObstacleUntested
	// ObstacleWaking is a start from zero. It puts off a pass, and does not start the time over.
	ObstacleWaking
)

// Gate judges whether a release is good. It remembers what its looks have shown, since pods get
// deleted. Judge returns a new Gate, and never changes the old one.
type Gate struct {
	// Stable is how long the revision must be Ready with no counted failure.
	Stable time.Duration
	// AllowUntested lets time pass for a revision that has had no Ready pod.
	AllowUntested bool

	revision types.UID
	seen     sets.Set[occurrence]
	// causes are the latest that a look has shown.
	causes []guard.Tally
	// calmSince is zero while something is wrong.
	calmSince time.Time
	unproven  bool
	served    bool
	tested    bool
	// pending is the failure that has shown since pendingSince, and has yet to outlast its grace.
	pending      Outcome
	pendingSince time.Time
}

// occurrence is one failure of one pod.
type occurrence struct {
	pod       types.UID
	container string
	exit      int32
}

func occurrenceOf(p *Pod, f failure.Failure) occurrence {
	return occurrence{p.UID, f.Container, f.Exit}
}

// Verdict is what one look comes to.
type Verdict struct {
	// Outcome is empty while the wait goes on.
	Outcome  Outcome
	Obstacle Obstacle
	// Causes are the revision's latest failures, whose pods may be gone.
	Causes []guard.Tally
	// CalmSince is since when it has been Ready with no counted failure, or zero. PassesAt follows from it.
	CalmSince, PassesAt time.Time
	// Served is true once a Ready pod has been seen.
	Served bool
	// Again is when time alone may change the verdict, or zero.
	Again time.Time
}

// JudgeMissing is Judge for a service whose newest revision does not exist. refused is true if
// Knative says that it cannot make it.
func (g Gate) JudgeMissing(refused bool, now time.Time) (Gate, Verdict) {
	// A change of traffic passes through here and back to the same revision, so that is not forgotten.
	v := Verdict{Obstacle: ObstacleNoRevision}
	if !refused {
		g.pending = ""
		return g, v
	}
	return g.failAfter(OutcomeFailed, knativeGrace, v, now)
}

// Judge takes one look at the revision. Another revision than the last one starts it all over.
func (g Gate) Judge(r *Revision, now time.Time) (Gate, Verdict) {
	first := g.revision != r.Revision.UID
	if first {
		g = Gate{Stable: g.Stable, AllowUntested: g.AllowUntested, revision: r.Revision.UID, unproven: r.State != guard.StateHealthy}
	}
	seen := r.occurrences()
	if first {
		g.seen = seen
	}
	failedAnew := !g.seen.IsSuperset(seen)
	g.seen, g.causes = seen, r.latestCauses(g.causes)
	serves := r.hasReadyPod()
	g.served = g.served || serves
	g.tested = g.tested || g.AllowUntested || r.hasHadReadyPod()
	g.unproven = !serves && (g.unproven || failedAnew || r.failsNow() || r.lostReadiness())

	v := Verdict{Obstacle: g.obstacle(r), Causes: g.causes, Served: g.served}
	switch {
	case v.Obstacle != ObstacleNone && v.Obstacle != ObstacleWaking, !g.tested:
		g.calmSince = time.Time{}
	case first && g.AllowUntested:
		g.calmSince = r.calmSince(r.readySince(), now)
	case first:
		// The pods that run may be its first, however long it has been Ready at zero.
		g.calmSince = r.calmSince(latest(now, r.readySince(), r.servingSince()), now)
	case failedAnew, g.calmSince.IsZero():
		g.calmSince = now
	default:
		// A watch that was broken for a while may have missed what these still tell.
		g.calmSince = latest(now, g.calmSince, r.readySince(), r.lastRecorded())
	}
	v.CalmSince, v.PassesAt = g.calmSince, g.calmSince.Add(g.Stable)

	if outcome, grace := g.failureOf(r, failedAnew, now); outcome != "" {
		if v.Obstacle == ObstacleNone {
			// A crash loop can be Ready for a moment, and no pass is coming.
			v.Obstacle = ObstacleFailing
		}
		return g.failAfter(outcome, grace, v, now)
	}
	g.pending = ""
	switch {
	case v.Obstacle != ObstacleNone:
	case now.Before(v.PassesAt):
		v.Again = v.PassesAt
	default:
		v.Outcome = OutcomeStable
	}
	return g, v
}

func (g Gate) obstacle(r *Revision) Obstacle {
	switch {
	case r.Hold.Held() || r.Snapshot.ClassHeld:
		return ObstacleHeld
	case r.failsNow():
		return ObstacleFailing
	case !r.Revision.IsReady():
		return ObstacleNotReady
	case g.unproven:
		return ObstacleUnproven
	case r.Snapshot.Replicas > 0 && !r.hasReadyPod():
		return ObstacleWaking
	case !g.tested:
		return ObstacleUntested
	default:
		return ObstacleNone
	}
}

// failureOf returns the failure that the revision shows, if any, and how long it must show.
func (g Gate) failureOf(r *Revision, failedAnew bool, now time.Time) (Outcome, time.Duration) {
	s, record := r.Snapshot, r.Hold
	var grace time.Duration
	if s.Settings.Mode == config.Enforce && r.Published && !record.Held() {
		grace = guardGrace
	}
	switch {
	case s.ReleaseAsked:
		return "", 0
	case r.RolledBackTo() != "":
		return OutcomeRolledBack, 0
	case record.RollingBack():
		return "", 0
	case record.Held() && record.Replicas == 0 && record.RetryAt.IsZero():
		return OutcomeStopped, 0
	case g.pending == OutcomeCrashLoop, r.crashLoops(failedAnew):
		return OutcomeCrashLoop, grace
	case record != nil && !record.GivenUpAt.IsZero() && s.InitializedAt.IsZero() && !r.hasReadyPod():
		// The guard may go on trying for an hour, but its deadline has passed.
		return OutcomeFailed, knativeGrace
	case r.HoldState(record) != "":
		// The guard has a retry planned or under way, whatever Knative says.
		return "", 0
	case r.storms(now):
		return OutcomeStorm, 0
	case r.givenUp():
		return OutcomeFailed, knativeGrace
	default:
		return "", 0
	}
}

// failAfter gives the outcome once it has shown for the whole of its grace.
func (g Gate) failAfter(outcome Outcome, grace time.Duration, v Verdict, now time.Time) (Gate, Verdict) {
	if g.pending != outcome {
		g.pending, g.pendingSince = outcome, now
	}
	if due := g.pendingSince.Add(grace); now.Before(due) {
		v.Again = due
	} else {
		v.Outcome = outcome
	}
	return g, v
}
