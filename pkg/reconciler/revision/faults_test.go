package revision

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/report"
	"revisionguard.dev/revision-guard/pkg/internal/turns"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

func TestADenialIsToldWithItsMessage(t *testing.T) {
	for name, denial := range map[string]metav1.Status{
		"a policy":  {Message: "denied request: ask the platform team", Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{{Message: "denied"}}}},
		"a webhook": {Message: `admission webhook "gate" denied the request: ask the platform team`},
	} {
		f := newFixture(t)
		denial.Code, denial.Reason = http.StatusUnprocessableEntity, metav1.StatusReasonInvalid
		f.refuse = func(request string) error {
			if request == patchAutoscaler {
				return &apierrs.StatusError{ErrStatus: denial}
			}
			return nil
		}
		storm(f)
		if requests := f.reconcile(); !slices.Equal(requests, []string{writeHealth, patchAutoscaler, revisionStatus}) {
			t.Errorf("%s: the requests are %q", name, requests)
		}
		<-f.events.Events
		if len(f.events.Events) == 0 {
			t.Fatalf("%s: nothing is told after the stop", name)
		}
		if event := <-f.events.Events; !strings.Contains(event, "WriteFailed") || !strings.Contains(event, "ask the platform team") {
			t.Errorf("%s: the Event is %q", name, event)
		}
	}
}

func TestEventsRefineTheFailuresOfAStopOnce(t *testing.T) {
	f := newFixture(t)
	f.fail(3, failure.PodFailed)
	f.reconcile()
	f.must(f.kube.Tracker().Add(&corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "e"}, InvolvedObject: corev1.ObjectReference{UID: types.UID("pod-3")},
		Reason: "Evicted", Message: "Pod ephemeral local storage usage exceeds the total limit of containers 2Mi. ", LastTimestamp: metav1.NewTime(f.now),
	}))
	f.must(f.refiner.refine(f.ctx, id))
	for range 2 {
		f.reconcile()
		record := f.record()
		if f.state() != "replicas=0 stopped held inactive failed=EphemeralStorageExceeded" || len(record.Causes) != 1 || record.Causes[0].Count != 3 {
			t.Errorf("state is %q, the causes are %+v", f.state(), record.Causes)
		}
	}
}

func TestThePluginsReleasesAreNoContest(t *testing.T) {
	f := newFixture(t)
	for n := range 10 {
		storm(f)
		if f.reconcile(); f.state() != stopped || slices.Contains(f.told(), report.ReasonHoldContested) {
			t.Fatalf("after %d releases, state is %q", n, f.state())
		}
		o := f.live()
		f.must(f.clients.AskReleaseOnAutoscaler(f.ctx, &o))
		f.handBack()
		if text, left := f.live().Autoscaler.Annotations[guard.HoldAnnotation]; left || f.state() != "replicas=1" {
			t.Fatalf("state is %q, and the record %q", f.state(), text)
		}
	}
}

func TestACleanSlateOutlastsARestart(t *testing.T) {
	f := newFixture(t)
	old := []any{f.deadPod(failure.OutOfCPU), f.deadPod(failure.OutOfCPU)}
	for _, pod := range old {
		f.feed.OnAdd(pod, false)
	}
	f.now = f.now.Add(2 * time.Second)
	f.reconcile()
	f.change(releaseAsked)
	f.reconcile()

	f.restart()
	for _, pod := range old {
		f.feed.OnAdd(pod, true)
	}
	f.fail(1, failure.OutOfCPU)
	if f.reconcile(); f.state() != "replicas=1" {
		t.Errorf("one failure after the release, state is %q", f.state())
	}
}

