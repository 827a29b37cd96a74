package cli

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

// stored gives a revision a history that was written at a time after start.
func stored(at time.Duration, failures []guard.Tally, actions ...guard.Action) func(*hold.Objects) {
	return func(o *hold.Objects) {
		text, _ := json.Marshal(guard.History{Version: 1, RevisionUID: o.Revision.Name, CountedUntil: start.Add(at), Failures: failures, Actions: actions})
		o.Autoscaler.Annotations[guard.HistoryAnnotation] = string(text)
	}
}

func bout(cause guard.Cause, node string, count int32, first, last time.Duration) guard.Tally {
	return guard.Tally{Cause: cause, Node: node, Count: count, First: start.Add(first), Last: start.Add(last)}
}

func did(reason string, at time.Duration) guard.Action {
	return guard.Action{Reason: reason, Count: 1, Time: start.Add(at), Detail: "as stored"}
}

var overnight = stored(-2*time.Hour, []guard.Tally{
	bout(failure.OOMKilled, "node-1", 9, -20*time.Hour, -19*time.Hour),
	bout(failure.OutOfCPU, "node-7", 30, -9*time.Hour, -9*time.Hour+time.Minute),
	bout(failure.OutOfCPU, "node-7", 10, -8*time.Hour, -7*time.Hour),
	bout(failure.CrashLoop, "node-1", 2, -3*time.Hour, -3*time.Hour),
}, did("Capped", -20*time.Hour), did("Stopped", -9*time.Hour), did("Recovered", -7*time.Hour))

func (w *world) history(args ...string) (r view.History) {
	w.t.Helper()
	w.must(json.Unmarshal([]byte(w.run(append([]string{"history", "-o", "json"}, args...)...).ok().stdout), &r))
	return r
}

func TestHistoryTellsOfWhatHasRecovered(t *testing.T) {
	w := newWorld(t)
	w.revision("fine-1")
	w.run("history").ok("Nothing has failed in the last 12h among 1 revision in namespace demo")
	w.run("history", "-o", "json").ok(`"items": []`)

	w.revision("app-1", overnight)
	t.Log("\n" + w.run("history").ok("app-1 in namespace demo had 42 failures in the last 12h, and is now healthy", "█", "guard ^ ^",
		"By node: 40 on node-7, 2 on node-1", "40 OutOfCPU node-7", "Stopped as stored", "!Capped", "!OOMKilled", "!fine-1").stdout)
	w.run("history", "app", "--since", "4h").ok("had 2 failures", "!OutOfCPU", "!What the guard did")
	w.run("history", "app-1", "--since", "7d").ok("had 51 failures in the last 24h", "Capped", "keeps 24h of history")

	got := w.history("-A").Items
	if len(got) != 1 || got[0].Name != "app-1" || got[0].Namespace != ns || got[0].Service != "app" || got[0].Failures != 42 || len(got[0].Timeline) != 3 || len(got[0].Actions) != 2 {
		t.Errorf("Got %+v", got)
	}

	for i := range int32(4) {
		w.revision(fmt.Sprint("more-", i), stored(0, []guard.Tally{bout(failure.CrashLoop, "", 10+i, -time.Hour, 0)}))
	}
	t.Log("\n" + w.run("history", "-A").ok("demo more-0 healthy CrashLoop unknown 10 ···", "Revision more-2", "!Revision more-1", "history more-1 -n demo --since 12h").stdout)
	w.run("history", "more").ok("Revision more-0", "!app-1")
}

func TestHistoryWithNoControllerCountsEachFailureOnce(t *testing.T) {
	w := newWorld(t)
	w.stopController()
	w.revision("level-1", held(guard.StateStopped))
	w.revision("disabled-1", held(guard.StateStopped), annotated(guard.AnnotationPrefix+"mode", "disabled"))
	w.revision("later-1", func(o *hold.Objects) { o.Autoscaler.Annotations[guard.HistoryAnnotation] = `{"version":99}` })
	for _, name := range []string{"level-1", "disabled-1"} {
		for _, at := range []time.Duration{time.Second, 59 * time.Second, 2 * time.Minute} {
			w.pod(name, at, "node-7", rejected)
		}
		if got := w.history(name).Items[0]; got.Failures != 41 {
			t.Errorf("%s has %+v, want the stored 40 and the pod that failed since", name, got.Timeline)
		}
	}
	w.run("history").ok("disabled for 1 revision")
	w.run("why", "later").ok("revisionguard.dev/history is ignored: it is of version 99")
}

func TestACrashLoopHasEachExitOnce(t *testing.T) {
	w := newWorld(t)
	served := crashed(7, 3*time.Minute, "")
	served.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(now())}}
	w.revision("served-1")
	w.pod("served-1", 0, "node-1", served)
	w.run("why", "served").ok("exited 7 times", "Z 7 CrashLoop node-1")
	w.run("history", "served").ok("had 7 failures")

	// Its other exits may be months old.
	w.revision("old-1")
	w.pod("old-1", -time.Hour, "node-1", served)
	w.run("history", "old").ok("had 1 failure")
}

func TestACordonedNodeKeepsItsFailures(t *testing.T) {
	w := newWorld(t)
	w.add(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-7"}, Spec: corev1.NodeSpec{Unschedulable: true}})
	w.revision("app-1", overnight)
	w.run("nodes").ok("node-7 NotReady yes 0 40 1", "9 OOMKilled", "node-7 was the only node to blame, for 40 failures. The last was 7h", "!kubectl cordon")
	w.run("nodes", "--since", "1h").ok("node-7 NotReady yes 0 0 0", "on a node in the last 1h")
	w.pod("app-1", 0, "node-2", rejected)
	w.run("nodes").ok("node-2 is the only node to blame now, for 1 failure")
}

func TestHistoryRefusesBadArguments(t *testing.T) {
	w := newWorld(t)
	for _, since := range []string{"", "0", "-1h", "12", "yesterday", "99999999d"} {
		w.run("history", "--since", since).fails("such as 30m or 12h")
	}
	w.run("history", "a", "-l", "a=b").fails("give either names or -l")
	w.run("history", "a", "-A").fails("give -n in place of -A")
	w.run("history", "nosuch").fails(`no revision or service named "nosuch"`)
}
