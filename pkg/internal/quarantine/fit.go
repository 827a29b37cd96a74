package quarantine

import (
	"maps"
	"slices"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// Needs is what a pod asks of any node that is to run it. One is kept for each revision, so it is
// interned like an offer.
type Needs struct {
	selector    []unique.Handle[label]
	affinity    *corev1.Affinity
	tolerations []unique.Handle[corev1.Toleration]
	requests    []amount
}

// offer is what a node has for pods. Thousands of nodes repeat the same few labels and resources, so
// those are interned, and kept in slices since a map costs several times as much.
type offer struct {
	labels      []unique.Handle[label]
	allocatable []amount
	// hostname is the one label that every node has and none shares. Interning it would triple its cost.
	hostname string
}

type label struct {
	key, value string
}

type amount struct {
	resource unique.Handle[corev1.ResourceName]
	quantity float64
}

// anyPod fits every open node.
var anyPod = &Needs{tolerations: []unique.Handle[corev1.Toleration]{unique.Make(corev1.Toleration{Operator: corev1.TolerationOpExists})}}

// NeedsOf returns the needs of a pod that waits for the scheduler, and nil for one that has a node.
func NeedsOf(pod *corev1.Pod) *Needs {
	if pod.Spec.NodeName != "" {
		return nil
	}
	needs := &Needs{requests: amounts(resource.PodRequests(pod, resource.PodResourcesOptions{}))}
	for _, key := range slices.Sorted(maps.Keys(pod.Spec.NodeSelector)) {
		needs.selector = append(needs.selector, unique.Make(label{key, pod.Spec.NodeSelector[key]}))
	}
	for _, toleration := range pod.Spec.Tolerations {
		// The scheduler ignores it, and as a pointer it would make each toleration differ.
		toleration.TolerationSeconds = nil
		needs.tolerations = append(needs.tolerations, unique.Make(toleration))
	}
	if affinity := pod.Spec.Affinity; affinity != nil {
		needs.affinity = &corev1.Affinity{NodeAffinity: affinity.NodeAffinity}
	}
	return needs
}

func offerOf(node *corev1.Node) offer {
	labels := make([]unique.Handle[label], 0, len(node.Labels))
	for _, key := range slices.Sorted(maps.Keys(node.Labels)) {
		if key != corev1.LabelHostname {
			labels = append(labels, unique.Make(label{key, node.Labels[key]}))
		}
	}
	return offer{labels, amounts(node.Status.Allocatable), node.Labels[corev1.LabelHostname]}
}

func amounts(list corev1.ResourceList) []amount {
	all := make([]amount, 0, len(list))
	for _, name := range slices.Sorted(maps.Keys(list)) {
		if quantity := list[name]; !quantity.IsZero() {
			all = append(all, amount{unique.Make(name), quantity.AsApproximateFloat64()})
		}
	}
	return all
}

func (needs *Needs) tolerates(taint corev1.Taint) bool {
	return slices.ContainsFunc(needs.tolerations, func(h unique.Handle[corev1.Toleration]) bool {
		toleration := h.Value()
		return toleration.ToleratesTaint(&taint)
	})
}

// FitsNow is fits for a node as it stands, with its quarantine if it has one.
func (needs *Needs) FitsNow(n *Node) bool {
	return !n.Tainted() && needs.fits(n)
}

// fits reports whether the scheduler could put such a pod on the node, if the node were empty and
// not quarantined.
func (needs *Needs) fits(n *Node) bool {
	if !n.Open {
		return false
	}
	for _, want := range needs.requests {
		if !slices.ContainsFunc(n.offer.allocatable, func(has amount) bool { return has.resource == want.resource && has.quantity >= want.quantity }) {
			return false
		}
	}
	if slices.ContainsFunc(n.Taints, func(t corev1.Taint) bool {
		return t.Effect != corev1.TaintEffectPreferNoSchedule && !isOurs(t) && !needs.tolerates(t)
	}) {
		return false
	}
	node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: labelMap(n.offer.labels)}}
	node.Labels[corev1.LabelHostname] = n.offer.hostname
	// As in the scheduler, a term that cannot be parsed matches nothing.
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: corev1.PodSpec{NodeSelector: labelMap(needs.selector), Affinity: needs.affinity}}).Match(&node)
	return matches
}

func labelMap(labels []unique.Handle[label]) map[string]string {
	all := make(map[string]string, len(labels))
	for _, l := range labels {
		all[l.Value().key] = l.Value().value
	}
	return all
}
