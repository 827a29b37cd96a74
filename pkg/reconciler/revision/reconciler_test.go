package revision

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/time/rate"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/controller"
	"knative.dev/serving/pkg/apis/autoscaling"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/turns"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

const (
	patchAutoscaler  = "patch podautoscalers"
	autoscalerStatus = "patch podautoscalers/status"
	patchRevision    = "patch revisions"
	revisionStatus   = "patch revisions/status"
	scale            = "patch deployments/scale"
	deletePod        = "delete pods"
	openGate         = "patch pods"
	writeHealth      = "write revisionhealths"

	stopped = "replicas=0 stopped held inactive failed=OutOfCPU"
	onTrial = "replicas=1 retrying held failed=OutOfCPU"
)

func storm(f *fixture) { f.fail(3, failure.OutOfCPU) }

func stop(f *fixture) {
	storm(f)
	f.reconcile()
	f.told()
}

func waitForRetry(f *fixture) {
	stop(f)
	f.now = f.now.Add(31 * time.Second)
}

func trial(f *fixture) {
	waitForRetry(f)
	f.reconcile()
	f.told()
}

func release(f *fixture) {
	stop(f)
	f.change(releaseAsked)
}

func TestWrites(t *testing.T) {
	take := []string{writeHealth, patchAutoscaler, scale, revisionStatus, autoscalerStatus}
	wake := []string{writeHealth, deletePod, deletePod, deletePod, scale, autoscalerStatus}
	for _, tc := range []struct {
		name    string
		objects []option
		history func(*fixture)
		// handsBack is true of a release that goes on once Serving has caught up.
		handsBack bool
		writes    []string
		state     string
		events    []string
	}{{
		name: "a healthy revision gets no write", history: func(f *fixture) { f.serve(1) }, state: "replicas=1",
	}, {
		name:    "a first failure is only reported",
		history: func(f *fixture) { f.fail(1, failure.OutOfCPU); f.now = f.now.Add(time.Second) },
		writes:  []string{writeHealth, revisionStatus}, state: "replicas=1", events: []string{"PodsFailing"},
	}, {
		name: "a condition that Serving erased comes back, even after recovery",
		history: func(f *fixture) {
			f.fail(1, failure.OutOfCPU)
			f.now = f.now.Add(time.Second)
			f.reconcile()
			f.change(func(o *hold.Objects) { o.Revision.Status.Conditions = nil })
			f.now = f.now.Add(time.Hour)
		},
		writes: []string{writeHealth, revisionStatus}, state: "replicas=1", events: []string{"PodsFailing"},
	}, {
		name: "a storm is stopped", history: storm, writes: take, state: stopped, events: []string{"Stopped"},
	}, {
		name: "a class that Serving copies is held on the Revision too", objects: []option{explicitClass}, history: storm,
		writes: slices.Insert(slices.Clone(take), 1, patchRevision), state: stopped, events: []string{"Stopped"},
	}, {
		name: "but not where that would restart the pods",
		objects: []option{explicitClass, func(o *hold.Objects) {
			o.Deployment.Spec.Template.Annotations = map[string]string{autoscaling.ClassAnnotationKey: autoscaling.KPA}
		}},
		history: storm, writes: take, state: stopped, events: []string{"Stopped"},
	}, {
		name:    "a cap leaves the scale, the class, the HPA and readiness alone",
		objects: []option{scaledTo(5), func(o *hold.Objects) { o.HPA = &autoscalingv2.HorizontalPodAutoscaler{} }},
		history: func(f *fixture) { f.serve(2); f.fail(8, failure.OutOfCPU) },
		writes:  []string{writeHealth, revisionStatus},
		state:   "replicas=5 capped", events: []string{"Capped"},
	}, {
		name:    "a scale by hand is undone",
		history: func(f *fixture) { stop(f); f.change(scaledTo(3)) },
		writes:  []string{scale}, state: stopped,
	}, {
		name: "a retry keeps the mark and the class", history: waitForRetry,
		writes: slices.Concat(wake, []string{revisionStatus}),
		state:  onTrial, events: []string{"Retrying"},
	}, {
		name: "a trial that passes restores the class", history: func(f *fixture) { trial(f); f.serve(1) },
		writes: []string{writeHealth, patchAutoscaler}, state: "replicas=1 retrying failed=OutOfCPU",
	}, {
		name: "one that fails is stopped again", history: func(f *fixture) { trial(f); f.fail(1, failure.OutOfCPU) },
		writes: []string{writeHealth, scale, revisionStatus, autoscalerStatus}, state: stopped, events: []string{"Stopped"},
	}, {
		name: "a cordon of the blamed node retries at once",
		history: func(f *fixture) {
			stop(f)
			f.now = f.now.Add(time.Millisecond)
			f.nodeChanges.OnUpdate(&watch.Node{Name: "n1"}, &watch.Node{Name: "n1", Cordoned: true})
			f.now = f.now.Add(time.Millisecond)
		},
		writes: slices.Concat(wake, []string{revisionStatus}), state: onTrial, events: []string{"Retrying"},
	}, {
		name: "a release keeps the class while Serving has not even seen the stop", history: release,
		writes: slices.Concat(wake, []string{revisionStatus}),
		state:  "replicas=1 held asked", events: []string{"Released"},
	}, {
		name: "a release lifts the mark and removes its annotation last", objects: []option{explicitClass}, history: release, handsBack: true,
		writes: slices.Concat(wake, []string{revisionStatus, patchRevision, patchAutoscaler, patchRevision}),
		state:  "replicas=1", events: []string{"Released"},
	}, {
		name: "a mark that Serving brings back after a release is lifted quietly",
		history: func(f *fixture) {
			release(f)
			stale := f.live().Revision.Status
			f.handBack()
			f.reconcile()
			f.told()
			f.change(func(o *hold.Objects) { o.Revision.Status = stale })
		},
		writes: []string{revisionStatus}, state: "replicas=1",
	}, {
		name: "a release of an idle, healthy revision does not wake it", history: func(*fixture) {},
		objects: []option{scaledTo(0), releaseAsked, func(o *hold.Objects) { o.Autoscaler.Status.MarkInactive("NoTraffic", "") }},
		writes:  []string{patchRevision}, state: "replicas=0 inactive", events: []string{"Released"},
	}, {
		name:    "a release annotation with another value asks for nothing",
		history: func(f *fixture) { stop(f); f.change(annotated(guard.ReleaseAnnotation, "false")) },
		state:   stopped + " asked", events: []string{"InvalidSetting"},
	}, {
		name: "a stop whose RevisionHealth is deleted is released", handsBack: true,
		history: func(f *fixture) {
			stop(f)
			f.sync()
			f.health = nil
		},
		writes: slices.Concat(wake[1:], []string{revisionStatus, patchAutoscaler}),
		state:  "replicas=1", events: []string{"Released"},
	}, {
		name: "a record in the template changes nothing", objects: []option{annotated(guard.HoldAnnotation, "{}")},
		history: storm, writes: take, state: stopped, events: []string{"Stopped"},
	}, {
		name: "a bad annotation is told and the other limits apply", objects: []option{annotated(guard.AnnotationPrefix+"max-restarts", "many")},
		history: storm, writes: take, state: stopped, events: []string{"InvalidSetting", "Stopped"},
	}, {
		name:    "the Deployment of an earlier revision of the name is not scaled",
		objects: []option{func(o *hold.Objects) { o.Deployment.OwnerReferences[0].UID = "earlier" }},
		history: storm, state: "replicas=1",
	}} {
		t.Run(tc.name, func(t *testing.T) {
			f := newFixture(t, tc.objects...)
			tc.history(f)
			run := f.reconcile
			if tc.handsBack {
				run = f.handBack
			}
			if diff := cmp.Diff(tc.writes, run()); diff != "" {
				t.Errorf("writes (-want +got):\n%s", diff)
			}
			if again := f.reconcile(); len(again) > 0 {
				t.Errorf("a second reconcile writes %q", again)
			}
			if got := f.state(); got != tc.state {
				t.Errorf("state is %q, want %q", got, tc.state)
			}
			if diff := cmp.Diff(tc.events, f.told()); diff != "" {
				t.Errorf("Events (-want +got):\n%s", diff)
			}
		})
	}
}

