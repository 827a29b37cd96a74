package view

import (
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
