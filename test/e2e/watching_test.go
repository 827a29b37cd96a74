//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"knative.dev/pkg/apis"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

func tagged(target int, tag string) rig.Option {
	return func(service *servingv1.Service) { service.Spec.Traffic[target].Tag = tag }
}

func waitRestarts(s *rig.Scenario, rev *rig.Revision, restarts int32) {
	s.Eventually("its container has restarted often enough", func() bool {
		// The Deployment can still count the pod as Ready.
		return slices.ContainsFunc(rev.Pods(), func(pod corev1.Pod) bool {
			return pod.DeletionTimestamp == nil &&
				slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.RestartCount >= restarts })
		}) && int(rev.Deployment().Status.ReadyReplicas) == len(rev.ReadyPods())
	})
}

// quietCrash crashes only once Serving has taken in the loss of readiness, so that nothing but a
// write to the revision can make it read the pod again.
func quietCrash(s *rig.Scenario, rev *rig.Revision, exit rig.Exit) {
	rev.WaitActive()
	pods := rev.ReadyPods()
	rev.Strike(rig.NeverReady(), pods...)
	rev.WaitCondition(servingv1.RevisionConditionActive, corev1.ConditionUnknown, "Queued")
	var versions [3]string
	var changed time.Time
	s.Eventually("Serving has come to rest", func() bool {
		d := rev.Deployment()
		if now := [3]string{rev.Get().ResourceVersion, rev.PodAutoscaler().ResourceVersion, d.ResourceVersion}; now != versions || d.Status.AvailableReplicas > 0 {
			versions, changed = now, time.Now()
		}
		return time.Since(changed) > autoscalerPeriod
	})
	rev.Strike(rig.CrashLoop(exit), pods...)
}

func TestWatchingACrashLoopBlocksNoRollback(t *testing.T) {
	inModes(t, func(t *testing.T, s *rig.Scenario, mode string) {
		service := s.Service("app")
		first := established(service, 1, rig.Setting("mode", mode))
		second := established(service, 1)
		service.Update(rig.Traffic(rig.Share{Revision: first, Percent: 50}, rig.Share{Revision: second, Percent: 50}))
		service.WaitTraffic(second, 50)

		quietCrash(s, second, rig.Exit{Code: 1})
		waitRestarts(s, second, 3)
		if mode != "disabled" {
			second.WaitEvent("PodsFailing")
			plugin(t, s, "status").prints(second.Name + " failing CrashLoop")
		}
		if ready := second.Condition(apis.ConditionReady); ready.IsFalse() {
			t.Fatalf("Ready is %+v", ready)
		}
		service.Update(rig.Traffic(rig.Share{Revision: first, Percent: 100}, rig.Share{Revision: second, Percent: 0}), tagged(1, "broken"))
		service.WaitTraffic(first, 100)
		for _, call := range s.GuardWrites() {
			if call.Resource != "events" && call.Resource != v1alpha1.Resource.Resource {
				t.Errorf("The guard wrote %s", call)
			}
		}
	}, "enforce", "dry-run", "disabled")
}

func TestAStopKeepsTheLastOutput(t *testing.T) {
	const output = "panic: the model file is missing"
	s := cluster.Parallel(t)
	s.Play(rig.CrashLoop(rig.Exit{Code: 1, Message: strings.Repeat("loading\n", 500) + output}))
	rev := s.Service("app").Deploy(noRetry)

	message := waitStopped(rev, "CrashLoop")
	if !strings.HasSuffix(message, output) || strings.Contains(message, "kubectl logs") || len(message) > 3000 {
		t.Errorf("The message is: %s", message)
	}
	if health := rev.Condition(guard.ConditionPodsHealthy).Message; strings.Contains(health, output) {
		t.Errorf("PodsHealthy says: %s", health)
	}
	plugin(t, s, "why", "app").prints("Debug:", "release "+rev.Name)

	rev.Release()
	waitRestarts(s, rev, 1)
}