func TestAHoldThatStandsCostsNoRequest(t *testing.T) {
	f := newFixture(t)
	stop(f)
	f.sync()
	if requests := f.reconcileCached(); len(requests) > 0 {
		t.Errorf("it costs %q", requests)
	}
}

func TestAStaleRecordDoesNotStopAReleasedRevision(t *testing.T) {
	f := newFixture(t)
	stop(f)
	stale := f.live()
	f.change(releaseAsked)
	f.handBack()

	f.restart()
	f.must(f.informers.Healths.GetStore().Update(stale.Health))
	f.reconcileCached()
	if got := f.state(); got != "replicas=1" {
		t.Errorf("state is %q", got)
	}
}

func TestAStaleScaleDoesNotEndARetry(t *testing.T) {
	for failures := range 2 {
		f := newFixture(t)
		waitForRetry(f)
		atZero := f.live().Deployment
		f.reconcile()
		starting := f.newPod()
		starting.Admitted = true
		f.feed.OnAdd(starting, false)
		f.reconcile()

		f.now = f.now.Add(time.Minute)
		f.fail(failures, failure.OutOfCPU)
		f.sync()
		f.must(f.informers.Deployments.GetStore().Update(atZero))
		if f.reconcileCached(); f.state() != "replicas=1 retrying failed=OutOfCPU" {
			t.Errorf("after %d failures, state is %q", failures, f.state())
		}
	}
}

