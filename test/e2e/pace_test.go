//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	outages "revisionguard.dev/revision-guard/test/internal/outage"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

// mustRiskOnePodEachRetry waits out two retries of a fault that lasts.
func mustRiskOnePodEachRetry(t *testing.T, s *rig.Scenario, rev *rig.Revision) {
	t.Helper()
	// Each count is taken between two readings of one hold.
	afterRetry := func(least int32) (retries int32, bound int) {
		s.Eventually("a retry has failed", func() bool {
			before := rev.Record()
			bound = rev.PodsBound()
			after := rev.Record()
			if !before.Held() || !after.Held() || before.Retries != after.Retries {
				return false
			}
			retries = after.Retries
			return retries >= least
		})
		return retries, bound
	}
	first, before := afterRetry(1)
	last, after := afterRetry(first + 2)
	// The rig's own watch may be a pod behind.
	if pods := after - before; pods > int(last-first)+1 {
		t.Errorf("%d pods reached a node in %d retries", pods, last-first)
	}
}

func TestCoreARejectedScaleUpIsPaced(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]rig.Option{"kpa": nil, "hpa": outages.HPA(), "stock": {rig.Setting("mode", "disabled")}} {
		t.Run(name, func(t *testing.T) {
			s := cluster.Parallel(t)
			rev := outages.RejectedScaleUp(s, outages.WideScale, options...)
			if name == "stock" {
				s.Eventually("it storms", func() bool { return rev.PodsBound() > outages.WideScale+stormSize })
				return
			}
			mustRiskOnePodEachRetry(t, s, rev)
			waitFailing(s, rev, "OutOfCPU", "Capped at 1 replica")
			if replicas := rev.Replicas(); replicas != outages.WideScale {
				t.Errorf("The Deployment wants %d pods", replicas)
			}
			s.Heal()
			rev.WaitReadyPods(outages.WideScale)
			mustNeverHaveFailed(t, rev)
			mustHaveLeftTheScale(t, s)
		})
	}
}

func TestAPatchyFaultHoldsNoScaleUpBack(t *testing.T) {
	inModes(t, func(t *testing.T, s *rig.Scenario, mode string) {
		// No retry comes, so only the pods that are admitted can make up for the others.
		rev := outages.PatchyScaleUp(s, 30, rig.Setting("mode", mode), noRetry)
		rev.WaitReadyPods(30)
		mustNeverHaveFailed(t, rev)
	}, "enforce", "disabled")
}

func TestACappedRevisionShrinksWithItsDemand(t *testing.T) {
	inModes(t, func(t *testing.T, s *rig.Scenario, mode string) {
		rev := s.Service("app").Deploy(rig.Setting("mode", mode), noRetry, rig.MinScale(4))
		rev.WaitReadyPods(4)
		outages.Reject(s, s.Nodes, func() *rig.Revision { return outages.ScaleUp(rev, 8) })
		if mode == "enforce" {
			rev.WaitState(guard.StateCapped)
		}
		outages.ScaleUp(rev, 1).WaitReplicas(1)
		s.Eventually("one pod is left, and serves", func() bool { return len(rev.ReadyPods()) == 1 && len(rev.GatedPods()) == 0 })
		mustHaveLeftTheScale(t, s)
	}, "enforce", "disabled")
}

func TestCoreARejectedRollIsPacedAndLosesNoReadyPod(t *testing.T) {
	inModes(t, func(t *testing.T, s *rig.Scenario, mode string) {
		rev := outages.RejectedRoll(s, 3, rig.Setting("mode", mode))
		stream := rev.Stream(1, rig.Patience)
		if mode == "enforce" {
			mustRiskOnePodEachRetry(t, s, rev)
		} else {
			rev.WaitPodsMade(stormSize)
		}
		if history := rev.History(); len(history.ReadyPodsDeleted) > 0 {
			t.Errorf("The history is %+v", history)
		}
		s.Heal()
		s.Eventually("the roll is over", func() bool { return outages.Rolled(rev) })
		mustLoseNone(t, stream)
		mustHaveLeftTheScale(t, s)
	}, "enforce", "disabled")
}

