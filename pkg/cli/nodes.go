package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/history"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
)

type nodesReport struct {
	Items []diagnosis.Node `json:"items"`

	plugin, namespace string
	// statuses is nil if Nodes could not be read.
	statuses map[string]diagnosis.NodeStatus
	now      time.Time
	since    period
}

type nodesOptions struct {
	*env
	output     *output
	everywhere bool
	since      *period
}

func newNodesCommand(e *env) *cobra.Command {
	o := &nodesOptions{env: e}
	cmd := &cobra.Command{
		Use:   "nodes",
		Short: "Count failures by node, to find a bad one",
		Long: "List the nodes on which revisions' pods fail, and those that are quarantined, under pressure, not Ready or cordoned.\n\n" +
			"It counts the revisions of all namespaces, unless -n names one. It reads their history,\n" +
			"so a node keeps its failures after a cordon, and after the revisions have recovered.",
		Example: e.examples(
			"Is it one bad node?", "nodes",
			"Which nodes have failed pods just now?", "nodes --since 10m",
			"Count one namespace's failures only", "nodes -n serving"),
	}
	o.output, o.since = e.addOutputFlags(cmd), sinceFlag(cmd, history.Span)
	addAllNamespacesFlag(cmd, &o.everywhere)
	return e.bind(cmd, o)
}

func (*nodesOptions) Validate([]string) error { return nil }

func (o *nodesOptions) Run(ctx context.Context, _ []string) error {
	selection, err := o.selectAll(ctx, o.everywhere || *o.kube.Namespace == "")
	if err != nil {
		return err
	}
	overview, err := o.client.Overview(ctx, o.client.Guard(ctx, selection.Namespace), selection)
	if err != nil {
		return err
	}
	statuses := o.client.Nodes(ctx)
	var marks []quarantine.Node
	for _, status := range statuses {
		marks = append(marks, status.Marks)
	}
	now, span := o.client.Now(), o.kept(*o.since)
	nodes := diagnosis.Nodes(overview.Revisions, statuses, o.client.Quarantines(ctx, marks), o.client.ReadyPods(ctx, selection.Namespace), span.before(now))
	return o.output.print(nodesReport{nodes, o.name, selection.Namespace, statuses, now, span})
}

func (r nodesReport) Draw(page *screen.Page) {
	if len(r.Items) > 0 {
		rows := [][]screen.Cell{screen.Cells("NODE", "STATUS", "CORDONED", "READY PODS", "FAILURES", "REVISIONS", "LAST", "CAUSES")}
		for _, n := range r.Items {
			var causes []string
			for _, c := range n.Causes {
				causes = append(causes, fmt.Sprintf("%d %s", c.Count, c.Cause))
			}
			rows = append(rows, append([]screen.Cell{{Text: n.Name}, r.status(n.Status)}, screen.Cells(
				r.cordoned(n.Status), strconv.Itoa(n.ReadyPods), strconv.FormatInt(n.Failures, 10), strconv.Itoa(n.Revisions),
				view.Moment(n.LastFailure, r.now), strings.Join(causes, ", "))...))
		}
		page.Table("", rows)
		page.Line()
	}
	r.drawQuarantines(page)
	page.Linef("%s", r.verdict())

	fine := len(r.statuses)
	for _, n := range r.Items {
		if n.Status != nil {
			fine--
		}
	}
	if fine > 0 {
		page.Linef("Not shown: %s with no failure, pressure or cordon.", view.Count(fine, "Ready node"))
	}
}

func (r nodesReport) status(s *diagnosis.NodeStatus) screen.Cell {
	switch {
	case r.statuses == nil:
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

func (r nodesReport) cordoned(s *diagnosis.NodeStatus) string {
	switch {
	case s == nil:
		return ""
	case !s.Cordoned:
		return "no"
	case s.CordonedSince.IsZero():
		return "yes"
	}
	return "for " + duration.HumanDuration(max(0, r.now.Sub(s.CordonedSince)))
}

// verdict answers whether it is one bad node.
func (r nodesReport) verdict() string {
	blamed := slices.DeleteFunc(slices.Clone(r.Items), func(n diagnosis.Node) bool { return n.Blamed() == 0 })
	current := slices.DeleteFunc(slices.Clone(blamed), func(n diagnosis.Node) bool { return !n.Current(r.now) })
	switch {
	case len(r.Items) == 0 || r.Items[0].Failures == 0:
		return fmt.Sprintf("No revision %s has failures on a node in the last %s.", cluster.In(r.namespace), r.since)
	case len(blamed) == 0:
		return "None of these causes is known to be a node's fault."
	case len(current) > 1:
		return fmt.Sprintf("It is not one node: %d nodes are to blame for failures.", len(current))
	case len(current) == 0 && len(blamed) > 1:
		return fmt.Sprintf("%d nodes were to blame for failures in the last %s. None is now.", len(blamed), r.since)
	case len(current) == 0:
		return fmt.Sprintf("%s was the only node to blame, for %s. The last was %s ago.",
			blamed[0].Name, view.Count(blamed[0].Blamed(), "failure"), duration.HumanDuration(r.now.Sub(blamed[0].LastFailure)))
	}
	n, when := current[0], ""
	if len(blamed) > 1 {
		when = " now"
	}
	verdict := fmt.Sprintf("%s is the only node to blame%s, for %s.", n.Name, when, view.Count(n.Blamed(), "failure"))
	if r.statuses == nil || r.cordonHelps(n) {
		verdict += " To keep new pods off it, run: kubectl cordon " + n.Name
	}
	return verdict
}

// cordonHelps reports whether a node still gets new pods that have somewhere else to go.
func (r nodesReport) cordonHelps(n diagnosis.Node) bool {
	if n.Status == nil || n.Status.Cordoned || n.Quarantine.Tainted() || n.Quarantine != nil && n.Quarantine.State == quarantine.StateLastFit {
		return false
	}
	// The pods tolerate this node's taints, and may tolerate no others.
	repels := func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule &&
			!slices.ContainsFunc(n.Status.Marks.Taints, func(own corev1.Taint) bool { return own.MatchTaint(&taint) })
	}
	for name, other := range r.statuses {
		if name != n.Name && other.Marks.Open && !slices.ContainsFunc(other.Marks.Taints, repels) {
			return true
		}
	}
	return false
}