func TestATrialIsToldAsOne(t *testing.T) {
	f := newFixture(t, func(o *hold.Objects) { o.Autoscaler.Annotations[autoscaling.MinScaleAnnotationKey] = "3" })
	waitForRetry(f)
	f.told()
	f.reconcile()
	if event := <-f.events.Events; !strings.Contains(event, "Retry 1: on trial") {
		t.Errorf("the Event is %q", event)
	}
}

func TestACacheWithNoRecordYetDoesNotReleaseAHold(t *testing.T) {
	f := newFixture(t)
	stop(f)

	f.restart()
	f.must(f.informers.Healths.GetStore().Delete(f.health))
	f.reconcileCached()
	if got := f.state(); got != stopped {
		t.Errorf("state is %q", got)
	}
}

func TestAPodThatTurnsReadyDuringATakeIsKept(t *testing.T) {
	f := newFixture(t)
	storm(f)
	f.refuse = func(request string) error {
		if request == patchAutoscaler {
			f.refuse = nil
			f.serve(1)
		}
		return nil
	}
	if writes := f.reconcile(); slices.Contains(writes, scale) {
		t.Errorf("the writes are %q", writes)
	}
	if f.reconcile(); f.state() != "replicas=1 capped" {
		t.Errorf("state is %q", f.state())
	}
}

func TestAnyHalfDoneWorkConverges(t *testing.T) {
	for name, history := range map[string]func(*fixture){
		"stop": storm, "retry": waitForRetry, "release": release,
		"failed trial": func(f *fixture) { trial(f); f.fail(1, failure.OutOfCPU) },
	} {
		whole := newFixture(t, explicitClass)
		history(whole)
		writes := whole.reconcile()
		for done := 1; done < len(writes); done++ {
			t.Run(fmt.Sprint(name, " after write ", done), func(t *testing.T) {
				f, left := newFixture(t, explicitClass), done
				history(f)
				f.refuse = func(request string) error {
					if !strings.HasPrefix(request, "get ") {
						if left--; left < 0 {
							return errors.New("the guard is dead")
						}
					}
					return nil
				}
				f.reconcile()
				f.refuse = nil
				f.restart()
				f.reconcile()
				if f.state() != whole.state() {
					t.Errorf("state is %q, want %q", f.state(), whole.state())
				}
			})
		}
	}
}

