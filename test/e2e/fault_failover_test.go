//go:build e2e

package e2e

import (
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

func TestLeaderDiesInAStorm(t *testing.T) {
	s := cluster.Serial(t)
	leader, standby := s.Guard(0), s.Guard(1)
	standby.Start()

	// These two failures leave no pod behind, so only a replica that watched them can know of them.
	counted := newFaultSubject(t, s.Scenario, "counted", []rig.Fault{rig.OutOfCPU(), rig.OutOfCPU(), rig.Unadmitted()},
		rig.Setting("keep-failed-pods", "0"), rig.Setting("max-retries", "0"))
	counted.WaitPodsMade(3)
	s.Eventually("the failed pods are pruned", func() bool { return len(counted.Pods()) == 1 })

	killed := make(chan time.Time, 1)
	kill := sync.OnceFunc(func() {
		killed <- time.Now()
		leader.Kill()
	})
	s.Intercept(func(c rig.Call) rig.Verdict {
		if storesHold(c) && c.Replica == 0 {
			kill()
			return rig.Verdict{Status: http.StatusServiceUnavailable}
		}
		return rig.Verdict{}
	})
	storming := newFaultSubject(t, s.Scenario, "storming", faultScriptStorm, rig.Setting("max-retries", "0"))
	s.Eventually("the leader is killed", func() bool { return len(killed) > 0 })
	death := <-killed

	standby.WaitLeader()
	storming.waitHeld()
	// While nobody led, only the standby's webhook could end the storm.
	if bound := storming.PodsBound(); bound > 5 {
		t.Errorf("%d pods reached a node", bound)
	}
	t.Logf("From the kill to the new leader: %v. To its hold: %v",
		standbyElectedAt(t, s).Sub(death).Round(time.Millisecond), storming.writes(death)[0].Time.Sub(death).Round(time.Millisecond))
	mustWriteOnlyAsLeader(t, s)

	counted.Strike(rig.OutOfCPU(), counted.Pods()...)
	counted.waitHeld()
	if causes := counted.Record().Causes; len(causes) != 1 || causes[0].Count != 3 {
		t.Errorf("The new leader counted %+v, want 3 failures", causes)
	}
	storming.mustHaveAWayOut()
}

func TestCleanShutdownHandsOverTheLease(t *testing.T) {
	s := cluster.Serial(t)
	leader, standby := s.Guard(0), s.Guard(1)
	standby.Start()
	f := newFaultSubject(t, s.Scenario, "app", faultScriptStorm, rig.Setting("max-retries", "0"))
	f.waitHeld()
	holder := func() string {
		lease, err := s.Kube.CoordinationV1().Leases(rig.SystemNamespace).Get(t.Context(), guard.LeaseName, metav1.GetOptions{})
		s.Must(err)
		return ptr.Deref(lease.Spec.HolderIdentity, "")
	}

	// The standby is kept from the lease, so that only the leader itself can have given it up.
	exited := make(chan struct{})
	s.InterceptAll(func(c rig.Call) rig.Verdict {
		if c.Resource == "leases" && c.Replica == 1 && c.IsWrite() {
			select {
			case <-exited:
			case <-t.Context().Done():
			}
		}
		return rig.Verdict{}
	})
	signalled := time.Now()
	leader.Stop()
	left, took := holder(), time.Since(signalled)
	close(exited)
	if code := leader.ExitCode(); code != 0 || left != "" {
		t.Errorf("The leader exited with %d and left the lease to %q, want 0 and nobody", code, left)
	}
	standby.WaitLeader()
	t.Logf("From SIGTERM to the exit: %v. To the new leader: %v",
		took.Round(time.Millisecond), standbyElectedAt(t, s).Sub(signalled).Round(time.Millisecond))

	f.mustHaveAWayOut()
	mustWriteOnlyAsLeader(t, s)
}

func TestLeaderThatCannotRenewStopsWriting(t *testing.T) {
	s := cluster.Serial(t)
	s.Guard(1).Start()
	s.InterceptAll(func(c rig.Call) rig.Verdict {
		if c.Resource == "leases" && c.Replica == 0 {
			return rig.Verdict{Status: http.StatusInternalServerError}
		}
		return rig.Verdict{}
	})
	s.Guard(1).WaitLeader()
	deposed := time.Now()

	f := newFaultSubject(t, s.Scenario, "app", faultScriptStorm, rig.Setting("max-retries", "0"), rig.Setting("keep-failed-pods", "1"))
	f.waitHeld()
	s.Eventually("the failed pods are pruned", func() bool { return len(f.DeadPods()) == 1 })
	for _, c := range s.GuardWrites() {
		if c.Replica == 0 && c.Time.After(deposed) {
			t.Errorf("The deposed leader wrote: %s", c)
		}
	}
	if !s.Guard(0).Running() {
		t.Error("The deposed leader has exited, and should have become the standby")
	}
}

// standbyElectedAt is when replica 1 first wrote the lease.
func standbyElectedAt(t *testing.T, s *rig.SerialScenario) time.Time {
	t.Helper()
	calls := s.AllGuardCalls()
	i := slices.IndexFunc(calls, func(c rig.Call) bool {
		return c.Replica == 1 && c.Resource == "leases" && c.IsWrite() && c.Status == http.StatusOK
	})
	if i < 0 {
		t.Fatal("The standby never took the lease")
	}
	return calls[i].Time
}

func mustWriteOnlyAsLeader(t *testing.T, s *rig.SerialScenario) {
	t.Helper()
	elected := standbyElectedAt(t, s)
	for _, c := range s.AllGuardCalls() {
		// A review of its own rights is a question, though it is sent as a POST.
		if c.Replica == 1 && c.IsWrite() && c.Time.Before(elected) && c.Resource != "leases" && c.Resource != "selfsubjectaccessreviews" {
			t.Errorf("The standby wrote: %s", c)
		}
	}
}
