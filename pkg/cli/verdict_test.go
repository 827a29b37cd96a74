package cli

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/pacing"
)

// failingOn is a status that no look at the pods could give.
func failingOn(node string) v1alpha1.Status {
	causes := []guard.Tally{bout(failure.OutOfCPU, node, 77, 0, time.Minute)}
	return v1alpha1.Status{
		Verdict: v1alpha1.Verdict{
			State: guard.StateFailing, Cause: failure.OutOfCPU, Blame: "node", Failures: 77, FailuresPerMinute: 6.5, Causes: causes,
			Message: "The published facts", Fix: "The published fix", Next: "New pods avoid " + node, Avoiding: []string{node},
		},
		History: guard.History{CountedUntil: start.Add(time.Minute), Failures: causes, Actions: []guard.Action{did("PodsFailing", 0)}},
	}
}

func TestEveryCommandPrintsWhatIsPublished(t *testing.T) {
	w := newWorld(t)
	w.deployed(publishes(failingOn("node-7")))
	w.pod("app-1", 2*time.Minute, "node-1", rejected)
	w.gatedPod("app-1")
	w.gatedPod("app-1")
	w.event("Revision", "app-1", 0, guard.Component, "Stopped", "")

	w.run("status").ok("app-1 failing OutOfCPU node 77 6.5/min 0/1")
	w.run("why", "app").ok("What: The published facts", "Fix: The published fix", "Next: New pods avoid node-7", "Gated: 2 new pods waiting",
		"1 OutOfCPU (not counted) node-1", "PodsFailing as stored", "!Stopped", "!Pods that wait")
	w.run("why", "app", "-o", "json").ok(`"avoiding": [ "node-7" ]`, `"gatedPods": 2`)
	w.run("history").ok("had 77 failures", "!node-1")
	w.run("nodes").ok("77 OutOfCPU", "!node-1")
	w.waitInVain().exits(3, "What: The published facts", "Fix: The published fix")
}

func TestThePluginJudgesOnlyWhereNoControllerDoes(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*world)
		want    []string
	}{
		"a controller's silence is health": {func(*world) {}, []string{"Nothing is failing", "!warning"}},
		"none runs":                        {(*world).stopController, []string{"app-1 failing OutOfCPU node 1", "no Revision Guard controller"}},
		"the mode is disabled":             {func(w *world) { w.namespaceSets(ns, "mode", "disabled") }, []string{"app-1 failing OutOfCPU node 1"}},
		"there is no CRD":                  {(*world).withoutCRD, []string{"app-1 failing OutOfCPU node 1", "no resource RevisionHealth"}},
		"the user may not read it":         {func(w *world) { w.forbid("*", "revisionhealths") }, []string{"app-1 failing OutOfCPU node 1", "may not list RevisionHealths"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.silent = true
			w.revision("app-1")
			w.pod("app-1", 0, "node-1", rejected)
			c.arrange(w)
			w.run("status").ok(c.want...)
		})
	}
}

func TestStatusReadsOnlyWhatIsInTrouble(t *testing.T) {
	w := newWorld(t)
	for i := range 50 {
		w.revision(fmt.Sprint("fine-", i))
	}
	w.revision("app-1", publishes(failingOn("node-7")))
	w.revision("past-1", overnight)
	w.run("status", "-A").ok("app-1 failing", "!past-1")
	for _, resource := range []string{"pods", "deployments", "podautoscalers", "routes", "events"} {
		if n := w.requests("list", resource); n > 0 {
			t.Errorf("It listed %s %d times", resource, n)
		}
	}
	if n := w.requests("get", "deployments"); n != 1 {
		t.Errorf("It read %d Deployments, want that of app-1", n)
	}
}

func TestHistoryOutlastsTheRevision(t *testing.T) {
	w := newWorld(t)
	w.revision("app-1", publishes(failingOn("node-7")))
	w.must(w.serving.ServingV1().Revisions(ns).Delete(t.Context(), "app-1", metav1.DeleteOptions{}))
	for range 2 {
		for _, args := range [][]string{{}, {"-A"}, {"app"}, {"app-1"}, {"revision/app-1"}, {"ksvc/app"}} {
			w.run(append([]string{"history"}, args...)...).ok("app-1 in namespace demo had 77 failures in the last 12h, and is now deleted")
		}
		w.run("nodes").ok("77 OutOfCPU")
		w.run("status").ok("Nothing is failing")
		w.run("history", "ksvc/app-1").fails("no service named")
		// The second round has a newer revision.
		if len(w.unpublished) == 0 {
			w.revision("app-2")
		}
	}
	w.run("history", "app-2").ok("Nothing has failed")
	w.run("why", "app-1").fails("is deleted; run: kn revision guard history app-1 -n demo")
}