func TestAHandBackRepeatsNoWriteThatHasLanded(t *testing.T) {
	f := newFixture(t)
	waitForRetry(f)
	f.refuse = func(request string) error {
		if request == autoscalerStatus {
			return errors.New("refused")
		}
		return nil
	}
	f.reconcile()
	f.now = f.now.Add(time.Second)
	if writes := f.reconcile(); !slices.Equal(writes, []string{autoscalerStatus}) {
		t.Errorf("the second attempt writes %q", writes)
	}
}

func TestAnAutoscalerCreatedWithAHeldClassLosesItsEmptyMetric(t *testing.T) {
	for metric, kept := range map[string]bool{"": false, autoscaling.RPS: true} {
		f := newFixture(t, func(o *hold.Objects) {
			o.Autoscaler.Annotations[autoscaling.ClassAnnotationKey] += guard.HeldClassSuffix
			o.Autoscaler.Annotations[autoscaling.MetricAnnotationKey] = metric
		})
		f.reconcile()
		if _, ok := f.live().Autoscaler.Annotations[autoscaling.MetricAnnotationKey]; ok != kept || f.state() != "replicas=1" {
			t.Errorf("metric %q: kept is %t, state is %q", metric, ok, f.state())
		}
	}
}

func TestAStormIsGatedWhateverTheWritesMeet(t *testing.T) {
	for name, err := range map[string]error{
		"a webhook that is down": apierrs.NewInternalError(errors.New("failed calling webhook")),
		"endless conflicts":      apierrs.NewConflict(corev1.Resource("x"), "x", errors.New("again")),
	} {
		for _, refused := range []string{"patch ", writeHealth} {
			t.Run(name+"/"+refused, func(t *testing.T) {
				f := newFixture(t, slowRetry)
				f.refuseAll(refused, err)
				storm(f)
				f.wait(1)
				for range 3 {
					if writes := f.reconcile(); slices.Contains(writes, openGate) || !f.treatment().Gate {
						t.Fatalf("the writes are %q, and a new pod gets %+v", writes, f.treatment())
					}
					if again := f.reconcile(); strings.Contains(fmt.Sprint(again), refused) {
						t.Fatalf("an event during the back-off costs %q", again)
					}
					f.now = f.now.Add(5 * time.Second)
				}
				f.refuse = nil
				if f.reconcile(); f.state() != stopped {
					t.Errorf("afterwards, state is %q", f.state())
				}
			})
		}
	}
}

func TestAReleaseThatCannotFinishLeavesNoStormUnguarded(t *testing.T) {
	f := newFixture(t)
	release(f)
	woken := false
	f.refuse = func(request string) error {
		if woken = woken || request == scale; woken && request != scale && strings.HasPrefix(request, "patch ") {
			return apierrs.NewInternalError(errors.New("failed calling webhook"))
		}
		return nil
	}
	f.reconcile()
	for range 3 {
		f.fail(1, failure.OutOfCPU)
		f.reconcile()
	}
	f.wait(1)
	if writes := f.reconcile(); !f.treatment().Gate || slices.Contains(writes, openGate) {
		t.Fatalf("state is %q after %q, and a new pod gets %+v", f.state(), writes, f.treatment())
	}

	f.refuse, f.now = nil, f.now.Add(5*time.Second)
	f.reconcile()
	if f.reconcile(); f.state() != stopped {
		t.Errorf("with the webhook back, state is %q", f.state())
	}
}

func TestARetryThatFallsDueDuringTheWritesIsNotLost(t *testing.T) {
	f := newFixture(t)
	storm(f)
	f.refuse = func(request string) error {
		if request == autoscalerStatus {
			f.now = f.now.Add(time.Minute)
		}
		return nil
	}
	queued := false
	f.enqueue = func(types.NamespacedName, time.Duration) { queued = true }
	if f.reconcile(); !queued {
		t.Error("nothing will look at the revision again")
	}
}

