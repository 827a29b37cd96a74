//go:build e2e

package e2e

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

func mustExitSaying(t *testing.T, g *rig.Guard, phrases ...string) {
	t.Helper()
	g.Launch()
	if code := g.ExitCode(); code != 1 {
		t.Errorf("The exit code is %d, want 1", code)
	}
	mustHaveLogged(t, g, phrases...)
}

func mustHaveLogged(t *testing.T, g *rig.Guard, phrases ...string) {
	t.Helper()
	log := g.Log()
	for line := range strings.Lines(log) {
		if !slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(line, phrase) }) {
			return
		}
	}
	t.Errorf("No line has all of %q. The log ends:\n%s", phrases, log[max(0, len(log)-2000):])
}

func TestKnativeIsMissing(t *testing.T) {
	s := cluster.Serial(t)
	// That is the API server's answer for a group with no definitions.
	s.InterceptAll(func(c rig.Call) rig.Verdict {
		if c.Replica == 1 && strings.Contains(c.Path, "knative.dev/") {
			return rig.Verdict{Status: http.StatusNotFound}
		}
		return rig.Verdict{}
	})
	mustExitSaying(t, s.Guard(1), "serving.knative.dev/v1", "install Knative Serving")
}

// withoutRight takes one of the guard's cluster-wide rights until restore, or the end of the test.
func withoutRight(t *testing.T, s *rig.SerialScenario, right authorizationv1.ResourceAttributes) (restore func()) {
	t.Helper()
	s.AllowDenials()
	ctx, roles := context.WithoutCancel(t.Context()), s.Kube.RbacV1().ClusterRoles()
	role, err := roles.Get(ctx, guard.Component, metav1.GetOptions{})
	s.Must(err)
	role.ResourceVersion = ""
	apply := func(role *rbacv1.ClusterRole, allowed bool) {
		_, err := roles.Update(ctx, role, metav1.UpdateOptions{})
		s.Must(err)
		s.Eventually("the API server goes by the new role", func() bool {
			review, err := s.Kube.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
				Spec: authorizationv1.SubjectAccessReviewSpec{
					User: "system:serviceaccount:" + rig.SystemNamespace + ":" + guard.Component, ResourceAttributes: &right,
				},
			}, metav1.CreateOptions{})
			return err == nil && review.Status.Allowed == allowed
		})
	}
	restore = func() { apply(role, true) }
	t.Cleanup(restore)

	less := role.DeepCopy()
	resource := strings.TrimSuffix(right.Resource+"/"+right.Subresource, "/")
	for i, rule := range less.Rules {
		if slices.Contains(rule.Resources, resource) {
			less.Rules[i].Verbs = slices.DeleteFunc(rule.Verbs, func(verb string) bool { return verb == right.Verb })
		}
	}
	less.Rules = slices.DeleteFunc(less.Rules, func(rule rbacv1.PolicyRule) bool { return len(rule.Verbs) == 0 })
	apply(less, false)
	return restore
}

func TestRightToScaleIsMissing(t *testing.T) {
	s := cluster.Serial(t)
	restore := withoutRight(t, s, authorizationv1.ResourceAttributes{Verb: "patch", Group: "apps", Resource: "deployments", Subresource: "scale"})
	mustExitSaying(t, s.Guard(1), "may not patch deployments.apps/scale", "config/200-rbac.yaml")

	// The leader lost the right while it ran.
	f := newFaultSubject(t, s.Scenario, "app", faultScriptStorm, rig.Setting("max-retries", "0"))
	if message := f.WaitEvent("WriteFailed").Message; !strings.Contains(message, "deployments/scale") || !strings.Contains(message, "config/200-rbac.yaml") {
		t.Errorf("The Event %q does not name the right and the fix", message)
	}
	mustHaveLogged(t, s.Guard(0), s.Namespace, "cannot patch resource", "deployments/scale", "config/200-rbac.yaml")

	restore()
	f.waitHeld()
}

func TestRightToDeletePodsIsMissing(t *testing.T) {
	s := cluster.Serial(t)
	withoutRight(t, s, authorizationv1.ResourceAttributes{Verb: "delete", Resource: "pods"})
	mustExitSaying(t, s.Guard(1), "may not delete pods", "config/200-rbac.yaml")
}
