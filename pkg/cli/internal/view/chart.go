package view

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/internal/config"
)

const (
	// chartWidth and sparkWidth are the most steps that a period is cut into.
	chartWidth, sparkWidth = 60, 24
	chartHeight            = 4
	// labelEvery is how many columns lie between two times on the axis.
	labelEvery = 12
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

func drawChart(page *screen.Page, a axis, h *RevisionHistory) {
	counts := a.counts(h.tallies)
	peak := slices.Max(counts)
	top := fmt.Sprintf("%d in %s", peak, config.FormatDuration(a.step))
	line := func(label, text string, style screen.Style) {
		page.Line(screen.Cell{Text: fmt.Sprintf("%s%*s ", Indent, len(top), label)}, screen.Cell{Text: strings.TrimRight(text, " "), Style: style})
	}
	label := top
	for _, text := range bars(counts, peak, chartHeight) {
		line(label, text, screen.Red)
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

// blocks fill a cell from the bottom, by eighths.
var blocks = []rune(" ▁▂▃▄▅▆▇█")

// floor marks a column with nothing in it, so that it can be told from the smallest bar.
const floor = '·'

// bars draws a column for each value, in so many lines, the top one first. peak fills them all, and
// any value above zero shows.
func bars(values []int64, peak int64, height int) []string {
	steps := int64(len(blocks) - 1)
	lines := make([]string, height)
	for row := range lines {
		var line strings.Builder
		for _, value := range values {
			filled := (value*steps*int64(height) + peak - 1) / max(1, peak)
			if row == 0 && value == 0 {
				line.WriteRune(floor)
			} else {
				line.WriteRune(blocks[min(max(0, filled-int64(row)*steps), steps)])
			}
		}
		lines[row] = line.String()
	}
	slices.Reverse(lines)
	return lines
}