func TestHistorySumsUpADryRun(t *testing.T) {
	w := newWorld(t)
	at := func(d time.Duration) *metav1.Time { return &metav1.Time{Time: start.Add(d)} }
	dryRun := func(name string, d v1alpha1.DryRun, actions ...guard.Action) {
		status := failingOn("node-7")
		if status.DryRun, status.History.Actions = &d, actions; d.RecoveredAt != nil {
			status.State = guard.StateHealthy
		}
		w.revision(name, publishes(status))
	}
	dryRun("steered-1", v1alpha1.DryRun{Action: v1alpha1.ActionSteer, Time: *at(0), RecoveredAt: at(time.Minute)})
	dryRun("retried-1", v1alpha1.DryRun{Action: v1alpha1.ActionStop, Time: *at(0), RecoveredAt: at(time.Minute)})
	dryRun("broken-1", v1alpha1.DryRun{Action: v1alpha1.ActionStop, Time: *at(-20 * time.Hour), ForGood: true})
	dryRun("healed-1", v1alpha1.DryRun{Action: v1alpha1.ActionStop, Time: *at(0), ForGood: true, RecoveredAt: at(time.Minute)})
	// A milder trouble has replaced the one that matters.
	dryRun("again-1", v1alpha1.DryRun{Action: v1alpha1.ActionCap, Time: *at(0)},
		did("WouldRollBack", -2*time.Hour), did("RecoveredUnaided", -time.Hour), did("WouldCap", 0))
	dryRun("old-1", v1alpha1.DryRun{Action: v1alpha1.ActionStop, Time: *at(-20 * time.Hour), ForGood: true, RecoveredAt: at(-19 * time.Hour)})

	t.Log("\n" + w.run("history", "-A").ok("DRY RUN: WOULD RECOVERED UNAIDED", "steered-1 healthy OutOfCPU node 77 steer -", "retried-1 healthy OutOfCPU node 77 stop -",
		"broken-1 failing OutOfCPU node 77 stop for good no", "stop for good yes, at "+view.Moment(start.Add(time.Minute), now()), "roll back yes", "old-1 healthy OutOfCPU node 77 - -",
		"stopped 3 revisions for good, and 2 of those then recovered unaided").stdout)
	want := []view.DryRunSum{{Namespace: ns, Steer: 1, Stop: 3, RollBack: 1, ForGood: 3, RecoveredUnaided: 2}}
	if got := w.history("-A").DryRuns; !slices.Equal(got, want) {
		t.Errorf("Got %+v, want %+v", got, want)
	}
	w.run("history", "healed").ok("Dry run: The guard would stop for good at", "Recovered unaided: yes")
}

func TestAForcedReleaseLetsEveryPodGoAndKeepsTheHistory(t *testing.T) {
	kueue := corev1.PodSchedulingGate{Name: "kueue.x-k8s.io/admission"}
	for name, arrange := range map[string]func(*world){
		"with a RevisionHealth": (*world).publish,
		"with no CRD":           (*world).withoutCRD,
		"with no right to patch": func(w *world) {
			w.publish()
			w.forbid("patch", "pods")
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			o := w.revision("app-1", held(guard.StateCapped), stored(time.Minute, []guard.Tally{bout(failure.OutOfCPU, "node-7", 74, 0, time.Minute)}))
			w.revision("unrecorded-1")
			queued := w.gatedPod("app-1", kueue)
			w.gatedPod("unrecorded-1")
			w.editPod(w.gatedPod("gone-1"), func(pod *corev1.Pod) { pod.Labels, pod.OwnerReferences = nil, nil })
			steer := func(pod *corev1.Pod) { pod.Spec.Affinity = pacing.Steer(nil, []string{"node-7"}) }
			placed := w.editPod(w.pod("app-1", 0, "node-1", corev1.PodStatus{Phase: corev1.PodPending}), steer)
			unplaced := w.editPod(w.pod("app-1", 0, "", corev1.PodStatus{Phase: corev1.PodPending}), steer)
			arrange(w)
			w.stopController()

			w.run("shutdown").ok("app-1 was capped, and is released", "Opened the gate of 2 pods")
			pods, err := w.kube.CoreV1().Pods(ns).List(t.Context(), metav1.ListOptions{})
			w.must(err)
			var left []string
			for _, pod := range pods.Items {
				if left = append(left, pod.Name); pacing.Gated(&pod) || pod.Name == queued.Name && len(pod.Spec.SchedulingGates) != 1 {
					t.Errorf("%s has the gates %v", pod.Name, pod.Spec.SchedulingGates)
				}
			}
			if !slices.Contains(left, placed.Name) || slices.Contains(left, unplaced.Name) {
				t.Errorf("The pods %v are left, want %s and not %s", left, placed.Name, unplaced.Name)
			}
			if o = w.live(o); o.ClassHeld() || o.HasOldAnnotations() {
				t.Errorf("Something is left on %+v", o.Autoscaler)
			}
			if name != "with no CRD" {
				w.run("history").ok("had 74 failures", "Released")
				w.run("release", "--all", "--force").ok("nothing to release")
			}
		})
	}
}

func TestAForcedReleaseMovesAnEarlierReleasesHistory(t *testing.T) {
	w := newWorld(t)
	w.stopController()
	w.revision("app-1", overnight)
	w.run("release", "app-1", "--force").ok("was not held")
	w.run("history").ok("had 42 failures", "!Released")
}

func TestOnlyANameReleasesARevisionThatIsOnlySteered(t *testing.T) {
	w := newWorld(t)
	o := w.revision("app-1", publishes(failingOn("node-7")))
	w.run("release", "--all").ok("nothing to release")
	w.run("release", "app-1", "--timeout=1ms").fails("the request stands")
	if !w.live(o).ReleaseAsked() {
		t.Error("The controller is not asked")
	}
}
