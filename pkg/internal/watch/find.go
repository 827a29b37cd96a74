package watch

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
)

// Node is what the cache keeps of a node.
type Node = quarantine.Node

// Find returns an object from an informer's cache, or nil.
func Find[T runtime.Object](informer cache.SharedIndexInformer, namespace, name string) T {
	// An in-memory store never fails.
	item, _, _ := informer.GetStore().GetByKey(cache.NewObjectName(namespace, name).String())
	if d, ok := item.(*deployment); ok {
		item = d.expand()
	}
	object, _ := item.(T)
	return object
}

// FindNamespace returns a namespace from the cache, or nil.
func FindNamespace(namespaces cache.SharedIndexInformer, name string) *corev1.Namespace {
	return Find[*corev1.Namespace](namespaces, "", name)
}

// FindNode returns a node from the cache, or nil.
func FindNode(nodes cache.SharedIndexInformer, name string) *Node {
	return Find[*Node](nodes, "", name)
}

// AllNodes returns the nodes in the cache.
func AllNodes(nodes cache.SharedIndexInformer) []*Node { return asNodes(nodes.GetStore().List()) }

// CordonedNodes names the cordoned nodes in the cache.
func CordonedNodes(nodes cache.SharedIndexInformer) (names []string) {
	for _, node := range AllNodes(nodes) {
		if node.Cordoned {
			names = append(names, node.Name)
		}
	}
	return names
}

func asNodes[Item any](items []Item) []*Node {
	nodes := make([]*Node, len(items))
	for i, item := range items {
		nodes[i] = any(item).(*Node)
	}
	return nodes
}

const byConfiguration = "configuration"

// RevisionIndexers are those that Siblings needs.
var RevisionIndexers = cache.Indexers{byConfiguration: func(item any) ([]string, error) {
	if rev, ok := item.(*servingv1.Revision); ok && rev.Labels[serving.ConfigurationLabelKey] != "" {
		return []string{rev.Namespace + "/" + rev.Labels[serving.ConfigurationLabelKey]}, nil
	}
	return nil, nil
}}

// Siblings returns the other revisions of a revision's Configuration.
func Siblings(revisions cache.Indexer, rev *servingv1.Revision) []*servingv1.Revision {
	all := RevisionsOf(revisions, rev.Namespace, rev.Labels[serving.ConfigurationLabelKey])
	return slices.DeleteFunc(all, func(other *servingv1.Revision) bool { return other.Name == rev.Name })
}

// RevisionsOf returns those of a Configuration that are not being deleted.
func RevisionsOf(revisions cache.Indexer, namespace, configuration string) (all []*servingv1.Revision) {
	// This fails only for an index that does not exist.
	items, _ := revisions.ByIndex(byConfiguration, namespace+"/"+configuration)
	for _, item := range items {
		if rev, ok := item.(*servingv1.Revision); ok && rev.DeletionTimestamp == nil {
			all = append(all, rev)
		}
	}
	return all
}
