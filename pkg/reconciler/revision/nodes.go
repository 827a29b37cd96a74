package revision

import (
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

// nodeChangeLife bounds what is kept about nodes that come and go. A retry follows news at once.
const nodeChangeLife = time.Hour

// nodeChanges handles the Node informer. It notes when a node last changed in a way that could end a
// storm there: it was cordoned, tainted, deleted or relieved of its pressure, or it admitted a pod.
type nodeChanges struct {
	now     func() time.Time
	started time.Time
	nodes   cache.SharedIndexInformer
	notify  func(node string)

	mu                sync.Mutex
	changed, admitted map[string]time.Time
}

// OnAdd takes a cordon that is found at start for news, since no guard may have seen it.
func (n *nodeChanges) OnAdd(item any, _ bool) {
	if node, ok := item.(*watch.Node); ok && node.Cordoned {
		n.note(n.changed, node.Name)
	}
}

func (n *nodeChanges) OnUpdate(oldItem, item any) {
	old, _ := oldItem.(*watch.Node)
	node, _ := item.(*watch.Node)
	tainted := slices.ContainsFunc(node.Taints, func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !slices.ContainsFunc(old.Taints, func(had corev1.Taint) bool { return had.MatchTaint(&taint) })
	})
	if tainted || node.Cordoned && !old.Cordoned || old.UnderPressure && !node.UnderPressure || node.UID != old.UID {
		n.note(n.changed, node.Name)
	}
}

func (n *nodeChanges) OnDelete(item any) {
	if name, err := cache.DeletionHandlingMetaNamespaceKeyFunc(item); err == nil {
		n.note(n.changed, name)
	}
}

func (n *nodeChanges) note(news map[string]time.Time, name string) {
	now := n.now()
	n.mu.Lock()
	if _, known := news[name]; !known {
		maps.DeleteFunc(news, func(_ string, at time.Time) bool { return now.Sub(at) > nodeChangeLife })
	}
	news[name] = now
	n.mu.Unlock()
	n.notify(name)
}

// about returns the news of the nodes in some tallies. One that is missing went before the start.
func (n *nodeChanges) about(tallies []guard.Tally) policy.Nodes {
	n.mu.Lock()
	defer n.mu.Unlock()
	news := policy.Nodes{Changed: map[string]time.Time{}, Admitted: map[string]time.Time{}}
	for _, t := range tallies {
		at, known := n.changed[t.Node]
		if !known && t.Node != "" && watch.FindNode(n.nodes, t.Node) == nil {
			at = n.started
		}
		news.Changed[t.Node], news.Admitted[t.Node] = at, n.admitted[t.Node]
	}
	return news
}
