package ledger

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

const (
	// BlameLife is how long a node stays blamed after its last failure.
	BlameLife = 2 * time.Minute
	// MaxBlamed bounds the affinity of a steered pod.
	MaxBlamed = 16
)

func (k seriesKey) blame() failure.Blame {
	return failure.BlameOf(guard.Tally{Cause: k.cause, Variant: k.variant})
}

// blameFailure blames a failure on its node.
func (l *Ledger) blameFailure(s *series, key seriesKey, e entry) {
	times := &s.firsts
	since := l.blameNode(guard.Tally{Cause: key.cause, Node: key.node, First: e.at, Last: e.at})
	if e.born.Before(since) && e.at.After(since) {
		times = &s.repeats
	}
	*times = slices.Insert(*times, len(*times)-len(timesAfter(*times, e.at)), e.at)
}

// blameNode returns since when the tally's node has been blamed.
func (l *Ledger) blameNode(t guard.Tally) time.Time {
	if t.Node == "" {
		return t.First
	}
	if i := slices.IndexFunc(l.blamed, func(b guard.Tally) bool { return b.Node == t.Node }); i >= 0 {
		known := l.blamed[i]
		if !t.Last.After(known.Last) {
			return known.First
		}
		if t.First.Sub(known.Last) < BlameLife {
			t.First = known.First
		}
		l.blamed = slices.Delete(l.blamed, i, i+1)
	}
	later := sort.Search(len(l.blamed), func(i int) bool { return l.blamed[i].Last.After(t.Last) })
	l.blamed = lastOf(slices.Insert(l.blamed, later, t), MaxBlamed)
	return t.First
}

// BlameStored takes in the nodes that stored failures blame, since their pods may be gone.
func (l *Ledger) BlameStored(stored []guard.Tally) {
	for _, t := range stored {
		if failure.BlameOf(t) == failure.BlameNode {
			l.blameNode(t)
		}
	}
}

// BlameUnexplained blames the nodes on which a retry's pods have ended for no known reason, or for a setting that
// another kubelet may allow. Such a node is also the emptiest, and every retry would go there.
func (l *Ledger) BlameUnexplained(causes []guard.Tally) {
	for _, t := range causes {
		if failure.BlameOf(t) == failure.BlameUnknown && failure.EffectOfTally(t) == failure.Ends || t.Cause == failure.PodSpecRejected {
			l.blameNode(t)
		}
	}
}

// steered tells the guard's affinity from a pod's own: no pod fails on a node that they all avoid.
func (l *Ledger) steered(pod *failure.Pod) bool {
	return pod.Placement != nil && slices.ContainsFunc(l.blamed, func(t guard.Tally) bool { return slices.Contains(pod.Placement.Avoids, t.Node) })
}

// forgiveRejection takes the latest rejection out of the count, or a repeat if no other is left.
// A pod can be rejected after its admission too. If the next made up for that, a storm would never end.
func (l *Ledger) forgiveRejection() {
	var first, repeat *[]time.Time
	later := func(a, b *[]time.Time) *[]time.Time {
		if len(timesAfter(*b, Latest(l.cleared, l.admittedFailed))) > 0 && (a == nil || (*b)[len(*b)-1].After((*a)[len(*a)-1])) {
			return b
		}
		return a
	}
	for key, s := range l.series {
		if failure.Rejection(key.cause) {
			first, repeat = later(first, &s.firsts), later(repeat, &s.repeats)
		}
	}
	if times := cmp.Or(first, repeat); times != nil {
		*times = (*times)[:len(*times)-1]
	}
}

func (l *Ledger) summarizeBlame(sum *Summary, now time.Time, settings config.Settings) {
	for _, t := range l.blamed {
		if ends := t.Last.Add(BlameLife); now.Before(ends) && settings.Kind(t.Cause) != failure.Benign {
			sum.Blamed, sum.Changes = append(sum.Blamed, t), Earliest(sum.Changes, ends)
		}
	}
	slices.SortFunc(sum.Blamed, func(a, b guard.Tally) int { return cmp.Compare(a.Node, b.Node) })
}

func timesAfter(times []time.Time, t time.Time) []time.Time {
	return times[sort.Search(len(times), func(i int) bool { return times[i].After(t) }):]
}

func lastOf[T any](list []T, n int) []T {
	return list[max(0, len(list)-n):]
}
