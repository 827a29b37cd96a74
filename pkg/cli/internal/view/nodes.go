package view

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"

	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
)

// Nodes is the result of nodes.
type Nodes struct {
	Items []*diagnosis.Node `json:"items"`

	// All also has the nodes that are not listed. Whether one node is to blame depends on them too.
	All []*diagnosis.Node `json:"-"`
	// StatusRead is false if the Nodes themselves could not be read.
	StatusRead bool          `json:"-"`
	Namespace  string        `json:"-"`
	Span       time.Duration `json:"-"`
}

// Objects is for -o name. It leaves out the nodes that are gone, which kubectl get would not find.
func (r Nodes) Objects() (refs []runtime.Object) {
	for _, n := range r.Items {
		if n.Status != nil || !r.StatusRead {
			refs = append(refs, NodeRef(n.Name))
		}
	}
	return refs
}

// Draw is for people.
func (r Nodes) Draw(page *screen.Page) {
	rows := [][]screen.Cell{screen.Cells("NODE", "STATUS", "CORDONED", "READY PODS", "FAILURES", "REVISIONS", "LAST", "CAUSES", "TO BLAME", "QUARANTINE")}
	for _, n := range r.Items {
		var causes []string
		for _, c := range n.Causes {
			causes = append(causes, fmt.Sprintf("%d %s", c.Count, c.Cause))
		}
		rows = append(rows, slices.Concat([]screen.Cell{{Text: n.Name}, r.status(n.Status)}, screen.Cells(
			cordoned(n.Status, page.Now), fmt.Sprint(n.ReadyPods), fmt.Sprint(n.Failures), fmt.Sprint(n.Revisions),
			Moment(n.LastFailure, page.Now), strings.Join(causes, ", "), fmt.Sprint(n.Blamed)), []screen.Cell{quarantineCell(n.Quarantine)}))
	}
	page.List(rows, screen.Only(page.Wide, "TO BLAME", "QUARANTINE"))
	if page.NoHeaders {
		return
	}
	if len(r.Items) > 0 {
		page.Line()
	}
	r.drawQuarantines(page)
	page.Linef("%s", r.verdict(page.Now))
	fine := slices.DeleteFunc(slices.Clone(r.All), func(n *diagnosis.Node) bool { return n.Status == nil || n.Troubled() || slices.Contains(r.Items, n) })
	if len(fine) > 0 {
		page.Linef("Not shown: %s with no failure, pressure or cordon.", Count(len(fine), "Ready node"))
	}
}

func (r Nodes) status(s *diagnosis.NodeStatus) screen.Cell {
	switch {
	case !r.StatusRead:
		return screen.Cell{}
	case s == nil:
		return screen.Cell{Text: "Gone"}
	case !s.Ready:
		return screen.Cell{Text: strings.Join(append([]string{"NotReady"}, s.Pressure...), ","), Style: screen.Red}
	case len(s.Pressure) > 0:
		return screen.Cell{Text: "Ready," + strings.Join(s.Pressure, ","), Style: screen.Yellow}
	}
	return screen.Cell{Text: "Ready"}
}

func cordoned(s *diagnosis.NodeStatus, now time.Time) string {
	switch {
	case s == nil:
		return ""
	case !s.Cordoned:
		return "no"
	case s.CordonedSince.IsZero():
		return "yes"
	}
	return "for " + duration.HumanDuration(max(0, now.Sub(s.CordonedSince)))
}

// verdict answers whether it is one bad node.
func (r Nodes) verdict(now time.Time) string {
	span := config.FormatDuration(r.Span)
	blamed := slices.DeleteFunc(slices.Clone(r.All), func(n *diagnosis.Node) bool { return n.Blamed == 0 })
	current := slices.DeleteFunc(slices.Clone(blamed), func(n *diagnosis.Node) bool { return !n.Current(now) })
	switch {
	case len(r.All) == 0 || r.All[0].Failures == 0:
		return fmt.Sprintf("No revision %s has failures on a node in the last %s.", cluster.In(r.Namespace), span)
	case len(blamed) == 0:
		return "None of the causes is known to be a node's fault."
	case len(current) > 1:
		return fmt.Sprintf("It is not one node: %d nodes are to blame for failures.", len(current))
	case len(current) == 0 && len(blamed) > 1:
		return fmt.Sprintf("%d nodes were to blame for failures in the last %s. None is now.", len(blamed), span)
	case len(current) == 0:
		return fmt.Sprintf("%s was the only node to blame, for %s. The last was %s ago.",
			blamed[0].Name, Count(blamed[0].Blamed, "failure"), duration.HumanDuration(now.Sub(blamed[0].LastFailure)))
	}
	n, when := current[0], ""
	if len(blamed) > 1 {
		when = " now"
	}
	verdict := fmt.Sprintf("%s is the only node to blame%s, for %s.", n.Name, when, Count(n.Blamed, "failure"))
	if !r.StatusRead || n.CordonHelps(r.All) {
		verdict += " To keep new pods off it, run: kubectl cordon " + n.Name
	}
	return verdict
}

func (r Nodes) drawQuarantines(page *screen.Page) {
	rows := [][]screen.Cell{screen.Cells("NODE", "QUARANTINE", "SINCE", "UNTIL", "REJECTIONS", "RELAPSES", "CAUSE")}
	var examples []*diagnosis.Quarantine
	for _, n := range r.Items {
		q := n.Quarantine
		if q == nil {
			continue
		}
		rows = append(rows, append([]screen.Cell{{Text: q.Node}, quarantineCell(q)}, screen.Cells(
			Moment(q.StartedAt, page.Now), Moment(q.ExpiresAt, page.Now), fmt.Sprint(q.Rejections), fmt.Sprint(q.Relapses), string(q.Cause))...))
		if !slices.ContainsFunc(examples, func(other *diagnosis.Quarantine) bool { return other.State == q.State }) {
			examples = append(examples, q)
		}
	}
	if len(examples) > 0 {
		page.Table("", rows)
		page.Line()
	}
	for _, q := range examples {
		page.Linef("%s.", describeQuarantine(page, q))
	}
}

func quarantineCell(q *diagnosis.Quarantine) screen.Cell {
	switch {
	case q == nil:
		return screen.Cell{}
	case q.Tainted():
		return screen.Cell{Text: string(q.State), Style: screen.Red}
	}
	return screen.Cell{Text: string(q.State), Style: screen.Yellow}
}

// describeQuarantine is one sentence, with no full stop.
func describeQuarantine(page *screen.Page, q *diagnosis.Quarantine) string {
	switch q.State {
	case quarantine.StateQuarantined:
		return fmt.Sprintf("%s was taken out until %s, so new pods go to other nodes", q.Node, Moment(q.ExpiresAt, page.Now))
	case quarantine.StateOverdue:
		return fmt.Sprintf("%s was taken out, and its taint is overdue. Run %s release --force --node %s to lift it", q.Node, page.Program, q.Node)
	case quarantine.StateDryRun:
		return fmt.Sprintf("%s would be taken out until %s, but node quarantine is in dry-run", q.Node, Moment(q.ExpiresAt, page.Now))
	case quarantine.StateOverBudget:
		return q.Node + " was not taken out: more nodes reject pods than max-quarantined-nodes allows, so the nodes may not be the cause"
	default:
		return q.Node + " was not taken out: it is the last node that fits the pods"
	}
}
