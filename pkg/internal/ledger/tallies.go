package ledger

import (
	"cmp"
	"math"
	"slices"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// maxNodeTallies bounds what is stored, however many nodes fail.
const maxNodeTallies = 16

// Merge adds up tallies, leaving one for each cause, variant and node.
func Merge(lists ...[]guard.Tally) []guard.Tally {
	all := slices.Concat(lists...)
	slices.SortFunc(all, func(a, b guard.Tally) int {
		return cmp.Or(byCauseAndNode(a, b), a.Last.Compare(b.Last), cmp.Compare(a.Detail, b.Detail))
	})
	var merged []guard.Tally
	for _, t := range all {
		if n := len(merged) - 1; n >= 0 && byCauseAndNode(merged[n], t) == 0 {
			t.Count += min(merged[n].Count, math.MaxInt32-t.Count)
			t.First = Earliest(t.First, merged[n].First)
			merged = merged[:n]
		}
		merged = append(merged, t)
	}
	return merged
}

func byCauseAndNode(a, b guard.Tally) int {
	return cmp.Or(cmp.Compare(a.Cause, b.Cause), cmp.Compare(a.Variant, b.Variant), cmp.Compare(a.Node, b.Node))
}

// Storable returns tallies in UTC, with all but the latest nodes counted together.
func Storable(tallies []guard.Tally) []guard.Tally {
	tallies = slices.Clone(tallies)
	slices.SortStableFunc(tallies, func(a, b guard.Tally) int { return b.Last.Compare(a.Last) })
	named := 0
	for i := range tallies {
		t := &tallies[i]
		if t.First, t.Last = t.First.UTC(), t.Last.UTC(); t.Node == "" {
			continue
		}
		if named++; named > maxNodeTallies {
			t.Node = ""
		}
	}
	return Merge(tallies)
}

// Where returns the tallies that match.
func Where(tallies []guard.Tally, match func(guard.Tally) bool) []guard.Tally {
	return slices.DeleteFunc(slices.Clone(tallies), func(t guard.Tally) bool { return !match(t) })
}

// First returns the time of the first failure, or zero.
func First(tallies []guard.Tally) (first time.Time) {
	for _, t := range tallies {
		first = Earliest(first, t.First)
	}
	return first
}

// Last returns the time of the last failure, or zero.
func Last(tallies []guard.Tally) (last time.Time) {
	for _, t := range tallies {
		last = Latest(last, t.Last)
	}
	return last
}

// Total adds up the counts.
func Total(tallies []guard.Tally) (n int64) {
	for _, t := range tallies {
		n += int64(t.Count)
	}
	return n
}

// Latest returns the latest of some times.
func Latest(times ...time.Time) time.Time {
	return slices.MaxFunc(times, time.Time.Compare)
}

// Earliest returns the earlier of two times, of which zero means never.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
