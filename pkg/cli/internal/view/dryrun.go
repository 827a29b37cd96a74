package view

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
)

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
