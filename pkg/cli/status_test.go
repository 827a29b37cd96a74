package cli

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
)

func TestStatusListsOnlyTrouble(t *testing.T) {
	w := newWorld(t)
	w.revision("fine-1")
	w.revision("stopped-1", held(guard.StateStopped))
	w.revision("capped-1", held(guard.StateCapped))
	w.revision("retrying-1", held(guard.StateRetrying))
	w.revision("failing-1")
	w.pod("failing-1", 0, "node-1", rejected)
	w.revision("pruned-1", reported(corev1.ConditionFalse, "OutOfPods", "3 pods"))
	w.revision("released-1", publishes(v1alpha1.Status{Verdict: v1alpha1.Verdict{State: guard.StateHealthy}}))
	w.pod("released-1", 0, "node-1", rejected)
	w.revision("old-1")
	w.pod("old-1", -time.Hour, "node-1", rejected)

	w.run("status").ok("stopped-1 stopped OutOfCPU node 40 8/min 0/0 2 ", "(in 55m", "capped-1 capped OutOfCPU node 40 8/min 0/2", "retrying-1 retrying", "under way",
		"failing-1 failing OutOfCPU node 1 0.2/min 0/1 - -", "pruned-1 failing OutOfPods", "!fine-1", "!released-1", "!old-1", "!NAMESPACE", "!DRY RUN", "!warning")
	w.run("status", "-A").ok("NAMESPACE", "demo capped-1")
	w.run("status", "-o", "yaml").ok("controller: running", "failures: 40", "failuresPerMinute: 8", "retryAt: \""+start.Add(time.Hour).Format(time.RFC3339))
	if writes := w.writes(); len(writes) > 0 {
		t.Errorf("It wrote to %v", writes)
	}
}

func TestStatusWarnsOfAGuardThatStopsNothing(t *testing.T) {
	w := newWorld(t)
	w.run("status").ok("Nothing is failing", "!warning")
	w.run("status", "-o", "json").ok(`"items": []`)

	w.add(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: system, Name: guard.ConfigName}, Data: map[string]string{"mode": "dry-run", "max-failure": "2"}})
	w.run("status").ok("mode in namespace demo is dry-run", `unknown key "max-failure"`)

	leases := w.kube.CoordinationV1().Leases(system)
	lease, err := leases.Get(t.Context(), guard.LeaseName, metav1.GetOptions{})
	w.must(err)
	lease.Spec.RenewTime.Time = start.Add(-time.Hour)
	_, err = leases.Update(t.Context(), lease, metav1.UpdateOptions{})
	w.must(err)
	w.run("status").ok("no Revision Guard controller is running (its Lease was last renewed at")
	w.stopController()
	w.run("status", "-o", "json").ok(`"controller": "not-running"`, "it has no Lease")
}

func TestStatusReadsHoldsFromConditionsWhereItMayReadNothingElse(t *testing.T) {
	w := newWorld(t)
	for _, state := range []guard.State{guard.StateStopped, guard.StateCapped, guard.StateRetrying} {
		w.revision(string(state)+"-1", held(state))
	}
	w.forbid("*", "revisionhealths", "podautoscalers", "deployments", "pods", "leases", "configmaps", "events", "nodes")
	w.run("status").ok("stopped-1 stopped OutOfCPU", "capped-1 capped OutOfCPU", "retrying-1 retrying OutOfCPU", "0/?",
		"may not list PodAutoscalers", "may not list pods", "may not list Deployments", "may not read the guard's Lease", "may not read ConfigMap")
	w.run("why", "capped").ok("What: Capped at 2 replicas: node-7 rejected 40 pods", "Fix: The scheduler", "value is unknown mode, ")
	w.forbid("*", "revisions")
	w.run("status").fails("you may not list revisions in namespace demo")
}

func TestNodesSumsRevisionsAndDatesACordon(t *testing.T) {
	w := newWorld(t)
	ready := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue}
	node := func(name string, spec corev1.NodeSpec, conditions ...corev1.NodeCondition) {
		w.add(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec, Status: corev1.NodeStatus{Conditions: conditions}})
	}
	node("node-7", corev1.NodeSpec{}, ready, corev1.NodeCondition{Type: corev1.NodeDiskPressure, Status: corev1.ConditionTrue})
	node("drained", corev1.NodeSpec{Unschedulable: true, Taints: []corev1.Taint{{Key: corev1.TaintNodeUnschedulable, TimeAdded: &metav1.Time{Time: start.Add(-9 * time.Hour)}}}}, ready)
	node("down", corev1.NodeSpec{})
	node("good", corev1.NodeSpec{}, ready)
	w.run("nodes").ok("No revision in namespace demo has failures on a node")

	w.revision("a-1", held(guard.StateStopped))
	w.revision("b-1")
	w.pod("b-1", 0, "node-7", rejected)
	w.run("nodes").ok("node-7 Ready,DiskPressure no 0 41 2", "41 OutOfCPU", "drained Ready for 9h", "down NotReady", "!good",
		"node-7 is the only node to blame", "kubectl cordon node-7", "Not shown: 1 Ready node")

	w.pod("b-1", 0, "deleted", rejected)
	w.run("nodes").ok("deleted Gone", "It is not one node: 2 nodes")
	w.forbid("list", "nodes")
	w.run("nodes").ok("node-7 - - 0 41 2", "may not list Nodes", "!Gone")
}
