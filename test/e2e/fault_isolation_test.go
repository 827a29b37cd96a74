//go:build e2e

package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

// The order of events is the measure: the hold is complete while another's one request still hangs.
func TestOneRevisionsTroubleDelaysNoOtherHold(t *testing.T) {
	s := cluster.Parallel(t)
	var hanging atomic.Int32
	s.Intercept(func(c rig.Call) rig.Verdict {
		switch {
		case c.Resource == "events":
		case strings.HasPrefix(c.Name, "refused-"), c.Method == http.MethodPost && strings.Contains(string(c.Body), `"refused-`):
			return rig.Verdict{Status: http.StatusInternalServerError}
		case strings.HasPrefix(c.Name, "hanging-") && c.Resource == "deployments/scale":
			hanging.Add(1)
			return rig.Verdict{Delay: 3 * rig.Patience}
		}
		return rig.Verdict{}
	})
	final := rig.Setting("max-retries", "0")
	// The guard gives up on a request after 30 seconds, so this one waits one failure short of its hold.
	other := newFaultSubject(t, s, "other", []rig.Fault{rig.OutOfCPU(), rig.OutOfCPU(), rig.Unadmitted()}, final)
	refused := newFaultSubject(t, s, "refused", []rig.Fault{rig.Late(100*time.Millisecond, rig.OutOfCPU())}, final)
	other.WaitPodsMade(3)
	s.Eventually("the guard meets errors", func() bool { return refused.refusals(time.Time{}) > 3 })
	newFaultSubject(t, s, "hanging", faultScriptStorm, final)
	s.Eventually("a request hangs", func() bool { return hanging.Load() > 0 })

	other.Strike(rig.OutOfCPU(), other.Pods()...)
	other.waitHeld()
	if tries := hanging.Load(); tries != 1 {
		t.Errorf("The hold was complete only after the hanging request had been tried %d times", tries)
	}

	s.Intercept(nil)
	refused.waitHeld()
}
