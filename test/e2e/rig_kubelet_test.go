//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

// These show that the rig's nodes have a real kubelet's ways, as the real scheduler and Knative see them.

func TestRigEvictsAPodThatHasServed(t *testing.T) {
	const served = 6 * time.Second
	s := cluster.Parallel(t)
	s.Play(rig.EvictAfterServing(served))
	rev := established(s.Service("app"), 1, rig.Setting("mode", "disabled"), rig.Limit(corev1.ResourceEphemeralStorage, "2Mi"))
	rev.WaitServing()
	s.Eventually("a pod is evicted", func() bool { return len(rev.DeadPods()) > 0 })
	dead := rev.DeadPods()[0]
	if lived := podCondition(dead, corev1.PodReady).LastTransitionTime.Sub(dead.Status.StartTime.Time); dead.Status.Reason != "Evicted" || lived < served {
		t.Errorf("The pod ended as %q after %v", dead.Status.Reason, lived)
	}

	rev.WaitReadyPods(1)
	s.Heal()
	rev.WaitSettled()
	kept := podUIDs(rev.WaitReadyPods(1))
	s.Stays(served, "the healed pod stays", func() bool { return slices.Equal(podUIDs(rev.ReadyPods()), kept) })
}

func TestRigKeepsADeletedPodAndItsResourcesForTheDrain(t *testing.T) {
	const drain = 10 * time.Second
	s := cluster.Parallel(t)
	s.SetDrain(drain)
	s.Play(rig.NeverReady(), rig.Healthy())
	rev := s.Service("app").Deploy(rig.MinScale(1), rig.Setting("mode", "disabled"))
	s.Eventually("the pod runs", func() bool { pods := rev.Pods(); return len(pods) == 1 && pods[0].Status.Phase == corev1.PodRunning })
	for _, node := range s.Nodes {
		node.Fill()
	}

	deleted := time.Now()
	s.Must(s.Kube.CoreV1().Pods(s.Namespace).Delete(t.Context(), rev.Pods()[0].Name, metav1.DeleteOptions{}))
	s.Eventually("the next pod has its room", func() bool { return rev.PodsBound() == 2 })
	if took := time.Since(deleted); took < drain {
		t.Errorf("The deleted pod gave up its room after %v, want %v", took, drain)
	}
}

func TestRigFillsNodes(t *testing.T) {
	s := cluster.Parallel(t)
	for _, node := range s.Nodes {
		node.Fill()
	}
	rev := s.Service("app").Deploy(rig.MinScale(1), rig.Setting("mode", "disabled"))
	s.Eventually("the pod fits nowhere", func() bool { return slices.ContainsFunc(rev.Pods(), fitsNeitherNode) })
	s.Nodes[1].Unfill()
	if node := rev.WaitReadyPods(1)[0].Spec.NodeName; node != s.Nodes[1].Name {
		t.Errorf("The pod is on %s, which is full", node)
	}
}

func fitsNeitherNode(pod corev1.Pod) bool {
	return strings.Contains(podCondition(pod, corev1.PodScheduled).Message, "2 Insufficient cpu")
}

func TestRigRebootsANode(t *testing.T) {
	s := cluster.Parallel(t)
	node := s.Nodes[0]
	s.Nodes[1].Cordon()
	rev := established(s.Service("app"), 1, rig.Setting("mode", "disabled"))
	before := rev.ReadyPods()[0]

	node.Reboot(rig.Healthy())
	var pods []corev1.Pod
	s.Eventually("the pod is back", func() bool {
		pods = rev.ReadyPods()
		return len(pods) == 1 && pods[0].Status.ContainerStatuses[0].RestartCount > 0
	})
	for _, c := range pods[0].Status.ContainerStatuses {
		if pods[0].UID != before.UID || c.RestartCount != 1 || c.LastTerminationState != (corev1.ContainerState{}) {
			t.Errorf("%s has %+v, want the same pod with one restart and no last state", pods[0].Name, c)
		}
	}
	rev.MustServe()
	s.Eventually("a new start time would show", func() bool { return time.Since(before.Status.StartTime.Time) > time.Second })

	node.Reboot(rig.OutOfCPU())
	s.Eventually("the pod is rejected", func() bool { pods = rev.DeadPods(); return len(pods) == 1 })
	if status := pods[0].Status; pods[0].UID != before.UID || status.Reason != "OutOfcpu" || !status.StartTime.Equal(before.Status.StartTime) || len(status.ContainerStatuses) > 0 {
		t.Errorf("%s has %+v, want the same pod, rejected, with its first start time", pods[0].Name, status)
	}
	rev.WaitReadyPods(1)
}

func TestRigRejectsEveryThirdPod(t *testing.T) {
	s := cluster.Parallel(t)
	s.Play(rig.Every(3, rig.OutOfCPU()))
	rev := established(s.Service("app"), 7, rig.Setting("mode", "disabled"))
	if pods, dead := len(rev.Pods()), len(rev.DeadPods()); pods != 10 || dead != 3 {
		t.Errorf("%d of %d pods were rejected, want 3 of 10", dead, pods)
	}
}

func TestRigLeavesAGatedPodAloneUntilItsGateOpens(t *testing.T) {
	s := cluster.Parallel(t)
	rev := s.Service("app").Revision(1)
	s.Play(rig.Healthy(), rig.OutOfCPU())
	for name, gates := range map[string][]corev1.PodSchedulingGate{"gated": {{Name: "example.com/wait"}}, "plain": nil} {
		_, err := s.Kube.CoreV1().Pods(s.Namespace).Create(t.Context(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{serving.RevisionLabelKey: rev.Name}},
			Spec:       corev1.PodSpec{SchedulingGates: gates, Containers: []corev1.Container{{Name: "app", Image: "dev.local/app"}}},
		}, metav1.CreateOptions{})
		s.Must(err)
	}
	rev.WaitReadyPods(1)
	rev.Strike(rig.EvictForPressure(), rev.Pods()...)
	s.Eventually("only the plain pod has reached a node, and is evicted", func() bool {
		return len(rev.DeadPods()) == 1 && rev.PodsMade() == 2 && rev.PodsBound() == 1
	})
	if gated := rev.GatedPods(); len(gated) != 1 || podCondition(gated[0], corev1.PodScheduled).Reason != corev1.PodReasonSchedulingGated {
		t.Fatalf("The gated pods are %v", gated)
	}

	s.Kubectl("patch", "pod", "gated", "--type=merge", "--patch", `{"spec":{"schedulingGates":null}}`)
	s.Eventually("it gets the script's second fault", func() bool {
		dead := rev.DeadPods()
		return len(dead) == 2 && dead[0].Status.Reason == "OutOfcpu" && rev.PodsBound() == 2 && len(rev.GatedPods()) == 0
	})
}

func podCondition(pod corev1.Pod, conditionType corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == conditionType }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}
