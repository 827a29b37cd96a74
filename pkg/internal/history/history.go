// Package history keeps a day of a revision's failures, and of the guard's actions, within a fixed
// size. It gives up detail to do so, but never a count. It is pure: no client, no clock.
package history

import (
	"math"
	"slices"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

const (
	// Span is how far back a history goes.
	Span = 24 * time.Hour

	// These keep the JSON below what ParseHistory reads, even with the longest names and details.
	maxTallies = 64
	maxActions = 40
	// firstActions are never folded, since they tell how it began.
	firstActions = 8

	// otherNodeCost is how much precision in time the name of a node is worth.
	otherNodeCost = 2 * time.Hour
)

// Since returns the failures after a time. Of a tally that spans it, it returns the share that an
// even pace would put there.
func Since(tallies []guard.Tally, since time.Time) (later []guard.Tally) {
	for _, t := range tallies {
		if !t.Last.After(since) {
			continue
		}
		if t.First.Before(since) {
			share := t.Last.Sub(since).Seconds() / t.Last.Sub(t.First).Seconds()
			t.First, t.Count = since, max(1, int32(math.Round(share*float64(t.Count))))
		}
		later = append(later, t)
	}
	return later
}

// PerMinute is the rate of some failures, from the first of them until now. It takes that as a minute at least.
func PerMinute(tallies []guard.Tally, now time.Time) float64 {
	var count float64
	first := now.Add(-time.Minute)
	for _, t := range tallies {
		count, first = count+float64(t.Count), ledger.Earliest(first, t.First)
	}
	return math.Round(100*count/now.Sub(first).Minutes()) / 100
}

// Compact returns a history as it is stored.
func Compact(h guard.History) guard.History {
	h.Failures, h.Actions = slices.Clone(h.Failures), foldActions(h.Actions)
	for len(h.Failures) > maxTallies {
		h.Failures = mergeClosest(h.Failures)
	}
	// A cause's detail and facts are kept once, for its latest failure.
	latest := map[guard.Cause]time.Time{}
	for _, t := range h.Failures {
		if t.Last.After(latest[t.Cause]) {
			latest[t.Cause] = t.Last
		}
	}
	for i, t := range slices.Backward(h.Failures) {
		if t.Last.Equal(latest[t.Cause]) {
			delete(latest, t.Cause)
		} else {
			h.Failures[i].Detail, h.Failures[i].Facts = "", guard.Facts{}
		}
	}
	return h
}

// mergeClosest makes one of the two tallies of a cause that lose the least by it. There are fewer
// causes than maxTallies, so there are such two.
func mergeClosest(tallies []guard.Tally) []guard.Tally {
	var into, from int
	least := time.Duration(math.MaxInt64)
	for i, a := range tallies {
		for j := i + 1; j < len(tallies); j++ {
			b := tallies[j]
			cost := max(a.Last.Sub(a.First), b.Last.Sub(a.First))
			if a.Node != b.Node {
				cost += otherNodeCost
			}
			if a.Variant != b.Variant {
				cost += Span
			}
			if a.Cause == b.Cause && cost < least {
				into, from, least = i, j, cost
			}
		}
	}
	a, b := tallies[into], tallies[from]
	if a.Node != b.Node {
		a.Node, b.Node = "", ""
	}
	if a.Variant != b.Variant {
		a.Variant, b.Variant = "", ""
	}
	tallies[into] = ledger.Merge([]guard.Tally{a, b})[0]
	return slices.Delete(tallies, from, from+1)
}

// foldActions bounds a list of actions. It counts old ones with the next of the same reason.
func foldActions(actions []guard.Action) []guard.Action {
	actions = slices.Clone(actions)
	for i := firstActions; len(actions) > maxActions && i < len(actions); {
		old := actions[i]
		next := slices.IndexFunc(actions[i+1:], func(a guard.Action) bool { return a.Reason == old.Reason })
		if next < 0 {
			i++
			continue
		}
		later := &actions[i+1+next]
		later.Count += min(old.Count, math.MaxInt32-later.Count)
		actions = slices.Delete(actions, i, i+1)
	}
	// Only a forged history has so many reasons.
	return actions[max(0, len(actions)-maxActions):]
}
