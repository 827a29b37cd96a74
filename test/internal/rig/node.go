package rig

import (
	"crypto/rand"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Node is a simulated node.
type Node struct {
	Name string
	s    *Scenario
}

// nodeCPUs is what a node has at first.
const nodeCPUs = "1000"

// AddNode adds a Ready node with room for more than any test needs.
func (s *Scenario) AddNode() *Node {
	s.t.Helper()
	n := &Node{Name: fmt.Sprintf("%s-node-%d", s.Namespace, len(s.Nodes)+1), s: s}
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:              resource.MustParse(nodeCPUs),
		corev1.ResourceMemory:           resource.MustParse("1000Gi"),
		corev1.ResourceEphemeralStorage: resource.MustParse("1000Gi"),
		corev1.ResourcePods:             resource.MustParse("1000"),
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: map[string]string{poolLabel: s.Namespace, corev1.LabelHostname: n.Name}},
		Status:     corev1.NodeStatus{Capacity: capacity, Allocatable: capacity},
	}
	setNodeCondition(node, corev1.NodeReady, corev1.ConditionTrue)
	_, err := s.Kube.CoreV1().Nodes().Create(s.ctx, node, metav1.CreateOptions{})
	s.Must(err)
	s.Nodes = append(s.Nodes, n)
	return n
}

func (n *Node) scope() scope {
	return scope{namespace: n.s.Namespace, node: n.Name}
}

// Play is Scenario.Play for the pods that land on this node.
func (n *Node) Play(first Fault, then ...Fault) {
	n.s.play(n.scope(), first, then)
}

// Strike hits every live pod on the node at once.
func (n *Node) Strike(fault Fault) {
	n.s.t.Helper()
	n.s.strike(n.scope(), fault, n.LivePods())
}

// Heal ends the node's faults.
func (n *Node) Heal() {
	n.s.kubelet.heal(n.scope())
}

// LivePods lists the node's pods that have not finished and are not being deleted.
func (n *Node) LivePods() []corev1.Pod {
	n.s.t.Helper()
	return slices.DeleteFunc(n.s.pods(metav1.ListOptions{FieldSelector: "spec.nodeName=" + n.Name}), func(pod corev1.Pod) bool {
		return podFinished(&pod.Status) || pod.DeletionTimestamp != nil
	})
}

// Cordon keeps new pods off the node.
func (n *Node) Cordon() {
	n.s.t.Helper()
	n.update(func(node *corev1.Node) {
		now := metav1.Now()
		node.Spec.Unschedulable = true
		node.Spec.Taints = append(taintsBut(node, corev1.TaintNodeUnschedulable),
			corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule, TimeAdded: &now})
	})
}

// Uncordon undoes Cordon.
func (n *Node) Uncordon() {
	n.s.t.Helper()
	n.update(func(node *corev1.Node) {
		node.Spec.Unschedulable, node.Spec.Taints = false, taintsBut(node, corev1.TaintNodeUnschedulable)
	})
}

func taintsBut(node *corev1.Node, key string) []corev1.Taint {
	return slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

// Drain cordons the node, evicts its pods through the eviction API, and waits until they are gone.
func (n *Node) Drain() {
	n.s.t.Helper()
	n.Cordon()
	n.s.Eventually(n.Name+" is drained", func() bool {
		pods := n.s.pods(metav1.ListOptions{FieldSelector: "spec.nodeName=" + n.Name})
		for _, pod := range pods {
			if pod.DeletionTimestamp != nil {
				continue
			}
			err := n.s.Kube.CoreV1().Pods(pod.Namespace).EvictV1(n.s.ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}})
			if !apierrors.IsNotFound(err) && !apierrors.IsTooManyRequests(err) {
				n.s.Must(err)
			}
		}
		return len(pods) == 0
	})
}

// Shutdown is a graceful node shutdown: the node turns NotReady and ends its pods.
func (n *Node) Shutdown() {
	n.s.t.Helper()
	n.update(func(node *corev1.Node) {
		node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}}
	})
	n.SetCondition(corev1.NodeReady, corev1.ConditionFalse)
	n.s.Must(n.s.kubelet.strike(n.scope(), shutDown, n.LivePods()))
}

// SetAllocatable sets how much of a resource the scheduler may hand out, such as "2" CPUs or "1" pod.
func (n *Node) SetAllocatable(name corev1.ResourceName, quantity string) {
	n.s.t.Helper()
	n.updateStatus(func(node *corev1.Node) {
		node.Status.Capacity[name] = resource.MustParse(quantity)
		node.Status.Allocatable[name] = resource.MustParse(quantity)
	})
}

// Fill leaves the node just the CPU that its pods have asked for. The scheduler then finds it
// "Insufficient cpu" for any Knative pod, until one of those has gone.
func (n *Node) Fill() {
	n.s.t.Helper()
	var requested resource.Quantity
	for _, pod := range n.s.pods(metav1.ListOptions{FieldSelector: "spec.nodeName=" + n.Name}) {
		if podFinished(&pod.Status) {
			continue
		}
		for _, c := range pod.Spec.Containers {
			requested.Add(*c.Resources.Requests.Cpu())
		}
	}
	n.SetAllocatable(corev1.ResourceCPU, requested.String())
}

// Unfill gives the node all the CPU that it had at first.
func (n *Node) Unfill() {
	n.s.t.Helper()
	n.SetAllocatable(corev1.ResourceCPU, nodeCPUs)
}

// SetCondition sets a condition such as DiskPressure. It adds no taint and harms no pod.
func (n *Node) SetCondition(conditionType corev1.NodeConditionType, status corev1.ConditionStatus) {
	n.s.t.Helper()
	n.updateStatus(func(node *corev1.Node) { setNodeCondition(node, conditionType, status) })
}

func setNodeCondition(node *corev1.Node, conditionType corev1.NodeConditionType, status corev1.ConditionStatus) {
	now := metav1.Now()
	others := slices.DeleteFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == conditionType })
	node.Status.Conditions = slices.Concat(others, []corev1.NodeCondition{{
		Type: conditionType, Status: status, LastHeartbeatTime: now, LastTransitionTime: now,
	}})
}

func (n *Node) update(edit func(*corev1.Node)) {
	n.s.t.Helper()
	nodes := n.s.Kube.CoreV1().Nodes()
	n.s.Must(modify(n.s.ctx, n.Name, nodes.Get, nodes.Update, edit))
}

func (n *Node) updateStatus(edit func(*corev1.Node)) {
	n.s.t.Helper()
	nodes := n.s.Kube.CoreV1().Nodes()
	n.s.Must(modify(n.s.ctx, n.Name, nodes.Get, nodes.UpdateStatus, edit))
}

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
