//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"knative.dev/serving/pkg/apis/autoscaling"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

func TestKEDAIsPausedOnlyForAStopAndRestoredAfter(t *testing.T) {
	s := cluster.Serial(t)
	s.UseKEDA()
	deploy := func(name string, replicas int, options ...rig.Option) *rig.Revision {
		return s.Service(name).Submit(append(options, rig.Class(autoscaling.HPA), rig.MinScale(replicas))...)
	}
	pausedAt := func(rev *rig.Revision, want string) {
		t.Helper()
		s.Eventually(rev.Name+" has paused-replicas "+want, func() bool {
			return s.Kubectl("get", "scaledobject", rev.Name, "-o", `jsonpath={.metadata.annotations.autoscaling\.keda\.sh/paused-replicas}`) == want
		})
	}
	allowRetries := withholdRetries(s.Scenario)
	stopped, capped := deploy("stopped", 1, quickRetries(onItsOwnNode(s.Scenario))...), deploy("capped", 2, onItsOwnNode(s.Scenario))
	paused, twin := deploy("paused", 1, noRetry, onItsOwnNode(s.Scenario)), deploy("twin", 1, rig.Setting("mode", "disabled"))
	s.Service("steered").PlayOn(s.AddEmptiestNode(), rig.OutOfCPU())
	steered := deploy("steered", 3)
	for _, rev := range []*rig.Revision{stopped, capped, paused, twin, steered} {
		rev.WaitReady()
	}
	steered.WaitReadyPods(3)
	if health := steered.Health(); health == nil || len(health.Status.Avoiding) != 1 {
		t.Errorf("The revision beside a bad node has %+v", health)
	}
	mustNeverHaveFailed(t, steered)

	outage(twin)
	twin.WaitPodsMade(15)
	twin.Heal()
	// Without this, a dead KEDA would make every hold look good.
	twin.Scale(0)
	twin.WaitReplicas(1)
	twin.WaitReadyPods(1)

	s.Kubectl("annotate", "scaledobject", paused.Name, "autoscaling.keda.sh/paused-replicas=2")
	paused.WaitReadyPods(2)
	outage(paused)
	outage(stopped)
	capped.Play(rig.OutOfCPU())
	capped.Strike(rig.EvictForPressure(), capped.WaitReadyPods(2)[0])
	capped.WaitState(guard.StateCapped)
	pausedAt(paused, "0")
	pausedAt(stopped, "0")

	// A pause that someone removes is put back.
	s.Kubectl("annotate", "scaledobject", stopped.Name, "autoscaling.keda.sh/paused-replicas-")
	pausedAt(stopped, "0")
	held := func() bool {
		return stopped.Replicas() == 0 && paused.Replicas() == 0 && capped.Replicas() == 2 && len(capped.GatedPods()) == 1
	}
	s.Eventually("all three are held", func() bool { return stopped.Settled() && held() })
	s.Stays(autoscalerPeriod, "KEDA leaves the holds alone", held)

	// The holds end by a retry and by force.
	s.Heal()
	allowRetries()
	waitRecovered(stopped)
	capped.WaitReadyPods(2)
	s.Guard(0).Stop()
	plugin(t, s.Scenario, "release", paused.Name, "--force").prints("is released")
	paused.WaitReadyPods(2)
	pausedAt(stopped, "")
	pausedAt(paused, "2")
	if left := s.Kubectl("get", "scaledobjects", "-o", "yaml"); strings.Contains(left, "keda-pause") {
		t.Errorf("The guard's annotation is left:\n%s", left)
	}
	if deleted := capped.History().ReadyPodsDeleted; len(deleted) > 0 {
		t.Errorf("Ready pods were deleted: %v", deleted)
	}
	for _, rev := range []*rig.Revision{capped, steered, twin} {
		for _, c := range s.GuardWrites() {
			if strings.HasPrefix(c.Name, rev.Name) && !c.IsReport() && c.Resource != "pods" {
				t.Errorf("The guard did more than pace and report: %s", c)
			}
		}
	}
}

func TestKnativesOwnAutoscalersCostNoRequestToKEDA(t *testing.T) {
	s := cluster.Parallel(t)
	for name, class := range map[string]string{"kpa": autoscaling.KPA, "hpa": autoscaling.HPA} {
		rev := established(s.Service(name), 1, rig.Class(class), noRetry)
		outage(rev)
		rev.WaitState(guard.StateStopped)
		rev.Heal()
		rev.Release()
		rev.WaitState(rig.NotHeld)
		rev.WaitReadyPods(1)
	}
	for _, call := range s.GuardCalls() {
		if strings.Contains(call.Path, "keda.sh") {
			t.Errorf("The guard made the request %s", call)
		}
	}
}
