package rig

import (
	"crypto/rand"

	corev1 "k8s.io/api/core/v1"
)

// Reboot restarts the node with no warning, too quickly for Kubernetes to evict its pods. The kubelet
// then admits each of them again, with this fault. After Healthy, a pod's containers show one more
// restart and no last state. A rejection such as OutOfCPU ends a pod that had run. It does not wait
// for the effect.
func (n *Node) Reboot(then Fault) {
	n.s.t.Helper()
	pods := n.LivePods()
	n.SetCondition(corev1.NodeReady, corev1.ConditionFalse)
	n.updateStatus(func(node *corev1.Node) {
		node.Status.NodeInfo.BootID = rand.Text()
		setNodeCondition(node, corev1.NodeReady, corev1.ConditionTrue)
	})
	if len(pods) > 0 {
		n.s.strike(n.scope(), func(p *simulatedPod) bool {
			p.loseContainers()
			return then(p) && p.start()
		}, pods)
	}
}

// loseContainers leaves no trace of how the containers ended, as a runtime that keeps its state in memory does.
func (p *simulatedPod) loseContainers() {
	p.serving.Store(false)
	for i := range p.status.ContainerStatuses {
		if c := &p.status.ContainerStatuses[i]; c.ContainerID != "" {
			c.RestartCount++
			c.LastTerminationState = corev1.ContainerState{}
			setState(c, waiting("ContainerCreating", ""))
		}
	}
}
