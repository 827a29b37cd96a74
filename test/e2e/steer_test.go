//go:build e2e

package e2e

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	outages "revisionguard.dev/revision-guard/test/internal/outage"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

// stormSize is more pods than a guarded revision loses to one bad node.
const stormSize = 25

func mustNeverHaveFailed(t *testing.T, rev *rig.Revision) {
	t.Helper()
	if history := rev.History(); slices.ContainsFunc(history.Ready, func(r rig.ReadyState) bool { return r.Status == corev1.ConditionFalse }) {
		t.Errorf("It was marked failed: %+v", history)
	}
}

// mustHaveLeftTheScale fails the test if the guard has written a scale, a class or a pause.
func mustHaveLeftTheScale(t *testing.T, s *rig.Scenario) {
	t.Helper()
	for _, call := range s.GuardWrites() {
		if !call.IsReport() && call.Resource != "pods" {
			t.Errorf("The guard did more than pace and report: %s", call)
		}
	}
}

func TestCoreABadNodeIsOutlived(t *testing.T) {
	t.Parallel()
	for _, c := range outages.BadNodes {
		t.Run(c.Name, func(t *testing.T) {
			inModes(t, func(t *testing.T, s *rig.Scenario, mode string) {
				rev := c.Begin(s, rig.Setting("mode", mode))
				if mode == "disabled" {
					rev.WaitPodsMade(c.Pods + stormSize)
					return
				}
				rev.WaitReadyPods(c.Pods)
				rev.WaitReady()
				mustNeverHaveFailed(t, rev)
				mustHaveLeftTheScale(t, s)
			}, "enforce", "disabled")
		})
	}
}

func TestABadNodeIsOutlivedUnderAnHPA(t *testing.T) {
	s := cluster.Parallel(t)
	rev := outages.BadNodes[0].Begin(s, outages.HPA()...)
	rev.WaitReady()
	outages.ScaleUp(rev, 8).WaitReadyPods(8)
	mustNeverHaveFailed(t, rev)
	mustHaveLeftTheScale(t, s)
}

func TestANodeThatHealsTakesThePodIfTheOthersAreFull(t *testing.T) {
	inModes(t, func(t *testing.T, s *rig.Scenario, mode string) {
		rev := outages.HiccupBesideFullNodes(s, rig.Setting("mode", mode))
		rev.WaitReady()
		// A pod that avoided the healed node would wait for room elsewhere, for ever.
		if steered := len(rev.History().LivePodsDeleted) > 0; steered != (mode == "enforce") {
			t.Errorf("The history is %+v", rev.History())
		}
	}, "enforce", "disabled")
}

func TestOneRevisionsFailuresMoveNoOthersPods(t *testing.T) {
	s := cluster.Parallel(t)
	emptiest := s.AddEmptiestNode()
	s.Service("failing").PlayOn(emptiest, rig.OutOfCPU())
	failing := outages.Serving(s.Service("failing"))
	s.Eventually("it avoids the node", func() bool {
		health := failing.Health()
		return health != nil && slices.Equal(health.Status.Avoiding, []string{emptiest.Name})
	})

	other := outages.Serving(s.Service("other"))
	if pod := other.ReadyPods()[0]; pod.Spec.NodeName != emptiest.Name || pod.Spec.Affinity != nil && pod.Spec.Affinity.NodeAffinity != nil {
		t.Errorf("Its pod is on %s, with the affinity %v", pod.Spec.NodeName, pod.Spec.Affinity)
	}
	if health := other.Health(); health != nil {
		t.Errorf("A revision that has never failed has %+v", health)
	}
}
