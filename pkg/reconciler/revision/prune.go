package revision

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/controller"

	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/feed"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
	"revisionguard.dev/revision-guard/pkg/internal/turns"
)

const (
	// prunesPerSecond is for the whole cluster. It is above the 8 pods a second of a storm, and no
	// more than kube-controller-manager asks of the API server.
	prunesPerSecond = 20
	// pruneBatch is one revision's turn, so that a backlog does not keep the others waiting.
	pruneBatch = 20
	// pruneDelay lets a hold go first.
	pruneDelay = time.Second
)

// pruner deletes dead pods.
type pruner struct {
	dependencies
	queue *controller.Impl
	// limiter is its own, and writes the limit that all of the guard's share.
	limiter *rate.Limiter
	writes  *turns.Turns
	metrics *metrics

	mu sync.Mutex
	// jobs has the revisions with pods to delete.
	jobs map[types.NamespacedName]pruneJob
}

type pruneJob struct {
	keep        int
	sweepBefore time.Time
}

// keep sets how many of a revision's dead pods may stay.
func (p *pruner) keep(id feed.Revision, keep, dead int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if job, ok := p.jobs[id.NamespacedName]; ok || keep != config.KeepAll && dead > keep {
		p.jobs[id.NamespacedName] = pruneJob{keep, job.sweepBefore}
		p.queue.EnqueueKeyAfter(id.NamespacedName, pruneDelay)
	}
}

// sweep returns a revision's dead pods, for its hand-back to delete. It keeps a backlog for itself,
// so that it neither delays the hand-back nor floods the API server.
func (p *pruner) sweep(id feed.Revision) []ledger.DeadPod {
	dead := p.deadPods(id)
	if len(dead) <= pruneBatch {
		return dead
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.jobs[id.NamespacedName] = pruneJob{config.KeepAll, dead[len(dead)-1].Created.Add(time.Nanosecond)}
	p.queue.EnqueueKey(id.NamespacedName)
	return nil
}

func (p *pruner) deadPods(id feed.Revision) (dead []ledger.DeadPod) {
	p.feed.WithLedger(id, func(l *ledger.Ledger) { dead = l.DeadPods() })
	return dead
}

func (p *pruner) surplus(id feed.Revision) (pods []ledger.DeadPod) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if job, ok := p.jobs[id.NamespacedName]; ok && p.leads() {
		pods = policy.Prune(p.deadPods(id), job.keep, job.sweepBefore)
	}
	if len(pods) == 0 {
		delete(p.jobs, id.NamespacedName)
	}
	return pods[:min(len(pods), pruneBatch)]
}

func (p *pruner) prune(ctx context.Context, id feed.Revision) error {
	batch := p.surplus(id)
	for _, pod := range batch {
		if err := errors.Join(p.limiter.Wait(ctx), p.writes.AwaitSpare(ctx)); err != nil || !p.leads() {
			return err
		}
		if err := p.clients.DeletePod(ctx, id.Namespace, pod.PodID); err != nil {
			return err
		}
		p.feed.WithLedger(id, func(l *ledger.Ledger) { l.Remove(pod.UID, p.now()) })
		p.metrics.pruned.Add(ctx, 1)
	}
	if len(batch) > 0 {
		p.queue.EnqueueKey(id.NamespacedName)
	}
	return nil
}
