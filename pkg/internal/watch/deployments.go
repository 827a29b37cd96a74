package watch

import (
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"knative.dev/serving/pkg/apis/autoscaling"
)

// deployment is what the cache keeps of one. Even an empty pod template would make it three times as large.
type deployment struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	replicas, progressDeadline *int32
	templateAnnotations        map[string]string
	status                     appsv1.DeploymentStatus
}

func trimDeployment(d *appsv1.Deployment) *deployment {
	trimmed := &deployment{
		ObjectMeta: trimMeta(&d.ObjectMeta), replicas: d.Spec.Replicas, progressDeadline: d.Spec.ProgressDeadlineSeconds, status: d.Status,
		templateAnnotations: only(d.Spec.Template.Annotations, func(key string) bool { return key == autoscaling.ClassAnnotationKey }),
	}
	trimmed.Annotations, trimmed.status.Conditions = nil, nil
	for _, c := range d.Status.Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure {
			trimmed.status.Conditions = append(trimmed.status.Conditions, c)
		}
	}
	return trimmed
}

func (d *deployment) expand() *appsv1.Deployment {
	whole := &appsv1.Deployment{ObjectMeta: d.ObjectMeta, Status: d.status}
	whole.Spec.Replicas, whole.Spec.ProgressDeadlineSeconds, whole.Spec.Template.Annotations = d.replicas, d.progressDeadline, d.templateAnnotations
	return whole
}

// DeepCopyObject implements runtime.Object.
func (d *deployment) DeepCopyObject() runtime.Object {
	return trimDeployment(d.expand().DeepCopy())
}
