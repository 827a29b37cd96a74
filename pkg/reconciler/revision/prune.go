package revision

import (
	"context"
	"time"

	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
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

func (r *reconciler) prune(ctx context.Context, m *memory) error {
	m.mu.Lock()
	surplus := policy.Prune(m.ledger.DeadPods(), m.keepDead, m.sweepBefore)
	if len(surplus) == 0 {
		m.sweepBefore = time.Time{}
	}
	m.mu.Unlock()

	for _, pod := range surplus[:min(len(surplus), pruneBatch)] {
		if err := r.pruner.pace.Wait(ctx); err != nil || !r.leads(m.key) {
			return err
		}
		if err := r.clients.DeletePod(ctx, m.key.Namespace, pod); err != nil {
			return err
		}
		m.mu.Lock()
		m.ledger.Remove(pod.UID, r.now())
		m.mu.Unlock()
		r.metrics.pruned.Add(ctx, 1)
	}
	if len(surplus) > 0 {
		r.pruner.queue.Add(m.identity)
	}
	return nil
}

// sweep returns a stopped revision's dead pods, for its hand-back to delete. A backlog is left to
// the pruner, so that it neither delays the hand-back nor floods the API server.
func (m *memory) sweep() []ledger.DeadPod {
	m.mu.Lock()
	defer m.mu.Unlock()
	dead := m.ledger.DeadPods()
	if len(dead) <= pruneBatch {
		return dead
	}
	m.sweepBefore = dead[len(dead)-1].Created.Add(time.Nanosecond)
	return nil
}
