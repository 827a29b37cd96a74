package pacing

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Steer returns a copy of an affinity that also rules out some nodes. It only appends, which is the
// one change to its terms that Kubernetes allows a gated pod.
func Steer(affinity *corev1.Affinity, nodes []string) *corev1.Affinity {
	steered := affinity.DeepCopy()
	if len(nodes) == 0 {
		return steered
	}
	terms := requiredTerms(steered)
	for i := range terms {
		// An empty term matches no node. With a requirement it would match nearly all.
		if len(terms[i].MatchExpressions)+len(terms[i].MatchFields) > 0 {
			terms[i] = avoiding(terms[i], nodes)
		}
	}
	if len(terms) > 0 {
		return steered
	}

	if steered == nil {
		steered = &corev1.Affinity{}
	}
	if steered.NodeAffinity == nil {
		steered.NodeAffinity = &corev1.NodeAffinity{}
	}
	steered.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{avoiding(corev1.NodeSelectorTerm{}, nodes)},
	}
	return steered
}

// Avoided returns the nodes that an affinity rules out by name in any term, sorted. It cannot tell
// those that Steer added from those that the pod's owner wrote in the same way.
func Avoided(affinity *corev1.Affinity) []string {
	var nodes []string
	for _, term := range requiredTerms(affinity) {
		nodes = append(nodes, avoidedBy(term)...)
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

func requiredTerms(affinity *corev1.Affinity) []corev1.NodeSelectorTerm {
	if affinity == nil || affinity.NodeAffinity == nil || affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return nil
	}
	return affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
}

// avoiding adds a requirement for each node, since one on a field takes only one value.
func avoiding(term corev1.NodeSelectorTerm, nodes []string) corev1.NodeSelectorTerm {
	for _, node := range nodes {
		if !slices.Contains(avoidedBy(term), node) {
			term.MatchFields = append(term.MatchFields, corev1.NodeSelectorRequirement{
				Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpNotIn, Values: []string{node},
			})
		}
	}
	return term
}

func avoidedBy(term corev1.NodeSelectorTerm) []string {
	var nodes []string
	for _, field := range term.MatchFields {
		if field.Key == metav1.ObjectNameField && field.Operator == corev1.NodeSelectorOpNotIn {
			nodes = append(nodes, field.Values...)
		}
	}
	return nodes
}
