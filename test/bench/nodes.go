package main

import (
	"context"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

const (
	fleetNodes = 5000
	// imagesPerNode is the most that a kubelet reports by default.
	labelsPerNode, imagesPerNode = 30, 50
	nodeDomain, instanceLabel    = ".region-1.compute.example.com", "cloud.example.com/instance"
)

// cloudNode is as large as a cloud provider's. Its managedFields are the API server's own.
func cloudNode(s *rig.SerialScenario) *corev1.Node {
	resources := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("15890m"), corev1.ResourceMemory: resource.MustParse("61Gi"), corev1.ResourcePods: resource.MustParse("110"),
		corev1.ResourceEphemeralStorage: resource.MustParse("95Gi"), "hugepages-1Gi": resource.MustParse("0"), "hugepages-2Mi": resource.MustParse("0"),
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: originalName, Labels: map[string]string{}, Annotations: map[string]string{}},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: "example.com/dedicated", Value: "serving", Effect: corev1.TaintEffectNoSchedule}}},
		Status:     corev1.NodeStatus{Capacity: resources, Allocatable: resources},
	}
	for i := range labelsPerNode {
		node.Labels[fmt.Sprint("cloud.example.com/property-", i)] = fmt.Sprint("value-of-the-pool-", i)
		node.Annotations[fmt.Sprint("cloud.example.com/note-", i%6)] = string(uuid.NewUUID())
	}
	for i := range imagesPerNode {
		image := fmt.Sprint("registry.example.com/team/image-", i)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{fmt.Sprintf("%s@sha256:%064d", image, i), image + ":v1.2.3"}, SizeBytes: 1e8})
	}
	for kind, status := range map[corev1.NodeConditionType]corev1.ConditionStatus{
		corev1.NodeReady: corev1.ConditionTrue, corev1.NodeDiskPressure: corev1.ConditionFalse,
		corev1.NodeMemoryPressure: corev1.ConditionFalse, corev1.NodePIDPressure: corev1.ConditionFalse,
	} {
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: kind, Status: status, Reason: "Kubelet", Message: "kubelet is posting its status"})
	}
	nodes := s.Kube.CoreV1().Nodes()
	node, err := nodes.Create(context.Background(), node, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	s.Must(err)
	node.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Node"))
	return node
}

func (b *bench) manyNodes(t rig.T) []row {
	s := b.still(t)
	s.EnforceQuarantine()
	without := highestPeak(t, s)

	original := cloudNode(s)
	nodes := make([]rig.Object, fleetNodes)
	for i := range nodes {
		node := *original
		node.Name, node.UID, node.Labels = fmt.Sprintf("ip-10-0-%d-%d%s", i/250, i%250, nodeDomain), uuid.NewUUID(), maps.Clone(original.Labels)
		node.Labels[corev1.LabelHostname], node.Labels[instanceLabel] = node.Name, string(node.UID)
		nodes[i] = &node
	}
	// The copies share their conditions, so this is a heartbeat of each.
	beat := func() {
		for i := range original.Status.Conditions {
			original.Status.Conditions[i].LastHeartbeatTime = metav1.Now()
		}
		s.Plant(nodes...)
		s.Eventually("the API server has read the planted nodes", func() bool {
			_, err := s.Kube.CoreV1().Nodes().List(context.Background(), metav1.ListOptions{LabelSelector: "no-such-label"})
			return err == nil
		})
	}
	beat()
	defer s.Uproot(nodes...)
	with := highestPeak(t, s)

	g := s.Guard(0)
	g.Restart()
	time.Sleep(afterStart)
	idle := time.Now()
	beat()
	time.Sleep(afterStart)
	beaten, err := peakResident(g.PID())
	s.Must(err)
	others := requestsSince(t, s, idle)
	g.Stop()

	return []row{
		{costs, "Memory for 5,000 nodes", (max(with, beaten) - without).String(), ""},
		{costs, "API requests for their heartbeats", fmt.Sprint(others), ""},
	}
}
