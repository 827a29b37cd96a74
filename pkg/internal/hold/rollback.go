package hold

import (
	"context"
	"encoding/json"
	"fmt"

	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/networking/pkg/apis/networking"
)

// moveTraffic names an older revision as the Configuration's latest ready one. No spec changes, so
// GitOps has nothing to undo. Serving moves forward again to the newest revision that is Ready, so
// this one must be marked failed first.
func moveTraffic(to string) step {
	return func(o *Objects) write {
		if !o.containerHealthy().IsFalse() || !o.atZero() || !o.hasSibling(to) {
			return nil
		}
		return func(ctx context.Context, c Clients) error {
			const path = "/status/latestReadyRevisionName"
			err := c.patchConfiguration(ctx, o, operation{"test", path, &o.Revision.Name}, operation{"replace", path, &to})
			if failedTest(err) {
				// Either an earlier patch has landed, or a newer revision has taken over and its rollout goes on.
				if err = c.patchConfiguration(ctx, o, operation{"test", path, &to}); failedTest(err) {
					return nil
				}
			}
			if err != nil {
				return failed("roll back Configuration "+o.configuration(), err)
			}
			return c.endRollouts(ctx, o)
		}
	}
}

func (c Clients) patchConfiguration(ctx context.Context, o *Objects, changes ...operation) error {
	patch, err := json.Marshal(changes)
	if err == nil {
		_, err = c.Serving.ServingV1().Configurations(o.Revision.Namespace).Patch(ctx, o.configuration(), types.JSONPatchType, patch, metav1.PatchOptions{}, "status")
	}
	return err
}

// endRollouts moves all of the traffic at once. Under rollout-duration, Serving would begin with 1%.
func (c Clients) endRollouts(ctx context.Context, o *Objects) error {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:null}}}`, networking.RolloutAnnotationKey)
	for _, route := range o.followers() {
		// A Route's Ingress has its name.
		_, err := c.Networking.NetworkingV1alpha1().Ingresses(route.Namespace).Patch(ctx, route.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		if err != nil && !apierrs.IsNotFound(err) {
			return failed("end the rollout of Ingress "+route.Name, err)
		}
	}
	return nil
}
