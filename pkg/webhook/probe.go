package webhook

import (
	"context"

	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admission/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

const probeName = guard.WebhookName + "-probe"

// probeAnswer marks a probe. The API server ignores a webhook that fails, so only a change shows an answer.
var probeAnswer = []jsonpatch.Operation{jsonpatch.NewOperation("add", "/spec", coordinationv1.LeaseSpec{HolderIdentity: ptr.To(guard.WebhookName)})}

// probe reports whether the API server reaches the webhook. It creates a Lease in a dry run, which
// takes the same way as a pod, stores nothing and needs no further right.
func probe(ctx context.Context, leases coordinationclient.LeaseInterface) (bool, error) {
	lease, err := leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name: probeName, Labels: map[string]string{serving.RevisionUID: probeName},
	}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return false, err
	}
	return ptr.Deref(lease.Spec.HolderIdentity, "") == guard.WebhookName, nil
}

func isProbe(request *admissionv1.AdmissionRequest) bool {
	return request.Kind.Kind == "Lease" && request.Name == probeName && ptr.Deref(request.DryRun, false)
}
