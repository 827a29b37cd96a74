package cli

import (
	"encoding/json"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
)

func (w *world) clusterMode(mode string) {
	w.add(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: system, Name: guard.ConfigName}, Data: map[string]string{"mode": mode}})
}

func (w *world) namespaceSets(name, key, value string) {
	w.add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{guard.AnnotationPrefix + key: value}}})
}

func remembering(h guard.History) func(*hold.Objects) {
	return func(o *hold.Objects) {
		h.Version, h.RevisionUID, h.CountedUntil = 1, o.Revision.Name, now()
		text, _ := json.Marshal(h)
		o.Autoscaler.Annotations[guard.HistoryAnnotation] = string(text)
	}
}

func evictedBetween(count int32, first, last time.Duration) []guard.Tally {
	return []guard.Tally{{Cause: failure.EphemeralStorageExceeded, Node: "node-1", Count: count, First: now().Add(-first), Last: now().Add(-last)}}
}

func TestStatusShowsWhatADryRunWithheld(t *testing.T) {
	w := newWorld(t)
	w.clusterMode("dry-run")
	would := func(name, node string, d *v1alpha1.DryRun) {
		status := failingOn(node)
		status.DryRun = d
		w.revision(name, publishes(status))
	}
	first, later := metav1.NewTime(start), metav1.NewTime(start.Add(time.Minute))
	would("restart-1", "node-1", nil)
	would("storm-1", "node-1", &v1alpha1.DryRun{Action: v1alpha1.ActionCap, Time: later})
	would("release-1", "node-1", &v1alpha1.DryRun{Action: v1alpha1.ActionRollBack, Time: first})
	would("past-1", "node-1", &v1alpha1.DryRun{Action: v1alpha1.ActionStop, Time: first, RecoveredAt: &later})
	would("node-1", "node-7", &v1alpha1.DryRun{Action: v1alpha1.ActionStop, Time: first})
	w.readyNode("node-7", nil)
	w.nodeEvent("default", "node-7", quarantine.WouldQuarantine, 0, expiringIn(time.Minute))

	at := func(d time.Duration) string { return " at " + view.Moment(start.Add(d), now()) }
	w.run("status").ok("DRY RUN: WOULD", "stop"+at(0)+", quarantine node-7 past-1", "0/1 - - - release-1", "roll back"+at(0)+" restart-1", "- - - storm-1", "cap"+at(time.Minute))
	w.run("status", "-o", "json").ok(`"would": [ { "action": "roll-back", "time": "`+start.Format(time.RFC3339), `"node": "node-7"`)
	w.run("why", "storm").ok("Dry run: The guard would cap" + at(time.Minute))

	w.namespaceSets(ns, "mode", "enforce")
	w.run("status").ok("quarantine node-7", "!stop at", "!cap at", "!warning")
}

func TestStatusAndWhyGoByTheNamespace(t *testing.T) {
	w := newWorld(t)
	w.clusterMode("dry-run")
	w.namespaceSets(ns, "max-failures", "8")
	w.namespaceSets("pilot", "mode", "enforce")
	w.namespaceSets("typo", "max-restarts", "many")
	w.revision("app-1", reported(corev1.ConditionFalse, "CrashLoop", ""), annotated(guard.AnnotationPrefix+"retry-delay", "9s"))
	w.run("status").ok("mode in namespace demo is dry-run", "!typo")
	w.run("status", "-n", "pilot").ok("!warning")
	w.run("status", "-A").ok("stops storms in only 1 namespace", `Namespace typo: `+guard.AnnotationPrefix+`max-restarts: bad value "many"`)
	w.run("why", "app").ok("mode ConfigMap dry-run", "max-failures namespace 8", "retry-delay annotation 9s", "!max-restarts", "since its mode is dry-run")

	w.forbid("*", "namespaces")
	w.run("status").ok("unless a Namespace says enforce", "may not read Namespace demo", "!mode in namespace")
	w.run("why", "app").ok("value is unknown mode, max-failures, ", "!- unknown", "retry-delay annotation 9s", "!node-quarantine", "!its mode is")
}

func TestWhyWarnsOfASettingOnTheService(t *testing.T) {
	w := newWorld(t)
	w.revision("app-1")
	w.must(w.serving.Tracker().Add(&servingv1.Service{ObjectMeta: metav1.ObjectMeta{
		Namespace: ns, Name: "app", Annotations: map[string]string{guard.AnnotationPrefix + "rollback-window": "10m"},
	}}))
	for _, name := range []string{"app", "app-1"} {
		w.run("why", name).ok("has no effect on the Service's own metadata")
	}
}

func TestARevisionThatFailsSlowlyStaysListed(t *testing.T) {
	w := newWorld(t)
	w.revision("slow-1", readyWith(1), remembering(guard.History{Failures: evictedBetween(10, 20*time.Minute, 2*time.Minute), FailingUntil: now().Add(time.Minute)}))
	w.run("status").ok("slow-1 failing EphemeralStorageExceeded workload 10 0.5/min 1/1")
	w.run("why", "slow").ok("Rate: 0.5/min", "Next: Its pods serve for a while", "!Last day")
	w.run("why", "slow", "-o", "json").ok(`"failuresPerMinute": 0.5`)
}

func TestWhyTellsOfTheLastDayOfAHealthyRevision(t *testing.T) {
	w := newWorld(t)
	w.revision("app-1", readyWith(1), remembering(guard.History{Failures: evictedBetween(17, 9*time.Hour, 8*time.Hour)}))
	w.revision("app-2", readyWith(1), remembering(guard.History{Failures: evictedBetween(4, 26*time.Hour, 25*time.Hour)}))
	w.run("status").ok("Nothing is failing")
	w.run("why", "app-1").ok("is healthy now, but had failures in the last day: EphemeralStorageExceeded",
		"Last day: 17 failures, the last at "+view.Moment(now().Add(-8*time.Hour), now())+": 17 pods were evicted", "history app-1 -n demo --since 24h", "!Rate:")
	w.run("why", "app-1", "-o", "json").ok(`"state": "healthy"`, `"failuresPerMinute": 0,`, `"lastDay": { "failures": 17`)
	w.run("why", "app").ok("app-2 in namespace demo is healthy Now:", "1 of them had failures in the last day: run kn revision guard history app -n demo --since 24h")
}
