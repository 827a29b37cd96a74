// Package pacing has the changes that steer a pod away from nodes, or make it wait. It is pure, and
// knows nothing of Knative.
package pacing

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// Treatment is what to do with a new pod. The zero value leaves it alone.
type Treatment struct {
	// Gate makes the pod wait. It is then steered when its gate opens, and Avoid is not used.
	Gate bool
	// Avoid names the nodes that the pod must not go to.
	Avoid []string
}

// Gated reports whether a pod has the guard's scheduling gate.
func Gated(pod *corev1.Pod) bool {
	return slices.Contains(pod.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: guard.SchedulingGate})
}
