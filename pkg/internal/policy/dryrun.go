package policy

import (
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// Withheld returns the action that a dry run's step stands for, or "".
func (s Step) Withheld() v1alpha1.Action {
	switch s {
	case StepWouldSteer:
		return v1alpha1.ActionSteer
	case StepWouldCap:
		return v1alpha1.ActionCap
	case StepWouldStop:
		return v1alpha1.ActionStop
	case StepWouldRollBack:
		return v1alpha1.ActionRollBack
	default:
		return ""
	}
}

func inDryRun(s Snapshot, now time.Time) Decision {
	// The pods that follow a stop would not have been made, so they make it no milder.
	earlier := s.Stored.DryRun
	hasStopped := earlier != nil && earlier.Action == v1alpha1.ActionStop && earlier.RecoveredAt == nil
	switch {
	case shouldRollBack(s, now):
		return Decision{Step: StepWouldRollBack, ForGood: true}
	case !AtLimit(s) || s.Replicas == 0:
		return Decision{}
	case hasStopped:
		return Decision{Step: StepWouldStop, ForGood: earlier.ForGood || retriesRunOut(s, earlier.Time.Time)}
	case len(s.Avoid) > 0 && all(s.Pods.Failures, blames(failure.BlameNode)):
		return Decision{Step: StepWouldSteer}
	case WouldKeep(s) > 0:
		return Decision{Step: StepWouldCap}
	default:
		return Decision{Step: StepWouldStop, ForGood: retriesRunOut(s, limitReached(s))}
	}
}

// WouldKeep counts the pods that a cap would have kept. Where admitted pods fail too, a storm always
// has some that have yet to.
func WouldKeep(s Snapshot) int32 {
	onlyRejected := endedByRejection(s.Pods.Failures)
	return s.countPods(func(p ledger.LivePod) bool { return p.Ready || p.WasReady || onlyRejected && works(p) })
}

// retriesRunOut plays the retries of a stop, each of which fails for as long as pods still do.
func retriesRunOut(s Snapshot, stoppedAt time.Time) bool {
	if s.Established() {
		return false
	}
	record, last := counted(s), ledger.Last(s.Pods.Failures)
	record.State, record.HeldAt = guard.StateStopped, stoppedAt
	for at := nextRetry(s, record); !at.IsZero(); at = nextRetry(s, record) {
		if !at.Before(last) || !at.After(record.RetriedAt) {
			return false
		}
		record.Retries, record.RetriedAt, record.HeldAt = record.Retries+1, at, at
	}
	return true
}