func TestAContestedHoldBacksOff(t *testing.T) {
	f := newFixture(t, slowRetry)
	stop(f)
	scales := 0
	for range 100 {
		f.now = f.now.Add(100 * time.Millisecond)
		f.change(scaledTo(1))
		if slices.Contains(f.reconcile(), scale) {
			scales++
		}
	}
	message := f.live().Revision.Status.GetCondition(guard.ConditionPodsHealthy).Message
	if told := f.told(); scales != 7 || !strings.Contains(message, "Another controller") || !slices.Equal(told, []string{"HoldContested"}) {
		t.Errorf("%d scale writes in 10s, Events %q, message %q", scales, told, message)
	}
}

func TestReleasesAreNoContest(t *testing.T) {
	f := newFixture(t)
	for n := range 10 {
		if stop(f); f.state() != stopped {
			t.Fatalf("after %d releases, state is %q", n, f.state())
		}
		f.change(releaseAsked)
		f.handBack()
	}
}

func TestAStandbyWritesNothingAndHasTheCounts(t *testing.T) {
	f := newFixture(t)
	storm(f)
	if err := f.ObserveKind(f.ctx, f.live().Revision); !controller.IsSkipKey(err) || len(f.requests) > 0 {
		t.Errorf("error %v, requests %q", err, f.requests)
	}
	if f.reconcile(); f.state() != stopped {
		t.Errorf("as leader, state is %q", f.state())
	}
}

func TestNothingIsDecidedOnHalfOfTheFirstList(t *testing.T) {
	f := newFixture(t)
	f.feed.Synced = func() bool { return false }
	storm(f)
	if requeued, _ := controller.IsRequeueKey(f.ReconcileKind(f.ctx, f.live().Revision)); !requeued || len(f.requests) > 0 {
		t.Errorf("requeued is %t, the requests are %q", requeued, f.requests)
	}
}

func TestPruningTakesTurnsAndKeepsTheCount(t *testing.T) {
	f := newFixture(t, annotated(guard.AnnotationPrefix+"max-failures", "0"), annotated(guard.AnnotationPrefix+"max-failure-rate", "0"))
	f.fail(pruneBatch+5, failure.OutOfCPU)
	f.reconcile()
	for turn, want := range []int{pruneBatch, 2, 0} {
		f.requests = nil
		if err := f.pruner.prune(f.ctx, id); err != nil || len(f.requests) != want {
			t.Errorf("turn %d: error %v, %d requests, want %d", turn, err, len(f.requests), want)
		}
	}
	if s, _ := f.snapshot(f.live()); s.Pods.Ends.Permanent != pruneBatch+5 || s.Pods.Dead != 3 {
		t.Errorf("%d failures count and %d pods are left", s.Pods.Ends.Permanent, s.Pods.Dead)
	}
}

func TestPruningLeavesWritesForAHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, annotated(guard.AnnotationPrefix+"max-failures", "0"), annotated(guard.AnnotationPrefix+"max-failure-rate", "0"))
		f.fail(2*pruneBatch, failure.OutOfCPU)
		f.reconcile()
		limiter := rate.NewLimiter(1, pruneBatch)
		f.pruner.writes = turns.New(limiter, nil)
		f.must(f.pruner.prune(f.ctx, id))
		if left, pruned := limiter.Tokens(), 2*pruneBatch-len(f.pruner.deadPods(id)); left < pruneBatch/2 || pruned != pruneBatch {
			t.Errorf("%.0f writes are left after %d pods are pruned", left, pruned)
		}
	})
}

