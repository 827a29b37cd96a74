//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"knative.dev/serving/pkg/apis/autoscaling"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

func TestStopsEndWhileKnativesWebhookIsDown(t *testing.T) {
	s := cluster.Serial(t)
	allowRetries := withholdRetries(s.Scenario)
	subject := func(name string, script []rig.Fault, options ...rig.Option) faultSubject {
		return newFaultSubject(t, s.Scenario, name, script, quickRetries(options...)...)
	}
	// An HPA never leaves zero, so only the guard can give that one a pod.
	before := []faultSubject{subject("kpa", faultScriptStorm), subject("hpa", faultScriptStorm, rig.Class(autoscaling.HPA))}
	during, lasting := subject("during", faultScriptHealthy), subject("lasting", faultScriptHealthy, noRetry)
	for _, f := range before {
		f.waitHeld()
	}
	during.WaitReady()
	lasting.WaitReady()

	s.Stop(rig.Webhook)
	allowRetries()
	during.beginStorm(faultScriptStorm)
	lasting.beginStorm(faultScriptStorm)
	lasting.mustEndItsStormWithoutKnativesWebhook()
	healing := slices.Concat(before, []faultSubject{during})
	for _, f := range healing {
		s.Eventually("a retry of "+f.Name+" has failed", func() bool { r := f.Record(); return r.Held() && r.Retries > 0 })
	}
	// A new process knows only what is stored.
	s.Guard(0).Restart()
	for _, f := range healing {
		f.service.Heal()
	}
	for _, f := range healing {
		f.WaitReadyPods(1)
	}

	s.Start(rig.Webhook)
	for _, f := range healing {
		f.waitFree()
		if deleted := f.History().ReadyPodsDeleted; len(deleted) > 0 {
			t.Errorf("Ready pods were deleted: %v", deleted)
		}
	}
	lasting.waitHeld()
	lasting.StaysAtZero(time.Second)
	lasting.mustHaveAWayOut()
}

func TestKnativesWebhookHangs(t *testing.T) {
	s := cluster.Parallel(t)
	s.Intercept(func(c rig.Call) rig.Verdict {
		if c.IsWrite() && (strings.HasPrefix(c.Resource, "revisions") || strings.HasPrefix(c.Resource, "podautoscalers")) {
			// Longer than any wait of this test.
			return rig.Verdict{Delay: 3 * rig.Patience}
		}
		return rig.Verdict{}
	})
	f := newFaultSubject(t, s, "app", faultScriptStorm, rig.Class(autoscaling.KPA), rig.Setting("max-retries", "0"))
	f.mustEndItsStormWithoutKnativesWebhook()

	s.Intercept(nil)
	f.waitHeld()
	f.StaysAtZero(time.Second)
	f.mustHaveAWayOut()
}

func TestKnativesWebhookIsSlow(t *testing.T) {
	s := cluster.Parallel(t)
	s.Intercept(func(c rig.Call) rig.Verdict {
		if c.IsWrite() && (strings.HasPrefix(c.Resource, "revisions") || strings.HasPrefix(c.Resource, "podautoscalers")) {
			return rig.Verdict{Delay: 3 * time.Second}
		}
		return rig.Verdict{}
	})
	s.Play(rig.OutOfCPU())
	waitStopped(s.Service("app").Submit(rig.MinScale(1), noRetry), "OutOfCPU")
}

// mustEndItsStormWithoutKnativesWebhook checks that the gate stands in for a stop that cannot be
// written, and that the guard says what is in its way.
func (f faultSubject) mustEndItsStormWithoutKnativesWebhook() {
	f.t.Helper()
	f.WaitState(guard.StateStopped)
	f.waitGated()
	if event := f.WaitEvent("WriteFailed"); !strings.Contains(event.Message, "Knative's webhook") {
		f.t.Errorf("The Event %q does not point to Knative's webhook", event.Message)
	}
	if f.state().ClassHeld {
		f.t.Fatal("The class is held, so the webhook was not in the way")
	}
}
