package revision

import (
	"context"
	"errors"
	"fmt"
	"time"

	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
)

var errUnconfirmed = fmt.Errorf("%w, as far as a cache can tell", hold.ErrStale)

// pass is one decision about a revision, and the writes that follow from it.
type pass struct {
	*reconciler
	*memory
	objects hold.Objects
	// live is false if the objects come from the caches.
	live bool
	// last is true if there will be no other pass after a stale write.
	last bool

	snapshot  policy.Snapshot
	verdict   policy.Verdict
	decidedAt time.Time
	// warnings are what is wrong with the revision's annotations.
	warnings []warning
}

func (p *pass) run(ctx context.Context) error {
	p.decide()
	p.warn(ctx)
	defer p.schedule()

	if err := p.wakeIfOwed(ctx); err != nil {
		return err
	}
	record := p.verdict.Record
	if p.undone() && p.contest.Waiting(p.now()) {
		return p.backOff(ctx)
	}
	if p.objects.Stored(record) && hold.NewPlan(p.objects, p.verdict, p.sweep).Done(p.objects) {
		p.unsaved.Drop()
		p.announce(ctx)
		return nil
	}
	if !p.live && !p.urgent() {
		return errUnconfirmed
	}
	if record.Held() {
		return p.hold(ctx)
	}
	return p.handBack(ctx)
}

// urgent reports whether the verdict can go ahead on the caches' word. That saves a round trip, and
// in a storm a round trip is a pod. It takes a hold with a new record, since storing that fails if
// the cached one is behind. And a new hold must not rest on a cached scale of zero.
func (p *pass) urgent() bool {
	record := p.verdict.Record
	return record.Held() && p.objects.Autoscaler != nil && !p.objects.HasRecord(record) &&
		(p.snapshot.Record.Held() || p.snapshot.Replicas > 0)
}

func (p *pass) decide() {
	rev := p.objects.Revision
	settings, problems := p.settings.load().For(rev.Namespace, rev.Annotations)
	record, recordErr := p.objects.Record(p.now())
	record = p.unsaved.Newest(record, p.objects.Stored)
	p.warnings = nil
	if settings.Mode != config.Disabled {
		p.warnings = warnings(p.objects, problems, recordErr)
	}

	p.snapshot = p.unsaved.Amend(p.objects.Snapshot(settings, record))
	p.slateCleaned = p.slateCleaned && record == nil && (p.snapshot.ReleaseAsked || p.snapshot.ClassHeld)
	p.snapshot.SlateCleaned = p.slateCleaned
	p.snapshot.WasReported = p.reported
	p.snapshot.Contested = p.contest.Contested(p.now())
	p.snapshot.BackingOff = p.erased() && p.contest.Waiting(p.now())
	if nodes := p.cordoned.Load(); nodes != nil {
		p.snapshot.Cordoned = nodes.names
	}
	p.mu.Lock()
	if record != nil {
		p.ledger.Clear(record.CountedUntil)
	}
	p.decidedAt = p.now()
	p.snapshot.Pods = p.ledger.Summarize(p.decidedAt, settings)
	if p.lookingUpSince.IsZero() && p.ledger.HasQuestions() {
		p.lookingUpSince = p.decidedAt
	}
	p.snapshot.LookingUpSince = p.lookingUpSince
	p.mu.Unlock()
	p.verdict = policy.Decide(p.snapshot, p.decidedAt)
	p.reported = settings.Mode != config.Disabled && (p.reported || p.verdict.Health != nil)
}

func (p *pass) hold(ctx context.Context) error {
	taking, erased := !p.snapshot.Record.Held(), p.erased()
	if taking && !erased {
		p.contest.NewHold(p.now())
	} else if p.undone() {
		p.contest.Undone(p.now())
	}
	if p.unsaved.Waiting(p.now()) {
		p.enqueueAfter(p.key, policy.StoreInterval)
		return p.holdUnsaved(ctx)
	}

	err := p.clients.Store(ctx, &p.objects, p.verdict.Record)
	if errors.Is(err, hold.ErrStale) && !p.last {
		return err
	}
	if err != nil {
		p.unsaved.StoreFailed(p.now())
		err = errors.Join(err, p.holdUnsaved(ctx))
		// An earlier attempt may have landed for all its error. Serving undoes each one, until the
		// Revision's own class is held too.
		if landed, _ := p.objects.Record(p.now()); landed.Held() && p.verdict.Record.Held() {
			err = errors.Join(err, p.scale(ctx, hold.TakePlan(p.verdict)))
		}
		return err
	}
	if erased {
		p.contest.Undone(p.now())
	}
	p.unsaved.Drop()
	p.heldOn = p.objects.Autoscaler.UID

	// A pod may have turned Ready in the time that the record took.
	stored := *p
	if p.decide(); p.verdict.Record.Held() {
		err = p.scale(ctx, hold.TakePlan(p.verdict))
	} else {
		err = hold.ErrStale
	}
	stored.announce(ctx)
	if err != nil {
		return err
	}
	if taking {
		p.metrics.heldAfter(ctx, p.now().Sub(stored.verdict.Record.CountedUntil))
	}
	return p.enforce(ctx)
}

func (p *pass) scale(ctx context.Context, plan hold.Plan) error {
	err := p.clients.Enforce(ctx, &p.objects, plan)
	p.contest.Left(p.objects.Replicas())
	return err
}

// handBack is for every verdict that leaves the autoscaler in charge.
func (p *pass) handBack(ctx context.Context) error {
	err := p.clients.Store(ctx, &p.objects, p.verdict.Record)
	if err == nil || !p.objects.ClassHeld() {
		p.unsaved.Drop()
	} else if !errors.Is(err, hold.ErrStale) {
		p.unsaved.HandBackFailed(p.now())
	}
	if err != nil {
		return err
	}
	if p.snapshot.Record != nil || p.snapshot.ReleaseAsked {
		p.heldOn = ""
	}
	if p.verdict.CleanSlate {
		p.mu.Lock()
		p.ledger.Clear(p.now())
		p.mu.Unlock()
		p.slateCleaned = true
	}
	p.announce(ctx)
	return p.enforce(ctx)
}

func (p *pass) enforce(ctx context.Context) error {
	return p.clients.Enforce(ctx, &p.objects, hold.NewPlan(p.objects, p.verdict, p.sweep))
}

// schedule hands on the work that no hold waits for.
func (p *pass) schedule() {
	// The time may have come while the writes were made.
	if at := p.verdict.Recheck; at.After(p.decidedAt) {
		p.enqueueAfter(p.key, at.Sub(p.now()))
	}

	p.mu.Lock()
	p.keepDead, p.state = p.unsaved.KeepDead(p.verdict), p.verdict.State()
	p.wantsCordoned = p.wantsCordoned || blockedByCordons(p.snapshot.Pods) && p.cordonedIsStale()
	questions := p.ledger.HasQuestions() || len(p.uncounted) > 0 || p.wantsCordoned
	sweeping := !p.sweepBefore.IsZero()
	p.mu.Unlock()

	if keep := p.verdict.KeepDead; sweeping || keep != config.KeepAll && p.snapshot.Pods.Dead > keep {
		p.pruner.queue.AddAfter(p.identity, pruneDelay)
	}
	if p.snapshot.Settings.Mode != config.Disabled && questions {
		p.lookups.queue.Add(p.identity)
	}
}
