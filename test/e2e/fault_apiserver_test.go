//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"knative.dev/serving/pkg/apis/autoscaling"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

func TestAPIServerRestarts(t *testing.T) {
	s := cluster.Serial(t)
	held := newFaultSubject(t, s.Scenario, "held", faultScriptStorm, rig.Setting("max-retries", "0"))
	serving := newFaultSubject(t, s.Scenario, "serving", faultScriptHealthy)
	later := newFaultSubject(t, s.Scenario, "later", faultScriptHealthy, rig.Setting("retry-delay", "1h"), rig.Setting("max-retry-delay", "1h"))
	held.waitHeld()
	held.WaitSettled()
	serving.WaitReady()
	later.WaitReady()
	pods, pid := held.PodsMade(), s.Guard(0).PID()

	s.Restart(rig.APIServer)
	back := time.Now()
	later.beginStorm(faultScriptStorm)
	later.waitHeld()
	t.Logf("From the API server's return to the hold of a new storm: %v", time.Since(back).Round(time.Second))

	held.waitHeld()
	if made := held.PodsMade(); made != pods {
		t.Errorf("The held revision made %d pods across the restart", made-pods)
	}
	if writes := serving.writes(time.Time{}); len(writes) > 0 {
		t.Errorf("The healthy revision was written to: %v", writes)
	}
	if !s.Guard(0).Running() || s.Guard(0).PID() != pid {
		t.Error("The guard did not outlive the API server")
	}
	held.mustHaveAWayOut()
	serving.MustServe()
}

// blindGuard cuts the guard's watches, and keeps a replica from some resources until see is called.
// Their watches then find that their place has expired, so that the informers list again.
func blindGuard(t *testing.T, s *rig.SerialScenario, replica int, resources ...string) (see func()) {
	t.Helper()
	seeing := make(chan struct{})
	var waiting atomic.Int32
	s.InterceptAll(func(c rig.Call) rig.Verdict {
		if c.Replica != replica || c.Namespace != "" || !slices.Contains(resources, c.Resource) {
			return rig.Verdict{}
		}
		waiting.Add(1)
		<-seeing
		if c.Watch {
			return rig.Verdict{Status: http.StatusGone}
		}
		return rig.Verdict{}
	})
	see = sync.OnceFunc(func() {
		s.InterceptAll(nil)
		close(seeing)
	})
	t.Cleanup(see)
	s.Eventually("the guard asks for new watches", func() bool {
		if waiting.Load() == 0 {
			s.DropWatches()
		}
		return int(waiting.Load()) >= len(resources)
	})
	return see
}

func TestWatchesAreDroppedInAStorm(t *testing.T) {
	s := cluster.Serial(t)
	// These pods fail unseen, and no later failure gives the guard a second chance.
	f := newFaultSubject(t, s.Scenario, "app", []rig.Fault{rig.NeverReady(), rig.OutOfCPU(), rig.OutOfCPU(), rig.OutOfCPU(), rig.Unadmitted()},
		rig.Setting("max-retries", "0"), rig.Class(autoscaling.KPA))
	f.WaitPodsMade(1)
	s.Eventually("the pod runs", func() bool {
		return slices.ContainsFunc(f.Pods(), func(pod corev1.Pod) bool { return pod.Status.PodIP != "" })
	})

	seePods := blindGuard(t, s, 0, "pods")
	f.Strike(rig.OutOfCPU(), f.Pods()...)
	f.WaitPodsMade(5)
	if state := f.State(); state != rig.NotHeld {
		t.Fatalf("The revision is %s, so the guard was not blind", state)
	}
	seePods()
	f.waitHeld()

	// The caches now keep the record and the held class for as long as the release takes.
	seeHolds := blindGuard(t, s, 0, "podautoscalers", "revisionhealths")
	f.mustHaveAWayOut()
	seeHolds()
	s.Stays(2*time.Second, "the released revision is free", func() bool {
		// Serving may yet write back a stale condition, so those are only waited for.
		state := f.state()
		return state.Record == rig.NotHeld && !state.ClassHeld && state.Replicas == 1
	})
	f.waitFree()
	if deleted := f.History().ReadyPodsDeleted; len(deleted) > 0 {
		t.Errorf("A stale cache cost the Ready pods %v", deleted)
	}
}

func TestAPIServerRefusesRequests(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusConflict, http.StatusTooManyRequests, http.StatusInternalServerError} {
		t.Run(fmt.Sprint(status), func(t *testing.T) { refusedRequestsConverge(t, status) })
	}
}

func refusedRequestsConverge(t *testing.T, status int) {
	s := cluster.Parallel(t)
	var outage atomic.Bool
	outage.Store(true)
	var mu sync.Mutex
	tries := map[string]int{}
	s.Intercept(func(c rig.Call) rig.Verdict {
		if c.Resource == "events" || c.Resource == "pods" || !c.IsWrite() && status == http.StatusConflict {
			return rig.Verdict{}
		}
		if outage.Load() {
			return rig.Verdict{Status: status}
		}
		// After the outage, every write is refused once.
		mu.Lock()
		defer mu.Unlock()
		if c.IsWrite() {
			if tries[c.Resource]++; tries[c.Resource]%2 == 1 {
				return rig.Verdict{Status: status}
			}
		}
		return rig.Verdict{}
	})
	f := newFaultSubject(t, s, "app", []rig.Fault{rig.OutOfCPU(), rig.OutOfCPU(), rig.OutOfCPU(), rig.Unadmitted()},
		rig.Class(autoscaling.KPA), rig.Setting("max-retries", "0"))

	s.Eventually("the guard is refused", func() bool { return f.refusals(time.Time{}) > 0 })
	// Each change to the revision earns a try. Once those are over, any request is of the guard's own accord.
	f.WaitPodsMade(4)
	f.WaitSettled()
	began := time.Now()
	s.Eventually("the guard keeps trying", func() bool {
		return time.Since(began) > 3*time.Second && f.refusals(began) > 0
	})
	if tries, elapsed := f.refusals(began), time.Since(began); float64(tries) > 20+5*elapsed.Seconds() {
		t.Errorf("The guard was refused %d times in %v, which is no back-off", tries, elapsed)
	}

	outage.Store(false)
	f.waitHeld()
	f.StaysAtZero(time.Second)
	f.mustHaveAWayOut()
}
