package main

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/test/internal/outage"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

const (
	// stallPatience is how long a revision gets where stock Knative may never recover.
	stallPatience = 20 * time.Second
	rollWatched   = 30 * time.Second
	livesWatched  = 2 * time.Minute
)

// effort is a recovery, and what it took.
type effort struct {
	recovery
	pods   int
	failed bool
}

func awaitEffort(s *rig.Scenario, rev *rig.Revision, pods int) effort {
	return effort{awaitRecovery(s, rev, pods, stallPatience), rev.PodsMade(), wasFailed(rev)}
}

func wasFailed(rev *rig.Revision) bool {
	return slices.ContainsFunc(rev.History().Ready, func(r rig.ReadyState) bool { return r.Status == corev1.ConditionFalse })
}

func (e effort) String() string {
	return fmt.Sprintf("%v, from %d pods", e.recovery, e.pods)
}

func (b *bench) badNodes(t rig.T) (rows []row) {
	for _, c := range outage.BadNodes {
		guarded, stock := twins(b, t, func(s *rig.Scenario, mode rig.Option) effort {
			time.Sleep(refill)
			e := awaitEffort(s, c.Begin(s, mode), c.Pods)
			if c.Name == "replacement" {
				// The pod that it replaces is no part of it.
				e.pods--
			}
			return e
		})
		limit, pods := 15*time.Second, c.Pods*3/2
		if c.Pods == 1 {
			limit, pods = 5*time.Second, 3
		}
		rows = append(rows, row{
			c.Title + ": from the first rejection until all are Ready", fmt.Sprintf("%v, from %d pods, never failed", limit, pods),
			guarded.String(), stock.String(), metIf(guarded.within(limit) == met && guarded.pods <= pods && !guarded.failed),
		})
	}
	return rows
}

func (b *bench) hiccup(t rig.T) []row {
	guarded, stock := twins(b, t, func(s *rig.Scenario, mode rig.Option) recovery {
		return awaitRecovery(s, outage.HiccupBesideFullNodes(s, mode), 1, stockPatience)
	})
	return []row{{"The bad node heals after 2 s, and the others are full: from the heal to Ready", "10 s", guarded.String(), stock.String(), guarded.within(10 * time.Second)}}
}

func (b *bench) patchy(t rig.T) []row {
	const replicas = 30
	guarded, stock := twins(b, t, func(s *rig.Scenario, mode rig.Option) effort {
		return awaitEffort(s, outage.PatchyScaleUp(s, replicas, mode), replicas)
	})
	return []row{{
		"One pod in three is rejected, in a scale-up from 1 to 30", "within 5 s and 10 pods of stock", guarded.String(), stock.String(),
		metIf(guarded.within(stock.took+5*time.Second) == met && guarded.pods <= stock.pods+10),
	}}
}

func (b *bench) rejectedScaleUp(t rig.T) []row {
	guarded, stock := twins(b, t, func(s *rig.Scenario, mode rig.Option) effort {
		rev := outage.RejectedScaleUp(s, outage.WideScale, mode)
		time.Sleep(time.Minute)
		return effort{pods: rev.PodsBound() - 1, failed: wasFailed(rev)}
	})
	return []row{{
		"Every node rejects a scale-up from 1 to 40: pods that reach a node in a minute", "30, and it stays Ready",
		fmt.Sprint(guarded.pods), fmt.Sprint(stock.pods), metIf(guarded.pods <= 30 && !guarded.failed),
	}}
}

func (b *bench) fallingDemand(t rig.T) []row {
	guarded, stock := twins(b, t, func(s *rig.Scenario, mode rig.Option) time.Duration {
		rev := outage.RejectedScaleUp(s, 8, mode)
		time.Sleep(10 * time.Second)
		began := time.Now()
		outage.ScaleUp(rev, 1).WaitReplicas(1)
		return time.Since(began)
	})
	return []row{{"Demand falls from 8 to 1 meanwhile: until the Deployment wants 1", "as stock, taken as within 3 s", seconds(guarded), seconds(stock), metIf(guarded <= stock+asStock)}}
}

type roll struct {
	pods, lost int
	ended      time.Duration
}

func (r roll) String() string {
	return fmt.Sprintf("%d pods, %d Ready ones lost; over %s after the heal", r.pods, r.lost, seconds(r.ended))
}

