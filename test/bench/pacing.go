package main

import (
	"fmt"
	"time"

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
	pods int
}

func awaitEffort(s *rig.Scenario, rev *rig.Revision, pods int) effort {
	return effort{awaitRecovery(s, rev, pods, stallPatience), rev.PodsMade()}
}

func (e effort) String() string {
	return fmt.Sprintf("%v, %d pods made", e.recovery, e.pods)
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
		rows = append(rows, row{starting, c.Title, guarded.String(), stock.String()})
	}
	return rows
}

func (b *bench) hiccup(t rig.T) []row {
	guarded, stock := twins(b, t, func(s *rig.Scenario, mode rig.Option) recovery {
		return awaitRecovery(s, outage.HiccupBesideFullNodes(s, mode), 1, stockPatience)
	})
	return []row{{healing, "2 s on one node, and the others are full", guarded.String(), stock.String()}}
}

func (b *bench) patchy(t rig.T) []row {
	const replicas = 30
	guarded, stock := twins(b, t, func(s *rig.Scenario, mode rig.Option) effort {
		return awaitEffort(s, outage.PatchyScaleUp(s, replicas, mode), replicas)
	})
	return []row{{starting, "One pod in three is rejected, scaling from 1 to 30", guarded.String(), stock.String()}}
}

func (b *bench) rejectedScaleUp(t rig.T) []row {
	guarded, stock := twins(b, t, func(s *rig.Scenario, mode rig.Option) int {
		rev := outage.RejectedScaleUp(s, outage.WideScale, mode)
		time.Sleep(time.Minute)
		return rev.PodsBound() - 1
	})
	return []row{{ending, "Pods sent to nodes in a minute, scaling from 1 to 40", fmt.Sprint(guarded), fmt.Sprint(stock)}}
}

func (b *bench) fallingDemand(t rig.T) []row {
	guarded, stock := twins(b, t, func(s *rig.Scenario, mode rig.Option) time.Duration {
		rev := outage.RejectedScaleUp(s, 8, mode)
		time.Sleep(10 * time.Second)
		began := time.Now()
		outage.ScaleUp(rev, 1).WaitReplicas(1)
		return time.Since(began)
	})
	return []row{{ending, "Time to scale from 8 to 1 in a storm", seconds(guarded), seconds(stock)}}
}

type roll struct {
	pods, lost int
	ended      time.Duration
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
	return []row{
		{ending, "Pods made in 30 s of a rolling restart", fmt.Sprint(guarded.pods), fmt.Sprint(stock.pods)},
		{stayingUp, "Ready pods lost in a rolling restart that fails", fmt.Sprint(guarded.lost), fmt.Sprint(stock.lost)},
		{healing, "30 s, until a rolling restart is over", seconds(guarded.ended), seconds(stock.ended)},
	}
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
		{healing, "150 s, while the only pod is replaced", guarded.String(), stock.String()},
		{ending, "Pods made in the first minute, with retries", fmt.Sprint(guarded.firstMinute), fmt.Sprint(stock.firstMinute)},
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
	return []row{{healing, "5 s, while Knative's webhook is down", seconds(guarded), seconds(stock)}}
}

func (b *bench) deadline(t rig.T) []row {
	guarded, stock := twins(b, t, func(s *rig.Scenario, mode rig.Option) recovery {
		return awaitRecovery(s, outage.HealBeforeDeadline(s, mode), 1, stallPatience)
	})
	return []row{{healing, "It ends 3 s before the progress deadline", guarded.String(), stock.String()}}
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
	return []row{{healing, "A registry returns after the progress deadline", guarded.String(), stock.String()}}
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
	return []row{{stayingUp, "Time with a Ready pod, if each is evicted after 6 s", fmt.Sprint(guarded, "%"), fmt.Sprint(stock, "%")}}
}
