package cluster

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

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

// LiftAll takes the guard's taint and record off every node.
func (c *Client) LiftAll(ctx context.Context, options ReleaseOptions) ([]NodeOutcome, error) {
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
	inParallel(len(marked), func(i int) { outcomes[i] = c.lift(ctx, marked[i].Name, marked[i], options) })
	return outcomes, nil
}

// Lift takes the guard's taint and record off one node. It needs no controller.
func (c *Client) Lift(ctx context.Context, name string, options ReleaseOptions) NodeOutcome {
	return c.lift(ctx, name, nil, options)
}

// lift reads the node unless it is given.
func (c *Client) lift(ctx context.Context, name string, node *corev1.Node, options ReleaseOptions) NodeOutcome {
	ctx, cancel := context.WithTimeout(ctx, options.Timeout)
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
		if options.DryRun {
			return nil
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
