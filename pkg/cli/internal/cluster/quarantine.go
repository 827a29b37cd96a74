package cluster

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
)

// The results that only a node can have.
const (
	Lifted         Result = "lifted"
	NotQuarantined Result = "not-quarantined"
)

// NodeOutcome is the result for one node.
type NodeOutcome struct {
	Name   string `json:"name"`
	Result Result `json:"result"`
	Error  string `json:"error,omitempty"`
}

// Quarantines tells what the guard has done about each of these nodes, by name.
func (c *Client) Quarantines(ctx context.Context, nodes []quarantine.Node) map[string]*diagnosis.Quarantine {
	if len(nodes) == 0 {
		return nil
	}
	// Kubernetes keeps the Events of a Node in the namespace default.
	latest := map[types.UID]*corev1.Event{}
	err := c.eachEvent(ctx, metav1.NamespaceDefault, fields.Set{"source": guard.Component, "involvedObject.kind": "Node"}, func(e *corev1.Event) {
		step, before := quarantine.Step(e.Reason), latest[e.InvolvedObject.UID]
		// A timestamp is in seconds, but a name ends in the nanosecond at which the Event was made.
		newer := before == nil || cmp.Or(e.LastTimestamp.Compare(before.LastTimestamp.Time), cmp.Compare(e.Name, before.Name)) > 0
		if newer && (step.State() != "" || step == quarantine.Lifted || step == quarantine.WouldLift) {
			latest[e.InvolvedObject.UID] = e
		}
	})
	c.without(err, "list Events "+In(metav1.NamespaceDefault), "the nodes that would be quarantined, or were spared, are left out")

	all := map[string]*diagnosis.Quarantine{}
	for i := range nodes {
		if q := diagnosis.QuarantineOf(&nodes[i], latest[nodes[i].UID], c.Now()); q != nil {
			all[nodes[i].Name] = q
		}
	}
	return all
}

// NamedNodes reads some nodes. Most tenants may not, and get no warning of that.
func (c *Client) NamedNodes(ctx context.Context, names []string) (nodes []quarantine.Node) {
	for _, name := range names {
		switch node, err := c.Kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}); {
		case err == nil:
			nodes = append(nodes, quarantine.Inspect(node))
		case apierrs.IsForbidden(err):
			return nodes
		case !apierrs.IsNotFound(err):
			c.without(err, "read Node "+name, "its quarantine is left out")
			return nodes
		}
	}
	return nodes
}

// LiftAll takes the guard's taint and record off every node.
func (c *Client) LiftAll(ctx context.Context, timeout time.Duration) ([]NodeOutcome, error) {
	var marked []*corev1.Node
	err := each(ctx, c.Kube.CoreV1().Nodes().List, metav1.ListOptions{}, func(node *corev1.Node) {
		if inspected := quarantine.Inspect(node); inspected.Marked() {
			marked = append(marked, node)
		}
	})
	if apierrs.IsForbidden(err) {
		c.without(err, "list Nodes", "no quarantine is lifted")
	} else if err != nil {
		return nil, failed("list Nodes", err)
	}
	outcomes := make([]NodeOutcome, len(marked))
	inParallel(len(marked), func(i int) { outcomes[i] = c.lift(ctx, marked[i].Name, marked[i], timeout) })
	return outcomes, nil
}

// Lift takes the guard's taint and record off one node. It needs no controller.
func (c *Client) Lift(ctx context.Context, name string, timeout time.Duration) NodeOutcome {
	return c.lift(ctx, name, nil, timeout)
}

// lift reads the node unless it is given.
func (c *Client) lift(ctx context.Context, name string, node *corev1.Node, timeout time.Duration) NodeOutcome {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	outcome := NodeOutcome{Name: name, Result: NotQuarantined}
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() (err error) {
		defer func() { node = nil }()
		if node == nil {
			if node, err = c.findNode(ctx, name); err != nil {
				return err
			}
		}
		inspected := quarantine.Inspect(node)
		if !inspected.Marked() {
			return nil
		}
		if outcome.Result = Cleaned; inspected.Tainted() {
			outcome.Result = Lifted
		}
		patch, err := inspected.Patch(nil)
		if err == nil {
			_, err = c.Kube.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
		}
		if err != nil {
			return failed("patch Node "+name, err)
		}
		return nil
	})
	if apierrs.IsNotFound(err) {
		outcome.Result = Deleted
	} else if err != nil {
		outcome.Result, outcome.Error = Failed, err.Error()
	}
	return outcome
}

// findNode lists, since the uninstall hook has the guard's rights, and those do not include get.
func (c *Client) findNode(ctx context.Context, name string) (*corev1.Node, error) {
	list, err := c.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{FieldSelector: named(name)})
	if err != nil {
		return nil, failed("list Nodes", err)
	}
	if i := slices.IndexFunc(list.Items, func(node corev1.Node) bool { return node.Name == name }); i >= 0 {
		return &list.Items[i], nil
	}
	return nil, apierrs.NewNotFound(corev1.Resource("nodes"), name)
}
