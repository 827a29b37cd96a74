//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"knative.dev/serving/pkg/apis/autoscaling"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

func TestWebhookRefusesConnections(t *testing.T) {
	s := cluster.Serial(t)
	f := newFaultSubject(t, s.Scenario, "app", faultScriptHealthy, rig.Setting("retry-delay", "1h"), rig.Setting("max-retry-delay", "1h"))
	f.WaitReady()

	s.Stop(rig.Webhook)
	f.beginStorm(faultScriptStorm)
	f.mustBeScaledDownWithNoRecord()

	s.Start(rig.Webhook)
	f.waitHeld()
	f.StaysAtZero(time.Second)
	f.mustHaveAWayOut()
}

// An HPA never leaves zero, so only the guard can end a stop that it could not record.
func TestWebhookIsDownUntilAfterAStop(t *testing.T) {
	s := cluster.Serial(t)
	retried := s.Service("retried").Submit(rig.Class(autoscaling.HPA), rig.Setting("retry-delay", "2s"))
	inherited := s.Service("inherited").Submit(rig.Class(autoscaling.HPA), noRetry)
	retried.WaitReady()
	inherited.WaitReady()

	s.Stop(rig.Webhook)
	for _, rev := range []*rig.Revision{inherited, retried} {
		outage(rev)
		s.Eventually(rev.Name+" has been stopped", func() bool { return slices.Contains(rev.History().Replicas, 0) })
	}
	inherited.WaitAtZero()
	s.Heal()
	retried.WaitReadyPods(1)

	s.Guard(0).Restart()
	inherited.WaitReadyPods(1)
}

func TestWebhookHangs(t *testing.T) {
	s := cluster.Parallel(t)
	s.Intercept(func(c rig.Call) rig.Verdict {
		if c.IsWrite() && (strings.HasPrefix(c.Resource, "revisions") || strings.HasPrefix(c.Resource, "podautoscalers")) {
			// Longer than any wait of this test.
			return rig.Verdict{Delay: 3 * rig.Patience}
		}
		return rig.Verdict{}
	})
	f := newFaultSubject(t, s, "app", faultScriptStorm, rig.Class(autoscaling.KPA), rig.Setting("max-retries", "0"))
	f.mustBeScaledDownWithNoRecord()

	s.Intercept(nil)
	f.waitHeld()
	f.StaysAtZero(time.Second)
	f.mustHaveAWayOut()
}

// mustBeScaledDownWithNoRecord checks that the guard scales to zero, again once that is undone, and
// says what stands in its way.
func (f faultSubject) mustBeScaledDownWithNoRecord() {
	f.t.Helper()
	began := time.Now()
	// The autoscaler can undo a scale before a read would see it.
	zeros := func() int {
		return len(slices.DeleteFunc(f.History().Replicas, func(n int32) bool { return n != 0 }))
	}
	f.s.Eventually(f.Name+" is scaled to zero", func() bool { return zeros() > 0 })
	before := zeros()
	f.Scale(1)
	f.s.Eventually(f.Name+" is scaled to zero again", func() bool { return zeros() > before })

	if event := f.WaitEvent("WriteFailed"); !strings.Contains(event.Message, "Knative's webhook") {
		f.t.Errorf("The Event %q does not point to Knative's webhook", event.Message)
	}
	if state := f.State(); state != rig.NotHeld {
		f.t.Fatalf("The revision is %s, so the webhook was not in the way", state)
	}
	f.t.Logf("In %v: %d pods, replicas %v", time.Since(began).Round(time.Second), f.PodsMade(), f.History().Replicas)
}
