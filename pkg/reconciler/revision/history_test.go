package revision

import (
	"slices"
	"strings"
	"testing"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

const patchHistory = "patch history"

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
	h, err := guard.ParseHistory(f.live().Autoscaler.Annotations[guard.HistoryAnnotation], "uid")
	f.must(err)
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

func TestAHistoryHasEachFailureOnceAndIsWrittenOnceAMinute(t *testing.T) {
	f, requests := newFixture(t, annotated(guard.AnnotationPrefix+"mode", "dry-run")), map[string]int{}
	for range 150 {
		f.fail(2, failure.OutOfCPU)
		f.pass(time.Second, requests)
	}
	f.pass(time.Minute, requests)
	f.restart()
	f.fail(1, failure.OutOfCPU)
	f.pass(2*time.Minute, requests)

	if failures, reasons := f.history(); failures != 301 || !slices.Contains(reasons, "WouldStop") || requests[patchHistory] != 5 {
		t.Errorf("%d writes have stored %d failures and %q", requests[patchHistory], failures, reasons)
	}
}

func TestAPodThatFailsDuringAReconcileLeavesTheHistoryWhole(t *testing.T) {
	f := newFixture(t, annotated(guard.AnnotationPrefix+"mode", "dry-run"))
	clock := f.reconciler.now
	f.reconciler.now = func() time.Time {
		defer f.fail(1, failure.OutOfCPU)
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
	if f.reconcile(); f.live().HasHistory() {
		t.Error("a disabled guard has left it")
	}
}

func TestNoHistoryIsWritten(t *testing.T) {
	for name, option := range map[string]option{
		"when disabled":                 annotated(guard.AnnotationPrefix+"mode", "disabled"),
		"if Serving would overwrite it": annotated(guard.HistoryAnnotation, "{}"),
		"while it would wake Serving":   func(o *hold.Objects) { o.Autoscaler.Status.MarkScaleTargetInitialized() },
	} {
		f, requests := newFixture(t, option), map[string]int{}
		pod := f.deadPod(failure.EphemeralStorageExceeded)
		pod.FailsRevision = true
		f.feed.OnAdd(pod, false)
		if f.pass(2*time.Minute, requests); requests[patchHistory] > 0 {
			t.Errorf("%s: the requests are %v", name, requests)
		}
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
