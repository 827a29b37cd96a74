package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/history"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
)

type nodesOptions struct {
	*env
	// The labels are those of nodes.
	selection
	output *output
	since  time.Duration
}

func newNodesCommand(e *env) *cobra.Command {
	o := &nodesOptions{env: e, since: history.Span}
	cmd := &cobra.Command{
		Use:   "nodes [NODE...]",
		Short: "Count failures by node, to find a bad one",
		Long: "List the nodes on which revisions' pods fail, and those that are quarantined, under pressure, not Ready or cordoned.\n" +
			"A node that is named is listed even if nothing is wrong with it.\n\n" +
			"It counts the revisions of all namespaces, unless -n names one. It reads their history,\n" +
			"so a node keeps its failures after a cordon, and after the revisions have recovered.",
		Example: e.examples(
			"Is it one bad node?", "nodes",
			"Has this node failed pods just now?", "nodes node-7 --since 10m",
			"Count one namespace's failures in one pool of nodes", "nodes -n serving -l pool=gpu"),
		Args:              cobra.ArbitraryArgs,
		ValidArgsFunction: e.completer(nodeNames),
	}
	o.output = e.addOutputFlags(cmd, formatWide, formatName)
	addAllNamespacesFlag(cmd, &o.everywhere)
	o.addSelectorFlag(cmd, "nodes")
	addSinceFlag(cmd, &o.since)
	return e.bind(cmd, o)
}

// Validate lets -A go with names, since a node has no namespace.
func (o *nodesOptions) Validate(names []string) error {
	return (&selection{labels: o.labels}).Validate(names)
}

func (o *nodesOptions) Run(ctx context.Context, names []string) error {
	namespace, err := o.open()
	if err != nil {
		return err
	}
	r, err := o.read(ctx, cluster.Query{Namespace: namespace, Everywhere: o.everywhere || *o.kube.Namespace == "", Deleted: true})
	if err != nil {
		return err
	}
	statuses, span := o.client.Nodes(ctx), o.kept(o.since)
	if statuses == nil && o.labels != nil {
		return errors.New("-l needs the labels of the Nodes, which could not be listed")
	}
	var marks []quarantine.Node
	for _, status := range statuses {
		marks = append(marks, status.Marks)
	}
	quarantines, readyPods := o.client.Quarantines(ctx, marks), o.client.ReadyPods(ctx, r.Namespace)
	result := view.Nodes{Namespace: r.Namespace, Span: span, StatusRead: statuses != nil, All: diagnosis.Nodes(r.Revisions, statuses, o.now().Add(-span))}
	for _, n := range result.All {
		n.Quarantine, n.ReadyPods = quarantines[n.Name], readyPods[n.Name]
	}
	if result.Items, err = o.choose(result, names); err != nil {
		return err
	}
	return o.output.print(result)
}

// choose returns the nodes that are named, or else those in trouble.
func (o *nodesOptions) choose(nodes view.Nodes, names []string) ([]*diagnosis.Node, error) {
	chosen := []*diagnosis.Node{}
	for _, name := range names {
		name = nodeName(name)
		switch i := slices.IndexFunc(nodes.All, func(n *diagnosis.Node) bool { return n.Name == name }); {
		case i >= 0:
			chosen = append(chosen, nodes.All[i])
		case nodes.StatusRead:
			return nil, fmt.Errorf("there is no node named %q, and no failure is recorded on one", name)
		default:
			return nil, fmt.Errorf("no failure is recorded on a node named %q", name)
		}
	}
	for _, n := range nodes.All {
		if len(names) == 0 && n.Troubled() && (o.labels == nil || n.Status != nil && o.labels.Matches(n.Status.Labels)) {
			chosen = append(chosen, n)
		}
	}
	return chosen, nil
}
