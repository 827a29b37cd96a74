//go:build e2e

package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/apis"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

// noRetry keeps a hold in place for as long as any test lasts, and still plans a retry.
var noRetry = rig.Setting("retry-delay", "9m")

// withholdRetries keeps every retry back until allow is called, so that no retry-delay has to outlast
// a loaded machine. A revision with no retry-delay of its own takes a long one from the namespace.
// For the others, and after news of a node, the write that begins the retry is refused.
func withholdRetries(s *rig.Scenario) (allow func()) {
	const delay = guard.AnnotationPrefix + "retry-delay"
	s.Kubectl("annotate", "namespace", s.Namespace, delay+"=9m")
	s.Intercept(func(c rig.Call) rig.Verdict {
		if storesHold(c) && strings.Contains(string(c.Body), `"state":"retrying"`) {
			return rig.Verdict{Status: http.StatusServiceUnavailable}
		}
		return rig.Verdict{}
	})
	return func() {
		s.Intercept(nil)
		s.Kubectl("annotate", "namespace", s.Namespace, delay+"-")
	}
}

// storesHold reports whether a call writes a RevisionHealth that has a hold.
func storesHold(c rig.Call) bool {
	return c.Resource == v1alpha1.Resource.Resource && strings.Contains(string(c.Body), `"hold":{`)
}

// waitStopped waits for the whole of a stop, and returns the message that a user sees.
func waitStopped(rev *rig.Revision, cause string) string {
	rev.WaitState(guard.StateStopped)
	rev.WaitReplicas(0)
	return rev.WaitCondition(apis.ConditionReady, corev1.ConditionFalse, cause).Message
}

// waitFailing waits until PodsHealthy has a reason and a message with all these parts.
func waitFailing(s *rig.Scenario, rev *rig.Revision, cause string, parts ...string) {
	s.Eventually(rev.Name+" reports "+cause+" with "+strings.Join(parts, " and "), func() bool {
		c := rev.Condition(guard.ConditionPodsHealthy)
		return c.IsFalse() && c.Reason == cause && c.Severity == apis.ConditionSeverityWarning && containsAll(c.Message, parts...)
	})
}

func waitRecovered(rev *rig.Revision) {
	rev.WaitState(rig.NotHeld)
	rev.WaitCondition(guard.ConditionPodsHealthy, corev1.ConditionTrue, "")
	rev.WaitReady()
}

func containsAll(text string, parts ...string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}

func podUIDs(pods []corev1.Pod) (uids []types.UID) {
	for _, pod := range pods {
		uids = append(uids, pod.UID)
	}
	slices.Sort(uids)
	return uids
}

// mustOnlyHaveReported fails the test if the guard has done more than report and prune.
func mustOnlyHaveReported(t *testing.T, s *rig.Scenario, revisions ...*rig.Revision) {
	t.Helper()
	var live []string
	for _, rev := range revisions {
		live = append(live, rev.History().LivePodsDeleted...)
	}
	for _, call := range s.GuardWrites() {
		pruned := call.Resource == "pods" && call.Method == http.MethodDelete && !slices.Contains(live, call.Name)
		marked := strings.Contains(string(call.Body), `"Scaled to zero`)
		if marked || storesHold(call) || !call.IsReport() && !pruned {
			t.Errorf("The guard did more than report: %s", call)
		}
	}
}

// established deploys a revision and waits until it serves at its least scale.
func established(service *rig.Service, replicas int, options ...rig.Option) *rig.Revision {
	rev := service.Deploy(append(options, rig.MinScale(replicas))...)
	rev.WaitReady()
	rev.WaitReadyPods(replicas)
	return rev
}

// outage evicts a revision's pods, and rejects those that follow.
func outage(rev *rig.Revision) {
	rev.WaitActive()
	rev.Play(rig.OutOfCPU())
	rev.Strike(rig.EvictForPressure())
}
