package diagnosis

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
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

// counts reports whether a failure is an event that the guard counts.
func (r *Revision) counts(f failure.Failure) bool {
	return f.Effect != failure.Blocks && r.Snapshot.Settings.Kind(f.Cause) != failure.Benign
}

// occurrences lets new failures be told by which they are, since their times come from the nodes' clocks.
func (r *Revision) occurrences() sets.Set[occurrence] {
	all := sets.New[occurrence]()
	for i := range r.Pods {
		for _, f := range r.Pods[i].Failures {
			if r.counts(f) {
				all.Insert(occurrenceOf(&r.Pods[i], f))
			}
		}
	}
	return all
}

// latestCauses keeps those of an earlier look if their pods are gone, but not a block that has ended.
func (r *Revision) latestCauses(before []guard.Tally) []guard.Tally {
	if len(r.Causes) == 0 {
		if down := r.downAfterExit(); len(down) > 0 {
			return down
		}
		return slices.DeleteFunc(slices.Clone(before), func(t guard.Tally) bool {
			return failure.EffectOf(t.Cause) == failure.Blocks && len(r.Snapshot.Pods.Live) > 0
		})
	}
	return r.Causes
}

func (r *Revision) hasReadyPod() bool {
	return r.Snapshot.ReadyPods() > 0
}

func (r *Revision) lostReadiness() bool {
	return slices.ContainsFunc(r.Pods, func(p Pod) bool { return p.Wait != nil && p.Wait.Stage == StageNotReady })
}

// failsNow is true while a pod is blocked, or is down after an exit. The kubelet's back-off grows to
// five minutes, and that silence is no recovery.
func (r *Revision) failsNow() bool {
	s := r.Snapshot
	return len(s.Pods.Blocked) > 0 || s.Refused != nil && s.Settings.Kind(s.Refused.Cause) != failure.Benign || len(r.downAfterExit()) > 0
}

// downAfterExit also counts the pods whose exits the guard has cleared, as it does when another pod proves stable.
func (r *Revision) downAfterExit() (down []guard.Tally) {
	for i := range r.Pods {
		if p := &r.Pods[i]; !p.Ready && !p.Finished && slices.ContainsFunc(p.Failures, r.counts) {
			tally, _ := p.Tally()
			down = append(down, tally)
		}
	}
	return ledger.Merge(down)
}

// crashLoops lets a pod be that is up again after its restarts, until it exits once more.
func (r *Revision) crashLoops(failedAnew bool) bool {
	// The stop has removed the pods, and only max-restarts stops a revision none of whose pods ended.
	if r.Hold.Held() && !slices.ContainsFunc(r.Hold.Causes, func(t guard.Tally) bool { return failure.EffectOf(t.Cause) != failure.Restarts }) {
		return true
	}
	return policy.CrashLoops(r.Snapshot) && (failedAnew || len(r.downAfterExit()) > 0)
}

// storms is true of a revision that the guard would stop for good for its own fault, and does not.
func (r *Revision) storms(now time.Time) bool {
	if r.Blame != string(failure.BlameWorkload) || failure.EffectOf(r.Cause) != failure.Ends {
		return false
	}
	if r.Published {
		d := r.standingDryRun()
		return d != nil && d.Action == v1alpha1.ActionStop && d.ForGood
	}
	s := r.Snapshot
	s.Settings.Mode = config.DryRun
	d := policy.Decide(s, now)
	return d.Step == policy.StepWouldStop && d.ForGood
}

// givenUp is true if Knative has failed the revision, and no pod is to come that could change that.
// It also fails one for a single exit or a pod that waits for a node, and takes that back.
func (r *Revision) givenUp() bool {
	overdue := r.Deployment != nil && slices.ContainsFunc(r.Deployment.Status.Conditions, func(c appsv1.DeploymentCondition) bool {
		return c.Reason == servingv1.ReasonProgressDeadlineExceeded
	})
	return r.Revision.IsFailed() && (r.Snapshot.Replicas == 0 || overdue ||
		r.Revision.Status.GetCondition(servingv1.RevisionConditionReady).Reason == servingv1.ReasonProgressDeadlineExceeded)
}

// calmSince goes by the objects' own times, for what happened before the first look.
func (r *Revision) calmSince(readySince, now time.Time) time.Time {
	troubles, recoveries := []time.Time{r.lastRecorded()}, []time.Time{readySince}
	if c := r.Snapshot.Reported; c.IsFalse() {
		troubles = append(troubles, c.LastTransitionTime.Inner.Time)
	}
	for i := range r.Pods {
		for _, f := range r.Pods[i].Failures {
			if r.counts(f) {
				troubles = append(troubles, f.At)
			}
		}
	}
	if trouble := latest(now, troubles...); !trouble.IsZero() {
		recoveries = append(recoveries, trouble)
		for i := range r.Pods {
			recoveries = append(recoveries, r.Pods[i].ReadySince)
		}
	}
	// Those times are cut to the second.
	if since := latest(now, recoveries...); !since.IsZero() && since.Add(time.Second).Before(now) {
		return since.Add(time.Second)
	}
	return now
}

func (r *Revision) readySince() time.Time {
	if c := r.Revision.Status.GetCondition(servingv1.RevisionConditionReady); c != nil {
		return c.LastTransitionTime.Inner.Time
	}
	return time.Time{}
}

// lastRecorded is the time of the last failure that the guard has stored.
func (r *Revision) lastRecorded() time.Time {
	stored := r.Snapshot.Stored
	if stored.Hold != nil {
		return ledger.Latest(stored.Hold.CountedUntil, ledger.Last(stored.History.Failures))
	}
	return ledger.Last(stored.History.Failures)
}

// latest takes a time in the future for now, since it comes from a clock that is ahead.
func latest(now time.Time, times ...time.Time) time.Time {
	if last := slices.MaxFunc(times, time.Time.Compare); last.Before(now) {
		return last
	}
	return now
}
