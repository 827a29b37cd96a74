package policy

import (
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// beginTrial starts a retry. Like a circuit breaker that is half open, it risks one pod.
func beginTrial(record *guard.Record, now time.Time) Decision {
	record.State, record.TrialPods = guard.StateRetrying, 1
	record.Retries = max(record.Retries, record.Retries+1)
	record.RetriedAt, record.RetryAt = now.UTC(), time.Time{}
	// If no pod waits, nothing else would bring the next decision.
	return Decision{Step: StepRetrying, Record: record, Recheck: now}
}

func whileOnTrial(s Snapshot, now time.Time) Decision {
	record := *s.Stored.Hold
	switch t, deadline := trialOf(s, &record), record.RetriedAt.Add(s.ProgressDeadline); {
	case t.hasPassed(s):
		record.TrialPods = 0
		return Decision{Record: &record, Recheck: now}
	case t.hasFailed(), !now.Before(deadline):
		return beginHold(s, workingPods(s), now)
	default:
		return Decision{Record: &record, Recheck: deadline}
	}
}

// trial counts the pods of a retry.
type trial struct {
	record *guard.Record
	// rejections is true if admission is what a pod must get past. Otherwise it must turn Ready.
	rejections                             bool
	passed, pending, failed, unschedulable int32
}

func trialOf(s Snapshot, record *guard.Record) trial {
	t := trial{record: record, rejections: endedByRejection(ledger.Merge(record.Causes, ledger.Where(s.Pods.Failures, endsPods)))}
	for _, p := range s.Pods.Live {
		switch older := record.Replicas > 0 && p.Started.Before(record.RetriedAt); {
		case older, p.Gated, missteered(p):
		case p.Ready, p.WasReady, p.Admitted && t.rejections:
			t.passed++
		case p.Unschedulable:
			t.unschedulable++
			fallthrough
		default:
			t.pending++
		}
	}
	for _, tally := range talliesAfter(ledger.Where(s.Pods.Failures, endsPods), record.RetriedAt) {
		t.failed += tally.Count
	}
	for _, crash := range s.Pods.Crashes {
		if !crash.WasReady && pastRestartLimit(s, crash) {
			t.failed++
		}
	}
	return t
}

// gatesToOpen is one at first. Each pod that is admitted takes one place and makes two.
func (t trial) gatesToOpen() int32 {
	return max(0, 1+t.passed-t.pending-t.failed)
}

// hasFailed lets each pod that was admitted forgive one rejection.
func (t trial) hasFailed() bool {
	return t.failed > t.passed
}

func (t trial) hasPassed(s Snapshot) bool {
	switch wanted := s.Replicas; {
	case t.passed > 0 && !t.rejections, t.record.Replicas > 0 && !s.canPace():
		return true
	case t.hasFailed():
		return false
	// A cluster autoscaler must see the whole demand. But the room may be taken by the revision's own pods.
	case t.unschedulable > 0 && s.Pods.Stopping == 0:
		return true
	case wanted == 0 && s.ClassHeld:
		// Its pod is yet to be asked for.
		return false
	default:
		return t.pending == 0 && s.countPods(func(p ledger.LivePod) bool { return p.Gated || missteered(p) }) == 0 && len(s.Pods.Live) >= int(wanted)
	}
}
