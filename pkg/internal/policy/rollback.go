package policy

import (
	"slices"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

const (
	// moveInterval spaces the writes that move the traffic. The first waits too: Serving may yet write
	// a stale status over the mark, and would then move the traffic straight back.
	moveInterval = time.Second
	// moveTimeout is how long the traffic gets to move.
	moveTimeout = 30 * time.Second
	// targetPatience lets the older revision get over a hiccup in its start from zero.
	targetPatience = 10 * time.Second
	// blockPatience is how long a release's own fault may block its pods.
	blockPatience = 30 * time.Second
)

// Traffic is what the Routes that follow a revision's Configuration say of it.
type Traffic struct {
	// Latest is true while one of them takes it for the latest ready revision.
	Latest bool
	// Bypassed is true while they keep to an older one, though it has been Ready. Without its failed mark
	// Serving would call it Ready with no pod, and send it the traffic. So only Serving may lift that, for
	// a Ready pod.
	Bypassed bool
	// Frozen is true while one cannot take in a change, and Lost while one leads to a deleted revision.
	Frozen, Lost bool
	// Fallback is the older revision that could take the traffic, or "".
	Fallback string
	// TargetFailsSince is the DownSince of the revision that has taken it.
	TargetFailsSince time.Time
}

// shouldRollBack reports whether a fresh release has failed by its own fault, with an older one to hand.
func shouldRollBack(s Snapshot, now time.Time) bool {
	record := s.Stored.Hold
	fresh := now.Sub(s.InitializedAt) < s.Settings.RollbackWindow
	serves := s.ReadyPods() > 0 || s.ReadyReplicas > 0
	if !fresh || serves || !s.Traffic.Latest || s.Traffic.Fallback == "" || record != nil && record.Rollback != nil {
		return false
	}
	// The older revision would meet the same.
	if slices.ContainsFunc(slices.Concat(sinceRetry(counted(s)), s.Pods.Blocked, betweenGoodSpells(s)), blames(failure.BlameNode, failure.BlameCluster)) {
		return false
	}
	crashLoops := s.Replicas > 0 && now.Sub(restartLimitReached(s)) < freshness
	blocked := !blockedLongAt(s).IsZero() && !now.Before(blockedLongAt(s))
	return record.Held() || tripped(s, now) || crashLoops || blocked || len(betweenGoodSpells(s)) > 0
}

// blockedLongAt returns when pods will have hung, or been blocked by the workload's fault, for long
// enough to roll back. It is zero if none is.
func blockedLongAt(s Snapshot) (at time.Time) {
	for _, t := range s.Pods.Blocked {
		if t.Cause == failure.ReadinessLost {
			at = ledger.Earliest(at, t.First)
		} else if failure.BlameOf(t) == failure.BlameWorkload {
			at = ledger.Earliest(at, t.First.Add(blockPatience))
		}
	}
	return at
}

// betweenGoodSpells returns a release's permanent failures, if it has had max-failures of them with a
// stable pod between, and the last has yet to be cleared.
func betweenGoodSpells(s Snapshot) []guard.Tally {
	since := ledger.Latest(s.InitializedAt, s.LastStep(StepReleased, StepRecovered))
	failures := ledger.Where(slices.Concat(s.Stored.History.Failures, s.Pods.Unstored), func(t guard.Tally) bool {
		return t.First.After(since) && failure.EffectOfTally(t) != failure.Blocks && s.Settings.Kind(t.Cause) == failure.Permanent
	})
	atLimit := s.Settings.MaxFailures > 0 && ledger.Total(failures) >= int64(s.Settings.MaxFailures)
	if !atLimit || !ledger.First(failures).Before(s.Pods.Stable) || !ledger.Last(failures).After(s.Pods.Stable) {
		return nil
	}
	return failures
}

func beginRollback(s Snapshot, now time.Time) Decision {
	record := counted(s)
	if slow := betweenGoodSpells(s); s.Stored.Hold == nil && len(slow) > 0 {
		record.Causes = slow
	}
	record.Causes, record.CountedUntil = ledger.Storable(slices.Concat(record.Causes, s.Pods.Blocked)), now.UTC()
	if !s.Stored.Hold.Held() {
		record.HeldAt, record.Wanted = now.UTC(), s.Replicas
	}
	record.Rollback = &guard.Rollback{To: s.Traffic.Fallback, At: now.UTC(), State: guard.RollbackMoving}
	d := holdAt(s, record, 0, now)
	d.recheckBy(now.Add(moveInterval))
	return d
}

// followRollback moves the traffic, or gives up so that the revision is retried as usual. It goes on
// for all of moveTimeout, since Serving can write a stale status over the Configuration's.
func followRollback(s Snapshot, d *Decision, now time.Time) {
	record := d.Record
	rollback := *record.Rollback
	if rollback.State == guard.RollbackMoving && s.Traffic.Latest && rollback.At.Before(s.LedSince) {
		// Nobody tried while there was no leader, so the move begins again.
		rollback.At = now.UTC()
	}
	began, deadline := rollback.At.Add(moveInterval), rollback.At.Add(moveTimeout)
	targetFails, undoAt := !s.Traffic.TargetFailsSince.IsZero(), s.Traffic.TargetFailsSince.Add(targetPatience)
	if targetFails && now.Before(undoAt) {
		d.recheckBy(undoAt)
	}
	switch {
	case s.Traffic.Latest && rollback.State == guard.RollbackDone && !now.Before(deadline):
		// Serving has called it Ready for a moment, as it does when it makes the Deployment again.
		rollback.State, rollback.At = guard.RollbackMoving, now.UTC()
		d.recheckBy(now.Add(moveInterval))
	case s.Traffic.Lost, targetFails && !now.Before(undoAt), s.Traffic.Latest && !now.Before(deadline):
		rollback.State, d.Step = guard.RollbackAbandoned, StepRollbackAbandoned
	case !s.Traffic.Latest && rollback.State == guard.RollbackMoving:
		rollback.State, d.Step = guard.RollbackDone, StepRolledBack
	case now.Before(began):
		d.recheckBy(began)
	case now.Before(deadline) && (s.Traffic.Latest || s.Traffic.Frozen):
		d.MoveTrafficTo = rollback.To
		d.recheckBy(now.Add(moveInterval))
	}
	record.Rollback = &rollback
	if record.RetryAt = nextRetry(s, record); d.Step == StepRollbackAbandoned {
		d.recheckBy(now)
	}
}
