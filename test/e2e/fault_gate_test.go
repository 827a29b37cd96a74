//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	outages "revisionguard.dev/revision-guard/test/internal/outage"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

func TestNoPodStaysGatedAfterAHold(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(faultSubject){
		"release":  func(f faultSubject) { f.Release() },
		"dry-run":  func(f faultSubject) { setForNamespace(f.s, "mode=dry-run") },
		"disabled": func(f faultSubject) { setForNamespace(f.s, "mode=disabled") },
	} {
		t.Run(name, func(t *testing.T) {
			f := newCappedSubject(t, cluster.Parallel(t), "app", noRetry)
			f.waitHeld()
			waiting := f.GatedPods()[0]
			f.service.Heal()
			end(f)
			if !slices.Contains(podUIDs(f.WaitReadyPods(2)), waiting.UID) {
				t.Errorf("Pod %s was not let through", waiting.Name)
			}
			f.WaitState(rig.NotHeld)
		})
	}
}

func TestNoPodStaysGatedOnceTheGuardIsBack(t *testing.T) {
	s := cluster.Serial(t)
	allowRetries := withholdRetries(s.Scenario)
	patient, hurried := newCappedSubject(t, s.Scenario, "patient", quickRetries()...), newCappedSubject(t, s.Scenario, "hurried", quickRetries()...)
	patient.waitHeld()
	hurried.waitHeld()

	s.Guard(0).Kill()
	s.Heal()
	allowRetries()
	// With the guard gone, deleting a pod that waits gives a plain one.
	s.Kubectl("delete", "pod", hurried.GatedPods()[0].Name)
	hurried.WaitReadyPods(2)
	if len(patient.GatedPods()) != 1 {
		t.Fatal("A gate has opened with no guard")
	}

	s.Guard(0).Restart()
	patient.WaitReadyPods(2)
	patient.waitFree()
	hurried.WaitState(rig.NotHeld)
}

func TestStormsWhileTheGuardsWebhookIsUnreachable(t *testing.T) {
	s := cluster.Serial(t)
	s.RouteWebhook(rig.Unreachable)
	waitTold(s, s.Guard(0), guard.WebhookUnreachable)
	stopped := newFaultSubject(t, s.Scenario, "stopped", faultScriptStorm, noRetry)
	working := newCappedSubject(t, s.Scenario, "working", noRetry)

	stopped.waitHeld()
	working.WaitEvent("StormContinues")
	waitFailing(s.Scenario, working.Revision, "OutOfCPU", "The storm goes on", "cannot reach the guard's webhook")
	stopped.StaysAtZero(time.Second)
	if history := working.History(); working.State() != rig.NotHeld || len(history.ReadyPodsDeleted) > 0 {
		t.Errorf("The revision that has a Ready pod is %q, with the history %+v", working.State(), history)
	}

	s.RouteWebhook(rig.ToReadyReplicas)
	working.waitHeld()
}

// The standby answers the API server, and knows of no failure and no release after it was cut off.
func TestTheReplicasDisagree(t *testing.T) {
	s := cluster.Serial(t)
	s.Guard(1).Start()
	s.RouteWebhook(rig.ToReplica(1))
	s.WaitWebhook()
	released := newFaultSubject(t, s.Scenario, "released", faultScriptStorm, noRetry)
	released.waitHeld()
	released.StaysAtZero(time.Second)
	blindGuard(t, s, 1, "pods", "revisionhealths")

	began := time.Now()
	released.mustHaveAWayOut()
	if !slices.ContainsFunc(released.writes(began), func(c rig.Call) bool { return c.Resource == "pods" && c.Method == http.MethodPatch }) {
		t.Error("The leader opened no gate, so the standby had closed none")
	}

	unseen := newFaultSubject(t, s.Scenario, "unseen", faultScriptStorm, noRetry)
	mustDeploy(s, "healthy")
	unseen.waitHeld()
}

func requiredTerms(pod corev1.Pod) []corev1.NodeSelectorTerm {
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		return affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	}
	return nil
}

// Knative lets no template have a gate, so a ReplicaSet of the test's makes pods as Kueue would leave them.
func TestAPodKeepsItsOwnAffinityAndAnothersGate(t *testing.T) {
	s := cluster.Parallel(t)
	bad := s.AddEmptiestNode()
	bad.Play(rig.OutOfCPU())
	rev := established(s.Service("app"), 1, noRetry)
	s.Apply(fmt.Sprintf(`
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: queued, labels: {app: queued}}
spec:
  selector: {matchLabels: {app: queued}}
  template:
    metadata:
      labels: {app: queued, serving.knative.dev/revision: %s, serving.knative.dev/revisionUID: %s}
    spec:
      containers: [{name: app, image: dev.local/app}]
      schedulingGates: [{name: kueue.x-k8s.io/admission}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]`, rev.Name, rev.Get().UID))

	theirs, ours := corev1.PodSchedulingGate{Name: "kueue.x-k8s.io/admission"}, corev1.PodSchedulingGate{Name: guard.SchedulingGate}
	own := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpExists}}}
	steered := own
	steered.MatchFields = []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpNotIn, Values: []string{bad.Name}}}
	waitQueued := func(what string, count int, term corev1.NodeSelectorTerm, gates ...corev1.PodSchedulingGate) {
		t.Helper()
		s.Eventually(what, func() bool {
			return count == len(slices.DeleteFunc(rev.GatedPods(), func(pod corev1.Pod) bool {
				return !slices.Equal(pod.Spec.SchedulingGates, gates) || !cmp.Equal(requiredTerms(pod), []corev1.NodeSelectorTerm{term})
			}))
		})
	}
	waitQueued("the pod is steered within its own affinity", 1, steered, theirs)

	s.Play(rig.OutOfCPU())
	outages.ScaleUp(rev, 2).WaitState(guard.StateCapped)
	s.Kubectl("scale", "replicaset", "queued", "--replicas=2")
	waitQueued("the next has both gates", 1, own, theirs, ours)

	s.Heal()
	rev.Release()
	waitQueued("both are as their owner made them", 2, own, theirs)
	s.Kubectl("delete", "replicaset", "queued")
}
