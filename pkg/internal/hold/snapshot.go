package hold

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"knative.dev/serving/pkg/apis/autoscaling"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
	"revisionguard.dev/revision-guard/pkg/internal/report"
)

// defaultProgressDeadline is Knative's and Kubernetes' alike, in seconds.
const defaultProgressDeadline = 600

// Settings returns the revision's own, given the cluster's. The problems are only those of its
// template, since a namespace's are told once, and not for each revision.
func (o Objects) Settings(cluster config.Settings) (config.Settings, []config.Problem) {
	if o.Namespace != nil {
		cluster, _ = cluster.InNamespace(o.Namespace.Annotations)
	}
	return cluster.For(o.Revision.Namespace, o.Revision.Annotations)
}

// Snapshot fills in all that the objects tell, under the cluster's settings. The pods, the nodes and
// the guard's own state are left to the caller.
func (o Objects) Snapshot(cluster config.Settings, now time.Time) policy.Snapshot {
	rev := o.Revision
	settings, problems := o.Settings(cluster)
	stored, ignored := o.withOldAnnotations(o.stored(), now)
	s := policy.Snapshot{
		Revision: types.NamespacedName{Namespace: rev.Namespace, Name: rev.Name}, UID: rev.UID,
		Settings: settings, Warnings: append(o.warnings(problems), ignored...),
		Stored: stored, ReleaseAsked: o.ReleaseAsked(),
		Serving: o.serving(), Deployment: o.deployment(),
	}
	if o.Health != nil {
		s.Published = &o.Health.Status
	}
	return s
}

func (o Objects) serving() policy.Serving {
	rev, traffic := o.Revision, o.traffic()
	s := policy.Serving{
		Reported:    rev.Status.GetCondition(guard.ConditionPodsHealthy),
		Failed:      o.containerHealthy().IsFalse(),
		NotReady:    rev.Status.GetCondition(servingv1.RevisionConditionReady).IsFalse(),
		Newest:      len(o.Newer()) == 0,
		OtherReady:  slices.ContainsFunc(o.Siblings, ready),
		GivenUpAt:   o.GivenUpAt(),
		Reserve:     rev.GetRoutingState() == servingv1.RoutingStateReserve,
		SharesRoute: slices.ContainsFunc(o.Routes, o.sharedBy),
		Traffic:     traffic,
		ClassHeld:   o.ClassHeld(), AutoscalerHeld: o.autoscalerHeld(),
		Marked: ours(o.containerHealthy()) && !traffic.Bypassed || o.ReportedState() == guard.StateStopped,
	}
	if pa := o.Autoscaler; pa != nil {
		s.MinScale, s.MaxScale = number(autoscaling.MinScaleAnnotation.Value(pa.Annotations)), number(autoscaling.MaxScaleAnnotation.Value(pa.Annotations))
		s.Unreachable = pa.Spec.Reachability == autoscalingv1alpha1.ReachabilityUnreachable
		copied := rev.Status.GetCondition(servingv1.RevisionConditionActive)
		s.Behind = ours(o.active()) || copied.GetMessage() != pa.Status.GetCondition(autoscalingv1alpha1.PodAutoscalerConditionReady).GetMessage()
		if c := pa.Status.GetCondition(autoscalingv1alpha1.PodAutoscalerConditionScaleTargetInitialized); c.IsTrue() {
			s.InitializedAt = c.LastTransitionTime.Inner.Time
		}
	}
	return s
}

func (o Objects) deployment() policy.Deployment {
	s := policy.Deployment{Replicas: o.Replicas(), ProgressDeadline: defaultProgressDeadline * time.Second}
	if d := o.Deployment; d != nil {
		s.ReadyReplicas = d.Status.ReadyReplicas
		s.ProgressDeadline = time.Duration(ptr.Deref(d.Spec.ProgressDeadlineSeconds, defaultProgressDeadline)) * time.Second
		if refused, ok := failure.InspectDeployment(d); ok && s.Replicas > 0 {
			s.Refused = &refused
		}
	}
	return s
}

// number reads one that Knative has written or checked.
func number(text string) int32 {
	n, _ := strconv.ParseInt(text, 10, 32)
	return int32(n)
}

func (o Objects) warnings(problems []config.Problem) (all []policy.Warning) {
	for _, problem := range problems[:min(len(problems), report.MaxWarnings)] {
		all = append(all, policy.Warning{Reason: report.ReasonInvalidSetting, Message: problem.String()})
	}
	if o.BadRelease() {
		all = append(all, policy.Warning{
			Reason: report.ReasonInvalidSetting, Message: fmt.Sprintf("%s is ignored: its value must be %q", guard.ReleaseAnnotation, guard.ReleaseNow),
		})
	}
	return all
}
