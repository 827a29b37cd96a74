//go:build e2e

package e2e

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

// storedHistory gives nothing until a history is stored, and fails the test on one that is not valid.
func storedHistory(t *testing.T, rev *rig.Revision) (failures int, reasons []string) {
	t.Helper()
	text, stored := rev.PodAutoscaler().Annotations[guard.HistoryAnnotation]
	if !stored {
		return 0, nil
	}
	h, err := guard.ParseHistory(text, rev.Get().UID)
	if err != nil {
		t.Fatalf("The stored history is not valid: %v\n%s", err, text)
	}
	for _, tally := range h.Failures {
		failures += int(tally.Count)
	}
	for _, action := range h.Actions {
		reasons = append(reasons, action.Reason)
	}
	return failures, reasons
}

func TestHistoryOutlastsPodsEventsAndTheGuard(t *testing.T) {
	s := cluster.Serial(t)
	s.Play(rig.OutOfCPU())
	rev, twin := s.Service("app").Submit(noRetry, rig.Setting("keep-failed-pods", "0")), s.Service("twin")
	twin.Play(rig.Healthy())
	healthy := established(twin, 1)
	waitStopped(rev, "OutOfCPU")
	var stored int
	s.Eventually("its history is stored", func() bool { stored, _ = storedHistory(t, rev); return stored > 0 })

	s.Guard(0).Kill()
	s.Kubectl("delete", "events", "--all")
	s.Guard(0).Restart()
	s.Heal()
	rev.Release()
	waitRecovered(rev)
	if failures, reasons := storedHistory(t, rev); failures < stored || failures >= rev.PodsMade() || !slices.Contains(reasons, "Stopped") {
		t.Errorf("After %d pods, the history has %d failures and %q", rev.PodsMade(), failures, reasons)
	}
	mustNotHaveRolled(t, rev)
	if slices.ContainsFunc(s.GuardWrites(), func(c rig.Call) bool { return c.Name == healthy.Name }) {
		t.Error("The guard wrote to a healthy revision")
	}
}

func TestSlowEvictionsStayReportedAndAreNeverHeld(t *testing.T) {
	inModes(t, func(t *testing.T, s *rig.Scenario, mode string) {
		rev := established(s.Service("app"), 2, rig.Setting("mode", mode), rig.Setting("stable-after", "1s"), rig.Limit(corev1.ResourceEphemeralStorage, "2Mi"))
		for i := range 6 {
			rev.Strike(rig.EvictOverLimit(), rev.ReadyPods()[0])
			rev.WaitPodsMade(3 + i)
			rev.WaitReadyPods(2)
			rev.WaitSettled()
			if health := rev.Condition(guard.ConditionPodsHealthy); mode == "enforce" && i > 1 && !health.IsFalse() {
				t.Errorf("After eviction %d, PodsHealthy is %+v", i+1, health)
			}
		}
		if history := rev.History(); history.PodsMade != 8 || len(history.LivePodsDeleted) > 0 {
			t.Errorf("The revision's past is %+v", history)
		}
		mustOnlyHaveReported(t, s, rev)
	}, "enforce", "disabled")
}
