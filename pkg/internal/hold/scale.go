package hold

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func scale(replicas int32) step {
	return func(o *Objects) write {
		if o.Deployment == nil || o.Replicas() == replicas {
			return nil
		}
		return func(ctx context.Context, c Clients) error {
			if replicas == 0 && o.Serves != nil && o.Serves() {
				return fmt.Errorf("%w: a pod has turned Ready", ErrStale)
			}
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
