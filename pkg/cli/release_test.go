package cli

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	"knative.dev/serving/pkg/apis/autoscaling"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

func TestReleaseWritesNothingUnlessItCanWork(t *testing.T) {
	w := newWorld(t)
	w.revision("app-1", held(guard.StateStopped))
	w.revision("fine-1", reported(corev1.ConditionTrue, "", ""))
	w.run("release").fails("either the names of revisions or --all")
	w.run("release", "app-1", "--all").fails("either the names of revisions or --all")
	w.run("release", "app-1", "-A").fails("give -n in place of -A")
	w.run("release", "app-1", "app-9").fails(`no revision or service named "app-9"`)
	w.run("release", "app").fails("run: kn revision guard release app-1 -n demo")
	w.run("release", "fine-1").ok("is not held")
	w.forbid("list", "podautoscalers")
	w.run("release", "--all", "--force").fails("could leave a revision held")
	if writes := w.writes(); len(writes) > 0 {
		t.Errorf("It wrote to %v", writes)
	}
	w.stopController()
	w.run("release", "app-1").fails("no Revision Guard controller is running", "--force")
}

func TestReleaseGivesUpOnAControllerThatDoesNothing(t *testing.T) {
	w := newWorld(t)
	w.revision("app-1", held(guard.StateStopped))
	w.revision("fine-1", reported(corev1.ConditionTrue, "", ""))
	w.run("release", "--all", "--timeout=1ms").fails("app-1 is not released", "--force needs no controller", "could not release 1 revision", "!fine-1")
}

func TestReleaseSaysWhenARevisionIsHeldAgain(t *testing.T) {
	w := newWorld(t)
	o := w.revision("app-1", held(guard.StateStopped))
	// The controller has acted by the first look, and stopped it anew.
	w.serving.PrependReactor("patch", "revisions", func(clienttesting.Action) (bool, runtime.Object, error) { return true, o.Revision, nil })
	w.run("release", "app-1", "-o", "json").ok(`"result": "held-again"`)
}

