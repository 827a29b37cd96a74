package diagnosis

import (
	"cmp"
	"slices"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/history"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// FailuresSince returns the pods that have ended and the containers that have exited since a time,
// oldest first. It has those that the history has yet to store, as far as anything tells of them.
func (r *Revision) FailuresSince(since, now time.Time) []guard.Tally {
	stored := r.Snapshot.Stored.History.CountedUntil
	var old, fresh []guard.Tally
	all := r.LastDay.Failures
	for _, t := range all {
		if t.Last.After(stored) {
			fresh = append(fresh, t)
		} else {
			old = append(old, t)
		}
	}
	all = history.Since(slices.Concat(old, ledger.Merge(fresh, r.missingFrom(all, now))), since)
	slices.SortStableFunc(all, func(a, b guard.Tally) int { return cmp.Or(a.First.Compare(b.First), a.Last.Compare(b.Last)) })
	return all
}

// missingFrom returns the counted failures that a history lacks. It lacks pods that were pruned since
// its last write, which the record has, and all of them where none is kept.
func (r *Revision) missingFrom(known []guard.Tally, now time.Time) (missing []guard.Tally) {
	stored := r.Snapshot.Stored.History.CountedUntil
	counted := history.Since(ledger.Merge(r.recorded(), r.Snapshot.Pods.Failures), now.Add(-history.Span))
	for i, t := range counted {
		counted[i].First = r.firstPossible(t)
	}
	if len(counted) == 0 {
		return nil
	}
	// beside counts what is known from a tally's first failure on. A pod's times are cut to the second.
	beside := func(t guard.Tally, same func(guard.Tally) bool) int64 {
		return Total(slices.DeleteFunc(slices.Clone(known), func(k guard.Tally) bool { return !same(k) || k.Last.Before(t.First.Add(-time.Second)) }))
	}
	// The two may file one failure under different causes or nodes, so the totals bound what is added.
	earliest := slices.MinFunc(counted, func(a, b guard.Tally) int { return a.First.Compare(b.First) })
	lacking := Total(counted) - beside(earliest, func(guard.Tally) bool { return true })
	for _, t := range counted {
		n := min(lacking, int64(t.Count)-beside(t, func(k guard.Tally) bool { return k.Cause == t.Cause && k.Variant == t.Variant && k.Node == t.Node }))
		if n > 0 && t.Last.After(stored) {
			t.First, t.Count, lacking = latest(t.Last, t.First, stored), int32(n), lacking-n //nolint:gosec // No more than t.Count.
			missing = append(missing, t)
		}
	}
	return missing
}

// firstPossible is when a tally may have begun. One look gives all of a container's exits the time of its last.
func (r *Revision) firstPossible(t guard.Tally) time.Time {
	first := t.First
	for i := range r.Pods {
		if slices.ContainsFunc(r.Pods[i].Failures, func(f failure.Failure) bool {
			return f.Cause == t.Cause && f.Node == t.Node && f.Exit > 1 && f.Exit <= t.Count
		}) {
			first = ledger.Earliest(first, r.Pods[i].Created)
		}
	}
	return first
}

func (r *Revision) recorded() []guard.Tally {
	if r.Snapshot.Stored.Hold == nil {
		return nil
	}
	return r.Snapshot.Stored.Hold.Causes
}
