package policy

import (
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

const (
	// settleTime is how long pods that were on their way to a node at the limit get to arrive.
	settleTime = 5 * time.Second
	// countInterval is the least time between two writes that only bring a record's counts up to date.
	countInterval = 2 * time.Second
	// minQuiet is the least time that an autoscaler gets to act on a retry. An HPA acts every 15s.
	minQuiet = 20 * time.Second
)

// Decision is what should be true of a revision.
type Decision struct {
	Step Step
	// Record is the hold to store, or nil for none.
	Record *guard.Record
	// ForGood is true if a step that a dry run withholds would have had no retry.
	ForGood bool

	Pods
	Scale Scale
	// Replicas goes with KeepScale and HandBack.
	Replicas int32
	Mark     Mark
	// MoveTrafficTo is the older revision that a rollback has yet to give the traffic, or "".
	MoveTrafficTo string
	// Recheck is when the passing of time alone may change the decision, or zero.
	Recheck time.Time
}

// Decide applies the rules of docs/how-it-works.md.
func Decide(s Snapshot, now time.Time) (d Decision) {
	switch phase := PhaseOf(s.Stored.Hold); {
	case mustRelease(s):
		d = release(s)
	case s.Settings.Mode == config.Disabled:
	case s.Settings.Mode == config.DryRun:
		d = inDryRun(s, now)
	case shouldRollBack(s, now):
		d = beginRollback(s, now)
	case (phase == Free || phase == Retrying) && knativeGaveUp(s):
		d = stopGivenUp(s, now)
	case phase == Free:
		d = whileFree(s, now)
	case hasRecovered(s, now):
		d = Decision{Step: StepRecovered}
	case phase == Capped, phase == Stopped:
		d = whileHeld(s, now)
	case phase == Trial && wasGivenUp(s, s.Stored.Hold):
		d = whileReviving(s, now)
	case phase == Trial:
		d = whileOnTrial(s, now)
	case phase == Retrying:
		d = whileRetrying(s, now)
	}
	d.Pods = decidePods(s, d, now)
	d.Scale, d.Replicas = decideScale(s, &d, now)
	d.Mark = decideMark(s, d)
	if d.Record != nil || len(s.Pods.Failures)+len(s.Avoid) > 0 || s.ReadyPods() == 0 {
		d.recheckBy(s.Pods.Changes)
	}
	for _, at := range []time.Time{nextAbandonment(s), blockedLongAt(s)} {
		if at.After(now) {
			d.recheckBy(at)
		}
	}
	if tripped(s, now) {
		d.recheckBy(limitReached(s).Add(freshness))
	}
	return d
}

// mustRelease is also true of a held class that has lost its record.
func mustRelease(s Snapshot) bool {
	if s.Stored.Hold == nil {
		return s.ReleaseAsked || s.ClassHeld
	}
	return s.ReleaseAsked || !s.enforcing()
}

// hasRecovered needs a stable pod since the hold's last failure, and no storm since that pod. A new
// revision must also have grown to its full scale.
func hasRecovered(s Snapshot, now time.Time) bool {
	growing := PhaseOf(s.Stored.Hold) == Retrying && s.ClassHeld
	return !s.Pods.Stable.Before(s.Stored.Hold.CountedUntil) && !tripped(s, now) && !growing
}

// release tells of it once, however long its writes take, and whether or not their answers arrive.
func release(s Snapshot) Decision {
	// Only the record says that it must stay at zero, so here that goes last.
	if staysGivenUp(s) && s.ClassHeld {
		return Decision{Record: s.Stored.Hold}
	}
	actions := s.Stored.History.Actions
	stored := len(actions) > 0 && Step(actions[len(actions)-1].Reason) == StepReleased && len(s.Pods.Failures)+len(s.Stored.Causes) == 0
	if s.Stored.Hold == nil && (s.ReleaseSeen || stored) {
		return Decision{}
	}
	return Decision{Step: StepReleased}
}

func whileFree(s Snapshot, now time.Time) Decision {
	if tripped(s, now) {
		return atLimit(s, now)
	}
	return Decision{}
}

// atLimit waits for the pods that are on their way, since each may work. The gate has ended the storm.
func atLimit(s Snapshot, now time.Time) Decision {
	onTheirWay := s.countPods(func(p ledger.LivePod) bool {
		return !p.Gated && !p.Unschedulable && !p.Admitted && !works(p) && !p.Started.After(s.AtLimitSince)
	})
	watchesDisagree := s.ReadyReplicas > 0 && s.countPods(works) == 0
	if until := s.AtLimitSince.Add(settleTime); (onTheirWay > 0 || watchesDisagree) && now.Before(until) {
		return Decision{Record: s.Stored.Hold, Recheck: until}
	}
	if workingPods(s) > 0 && !s.canPace() {
		return Decision{Step: StepStormContinues, Record: s.Stored.Hold}
	}
	return beginHold(s, workingPods(s), now)
}

// works is true of a pod from its admission until it fails.
func works(p ledger.LivePod) bool {
	return p.Ready || p.WasReady || p.Admitted && !p.Crashed
}

// workingPods asks the Deployment as well as the pods, since either watch can fall behind.
func workingPods(s Snapshot) int32 {
	return max(s.countPods(works), s.ReadyReplicas)
}

func beginHold(s Snapshot, working int32, now time.Time) Decision {
	record := counted(s)
	if record.HeldAt = now.UTC(); !s.ClassHeld || record.Wanted == 0 {
		record.Wanted = s.Replicas
	}
	restartWait(s, record, now)
	return holdAt(s, record, working, now)
}

// holdAt caps a revision that has pods that work, and stops one that has none.
func holdAt(s Snapshot, record *guard.Record, working int32, now time.Time) Decision {
	record.Replicas, record.TrialPods = working, 0
	d := Decision{Step: StepStopped, Record: record}
	if record.State = guard.StateStopped; working > 0 {
		record.State, d.Step = guard.StateCapped, StepCapped
		if record.RollingBack() {
			// A pod is Ready after all.
			record.Rollback = nil
		}
	}
	if PhaseOf(s.Stored.Hold) == PhaseOf(record) {
		d.Step = ""
	}
	if record.RetryAt = nextRetry(s, record); record.RetryAt.After(now) || d.Step != "" {
		d.Recheck = record.RetryAt
	}
	return d
}

// whileHeld keeps up a cap or a stop until its retry is due.
func whileHeld(s Snapshot, now time.Time) Decision {
	stored, record := s.Stored.Hold, counted(s)
	working := workingPods(s)
	switch {
	case s.Replicas == 0:
		// Its pods are on their way out, whether by a stop or by the autoscaler's will.
		working = stored.Replicas
	case PhaseOf(stored) == Stopped:
		// A pod that has turned Ready before the scale is written is the only one to undo a stop.
		working = max(s.ReadyPods(), s.ReadyReplicas)
	}

	d := holdAt(s, record, working, now)
	due := !record.RetryAt.IsZero() && !now.Before(record.RetryAt)
	switch nextCount := stored.CountedUntil.Add(countInterval); {
	case d.Step != "":
		// A stop that is due comes before any retry.
	case record.RollingBack():
		followRollback(s, &d, now)
	case due && !s.AwaitsTurn:
		return beginTrial(record, now)
	case len(s.Pods.Failures) > 0 && now.Before(nextCount):
		d.Record = stored
		d.recheckBy(nextCount)
	}
	return d
}

func whileRetrying(s Snapshot, now time.Time) Decision {
	record := s.Stored.Hold
	switch quietUntil := record.RetriedAt.Add(max(s.Settings.StableAfter, minQuiet)); {
	case tripped(s, now):
		return atLimit(s, now)
	case now.Before(quietUntil):
		return Decision{Record: record, Recheck: quietUntil}
	case s.Failed && s.Replicas == 0:
		// No pod came up and the autoscaler gave up. Left so, it would stay failed for good.
		return beginHold(s, 0, now)
	case len(s.Pods.Failures) == 0 && s.ReadyPods() >= s.Replicas:
		// The autoscaler wants no new pod, so none will ever prove stable.
		return Decision{Step: StepRecovered}
	default:
		return Decision{Record: record}
	}
}

func (d *Decision) recheckBy(t time.Time) {
	d.Recheck = ledger.Earliest(d.Recheck, t)
}
