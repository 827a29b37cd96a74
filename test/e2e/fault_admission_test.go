//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/serving/pkg/apis/autoscaling"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

const policyMessage = "ask the platform team first"

// denyingPolicy takes a namespace, which also names it, a rule, what that allows, and a message. It
// refuses every LimitRange too, which shows when it is in force.
const denyingPolicy = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: %[1]s}
    resourceRules:
    - {apiGroups: ["*"], apiVersions: ["*"], %[2]s}
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [limitranges]}
  validations:
  - expression: "request.resource.resource != 'limitranges' && (%[3]s)"
    message: %[4]s
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`

func enforcePolicy(t *testing.T, s *rig.Scenario, rule, allowed string) (remove func()) {
	t.Helper()
	s.Apply(fmt.Sprintf(denyingPolicy, s.Namespace, rule, allowed, policyMessage))
	remove = func() {
		s.Kubectl("delete", "--ignore-not-found", "validatingadmissionpolicybinding,validatingadmissionpolicy", s.Namespace)
	}
	t.Cleanup(remove)
	s.Eventually("the policy is in force", func() bool {
		_, err := s.Kube.CoreV1().LimitRanges(s.Namespace).Create(t.Context(),
			&corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Name: "probe"}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil && strings.Contains(err.Error(), policyMessage)
	})
	return remove
}

// The API server answers a policy's denial with 422, as it does a patch that rests on a stale object.
func TestAdmissionPolicyDeniesTheHeldClass(t *testing.T) {
	s := cluster.Parallel(t)
	removePolicy := enforcePolicy(t, s, "operations: [UPDATE], resources: [podautoscalers]",
		fmt.Sprintf("!object.metadata.annotations['%s'].endsWith('%s')", autoscaling.ClassAnnotationKey, guard.HeldClassSuffix))
	released := newFaultSubject(t, s, "released", faultScriptStorm, noRetry)
	stopped := newFaultSubject(t, s, "stopped", faultScriptStorm, noRetry)

	for _, f := range []faultSubject{released, stopped} {
		s.Eventually("an Event of "+f.Name+" has the policy's message", func() bool {
			return slices.ContainsFunc(f.Events(), func(e corev1.Event) bool {
				return e.Reason == "WriteFailed" && strings.Contains(e.Message, policyMessage)
			})
		})
		waitFailing(s, f.Revision, "OutOfCPU", "The scale cannot be written yet")
		f.waitGated()
	}
	released.mustHaveAWayOut()

	removePolicy()
	stopped.waitHeld()
	stopped.StaysAtZero(time.Second)
}

func TestAdmissionPolicyRefusesTheGuardsChangesToPods(t *testing.T) {
	t.Parallel()
	const creates = "operations: [CREATE], resources: [pods]"
	for name, tc := range map[string]struct {
		rule, allowed string
		steerable     bool
	}{
		"the patch":   {rule: "operations: [UPDATE], resources: [pods]", allowed: "request.userInfo.username != '" + rig.GuardUser + "'"},
		"a gate":      {rule: creates, allowed: "!has(object.spec.schedulingGates)"},
		"an affinity": {rule: creates, allowed: "!has(object.spec.affinity) || !has(object.spec.affinity.nodeAffinity)", steerable: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := cluster.Parallel(t)
			enforcePolicy(t, s, tc.rule, tc.allowed)
			f := newCappedSubject(t, s, "app", quickRetries(func(service *servingv1.Service) {
				if tc.steerable {
					service.Spec.Template.Spec.NodeSelector = nil
				}
			})...)

			if event := f.WaitEvent("PacingRefused"); event.Type != corev1.EventTypeWarning || !strings.Contains(event.Message, "admission policies") {
				t.Errorf("The Event is %s: %s", event.Type, event.Message)
			}
			waitFailing(s, f.Revision, "OutOfCPU", "The storm goes on", "neither gated nor steered")
			s.Eventually("no pod is gated", func() bool { return len(f.GatedPods()) == 0 })
			bound := f.PodsBound()
			s.Eventually("its pods reach a node as on stock Knative", func() bool {
				for _, pod := range f.Pods() {
					if pod.DeletionTimestamp == nil && len(pod.Spec.SchedulingGates) > 0 || requiredTerms(pod) != nil {
						t.Fatalf("Pod %s has the gates %v and the affinity %v", pod.Name, pod.Spec.SchedulingGates, pod.Spec.Affinity)
					}
				}
				return f.PodsBound() > bound+5
			})

			f.service.Heal()
			f.WaitReadyPods(2)
			f.waitFree()
			if deleted := f.History().ReadyPodsDeleted; len(deleted) > 0 {
				t.Errorf("Ready pods were deleted: %v", deleted)
			}
		})
	}
}
