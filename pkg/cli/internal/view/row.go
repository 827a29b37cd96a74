package view

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// maxRows keeps the fix on the screen, however many nodes and retries there were.
const maxRows = 20

// Row is what every list of revisions begins with.
type Row struct {
	Name      string        `json:"name"`
	Namespace string        `json:"namespace"`
	Service   string        `json:"service,omitempty"`
	State     guard.State   `json:"state"`
	Cause     guard.Cause   `json:"cause,omitempty"`
	Blame     failure.Blame `json:"blame,omitempty"`
	Failures  int64         `json:"failures"`
}

func newRow(r *diagnosis.Revision) Row {
	return Row{
		Name: r.Revision.Name, Namespace: r.Revision.Namespace, Service: r.Revision.Labels[serving.ServiceLabelKey],
		State: r.State, Cause: r.Cause, Blame: failure.Blame(r.Blame), Failures: r.Failures,
	}
}

func rowHeader(more ...string) []screen.Cell {
	return screen.Cells(append([]string{"NAMESPACE", "NAME", "STATE", "CAUSE", "BLAME", "FAILURES"}, more...)...)
}

func (r Row) cells(more ...screen.Cell) []screen.Cell {
	return slices.Concat(screen.Cells(r.Namespace, r.Name), []screen.Cell{StateCell(r.State)},
		screen.Cells(string(r.Cause), string(r.Blame), fmt.Sprint(r.Failures)), more)
}

func (r Row) row() Row { return r }

func (r Row) title() screen.Cell {
	return screen.Cell{Text: fmt.Sprintf("Revision %s in namespace %s ", r.Name, r.Namespace), Style: screen.Bold}
}

// revisionRefs leaves out the deleted, which kubectl get would not find.
func revisionRefs[Item interface{ row() Row }](items []Item) (refs []runtime.Object) {
	for _, item := range items {
		if r := item.row(); r.State != diagnosis.StateDeleted {
			refs = append(refs, RevisionRef(r.Name))
		}
	}
	return refs
}

// TimelineEntry is some failures of one cause on one node.
type TimelineEntry struct {
	guard.Tally
	Counted bool `json:"counted"`
}

func timelineOf(counted, uncounted []guard.Tally) []TimelineEntry {
	timeline := []TimelineEntry{}
	for i, t := range slices.Concat(counted, uncounted) {
		t.First, t.Last = ToSecond(t.First), ToSecond(t.Last)
		timeline = append(timeline, TimelineEntry{Tally: t, Counted: i < len(counted)})
	}
	slices.SortStableFunc(timeline, func(a, b TimelineEntry) int { return cmp.Or(a.First.Compare(b.First), a.Last.Compare(b.Last)) })
	return timeline
}

// drawPast adds the tables of a revision's failures, and of what the guard did.
func drawPast(page *screen.Page, timeline []TimelineEntry, actions []guard.Action) {
	var failures, steps [][]screen.Cell
	for _, t := range timeline {
		cause := string(t.Cause)
		if !t.Counted {
			cause += " (not counted)"
		}
		failures = append(failures, screen.Cells(Moment(t.First, page.Now), Moment(t.Last, page.Now), fmt.Sprint(t.Count), cause, t.Node, t.Detail))
	}
	for _, a := range actions {
		if a.Count > 1 {
			a.Detail += fmt.Sprintf(" (%d times)", a.Count)
		}
		steps = append(steps, screen.Cells(Moment(a.Time, page.Now), a.Reason, a.Detail))
	}
	drawLatest(page, "Failures", screen.Cells("FIRST", "LAST", "COUNT", "CAUSE", "NODE", "DETAIL"), failures)
	drawLatest(page, "What the guard did", screen.Cells("TIME", "STEP", "DETAIL"), steps)
}

func drawLatest(page *screen.Page, heading string, header []screen.Cell, rows [][]screen.Cell) {
	if len(rows) == 0 {
		return
	}
	if len(rows) > maxRows {
		heading += fmt.Sprintf(" (the last %d of %d rows; -o yaml has all)", maxRows, len(rows))
		rows = rows[len(rows)-maxRows:]
	}
	page.Heading(heading)
	page.Table(Indent, append([][]screen.Cell{header}, rows...))
}
