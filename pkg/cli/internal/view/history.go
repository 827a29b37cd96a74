package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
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