// A twin would storm for all that time, so only the bench has one.
func TestTheWaitStaysShortThroughALongFault(t *testing.T) {
	s := cluster.Parallel(t)
	rev := outages.RejectedReplacement(s)
	var record *guard.Record
	s.Within(outages.LongFault+rig.Patience, "the fault has lasted", func() bool {
		time.Sleep(time.Second)
		record = rev.Record()
		return record.Held() && record.HeldAt.Sub(record.Causes[0].First) > outages.LongFault-15*time.Second
	})
	if wait := record.RetryAt.Sub(record.HeldAt); wait < 10*time.Second || wait > 17*time.Second {
		t.Errorf("The wait is %v: %+v", wait, record)
	}
	s.Heal()
	rev.WaitReady()
}

func TestAFirstDeployThatHealsBeforeItsDeadlineTurnsReady(t *testing.T) {
	s := cluster.Parallel(t)
	outages.HealBeforeDeadline(s).WaitReady()
}

func TestPodsThatServeBrieflyStartTheWaitOver(t *testing.T) {
	s := cluster.Parallel(t)
	rev := outages.ShortLives(s)
	first := rev.WaitState(guard.StateStopped)
	var second *guard.Record
	s.Eventually("it is stopped again", func() bool {
		second = rev.Record()
		return second.Held() && second.HeldAt.After(first.HeldAt)
	})
	if wait := second.RetryAt.Sub(second.HeldAt); wait > 3*time.Second {
		t.Errorf("The wait is %v: %+v", wait, second)
	}
	if slices.ContainsFunc(rev.Events(), func(e corev1.Event) bool { return e.Reason == "Recovered" }) {
		t.Error("It was said to have recovered")
	}
}

// Serving reads the first pod by name, and Kubernetes cuts a long name short.
func TestServingNeverReadsAGatedPod(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"app", strings.Repeat("long-", 10) + "name"} {
		t.Run(name, func(t *testing.T) {
			s := cluster.Parallel(t)
			s.Play(rig.OutOfCPU())
			rev := s.Service(name).Deploy(rig.MinScale(3), rig.Setting("keep-failed-pods", "0"), rig.Setting("max-retry-delay", "2s"))
			s.Eventually("three retries have failed", func() bool { r := rev.Record(); return r.Held() && r.Retries >= 3 })
			waitStopped(rev, "OutOfCPU")
			history := rev.History()
			if history.PodsBound == history.PodsMade || slices.ContainsFunc(history.Ready, func(r rig.ReadyState) bool { return r.Reason == corev1.PodReasonSchedulingGated }) {
				t.Errorf("The history is %+v", history)
			}
		})
	}
}

func TestATrialWaitsForTheRoomOfItsOwnStoppingPod(t *testing.T) {
	s := cluster.Parallel(t)
	s.Nodes[1].Cordon()
	s.Nodes[0].SetAllocatable(corev1.ResourcePods, "1")
	s.SetDrain(10 * time.Second)
	s.Play(rig.CrashLoop(rig.Exit{Code: 1}))
	rev := s.Service("app").Deploy(rig.Setting("max-restarts", "1"))
	rev.WaitState(guard.StateStopped)
	s.Eventually("its trial has no room", func() bool {
		return slices.ContainsFunc(rev.Pods(), func(pod corev1.Pod) bool {
			return pod.DeletionTimestamp == nil && len(pod.Status.Conditions) > 0 && pod.Status.Conditions[0].Reason == corev1.PodReasonUnschedulable
		})
	})
	s.Stays(2*time.Second, "it is still on trial", func() bool { r := rev.Record(); return r.Held() || r.TrialPods > 0 })
	s.Heal()
	rev.WaitReady()
}
