package rig

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/ptr"
	"knative.dev/serving/pkg/apis/autoscaling"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// Option edits a Service before it is written. A test can write its own.
type Option func(*servingv1.Service)

// Annotation sets an annotation of the revision template.
func Annotation(key, value string) Option {
	return func(service *servingv1.Service) {
		metav1.SetMetaDataAnnotation(&service.Spec.Template.ObjectMeta, key, value)
	}
}

// Setting overrides a key of the guard's ConfigMap, such as "retry-delay", for this service.
func Setting(key, value string) Option {
	return Annotation(guard.AnnotationPrefix+key, value)
}

// MinScale sets the fewest replicas.
func MinScale(replicas int) Option {
	return Annotation(autoscaling.MinScaleAnnotationKey, strconv.Itoa(replicas))
}

// MaxScale sets the most replicas.
func MaxScale(replicas int) Option {
	return Annotation(autoscaling.MaxScaleAnnotationKey, strconv.Itoa(replicas))
}

// OneRequestPerPod makes the autoscaler want a pod for each concurrent request of a Stream.
func OneRequestPerPod() Option {
	return func(service *servingv1.Service) {
		Annotation(autoscaling.TargetAnnotationKey, "1")(service)
		Annotation(autoscaling.TargetUtilizationPercentageKey, "100")(service)
	}
}

// Class names the autoscaler: autoscaling.KPA or autoscaling.HPA.
func Class(class string) Option {
	return Annotation(autoscaling.ClassAnnotationKey, class)
}

// Limit sets a resource limit of the user's container.
func Limit(name corev1.ResourceName, quantity string) Option {
	return func(service *servingv1.Service) {
		setQuantity(&service.Spec.Template.Spec.Containers[0].Resources.Limits, name, quantity)
	}
}

// Requests sets a resource request of the user's container. Knative's sidecar asks for 25m of CPU more.
func Requests(name corev1.ResourceName, quantity string) Option {
	return func(service *servingv1.Service) {
		setQuantity(&service.Spec.Template.Spec.Containers[0].Resources.Requests, name, quantity)
	}
}

func setQuantity(list *corev1.ResourceList, name corev1.ResourceName, quantity string) {
	if *list == nil {
		*list = corev1.ResourceList{}
	}
	(*list)[name] = resource.MustParse(quantity)
}

// Share is a revision's percentage of the traffic.
type Share struct {
	Revision *Revision
	Percent  int64
}

// Traffic splits the traffic. With no shares, all goes to the latest Ready revision.
func Traffic(shares ...Share) Option {
	return func(service *servingv1.Service) {
		service.Spec.Traffic = nil
		for _, share := range shares {
			service.Spec.Traffic = append(service.Spec.Traffic,
				servingv1.TrafficTarget{RevisionName: share.Revision.Name, Percent: ptr.Int64(share.Percent)})
		}
	}
}
