package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
)

func expiringIn(d time.Duration) map[string]string {
	text, _ := quarantine.Format(&guard.Quarantine{Version: 1, Cause: failure.OutOfCPU, Count: 4, Relapses: 1, StartedAt: start, ExpiresAt: now().Add(d)})
	return map[string]string{guard.QuarantineAnnotation: text}
}

var otherTaint, ourTaint = corev1.Taint{Key: "example.com/other"}, corev1.Taint{Key: guard.QuarantineTaint}

func (w *world) readyNode(name string, annotations map[string]string, taints ...corev1.Taint) {
	w.add(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Annotations: annotations},
		Spec:       corev1.NodeSpec{Taints: taints},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	})
}

func (w *world) nodeEvent(namespace, node string, step quarantine.Step, ago time.Duration, annotations map[string]string) {
	w.pods++
	w.add(&corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprintf("%s.%04x", node, w.pods), Annotations: annotations},
		InvolvedObject: corev1.ObjectReference{Kind: "Node", Name: node, UID: types.UID(node)},
		Reason:         string(step), LastTimestamp: metav1.NewTime(now().Add(-ago)),
	})
}

func (w *world) mustHaveOnly(name string, taints ...corev1.Taint) {
	w.t.Helper()
	object, err := w.kube.Tracker().Get(corev1.SchemeGroupVersion.WithResource("nodes"), "", name)
	w.must(err)
	if node := object.(*corev1.Node); len(node.Annotations) > 0 || fmt.Sprint(node.Spec.Taints) != fmt.Sprint(taints) {
		w.t.Errorf("%s has %v and %v, want only %v", name, node.Annotations, node.Spec.Taints, taints)
	}
}

func TestNodesAndWhyShowEachStateOfQuarantine(t *testing.T) {
	w := newWorld(t)
	w.revision("app-1", held(guard.StateStopped))
	w.readyNode("node-7", expiringIn(time.Minute), ourTaint)
	w.readyNode("late", expiringIn(-time.Minute), ourTaint)
	w.readyNode("bare", nil, ourTaint)
	for _, name := range []string{"would", "spared", "last", "past", "ended", "stale", "forged"} {
		w.readyNode(name, nil)
	}
	current := expiringIn(time.Minute)
	w.nodeEvent("default", "would", quarantine.WouldQuarantine, 0, current)
	w.nodeEvent("default", "would", "WriteFailed", 0, nil)
	w.nodeEvent("default", "spared", quarantine.OverBudget, time.Minute, current)
	w.nodeEvent("default", "last", quarantine.LastFit, time.Minute, current)
	w.nodeEvent("default", "past", quarantine.WouldQuarantine, 0, expiringIn(0))
	w.nodeEvent("default", "ended", quarantine.WouldQuarantine, 0, current)
	w.nodeEvent("default", "ended", quarantine.WouldLift, 0, nil)
	w.nodeEvent("default", "stale", quarantine.OverBudget, quarantine.EvidenceLife, current)
	w.nodeEvent(ns, "forged", quarantine.WouldQuarantine, 0, current)

	times := view.Moment(start, now()) + " " + view.Moment(now().Add(time.Minute), now())
	w.run("nodes").ok("node-7 quarantined "+times+" 4 1 OutOfCPU", "would dry-run "+times, "late overdue", "bare overdue", "spared over-budget", "last last-fit",
		"may not be the cause", "release --force --node bare", "!past", "!ended", "!stale", "!forged", "!kubectl cordon", "Not shown: 4 Ready nodes")
	w.run("nodes", "-o", "json").ok(`"state": "quarantined"`, `"expiresAt": "`+now().Add(time.Minute).Format(time.RFC3339))
	w.run("why", "app").ok("Node: node-7 was taken out until "+view.Moment(now().Add(time.Minute), now()), "!overdue")
	w.forbid("get", "nodes")
	w.run("why", "app").ok("!Node:", "!warning")
}

