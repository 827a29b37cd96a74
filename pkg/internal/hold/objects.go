// Package hold reads a revision's objects into a policy.Snapshot, and makes them agree with a
// policy.Decision. Every write that changes a workload is here.
package hold

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
)

// Objects are a revision and what belongs to it. All but Revision may be nil. They may come from
// a cache: a write replaces the pointer and never changes the object.
type Objects struct {
	Revision   *servingv1.Revision
	Health     *v1alpha1.RevisionHealth
	Autoscaler *autoscalingv1alpha1.PodAutoscaler
	Deployment *appsv1.Deployment
	HPA        *autoscalingv2.HorizontalPodAutoscaler
	// Namespace is read only for the settings in its annotations.
	Namespace *corev1.Namespace
	// Routes are those that RouteNames gives.
	Routes []*servingv1.Route
	// Siblings are the other revisions of its Configuration.
	Siblings []*servingv1.Revision
	// ScaledAt is when Apply last scaled the Deployment, or zero.
	ScaledAt time.Time
	// Serves, if set, keeps a stop from a pod that has turned Ready during the writes before its scale.
	Serves func() bool

	// kedaScales is true if the HPA of the revision's name is KEDA's.
	kedaScales bool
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
		owner := metav1.GetControllerOfNoCopy(o.HPA)
		o.HPA, o.kedaScales = nil, owner != nil && owner.Kind == scaledObjectKind
	}
	return o
}

// Replicas is what the Deployment wants, or 0 if there is none.
func (o Objects) Replicas() int32 {
	if o.Deployment == nil {
		return 0
	}
	return ptr.Deref(o.Deployment.Spec.Replicas, 1)
}
