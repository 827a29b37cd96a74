package policy

import (
	"slices"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// reviveInterval is far below the kubelet's own back-off, which reaches five minutes.
const reviveInterval = 20 * time.Second

// knativeGaveUp reports whether Knative has scaled a new revision to zero for a cause that the guard
// knew of by then. So installing the guard revives nothing that failed before.
func knativeGaveUp(s Snapshot) bool {
	return !s.failingSince().IsZero() && s.failingSince().Before(s.GivenUpAt)
}

// wasGivenUp reports whether a hold began with Knative's giving up, and the revision has not been Ready since.
func wasGivenUp(s Snapshot, record *guard.Record) bool {
	return !record.GivenUpAt.IsZero() && !s.initialized()
}

// staysGivenUp is true if a weaker mode ends the stop of a revision that Knative gave up on. Knative
// would not try it again, and it must take no traffic unasked.
func staysGivenUp(s Snapshot) bool {
	record := s.Stored.Hold
	return PhaseOf(record) == Stopped && wasGivenUp(s, record) && !s.enforcing() && !s.ReleaseAsked
}

// stopGivenUp takes Knative's giving up for a stop of the guard's own.
func stopGivenUp(s Snapshot, now time.Time) Decision {
	record := counted(s)
	record.Causes, record.CountedUntil, record.HeldAt = s.Stored.Causes, now.UTC(), now.UTC()
	record.GivenUpAt = ledger.Earliest(record.GivenUpAt, s.GivenUpAt).UTC()
	return holdAt(s, record, 0, now)
}

// reviveUntil returns when the retries of a revision that is past its deadline end. It is zero unless
// they can take the traffic from nothing.
func reviveUntil(s Snapshot, record *guard.Record, deadline time.Time) time.Time {
	off := s.Settings.ReviveWindow == 0 || s.Settings.MaxRetries == 0
	if off || !s.Newest || s.OtherReady || all(record.Causes, blames(failure.BlameWorkload)) {
		return time.Time{}
	}
	return deadline.Add(s.Settings.ReviveWindow)
}

// RevivedUntil returns when the retries end of a revision that Knative has given up on, or zero.
func RevivedUntil(s Snapshot, record *guard.Record) time.Time {
	if !wasGivenUp(s, record) {
		return time.Time{}
	}
	return reviveUntil(s, record, record.GivenUpAt)
}

// nextRevival returns zero if there is none.
func nextRevival(s Snapshot, record *guard.Record, deadline time.Time) time.Time {
	at := roundUp(record.HeldAt.Add(max(min(wait(s, record), reviveInterval), s.Settings.RetryDelay)))
	if !at.Before(reviveUntil(s, record, deadline)) {
		return time.Time{}
	}
	return at
}

// whileReviving keeps one pod until it is Ready, and replaces it while it is stuck.
func whileReviving(s Snapshot, now time.Time) Decision {
	record := *s.Stored.Hold
	until, replaceAt := RevivedUntil(s, &record), record.RetriedAt.Add(max(reviveInterval, s.Settings.RetryDelay))
	switch hasStuckPod := slices.ContainsFunc(s.Pods.Live, stuck); {
	case s.ReadyPods() > 0:
		record.TrialPods = 0
		return Decision{Record: &record, Recheck: now}
	// After a refusal the ReplicaSet backs off for up to 16 minutes. A change of scale makes it ask again.
	case trialOf(s, &record).hasFailed(), !now.Before(until), s.Refused != nil && len(s.Pods.Live) == 0:
		return beginHold(s, 0, now)
	case hasStuckPod && now.Before(replaceAt):
		return Decision{Record: &record, Recheck: replaceAt}
	case hasStuckPod && !s.AwaitsTurn:
		return beginTrial(counted(s), now)
	default:
		return Decision{Record: &record, Recheck: until}
	}
}

// stuck is true of a pod that a new one may do better than. One that waits for room, or loads slowly, is not.
func stuck(p ledger.LivePod) bool {
	return !p.WasReady && (p.Crashed || p.Block.Cause != "" && p.Block.Cause != failure.NeverReady && !p.Unschedulable)
}
