//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/apis"
	"knative.dev/serving/pkg/apis/autoscaling"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

// mustNotHaveRolled fails the test if the revision's pod template has ever changed.
func mustNotHaveRolled(t *testing.T, rev *rig.Revision) {
	t.Helper()
	if n := rev.Deployment().Annotations["deployment.kubernetes.io/revision"]; n != "1" {
		t.Errorf("The Deployment of %s has rolled to its revision %s", rev.Name, n)
	}
}

func TestCoreEvictionLoopIsStoppedForGood(t *testing.T) {
	s := cluster.Parallel(t)
	s.Play(rig.EvictOverLimit())
	service := s.Service("model")
	rev := service.Deploy(rig.Limit(corev1.ResourceEphemeralStorage, "2Mi"), rig.Setting("retry-delay", "1s"), rig.Setting("keep-failed-pods", "all"))

	message := waitStopped(rev, "EphemeralStorageExceeded")
	if !containsAll(message, "2Mi", "release "+rev.Name) {
		t.Errorf("The message lacks the limit or the way out: %s", message)
	}
	rev.StaysAtZero(4 * time.Second)
	rev.WaitCondition(servingv1.RevisionConditionContainerHealthy, corev1.ConditionFalse, "EphemeralStorageExceeded")
	rev.WaitCondition(servingv1.RevisionConditionActive, corev1.ConditionFalse, "EphemeralStorageExceeded")
	counted := 0
	for _, tally := range rev.Record().Causes {
		counted += int(tally.Count)
	}
	// The last pod may have been evicted while the stop deleted it.
	if counted < len(rev.DeadPods()) || counted > rev.PodsMade() {
		t.Errorf("%d failures are counted for %d pods, of which %d are dead", counted, rev.PodsMade(), len(rev.DeadPods()))
	}
	if event := rev.WaitEvent("Stopped"); event.Type != corev1.EventTypeWarning || !strings.Contains(event.Message, "2Mi") {
		t.Errorf("The Event is %s: %s", event.Type, event.Message)
	}
	s.Eventually("the Service has failed", func() bool { return service.Get().IsFailed() })
}

func TestCoreHoldSurvives(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]rig.Option{
		"defaults":     nil,
		"min-scale 20": {rig.MinScale(20)},
		"kpa":          {rig.MinScale(1), rig.Class(autoscaling.KPA)},
		"hpa":          {rig.MinScale(2), rig.Class(autoscaling.HPA)},
	} {
		t.Run(name, func(t *testing.T) {
			s := cluster.Parallel(t)
			s.Play(rig.OutOfCPU())
			rev := s.Service("app").Deploy(append(options, noRetry)...)
			waitStopped(rev, "OutOfCPU")
			rev.WaitSettled()

			rev.Stream(2, 2*time.Second)
			rev.StaysAtZero(autoscalerPeriod)

			s.Kubectl("scale", "deployment", rev.DeploymentName(), "--replicas=3")
			waitStopped(rev, "OutOfCPU")
			rev.StaysAtZero(2 * time.Second)
			s.Eventually("three dead pods are left", func() bool { return len(rev.Pods()) == 3 })
			mustNotHaveRolled(t, rev)
		})
	}
}

