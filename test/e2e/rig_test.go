//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

// These tests are about the rig itself: the others mean nothing if it does not act like a cluster.

func TestRigScalesToZeroAndBack(t *testing.T) {
	s := cluster.Parallel(t)
	service := s.Service("app")
	rev := service.Deploy()
	service.WaitTraffic(rev, 100)

	// With no request yet, the autoscaler has only its scrapes to go by.
	rev.WaitReplicas(0)
	s.Eventually("the pod is gone", func() bool { return len(rev.Pods()) == 0 })
	rev.MustServe()

	if got := rev.History(); got.PodsMade != 2 || len(got.ReadyPodsDeleted) != 1 || !slices.Equal(got.Replicas, []int32{1, 0, 1}) {
		t.Errorf("History = %+v, want 2 pods made, 1 deleted, and replicas 1, 0, 1", got)
	}
}

func TestRigUndoesScalingByHand(t *testing.T) {
	s := cluster.Parallel(t)
	rev := s.Service("app").Deploy(rig.MinScale(2))
	rev.WaitReady()
	rev.Scale(0)
	// The autoscaler can be quicker than a read, and than the ReplicaSet.
	s.Eventually("the scale is undone", func() bool {
		replicas := rev.History().Replicas
		return slices.Contains(replicas, 0) && replicas[len(replicas)-1] == 2
	})
}

func TestRigScalesWithLoad(t *testing.T) {
	s := cluster.Parallel(t)
	rev := s.Service("app").Deploy(rig.OneRequestPerPod(), rig.MaxScale(3))
	rev.WaitReady()
	stream := rev.Stream(4, rig.Patience)
	rev.WaitReadyPods(3)
	if served, lost := stream.Stop(); served == 0 || len(lost) > 0 {
		t.Errorf("Served %d requests and lost %v, want some and none", served, lost)
	}
}

func TestRigPlaysFaultsUntilHealed(t *testing.T) {
	waitsFor := func(reason string) func(corev1.Pod) bool {
		return func(pod corev1.Pod) bool {
			return slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
				return c.State.Waiting != nil && c.State.Waiting.Reason == reason
			})
		}
	}
	endedAs := func(reason string) func(corev1.Pod) bool {
		return func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodFailed && pod.Status.Reason == reason }
	}
	cases := []struct {
		name   string
		faults []rig.Fault
		shows  func(corev1.Pod) bool
	}{
		{"crash", []rig.Fault{rig.CrashLoop(rig.Exit{Code: 1})}, waitsFor("CrashLoopBackOff")},
		{"pull", []rig.Fault{rig.ImagePullError()}, waitsFor("ImagePullBackOff")},
		{"secret", []rig.Fault{rig.MissingSecret("token")}, waitsFor("CreateContainerConfigError")},
		{"reject", []rig.Fault{rig.OutOfCPU(), rig.NeverReady()}, endedAs("OutOfcpu")},
		{"pressure", []rig.Fault{rig.EvictForPressure(), rig.NeverReady()}, endedAs("Evicted")},
	}

	s := cluster.Parallel(t)
	for _, c := range cases {
		s.Service(c.name).Play(c.faults[0], c.faults[1:]...)
		s.Service(c.name).Submit(rig.MinScale(1), rig.Setting("mode", "disabled"))
	}
	for _, c := range cases {
		rev := s.Service(c.name).Revision(1)
		s.Eventually(rev.Name+" shows its fault", func() bool { return slices.ContainsFunc(rev.Pods(), c.shows) })
	}
	s.Heal()
	for _, c := range cases {
		s.Service(c.name).Revision(1).WaitReadyPods(1)
	}
}

func TestRigMovesPodsOffNodes(t *testing.T) {
	s := cluster.Parallel(t)
	first, second := s.Nodes[0], s.Nodes[1]
	second.Cordon()
	rev := s.Service("app").Deploy(rig.MinScale(1))
	readyOn := func(node *rig.Node, restarts int32) func() bool {
		return func() bool {
			pods := rev.ReadyPods()
			return len(pods) == 1 && pods[0].Spec.NodeName == node.Name && pods[0].Status.ContainerStatuses[0].RestartCount == restarts
		}
	}
	s.Eventually("the pod is on the first node", readyOn(first, 0))

	rev.Strike(rig.Crash(1, rig.OOMKill))
	s.Eventually("it was restarted", readyOn(first, 1))

	second.Uncordon()
	first.Drain()
	s.Eventually("the drain moved it", readyOn(second, 0))

	first.Uncordon()
	second.Shutdown()
	s.Eventually("the shutdown moved it back", readyOn(first, 0))
}

func TestRigKeepsCordonsApart(t *testing.T) {
	s := cluster.Serial(t)
	cluster.Serial(t).Nodes[0].Cordon()
	rev := s.Service("app").Deploy(rig.Requests(corev1.ResourceCPU, "2000"))
	var tally string
	s.Eventually("the scheduler has given up", func() bool {
		if pods := rev.Pods(); len(pods) > 0 && len(pods[0].Status.Conditions) > 0 {
			tally = pods[0].Status.Conditions[0].Message
		}
		return tally != ""
	})
	if !strings.Contains(tally, "2 Insufficient cpu") || strings.Contains(tally, "unschedulable") {
		t.Errorf("The scheduler says %q, want two full nodes and no cordoned one", tally)
	}
}

func TestGuardPodIsRestricted(t *testing.T) {
	s := cluster.Parallel(t)
	pods := s.Kube.CoreV1().Pods(rig.SystemNamespace)
	var admitted *corev1.PodList
	s.Eventually("the guard's Deployment has a pod", func() bool {
		var err error
		admitted, err = pods.List(t.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=revision-guard"})
		s.Must(err)
		return len(admitted.Items) > 0
	})

	lax := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "lax"}, Spec: admitted.Items[0].Spec}
	lax.Spec.Containers[0].SecurityContext = nil
	_, err := pods.Create(t.Context(), lax, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err == nil || !strings.Contains(err.Error(), `violates PodSecurity "restricted`) {
		t.Errorf("The same pod with no security context got %v, want a refusal", err)
	}
}

func TestRigLeavesNoStaleCacheAfterAnOutage(t *testing.T) {
	t.Run("outage", func(t *testing.T) {
		// A new controller acts at once. A stale one would hide that the others are stale too.
		cluster.Serial(t).Stop(rig.Controller, rig.APIServer)
		// Each refused try doubles the time for which a watch stays away.
		time.Sleep(6 * time.Second)
	})
	t.Run("next", func(t *testing.T) {
		s := cluster.Serial(t)
		rev := s.Service("app").Deploy(rig.MinScale(1))
		// This is long for a watch, and short for a back-off.
		time.Sleep(2 * time.Second)
		if got := rev.History(); len(got.Replicas) == 0 || len(got.Ready) == 0 {
			t.Errorf("History = %+v, want the Deployment and the Revision", got)
		}
		rev.MustServe()
	})
}
