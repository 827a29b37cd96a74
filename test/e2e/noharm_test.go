//go:build e2e

package e2e

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

// These tests run with the default settings. Scale-downs, a scale to zero and a rollout are in
// TestCoreHealthyRevisionGetsNoRequest.

// reactionTime is several times what the guard takes to act on a failure and to report it.
const reactionTime = 3 * time.Second

func mustWriteNothing(s *rig.Scenario) {
	s.Stays(reactionTime, "the guard writes nothing", func() bool { return len(s.GuardWrites()) == 0 })
}

func mustCountNothing(s *rig.Scenario, rev *rig.Revision) {
	s.Stays(reactionTime, rev.Name+" has no failure", func() bool { return rev.Condition(guard.ConditionPodsHealthy).Type == "" })
}

func TestNoHarmFromASlowStart(t *testing.T) {
	s := cluster.Parallel(t)
	s.Service("pull").Play(rig.SlowPull(time.Minute))
	s.Service("model").Play(rig.SlowStart(2 * time.Minute))
	pull, model := s.Service("pull").Submit(rig.MinScale(1)), s.Service("model").Submit(rig.MinScale(1))
	s.Within(2*time.Minute+rig.Patience, "both are Ready", func() bool { return pull.Get().IsReady() && model.Get().IsReady() })
	mustWriteNothing(s)
}

func TestNoHarmFromDrainsAndShutdowns(t *testing.T) {
	s := cluster.Parallel(t)
	first, second := s.Nodes[0], s.Nodes[1]
	second.Cordon()
	rev := established(s.Service("app"), 5)
	readyOn := func(node *rig.Node) {
		s.Eventually("all pods serve on "+node.Name, func() bool { return len(node.LivePods()) == 5 && len(rev.ReadyPods()) == 5 })
	}

	// Fifteen pods in all end, which is past both limits.
	second.Uncordon()
	first.Drain()
	readyOn(second)
	first.Uncordon()
	second.Drain()
	readyOn(first)
	second.Uncordon()
	first.Shutdown()
	readyOn(second)

	mustCountNothing(s, rev)
	mustOnlyHaveReported(t, s, rev)
}

func TestNoHarmFromAReboot(t *testing.T) {
	t.Parallel()
	for name, then := range map[string]rig.Fault{"that restarts its pods": rig.Healthy(), "that rejects its pods": rig.OutOfCPU()} {
		t.Run(name, func(t *testing.T) {
			inModes(t, func(t *testing.T, s *rig.Scenario, mode string) {
				s.Nodes[1].Cordon()
				rev := established(s.Service("app"), 5, rig.Setting("mode", mode))
				before := rev.ReadyPods()
				s.Nodes[1].Uncordon()

				s.Nodes[0].Reboot(then)
				s.Eventually("five pods serve again", func() bool {
					now := rev.ReadyPods()
					return len(now) == 5 && !slices.ContainsFunc(now, func(pod corev1.Pod) bool {
						return slices.Contains(podUIDs(before), pod.UID) && pod.Status.ContainerStatuses[0].RestartCount == 0
					})
				})
				rev.WaitSettled()
				mustOnlyHaveReported(t, s, rev)
				if mode == "enforce" {
					mustCountNothing(s, rev)
				}
			}, "enforce", "disabled")
		})
	}
}

func TestNoHarmFromPreemption(t *testing.T) {
	s := cluster.Parallel(t)
	_, err := s.Kube.SchedulingV1().PriorityClasses().Create(t.Context(),
		&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}, Value: 1000}, metav1.CreateOptions{})
	s.Must(err)
	for _, node := range s.Nodes {
		node.SetAllocatable(corev1.ResourceCPU, "2")
	}
	// The victim is not Ready, so it is new, and three failures would trip it.
	s.Service("victim").Play(rig.NeverReady())
	victim := s.Service("victim").Deploy(rig.Annotation("autoscaling.knative.dev/initial-scale", "4"), rig.Requests(corev1.ResourceCPU, "900m"))
	s.Eventually("the victim fills both nodes", func() bool { return len(s.Nodes[0].LivePods())+len(s.Nodes[1].LivePods()) == 4 })

	established(s.Service("urgent"), 2, rig.Requests(corev1.ResourceCPU, "1900m"), func(service *servingv1.Service) {
		service.Spec.Template.Spec.PriorityClassName = s.Namespace
	})
	victim.WaitPodsMade(8)
	waitFailing(s, victim, "Unschedulable")
	s.AddNode()
	s.Heal()
	victim.WaitCondition(guard.ConditionPodsHealthy, corev1.ConditionTrue, "")
	mustOnlyHaveReported(t, s, victim)
}