func TestABacklogDoesNotDelayAHandBack(t *testing.T) {
	f := newFixture(t, annotated(guard.AnnotationPrefix+"keep-failed-pods", "all"))
	f.fail(2*pruneBatch-3, failure.OutOfCPU)
	release(f)
	if writes := f.handBack(); slices.Contains(writes, deletePod) || f.state() != "replicas=1" {
		t.Errorf("state is %q after %q", f.state(), writes)
	}
	f.fail(1, failure.OutOfCPU)
	for range 3 {
		f.must(f.pruner.prune(f.ctx, id))
	}
	if left := f.pruner.deadPods(id); len(left) != 1 {
		t.Errorf("the pruner leaves %v, want only the pod that failed since", left)
	}
}

func TestAnEventMakesTheReasonPrecise(t *testing.T) {
	f := newFixture(t)
	f.fail(1, failure.PodFailed)
	f.must(f.kube.Tracker().Add(&corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "e"}, InvolvedObject: corev1.ObjectReference{UID: "pod-1"},
		Reason: "Evicted", Message: "Pod ephemeral local storage usage exceeds the total limit of containers 2Mi. ", LastTimestamp: metav1.NewTime(f.now),
	}))
	f.must(f.refiner.refine(f.ctx, id))
	f.now = f.now.Add(time.Second)
	f.reconcile()
	if got := f.live().Revision.Status.GetCondition(guard.ConditionPodsHealthy).GetReason(); got != "EphemeralStorageExceeded" {
		t.Errorf("the reason is %q", got)
	}
}

func TestADeletedRevisionIsForgottenWithItsLastPod(t *testing.T) {
	f := newFixture(t, annotated(guard.AnnotationPrefix+"keep-failed-pods", "0"))
	pod := f.deadPod(failure.OutOfCPU)
	f.feed.OnAdd(pod, false)
	f.reconcile()
	var remembered weak.Pointer[ledger.Ledger]
	f.feed.WithLedger(id, func(l *ledger.Ledger) { remembered = weak.Make(l) })
	if f.observeDeletion(); len(f.pruner.deadPods(id)) != 1 {
		t.Error("a revision that the cache may not have yet has lost its counts")
	}

	f.feed.OnDelete(pod)
	f.observeDeletion()
	f.must(f.pruner.prune(f.ctx, id))
	if runtime.GC(); remembered.Value() != nil || len(f.states.all())+len(f.pruner.jobs) > 0 {
		t.Error("it is remembered")
	}
}

func TestABadSettingKeepsItsLastGoodValue(t *testing.T) {
	f := newFixture(t)
	for _, value := range []string{"7", "many"} {
		f.settings.Update(f.ctx, &corev1.ConfigMap{Data: map[string]string{"max-failures": value}})
	}
	f.warnOfSettings()
	if got, told := f.settings.Load().MaxFailures, f.told(); got != 7 || !slices.Equal(told, []string{"InvalidSetting"}) {
		t.Errorf("max-failures is %d, Events are %q", got, told)
	}
}

// BenchmarkOneMoreFailure is the work from a pod's event to the first request of its reconcile, in
// a dry run, where a storm goes on. The oldest pod leaves the window and is deleted as each new one
// fails, so that the number of dead pods stays as named.
func BenchmarkOneMoreFailure(b *testing.B) {
	for _, dead := range []int{10, 10_000} {
		b.Run(fmt.Sprint("dead=", dead), func(b *testing.B) {
			f := newFixture(b, annotated(guard.AnnotationPrefix+"mode", "dry-run"))
			step := config.Defaults().FailureWindow / time.Duration(dead)
			rev := f.live().Revision
			failOne := func() {
				f.now = f.now.Add(step)
				f.fail(1, failure.OutOfCPU)
			}
			for range dead {
				failOne()
			}
			for b.Loop() {
				failOne()
				f.feed.WithLedger(id, func(l *ledger.Ledger) { l.Remove(types.UID(fmt.Sprint("pod-", f.pods-dead)), f.now) })
				if f.decide(f.ctx, f.cached(rev), &state{}, false).writes() == 0 {
					b.Fatal("the reconcile should have come to its first request")
				}
			}
		})
	}
}
