package hold

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"
	"knative.dev/pkg/apis"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
)

// revisionStatus writes the mark and PodsHealthy together.
func revisionStatus(v policy.Verdict) func(*Objects) write {
	return func(o *Objects) write {
		have := &o.Revision.Status
		if v.Mark == policy.MarkLeave && v.Health == nil && have.GetCondition(guard.ConditionPodsHealthy) == nil {
			return nil
		}
		want := have.DeepCopy()
		switch {
		// While the Deployment wants pods, Serving would overwrite the mark as often as we wrote it.
		case v.Mark == policy.MarkFail && o.atZero():
			if c := o.containerHealthy(); !c.IsFalse() || c.Reason != v.Health.Reason || c.Message != v.Health.Message {
				want.MarkContainerHealthyFalse(v.Health.Reason, v.Health.Message)
			}
		case v.Mark == policy.MarkLift && o.failedByHold(v):
			want.MarkContainerHealthyUnknown(servingv1.ReasonDeploying, "")
		}
		if v.Health != nil {
			o.Revision.GetConditionSet().Manage(want).SetCondition(*v.Health)
		} else {
			want.Conditions = slices.DeleteFunc(want.Conditions, func(c apis.Condition) bool { return c.Type == guard.ConditionPodsHealthy })
		}
		if equality.Semantic.DeepEqual(have.Conditions, want.Conditions) {
			return nil
		}
		return func(ctx context.Context, c Clients) error {
			return c.patchRevisionStatus(ctx, o, statusPatch{Conditions: want.Conditions})
		}
	}
}

// failedByHold reports whether ContainerHealthy is False from our mark, or from a pod that Serving
// read before the hold, and that it will not read again.
func (o Objects) failedByHold(v policy.Verdict) bool {
	c := o.containerHealthy()
	return ours(c) || c.IsFalse() && strings.HasPrefix(c.Reason, "ExitCode") && o.ClassHeld() && (v.Record == nil || o.atZero())
}

func (o Objects) active() *apis.Condition {
	return o.Autoscaler.Status.GetCondition(autoscalingv1alpha1.PodAutoscalerConditionActive)
}

// deactivate does for a stopped revision what its autoscaler would, or it shows as Queued for ever.
func deactivate(v policy.Verdict) func(*Objects) write {
	return func(o *Objects) write {
		if o.Autoscaler == nil || !isHeld(o.Autoscaler.Class()) || !o.atZero() {
			return nil
		}
		have := &o.Autoscaler.Status
		if c := o.active(); c.IsFalse() && c.Reason == v.Health.Reason && have.GetDesiredScale() == 0 && have.GetActualScale() == 0 {
			return nil
		}
		return func(ctx context.Context, c Clients) error {
			want := have.DeepCopy()
			want.MarkInactive(v.Health.Reason, "Revision Guard has scaled the target to zero.")
			return c.patchAutoscalerStatus(ctx, o, statusPatch{want.Conditions, ptr.To[int32](0), ptr.To[int32](0)})
		}
	}
}

// activate restarts the autoscaler's deadline. It would scale an inactive target straight back to zero.
func activate(o *Objects) write {
	if o.Autoscaler == nil || !o.atZero() && !ours(o.active()) {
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
