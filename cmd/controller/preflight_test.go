package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/yaml"
)

func TestPreflightChecksTheRightsThatAreInstalled(t *testing.T) {
	manifest, err := os.ReadFile("../../config/200-rbac.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var installed, checked []string
	for document := range strings.SplitSeq(string(manifest), "\n---\n") {
		var role rbacv1.Role
		if err := yaml.Unmarshal([]byte(document), &role); err != nil {
			t.Fatal(err)
		}
		for _, rule := range role.Rules {
			for _, verb := range rule.Verbs {
				installed = append(installed, fmt.Sprintln(role.Kind == "Role", strings.Join(slices.Concat(rule.APIGroups, rule.Resources), " "), verb, strings.Join(rule.ResourceNames, " ")))
			}
		}
	}
	for _, r := range rights {
		for _, verb := range r.verbs {
			checked = append(checked, fmt.Sprintln(r.ownNamespace, r.group, r.resource, verb, r.name))
		}
	}
	if diff := cmp.Diff(installed, checked); diff != "" {
		t.Errorf("(-installed +checked):\n%s", diff)
	}
}

func TestPreflight(t *testing.T) {
	for name, tc := range map[string]struct {
		noKnative bool
		noCRD     bool
		denied    string
		reviewErr error
		want      string
	}{
		"all is there":               {},
		"Knative is missing":         {noKnative: true, want: "does not serve serving.knative.dev/v1: install Knative Serving"},
		"the CRD is missing":         {noCRD: true, want: "lacks the CRD revisionhealths.revisionguard.dev: apply config/100-crd.yaml"},
		"pods may not be changed":    {denied: "pods/", want: "patch pods, delete pods"},
		"a needed right is missing":  {denied: "deployments/scale", want: "may not patch deployments.apps/scale: apply config/200-rbac.yaml"},
		"an optional one is missing": {denied: "events/"},
		"the check gets no answer":   {denied: "pods/", reviewErr: errors.New("busy")},
	} {
		t.Run(name, func(t *testing.T) {
			client := fake.NewClientset()
			if !tc.noKnative {
				client.Resources = []*metav1.APIResourceList{{GroupVersion: "serving.knative.dev/v1"}, {GroupVersion: "autoscaling.internal.knative.dev/v1alpha1"}}
			}
			if !tc.noCRD {
				client.Resources = append(client.Resources, &metav1.APIResourceList{GroupVersion: "revisionguard.dev/v1alpha1"})
			}
			client.PrependReactor("create", "selfsubjectaccessreviews", func(a clienttesting.Action) (bool, runtime.Object, error) {
				review := a.(clienttesting.CreateAction).GetObject().(*authorizationv1.SelfSubjectAccessReview)
				asked := review.Spec.ResourceAttributes
				review.Status.Allowed = asked.Resource+"/"+asked.Subresource != tc.denied
				return true, review, tc.reviewErr
			})
			var err error
			synctest.Test(t, func(t *testing.T) { err = preflight(t.Context(), client, "knative-serving") })
			if (err != nil) != (tc.want != "") || err != nil && !strings.Contains(err.Error(), tc.want) {
				t.Errorf("got %v, want %q", err, tc.want)
			}
		})
	}
}