func TestAReleaseOfACapKeepsItsDeadPodsAndARestartDoesNotCountThem(t *testing.T) {
	f := newFixture(t, scaledTo(2), annotated(guard.AnnotationPrefix+"keep-failed-pods", "all"))
	f.serve(1)
	var dead []*watch.Pod
	for range 5 {
		dead = append(dead, f.deadPod(failure.OutOfCPU))
		f.feed.OnAdd(dead[len(dead)-1], false)
	}
	if f.reconcile(); f.state() != "replicas=2 capped" {
		t.Fatalf("state is %q", f.state())
	}
	f.now = f.now.Add(time.Second)
	f.change(releaseAsked)
	if writes := f.reconcile(); slices.Contains(writes, deletePod) {
		t.Errorf("the writes are %q", writes)
	}

	f.restart()
	f.serve(1)
	for _, pod := range dead {
		f.feed.OnAdd(pod, true)
	}
	f.fail(1, failure.OutOfCPU)
	if f.reconcile(); f.state() != "replicas=2" {
		t.Errorf("one failure after the release, state is %q", f.state())
	}
}

func TestAnIdleRevisionWithDeadPodsIsNotWoken(t *testing.T) {
	f := newFixture(t, scaledTo(0), func(o *hold.Objects) { o.Autoscaler.Status.MarkInactive("NoTraffic", "") })
	storm(f)
	if writes := f.reconcile(); slices.Contains(writes, scale) || f.record() != nil {
		t.Errorf("the writes are %q", writes)
	}
}

func TestAHoldIsKeptWhileItsRetryCannotBeStored(t *testing.T) {
	f := newFixture(t)
	waitForRetry(f)
	f.refuseAll(writeHealth, errSimulated)
	if f.reconcile(); f.state() != stopped {
		t.Errorf("state is %q", f.state())
	}
}

func TestAHoldWhoseRecordIsDeniedIsTold(t *testing.T) {
	f := newFixture(t, slowRetry)
	f.refuseAll(writeHealth, apierrs.NewForbidden(v1alpha1.Resource.GroupResource(), revisionName, errSimulated))
	storm(f)
	f.pass(10*time.Second, map[string]int{})
	c := f.live().Revision.Status.GetCondition(guard.ConditionPodsHealthy)
	if told := f.told(); !slices.Contains(told, "WriteFailed") || slices.Contains(told, "Stopped") || strings.Contains(c.GetMessage(), "Scaled") {
		t.Errorf("the Events are %q, and PodsHealthy is %v", told, c)
	}
}

func TestARetryGetsItsPodWhileKnativesWebhookIsDown(t *testing.T) {
	f := newFixture(t)
	waitForRetry(f)
	f.refuse = func(request string) error {
		if strings.HasPrefix(request, patchAutoscaler) || strings.HasPrefix(request, patchRevision) {
			return errSimulated
		}
		return nil
	}
	if f.reconcile(); f.live().Replicas() != 1 || f.treatment().Gate {
		t.Errorf("state is %q, and its pod gets %+v", f.state(), f.treatment())
	}
}

func TestGatesThatMayNotBeOpenedAreDeletedAndNoMoreAreClosed(t *testing.T) {
	f := newFixture(t, scaledTo(3))
	f.serve(1)
	storm(f)
	f.wait(2)
	f.refuseAll(openGate, apierrs.NewForbidden(corev1.Resource("pods"), "pod", errSimulated))
	if f.pass(4*time.Second, map[string]int{}); f.health.Status.Unpaced {
		t.Error("a moment's denial has ended the pacing")
	}
	f.pass(12*time.Second, map[string]int{})
	pods, err := f.kube.CoreV1().Pods(namespace).List(f.ctx, metav1.ListOptions{})
	f.must(err)
	f.restart()
	storm(f)
	if f.reconcile(); len(pods.Items) > 0 || f.treatment().Gate || !slices.Contains(f.told(), "PacingRefused") {
		t.Errorf("%d pods are left, and after a restart a new one gets %+v", len(pods.Items), f.treatment())
	}
}

func TestARetryWaitsForItsTurn(t *testing.T) {
	f := newFixture(t)
	waitForRetry(f)
	f.retries = turns.New(rate.NewLimiter(retriesPerSecond, 1), nil)
	f.retries.Take(types.NamespacedName{Namespace: "other"}, f.now)
	if f.reconcile(); f.state() != stopped {
		t.Errorf("state is %q", f.state())
	}
}
