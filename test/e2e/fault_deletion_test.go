//go:build e2e

package e2e

import (
	"cmp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/serving/pkg/apis/autoscaling"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

// forHeldRevisions runs a test on a stopped revision with and without a class of its own.
func forHeldRevisions(t *testing.T, test func(*testing.T, faultSubject)) {
	t.Parallel()
	for name, options := range map[string][]rig.Option{"default class": nil, "explicit class": {rig.Class(autoscaling.KPA)}} {
		t.Run(name, func(t *testing.T) {
			f := newFaultSubject(t, cluster.Parallel(t), "app", faultScriptStorm, append(options, rig.Setting("max-retries", "0"))...)
			f.waitHeld()
			test(t, f)
		})
	}
}

func TestPodAutoscalerIsDeletedDuringAHold(t *testing.T) {
	forHeldRevisions(t, func(t *testing.T, f faultSubject) {
		replace := func() {
			old := f.PodAutoscaler().UID
			f.s.Must(f.s.Serving.AutoscalingV1alpha1().PodAutoscalers(f.s.Namespace).Delete(t.Context(), f.Name, metav1.DeleteOptions{}))
			f.s.Eventually("Serving makes a new PodAutoscaler", func() bool { uid := f.PodAutoscaler().UID; return uid != "" && uid != old })
		}
		heldAt := f.Record().HeldAt
		replace()
		f.waitHeld()
		f.StaysAtZero(time.Second)
		if again := f.Record().HeldAt; !again.Equal(heldAt) {
			t.Errorf("The hold of %v gave way to one of %v", heldAt, again)
		}
		f.mustHaveAWayOut()
	})
}

func TestDeploymentIsDeletedDuringAHold(t *testing.T) {
	forHeldRevisions(t, func(t *testing.T, f faultSubject) {
		old, heldAt := f.Deployment().UID, f.Record().HeldAt
		f.s.Must(f.s.Kube.AppsV1().Deployments(f.s.Namespace).Delete(t.Context(), f.DeploymentName(), metav1.DeleteOptions{}))
		f.s.Eventually("Serving makes a new Deployment", func() bool { uid := f.Deployment().UID; return uid != "" && uid != old })

		f.waitHeld()
		f.StaysAtZero(time.Second)
		if again := f.Record().HeldAt; !again.Equal(heldAt) {
			t.Errorf("The hold of %v gave way to one of %v", heldAt, again)
		}
		f.mustHaveAWayOut()
	})
}

// Its Configuration makes a deleted Revision again, under the same name.
func TestRevisionIsDeletedAndMadeAgain(t *testing.T) {
	forHeldRevisions(t, func(t *testing.T, f faultSubject) {
		replace := func() {
			old := f.Get().UID
			f.s.Must(f.s.Serving.ServingV1().Revisions(f.s.Namespace).Delete(t.Context(), f.Name, metav1.DeleteOptions{}))
			f.s.Eventually("Serving makes the Revision again", func() bool { uid := f.Get().UID; return uid != "" && uid != old })
		}
		f.WaitAtZero()
		before := f.PodsMade()
		replace()
		f.waitHeld()
		if counted, made := f.Record().Causes[0].Count, f.PodsMade()-before; counted < 3 || int(counted) > made {
			t.Errorf("The new revision was held for %d failures, having made %d pods. Want 3 or more, all its own", counted, made)
		}

		stopped, healedAt := f.Get().Status, time.Now()
		f.service.Heal()
		replace()
		// Serving answers a conflict by writing its stale status to whichever Revision has the name.
		// So the new one sometimes inherits the mark, and here it always does.
		f.SetStatus(stopped)
		f.s.Eventually("the new revision is free", func() bool {
			got := f.state()
			// Another stale write can erase the condition before the guard has seen it.
			got.PodsHealthy = cmp.Or(got.PodsHealthy, corev1.ConditionTrue)
			return got == f.freeState()
		})
		f.MustServe()
		if n := f.scaleWrites(healedAt); n > 0 {
			t.Errorf("The guard scaled the healthy revision %d times, want never", n)
		}
	})
}

func TestNamespaceIsDeletedDuringAHold(t *testing.T) {
	s := cluster.Parallel(t)
	f := newFaultSubject(t, s, "app", faultScriptStorm, rig.Setting("retry-delay", "2s"), rig.Setting("max-retry-delay", "2s"))
	f.WaitState(guard.StateStopped)

	s.Must(s.Kube.CoreV1().Namespaces().Delete(t.Context(), s.Namespace, metav1.DeleteOptions{}))
	s.Eventually("the revision and its pods are gone", func() bool { return f.Get().Name == "" && len(f.Pods()) == 0 })

	// A retry that was due falls within this time.
	const quiet = 3 * time.Second
	s.Eventually("the guard has fallen silent", func() bool {
		calls := s.GuardCalls()
		return time.Since(calls[len(calls)-1].Time) > quiet
	})
}

func TestConfigMapIsDeletedDuringAHold(t *testing.T) {
	s := cluster.Serial(t)
	s.SetConfig(map[string]string{"max-failures": "1"})
	f := newFaultSubject(t, s.Scenario, "held", faultScriptStorm, rig.Setting("max-retries", "0"))
	f.waitHeld()
	heldAt := f.Record().HeldAt

	s.DeleteConfig()
	s.Eventually("the log tells of the deletion", func() bool { return strings.Contains(s.Guard(0).Log(), guard.ConfigName+" was deleted") })
	// One failure trips it only under the deleted settings.
	newFaultSubject(t, s.Scenario, "once", []rig.Fault{rig.OutOfCPU(), rig.Unadmitted()}, rig.Setting("max-retries", "0")).waitHeld()

	s.Guard(0).Restart()
	newFaultSubject(t, s.Scenario, "later", faultScriptStorm, rig.Setting("max-retries", "0")).waitHeld()
	if record := f.Record(); record == nil || !record.HeldAt.Equal(heldAt) {
		t.Errorf("The record is %+v, want the hold of %v", record, heldAt)
	}
	f.mustHaveAWayOut()
}
