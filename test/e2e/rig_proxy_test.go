//go:build e2e

package e2e

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

func TestRigInterceptsTheGuard(t *testing.T) {
	s := cluster.Parallel(t)
	var scaleCalls atomic.Int32
	var answered atomic.Bool
	s.Intercept(func(c rig.Call) rig.Verdict {
		if c.Resource == "deployments/scale" && scaleCalls.Add(1) == 1 {
			return rig.Verdict{Status: http.StatusInternalServerError}
		}
		return rig.Verdict{After: func() { answered.Store(true) }}
	})
	s.Play(rig.OutOfCPU())
	rev := s.Service("app").Deploy(rig.Setting("max-retries", "0"))
	rev.WaitState(guard.StateStopped)
	rev.StaysAtZero(time.Second)

	scales := slices.DeleteFunc(s.GuardWrites(), func(c rig.Call) bool { return c.Resource != "deployments/scale" })
	if len(scales) < 2 || scales[0].Status != http.StatusInternalServerError || scales[0].Name != rev.DeploymentName() || !answered.Load() {
		t.Errorf("The scale writes were %v and After ran: %t. Want a refused write, then another", scales, answered.Load())
	}
}

func TestRigControlsTheGuard(t *testing.T) {
	s := cluster.Serial(t)
	first, second := s.Guard(0), s.Guard(1)
	second.Start()
	if !first.IsLeader() || second.IsLeader() {
		t.Fatal("The replica that started first must lead alone")
	}
	if metrics := second.Metrics(); !strings.Contains(metrics, "# TYPE") {
		t.Errorf("Metrics = %.200q, want Prometheus' text format", metrics)
	}

	dropped := time.Now()
	s.DropWatches()
	s.Eventually("the guard watches again", func() bool {
		return slices.ContainsFunc(s.AllGuardCalls(), func(c rig.Call) bool { return c.Watch && c.Time.After(dropped) })
	})
	s.SetConfig(map[string]string{"max-failures": "4"})
	first.Stop()
	second.WaitLeader()
}
