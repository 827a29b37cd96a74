//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"knative.dev/serving/pkg/apis/autoscaling"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

func retryEvery(delay string, more ...rig.Option) []rig.Option {
	return append(more, rig.Setting("retry-delay", delay), rig.Setting("max-retry-delay", delay), rig.Setting("stable-after", "2s"))
}

// quickRetries keeps the wait at its first two seconds, and leaves retry-delay to withholdRetries.
func quickRetries(more ...rig.Option) []rig.Option {
	return append(more, rig.Setting("max-retry-delay", "2s"), rig.Setting("stable-after", "2s"))
}

func mustLoseNone(t *testing.T, stream *rig.Stream) {
	t.Helper()
	if served, lost := stream.Stop(); served == 0 || len(lost) > 0 {
		t.Errorf("%d requests were served, and these lost: %v", served, lost)
	}
}

func TestCoreScaleUpOntoABadNodeIsCapped(t *testing.T) {
	s := cluster.Parallel(t)
	good, bad := s.Nodes[0], s.Nodes[1]
	bad.Cordon()
	rev := established(s.Service("app"), 2, rig.OneRequestPerPod(), rig.MaxScale(5), rig.Class(autoscaling.KPA),
		rig.Setting("stable-after", "2s"))
	serving := podUIDs(rev.ReadyPods())
	good.Cordon()
	bad.Play(rig.OutOfCPU())
	bad.Uncordon()

	stream := rev.Stream(8, rig.Patience)
	s.Eventually("a retry has ended in a second cap", func() bool { r := rev.Record(); return r.Held() && r.Retries > 0 })
	waitFailing(s, rev, "OutOfCPU", "Capped at 2 replicas", bad.Name, "Retry ")
	s.Eventually("the demand waits at the gate", func() bool { return rev.Replicas() == 5 && len(rev.GatedPods()) == 3 })

	bad.Heal()
	now := podUIDs(rev.WaitReadyPods(5))
	waitRecovered(rev)
	history := rev.History()
	mustLoseNone(t, stream)
	if !slices.Contains(now, serving[0]) || !slices.Contains(now, serving[1]) || len(history.ReadyPodsDeleted) > 0 ||
		slices.ContainsFunc(history.Ready, func(r rig.ReadyState) bool { return r.Status == corev1.ConditionFalse }) {
		t.Errorf("The Ready pods were %v and are %v; the history is %+v", serving, now, history)
	}
	mustNotHaveRolled(t, rev)
}

func TestThirtyRevisionsComeBackAfterAnOutage(t *testing.T) {
	s := cluster.Serial(t)
	// So all are stopped at one time, and come back at one time.
	allowRetries := withholdRetries(s.Scenario)
	var revisions []*rig.Revision
	submit := func(kind string) {
		for i := range 15 {
			options := quickRetries(rig.MinScale(1))
			if i%5 == 0 {
				options = append(options, rig.Class([]string{autoscaling.KPA, autoscaling.HPA}[i%2]))
			}
			revisions = append(revisions, s.Service(fmt.Sprint(kind, i)).Submit(options...))
		}
	}
	submit("old")
	for _, rev := range revisions {
		rev.WaitReady()
	}

	s.Play(rig.DiskPressure())
	for _, rev := range revisions {
		rev.Strike(rig.EvictForPressure())
	}
	submit("new")
	for _, rev := range revisions {
		rev.WaitState(guard.StateStopped)
		rev.WaitAtZero()
	}

	s.Heal()
	allowRetries()
	for _, rev := range revisions {
		waitRecovered(rev)
		rev.MustServe()
	}
}

