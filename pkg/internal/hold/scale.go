package hold

import (
	"context"
	"fmt"
	"time"

	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

func scale(replicas int32) step {
	return func(o *Objects) write {
		if o.Deployment == nil || o.Replicas() == replicas {
			return nil
		}
		return func(ctx context.Context, c Clients) error {
			// A storm changes the Deployment all the time, so this names its UID and not its version.
			d := o.Deployment
			patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"spec":{"replicas":%d}}`, d.UID, replicas)
			_, err := c.Kube.AppsV1().Deployments(d.Namespace).Patch(ctx, d.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "scale")
			if err != nil {
				return failed(fmt.Sprintf("scale Deployment %s to %d", d.Name, replicas), err)
			}
			o.Deployment = d.DeepCopy()
			o.Deployment.Spec.Replicas, o.ScaledAt = &replicas, time.Now()
			return c.pause(ctx, o, replicas)
		}
	}
}

func (o Objects) atZero() bool {
	return o.Deployment != nil && o.Replicas() == 0
}

// Stranded reports whether the Deployment is at zero though neither a hold nor its autoscaler says
// so. An HPA never leaves that state, and nor does an autoscaler that is waiting for a first pod.
func (o Objects) Stranded() bool {
	return o.atZero() && !o.ClassHeld() && o.Autoscaler != nil && !o.Autoscaler.Status.IsInactive()
}

// wake gives a stopped revision its first pod, as an HPA never leaves zero.
func wake(o *Objects) write {
	if !o.atZero() {
		return nil
	}
	return scale(1)(o)
}

// pinHPA keeps an HPA, which ignores the class, from undoing a cap. At zero it rests by itself.
// Knative restores its bounds once the class is back.
func pinHPA(replicas int32) step {
	return func(o *Objects) write {
		hpa := o.HPA
		// Until the class is held, Knative would undo the pin as fast as it was written.
		if hpa == nil || replicas == 0 || !o.ClassHeld() || hpa.Spec.MaxReplicas == replicas && ptr.Deref(hpa.Spec.MinReplicas, 1) == replicas {
			return nil
		}
		return func(ctx context.Context, c Clients) error {
			patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"spec":{"minReplicas":%[2]d,"maxReplicas":%[2]d}}`, hpa.UID, replicas)
			pinned, err := c.Kube.AutoscalingV2().HorizontalPodAutoscalers(hpa.Namespace).Patch(ctx, hpa.Name, types.MergePatchType, patch, metav1.PatchOptions{})
			if err != nil {
				return failed("pin HorizontalPodAutoscaler "+hpa.Name, err)
			}
			o.HPA = pinned
			return nil
		}
	}
}

// deleteDead comes before a stopped revision's first pod, or Serving would read a dead one and report
// its exit code.
func deleteDead(dead func() []ledger.DeadPod) step {
	return func(o *Objects) write {
		if !o.atZero() {
			return nil
		}
		return func(ctx context.Context, c Clients) error {
			for _, pod := range dead() {
				// A pod that cannot be deleted costs a misleading reason, which is no cause to stay stopped.
				if c.DeletePod(ctx, o.Revision.Namespace, pod) != nil {
					break
				}
			}
			return nil
		}
	}
}

// DeletePod deletes a dead pod, and never another of the same name.
func (c Clients) DeletePod(ctx context.Context, namespace string, pod ledger.DeadPod) error {
	err := c.Kube.CoreV1().Pods(namespace).Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID)))
	if err == nil || apierrs.IsNotFound(err) || apierrs.IsConflict(err) {
		return nil
	}
	return failed("delete dead pod "+pod.Name, err)
}
