package policy

import (
	"slices"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// counted returns a copy of the record, or a new one, with the ledger's failures added to it.
func counted(s Snapshot) *guard.Record {
	record := guard.Record{Version: guard.RecordVersion, RevisionUID: string(s.UID)}
	if s.Stored.Hold != nil {
		record = *s.Stored.Hold
	}
	record.CountedUntil = ledger.Latest(record.CountedUntil, ledger.Last(s.Pods.Failures)).UTC()
	record.Causes = ledger.Storable(ledger.Merge(ledger.Refine(record.Causes, s.Pods.Refined), s.Pods.Failures))
	return &record
}

// sinceRetry returns the causes that have struck since the last retry began.
func sinceRetry(record *guard.Record) []guard.Tally {
	return talliesAfter(record.Causes, record.RetriedAt)
}

func talliesAfter(tallies []guard.Tally, t time.Time) []guard.Tally {
	return ledger.Where(tallies, func(tally guard.Tally) bool { return tally.Last.After(t) })
}

// all is false for no tallies.
func all(tallies []guard.Tally, match func(guard.Tally) bool) bool {
	return len(tallies) > 0 && len(ledger.Where(tallies, match)) == len(tallies)
}

func blames(who ...failure.Blame) func(guard.Tally) bool {
	return func(t guard.Tally) bool { return slices.Contains(who, failure.BlameOf(t)) }
}

func isRejection(t guard.Tally) bool {
	return failure.Rejection(t.Cause)
}

// endsPods is for failures that count. A block is among them once the guard has deleted its pod.
func endsPods(t guard.Tally) bool {
	return failure.EffectOfTally(t) != failure.Restarts
}

// endedByRejection is also true if a node's other faults came first, as an eviction often does.
func endedByRejection(causes []guard.Tally) bool {
	last := ledger.Last(causes)
	return all(causes, func(t guard.Tally) bool {
		return isRejection(t) || t.Last.Before(last) && failure.BlameOf(t) == failure.BlameNode
	})
}