func (b *bench) rejectedRoll(t rig.T) []row {
	const replicas = 3
	guarded, stock := twins(b, t, func(s *rig.Scenario, mode rig.Option) roll {
		rev := outage.RejectedRoll(s, replicas, mode)
		time.Sleep(rollWatched)
		r, healed := roll{pods: rev.PodsMade() - replicas, lost: len(rev.History().ReadyPodsDeleted)}, time.Now()
		s.Heal()
		s.Eventually("the roll is over", func() bool { return outage.Rolled(rev) })
		r.ended = time.Since(healed)
		return r
	})
	return []row{{"A roll whose new pods are rejected for 30 s", "30 pods a minute, and none lost", guarded.String(), stock.String(), metIf(guarded.pods <= 15 && guarded.lost == 0)}}
}

func (b *bench) longFault(t rig.T) []row {
	type cost struct {
		recovery
		firstMinute int
	}
	guarded, stock := twins(b, t, func(s *rig.Scenario, mode rig.Option) cost {
		rev := outage.RejectedReplacement(s, mode)
		time.Sleep(time.Minute)
		pods := rev.PodsMade() - 1
		time.Sleep(outage.LongFault - time.Minute)
		s.Heal()
		return cost{awaitRecovery(s, rev, 1, stockPatience), pods}
	})
	return []row{
		{"A fault of 150 s on every node: from the heal to Ready", "20 s", guarded.String(), stock.String(), guarded.within(20 * time.Second)},
		{"Pods made in its first minute, which has the most", "30", fmt.Sprint(guarded.firstMinute), fmt.Sprint(stock.firstMinute), metIf(guarded.firstMinute <= 30)},
	}
}

func (b *bench) withoutKnativesWebhook(t rig.T) []row {
	guarded, stock := serialTwins(b, t, func(s *rig.SerialScenario, mode rig.Option) time.Duration {
		rev := outage.RejectedReplacement(s.Scenario, mode)
		time.Sleep(time.Second)
		s.Stop(rig.Webhook)
		defer s.Start(rig.Webhook)
		time.Sleep(4 * time.Second)
		s.Heal()
		healed := time.Now()
		rev.WaitReadyPods(1)
		return time.Since(healed)
	})
	return []row{{"A 5 s fault heals while Knative's webhook is down: to a Ready pod", "10 s, as with the webhook", seconds(guarded), seconds(stock), metIf(guarded <= 10*time.Second)}}
}

func (b *bench) deadline(t rig.T) []row {
	guarded, stock := twins(b, t, func(s *rig.Scenario, mode rig.Option) recovery {
		return awaitRecovery(s, outage.HealBeforeDeadline(s, mode), 1, stallPatience)
	})
	return []row{{"A first deploy's fault heals 3 s before its progress deadline: to Ready", "Ready", guarded.String(), stock.String(), guarded.within(stallPatience)}}
}

func (b *bench) revive(t rig.T) []row {
	// Knative gives up half a minute after the deadline.
	const givenUp, limit = 45 * time.Second, 30 * time.Second
	guarded, stock := twins(b, t, func(s *rig.Scenario, mode rig.Option) recovery {
		// A pod that has failed to pull stays so, as in a kubelet's long back-off.
		s.Play(rig.Then(rig.Waiting("ErrImagePull", "unexpected status from HEAD request: 503 Service Unavailable"), rig.Untouched()))
		rev := s.Service("app").Submit(mode, rig.Annotation(serving.ProgressDeadlineAnnotationKey, "5s"))
		time.Sleep(givenUp)
		s.Heal()
		return awaitRecovery(s, rev, 1, limit)
	})
	return []row{{"A registry is back after Knative has given up on a first deploy: to Ready", "30 s", guarded.String(), stock.String(), guarded.within(limit)}}
}

func (b *bench) shortLives(t rig.T) []row {
	guarded, stock := twins(b, t, func(s *rig.Scenario, mode rig.Option) int {
		rev := outage.ShortLives(s, mode)
		var samples, ready int
		ticker := time.NewTicker(200 * time.Millisecond)
		defer ticker.Stop()
		for end := time.Now().Add(livesWatched); (<-ticker.C).Before(end); samples++ {
			ready += min(1, len(rev.ReadyPods()))
		}
		return 100 * ready / samples
	})
	return []row{{
		"Each pod serves 6 s and is evicted: time with a Ready pod, over 2 minutes", "within 15 points of stock",
		fmt.Sprint(guarded, "%"), fmt.Sprint(stock, "%"), metIf(guarded >= stock-15),
	}}
}
