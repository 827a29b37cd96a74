package watch

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
)

// nodePageSize is small because a page of whole Nodes, with their lists of images, would otherwise
// take more memory than thousands of trimmed ones.
const nodePageSize = 50

type nodeClient struct {
	client[*corev1.NodeList]
}

func (c nodeClient) List(ctx context.Context, options metav1.ListOptions) (*corev1.NodeList, error) {
	options.Limit = nodePageSize
	return c.client.List(ctx, options)
}

// Node is what the cache keeps of a node. A heartbeat changes nothing in it but ResourceVersion.
type Node struct {
	Name            string
	UID             types.UID
	ResourceVersion string
	Cordoned, Ready bool
	Taints          []corev1.Taint
	// UnderPressure is true while the node is short of disk, memory or process IDs.
	UnderPressure bool
	Quarantine    quarantine.Node
}

// GetObjectMeta gives the cache its key.
func (n *Node) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Name: n.Name, UID: n.UID, ResourceVersion: n.ResourceVersion}
}

// GetObjectKind implements runtime.Object.
func (*Node) GetObjectKind() schema.ObjectKind {
	return schema.EmptyObjectKind
}

// DeepCopyObject implements runtime.Object.
func (n *Node) DeepCopyObject() runtime.Object {
	clone := *n
	clone.Taints = slices.Clone(n.Taints)
	return &clone
}

// FindNode returns a node from the cache, or nil.
func FindNode(nodes cache.SharedIndexInformer, name string) *Node {
	// An in-memory store never fails.
	item, _, _ := nodes.GetStore().GetByKey(name)
	node, _ := item.(*Node)
	return node
}

// AllNodes returns the nodes in the cache.
func AllNodes(nodes cache.SharedIndexInformer) []*Node {
	return nodesAmong(nodes.GetStore().List())
}

// LiveNodes reads the nodes from the API server, for a decision that no lag of the cache may affect.
func LiveNodes(ctx context.Context, kube kubernetes.Interface) ([]*Node, error) {
	list, err := listTrimmed(ctx, nodeClient{kube.CoreV1().Nodes()}, "", trimNode)
	if err != nil {
		return nil, err
	}
	items, err := meta.ExtractList(list)
	return nodesAmong(items), err
}

func nodesAmong[Item any](items []Item) []*Node {
	nodes := make([]*Node, 0, len(items))
	for _, item := range items {
		if node, ok := any(item).(*Node); ok {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

func trimNode(node *corev1.Node) *Node {
	return &Node{
		Name: node.Name, UID: node.UID, ResourceVersion: node.ResourceVersion,
		Cordoned: node.Spec.Unschedulable, Taints: node.Spec.Taints, Quarantine: quarantine.Inspect(node),
		Ready: slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}),
		UnderPressure: slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			pressure := c.Type == corev1.NodeDiskPressure || c.Type == corev1.NodeMemoryPressure || c.Type == corev1.NodePIDPressure
			return pressure && c.Status == corev1.ConditionTrue
		}),
	}
}
