package cli

import (
	"fmt"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
)

const (
	// maxRows keeps the fix on the screen, however many nodes and retries there were.
	maxRows = 20
)

func (r whyReport) Draw(page *screen.Page) {
	for i := range r.Items {
		if i > 0 {
			page.Line()
		}
		s := &r.Items[i]
		rows := append(s.verdict(r.plugin, r.now), trafficRows(s.traffic)...)
		page.Line(s.headline()...)
		page.Line()
		page.Table(view.Indent, rows)
		s.DrawOutput(page, s.Name)
		s.drawTimeline(page, r.now)
		s.drawActions(page, r.now)
		s.drawWaiting(page, r.now)
		page.Heading("Settings")
		view.DrawSettings(page, view.Indent, s.Settings)
		for _, problem := range s.Problems {
			page.Line(screen.Cell{Text: view.Indent + problem, Style: screen.Yellow})
		}
	}
	if r.untold > 0 {
		page.Line()
		page.Linef("Not shown: %s with nothing failing.", view.Count(r.untold, "older revision"))
	}
	if first := r.Items[0]; r.untoldFailed > 0 {
		page.Linef("%d of them had failures in the last day: run %s history %s -n %s --since 24h", r.untoldFailed, r.plugin, r.target, first.Namespace)
	}
}

func (s *story) headline() []screen.Cell {
	headline := []screen.Cell{{Text: fmt.Sprintf("Revision %s in namespace %s ", s.Name, s.Namespace), Style: screen.Bold}}
	switch {
	case s.State == guard.StateHealthy && (len(s.Waiting) > 0 || !s.ready.IsTrue()):
		headline = append(headline, screen.Cell{Text: "has no failure that the guard counts", Style: screen.Yellow})
	case s.State == guard.StateHealthy && s.LastDay != nil:
		headline = append(headline, screen.Cell{Text: "is "}, view.StateCell(s.State), screen.Cell{Text: " now, but had failures in the last day: " + string(s.LastDay.Cause)})
	case s.Cause == "":
		headline = append(headline, screen.Cell{Text: "is "}, view.StateCell(s.State))
	default:
		headline = append(headline, screen.Cell{Text: "is "}, view.StateCell(s.State), screen.Cell{Text: ": " + string(s.Cause)})
	}
	return headline
}

func (s *story) verdict(plugin string, now time.Time) view.Block {
	block := view.NewBlock(s.Message, s.Blame, s.Hint)
	for _, hint := range s.otherHints {
		block.Add("Also", hint)
	}
	for _, q := range s.Quarantines {
		block.Add("Node", describeQuarantine(q, plugin, now))
	}
	if len(s.Would) > 0 {
		block.Add("Dry run", "The guard would "+s.would(now))
	}
	if s.FailuresPerMinute > 0 {
		block.Add("Rate", s.rate()+" a minute, lately")
	}
	block.Add("Last day", s.past(plugin, now))
	block.Add("Next", s.Next)
	block.Add("Debug", s.Debug)
	if s.GatedPods > 0 {
		block.Add("Gated", view.Count(s.GatedPods, "new pod")+" waiting at the guard's scheduling gate, on no node")
	}
	block.Add("Now", s.revisionStatus.ready()+" pods Ready; "+s.servingVerdict())
	return block
}

func (s *story) servingVerdict() string {
	switch {
	case s.ready == nil:
		return "Knative has not judged the revision yet"
	case s.ready.Reason == "":
		return fmt.Sprintf("Knative says Ready=%s", s.ready.Status)
	}
	verdict := fmt.Sprintf("Knative says Ready=%s (%s)", s.ready.Status, s.ready.Reason)
	if s.State == guard.StateHealthy && s.ready.IsFalse() {
		verdict += fmt.Sprintf("; for its message, run: kubectl describe revision %s -n %s", s.Name, s.Namespace)
	}
	return verdict
}

func (s *story) drawTimeline(page *screen.Page, now time.Time) {
	var rows [][]screen.Cell
	for _, t := range s.Timeline {
		cause := string(t.Cause)
		if !t.Counted {
			cause += " (not counted)"
		}
		rows = append(rows, screen.Cells(view.Moment(t.First, now), view.Moment(t.Last, now), strconv.Itoa(int(t.Count)), cause, t.Node, t.Detail))
	}
	drawLatest(page, "Failures", screen.Cells("FIRST", "LAST", "COUNT", "CAUSE", "NODE", "DETAIL"), rows)
}

func (s *story) drawActions(page *screen.Page, now time.Time) {
	var rows [][]screen.Cell
	for _, a := range s.Actions {
		if a.Count > 1 {
			a.Detail += fmt.Sprintf(" (%d times)", a.Count)
		}
		rows = append(rows, screen.Cells(view.Moment(a.Time, now), a.Reason, a.Detail))
	}
	drawLatest(page, "What the guard did", screen.Cells("TIME", "STEP", "DETAIL"), rows)
}

func drawLatest(page *screen.Page, heading string, columns []screen.Cell, rows [][]screen.Cell) {
	if len(rows) == 0 {
		return
	}
	if len(rows) > maxRows {
		heading += fmt.Sprintf(" (the last %d of %d rows; -o yaml has all)", maxRows, len(rows))
		rows = rows[len(rows)-maxRows:]
	}
	page.Heading(heading)
	page.Table(view.Indent, append([][]screen.Cell{columns}, rows...))
}

func (s *story) drawWaiting(page *screen.Page, now time.Time) {
	if len(s.Waiting) == 0 {
		return
	}
	page.Heading("Pods that wait, which the guard leaves alone")
	for _, w := range s.Waiting {
		who := w.Pod
		if w.Node != "" {
			who += " on " + w.Node
		}
		if w.Count > 1 {
			who += fmt.Sprintf(" and %d more", w.Count-1)
		}
		page.Line(screen.Cell{Text: view.Indent + string(w.Stage), Style: screen.Yellow},
			screen.Cell{Text: fmt.Sprintf(" for %s: %s", duration.HumanDuration(now.Sub(w.Since)), who)})
		page.Table(view.Indent+view.Indent, [][]screen.Cell{screen.Cells("What:", w.Detail), screen.Cells("Fix:", w.Hint)})
	}
}
