package hold

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
	"revisionguard.dev/revision-guard/pkg/internal/report"
)

// heldReasons are those of guard.ConditionHeld.
var heldReasons = map[guard.State]policy.Step{
	guard.StateCapped: policy.StepCapped, guard.StateStopped: policy.StepStopped, guard.StateRetrying: policy.StepRetrying,
}

// ReportedState is what the Held condition says, or "".
func (o Objects) ReportedState() guard.State {
	if c := o.Revision.Status.GetCondition(guard.ConditionHeld); c != nil {
		for state, reason := range heldReasons {
			if c.Reason == string(reason) {
				return state
			}
		}
	}
	return ""
}

// HoldState is what users see of a revision's hold, or "" if it has none. Where there is no record
// to read, it goes by what the hold left on the objects.
func (o Objects) HoldState(record *guard.Record) guard.State {
	switch {
	case record != nil:
		return record.State
	case o.Health == nil && o.ReportedState() != "":
		return o.ReportedState()
	case o.ClassHeld() || o.serving().Marked:
		return guard.StateStopped
	default:
		return ""
	}
}

func (o Objects) containerHealthy() *apis.Condition {
	return o.Revision.Status.GetCondition(servingv1.RevisionConditionContainerHealthy)
}

// ours reports whether the guard made a condition False. None of Serving's reasons is a cause.
func ours(c *apis.Condition) bool {
	return c.IsFalse() && failure.Known(guard.Cause(c.Reason))
}

// revisionStatus writes the mark and the guard's own conditions together.
func revisionStatus(d policy.Decision, r report.Report) step {
	return func(o *Objects) write {
		have := &o.Revision.Status
		if d.Mark == policy.MarkLeave && r.Health == nil && have.GetCondition(guard.ConditionPodsHealthy) == nil && o.ReportedState() == "" {
			return nil
		}
		want := have.DeepCopy()
		switch {
		// While the Deployment wants pods, Serving would overwrite the mark as often as we wrote it.
		case d.Mark == policy.MarkFail && o.atZero():
			c := o.containerHealthy()
			marked := c.IsFalse() && c.Reason == r.Health.Reason && (r.MarkMessage == "" || c.Message == r.MarkMessage)
			if !marked {
				want.MarkContainerHealthyFalse(r.Health.Reason, cmp.Or(r.MarkMessage, r.Health.Message))
			}
		case d.Mark == policy.MarkLift && o.failedByHold(d):
			want.MarkContainerHealthyUnknown(servingv1.ReasonDeploying, "")
		}
		var held *apis.Condition
		if d.Record != nil && r.Health != nil {
			held = &apis.Condition{
				Type: guard.ConditionHeld, Status: corev1.ConditionTrue, Severity: apis.ConditionSeverityInfo,
				Reason: string(heldReasons[d.Record.State]), LastTransitionTime: r.Health.LastTransitionTime,
			}
		}
		conditions := withCondition(withCondition(want.Conditions, guard.ConditionPodsHealthy, r.Health), guard.ConditionHeld, held)
		if equality.Semantic.DeepEqual(have.Conditions, conditions) {
			return nil
		}
		return func(ctx context.Context, c Clients) error {
			return c.patchRevisionStatus(ctx, o, statusPatch{Conditions: conditions})
		}
	}
}

// withCondition sets a condition, or removes it if c is nil. One that says the same keeps its time.
func withCondition(all duckv1.Conditions, kind apis.ConditionType, c *apis.Condition) duckv1.Conditions {
	if c != nil && slices.ContainsFunc(all, func(have apis.Condition) bool { return equality.Semantic.DeepEqual(have, *c) }) {
		return all
	}
	all = slices.DeleteFunc(all, func(have apis.Condition) bool { return have.Type == kind })
	if c != nil {
		all = append(all, *c)
		// Serving sorts them too, and would take another order for a change.
		slices.SortFunc(all, func(a, b apis.Condition) int { return cmp.Compare(a.Type, b.Type) })
	}
	return all
}

// failedByHold reports whether ContainerHealthy is False from our mark, or from a pod that Serving
// read before the hold, and that it will not read again.
func (o Objects) failedByHold(d policy.Decision) bool {
	c := o.containerHealthy()
	return ours(c) || c.IsFalse() && strings.HasPrefix(c.Reason, "ExitCode") && o.ClassHeld() && (d.Record == nil || o.atZero())
}

func (o Objects) active() *apis.Condition {
	return o.Autoscaler.Status.GetCondition(autoscalingv1alpha1.PodAutoscalerConditionActive)
}

// GivenUpAt returns when Knative scaled a revision that has never been Ready to zero, or zero if it has not.
func (o Objects) GivenUpAt() time.Time {
	if o.Autoscaler == nil || o.ClassHeld() || !o.atZero() || o.Autoscaler.Status.IsScaleTargetInitialized() {
		return time.Time{}
	}
	// With initial-scale 0 it is inactive from the start, and not failed.
	if c := o.active(); c.IsFalse() && !ours(c) && o.Revision.Status.GetCondition(servingv1.RevisionConditionReady).IsFalse() {
		return c.LastTransitionTime.Inner.Time
	}
	return time.Time{}
}

// deactivate does for a stopped revision what its autoscaler would, or it shows as Queued for ever.
func deactivate(r report.Report) step {
	return func(o *Objects) write {
		if !o.autoscalerHeld() || !o.atZero() {
			return nil
		}
		have := &o.Autoscaler.Status
		if c := o.active(); c.IsFalse() && c.Reason == r.Health.Reason && have.GetDesiredScale() == 0 && have.GetActualScale() == 0 {
			return nil
		}
		return func(ctx context.Context, c Clients) error {
			want := have.DeepCopy()
			want.MarkInactive(r.Health.Reason, "Revision Guard has scaled the target to zero.")
			return c.patchAutoscalerStatus(ctx, o, statusPatch{want.Conditions, ptr.To[int32](0), ptr.To[int32](0)})
		}
	}
}

// activate restarts the autoscaler's deadline. It would scale an inactive target straight back to zero.
func activate(o *Objects) write {
	if o.Autoscaler == nil || !o.atZero() && !o.active().IsFalse() {
		return nil
	}
	have := &o.Autoscaler.Status
	want := have.DeepCopy()
	want.MarkActivating("Queued", "Revision Guard has handed the target back.")
	if have.GetDesiredScale() == 1 && equality.Semantic.DeepEqual(have.Conditions, want.Conditions) {
		return nil
	}
	return func(ctx context.Context, c Clients) error {
		return c.patchAutoscalerStatus(ctx, o, statusPatch{Conditions: want.Conditions, DesiredScale: ptr.To[int32](1)})
	}
}
