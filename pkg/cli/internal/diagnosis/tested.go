package diagnosis

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"knative.dev/serving/pkg/apis/autoscaling"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
)

// shortestService is the least time for which Knative keeps a revision active, less a margin: the
// dates that show it are cut to the second, and come from two controllers.
const shortestService = autoscaling.WindowMin - 2*time.Second

// hasHadReadyPod looks for proof. Knative's Ready is none: with an initial scale of 0, which can also
// be the cluster's default, it needs no pod.
func (r *Revision) hasHadReadyPod() bool {
	return r.hasReadyPod() || slices.ContainsFunc(r.Pods, func(p Pod) bool { return p.WasReady }) || r.servedBeforeZero()
}

// servedBeforeZero tells a revision that went idle from one that never ran, by the order of three dates.
// One that served was initialized and available first, and turned inactive a stable window later. One
// that was never woken turned inactive as it was initialized. One that failed to wake turned inactive
// as its Deployment turned available, which a Deployment at zero always is.
func (r *Revision) servedBeforeZero() bool {
	if r.Autoscaler == nil || r.Deployment == nil || r.Snapshot.Replicas > 0 {
		return false
	}
	initialized := r.Autoscaler.Status.GetCondition(autoscalingv1alpha1.PodAutoscalerConditionScaleTargetInitialized)
	active := r.Autoscaler.Status.GetCondition(autoscalingv1alpha1.PodAutoscalerConditionActive)
	if !initialized.IsTrue() {
		return false
	}
	if active.IsTrue() {
		// An autoscaler such as KEDA's stays active at zero, and leaves no dates.
		initialScale, set := r.Autoscaler.InitialScale()
		return !set || initialScale > 0
	}
	if !active.IsFalse() {
		return false
	}
	upBy := active.LastTransitionTime.Inner.Add(-shortestService)
	return !initialized.LastTransitionTime.Inner.After(upBy) && slices.ContainsFunc(r.Deployment.Status.Conditions, func(c appsv1.DeploymentCondition) bool {
		return c.Type == appsv1.DeploymentAvailable && c.Status == corev1.ConditionTrue && !c.LastTransitionTime.After(upBy)
	})
}

// servingSince is when the oldest Ready pod turned so, or zero if there is none.
func (r *Revision) servingSince() (since time.Time) {
	for i := range r.Pods {
		if p := &r.Pods[i]; p.Ready && (since.IsZero() || p.ReadySince.Before(since)) {
			since = p.ReadySince
		}
	}
	return since
}
