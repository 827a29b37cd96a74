package failure

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

const (
	// fullClauses is the room for causes told in full. Those that do not fit are only counted.
	fullClauses = 700
	// maxDescription has room for the longest clause and a count of every other cause.
	maxDescription = 1500
	maxNamedNodes  = 3
	maxName        = 80
)

// Lead picks the cause to report: the workload's first, since its owner can fix that. It is empty
// if nothing was counted.
func Lead(tallies []guard.Tally) guard.Cause { return lead(tallies, Pods{}).shown.Cause }

// LeadBlame says who must act on the cause that Lead picks.
func LeadBlame(tallies []guard.Tally) Blame { return lead(tallies, Pods{}).variant.blame }

// Describe says what happened, in one line with no full stop. It counts every cause, the lead first.
func Describe(tallies []guard.Tally) string {
	var clauses, rest []string
	length := 0
	for _, s := range summarize(tallies) {
		clause := s.fill(cmp.Or(s.variant.fact, rowOf(s.shown.Cause).fact))
		if length += len(clause); length <= fullClauses || len(clauses) == 0 {
			clauses = append(clauses, clause)
		} else {
			rest = append(rest, fmt.Sprintf("%d %s", s.count, s.shown.Cause))
		}
	}
	if len(rest) > 0 {
		clauses = append(clauses, "also "+strings.Join(rest, ", "))
	}
	return Printable(strings.Join(clauses, "; "), maxDescription)
}

// Hint says how to fix the lead cause, in a sentence or two with no final full stop. A command comes
// last, so that no punctuation is pasted with it.
func Hint(tallies []guard.Tally, pods Pods) string {
	s := lead(tallies, pods)
	return s.fill(s.variant.hint)
}

// HintAfterDescription is Hint without the figures that Describe gives.
func HintAfterDescription(tallies []guard.Tally, pods Pods) string {
	s := lead(tallies, pods)
	return s.fill(strings.ReplaceAll(s.variant.hint, "{node detail}", ""))
}

// NodeList names a few nodes, and counts the rest.
func NodeList(names []string) string { return listNodes(names, false) }

// CordonedNodes names a few cordoned nodes in a clause, such as "node-1 and node-2 are cordoned".
// It is empty if there are none.
func CordonedNodes(names []string) string {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) == 1 {
		return NodeList(names) + " is cordoned"
	}
	return around("", NodeList(names), " are cordoned")
}

// listNodes names the first few. unnamed says that there are others, in unknown number.
func listNodes(names []string, unnamed bool) string {
	if len(names) == 0 {
		return ""
	}
	var items []string
	for _, name := range names[:min(len(names), maxNamedNodes)] {
		items = append(items, Printable(name, maxName))
	}
	switch more := len(names) - len(items); {
	case unnamed:
		items = append(items, "other nodes")
	case more == 1:
		items = append(items, "1 more node")
	case more > 1:
		items = append(items, fmt.Sprintf("%d more nodes", more))
	}
	last := len(items) - 1
	return around("", strings.Join(items[:last], ", "), " and ") + items[last]
}

// summary is the sum of the tallies of one variant of a cause.
type summary struct {
	variant     variant
	count       int64
	first, last time.Time
	byNode      map[string]int64
	// shown is the tally whose detail and facts stand for all.
	shown guard.Tally
	pods  Pods
}

// lead is empty if nothing was counted.
func lead(tallies []guard.Tally, pods Pods) *summary {
	all := summarize(tallies)
	if len(all) == 0 {
		return &summary{}
	}
	all[0].pods = pods
	return all[0]
}

// summarize sums tallies by cause and variant, the lead first. The order of the tallies does not matter.
func summarize(tallies []guard.Tally) []*summary {
	type key struct {
		cause   guard.Cause
		variant string
	}
	byCause := map[key]*summary{}
	for _, t := range tallies {
		if t.Count <= 0 {
			continue
		}
		v := variantOf(t.Cause, t.Variant)
		s := byCause[key{t.Cause, v.name}]
		if s == nil {
			s = &summary{variant: v, first: t.First, byNode: map[string]int64{}, shown: t}
			byCause[key{t.Cause, v.name}] = s
		}
		s.count += int64(t.Count)
		s.byNode[t.Node] += int64(t.Count)
		s.first, s.last = earliest(s.first, t.First), latest(s.last, t.Last)
		if bestDetail(t, s.shown) < 0 {
			s.shown = t
		}
	}
	for _, s := range byCause {
		// Tallies may be stored ones, so none of their text is trusted.
		s.shown.Node, s.shown.Detail = Printable(s.shown.Node, maxName), Printable(s.shown.Detail, MaxDetail)
		s.shown.Facts = s.shown.Facts.Sanitized()
	}
	return slices.SortedFunc(maps.Values(byCause), leadFirst)
}

func bestDetail(a, b guard.Tally) int {
	return cmp.Or(
		trueFirst(a.Detail != "", b.Detail != ""),
		trueFirst(a.Node != "", b.Node != ""),
		b.Last.Compare(a.Last),
		cmp.Compare(a.Node, b.Node),
		cmp.Compare(a.Detail, b.Detail),
	)
}

func leadFirst(a, b *summary) int {
	x, y := a.variant, b.variant
	return cmp.Or(
		trueFirst(x.blame == BlameWorkload, y.blame == BlameWorkload),
		trueFirst(x.blame != BlameNone, y.blame != BlameNone),
		cmp.Compare(EffectOfTally(a.shown), EffectOfTally(b.shown)),
		cmp.Compare(b.count, a.count),
		cmp.Compare(positionOf(a.shown.Cause), positionOf(b.shown.Cause)),
		cmp.Compare(a.shown.Cause, b.shown.Cause),
		trueFirst(x.test != inInjected, y.test != inInjected),
		cmp.Compare(x.name, y.name),
	)
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