func TestNoHarmFromDeletions(t *testing.T) {
	s := cluster.Parallel(t)
	one, other := established(s.Service("one"), 5), established(s.Service("other"), 5)
	s.Kubectl("delete", "revision", one.Name)
	s.Eventually("the pods of the deleted revision are gone", func() bool { return len(one.History().LivePodsDeleted) >= 5 })
	s.Kubectl("delete", "namespace", s.Namespace, "--wait=false")
	s.Eventually("the pods of the deleted namespace are gone", func() bool { return len(other.Pods()) == 0 })
	mustOnlyHaveReported(t, s, one, other)
}

func TestNoHarmWhenANodeEvictsAllTwentyPods(t *testing.T) {
	s := cluster.Parallel(t)
	full, spare := s.Nodes[0], s.Nodes[1]
	spare.Cordon()
	rev := established(s.Service("app"), 20)
	full.Cordon()
	spare.Uncordon()

	full.Strike(rig.EvictForPressure())
	waitFailing(s, rev, "NodePressureEvicted", "20 pods")
	rev.WaitReadyPods(20)
	mustOnlyHaveReported(t, s, rev)
}

func TestNoHarmWhenTwentyNewPodsEachCrashTwice(t *testing.T) {
	s := cluster.Parallel(t)
	s.Play(rig.Crash(2, rig.Exit{Code: 1}))
	rev := s.Service("app").Deploy(rig.MinScale(20), rig.Annotation("autoscaling.knative.dev/initial-scale", "20"))
	waitFailing(s, rev, "CrashLoop", "40 times")
	rev.WaitReadyPods(20)
	mustOnlyHaveReported(t, s, rev)
}

func TestNoHarmWhenAServingRevisionCrashes(t *testing.T) {
	s := cluster.Parallel(t)
	oom, database := established(s.Service("oom"), 1), established(s.Service("database"), 2)
	oom.Strike(rig.Crash(7, rig.OOMKill))
	database.Strike(rig.CrashLoop(rig.Exit{Code: 1}))
	waitFailing(s, oom, "OOMKilled", "7 times")
	s.Eventually("the other is well past max-restarts", func() bool {
		return slices.ContainsFunc(database.Pods()[0].Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.RestartCount > 7 })
	})
	database.WaitEvent("PodsFailing")

	s.Heal()
	oom.WaitReadyPods(1)
	database.WaitReadyPods(2)
	mustOnlyHaveReported(t, s, oom, database)
}

func TestNoHarmFromAFirstInstallOnALitteredCluster(t *testing.T) {
	s := cluster.Serial(t)
	s.Guard(0).Stop()
	litter := append(slices.Repeat([]rig.Fault{rig.OutOfCPU()}, 15), rig.Healthy())
	s.Service("serving").Play(rig.OutOfCPU(), litter...)
	litter[15] = rig.NeverReady()
	s.Service("starting").Play(rig.OutOfCPU(), litter...)
	revisions := []*rig.Revision{s.Service("serving").Submit(rig.MinScale(1)), s.Service("starting").Submit(rig.MinScale(1))}
	for _, rev := range revisions {
		s.Eventually(rev.Name+" is littered", func() bool { return len(rev.DeadPods()) == 16 && len(rev.Pods()) == 17 })
	}

	s.Guard(0).Restart()
	for _, rev := range revisions {
		s.Eventually(rev.Name+" is pruned", func() bool { return len(rev.DeadPods()) == 3 })
	}
	mustOnlyHaveReported(t, s.Scenario, revisions...)
}

func TestNoHarmInADryRun(t *testing.T) {
	s := cluster.Parallel(t)
	dryRun := rig.Setting("mode", "dry-run")
	// With a second node, the guard would only have steered.
	s.Nodes[1].Cordon()
	capped := established(s.Service("capped"), 2, dryRun)
	capped.Play(rig.OutOfCPU())
	capped.Strike(rig.EvictForPressure(), capped.ReadyPods()[0])
	waitFailing(s, capped, "OutOfCPU", "would have capped at 1 replica")
	capped.WaitEvent("WouldCap")
	capped.Heal()

	s.Service("stopped").Play(rig.OutOfCPU())
	stopped := s.Service("stopped").Deploy(dryRun)
	waitFailing(s, stopped, "OutOfCPU", "would have scaled to zero")
	stopped.WaitEvent("WouldStop")
	stopped.WaitPodsMade(stopped.PodsMade() + 5)
	if ready := stopped.Condition(apis.ConditionReady); ready.IsFalse() {
		t.Errorf("Ready is %+v", ready)
	}
	s.Heal()

	s.Service("crash").Play(rig.CrashLoop(rig.Exit{Code: 1}))
	s.Service("crash").Deploy(dryRun).WaitEvent("WouldStop")

	bad := s.AddEmptiestNode()
	bad.Play(rig.Late(100*time.Millisecond, rig.OutOfCPU()))
	steered := s.Service("steered").Deploy(dryRun)
	waitFailing(s, steered, "OutOfCPU", "would have steered new pods away from "+bad.Name)
	steered.WaitPodsMade(steered.PodsMade() + 3)
	for _, call := range s.GuardWrites() {
		if !call.IsReport() {
			t.Errorf("A dry run wrote %s", call)
		}
	}
}
