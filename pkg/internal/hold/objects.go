// Package hold reads a revision's objects into a policy.Snapshot, and makes them agree with a
// policy.Verdict. Every write that changes a workload is here.
package hold

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"knative.dev/pkg/apis"
	"knative.dev/serving/pkg/apis/autoscaling"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
)

const (
	// maxClockSkew is how far ahead of this clock another replica's may be.
	maxClockSkew = 5 * time.Minute
	// defaultProgressDeadline is Knative's and Kubernetes' alike.
	defaultProgressDeadline = 600
	maxNodeName             = 253
)

// Objects are a revision and what belongs to it. All but Revision may be nil. They may come from
// a cache: a write replaces the pointer and never changes the object.
type Objects struct {
	Revision   *servingv1.Revision
	Autoscaler *autoscalingv1alpha1.PodAutoscaler
	Deployment *appsv1.Deployment
	HPA        *autoscalingv2.HorizontalPodAutoscaler
	// Routes has at least the Routes that RouteNames gives.
	Routes []*servingv1.Route
}

// Owned drops the objects that only share the revision's name, such as those left by an earlier
// revision of that name.
func (o Objects) Owned() Objects {
	if o.Autoscaler != nil && !metav1.IsControlledBy(o.Autoscaler, o.Revision) {
		o.Autoscaler = nil
	}
	if o.Deployment != nil && (!metav1.IsControlledBy(o.Deployment, o.Revision) || o.Deployment.DeletionTimestamp != nil) {
		o.Deployment = nil
	}
	if o.HPA != nil && (o.Autoscaler == nil || !metav1.IsControlledBy(o.HPA, o.Autoscaler)) {
		o.HPA = nil
	}
	return o
}

// ErrCopiedRecord is Record's error for a Revision that itself has the hold annotation. Serving
// would keep copying that over the PodAutoscaler's, so no hold could last.
var ErrCopiedRecord = errors.New("the Revision has this annotation, so the guard can only report on it; " +
	"remove it from the service's template")

// Record returns the revision's hold record, or nil and the reason why the one there is not valid.
// A tenant can write annotations, so a record's text is not trusted.
func (o Objects) Record(now time.Time) (*guard.Record, error) {
	if o.copiesRecord() {
		return nil, ErrCopiedRecord
	}
	text, ok := o.recordText()
	if !ok {
		return nil, nil
	}
	record, err := guard.ParseRecord(text, o.Revision.UID)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc([]time.Time{record.HeldAt, record.CountedUntil, record.RetriedAt}, now.Add(maxClockSkew).Before) {
		return nil, errors.New("it is dated in the future")
	}
	for i := range record.Causes {
		t := &record.Causes[i]
		if !failure.Known(t.Cause) {
			t.Cause = failure.PodFailed
		}
		t.Node, t.Detail = failure.Printable(t.Node, maxNodeName), failure.Printable(t.Detail, failure.MaxDetail)
	}
	return record, nil
}

func (o Objects) recordText() (string, bool) {
	if o.Autoscaler == nil {
		return "", false
	}
	text, ok := o.Autoscaler.Annotations[guard.HoldAnnotation]
	return text, ok
}

func (o Objects) copiesRecord() bool {
	_, ok := o.Revision.Annotations[guard.HoldAnnotation]
	return ok
}

// Snapshot fills in all that the objects tell. Pods, and what only a running controller knows, are
// left to the caller. The settings are the revision's own.
func (o Objects) Snapshot(settings config.Settings, record *guard.Record) policy.Snapshot {
	rev := o.Revision
	if o.copiesRecord() && settings.Mode == config.Enforce {
		settings.Mode = config.DryRun
	}
	s := policy.Snapshot{
		Revision: types.NamespacedName{Namespace: rev.Namespace, Name: rev.Name},
		UID:      rev.UID,
		Settings: settings,
		Record:   record,
		Reported: rev.Status.GetCondition(guard.ConditionPodsHealthy),

		Replicas:         o.Replicas(),
		ProgressDeadline: defaultProgressDeadline * time.Second,
		Reserve:          rev.GetRoutingState() == servingv1.RoutingStateReserve,
		ReserveSince:     rev.GetRoutingStateModified(),
		SharesRoute:      slices.ContainsFunc(o.Routes, o.sharedBy),
		Failed:           o.containerHealthy().IsFalse(),
		ClassHeld:        o.ClassHeld(),
		Leftover:         o.leftover(),
		ReleaseAsked:     o.releaseAsked(),
	}
	if pa := o.Autoscaler; pa != nil {
		// Knative's webhook has checked the value.
		minScale, _ := strconv.ParseInt(autoscaling.MinScaleAnnotation.Value(pa.Annotations), 10, 32)
		s.MinScale = int32(minScale)
		s.Unreachable = pa.Spec.Reachability == autoscalingv1alpha1.ReachabilityUnreachable
		s.Initialized = pa.Status.IsScaleTargetInitialized()
	}
	if d := o.Deployment; d != nil {
		s.ReadyReplicas = d.Status.ReadyReplicas
		s.Rolling = d.Status.UpdatedReplicas < d.Status.Replicas
		s.ProgressDeadline = time.Duration(ptr.Deref(d.Spec.ProgressDeadlineSeconds, defaultProgressDeadline)) * time.Second
		if refused, ok := failure.InspectDeployment(d); ok && s.Replicas > 0 {
			s.Refused = &refused
		}
	}
	return s
}

// Replicas is what the Deployment wants, or 0 if there is none.
func (o Objects) Replicas() int32 {
	if o.Deployment == nil {
		return 0
	}
	return ptr.Deref(o.Deployment.Spec.Replicas, 1)
}

// RouteNames returns the Routes that refer to a revision, as Serving has noted them on it.
func RouteNames(rev *servingv1.Revision) []string {
	return strings.FieldsFunc(rev.Annotations[serving.RoutesAnnotationKey], func(r rune) bool { return r == ',' })
}

func (o Objects) sharedBy(route *servingv1.Route) bool {
	var names, namesAnother bool
	for _, target := range route.Spec.Traffic {
		switch {
		case target.RevisionName == o.Revision.Name,
			target.RevisionName == "" && o.mayBeLatestIn(route, target.ConfigurationName):
			names = true
		default:
			namesAnother = true
		}
	}
	return names && namesAnother
}

func (o Objects) mayBeLatestIn(route *servingv1.Route, configuration string) bool {
	return configuration == o.Revision.Labels[serving.ConfigurationLabelKey] && slices.Contains(RouteNames(o.Revision), route.Name)
}

func (o Objects) containerHealthy() *apis.Condition {
	return o.Revision.Status.GetCondition(servingv1.RevisionConditionContainerHealthy)
}

// ours reports whether the guard made a condition False. None of Serving's reasons is a cause.
func ours(c *apis.Condition) bool {
	return c.IsFalse() && failure.Known(guard.Cause(c.Reason))
}

func (o Objects) leftover() bool {
	return o.ClassHeld() || ours(o.containerHealthy()) ||
		policy.HoldSaid(o.Revision.Status.GetCondition(guard.ConditionPodsHealthy)) == guard.StateStopped
}

func (o Objects) releaseAsked() bool {
	return strings.EqualFold(strings.TrimSpace(o.Revision.Annotations[guard.ReleaseAnnotation]), guard.ReleaseNow)
}

// BadRelease reports whether the release annotation has a value that asks for nothing.
func (o Objects) BadRelease() bool {
	_, ok := o.Revision.Annotations[guard.ReleaseAnnotation]
	return ok && !o.releaseAsked()
}
