package view

import (
	"fmt"
	"strings"

	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

var blames = map[failure.Blame]string{
	failure.BlameWorkload: "The workload: the service's owner can fix it",
	failure.BlameNode:     "The node: whoever runs the cluster can fix it",
	failure.BlameCluster:  "The cluster: it lacks room for the pods or refuses them, or a service that they need is down",
	failure.BlameUnknown:  "Not known: it may be the workload, or something that it needs",
	failure.BlameNone:     "Nobody",
}

// Block is lines with labels: what happened, whose fault it is, the fix, and whatever a command adds.
type Block [][]screen.Cell

// NewBlock leaves out the lines that are empty.
func NewBlock(what string, blame failure.Blame, fix string) (b Block) {
	b.Add("What", what)
	b.Add("Blame", blames[blame])
	b.Add("Fix", fix)
	return b
}

// Add adds a line, unless it is empty.
func (b *Block) Add(label, text string) { b.AddCell(label, screen.Cell{Text: text}) }

// AddCell is Add with a style.
func (b *Block) AddCell(label string, cell screen.Cell) {
	if cell.Text != "" {
		*b = append(*b, []screen.Cell{{Text: label + ":"}, cell})
	}
}

// Draw puts it under a headline, after an empty line. An empty block draws nothing.
func (b Block) Draw(page *screen.Page) {
	if len(b) > 0 {
		page.Line()
		page.Table(Indent, b)
	}
}

// addTraffic tells where the requests go, and how to move those that fail.
func (b *Block) addTraffic(routes []diagnosis.Traffic) {
	for _, t := range routes {
		shares := screen.Cell{Text: describeShares(t)}
		if len(routes) > 1 {
			shares.Text = "Route " + t.Route + ": " + shares.Text
		}
		if t.Failing() {
			shares.Style = screen.Red
		}
		b.AddCell("Traffic", shares)
		b.Add("Move it", t.Command)
		if t.Unpin != "" {
			b.Add("Unpin", t.Advice)
		} else {
			b.Add("Move it", t.Advice)
		}
	}
}

func describeShares(t diagnosis.Traffic) string {
	if len(t.Targets) == 0 {
		return "None is routed yet"
	}
	shares := make([]string, len(t.Targets))
	for i, target := range t.Targets {
		shares[i] = describeShare(target)
	}
	text := strings.Join(shares, ", ")
	if t.Frozen {
		text += ". Knative applies no change to the Route while it leads to a failed revision"
	}
	return text
}

func describeShare(t diagnosis.Target) string {
	share := fmt.Sprintf("%d%% to %s", t.Percent, t.Revision)
	if t.Tag != "" {
		share += " as " + t.Tag
	}
	switch {
	case t.ReadyPods == nil && t.Down:
		return share + " (deleted)"
	case t.ReadyPods == nil:
		return share
	case t.Down:
		return share + " (no Ready pod)"
	case *t.ReadyPods == 0:
		return share + " (scaled to zero)"
	}
	return share + " (" + Count(*t.ReadyPods, "Ready pod") + ")"
}
