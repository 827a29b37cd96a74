package revision

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

func TestAStuckPodIsReportedThroughARestart(t *testing.T) {
	f := newFixture(t)
	pod := f.newPod()
	pod.Admitted, pod.Start = true, &failure.Start{Step: failure.Preparing, Since: f.now}
	f.must(f.kube.Tracker().Add(&corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "e"}, Reason: "FailedMount", Message: `secret "a" not found`,
	}))
	reason := func() string { return f.live().Revision.Status.GetCondition(guard.ConditionPodsHealthy).GetReason() }

	f.feed.OnAdd(pod, false)
	if requests := f.reconcileCached(); len(requests) > 0 || f.refiner.queue.WorkQueue().Len() > 0 {
		t.Fatalf("A pod that has just started costs %v", requests)
	}
	f.now = f.now.Add(time.Minute)
	if f.reconcile(); f.refiner.queue.WorkQueue().Len() != 1 {
		t.Fatal("Its Events are not asked for")
	}
	f.must(f.refiner.refine(f.ctx, id))
	if f.reconcile(); reason() != "VolumeUnavailable" || f.state() != "replicas=1" {
		t.Fatalf("The reason is %q, and the revision %s", reason(), f.state())
	}

	f.restart()
	f.feed.OnAdd(pod, true)
	if f.reconcile(); reason() != "VolumeUnavailable" {
		t.Error("A new leader withdraws the report before it has read the Events")
	}
	f.feed.OnDelete(pod)
	if f.reconcile(); reason() != "VolumeUnavailable" {
		t.Error("The pod's going away has cured it")
	}
	f.serve(1)
	if f.reconcile(); reason() != "" {
		t.Error("The report outlives a Ready pod")
	}
}
