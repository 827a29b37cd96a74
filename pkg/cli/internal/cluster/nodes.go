package cluster

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
)

// maxNodesRead bounds the requests for quarantines, however many nodes are to blame.
const maxNodesRead = 20

// Nodes reads the status of each node, by name. It returns nil if they cannot be read.
func (c *Client) Nodes(ctx context.Context) map[string]diagnosis.NodeStatus {
	statuses := map[string]diagnosis.NodeStatus{}
	err := each(ctx, c.Kube.CoreV1().Nodes().List, metav1.ListOptions{}, func(node *corev1.Node) {
		statuses[node.Name] = diagnosis.StatusOf(node)
	})
	if c.without(err, "list Nodes", "their pressure conditions and cordons are left out"); err != nil {
		return nil
	}
	return statuses
}

// ReadyPods counts those of revisions, by node.
func (c *Client) ReadyPods(ctx context.Context, namespace string) map[string]int {
	counts := map[string]int{}
	err := each(ctx, c.Kube.CoreV1().Pods(namespace).List, metav1.ListOptions{LabelSelector: serving.RevisionUID}, func(pod *corev1.Pod) {
		if p := failure.Inspect(pod); p.Ready && !p.Deleting && ledger.Counts(pod) {
			counts[p.Node]++
		}
	})
	c.without(err, "list pods "+In(namespace), "the Ready pods are left out")
	return counts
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

// AddQuarantines tells each revision what became of the nodes that are to blame for its failures.
func (c *Client) AddQuarantines(ctx context.Context, revisions []diagnosis.Revision) {
	blamed := make([][]string, len(revisions))
	for i := range revisions {
		blamed[i] = diagnosis.BlamedNodes(slices.Concat(revisions[i].Causes, revisions[i].Uncounted()))
	}
	names := sets.List(sets.New(slices.Concat(blamed...)...))
	quarantines := c.Quarantines(ctx, c.namedNodes(ctx, names[:min(len(names), maxNodesRead)]))
	for i := range revisions {
		for _, name := range blamed[i] {
			if q := quarantines[name]; q != nil {
				revisions[i].Quarantines = append(revisions[i].Quarantines, q)
			}
		}
	}
}

// namedNodes gives no warning to one who may not read them, as most tenants may not.
func (c *Client) namedNodes(ctx context.Context, names []string) (nodes []quarantine.Node) {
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
