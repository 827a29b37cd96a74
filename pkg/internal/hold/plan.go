package hold

import (
	"context"
	"errors"
	"slices"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
	"revisionguard.dev/revision-guard/pkg/internal/report"
)

// A write that passes through Knative's webhook keeps the revision's gates and its retry waiting. The
// longer limit is the API server's own for that webhook.
const shortTimeout, longTimeout = 2 * time.Second, 10 * time.Second

// A step looks at the objects, as the steps before it left them, and returns its write, or nil if
// there is nothing to change.
type step func(*Objects) write

type write func(context.Context, Clients) error

// Plan is the writes that bring Knative's objects to a decision, in order. They come after the
// RevisionHealth, and the held class goes on first and comes off last. So a guard that dies between
// any two finds out from them how to go on.
type Plan struct {
	// scale ends at its first error. status follows all the same, so that the cause shows.
	scale, status []step
}

// NewPlan returns the plan for a decision. dead gives the pods to delete before a stopped revision's first.
func NewPlan(s policy.Snapshot, d policy.Decision, r report.Report, dead func() []ledger.DeadPod) (p Plan) {
	withTimeout := func(s step) step { return s.within(webhookTimeout(d.Record, time.Now())) }
	// The first pod needs nothing of Knative's webhook.
	var start []step
	if d.Replicas > 0 {
		start = []step{deleteDead(dead), scale(d.Replicas), pauseKEDA(d.Replicas), activate}
	}
	switch d.Scale {
	case policy.LeaveScale:
	case policy.ScaleToZero:
		p.scale = []step{withTimeout(revisionClass(true)), withTimeout(holdAutoscalerClass), scale(0), pauseKEDA(0)}
	case policy.KeepScale:
		p.scale = start
	case policy.HandBack:
		// Nothing has a timeout until the classes are back, or a slow webhook would keep the revision held.
		if p.scale = start; d.Mark == policy.MarkLift {
			// While the class is held, a failed ContainerHealthy is known to come from the stop.
			p.scale = append(p.scale, revisionStatus(d, r))
		}
		p.scale = append(p.scale, resumeKEDA, revisionClass(false), restoreAutoscalerClass)
	}
	if d.Record == nil && d.Scale != policy.KeepScale {
		p.scale = append(p.scale, acknowledgeOnRevision, acknowledgeOnAutoscaler)
	}

	if !r.Wait {
		p.status = append(p.status, withTimeout(revisionStatus(d, r)))
	}
	if d.Scale == policy.ScaleToZero {
		p.status = append(p.status, withTimeout(deactivate(r)))
	}
	if d.MoveTrafficTo != "" {
		p.status = append(p.status, withTimeout(moveTraffic(d.MoveTrafficTo)))
	}
	// An older replica would release a held class that has no record, or bring back a hold that is over.
	if holdEnds := d.Record == nil && d.Step.Taken(); !r.Wait && (holdEnds || !s.OlderReplica) {
		p.status = append(p.status, withTimeout(removeOldAnnotations))
	}
	return p
}

// Writes counts those that the objects call for as they are.
func (p Plan) Writes(o Objects) (n int) {
	for _, s := range slices.Concat(p.scale, p.status) {
		if s(&o) != nil {
			n++
		}
	}
	return n
}

// Apply makes a plan's writes, and updates o with what they return.
func (c Clients) Apply(ctx context.Context, o *Objects, p Plan) error {
	err := c.inOrder(ctx, o, p.scale)
	if errors.Is(err, ErrStale) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return errors.Join(err, c.inOrder(ctx, o, p.status))
}

func (c Clients) inOrder(ctx context.Context, o *Objects, steps []step) error {
	for _, s := range steps {
		if do := s(o); do != nil {
			if err := do(ctx, c); err != nil {
				return err
			}
		}
	}
	return nil
}

// webhookTimeout gives a stop until its retry, so that one lands on a slow cluster too.
func webhookTimeout(record *guard.Record, now time.Time) time.Duration {
	switch {
	case policy.PhaseOf(record) != policy.Stopped:
		return shortTimeout
	case record.RetryAt.IsZero():
		return longTimeout
	default:
		return min(max(record.RetryAt.Sub(now), shortTimeout), longTimeout)
	}
}

func (s step) within(timeout time.Duration) step {
	return func(o *Objects) write {
		do := s(o)
		if do == nil {
			return nil
		}
		return func(ctx context.Context, c Clients) error {
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			return do(ctx, c)
		}
	}
}
