package main

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/test/internal/outage"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

// The default limits: max-restarts, and max-failures beyond the one pod that ran.
const restartsToLimit, evictionsToLimit = 5, 4

// badRelease is a service whose second revision has taken the traffic, and is about to fail.
type badRelease struct {
	service      *rig.Service
	older, newer *rig.Revision
	spoil        spoiler
}

// A spoiler makes a revision fail, and returns at the start of the run that ends at the limit.
type spoiler func(*rig.SerialScenario, *rig.Revision) time.Time

func crashes(exit rig.Exit) spoiler {
	return func(s *rig.SerialScenario, rev *rig.Revision) time.Time {
		runs := make(chan time.Time, 1)
		rev.Strike(rig.Then(rig.Crash(restartsToLimit, exit), rig.Timed(runs, rig.CrashLoop(exit))))
		return nthFailure(s, runs, 1)
	}
}

func evictions(s *rig.SerialScenario, rev *rig.Revision) time.Time {
	runs := make(chan time.Time, evictionsToLimit)
	rev.Play(rig.Timed(runs, rig.EvictOverLimit()))
	rev.Strike(rig.Timed(runs, rig.EvictOverLimit()))
	return nthFailure(s, runs, evictionsToLimit)
}

// badReleases returns once each older revision has scaled to zero.
func badReleases(s *rig.SerialScenario, spoilers ...spoiler) (all []badRelease) {
	for i, spoil := range spoilers {
		r := badRelease{service: s.Service(fmt.Sprint("release-", i)), spoil: spoil}
		r.older = outage.Serving(r.service, rig.Setting("rollback-window", "10m"), rig.Limit(corev1.ResourceEphemeralStorage, "2Mi"))
		r.newer = outage.Serving(r.service)
		r.service.WaitTraffic(r.newer, 100)
		all = append(all, r)
	}
	for _, r := range all {
		r.older.WaitReplicas(0)
	}
	return all
}

func (b *bench) rollback(t rig.T) []row {
	crash, oom := crashes(rig.Exit{Code: 1}), crashes(rig.OOMKill)
	var stockTraffic, stockAnswer string
	if err := rig.Run("stock", func(t rig.T) {
		s := b.scenario(t)
		r := badReleases(s, crash)[0]
		limit := r.spoil(s, r.newer)
		stockAnswer = "answered"
		if _, err := r.service.Request(stockWatched); err != nil {
			stockAnswer = fmt.Sprintf("none in %.0f s", time.Since(limit).Seconds())
		}
		stockTraffic = fmt.Sprintf("%d%% unmoved after %.0f s", r.service.LiveTraffic()[r.newer.Name], time.Since(limit).Seconds())
	}); err != nil {
		t.Fatalf("%v", err)
	}

	s := b.guarded(t)
	var moves, answers []time.Duration
	for i, r := range badReleases(s, crash, oom, evictions, crash, oom, evictions) {
		if i%2 == 1 {
			r.service.Update(func(service *servingv1.Service) {
				metav1.SetMetaDataAnnotation(&service.ObjectMeta, serving.RolloutDurationKey, "600s")
			})
		}
		limit := r.spoil(s, r.newer)
		r.service.WaitTraffic(r.older, 100)
		moves = append(moves, time.Since(limit))
		_, err := r.service.Request(rig.Patience)
		s.Must(err)
		answers = append(answers, time.Since(limit))
		t.Logf("  Moved after %s, answered after %s", seconds(moves[i]), seconds(answers[i]))
	}
	return []row{
		{stayingUp, fmt.Sprintf("Rollback: until the traffic has moved, worst of %d runs", len(moves)), seconds(slices.Max(moves)), stockTraffic},
		{stayingUp, "Rollback: until the older revision answers, from zero", seconds(slices.Max(answers)), stockAnswer},
	}
}