func TestCoreHoldSurvivesRestarts(t *testing.T) {
	s := cluster.Serial(t)
	s.SetConfigMap("config-autoscaler", map[string]string{"enable-scale-to-zero": "false"})
	s.Play(rig.OutOfCPU())
	plain := s.Service("plain").Submit(noRetry)
	classed := s.Service("classed").Submit(noRetry, rig.Class(autoscaling.KPA), rig.MinScale(1))
	// The retries of this one go on through the restarts.
	retried := s.Service("retried").Submit(rig.MinScale(1), rig.Setting("retry-delay", "1s"), rig.Setting("max-retry-delay", "1h"))
	waitStopped(plain, "OutOfCPU")
	waitStopped(classed, "OutOfCPU")
	s.Eventually("a third retry has failed", func() bool { r := retried.Record(); return r.Held() && r.Retries >= 3 })
	before, made := retried.Record(), plain.PodsMade()+classed.PodsMade()

	s.Guard(0).Kill()
	s.Restart(rig.KnativePrograms...)
	// A revision that comes up shows that Knative is at work again.
	s.Service("witness").Play(rig.Healthy())
	established(s.Service("witness"), 1)
	s.Guard(0).Restart()

	var after *guard.Record
	s.Eventually("one more retry has failed", func() bool { after = retried.Record(); return after.Held() && after.Retries > before.Retries })
	if delay := after.RetryAt.Sub(after.HeldAt); delay < min(time.Second<<after.Retries, 10*time.Second) || after.RetriedAt.Before(before.RetryAt) {
		t.Errorf("The back-off did not survive: from %+v to %+v", before, after)
	}
	waitStopped(plain, "OutOfCPU")
	waitStopped(classed, "OutOfCPU")
	if now := plain.PodsMade() + classed.PodsMade(); now != made {
		t.Errorf("The held revisions made %d pods through the restarts", now-made)
	}
}

func TestCoreReleaseRestoresEverything(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]rig.Option{"defaults": nil, "kpa": {rig.Class(autoscaling.KPA)}} {
		t.Run(name, func(t *testing.T) {
			s := cluster.Parallel(t)
			s.Play(rig.OutOfCPU())
			s.Service("twin").Play(rig.Healthy())
			twin := s.Service("twin").Deploy(append(options, noRetry)...)
			// Later, the admission of its pod would be news, and begin a retry.
			twin.WaitReady()
			rev := s.Service("app").Deploy(append(options, noRetry)...)
			waitStopped(rev, "OutOfCPU")

			s.Heal()
			s.Kubectl("annotate", "revision", rev.Name, guard.ReleaseAnnotation+"=now")
			waitRecovered(rev)
			rev.MustServe()
			rev.WaitEvent("Released")
			s.Eventually("its last pod has gone", func() bool { return rev.Replicas() == 0 && len(rev.Pods()) == len(rev.DeadPods()) })
			rev.MustServe()

			// The twin was never held, so it has the annotations that this one had.
			for _, pair := range [][2]metav1.Object{{twin.Get(), rev.Get()}, {twin.PodAutoscaler(), rev.PodAutoscaler()}} {
				for _, object := range pair {
					delete(object.GetAnnotations(), serving.RoutesAnnotationKey)
					delete(object.GetAnnotations(), serving.RoutingStateModifiedAnnotationKey)
				}
				if diff := cmp.Diff(pair[0].GetAnnotations(), pair[1].GetAnnotations()); diff != "" {
					t.Errorf("Annotations of the %T (-never held +released):\n%s", pair[0], diff)
				}
			}
		})
	}
}

// loseOnePod evicts one of a revision's pods and rejects its replacements, until the guard has
// capped it or, where that is disabled, for a while. Then the fault heals.
func loseOnePod(rev *rig.Revision, mode string) {
	rev.Play(rig.OutOfCPU())
	rev.Strike(rig.EvictForPressure(), rev.ReadyPods()[0])
	if mode == "disabled" {
		rev.WaitPodsMade(12)
	} else {
		rev.WaitState(guard.StateCapped)
		rev.WaitSettled()
	}
	rev.Heal()
}

func TestARollNeverRaisesTheScaleAboveWhatWasWanted(t *testing.T) {
	const wanted = 5
	inModes(t, func(t *testing.T, s *rig.Scenario, mode string) {
		rev := established(s.Service("app"), wanted, rig.MaxScale(wanted), noRetry, rig.Setting("mode", mode))
		loseOnePod(rev, mode)
		old := podUIDs(rev.Pods())
		withinDemand := func() bool { return slices.Max(rev.History().Replicas) <= wanted }

		rev.Annotate("example.com/roll", "1")
		s.Eventually("the Deployment rolls", func() bool { return rev.Deployment().Annotations["deployment.kubernetes.io/revision"] != "1" })
		s.Stays(3*time.Second, "the replicas are no more than were wanted", withinDemand)
		rev.Release()
		s.Eventually("the roll is complete", func() bool {
			ready := podUIDs(rev.ReadyPods())
			return len(ready) == wanted && !slices.ContainsFunc(ready, func(uid types.UID) bool { return slices.Contains(old, uid) })
		})
		if !withinDemand() {
			t.Errorf("The replicas went through %v", rev.History().Replicas)
		}
	}, "enforce", "disabled")
}