func TestNodesAdvisesNoCordonThatLeavesThePodsNoNode(t *testing.T) {
	w := newWorld(t)
	w.revision("app-1", held(guard.StateStopped))
	w.readyNode("node-7", nil, otherTaint)
	w.readyNode("control-plane", nil, corev1.Taint{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule})
	w.run("nodes").ok("node-7 is the only node to blame", "!kubectl cordon")
	w.readyNode("without-a-gpu", nil, otherTaint)
	w.run("nodes").ok("kubectl cordon node-7")
	w.nodeEvent("default", "node-7", quarantine.LastFit, time.Minute, expiringIn(time.Minute))
	w.run("nodes").ok("it is the last node that fits", "!kubectl cordon")
}

// failedAgain adds a failure since the last retry to a held revision's record.
func failedAgain(cause guard.Cause, node string) func(*hold.Objects) {
	return func(o *hold.Objects) {
		held(guard.StateStopped)(o)
		record, _ := guard.ParseRecord(o.Autoscaler.Annotations[guard.HoldAnnotation], o.Revision.UID)
		at := start.Add(3 * time.Minute)
		record.RetriedAt, record.Causes = at.Add(-time.Second), append(record.Causes, guard.Tally{Cause: cause, Node: node, Count: 1, First: at, Last: at})
		text, _ := json.Marshal(record)
		o.Autoscaler.Annotations[guard.HoldAnnotation] = string(text)
	}
}

func TestReleaseOfANodeTakesOnlyWhatIsHeldBecauseOfIt(t *testing.T) {
	w := newWorld(t)
	w.readyNode("node-7", expiringIn(time.Minute), otherTaint, ourTaint)
	w.readyNode("node-8", expiringIn(time.Minute), ourTaint)
	w.revision("victim-1", held(guard.StateStopped))
	w.revision("elsewhere-1", failedAgain(failure.OutOfCPU, "node-8"))
	w.revision("crashing-1", failedAgain(failure.OOMKilled, "node-7"))
	w.stopController()

	w.run("release", "--node", "node-7", "--all").fails("--node picks the revisions itself")
	w.run("release", "--node", "node/").fails("is not the name of a node")
	w.run("release", "--node", "pod/7").fails("is not the name of a node")
	w.run("release", "--node", "node-9").fails(`no node named "node-9"`)
	before := len(w.writes())
	if w.run("release", "--node", "node-7").fails("add --force"); len(w.writes()) > before {
		t.Errorf("It wrote to %v", w.writes())
	}

	w.forbid("get", "nodes")
	conflicts := 0
	w.kube.PrependReactor("patch", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) {
		conflicts++
		return conflicts == 1, nil, apierrs.NewConflict(corev1.Resource("nodes"), "", errors.New("changed"))
	})
	w.run("release", "--node", "node/node-7", "--force").ok("node-7 was quarantined, and its taint is lifted", "victim-1 was stopped, and is released",
		"!elsewhere", "!crashing", "!node-8")
	w.mustHaveOnly("node-7", otherTaint)
	w.run("release", "--node", "node-7").ok("node-7 is not quarantined", "no revision to release")

	w.forbid("patch", "nodes")
	w.run("release", "--node", "node-8", "--force").fails("node-8 may still be quarantined: you may not patch Node", "elsewhere-1 was stopped", "could not release 1 node")
}

func TestOnlyAForcedReleaseOfEverythingLiftsEveryTaint(t *testing.T) {
	w := newWorld(t)
	w.readyNode("tainted", expiringIn(time.Minute), ourTaint, otherTaint)
	w.readyNode("remembered", expiringIn(-time.Minute))
	w.readyNode("fine", nil, otherTaint)
	w.run("release", "--all", "-A").ok("!Node")
	w.run("release", "--all", "--force").ok("!Node")
	w.run("release", "--all", "-A", "--force").ok("tainted was quarantined", "remembered was not quarantined", "!fine")
	w.mustHaveOnly("tainted", otherTaint)
	w.mustHaveOnly("remembered")
	w.forbid("list", "nodes")
	w.run("release", "--all", "-A", "--force").ok("may not list Nodes, so no quarantine is lifted")
}