func TestReleaseOfACapAnnotatesOnlyWhereThatRestartsNoPod(t *testing.T) {
	scaled := annotated(autoscaling.MinScaleAnnotationKey, "2")
	before121 := func(o *hold.Objects) {
		scaled(o)
		o.Deployment.Spec.Template.Annotations = o.Revision.Annotations
	}
	for name, c := range map[string]struct {
		knative  func(*hold.Objects)
		mayPatch bool
		writes   []string
		says     string
	}{
		"1.21":                    {scaled, true, []string{"revisions"}, "!restart"},
		"older":                   {before121, true, []string{"podautoscalers"}, "!restart"},
		"no telling":              {func(*hold.Objects) {}, true, []string{"podautoscalers"}, "!restart"},
		"older, as a tenant":      {before121, false, []string{"podautoscalers"}, "would restart its pods"},
		"no telling, as a tenant": {func(*hold.Objects) {}, false, []string{"podautoscalers", "revisions"}, "if this Knative is older than 1.21"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.revision("app-1", held(guard.StateCapped), c.knative)
			if !c.mayPatch {
				w.forbid("patch", "podautoscalers")
			}
			w.run("release", "app-1", "--timeout=1ms").fails(c.says)
			if diff := cmp.Diff(c.writes, w.writes()); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestForceLeavesNothingOfTheGuards(t *testing.T) {
	w := newWorld(t)
	w.stopController()
	all := []hold.Objects{
		w.revision("stopped-1", held(guard.StateStopped), annotated(guard.ReleaseAnnotation, guard.ReleaseNow)),
		w.revision("capped-1", held(guard.StateCapped), annotated(autoscaling.ClassAnnotationKey, autoscaling.KPA+guard.HeldClassSuffix)),
		w.revision("corrupt-1", held(guard.StateStopped), func(o *hold.Objects) { o.Autoscaler.Annotations[guard.HoldAnnotation] = "{" }),
		w.revision("recovered-1", reported(corev1.ConditionTrue, "", "")),
		w.revision("mistyped-1", annotated(guard.ReleaseAnnotation, "please")),
	}
	w.revision("fine-1")
	w.pod("stopped-1", 0, "node-7", rejected)
	setbacks := []error{apierrs.NewConflict(servingv1.Resource("revisions"), "", errors.New("changed")), context.DeadlineExceeded}
	w.serving.PrependReactor("patch", "revisions", func(clienttesting.Action) (bool, runtime.Object, error) {
		if len(setbacks) == 0 {
			return false, nil, nil
		}
		err := setbacks[0]
		setbacks = setbacks[1:]
		return true, nil, err
	})

	w.run("release", "--all", "-A", "--force").ok("demo/stopped-1 was stopped, and is released", "capped-1 was capped", "corrupt-1 was stopped",
		"recovered-1 was not held", "mistyped-1 was not held", "!fine-1", "!warning")
	for _, before := range all {
		o := w.live(before)
		_, asked := o.Revision.Annotations[guard.ReleaseAnnotation]
		if status := o.Revision.Status; asked || o.Autoscaler.Annotations[guard.HoldAnnotation] != "" || o.ClassHeld() || o.Replicas() == 0 ||
			status.GetCondition(guard.ConditionPodsHealthy) != nil || status.GetCondition(servingv1.RevisionConditionReady).IsFalse() {
			t.Errorf("Something is left on %s, at %d replicas:\n%+v\n%+v", o.Revision.Name, o.Replicas(), o.Revision, o.Autoscaler)
		}
	}
	if pods, _ := w.kube.CoreV1().Pods(ns).List(t.Context(), metav1.ListOptions{}); len(pods.Items) > 0 {
		t.Error("The dead pod is left, and Serving would report its exit code")
	}
	w.run("release", "--all", "--force").ok("nothing to release")
}

// markComesBack makes app-1, with no controller and a condition that outlasts so many patches.
func (w *world) markComesBack(times int) {
	w.stopController()
	o := w.revision("app-1", reported(corev1.ConditionTrue, "", ""))
	w.serving.PrependReactor("patch", "revisions", func(clienttesting.Action) (bool, runtime.Object, error) {
		times--
		return times >= 0, o.Revision, nil
	})
}

func TestForceOutlastsAStaleWriteOfServings(t *testing.T) {
	w := newWorld(t)
	w.markComesBack(1)
	w.run("release", "app-1", "--force").ok("now has nothing of the guard's")
	if patches := w.requests("patch", "revisions"); patches != 2 {
		t.Errorf("It patched %d times, want 2", patches)
	}
}

func TestForceGivesUpOnMarksThatKeepComingBack(t *testing.T) {
	w := newWorld(t)
	w.markComesBack(math.MaxInt)
	w.run("release", "app-1", "--force").fails("something keeps putting the guard's marks back")
	if patches := w.requests("patch", "revisions"); patches != 8 {
		t.Errorf("It patched %d times, want 8", patches)
	}
}

func TestForceLeavesARunningControllerItsCondition(t *testing.T) {
	w := newWorld(t)
	o := w.revision("app-1", held(guard.StateCapped))
	released := o.Revision.DeepCopy()
	released.Status.Conditions = nil
	reported(corev1.ConditionUnknown, guard.ReasonReleased, "")(&hold.Objects{Revision: released})
	w.serving.PrependReactor("patch", "revisions", func(a clienttesting.Action) (bool, runtime.Object, error) {
		return true, released, w.serving.Tracker().Update(a.GetResource(), released, ns)
	})
	w.run("release", "app-1", "--force").ok("was capped, and is released", "controller is running")
}

func TestForceFailsPlainlyWhileTheWebhookIsDown(t *testing.T) {
	w := newWorld(t)
	w.revision("app-1", held(guard.StateStopped))
	w.serving.PrependReactor("patch", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrs.NewInternalError(errors.New("failed calling webhook"))
	})
	w.run("release", "app-1", "--force").fails("app-1 is not released", "Knative's webhook are up")
}

func TestForceTriesARevisionThatKnativeGaveUpOnOnlyByName(t *testing.T) {
	for target, want := range map[string]int32{"--all": 0, "app-1": 1} {
		t.Run(target, func(t *testing.T) {
			w := newWorld(t)
			w.stopController()
			o := w.revision("app-1", held(guard.StateStopped), func(o *hold.Objects) {
				record := o.Autoscaler.Annotations[guard.HoldAnnotation]
				o.Autoscaler.Annotations[guard.HoldAnnotation] = strings.Replace(record, "{", `{"givenUpAt":"2026-01-01T00:00:00Z",`, 1)
			})
			w.healths.PrependReactor("create", "*", func(a clienttesting.Action) (bool, runtime.Object, error) {
				// As an API server does. With none, the next write would be a create too.
				a.(clienttesting.CreateAction).GetObject().(metav1.Object).SetResourceVersion("1")
				return false, nil, nil
			})
			w.run("release", target, "--force").ok()
			if live := w.live(o); live.Replicas() != want || live.ClassHeld() {
				t.Errorf("After release %s it has %d replicas, and the class %s", target, live.Replicas(), live.Autoscaler.Class())
			}
		})
	}
}

func TestADryRunOfAReleaseWritesNothing(t *testing.T) {
	w := newWorld(t)
	w.revision("app-1", held(guard.StateStopped))
	w.revision("recovered-1", reported(corev1.ConditionTrue, "", ""))
	w.revision("fine-1")
	w.gatedPod("app-1")
	w.gatedPod("gone-1")
	w.add(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-7"}, Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: guard.QuarantineTaint, Effect: corev1.TaintEffectNoSchedule}}}})

	const would = "app-1 is stopped, and would be released"
	for _, flag := range []string{"--dry-run", "--dry-run=client", "--dry-run=server"} {
		w.run("release", flag, "app-1", "fine-1").ok(would, "fine-1 is not held", "nothing was changed")
	}
	w.run("release", "--dry-run", "--all", "-A").ok("demo/"+would, "!recovered-1", "!node-7")
	w.run("release", "--dry-run", "--node", "node-7").ok(would, "node-7 is quarantined, and its taint would be lifted")
	w.run("release", "--dry-run", "--all", "-A", "--force").ok(would, "recovered-1 is not held, and would have nothing", "its taint would be lifted", "Would open the gate of 1 pod", "!fine-1")
	w.run("release", "--dry-run", "--all", "-o", "json").ok(`"result": "released"`, `"dryRun": true`)
	w.run("release", "--dry-run", "--all", "-o", "name").ok("revision.serving.knative.dev/app-1")
	w.run("release", "--dry-run=yes", "--all").fails("want none, client, server")
	patches := w.requests("create", "revisionhealths") + w.requests("update", "revisionhealths") + w.requests("patch", "revisionhealths")
	if writes := w.writes(); len(writes)+patches > 0 {
		t.Errorf("It wrote to %v, or to a RevisionHealth", writes)
	}
	w.run("release", "--dry-run=none", "app-1", "--force").ok("was stopped, and is released", "!dry run")
}

func TestReleaseTakesOnlyWhatALabelSelects(t *testing.T) {
	w := newWorld(t)
	w.stopController()
	w.revision("app-1", held(guard.StateStopped))
	other := w.revision("other-1", held(guard.StateStopped))
	w.gatedPod("other-1")
	w.run("release", "-l", "a=b", "app-1").fails("either the names of revisions or --all, -l")
	w.run("release", "-l", "a b").fails(`invalid argument "a b"`)
	w.run("release", "-l", "").fails("-l is empty")
	w.run("release", "-l", "team=none").ok("nothing to release")
	w.run("release", "-l", "serving.knative.dev/service=app", "--all", "-A", "--force").ok("app-1 was stopped, and is released", "!other-1", "!the gate")
	if !w.live(other).ClassHeld() {
		t.Error("It released a revision that the label does not select")
	}
}
