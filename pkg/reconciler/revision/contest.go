package revision

import (
	"context"

	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

// undone reports whether something has changed the scale or the class of a stored hold.
func (p *pass) undone() bool {
	record := p.verdict.Record
	if !p.snapshot.Record.Held() || !record.Held() || p.unsaved.Holding() {
		return false
	}
	replicas := p.objects.Replicas()
	return p.objects.HasRecord(record) && !p.objects.Stored(record) ||
		p.objects.Deployment != nil && replicas != p.verdict.Replicas && p.contest.Moved(replicas)
}

// erased reports whether something has removed the record of a hold. That releases the revision,
// so the undoing shows only when it trips again.
func (p *pass) erased() bool {
	pa := p.objects.Autoscaler
	return p.snapshot.Record == nil && pa != nil && p.heldOn != "" && p.heldOn == pa.UID
}

// backOff leaves an undone hold as it is for now, and keeps its record and the report up to date.
func (p *pass) backOff(ctx context.Context) error {
	p.enqueueAfter(p.key, p.contest.Next().Sub(p.now()))
	p.announce(ctx)
	if !p.objects.HasRecord(p.verdict.Record) {
		if err := p.clients.Store(ctx, &p.objects, p.verdict.Record); err != nil {
			return err
		}
	}
	return p.clients.Enforce(ctx, &p.objects, hold.ReportPlan(p.verdict))
}
