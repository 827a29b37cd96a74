//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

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

func TestOnlyAMistakeAboutTheModeDisarmsTheGuard(t *testing.T) {
	s := cluster.Serial(t)
	s.Play(rig.OutOfCPU())
	rev := s.Service("app").Deploy(noRetry)
	waitStopped(rev, "OutOfCPU")

	s.Guard(0).Stop()
	s.SetConfig(map[string]string{"failure-window": "30", "quarantine": "dry-run"})
	s.Guard(0).Restart()
	waitConfigWarning(t, s, "failure-window", "using 30m")
	waitStopped(s.Service("next").Deploy(noRetry), "OutOfCPU")
	if rev.State() != guard.StateStopped {
		t.Error("The restart released a revision")
	}
	plugin(t, s.Scenario, "status").omits("stops no storm").warns(`failure-window: bad value "30"`, `unknown key "quarantine"`)
	s.Kubectl("delete", "ksvc", "next")

	s.SetConfig(map[string]string{"mode": "dryrunn"})
	waitConfigWarning(t, s, "mode", "dryrunn", "using mode dry-run")
	rev.WaitEvent("Released")
	rev.WaitEvent("WouldStop")
	plugin(t, s.Scenario, "status").warns("stops no storm")
}

func waitWarning(t *testing.T, s *rig.Scenario, kind string, parts ...string) {
	t.Helper()
	s.Eventually("a "+kind+" has a warning with "+strings.Join(parts, " and "), func() bool {
		return slices.ContainsFunc(warningsOf(t, s, kind), func(e corev1.Event) bool { return containsAll(e.Message, parts...) })
	})
}

func warningsOf(t *testing.T, s *rig.Scenario, kind string) []corev1.Event {
	t.Helper()
	events, err := s.Kube.CoreV1().Events(s.Namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=InvalidSetting,involvedObject.kind=" + kind})
	s.Must(err)
	return events.Items
}

func setForNamespace(s *rig.Scenario, setting string) {
	s.Kubectl("annotate", "--overwrite", "namespace", s.Namespace, guard.AnnotationPrefix+setting)
}

// sixRejections fails six pods and lets the seventh wait, so that a storm which nothing holds ends too.
func sixRejections(s *rig.Scenario, name string, options ...rig.Option) *rig.Revision {
	// On a node of its own, the seventh would survive.
	s.Nodes[1].Cordon()
	s.Service(name).Play(rig.OutOfCPU(), append(slices.Repeat([]rig.Fault{rig.OutOfCPU()}, 5), rig.Unadmitted())...)
	return s.Service(name).Deploy(append(options, noRetry)...)
}

func TestCoreSettingsOfANamespaceChangeWithNoRestart(t *testing.T) {
	s := cluster.Parallel(t)
	setForNamespace(s, "max-failures=7")
	// Only a failure of the past minute can hold a revision, so little comes between it and the last change.
	rev, strict := sixRejections(s, "app"), sixRejections(s, "strict", rig.Setting("max-failures", "3"))
	waitStopped(strict, "OutOfCPU")
	waitFailing(s, rev, "OutOfCPU", "6 pods")
	plugin(t, s, "config", "check").prints("max-failures namespace 7", "max-restarts default 5", "/strict KEY FROM VALUE max-failures annotation 3")

	setForNamespace(s, "max-failures=few")
	waitWarning(t, s, "Namespace", `max-failures: bad value "few"`, "using 3")
	waitStopped(rev, "OutOfCPU")
	if events := s.Kubectl("events", "--for", "namespace/"+s.Namespace); !strings.Contains(events, "few") {
		t.Errorf("kubectl events prints: %s", events)
	}
	setForNamespace(s, "node-quarantine=enforce")
	waitWarning(t, s, "Namespace", "only the ConfigMap can set node-quarantine")
	s.Heal()
	setForNamespace(s, "mode=disabled")
	for _, released := range []*rig.Revision{rev, strict} {
		released.WaitState(rig.NotHeld)
		released.WaitReady()
	}
}

func TestSettingsLetOneNamespaceEnforceDuringADryRun(t *testing.T) {
	s := reinstallAfterwards(t)
	s.SetConfig(map[string]string{"mode": "dry-run", "_note": "shop goes first"})
	rev, cautious := sixRejections(s.Scenario, "app", rig.Setting("mode", "enforce")), sixRejections(s.Scenario, "cautious", rig.Setting("mode", "dry-run"))
	rev.WaitEvent("WouldStop")
	cautious.WaitEvent("WouldStop")
	mustOnlyHaveReported(t, s.Scenario, rev, cautious)

	setForNamespace(s.Scenario, "mode=enforce")
	waitStopped(rev, "OutOfCPU")
	// A guard that starts must know the namespace before it judges the hold.
	s.Guard(0).Restart()
	s.Stays(reactionTime, "the namespace enforces, but for the service that opts out", func() bool {
		return rev.State() == guard.StateStopped && cautious.State() == rig.NotHeld
	})

	plugin(t, s.Scenario, "shutdown").failsInOneLine("the whole cluster", "kubectl annotate --overwrite namespace "+s.Namespace)
	if rev.State() != guard.StateStopped {
		t.Error("A shutdown that was refused released the revision")
	}

	s.Heal()
	s.Guard(0).AsKubelet(func() { runPlugin(t, s.Command(t.Context(), pluginTool, "shutdown")).prints(rev.Name) })
	rev.WaitState(rig.NotHeld)
	rev.WaitReady()
}

func TestSettingsOnAServiceItselfGetAWarning(t *testing.T) {
	s := cluster.Parallel(t)
	onService := func(service *servingv1.Service) {
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, guard.AnnotationPrefix+"max-failures", "9")
	}
	established(s.Service("both"), 1, rig.Setting("max-failures", "9"))
	s.Service("both").Update(onService)
	s.Service("misplaced").Deploy(onService)

	waitWarning(t, s, "Service", "max-failures", "spec.template.metadata.annotations")
	if events := warningsOf(t, s, "Service"); len(events) != 1 || events[0].InvolvedObject.Name != "misplaced" {
		t.Errorf("The warnings are %v", events)
	}
	plugin(t, s, "config", "check").warns("/misplaced: revisionguard.dev/max-failures", "no effect")
}
