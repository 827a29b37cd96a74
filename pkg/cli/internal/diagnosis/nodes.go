package diagnosis

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
)

// recent is how long a node stays suspect after its last failure, though the revision has recovered.
const recent = 30 * time.Minute

// Node is what is known against one node.
type Node struct {
	Name     string `json:"name"`
	Failures int64  `json:"failures"`
	// Revisions counts those with a failure on the node.
	Revisions   int          `json:"revisions"`
	Causes      []CauseCount `json:"causes"`
	LastFailure time.Time    `json:"lastFailure,omitzero"`
	ReadyPods   int          `json:"readyPods"`
	// Status is nil if the Node is gone or could not be read.
	Status     *NodeStatus `json:"status,omitempty"`
	Quarantine *Quarantine `json:"quarantine,omitempty"`

	// Blamed counts the failures for which the node itself is to blame.
	Blamed  int64 `json:"-"`
	current bool
}

// CauseCount is the number of failures of one cause.
type CauseCount struct {
	Cause guard.Cause `json:"cause"`
	Count int64       `json:"count"`
}

// NodeStatus is what a Node says of itself.
type NodeStatus struct {
	Ready bool `json:"ready"`
	// Pressure has the conditions that tell of trouble, such as DiskPressure.
	Pressure      []string   `json:"pressure"`
	Cordoned      bool       `json:"cordoned"`
	CordonedSince time.Time  `json:"cordonedSince,omitzero"`
	Labels        labels.Set `json:"-"`
	// Marks is what a quarantine has left on it.
	Marks quarantine.Node `json:"-"`
}

// troubles leaves out the conditions that add-ons set, for some of which True is good.
var troubles = []corev1.NodeConditionType{
	corev1.NodeDiskPressure, corev1.NodeMemoryPressure, corev1.NodePIDPressure, corev1.NodeNetworkUnavailable,
}

// StatusOf reads a Node.
func StatusOf(node *corev1.Node) NodeStatus {
	status := NodeStatus{Pressure: []string{}, Cordoned: node.Spec.Unschedulable, Labels: node.Labels, Marks: quarantine.Inspect(node)}
	for _, c := range node.Status.Conditions {
		switch {
		case c.Status != corev1.ConditionTrue:
		case c.Type == corev1.NodeReady:
			status.Ready = true
		case slices.Contains(troubles, c.Type):
			status.Pressure = append(status.Pressure, string(c.Type))
		}
	}
	// A cordon has no date, but the taint that follows it does.
	for _, taint := range node.Spec.Taints {
		if status.Cordoned && taint.Key == corev1.TaintNodeUnschedulable && taint.TimeAdded != nil {
			status.CordonedSince = taint.TimeAdded.UTC()
		}
	}
	return status
}

// Nodes lists the nodes that exist or have failures, the most failures first. The failures are those
// of the histories since a time.
func Nodes(revisions []Revision, statuses map[string]NodeStatus, since time.Time) []*Node {
	byName := map[string]*Node{}
	node := func(name string) *Node {
		if byName[name] == nil {
			byName[name] = &Node{Name: name, Causes: []CauseCount{}}
		}
		return byName[name]
	}
	for name, status := range statuses {
		node(name).Status = &status
	}
	for i := range revisions {
		failedOn := sets.New[string]()
		for _, t := range revisions[i].FailuresSince(since) {
			node(t.Node).add(t)
			failedOn.Insert(t.Node)
		}
		for name := range failedOn {
			node(name).Revisions++
		}
		for _, name := range BlamedNodes(revisions[i].Causes) {
			node(name).current = true
		}
	}
	delete(byName, "")
	return slices.SortedFunc(maps.Values(byName), func(a, b *Node) int {
		return cmp.Or(cmp.Compare(b.Failures, a.Failures), cmp.Compare(a.Name, b.Name))
	})
}

func (n *Node) add(t guard.Tally) {
	n.Failures += int64(t.Count)
	if failure.BlameOf(t) == failure.BlameNode {
		n.Blamed += int64(t.Count)
	}
	if t.Last.After(n.LastFailure) {
		n.LastFailure = t.Last.UTC().Truncate(time.Second)
	}
	i := slices.IndexFunc(n.Causes, func(c CauseCount) bool { return c.Cause == t.Cause })
	if i < 0 {
		i, n.Causes = len(n.Causes), append(n.Causes, CauseCount{Cause: t.Cause})
	}
	n.Causes[i].Count += int64(t.Count)
	slices.SortFunc(n.Causes, func(a, b CauseCount) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Cause, b.Cause)) })
}

// Troubled reports whether the node has failures, a quarantine or trouble of its own.
func (n *Node) Troubled() bool {
	s := n.Status
	return n.Failures > 0 || n.Quarantine != nil || s != nil && (!s.Ready || s.Cordoned || len(s.Pressure) > 0)
}

// Current reports whether the node is to blame for a failure that still counts, or for a recent one.
func (n *Node) Current(now time.Time) bool {
	return n.Blamed > 0 && (n.current || now.Sub(n.LastFailure) < recent)
}

// CordonHelps reports whether the node still gets new pods that have somewhere else to go.
func (n *Node) CordonHelps(all []*Node) bool {
	if n.Status == nil || n.Status.Cordoned || n.Quarantine.Tainted() || n.Quarantine != nil && n.Quarantine.State == quarantine.StateLastFit {
		return false
	}
	// The pods tolerate this node's taints, and may tolerate no others.
	repels := func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule &&
			!slices.ContainsFunc(n.Status.Marks.Taints, func(own corev1.Taint) bool { return own.MatchTaint(&taint) })
	}
	return slices.ContainsFunc(all, func(other *Node) bool {
		return other != n && other.Status != nil && other.Status.Marks.Open && !slices.ContainsFunc(other.Status.Marks.Taints, repels)
	})
}
