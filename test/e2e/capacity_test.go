//go:build e2e

package e2e

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"knative.dev/serving/pkg/apis/autoscaling"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

func TestPodsThatAFullNodeHasAdmittedGoOnToServe(t *testing.T) {
	s := cluster.Parallel(t)
	s.Nodes[1].Cordon()
	// The rejections wait until the others run, so that the ReplicaSet has no tie to break.
	s.Play(rig.NeverReady(), rig.NeverReady(), rig.Late(2*time.Second, rig.OutOfCPU()))
	rev := s.Service("app").Deploy(rig.MinScale(3), noRetry)

	waitFailing(s, rev, "OutOfCPU", "Capped at 2 replicas")
	rev.WaitSettled()
	made := rev.PodsMade()
	s.Heal()
	rev.WaitReadyPods(2)
	rev.MustServe()
	if history := rev.History(); rev.PodsMade() != made || slices.Contains(history.Replicas[1:], 0) {
		t.Errorf("%d pods were made, %d of them by the cap; the history is %+v", rev.PodsMade(), made, history)
	}
}

// Knative ignores min-scale while a revision is marked failed, so one Ready pod could pass for all.
func TestCoreRetriedRevisionTakesNoTrafficBelowItsMinScale(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]rig.Option{"kpa": nil, "hpa": {rig.Class(autoscaling.HPA)}} {
		t.Run(name, func(t *testing.T) {
			s := cluster.Parallel(t)
			allowRetries := withholdRetries(s)
			service := s.Service("app")
			first := established(service, 1)
			s.Nodes[1].Cordon()
			service.Revision(2).Play(rig.OutOfCPU())
			second := service.Deploy(quickRetries(append(options, rig.MinScale(3))...)...)
			waitStopped(second, "OutOfCPU")
			second.WaitAtZero()

			second.Play(rig.Healthy(), rig.NeverReady())
			allowRetries()
			second.WaitReadyPods(1)
			second.WaitReplicas(3)
			second.WaitState(rig.NotHeld)
			// Guard or no guard, one Ready pod is enough for the hpa class, and for any class on Knative 1.19.
			if name == "kpa" && s.KnativeAtLeast("1.21") {
				if history := second.History(); slices.ContainsFunc(history.Ready, func(r rig.ReadyState) bool { return r.Status == corev1.ConditionTrue }) {
					t.Fatalf("It turned Ready with one pod of three: %+v", history)
				}
				service.WaitTraffic(first, 100)
			}

			second.Heal()
			second.WaitCondition(guard.ConditionPodsHealthy, corev1.ConditionTrue, "")
			service.WaitTraffic(second, 100)
		})
	}
}
