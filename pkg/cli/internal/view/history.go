package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

const (
	// maxSections is how many revisions get a section of their own, unless the user has named them.
	maxSections = 3
	// maxNodesNamed keeps the summary to one line.
	maxNodesNamed = 4
)

// History is the result of history.
type History struct {
	Controller cluster.Liveness `json:"controller"`
	Since      time.Time        `json:"since"`
	// Items have the most failures first.
	Items []RevisionHistory `json:"items"`
	// DryRuns has the namespaces in which a dry run kept the guard from something.
	DryRuns []DryRunSum `json:"dryRuns,omitempty"`

	namespace, span string
	named           bool
	checked         int
}

// RevisionHistory has a revision's present state. The rest is of the period.
type RevisionHistory struct {
	Row
	Timeline []TimelineEntry  `json:"timeline"`
	Actions  []guard.Action   `json:"actions"`
	DryRun   *v1alpha1.DryRun `json:"dryRun,omitempty"`

	tallies []guard.Tally
}

// NewHistory lists the revisions to which something has happened within a span. named is true if the user named them.
func NewHistory(r cluster.Reading, named bool, span time.Duration, now time.Time) History {
	result := History{
		Controller: r.Controller, Since: ToSecond(now.Add(-span)), Items: []RevisionHistory{},
		namespace: r.Namespace, span: config.FormatDuration(span), named: named, checked: len(r.Existing),
	}
	for i := range r.Revisions {
		if h := newRevisionHistory(&r.Revisions[i], result.Since); h.Failures > 0 || len(h.Actions) > 0 || h.DryRun != nil {
			result.Items = append(result.Items, h)
		}
	}
	slices.SortStableFunc(result.Items, func(a, b RevisionHistory) int { return cmp.Compare(b.Failures, a.Failures) })
	result.DryRuns = sumDryRuns(result.Items)
	return result
}

func newRevisionHistory(r *diagnosis.Revision, since time.Time) RevisionHistory {
	tallies := r.FailuresSince(since)
	h := RevisionHistory{Row: newRow(r), Timeline: timelineOf(tallies, nil), Actions: r.ActionsSince(since), DryRun: r.DryRunSince(since), tallies: tallies}
	if h.Cause, h.Blame, h.Failures = "", "", ledger.Total(tallies); len(tallies) > 0 {
		h.Cause, h.Blame = failure.Lead(tallies), failure.LeadBlame(tallies)
	}
	return h
}

// Objects is for -o name.
func (r History) Objects() []runtime.Object { return revisionRefs(r.Items) }

// Draw is for people.
func (r History) Draw(page *screen.Page) {
	switch {
	case page.NoHeaders:
		r.drawList(page)
		return
	case len(r.Items) == 0:
		page.Linef("Nothing has failed in the last %s among %s %s.", r.span, Count(r.checked, "revision"), cluster.In(r.namespace))
		return
	}
	listed := page.Wide || len(r.Items) > 1 || !r.named && len(r.DryRuns) > 0
	if listed {
		r.drawList(page)
		r.drawDryRuns(page)
	}
	for i := range r.Items {
		if listed {
			page.Line()
		}
		h := &r.Items[i]
		if i == maxSections && !r.named {
			page.Linef("Not told in full: %s. For one of them, run: %s history %s -n %s --since %s",
				Count(len(r.Items)-i, "more revision"), page.Program, h.Name, h.Namespace, r.span)
			return
		}
		r.drawRevision(page, h)
	}
}

// drawList gives all revisions one scale, so that their bars compare.
func (r History) drawList(page *screen.Page) {
	a := newAxis(r.Since, page.Now, sparkWidth)
	var peak int64
	for i := range r.Items {
		peak = max(peak, slices.Max(a.counts(r.Items[i].tallies)))
	}
	const wouldHeader, recoveredHeader = "DRY RUN: WOULD", "RECOVERED UNAIDED"
	rows := [][]screen.Cell{rowHeader(wouldHeader, recoveredHeader, fmt.Sprintf("LAST %s, BY %s", r.span, config.FormatDuration(a.step)), "SERVICE", "NODES")}
	for i := range r.Items {
		h := &r.Items[i]
		row := h.cells(screen.Cell{Text: wouldHave(h.DryRun)}, recoveredUnaided(h.DryRun, page.Now))
		rows = append(rows, append(row, screen.Cells(bars(a.counts(h.tallies), peak, 1)[0], h.Service, byNode(h.tallies))...))
	}
	page.List(rows, screen.Only(r.namespace == "", "NAMESPACE"), screen.Only(len(r.DryRuns) > 0, wouldHeader, recoveredHeader), screen.Only(page.Wide, "SERVICE", "NODES"))
}

