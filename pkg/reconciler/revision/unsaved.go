package revision

import (
	"cmp"
	"context"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

// storeInterval spaces the attempts to store a hold's record, each of which can keep the next
// scale write waiting.
const storeInterval = 3 * time.Second

// newestRecord chooses between the stored record and an unsaved one. A write can land for all its
// error, so the stored one may be the unsaved one, or the retry that followed it.
func (p *pass) newestRecord(stored *guard.Record) *guard.Record {
	if p.unsaved != nil && stored != nil && (p.objects.Stored(p.unsaved) || stored.RetriedAt.After(p.unsaved.HeldAt)) {
		p.unsaved = nil
	}
	return cmp.Or(p.unsaved, stored)
}

// holdUnsaved scales a revision whose autoscaler cannot be told to let go, as when Knative's webhook
// is down. The record lives in memory, and the scale is written again each time it is undone.
func (p *pass) holdUnsaved(ctx context.Context) error {
	p.unsaved, p.owesWake = p.verdict.Record, true
	p.announce(ctx)
	if p.decide(); !p.verdict.Record.Held() {
		return nil
	}
	return p.scale(ctx, hold.ScalePlan(p.verdict))
}

// wakeIfOwed ends a stop that left no trace but its scale. That may be a stop by an earlier leader,
// of which the only sign is a failed revision at zero when this one first looks.
func (p *pass) wakeIfOwed(ctx context.Context) error {
	inherited := !p.led && p.snapshot.Settings.Mode == config.Enforce && p.snapshot.Pods.Dead > 0
	p.led, p.owesWake = true, p.owesWake || inherited || p.snapshot.ReleaseAsked
	if !p.owesWake || p.verdict.Record.Held() {
		return nil
	}
	// After a scale write of our own, a cache that shows pods may be behind.
	if !p.live && (p.objects.Stranded() || p.unsaved != nil) {
		return errUnconfirmed
	}
	if p.objects.Stranded() {
		if err := p.clients.Enforce(ctx, &p.objects, hold.WakePlan()); err != nil {
			return err
		}
	}
	p.owesWake = false
	return nil
}
