package hold

import (
	"context"
	"errors"
	"slices"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
)

// webhookTimeout is how long a write that passes through Knative's webhook may keep a scale
// write waiting.
const webhookTimeout = 2 * time.Second

// A step looks at the objects, as the steps before it left them, and returns its write, or nil if
// there is nothing to change.
type step func(*Objects) write

type write func(context.Context, Clients) error

// Plan is the writes that bring a revision's objects to a decision, in order. The record goes first
// and the held class last, so a guard that dies between any two finds out from them how to go on.
type Plan struct {
	steps []step
	// Stores is true for a plan that ends with the record. Pods change while that is written, so the
	// rest takes a new decision.
	Stores bool
	// holding plans go on after an error, since the scale must be written even if nothing else can be.
	// Others stop, so that a held class remains as the sign of unfinished work.
	holding bool
}

// NewPlan returns the plan for a decision. dead gives the pods to delete in a hand-back.
func NewPlan(o Objects, d policy.Decision, dead func() []ledger.DeadPod) Plan {
	p := Plan{holding: d.Phase == policy.Held}
	add := func(when bool, steps ...step) {
		if when {
			p.steps = append(p.steps, steps...)
		}
	}
	add(d.Wake, wake)
	switch {
	case d.Writes == policy.OnlyReport:
		add(true, withTimeout(revisionStatus(d)))
	case d.Writes == policy.OnlyScale, d.Writes == policy.ScaleAndReport:
		add(p.holding, scale(d.Replicas), pinHPA(d.Replicas))
		// A record may have landed for all its error. Serving undoes its class until the Revision's is held.
		add(p.holding && o.hasRecord(d.Record), withTimeout(revisionClass(true)))
		add(d.Writes == policy.ScaleAndReport, withTimeout(revisionStatus(d)))
	case storeRecord(d.Record)(&o) != nil:
		p.Stores = true
		add(d.ScaleFirst, scale(d.Replicas))
		add(true, storeRecord(d.Record))
	case p.holding:
		add(true, withTimeout(revisionClass(true)), scale(d.Replicas), pinHPA(d.Replicas), pauseKEDA(d.Replicas), withTimeout(revisionStatus(d)))
		add(d.Record.State == guard.StateStopped && d.Replicas == 0, withTimeout(deactivate(d)))
		add(d.MoveTrafficTo != "", withTimeout(moveTraffic(d.MoveTrafficTo)))
	default:
		// Nothing has a timeout until the classes are back, or a slow webhook would keep the revision held.
		add(d.HandBack, deleteDead(dead), activate)
		// Until Knative has restored its bounds, an HPA would pull the scale back to the last pin.
		add(d.Replicas > 0, pinHPA(d.Replicas))
		add(d.Phase == policy.Trial, pauseKEDA(d.Replicas))
		add(d.Replicas > 0, scale(d.Replicas))
		add(d.HandBack, wake)
		// While the class is held, a failed ContainerHealthy is known to come from the hold.
		add(d.Mark == policy.MarkLift, revisionStatus(d))
		add(d.Phase != policy.Trial && d.HandBack, resumeKEDA)
		add(d.Phase != policy.Trial, revisionClass(false), restoreAutoscalerClass)
		add(true, withTimeout(revisionStatus(d)))
		add(d.Record == nil, acknowledgeOnRevision, acknowledgeOnAutoscaler)
	}
	add(d.History != nil && !p.Stores, withTimeout(storeHistory(d.History)))
	add(d.EraseHistory && !p.Stores, withTimeout(eraseHistory))
	return p
}

// Done reports whether there is nothing to write.
func (p Plan) Done(o Objects) bool {
	return !slices.ContainsFunc(p.steps, func(s step) bool { return s(&o) != nil })
}

// Apply makes a plan's writes, and updates o with what they return.
func (c Clients) Apply(ctx context.Context, o *Objects, p Plan) error {
	var errs []error
	for _, s := range p.steps {
		do := s(o)
		if do == nil {
			continue
		}
		if err := do(ctx, c); err != nil {
			if errs = append(errs, err); !p.holding || errors.Is(err, ErrStale) {
				break
			}
		}
	}
	return errors.Join(errs...)
}

func withTimeout(s step) step {
	return func(o *Objects) write {
		do := s(o)
		if do == nil {
			return nil
		}
		return func(ctx context.Context, c Clients) error {
			ctx, cancel := context.WithTimeout(ctx, webhookTimeout)
			defer cancel()
			return do(ctx, c)
		}
	}
}