func (r History) drawRevision(page *screen.Page, h *RevisionHistory) {
	page.Line(h.title(), screen.Cell{Text: fmt.Sprintf("had %s in the last %s, and is now ", Count(h.Failures, "failure"), r.span)}, StateCell(h.State))
	if d := h.DryRun; d != nil {
		var block Block
		block.Add("Dry run", "The guard would "+wouldHave(d)+" at "+Moment(d.Time.Time, page.Now))
		block.AddCell("Recovered unaided", recoveredUnaided(d, page.Now))
		block.Draw(page)
	}
	if h.Failures > 0 {
		page.Line()
		drawChart(page, newAxis(r.Since, page.Now, chartWidth), h)
	}
	if nodes := byNode(h.tallies); nodes != "" {
		page.Line()
		page.Linef("%sBy node: %s", Indent, nodes)
	}
	// The chart has told when, so the table has one row for each cause and node.
	drawPast(page, timelineOf(ledger.Merge(h.tallies), nil), h.Actions)
}

// byNode is empty if no node is known.
func byNode(tallies []guard.Tally) string {
	counts := map[string]int64{}
	for _, t := range tallies {
		counts[t.Node] += int64(t.Count)
	}
	others := counts[""]
	delete(counts, "")
	names := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b)) })
	var parts []string
	for i, name := range names {
		if i < maxNodesNamed {
			parts = append(parts, fmt.Sprintf("%d on %s", counts[name], name))
		} else {
			others += counts[name]
		}
	}
	if others > 0 && len(parts) > 0 {
		parts = append(parts, fmt.Sprintf("%d on others", others))
	}
	return strings.Join(parts, ", ")
}

// DryRunSum counts a namespace's revisions by the strongest action that a dry run withheld.
type DryRunSum struct {
	Namespace string `json:"namespace"`
	Steer     int    `json:"steer"`
	Cap       int    `json:"cap"`
	Stop      int    `json:"stop"`
	RollBack  int    `json:"rollBack"`
	// ForGood counts the stops and rollbacks with no retry, and RecoveredUnaided those of them that then served.
	ForGood          int `json:"forGood"`
	RecoveredUnaided int `json:"recoveredUnaided"`
}

// sumDryRuns is in the order of the namespaces.
func sumDryRuns(items []RevisionHistory) (sums []DryRunSum) {
	for i := range items {
		d, namespace := items[i].DryRun, items[i].Namespace
		if d == nil {
			continue
		}
		at, found := slices.BinarySearchFunc(sums, namespace, func(s DryRunSum, name string) int { return cmp.Compare(s.Namespace, name) })
		if !found {
			sums = slices.Insert(sums, at, DryRunSum{Namespace: namespace})
		}
		sum := &sums[at]
		switch d.Action {
		case v1alpha1.ActionSteer:
			sum.Steer++
		case v1alpha1.ActionCap:
			sum.Cap++
		case v1alpha1.ActionStop:
			sum.Stop++
		case v1alpha1.ActionRollBack:
			sum.RollBack++
		}
		if d.ForGood {
			sum.ForGood++
		}
		if d.RecoveredAt != nil {
			sum.RecoveredUnaided++
		}
	}
	return sums
}

func (r History) drawDryRuns(page *screen.Page) {
	if len(r.DryRuns) == 0 {
		return
	}
	rows := [][]screen.Cell{screen.Cells("NAMESPACE", "STEER", "CAP", "STOP", "ROLL BACK", "FOR GOOD", "RECOVERED UNAIDED")}
	var forGood, recovered int
	for _, s := range r.DryRuns {
		row := screen.Cells(s.Namespace)
		for _, n := range []int{s.Steer, s.Cap, s.Stop, s.RollBack, s.ForGood, s.RecoveredUnaided} {
			row = append(row, screen.Cell{Text: strconv.Itoa(n)})
		}
		rows, forGood, recovered = append(rows, row), forGood+s.ForGood, recovered+s.RecoveredUnaided
	}
	page.Heading("Dry run: revisions by what the guard would have done")
	page.Table(Indent, rows)
	page.Line()
	if recovered == 0 {
		page.Linef("%sEnforcing would have stopped %s for good, and none that then recovered unaided.", Indent, Count(forGood, "revision"))
	} else {
		page.Line(screen.Cell{Style: screen.Red, Text: fmt.Sprintf(
			"%sEnforcing would have stopped %s for good, and %d of those then recovered unaided. Raise the limits there before you enforce.",
			Indent, Count(forGood, "revision"), recovered)})
	}
}

// wouldHave words a dry run's action, or is empty.
func wouldHave(d *v1alpha1.DryRun) string {
	if d == nil {
		return ""
	}
	text := verb(d.Action)
	if d.ForGood && d.Action == v1alpha1.ActionStop {
		text += " for good"
	}
	return text
}

// recoveredUnaided is empty unless the guard would have stopped the revision for good.
func recoveredUnaided(d *v1alpha1.DryRun, now time.Time) screen.Cell {
	switch {
	case d == nil || !d.ForGood:
		return screen.Cell{}
	case d.RecoveredAt == nil:
		return screen.Cell{Text: "no"}
	}
	return screen.Cell{Text: "yes, at " + Moment(d.RecoveredAt.Time, now), Style: screen.Red}
}
