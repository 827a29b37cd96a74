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

// webhookPatience is how long a write that passes through Knative's webhook may keep a scale
// write waiting.
const webhookPatience = 2 * time.Second

// A write is one change to the cluster. Each step of a plan looks at the objects, as the steps
// before it left them, and returns its write, or nil if there is nothing to change.
type write func(context.Context, Clients) error

// Plan is the steps that make a revision's objects agree with a verdict whose record is stored.
type Plan struct {
	steps []func(*Objects) write
	// taking plans go on after an error, since the scale must be written even if nothing else
	// can be. Others stop, so that a held class remains as the sign of unfinished work.
	taking bool
}

// NewPlan returns the plan for a verdict. sweep is called before a stopped revision gets its first
// pod, and returns the dead pods that must be gone by then: Serving would read the first of them
// and report its exit code.
func NewPlan(o Objects, v policy.Verdict, sweep func() []ledger.DeadPod) Plan {
	if v.Record.Held() {
		plan := TakePlan(v)
		plan.steps = append(plan.steps, pinHPA(v.Replicas), hurried(revisionStatus(v)))
		if v.Record.State == guard.StateStopped && v.Replicas == 0 {
			plan.steps = append(plan.steps, hurried(deactivate(v)))
		}
		return plan
	}

	// Nothing is hurried until the classes are back, or a slow webhook would keep the revision held.
	var steps []func(*Objects) write
	if o.ClassHeld() || v.Record == nil && o.leftover() {
		steps = append(steps, deleteDead(sweep), activate, wake)
	}
	if v.Mark == policy.MarkLift {
		// While the class is held, a failed ContainerHealthy is known to come from the hold.
		steps = append(steps, revisionStatus(v))
	}
	if !v.Trial {
		steps = append(steps, revisionClass(false), restoreAutoscalerClass)
	}
	steps = append(steps, hurried(revisionStatus(v)))
	if v.Record == nil {
		steps = append(steps, acknowledgeRelease)
	}
	return Plan{steps: steps}
}

// TakePlan returns the start of the plan for a hold: the part that ends a storm.
func TakePlan(v policy.Verdict) Plan {
	return Plan{taking: true, steps: []func(*Objects) write{hurried(revisionClass(true)), scale(v.Replicas)}}
}

// ScalePlan returns the part of the plan for a hold that works while Knative's webhook is down.
func ScalePlan(v policy.Verdict) Plan {
	return Plan{taking: true, steps: []func(*Objects) write{scale(v.Replicas), pinHPA(v.Replicas)}}
}

// WakePlan returns the plan for a revision that is Stranded. It too works while the webhook is down.
func WakePlan() Plan {
	return Plan{steps: []func(*Objects) write{wake}}
}

// ReportPlan returns a plan that only brings the Revision's conditions up to date.
func ReportPlan(v policy.Verdict) Plan {
	return Plan{steps: []func(*Objects) write{hurried(revisionStatus(v))}}
}

// Done reports whether there is nothing to write.
func (p Plan) Done(o Objects) bool {
	return !slices.ContainsFunc(p.steps, func(step func(*Objects) write) bool { return step(&o) != nil })
}

// Enforce carries out a plan, and updates o with what it writes.
func (c Clients) Enforce(ctx context.Context, o *Objects, p Plan) error {
	var errs []error
	for _, step := range p.steps {
		do := step(o)
		if do == nil {
			continue
		}
		if err := do(ctx, c); err != nil {
			if errs = append(errs, err); !p.taking || errors.Is(err, ErrStale) {
				break
			}
		}
	}
	return errors.Join(errs...)
}

func hurried(step func(*Objects) write) func(*Objects) write {
	return func(o *Objects) write {
		do := step(o)
		if do == nil {
			return nil
		}
		return func(ctx context.Context, c Clients) error {
			ctx, cancel := context.WithTimeout(ctx, webhookPatience)
			defer cancel()
			return do(ctx, c)
		}
	}
}

func acknowledgeRelease(o *Objects) write {
	if !o.releaseAsked() {
		return nil
	}
	return func(ctx context.Context, c Clients) error {
		return c.annotateRevision(ctx, o, guard.ReleaseAnnotation, nil)
	}
}
