package watch

import (
	"slices"
	"strings"
	"unique"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	"knative.dev/pkg/kmap"
	"knative.dev/serving/pkg/apis/autoscaling"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/health"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
)

// Each trim returns a new object: a pointer into a page would keep the whole page in memory.

// Trim returns what the cache keeps of one of a revision's objects, for tests that fill their own.
func Trim(object runtime.Object) runtime.Object {
	switch object := object.(type) {
	case *servingv1.Revision:
		return trimRevision(object)
	case *autoscalingv1alpha1.PodAutoscaler:
		return trimAutoscaler(object)
	case *servingv1.Route:
		return trimRoute(object)
	case *appsv1.Deployment:
		return trimDeployment(object)
	case *autoscalingv2.HorizontalPodAutoscaler:
		return trimHPA(object)
	case *corev1.Namespace:
		return trimNamespace(object)
	default:
		return object
	}
}

func trimRevision(rev *servingv1.Revision) *servingv1.Revision {
	trimmed := &servingv1.Revision{ObjectMeta: trimMeta(&rev.ObjectMeta)}
	trimmed.OwnerReferences = nil
	trimmed.Labels = only(rev.Labels, func(key string) bool {
		return key == serving.RoutingStateLabelKey || key == serving.ConfigurationLabelKey || key == serving.ConfigurationGenerationLabelKey
	})
	trimmed.Status.Status = rev.Status.Status
	trimmed.Status.Conditions = sharedConditions(rev.Status.Conditions)
	return trimmed
}

func trimAutoscaler(pa *autoscalingv1alpha1.PodAutoscaler) *autoscalingv1alpha1.PodAutoscaler {
	trimmed := &autoscalingv1alpha1.PodAutoscaler{ObjectMeta: trimMeta(&pa.ObjectMeta), Status: pa.Status}
	trimmed.Spec.Reachability = shared(pa.Spec.Reachability)
	trimmed.Status.Conditions, trimmed.Status.ServiceName, trimmed.Status.MetricsServiceName = sharedConditions(pa.Status.Conditions), "", ""
	for _, bound := range []kmap.KeyPriority{autoscaling.MinScaleAnnotation, autoscaling.MaxScaleAnnotation} {
		if key, value, ok := bound.Get(pa.Annotations); ok {
			metav1.SetMetaDataAnnotation(&trimmed.ObjectMeta, key, value)
		}
	}
	return trimmed
}

func trimHPA(hpa *autoscalingv2.HorizontalPodAutoscaler) *autoscalingv2.HorizontalPodAutoscaler {
	return &autoscalingv2.HorizontalPodAutoscaler{ObjectMeta: trimMeta(&hpa.ObjectMeta)}
}

func trimRoute(route *servingv1.Route) *servingv1.Route {
	trimmed := &servingv1.Route{
		ObjectMeta: metav1.ObjectMeta{Namespace: shared(route.Namespace), Name: route.Name, ResourceVersion: route.ResourceVersion, OwnerReferences: sharedOwners(route.OwnerReferences)},
		Spec:       route.Spec,
	}
	trimmed.Annotations = only(route.Annotations, config.IsOverride)
	trimmed.Status.Traffic = route.Status.Traffic
	if c := route.Status.GetCondition(servingv1.RouteConditionAllTrafficAssigned); c.IsFalse() {
		trimmed.Status.Conditions = append(trimmed.Status.Conditions, apis.Condition{Type: c.Type, Status: c.Status})
	}
	return trimmed
}

func trimNamespace(namespace *corev1.Namespace) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: namespace.Name, UID: namespace.UID, ResourceVersion: namespace.ResourceVersion,
		Annotations: only(namespace.Annotations, config.IsOverride),
		// A setting among the labels is kept only to be warned of.
		Labels: only(namespace.Labels, config.IsOverride),
	}}
}

func trimNode(node *corev1.Node) *Node { return ptr.To(quarantine.Inspect(node)) }

// trimHealth keeps all of it. One that cannot be decoded fails when it is next read from the API server.
func trimHealth(object *unstructured.Unstructured) *v1alpha1.RevisionHealth {
	h, err := health.Decode(object)
	if err != nil {
		return &v1alpha1.RevisionHealth{ObjectMeta: metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: object.GetName()}}
	}
	return h
}

func trimMeta(m *metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: shared(m.Namespace), Name: m.Name, UID: m.UID, ResourceVersion: m.ResourceVersion,
		DeletionTimestamp: m.DeletionTimestamp, OwnerReferences: sharedOwners(m.OwnerReferences),
		Annotations: only(m.Annotations, func(key string) bool {
			return strings.HasPrefix(key, guard.AnnotationPrefix) || config.IsOverride(key) || key == guard.ReleaseAnnotation ||
				key == autoscaling.ClassAnnotationKey || key == serving.RoutesAnnotationKey
		}),
	}
}

func only(all map[string]string, keep func(key string) bool) (kept map[string]string) {
	for key, value := range all {
		if keep(key) {
			if kept == nil {
				kept = map[string]string{}
			}
			kept[shared(key)] = shared(value)
		}
	}
	return kept
}

// shared returns the copy of a string that was last used for the same text. With no handle kept, that is
// forgotten at each collection, which leaves a few hundred copies where there would be one an object.
func shared[Text ~string](text Text) Text {
	return Text(unique.Make(string(text)).Value())
}

// sharedConditions returns a copy, which also has none of the spare room that a decoder leaves.
func sharedConditions(all duckv1.Conditions) duckv1.Conditions {
	all = slices.Clone(all)
	for i := range all {
		c := &all[i]
		c.Type, c.Status, c.Severity, c.Reason, c.Message = shared(c.Type), shared(c.Status), shared(c.Severity), shared(c.Reason), shared(c.Message)
	}
	return all
}

func sharedOwners(all []metav1.OwnerReference) []metav1.OwnerReference {
	all = slices.Clone(all)
	for i, owner := range all {
		all[i].APIVersion, all[i].Kind = shared(owner.APIVersion), shared(owner.Kind)
	}
	return all
}
