package failure

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

func deployment(name string, status corev1.ConditionStatus, reason, message string) *appsv1.Deployment {
	d := &appsv1.Deployment{}
	d.Name = name
	d.Status.Conditions = []appsv1.DeploymentCondition{
		{Type: appsv1.DeploymentProgressing, Status: corev1.ConditionTrue},
		{Type: appsv1.DeploymentReplicaFailure, Status: status, Reason: reason, Message: message, LastTransitionTime: stamp(4)},
	}
	return d
}

func TestRefusalLeavesOutThePodsName(t *testing.T) {
	long := strings.Repeat("x", 52) + "-deployment"
	tests := []struct{ name, message, want string }{
		{"shop", `pods "shop-6d5f-abcde" is forbidden: exceeded quota: team, requested: pods=1, used: pods=2, limited: pods=2`, "exceeded quota: team, requested: pods=1, used: pods=2, limited: pods=2"},
		{"shop", `Pod "shop-6d5f-abcde" is invalid: spec.containers[0].resources: Invalid value.`, "spec.containers[0].resources: Invalid value"},
		{"shop", "admission webhook \"policy\" denied the request:\n\nresource Pod/shop/shop-6d5f-abcde was blocked", `admission webhook "policy" denied the request: resource Pod/shop/POD was blocked`},
		{long, "denied " + long[:58] + "abcde", "denied POD"},
	}
	for _, test := range tests {
		got, ok := InspectDeployment(deployment(test.name, corev1.ConditionTrue, "FailedCreate", test.message))
		want := guard.Tally{Cause: PodCreationRefused, Variant: got.Variant, Count: 1, First: at(4), Last: at(4), Detail: test.want}
		if diff := cmp.Diff(want, got.Tally()); !ok || got.Effect != Blocks || diff != "" {
			t.Errorf("InspectDeployment(%q) = %t (-want +got):\n%s", test.message, ok, diff)
		}
	}
}

func TestNoRefusal(t *testing.T) {
	for _, d := range []*appsv1.Deployment{{}, deployment("a", corev1.ConditionFalse, "", ""), deployment("a", corev1.ConditionTrue, "FailedDelete", "")} {
		if got, ok := InspectDeployment(d); ok {
			t.Errorf("InspectDeployment(%+v) = %+v", d.Status, got)
		}
	}
}
