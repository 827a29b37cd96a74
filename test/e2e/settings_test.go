//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

func waitConfigWarning(t *testing.T, s *rig.SerialScenario, parts ...string) {
	t.Helper()
	s.Eventually("the ConfigMap has a warning with "+strings.Join(parts, " and "), func() bool {
		events, err := s.Kube.CoreV1().Events(rig.SystemNamespace).List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=" + guard.ConfigName})
		s.Must(err)
		return slices.ContainsFunc(events.Items, func(e corev1.Event) bool {
			return e.Type == corev1.EventTypeWarning && containsAll(e.Message, parts...)
		})
	})
}

func TestCoreSettingsChangeWithNoRestart(t *testing.T) {
	s := cluster.Serial(t)
	pid := s.Guard(0).PID()
	// Six pods fail and the seventh waits, so only the limit decides whether there is a stop.
	s.Play(rig.OutOfCPU(), append(slices.Repeat([]rig.Fault{rig.OutOfCPU()}, 5), rig.Unadmitted())...)
	s.Nodes[1].Cordon()
	s.SetConfig(map[string]string{"max-failures": " 7 \r\n", "mode": "Enforce", "retry-delay": "9m"})
	s.SetConfig(map[string]string{"max-failures": "-1", "max-retrys": "2"})
	waitConfigWarning(t, s, "max-failures", "-1", "whole number")
	waitConfigWarning(t, s, "max-retrys", "max-retries")
	rev := s.Service("app").Deploy(rig.Setting("stable-after", "30"))
	waitFailing(s.Scenario, rev, "OutOfCPU", "6 pods")
	mustOnlyHaveReported(t, s.Scenario, rev)
	if event := rev.WaitEvent("InvalidSetting"); !containsAll(event.Message, "stable-after", "30s") {
		t.Errorf("The warning is: %s", event.Message)
	}

	s.SetConfig(map[string]string{"max-failures": "6"})
	waitStopped(rev, "OutOfCPU")

	s.Heal()
	s.SetConfig(map[string]string{"excluded-namespaces": "other,\r\n" + s.Namespace + "\n"})
	rev.WaitState(rig.NotHeld)
	rev.WaitReady()
	s.Eventually("PodsHealthy is gone", func() bool { return rev.Condition(guard.ConditionPodsHealthy).Type == "" })
	if s.Guard(0).PID() != pid {
		t.Error("The guard restarted")
	}
}

func TestABadModeAtStartIsADryRun(t *testing.T) {
	s := cluster.Serial(t)
	s.Play(rig.OutOfCPU())
	rev := s.Service("app").Deploy(noRetry)
	waitStopped(rev, "OutOfCPU")

	s.Guard(0).Stop()
	s.SetConfig(map[string]string{"mode": "dryrunn"})
	s.Guard(0).Restart()
	waitConfigWarning(t, s, "mode", "dryrunn", "dry-run")
	rev.WaitEvent("Released")
	rev.WaitEvent("WouldStop")
}
