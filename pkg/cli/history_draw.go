package cli

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

const (
	// chartWidth and sparkWidth are the most steps that a period is cut into.
	chartWidth, sparkWidth = 60, 24
	chartHeight            = 4
	// labelEvery is how many columns lie between two times on the axis.
	labelEvery = 12
	// maxTold is how many revisions get a section of their own, unless the user has named them.
	maxTold = 3
	// maxNodesNamed keeps the summary to one line.
	maxNodesNamed = 4
)

var roundSteps = []time.Duration{
	time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second,
	time.Minute, 2 * time.Minute, 5 * time.Minute, 10 * time.Minute, 15 * time.Minute, 30 * time.Minute, time.Hour,
}

// axis cuts a period into columns that begin at round times.
type axis struct {
	start   time.Time
	step    time.Duration
	columns int
}

func newAxis(since, now time.Time, width int) axis {
	a := axis{step: roundSteps[len(roundSteps)-1]}
	if i := slices.IndexFunc(roundSteps, func(step time.Duration) bool { return now.Sub(since)/step <= time.Duration(width) }); i >= 0 {
		a.step = roundSteps[i]
	}
	a.start = since.UTC().Truncate(a.step)
	a.columns = int(now.Sub(a.start)/a.step) + 1
	return a
}

func (a axis) timeOf(column int) time.Time { return a.start.Add(time.Duration(column) * a.step) }

// columnOf puts a time from a clock that is ahead in the last column.
func (a axis) columnOf(t time.Time) int {
	return min(max(0, int(t.Sub(a.start)/a.step)), a.columns-1)
}

// counts spreads each tally evenly from its first failure to its last, and keeps its total.
func (a axis) counts(tallies []guard.Tally) []int64 {
	counts := make([]int64, a.columns)
	for _, t := range tallies {
		var placed int64
		last := a.columnOf(t.Last)
		for column := a.columnOf(t.First); column < last; column++ {
			share := a.timeOf(column+1).Sub(t.First).Seconds() / t.Last.Sub(t.First).Seconds()
			soFar := int64(math.Ceil(share * float64(t.Count-1)))
			counts[column], placed = counts[column]+soFar-placed, soFar
		}
		counts[last] += int64(t.Count) - placed
	}
	return counts
}

// labels has a time at every labelEvery columns, which begins under its column.
func (a axis) labels() string {
	layout := "15:04Z"
	if a.step*labelEvery < time.Minute {
		layout = "15:04:05Z"
	}
	var line string
	for column := range a.columns {
		if t := a.timeOf(column); t.Equal(t.Truncate(a.step * labelEvery)) {
			line = fmt.Sprintf("%-*s%s", column, line, t.Format(layout))
		}
	}
	return line
}

func (r historyReport) Draw(page *screen.Page) {
	if len(r.Items) == 0 {
		page.Linef("Nothing has failed in the last %s among %s %s.", r.span, view.Count(r.checked, "revision"), cluster.In(r.namespace))
		return
	}
	told := r.Items
	overview := len(r.Items) > 1 || !r.named && len(r.DryRuns) > 0
	if overview {
		r.drawOverview(page)
		r.drawDryRuns(page)
	}
	if !r.named {
		told = told[:min(len(told), maxTold)]
	}
	for i := range told {
		if overview {
			page.Line()
		}
		r.drawRevision(page, &told[i])
	}
	if rest := r.Items[len(told):]; len(rest) > 0 {
		page.Line()
		page.Linef("Not told in full: %s. For one of them, run: %s history %s -n %s --since %s",
			view.Count(len(rest), "more revision"), r.plugin, rest[0].Name, rest[0].Namespace, r.span)
	}
}

// drawOverview gives all revisions one scale, so that their bars compare.
func (r historyReport) drawOverview(page *screen.Page) {
	a := newAxis(r.Since, r.now, sparkWidth)
	var peak int64
	for i := range r.Items {
		peak = max(peak, slices.Max(a.counts(r.Items[i].tallies)))
	}
	rows := [][]screen.Cell{screen.Cells("NAMESPACE", "NAME", "NOW", "FAILURES", "CAUSE", fmt.Sprintf("LAST %s, BY %s", r.span, period(a.step)))}
	if len(r.DryRuns) > 0 {
		rows[0] = slices.Insert(rows[0], 5, screen.Cells("DRY RUN: WOULD", "RECOVERED UNAIDED")...)
	}
	for i := range r.Items {
		h := &r.Items[i]
		row := append(screen.Cells(h.Namespace, h.Name), view.StateCell(h.State))
		row = append(row, screen.Cells(strconv.FormatInt(h.Failures, 10), string(h.Cause))...)
		if len(r.DryRuns) > 0 {
			row = append(row, screen.Cell{Text: wouldHave(h.DryRun)}, recoveredUnaided(h.DryRun, r.now))
		}
		rows = append(rows, append(row, screen.Cell{Text: screen.Bars(a.counts(h.tallies), peak, 1)[0]}))
	}
	if r.namespace != "" {
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	page.Table("", rows)
}

func (r historyReport) drawRevision(page *screen.Page, h *revisionHistory) {
	page.Line(
		screen.Cell{Text: fmt.Sprintf("Revision %s in namespace %s ", h.Name, h.Namespace), Style: screen.Bold},
		screen.Cell{Text: fmt.Sprintf("had %s in the last %s, and is now ", view.Count(h.Failures, "failure"), r.span)}, view.StateCell(h.State))
	if d := h.DryRun; d != nil {
		rows := [][]screen.Cell{screen.Cells("Dry run:", "The guard would "+wouldHave(d)+" at "+view.Moment(d.Time.Time, r.now))}
		if d.ForGood {
			rows = append(rows, []screen.Cell{{Text: "Recovered unaided:"}, recoveredUnaided(d, r.now)})
		}
		page.Line()
		page.Table(view.Indent, rows)
	}
	if h.Failures > 0 {
		page.Line()
		drawChart(page, newAxis(r.Since, r.now, chartWidth), h)
		if nodes := byNode(h.tallies); nodes != "" {
			page.Line()
			page.Linef("%sBy node: %s", view.Indent, nodes)
		}
	}
	// The chart has told when, so the table has one row for each cause and node.
	s := story{Timeline: timelineOf(ledger.Merge(h.tallies), nil), Actions: h.Actions}
	s.drawTimeline(page, r.now)
	s.drawActions(page, r.now)
}

func drawChart(page *screen.Page, a axis, h *revisionHistory) {
	counts := a.counts(h.tallies)
	peak := slices.Max(counts)
	top := fmt.Sprintf("%d in %s", peak, period(a.step))
	line := func(label, text string, style screen.Style) {
		page.Line(screen.Cell{Text: fmt.Sprintf("%s%*s ", view.Indent, len(top), label)}, screen.Cell{Text: strings.TrimRight(text, " "), Style: style})
	}
	label := top
	for _, bars := range screen.Bars(counts, peak, chartHeight) {
		line(label, bars, screen.Red)
		label = ""
	}
	if len(h.Actions) > 0 {
		marks := []byte(strings.Repeat(" ", a.columns))
		for _, action := range h.Actions {
			marks[a.columnOf(action.Time)] = '^'
		}
		line("guard", string(marks), screen.Yellow)
	}
	line("", a.labels(), screen.Plain)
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
