package revision

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

// holdUnsaved scales a revision whose autoscaler cannot be told to let go, as when Knative's webhook
// is down. The record lives in memory, and the scale is written again each time it is undone.
func (p *pass) holdUnsaved(ctx context.Context) error {
	p.unsaved.Keep(p.verdict.Record)
	p.announce(ctx)
	if p.decide(); !p.verdict.Record.Held() {
		return nil
	}
	return p.scale(ctx, hold.ScalePlan(p.verdict))
}

// wakeIfOwed ends a stop that left no trace but its scale.
func (p *pass) wakeIfOwed(ctx context.Context) error {
	if !p.unsaved.WakeDue(p.snapshot, p.verdict) {
		return nil
	}
	// After a scale write of our own, a cache that shows pods may be behind.
	if !p.live && (p.objects.Stranded() || p.unsaved.Holding()) {
		return errUnconfirmed
	}
	if p.objects.Stranded() {
		if err := p.clients.Enforce(ctx, &p.objects, hold.WakePlan()); err != nil {
			return err
		}
		p.tell(ctx, p.objects.Revision, corev1.EventTypeNormal, reasonWoken,
			"Scaled to 1: it was at zero with no hold record, and its autoscaler would have left it there")
	}
	p.unsaved.Woken()
	return nil
}