func TestDeadPodsOutlastTheReleaseOfACap(t *testing.T) {
	inModes(t, func(t *testing.T, s *rig.Scenario, mode string) {
		rev := established(s.Service("app"), 2, noRetry, rig.Setting("keep-failed-pods", "all"), rig.Setting("mode", mode))
		loseOnePod(rev, mode)
		dead := podUIDs(rev.DeadPods())

		plugin(t, s, "release", rev.Name)
		rev.WaitState(rig.NotHeld)
		rev.WaitReadyPods(2)
		rev.WaitSettled()
		left := podUIDs(rev.DeadPods())
		if len(dead) == 0 || slices.ContainsFunc(dead, func(uid types.UID) bool { return !slices.Contains(left, uid) }) {
			t.Errorf("It had %d dead pods, and has %d", len(dead), len(left))
		}
	}, "enforce", "disabled")
}

func TestTwentyReleasesStrandNone(t *testing.T) {
	s := cluster.Parallel(t)
	rev := established(s.Service("app"), 1, noRetry, rig.Setting("max-failures", "1"))
	for i := range 20 {
		outage(rev)
		waitStopped(rev, "OutOfCPU")
		rev.WaitAtZero()
		rev.Heal()
		before := len(rev.History().Replicas)
		rev.Release()
		// No request is sent, since one would wake a stranded revision.
		rev.WaitReadyPods(1)
		rev.WaitReady()
		if since := rev.History().Replicas[before:]; !slices.Equal(since, []int32{1}) {
			t.Fatalf("After release %d the replicas went through %v", i+1, since)
		}
	}
}

// waitForServing is how long a release waits for a Serving that is down.
const waitForServing = 10 * time.Second

// A Serving that lags would call the revision unreachable, and the autoscaler would then ignore its min-scale.
func TestAReleaseWaitsForServingButNotForEver(t *testing.T) {
	s := cluster.Serial(t)
	early, late := established(s.Service("early"), 1, noRetry), established(s.Service("late"), 1, noRetry)
	stop := func(rev *rig.Revision) {
		outage(rev)
		waitStopped(rev, "OutOfCPU")
		rev.WaitAtZero()
		rev.Heal()
	}
	stop(early)
	early.WaitCondition(servingv1.RevisionConditionActive, corev1.ConditionFalse, "OutOfCPU")
	s.Stop(rig.Controller)
	// Serving has not even seen this stop.
	stop(late)

	asked := time.Now()
	early.Annotate(guard.ReleaseAnnotation, guard.ReleaseNow)
	late.Annotate(guard.ReleaseAnnotation, guard.ReleaseNow)
	early.WaitReplicas(1)
	late.WaitReplicas(1)
	if !classHeld(early) || !classHeld(late) {
		t.Fatal("A revision got no pod while it waited")
	}
	s.Eventually("both are handed back", func() bool {
		earlyHeld, lateHeld := classHeld(early), classHeld(late)
		if waited := time.Since(asked); waited < waitForServing && (!earlyHeld || !lateHeld) {
			t.Fatalf("After %v, early is held: %t, and late: %t", waited, earlyHeld, lateHeld)
		}
		return !earlyHeld && !lateHeld
	})
	s.Start(rig.Controller)
	early.WaitReady()
	late.WaitReady()
}

