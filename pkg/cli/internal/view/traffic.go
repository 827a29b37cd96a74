package view

import (
	"fmt"
	"strings"

	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
)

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
