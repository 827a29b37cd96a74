package main

import (
	"context"
	"fmt"
	"log"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
)

const (
	preflightTimeout = 30 * time.Second
	// A cluster with several API servers takes five seconds to serve a new CRD.
	crdTimeout, crdPollInterval = 10 * time.Second, 200 * time.Millisecond
)

type right struct {
	group, resource, name string
	verbs                 []string
	ownNamespace          bool
	// The guard starts without an optional right. SECURITY.md says what is then lost.
	optional bool
}

// rights are those of config/200-rbac.yaml, as a test checks.
var rights = []right{
	{resource: "pods", verbs: []string{"get", "list", "watch", "patch", "delete"}},
	{resource: "events", verbs: []string{"list", "create", "patch"}, optional: true},
	{resource: "nodes", verbs: []string{"list", "watch"}},
	{resource: "namespaces", verbs: []string{"list", "watch"}},
	{group: "apps", resource: "deployments", verbs: []string{"get", "list", "watch"}},
	{group: "apps", resource: "deployments/scale", verbs: []string{"patch"}},
	{group: "autoscaling", resource: "horizontalpodautoscalers", verbs: []string{"list", "watch"}},
	{group: "serving.knative.dev", resource: "revisions", verbs: []string{"get", "list", "watch", "patch"}},
	{group: "serving.knative.dev", resource: "revisions/status", verbs: []string{"patch"}},
	{group: "serving.knative.dev", resource: "routes", verbs: []string{"list", "watch"}},
	{group: "serving.knative.dev", resource: "configurations/status", verbs: []string{"patch"}, optional: true},
	{group: "networking.internal.knative.dev", resource: "ingresses", verbs: []string{"patch"}, optional: true},
	{group: "autoscaling.internal.knative.dev", resource: "podautoscalers", verbs: []string{"get", "list", "watch", "patch"}},
	{group: "autoscaling.internal.knative.dev", resource: "podautoscalers/status", verbs: []string{"patch"}},
	{group: "keda.sh", resource: "scaledobjects", verbs: []string{"get", "patch"}, optional: true},
	{group: "revisionguard.dev", resource: "revisionhealths", verbs: []string{"get", "list", "watch", "create", "update", "patch", "delete"}},
	{group: "admissionregistration.k8s.io", resource: "mutatingwebhookconfigurations", name: guard.WebhookName, verbs: []string{"list", "watch", "patch"}},
	{resource: "configmaps", verbs: []string{"get", "list", "watch"}, ownNamespace: true},
	{resource: "secrets", name: guard.WebhookName, verbs: []string{"list", "watch", "update"}, ownNamespace: true},
	{group: "coordination.k8s.io", resource: "leases", verbs: []string{"create"}, ownNamespace: true},
	{group: "coordination.k8s.io", resource: "leases", name: guard.LeaseName, verbs: []string{"get", "update"}, ownNamespace: true},
	{group: "coordination.k8s.io", resource: "leases", name: guard.LeaseName, verbs: []string{"delete"}, ownNamespace: true, optional: true},
}

// preflight says what is missing from the cluster. Without it a missing API would show as informers
// that never sync, and a missing right only in the first storm. A check that gets no answer is
// passed over: a struggling API server is when the guard is needed.
func preflight(ctx context.Context, client kubernetes.Interface, namespace string) error {
	ctx, cancel := context.WithTimeout(ctx, preflightTimeout)
	defer cancel()

	for _, api := range []schema.GroupVersion{servingv1.SchemeGroupVersion, autoscalingv1alpha1.SchemeGroupVersion} {
		if _, err := client.Discovery().ServerResourcesForGroupVersion(api.String()); apierrs.IsNotFound(err) {
			return fmt.Errorf("the cluster does not serve %s: install Knative Serving first (https://knative.dev/docs/install/)", api)
		}
	}
	if wait.PollUntilContextTimeout(ctx, crdPollInterval, crdTimeout, true, func(context.Context) (bool, error) {
		_, err := client.Discovery().ServerResourcesForGroupVersion(v1alpha1.Resource.GroupVersion().String())
		return !apierrs.IsNotFound(err), nil
	}) != nil {
		return fmt.Errorf("the cluster lacks the CRD %s: apply config/100-crd.yaml", v1alpha1.Resource.GroupResource())
	}

	var missing []string
	fatal := false
	for _, r := range rights {
		for _, verb := range r.verbs {
			allowed, err := r.allowed(ctx, client, verb, namespace)
			if err != nil {
				log.Print("Cannot check the guard's rights, going on: ", err)
				return nil
			}
			if !allowed {
				missing = append(missing, verb+" "+r.String())
				fatal = fatal || !r.optional
			}
		}
	}
	if len(missing) == 0 {
		return nil
	}
	err := fmt.Errorf("the guard's ServiceAccount may not %s: apply config/200-rbac.yaml again", strings.Join(missing, ", "))
	if fatal {
		return err
	}
	log.Print("Going on with less: ", err)
	return nil
}

func (r right) String() string {
	resource, subresource, _ := strings.Cut(r.resource, "/")
	return strings.TrimSuffix(schema.GroupResource{Group: r.group, Resource: resource}.String()+"/"+subresource, "/")
}

func (r right) allowed(ctx context.Context, client kubernetes.Interface, verb, namespace string) (bool, error) {
	asked := &authorizationv1.ResourceAttributes{Verb: verb, Group: r.group, Name: r.name}
	asked.Resource, asked.Subresource, _ = strings.Cut(r.resource, "/")
	if r.ownNamespace {
		asked.Namespace = namespace
	}
	review, err := client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx,
		&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: asked}}, metav1.CreateOptions{})
	if err != nil {
		return false, err
	}
	return review.Status.Allowed, nil
}