func TestAForcedReleaseOutlastsTheWaitForServing(t *testing.T) {
	s := cluster.Serial(t)
	rev := established(s.Service("app"), 1, noRetry)
	outage(rev)
	waitStopped(rev, "OutOfCPU")
	rev.WaitCondition(servingv1.RevisionConditionActive, corev1.ConditionFalse, "OutOfCPU")
	rev.WaitAtZero()
	rev.Heal()
	s.Guard(0).Stop()
	s.Stop(rig.Controller)

	asked := time.Now()
	plugin(t, s.Scenario, "release", rev.Name, "--force").prints("was stopped, and is released")
	if waited := time.Since(asked); waited < waitForServing || classHeld(rev) {
		t.Errorf("After %v, its autoscaler is kept away: %t", waited, classHeld(rev))
	}
	s.Start(rig.Controller)
	rev.WaitReady()
}

func classHeld(rev *rig.Revision) bool {
	return strings.HasSuffix(rev.PodAutoscaler().Class(), guard.HeldClassSuffix)
}

func TestPodsThatAStopIsStillDrainingDoNotStopItAgain(t *testing.T) {
	s := cluster.Parallel(t)
	s.SetDrain(rig.SidecarDrain)
	s.Play(crashLoop)
	rev := s.Service("app").Deploy(noRetry, rig.MinScale(2), rig.Setting("max-restarts", "2"))
	waitStopped(rev, "CrashLoop")
	rev.WaitAtZero()

	s.Play(rig.Healthy())
	rev.Release()
	released := time.Now()
	rev.WaitReadyPods(2)
	waitRecovered(rev)
	if slices.ContainsFunc(s.GuardWrites(), func(c rig.Call) bool { return storesHold(c) && c.Time.After(released) }) {
		t.Errorf("It was held again: %+v", rev.History())
	}
}

func TestCoreStoppedRevisionLeavesTheOthersServing(t *testing.T) {
	s := cluster.Parallel(t)
	service := s.Service("app")
	first := established(service, 1, noRetry)
	service.WaitTraffic(first, 100)
	stream := first.Stream(1, rig.Patience)

	service.Revision(2).Play(rig.OutOfCPU())
	second := service.Deploy()
	waitStopped(second, "OutOfCPU")
	service.WaitTraffic(first, 100)
	if served, lost := stream.Stop(); served == 0 || len(lost) > 0 || len(first.History().ReadyPodsDeleted) > 0 {
		t.Errorf("The first revision served %d, lost %v, and has the history %+v", served, lost, first.History())
	}

	third := service.Deploy()
	service.WaitTraffic(third, 100)
	third.MustServe()
	waitFailing(s, second, "OutOfCPU", "No retry while no Route needs it")
}

func TestCoreTrafficMovesOffAStoppedRevision(t *testing.T) {
	s := cluster.Parallel(t)
	service := s.Service("app")
	first := established(service, 1, noRetry)
	second := established(service, 1)
	service.WaitTraffic(second, 100)
	outage(second)
	waitStopped(second, "OutOfCPU")

	service.Update(rig.Traffic(rig.Share{Revision: first, Percent: 100}, rig.Share{Revision: second, Percent: 0}))
	service.WaitTraffic(first, 100)
	// It was on its way to zero, and a request may still reach the pod that is leaving.
	first.WaitServing()
	waitFailing(s, second, "OutOfCPU", "Scaled to zero")
	second.StaysAtZero(2 * time.Second)

	service.Update(rig.Traffic(rig.Share{Revision: first, Percent: 100}))
	second.WaitCondition(apis.ConditionReady, corev1.ConditionFalse, "OutOfCPU")
}

func TestCoreHealthyRevisionGetsNoRequest(t *testing.T) {
	s := cluster.Parallel(t)
	service := s.Service("app")
	first := service.Deploy(rig.OneRequestPerPod(), rig.MaxScale(3))
	first.WaitReady()
	stream := first.Stream(4, rig.Patience)
	first.WaitReadyPods(3)
	stream.Stop()

	// A rollout, a scale-down and a scale to zero.
	second := service.Deploy()
	service.WaitTraffic(second, 100)
	for _, rev := range []*rig.Revision{first, second} {
		s.Eventually(rev.Name+" has no pod left", func() bool { return rev.Replicas() == 0 && len(rev.Pods()) == 0 })
	}
	if calls := s.GuardCalls(); len(calls) > 0 {
		t.Errorf("The guard asked for %v", calls)
	}
}
