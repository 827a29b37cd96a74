package revision

import (
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

// pass reconciles once a second for a time, and counts the requests.
func (f *fixture) pass(d time.Duration, requests map[string]int) {
	for range d / time.Second {
		f.now = f.now.Add(time.Second)
		f.sync()
		for _, request := range f.reconcileCached() {
			requests[request]++
		}
	}
}

func (f *fixture) history() (failures int32, reasons []string) {
	if f.health == nil {
		return 0, nil
	}
	h := f.health.Status.History
	for _, t := range h.Failures {
		failures += t.Count
	}
	for _, a := range h.Actions {
		reasons = append(reasons, a.Reason)
	}
	return failures, reasons
}

// serveAndEnd plays a pod that is Ready for longer than stable-after, and is then evicted.
func (f *fixture) serveAndEnd(requests map[string]int) {
	pod := f.newPod()
	pod.Ready, pod.ReadySince = true, f.now
	f.feed.OnAdd(pod, false)
	f.pass(45*time.Second, requests)
	ended := f.deadPod(failure.EphemeralStorageExceeded)
	ended.Name, ended.UID = pod.Name, pod.UID
	f.feed.OnUpdate(pod, ended)
	f.feed.OnDelete(ended)
}

func TestAHistoryHasEachFailureOnceAndIsWrittenEveryThreeSeconds(t *testing.T) {
	f, requests := newFixture(t, annotated(guard.AnnotationPrefix+"mode", "dry-run")), map[string]int{}
	for range 150 {
		f.fail(2, failure.OutOfCPU)
		f.pass(time.Second, requests)
		if failures, _ := f.history(); f.pods-int(failures) > 2*5 {
			t.Fatalf("a guard that died now would lose %d failures", f.pods-int(failures))
		}
	}
	f.pass(time.Minute, requests)
	f.restart()
	f.fail(1, failure.OutOfCPU)
	f.pass(2*time.Minute, requests)

	if failures, reasons := f.history(); failures != 301 || !slices.Contains(reasons, "WouldStop") || requests[writeHealth] > 150/3+6 {
		t.Errorf("%d writes have stored %d failures and %q", requests[writeHealth], failures, reasons)
	}
}

func TestAHistoryOutlastsAHold(t *testing.T) {
	f := newFixture(t, slowRetry)
	f.fail(3, failure.OutOfCPU)
	f.pass(10*time.Second, map[string]int{})
	f.change(releaseAsked)
	f.pass(time.Minute, map[string]int{})
	if failures, reasons := f.history(); failures != 3 || !slices.Equal(reasons, []string{"Stopped", "Released"}) {
		t.Errorf("it has %d failures and %q", failures, reasons)
	}

	f.change(annotated(guard.AnnotationPrefix+"mode", "disabled"))
	f.reconcile()
	if failures, _ := f.history(); failures != 3 || f.health.Status.State != "" {
		t.Errorf("a disabled guard has left %+v", f.health)
	}
}

func TestADisabledGuardWritesNoHistory(t *testing.T) {
	f, requests := newFixture(t, annotated(guard.AnnotationPrefix+"mode", "disabled")), map[string]int{}
	storm(f)
	if f.pass(2*time.Minute, requests); len(requests) > 0 {
		t.Errorf("the requests are %v", requests)
	}
}

func TestAHistoryIsWrittenWhileServingMustSleep(t *testing.T) {
	f, requests := newFixture(t, func(o *hold.Objects) { o.Autoscaler.Status.MarkScaleTargetInitialized() }), map[string]int{}
	pod := f.deadPod(failure.EphemeralStorageExceeded)
	pod.FailsRevision = true
	f.feed.OnAdd(pod, false)
	f.pass(5*time.Second, requests)
	if failures, _ := f.history(); failures != 1 || requests[revisionStatus] > 0 {
		t.Errorf("it has %d failures after %v", failures, requests)
	}
}

func TestAPodThatFailsDuringAReconcileLeavesTheHistoryWhole(t *testing.T) {
	f := newFixture(t, annotated(guard.AnnotationPrefix+"mode", "dry-run"))
	clock := f.reconciler.now
	f.reconciler.now = func() time.Time {
		// No pod can be taken in while the ledger is locked, as it is for one reading of the clock.
		if pc, _, _, _ := runtime.Caller(2); !strings.HasSuffix(runtime.FuncForPC(pc).Name(), ".WithLedger") {
			defer f.fail(1, failure.OutOfCPU)
		}
		return clock()
	}
	f.pass(10*time.Second, map[string]int{})
	if failures, _ := f.history(); failures == 0 {
		t.Error("the first history has no failure")
	}
	f.reconciler.now = clock
	f.pass(time.Minute, map[string]int{})
	if failures, _ := f.history(); int(failures) != f.pods {
		t.Errorf("it has %d of %d failures", failures, f.pods)
	}
}

func TestABlockedPodStaysInTheHistory(t *testing.T) {
	f := newFixture(t)
	pod := f.newPod()
	pod.Failures = []failure.Failure{{Cause: failure.ImagePullFailed, Effect: failure.Blocks, At: f.now}}
	f.feed.OnAdd(pod, false)
	f.pass(10*time.Second, map[string]int{})
	f.restart()
	f.feed.OnAdd(pod, true)
	f.pass(10*time.Second, map[string]int{})
	f.feed.OnDelete(pod)
	f.serve(1)
	f.pass(10*time.Second, map[string]int{})
	if failures, _ := f.history(); failures != 1 || f.health.Status.Cause != "" {
		t.Errorf("it has %d failures, and the cause %q", failures, f.health.Status.Cause)
	}
}

func TestAHealthIsDeletedADayAfterItsLastTroubleUnlessAHoldStands(t *testing.T) {
	for failures, stays := range map[int]bool{1: false, 3: true} {
		f := newFixture(t, annotated(guard.AnnotationPrefix+"max-retries", "0"))
		f.fail(failures, failure.OutOfCPU)
		f.pass(2*time.Second, map[string]int{})
		if !stays {
			f.serve(1)
		}
		var recheck time.Duration
		f.enqueue = func(_ types.NamespacedName, after time.Duration) { recheck = after }
		for _, passed := range []time.Duration{time.Hour, 22 * time.Hour} {
			f.now = f.now.Add(passed)
			f.reconcile()
		}
		if stored, _ := f.history(); int(stored) != failures || !stays && (recheck <= 0 || recheck > 2*time.Hour) {
			t.Fatalf("after 23 hours it has %d of %d failures, and is looked at again in %v", stored, failures, recheck)
		}
		f.now = f.now.Add(2 * time.Hour)
		f.reconcile()
		if f.reconcile(); (f.health != nil) != stays {
			t.Errorf("a day after %d failures it is %+v", failures, f.health)
		}
	}
}

func (f *fixture) deleteRevision() {
	f.sync()
	rev := f.live().Revision
	f.must(f.serving.Tracker().Delete(servingv1.SchemeGroupVersion.WithResource("revisions"), namespace, revisionName))
	f.must(f.revisions.Delete(rev))
}

func TestADeletedRevisionLeavesItsWholeHistoryForADay(t *testing.T) {
	f := newFixture(t, slowRetry)
	stop(f)
	f.fail(2, failure.OutOfCPU)
	f.observeDeletion()
	if f.record() == nil {
		t.Fatal("a cache that lacks the revision has cost it its hold")
	}
	f.deleteRevision()
	f.observeDeletion()
	if failures, reasons := f.history(); failures != 5 || !slices.Equal(reasons, []string{"Stopped"}) || f.record() != nil || f.health.Status.State != "" {
		t.Fatalf("it has %d failures and %q: %+v", failures, reasons, f.health)
	}
	f.now = f.now.Add(25 * time.Hour)
	if f.observeDeletion(); f.health != nil {
		t.Errorf("a day later it is %+v", f.health)
	}
}

func TestANamesakeGetsTheHistoryAndNotTheHold(t *testing.T) {
	earlier := newFixture(t, slowRetry)
	stop(earlier)
	f := newFixture(t, func(o *hold.Objects) {
		o.Revision.UID, o.Autoscaler.OwnerReferences[0].UID, o.Deployment.OwnerReferences[0].UID = "new", "new", "new"
	})
	f.health, f.version, f.now = earlier.health, earlier.version, earlier.now.Add(time.Second)
	f.reconcile()
	failures, _ := f.history()
	if s := f.health.Status; f.state() != "replicas=1" || failures != 3 || s.RevisionUID != "new" || s.Cause != "" || f.health.Labels[serving.RevisionUID] != "new" {
		t.Errorf("state is %q, with %+v", f.state(), f.health)
	}
}

func TestSlowFailuresAreReportedSteadilyAndNeverHeld(t *testing.T) {
	f, requests := newFixture(t), map[string]int{}
	health := func() string {
		c := f.live().Revision.Status.GetCondition(guard.ConditionPodsHealthy)
		return string(c.Status) + " " + c.Reason + " " + c.Message
	}
	f.serveAndEnd(requests)
	f.serveAndEnd(requests)
	for i := range 15 {
		if f.serveAndEnd(requests); i == 7 {
			f.restart()
		}
		if !strings.HasPrefix(health(), "False EphemeralStorageExceeded") || f.state() != "replicas=1" {
			t.Fatalf("before eviction %d it is %s, and says: %s", i+3, f.state(), health())
		}
	}
	if writes := requests[revisionStatus]; writes > 6 || !strings.Contains(health(), "so it is not held") {
		t.Errorf("after %d status writes it says: %s", writes, health())
	}

	pod := f.newPod()
	pod.Ready, pod.ReadySince = true, f.now
	f.feed.OnAdd(pod, false)
	if f.pass(5*time.Minute+time.Second, requests); !strings.HasPrefix(health(), "True") {
		t.Errorf("after five quiet minutes it says: %s", health())
	}
}

// The first replacement proves stable while the second failure still counts.
func TestOneBurstIsNoSlowFailure(t *testing.T) {
	f := newFixture(t, scaledTo(2))
	for range 2 {
		f.fail(1, failure.NodePressureEvicted)
		f.pass(2*time.Second, map[string]int{})
		pod := f.newPod()
		pod.Ready, pod.ReadySince = true, f.now
		f.feed.OnAdd(pod, false)
		f.pass(2*time.Second, map[string]int{})
	}
	f.pass(30*time.Second, map[string]int{})
	if c := f.live().Revision.Status.GetCondition(guard.ConditionPodsHealthy); !c.IsTrue() {
		t.Errorf("with both replacements stable, PodsHealthy is %+v", c)
	}
}

func TestTheHistoryKeepsACleanSlateThatServingErased(t *testing.T) {
	f := newFixture(t)
	pod := f.deadPod(failure.OutOfCPU)
	f.feed.OnAdd(pod, false)
	f.pass(2*time.Second, map[string]int{})
	stale := f.live().Revision.Status.DeepCopy()
	f.change(releaseAsked)
	f.pass(10*time.Second, map[string]int{})

	f.change(func(o *hold.Objects) { o.Revision.Status = *stale })
	f.restart()
	f.feed.OnAdd(pod, true)
	f.pass(5*time.Second, map[string]int{})
	if c := f.live().Revision.Status.GetCondition(guard.ConditionPodsHealthy); c.IsFalse() {
		t.Errorf("PodsHealthy is %+v", c)
	}
}

func TestAStormThatWasHeldIsNoSlowFailure(t *testing.T) {
	f, requests := newFixture(t), map[string]int{}
	f.serveAndEnd(requests)
	f.serveAndEnd(requests)
	f.pass(10*time.Second, requests)
	f.fail(5, failure.OutOfCPU)
	f.pass(time.Second, requests)
	pod := f.newPod()
	pod.Admitted, pod.Ready, pod.ReadySince = true, true, f.now
	f.feed.OnAdd(pod, false)
	f.pass(40*time.Second, requests)
	told := f.told()
	if c := f.live().Revision.Status.GetCondition(guard.ConditionPodsHealthy); !c.IsTrue() || !slices.Contains(told, "Recovered") {
		t.Errorf("after %q, PodsHealthy is %+v", told, c)
	}
}