func TestCoreStoppedRevisionStaysFailedThroughRetries(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		established bool
		options     []rig.Option
	}{
		"new":         {},
		"established": {established: true},
		"hpa":         {options: []rig.Option{rig.Class(autoscaling.HPA)}},
	} {
		t.Run(name, func(t *testing.T) {
			s := cluster.Parallel(t)
			allowRetries := withholdRetries(s)
			var rev *rig.Revision
			if options := quickRetries(tc.options...); tc.established {
				rev = established(s.Service("app"), 1, options...)
				outage(rev)
			} else {
				s.Play(rig.OutOfCPU())
				rev = s.Service("app").Deploy(options...)
			}
			// Serving can write a stale status over a mark that is new.
			s.Eventually("it has settled, marked failed", func() bool {
				ready := rev.History().Ready
				return len(ready) > 0 && ready[len(ready)-1].Reason == "OutOfCPU" && rev.Settled()
			})
			marked := len(rev.History().Ready)
			allowRetries()
			s.Eventually("three retries have failed", func() bool { r := rev.Record(); return r.Held() && r.Retries >= 3 })
			if since := rev.History().Ready[marked:]; len(since) > 0 {
				t.Errorf("Ready flapped through %v", since)
			}

			s.Heal()
			waitRecovered(rev)
			rev.WaitEvent("Recovered")
			rev.MustServe()
		})
	}
}

func TestMaxRetriesEndsTheRetriesOfANewRevision(t *testing.T) {
	s := cluster.Parallel(t)
	s.Play(rig.OutOfCPU())
	rev := s.Service("app").Deploy(retryEvery("1s", rig.Setting("max-retries", "2"))...)
	waitFailing(s, rev, "OutOfCPU", "No retry is planned")
	rev.StaysAtZero(time.Second)
	if record := rev.Record(); record.Retries != 2 || record.State != guard.StateStopped {
		t.Errorf("The record is %+v", record)
	}
}

func TestCrashLoopStopsANewRevision(t *testing.T) {
	s := cluster.Parallel(t)
	s.Service("oom").Play(rig.CrashLoop(rig.OOMKill))
	s.Service("crash").Play(rig.CrashLoop(rig.Exit{Code: 1}))
	oom, crash := s.Service("oom").Submit(), s.Service("crash").Submit(retryEvery("4s", rig.Class(autoscaling.HPA))...)

	if message := waitStopped(oom, "OOMKilled"); !containsAll(message, "limits.memory", "No retry is planned") {
		t.Errorf("The message is: %s", message)
	}
	// Its database may be down, so this one is retried.
	crash.WaitEvent("Stopped")
	s.Heal()
	waitRecovered(crash)
	crash.MustServe()
}

// Knative does not scale down a revision that has yet to reach its initial scale, even in reserve.
func TestStormInReserveIsCapped(t *testing.T) {
	s := cluster.Parallel(t)
	service := s.Service("app")
	service.Update(rig.Traffic(rig.Share{Revision: established(service, 1), Percent: 100}))
	service.Revision(2).Play(rig.Healthy(), rig.NeverReady(), rig.OutOfCPU())
	idle := service.Deploy(noRetry, rig.Annotation(autoscaling.InitialScaleAnnotationKey, "2"))
	s.Eventually("it is in reserve with one Ready pod of two", func() bool {
		return idle.Get().GetRoutingState() == servingv1.RoutingStateReserve && len(idle.ReadyPods()) == 1 && len(idle.Pods()) == 2
	})

	starting := slices.DeleteFunc(idle.Pods(), func(pod corev1.Pod) bool { return pod.UID == idle.ReadyPods()[0].UID })
	idle.Strike(rig.EvictForPressure(), starting...)
	idle.WaitState(guard.StateCapped)
	idle.WaitSettled()
	if history := idle.History(); len(idle.GatedPods()) != 1 || len(history.ReadyPodsDeleted) > 0 {
		t.Errorf("%d pods are gated, and the history is %+v", len(idle.GatedPods()), history)
	}
	idle.WaitEvent("Capped")
}

func TestSupersededCappedRevisionScalesToZero(t *testing.T) {
	s := cluster.Parallel(t)
	service := s.Service("app")
	first := established(service, 2, quickRetries()...)
	first.Play(rig.OutOfCPU())
	first.Strike(rig.EvictForPressure(), first.ReadyPods()[0])
	first.WaitState(guard.StateCapped)

	service.WaitTraffic(service.Deploy(), 100)
	first.WaitReplicas(0)
	first.WaitState(rig.NotHeld)
	if gated := first.GatedPods(); len(gated) > 0 {
		t.Errorf("%d pods are still gated", len(gated))
	}
}
