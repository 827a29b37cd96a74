//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

// storedHistory gives nothing until a history is stored.
func storedHistory(t *testing.T, rev *rig.Revision) (failures int, reasons []string) {
	t.Helper()
	health := rev.Health()
	if health == nil {
		return 0, nil
	}
	h := health.Status.History
	for _, tally := range h.Failures {
		failures += int(tally.Count)
	}
	for _, action := range h.Actions {
		reasons = append(reasons, action.Reason)
	}
	return failures, reasons
}

func waitStoredFailures(t *testing.T, s *rig.Scenario, rev *rig.Revision, least int) (failures int) {
	t.Helper()
	s.Eventually(fmt.Sprintf("the history of %s has %d failures", rev.Name, least), func() bool {
		failures, _ = storedHistory(t, rev)
		return failures >= least
	})
	return failures
}

// deleteRevision replaces a service's revision and deletes it, as Knative's garbage collector would.
func deleteRevision(s *rig.Scenario, service *rig.Service, rev *rig.Revision) {
	service.Deploy()
	s.Kubectl("delete", "revision", rev.Name)
	s.Eventually("the guard has seen the deletion", func() bool { return rev.Health().Status.RevisionUID == "" })
}

func TestHistoryIsNotLost(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		happen func(*testing.T, *rig.Scenario, *rig.Revision)
		state  string
	}{
		"when the revision is deleted": {func(_ *testing.T, s *rig.Scenario, rev *rig.Revision) { deleteRevision(s, s.Service("app"), rev) }, "deleted"},
		"in a forced release": {func(t *testing.T, s *rig.Scenario, rev *rig.Revision) {
			plugin(t, s, "release", rev.Name, "--force").prints("was stopped, and is released")
			rev.WaitReady()
		}, "healthy"},
		"in a spell of the mode disabled": {func(_ *testing.T, s *rig.Scenario, rev *rig.Revision) {
			s.Kubectl("annotate", "namespace", s.Namespace, guard.AnnotationPrefix+"mode=disabled")
			s.Eventually("the verdict is withdrawn", func() bool { return rev.Health().Status.State == "" })
			rev.WaitReady()
			s.Kubectl("annotate", "namespace", s.Namespace, guard.AnnotationPrefix+"mode-")
			s.Eventually("the verdict is back", func() bool { return rev.Health().Status.State == guard.StateHealthy })
		}, "healthy"},
	} {
		t.Run(name, func(t *testing.T) {
			s := cluster.Parallel(t)
			rev := stoppedForGood(s, "app", rig.MinScale(1), rig.Setting("keep-failed-pods", "0"))
			s.Eventually("all pods are pruned", func() bool { return len(rev.Pods()) == 0 })
			rev.WaitSettled()
			// The stop may have deleted the last pod before it failed.
			past := rev.History()
			before := waitStoredFailures(t, s, rev, max(3, past.PodsMade-len(past.LivePodsDeleted)))
			s.Heal()
			c.happen(t, s, rev)
			if got := historyOf(t, s, rev); got.Failures != before || got.State != c.state || got.steps()["Stopped"] != 1 {
				t.Errorf("Got %+v, want %d failures and the state %s", got, before, c.state)
			}
		})
	}
}

func TestEachExitHasItsOwnTime(t *testing.T) {
	const exits = 18
	s := cluster.Parallel(t)
	rev := established(s.Service("app"), 1)
	began := time.Now()
	rev.Strike(rig.Crash(exits, rig.Exit{Code: 1}))
	waitStoredFailures(t, s, rev, exits)

	// The node rests a second between two exits.
	got := historyOf(t, s, rev)
	if first, last := got.Timeline[0].First, got.Timeline[len(got.Timeline)-1].Last; got.Failures != exits || last.Sub(first) < (exits-2)*time.Second {
		t.Errorf("Got %+v", got)
	}
	if rate, least := rev.Health().Status.FailuresPerMinute, exits/max(1, time.Since(began).Minutes()); rate < least {
		t.Errorf("The rate is %v, want %v", rate, least)
	}
}

func TestHistoryCountsBlockedPods(t *testing.T) {
	s := cluster.Parallel(t)
	s.Play(rig.ImagePullError())
	rev, twin := s.Service("app").Submit(rig.MinScale(2), rig.Setting("stable-after", "1s")), s.Service("twin").Submit(rig.Setting("mode", "disabled"))
	waitStoredFailures(t, s, rev, 2)
	s.Eventually("status judges the twin by its pods", func() bool { return strings.Contains(plugin(t, s, "status").stdout, twin.Name) })
	s.Heal()
	waitRecovered(rev)
	if got := historyOf(t, s, rev); got.Failures != 2 || got.Timeline[0].Cause != "ImagePullFailed" || twin.Health() != nil {
		t.Errorf("Got %+v, and the twin has %+v", got, twin.Health())
	}
}

func TestHistoryOutlastsBothReplicasAndThePods(t *testing.T) {
	const crashes, mayLose = 6, 5 * time.Second
	s := cluster.Serial(t)
	s.Guard(1).Start()
	served := established(s.Service("served"), 1)
	served.Strike(rig.Crash(crashes, rig.Exit{Code: 1}))
	s.Service("storm").Play(rig.Late(300*time.Millisecond, rig.OutOfCPU()))
	storm := s.Service("storm").Deploy(rig.Setting("mode", "dry-run"))
	waitStoredFailures(t, s.Scenario, served, crashes)
	failed := len(storm.DeadPods())
	s.Stays(mayLose, "the storm is not held", func() bool { return storm.State() == rig.NotHeld })

	s.Guard(0).Kill()
	s.Guard(1).Kill()
	s.Heal()
	s.Kubectl("delete", "pods", "--all", "--wait=false")
	s.Eventually("the dead pods are gone", func() bool { return len(storm.DeadPods()) == 0 })
	s.Guard(0).Restart()
	waitRecovered(served)
	if got := historyOf(t, s.Scenario, served); got.Failures != crashes {
		t.Errorf("Got %+v, want %d crashes", got, crashes)
	}
	if got := historyOf(t, s.Scenario, storm); failed == 0 || got.Failures < failed || got.Failures > storm.PodsMade() {
		t.Errorf("Got %d failures of %d pods, want the %d from %s before the kill", got.Failures, storm.PodsMade(), failed, mayLose)
	}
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
