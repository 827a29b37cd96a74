package policy

import (
	"slices"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// beginTrial starts a retry. Like a circuit breaker that is half open, it risks one pod.
func beginTrial(s Snapshot, record *guard.Record, now time.Time) Decision {
	record.State = guard.StateRetrying
	record.Retries = max(record.Retries, record.Retries+1)
	record.RetriedAt, record.RetryAt = now.UTC(), time.Time{}
	// A lone pod goes to the emptiest node, which is the bad one, while a burst spreads.
	if last := record.TrialPods; last > 0 && admittedElsewhere(s, record.Causes) > 0 {
		record.TrialPods = max(1, min(min(last, record.Wanted/2)*2, record.Wanted-record.Replicas))
	} else {
		record.TrialPods = 1
	}
	d := Decision{Phase: Trial, Step: StepRetrying, Record: record, Replicas: trialReplicas(s, record)}
	if !s.ClassHeld {
		// The hold was never stored, so the autoscaler is in charge already.
		d.Phase, d.Replicas = Retrying, 0
	}
	return d
}

func trialReplicas(s Snapshot, record *guard.Record) int32 {
	return withinDemand(s, record, record.Replicas+max(1, record.TrialPods))
}

func whileOnTrial(s Snapshot, now time.Time) Decision {
	replicas, full := trialReplicas(s, s.Record), fullScale(s)
	deadline := s.Record.RetriedAt.Add(s.ProgressDeadline)
	// Once the trial has passed and grown to full scale, the usual limits apply again.
	grown := full > replicas && s.Replicas >= full
	pending := !grown && !trialPassed(s, replicas)
	switch {
	case tripped(s, now), !grown && trialFailed(s), pending && !now.Before(deadline):
		return take(s, now)
	case pending:
		return Decision{Phase: Trial, Record: s.Record, Replicas: safeReplicas(s, replicas), Recheck: deadline}
	// Knative ignores the min-scale of a failed revision until Serving sees a Ready pod. It would take
	// a new one's first for its full scale, and move the traffic from a revision that can carry it.
	case full > replicas && !s.Initialized && (s.Failed || s.Unreachable) && now.Before(deadline):
		return Decision{Phase: Trial, Record: s.Record, Replicas: max(full, s.Replicas), Recheck: deadline}
	default:
		return Decision{Phase: Retrying, Record: s.Record, Replicas: max(full, s.Replicas)}
	}
}

// fullScale is what the revision must have whatever its load. A new one wanted its initial scale.
func fullScale(s Snapshot) int32 {
	switch {
	case s.Reserve:
		return 0
	case s.Initialized:
		return s.MinScale
	default:
		return max(s.MinScale, withinDemand(s, s.Record, s.Record.Wanted))
	}
}

func trialFailed(s Snapshot) bool {
	var ended int32
	for _, t := range s.Pods.Failures {
		if endsPods(t) {
			ended += t.Count
		}
	}
	return ended >= max(1, s.Record.TrialPods) || slices.ContainsFunc(s.Pods.Crashes, func(c ledger.Crash) bool {
		return !c.WasReady && s.Settings.MaxRestarts > 0 && int(c.Restarts) >= s.Settings.MaxRestarts
	})
}

// trialPassed is when the trial's pods are past what ended the others. So it is when one cannot be
// scheduled, since a cluster autoscaler must see the whole demand, and when the Deployment rolls.
func trialPassed(s Snapshot, replicas int32) bool {
	onlyRejected := endedByRejection(s.Record.Causes)
	past := s.countPods(func(p ledger.LivePod) bool { return p.Ready || p.WasReady || onlyRejected && p.Admitted })
	return past >= replicas || s.rollingWithReadyPods() || slices.ContainsFunc(s.Pods.Blocked, func(t guard.Tally) bool {
		return t.Cause == failure.Unschedulable || t.Cause == failure.NodesCordoned
	})
}

// endedByRejection is also true if a node's other faults came first, as an eviction often does.
func endedByRejection(causes []guard.Tally) bool {
	last := lastFailure(causes)
	return !slices.ContainsFunc(causes, func(t guard.Tally) bool {
		return !failure.Rejection(t.Cause) && (t.Last.Equal(last) || failure.BlameOf(t) != failure.BlameNode)
	})
}
