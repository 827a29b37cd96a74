package cluster

import (
	"context"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/serving/pkg/apis/autoscaling"
)

// MayForce asks for the right that release --force needs and the role edit lacks. It is true if there is no telling.
func (c *Client) MayForce(ctx context.Context, namespace string) bool {
	review, err := c.Kube.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
			Namespace: namespace, Verb: "patch", Group: autoscaling.InternalGroupName, Resource: "podautoscalers",
		}},
	}, metav1.CreateOptions{})
	return err != nil || review.Status.Allowed
}
