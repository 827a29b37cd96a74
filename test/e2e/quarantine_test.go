//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	scheduling "k8s.io/component-helpers/scheduling/corev1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

func nodePatches(s *rig.SerialScenario) []rig.Call {
	return slices.DeleteFunc(s.AllGuardCalls(), func(c rig.Call) bool { return c.Resource != "nodes" || !c.IsWrite() })
}

func quarantinedNodes(s *rig.SerialScenario) []*rig.Node {
	return slices.DeleteFunc(slices.Clone(s.Nodes), func(n *rig.Node) bool { return !n.Quarantined() })
}

// markByHand leaves on a node what a guard that has since gone would have.
func markByHand(s *rig.Scenario, n *rig.Node) {
	now := time.Now().UTC()
	s.Kubectl("patch", "node", n.Name, "--type=merge", "-p", fmt.Sprintf(
		`{"metadata":{"annotations":{%q:%q}},"spec":{"taints":[{"key":%q,"value":"OutOfCPU","effect":"NoSchedule"}]}}`, guard.QuarantineAnnotation,
		fmt.Sprintf(`{"version":1,"cause":"OutOfCPU","count":3,"startedAt":%q,"expiresAt":%q}`, now.Format(time.RFC3339), now.Add(time.Hour).Format(time.RFC3339)),
		guard.QuarantineTaint))
}

func unmarked(n *rig.Node) bool {
	_, annotated := n.Get().Annotations[guard.QuarantineAnnotation]
	return !annotated && !n.Quarantined()
}

// threeServices are what it takes to quarantine a node, since each is steered away after one rejection.
func threeServices(s *rig.SerialScenario, prefix string) (revisions []*rig.Revision) {
	for i := range 3 {
		revisions = append(revisions, s.Service(fmt.Sprint(prefix, i)).Submit(rig.MinScale(1)))
	}
	return revisions
}

func TestQuarantineMovesPodsOffABadNode(t *testing.T) {
	s := cluster.Serial(t)
	bad := s.AddEmptiestNode()
	s.EnforceQuarantine()
	resident := established(s.Service("resident"), 1)
	residents := podUIDs(bad.LivePods())
	if len(residents) != 1 {
		t.Fatalf("The emptiest node has %d pods, want the first", len(residents))
	}

	// This twin storms as on stock Knative, and counts for nothing.
	bad.Play(rig.OutOfCPU())
	twin := s.Service("twin").Deploy(rig.MinScale(1), rig.Setting("mode", "disabled"))
	twin.WaitPodsMade(8)
	if len(twin.ReadyPods()) > 0 || !unmarked(bad) {
		t.Fatalf("With the guard disabled, %d pods are Ready and the node is %+v", len(twin.ReadyPods()), bad.Get())
	}
	s.Kubectl("delete", "ksvc", "twin", "--wait=false")

	first := threeServices(s, "first")[0]
	if record := bad.WaitQuarantined(); record.Cause != "OutOfCPU" || record.Count < 3 || record.ExpiresAt.Sub(record.StartedAt) != 2*time.Minute {
		t.Errorf("The record is %+v", record)
	}
	first.WaitReady()
	first.MustServe()
	wide := established(s.Service("wide"), 30)
	if made := wide.PodsMade(); made != 30 {
		t.Errorf("30 replicas took %d pods", made)
	}
	if now := podUIDs(bad.LivePods()); !slices.Equal(now, residents) {
		t.Errorf("The node had the pods %v, and has %v", residents, now)
	}
	resident.MustServe()
	if event := bad.WaitEvent("Quarantined"); event.Type != corev1.EventTypeWarning || !containsAll(event.Message, "OutOfCPU", "release --node "+bad.Name) {
		t.Errorf("The Event is %s: %s", event.Type, event.Message)
	}
	plugin(t, s.Scenario, "nodes").prints(bad.Name+" quarantined", "was taken out until").omits("kubectl cordon")
	waitMetrics(t, s, s.Guard(0), map[string]float64{`nodes{state="quarantined"}`: 1, `nodes{state="overdue"}`: 0})

	// Taking the taint off by hand ends the quarantine, and leaves no relapse behind.
	s.SetConfig(map[string]string{"quarantine-duration": "2s"})
	s.Kubectl("taint", "node", bad.Name, guard.QuarantineTaint+"-")
	s.Eventually("the record is gone", func() bool { return unmarked(bad) })

	lasted := func(service string) time.Duration {
		bad.Play(rig.OutOfCPU())
		began := time.Now().Truncate(time.Second)
		threeServices(s, service)
		var record *guard.Quarantine
		s.Eventually("a quarantine has come and gone", func() bool {
			record, _ = guard.ParseQuarantine(bad.Get().Annotations[guard.QuarantineAnnotation])
			return record != nil && !record.LiftedAt.IsZero() && !record.StartedAt.Before(began)
		})
		if record.LiftedAt.Before(record.ExpiresAt) || bad.Quarantined() {
			t.Errorf("The record is %+v, and the taints are %v", record, bad.Get().Spec.Taints)
		}
		return record.ExpiresAt.Sub(record.StartedAt)
	}
	if d := lasted("again"); d != 2*time.Second {
		t.Errorf("A first quarantine lasts %v", d)
	}
	bad.Heal()
	established(s.Service("returning"), 1)
	if pods := bad.LivePods(); len(pods) < 2 {
		t.Errorf("No pod has returned to the healed node")
	}
	if d := lasted("relapse"); d != 4*time.Second {
		t.Errorf("After a relapse it lasts %v", d)
	}
}

func TestQuarantineGivesWayWhenTheOtherNodesAreFull(t *testing.T) {
	s := cluster.Serial(t)
	bad, full := s.Nodes[0], s.Nodes[1]
	large, stock := rig.Requests(corev1.ResourceCPU, "2"), rig.Setting("mode", "disabled")
	full.SetAllocatable(corev1.ResourceCPU, "3")
	bad.Cordon()
	established(s.Service("filler"), 1, large)
	bad.Uncordon()
	s.EnforceQuarantine()

	// After a hiccup, stock Knative runs these pods at once.
	bad.Play(rig.OutOfCPU())
	app := s.Service("app").Submit(rig.MinScale(1), large)
	record := bad.WaitQuarantined()
	bad.Heal()
	bystander := s.Service("bystander").Submit(rig.MinScale(1), large, stock)
	if event := bad.WaitEvent("QuarantineLifted"); !strings.Contains(event.Message, "are unschedulable") {
		t.Fatalf("The Event says: %s", event.Message)
	}
	t.Logf("From the taint to its end: %v", time.Since(record.StartedAt).Round(100*time.Millisecond))
	app.WaitReady()
	bystander.WaitReady()
	t.Logf("From the taint until both are Ready: %v", time.Since(record.StartedAt).Round(100*time.Millisecond))

	// A fault that lasts meets the same full nodes, also under a new leader.
	s.Guard(0).Restart()
	patches := len(nodePatches(s))
	bad.Play(rig.Late(100*time.Millisecond, rig.OutOfCPU()))
	held := s.Service("held").Submit(rig.MinScale(1), large)
	twin := s.Service("twin").Submit(rig.MinScale(1), large, stock)
	if event := bad.WaitEvent("QuarantineLastFit"); !strings.Contains(event.Message, "left pods unschedulable") {
		t.Errorf("The Event says: %s", event.Message)
	}
	s.Eventually("a retry has failed", func() bool { r := held.Record(); return r.Held() && r.Retries > 0 })
	twin.WaitPodsMade(held.PodsMade() + 10)
	if again := nodePatches(s)[patches:]; len(again) > 0 {
		t.Errorf("The taint flaps: %v", again)
	}
	plugin(t, s.Scenario, "nodes").prints(bad.Name + " last-fit")

	// A new node brings room, and the next rejection a taint.
	s.Kubectl("delete", "ksvc", "held", "twin", "--wait=false")
	s.AddNode().SetAllocatable(corev1.ResourceCPU, "8")
	moved := s.Service("moved").Submit(rig.MinScale(1), large)
	bad.WaitQuarantined()
	moved.WaitReady()
}

func TestQuarantineNeedsItsAddOnAndItsMode(t *testing.T) {
	s := cluster.Serial(t)
	bad := s.AddEmptiestNode()
	bad.Play(rig.OutOfCPU())

	// Without the add-on, enforce is a dry run.
	s.SetConfig(map[string]string{"node-quarantine": "enforce", "stable-after": "10m"})
	threeServices(s, "app")
	bad.WaitEvent("WouldQuarantine")
	plugin(t, s.Scenario, "nodes").prints(bad.Name+" dry-run", "would be taken out until")
	s.Eventually("the ConfigMap has a warning", func() bool {
		return strings.Contains(s.Kubectl("get", "events", "-n", rig.SystemNamespace, "--field-selector=reason=QuarantineNotPermitted"), rig.QuarantineAddOn)
	})
	if patches := nodePatches(s); len(patches) > 0 {
		t.Fatalf("A dry run patched %v", patches)
	}

	// The guard takes a moment to notice the add-on, and then acts on the next rejection.
	s.ApplyQuarantineAddOn()
	s.Eventually("a rejection has the node quarantined", func() bool {
		s.Service("later").Deploy().WaitSettled()
		return bad.Quarantined()
	})
	plugin(t, s.Scenario, "why", "app0").prints("Node: " + bad.Name + " was taken out until")
	mustBindTheGuardToItsOwnTaint(t, s, bad)
	own, err := s.Kube.AppsV1().Deployments(rig.SystemNamespace).Get(t.Context(), guard.Component, metav1.GetOptions{})
	s.Must(err)
	if taints := bad.Get().Spec.Taints; !slices.ContainsFunc(taints, func(taint corev1.Taint) bool {
		return taint.Key == guard.QuarantineTaint && scheduling.TolerationsTolerateTaint(own.Spec.Template.Spec.Tolerations, &taint)
	}) {
		t.Errorf("The guard's own pods tolerate none of %v", taints)
	}

	for _, weaker := range []map[string]string{
		{"node-quarantine": "dry-run"}, {"node-quarantine": "disabled"}, {"mode": "dry-run"}, {"mode": "disabled"},
	} {
		s.SetConfig(map[string]string{"mode": "enforce", "node-quarantine": "enforce"})
		markByHand(s.Scenario, bad)
		s.Stays(300*time.Millisecond, "a taint with time left stays", bad.Quarantined)
		s.SetConfig(weaker)
		s.Eventually(fmt.Sprint(weaker, " has lifted the taint"), func() bool { return unmarked(bad) })
	}
}

// mustBindTheGuardToItsOwnTaint tries the add-on's policy on a quarantined node. It changes nothing.
func mustBindTheGuardToItsOwnTaint(t *testing.T, s *rig.SerialScenario, n *rig.Node) {
	s.Kubectl("taint", "node", n.Name, "example.com/other=1:NoSchedule")
	s.Kubectl("annotate", "node", n.Name, "example.com/other=1")
	s.Eventually("the policy is in force", func() bool { return patchAsGuard(t, s, n, `{"spec":{"unschedulable":true}}`) != nil })

	other := `{"key":"example.com/other","value":"1","effect":"NoSchedule"}`
	ours := func(effect string) string {
		return fmt.Sprintf(`{"key":%q,"effect":%q}`, guard.QuarantineTaint, effect)
	}
	for patch, refusal := range map[string]string{
		`{"spec":{"taints":[` + other + `]},"metadata":{"annotations":{"revisionguard.dev/quarantine":null}}}`: "",
		`{"spec":{"taints":[` + other + `,` + ours("NoSchedule") + `]}}`:                                       "",

		`{"spec":{"unschedulable":true}}`:       "in a Node's spec",
		`{"spec":{"providerID":"example://1"}}`: "in a Node's spec",
		`{"spec":{"taints":null}}`:              "no taint but its own",
		`{"spec":{"taints":[` + other + `,{"key":"example.com/new","effect":"NoExecute"}]}}`: "no taint but its own",
		`{"spec":{"taints":[` + other + `,` + ours("NoExecute") + `]}}`:                      "the effect NoSchedule",
		`{"metadata":{"annotations":{"revisionguard.dev/quarantine":null}}}`:                 "come with its annotation",
		`{"metadata":{"labels":{"example.com/new":"1"}}}`:                                    "in a Node's metadata",
		`{"metadata":{"labels":null}}`:                                                       "in a Node's metadata",
		`{"metadata":{"finalizers":["example.com/new"]}}`:                                    "in a Node's metadata",
		`{"metadata":{"annotations":{"example.com/new":"1"}}}`:                               "no annotation but its own",
		`{"metadata":{"annotations":{"example.com/other":null}}}`:                            "no annotation but its own",
	} {
		if err := patchAsGuard(t, s, n, patch); (err == nil) != (refusal == "") || err != nil && !strings.Contains(err.Error(), refusal) {
			t.Errorf("%s gives %v, want %q", patch, err, refusal)
		}
	}
	s.Eventually("the API server has checked the policy's types", func() bool {
		policy, err := s.Kube.AdmissionregistrationV1().ValidatingAdmissionPolicies().Get(t.Context(), "revision-guard-node-quarantine", metav1.GetOptions{})
		s.Must(err)
		if checked := policy.Status.TypeChecking; checked != nil && len(checked.ExpressionWarnings) > 0 {
			t.Errorf("The policy has warnings: %+v", checked.ExpressionWarnings)
		}
		return policy.Status.ObservedGeneration > 0
	})
}

func patchAsGuard(t *testing.T, s *rig.SerialScenario, n *rig.Node, patch string) error {
	config := rest.CopyConfig(s.RESTConfig)
	config.Impersonate.UserName = rig.GuardUser
	_, err := kubernetes.NewForConfigOrDie(config).CoreV1().Nodes().Patch(t.Context(), n.Name, types.MergePatchType, []byte(patch),
		metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}

// Every node rejects pods here, so each leader has reason to taint another.
func TestQuarantineKeepsItsBudgetAndItsExpiryThroughCrashes(t *testing.T) {
	s := cluster.Serial(t)
	s.AddNode()
	// It must outlast a failover, which takes up to 11 s on an idle machine.
	s.SetConfig(map[string]string{"quarantine-duration": "25s"})
	s.EnforceQuarantine()
	first := s.Nodes[0]
	leader, standby := s.Guard(0), s.Guard(1)
	standby.Start()
	theirs := corev1.Taint{Key: "example.com/other", Effect: corev1.TaintEffectPreferNoSchedule}

	// Another controller gets its taint in just before the guard's, and the guard dies as its own lands.
	var interfere sync.Once
	s.InterceptAll(func(c rig.Call) (verdict rig.Verdict) {
		if c.Resource != "nodes" || !c.IsWrite() || c.Replica != 0 {
			return verdict
		}
		verdict.After = leader.Kill
		interfere.Do(func() {
			verdict.After = nil
			patch := fmt.Appendf(nil, `{"spec":{"taints":[{"key":%q,"effect":%q}]}}`, theirs.Key, theirs.Effect)
			if _, err := s.Kube.CoreV1().Nodes().Patch(context.Background(), c.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
				t.Error(err)
			}
		})
		return verdict
	})
	s.Nodes[1].Cordon()
	s.Nodes[2].Cordon()
	s.Play(rig.Late(100*time.Millisecond, rig.OutOfCPU()))
	// With no limits it is never held, so the rejections never stop.
	s.Service("app").Deploy(rig.MinScale(1), rig.Setting("max-failures", "0"), rig.Setting("max-failure-rate", "0"))
	if event := first.WaitEvent("QuarantineLastFit"); !strings.Contains(event.Message, "last node that fits") || len(nodePatches(s)) > 0 {
		t.Fatalf("With one node to use, the guard says %q and patches %v", event.Message, nodePatches(s))
	}

	// Only the first node stays in favour until it is tainted.
	s.Nodes[1].SetAllocatable(corev1.ResourceCPU, "200m")
	s.Nodes[2].SetAllocatable(corev1.ResourceCPU, "200m")
	s.Nodes[1].Uncordon()
	s.Nodes[2].Uncordon()
	record := first.WaitQuarantined()
	s.Eventually("the leader is dead", func() bool { return !leader.Running() })

	// The standby dies in turn, before its write that lifts the taint.
	s.InterceptAll(func(c rig.Call) rig.Verdict {
		if c.Resource == "nodes" && c.IsWrite() && c.Replica == 1 {
			if c.Name != first.Name || time.Now().Before(record.ExpiresAt) {
				t.Errorf("While one node is tainted until %v, the new leader sends %s", record.ExpiresAt, c)
			}
			standby.Kill()
			return rig.Verdict{Status: http.StatusServiceUnavailable}
		}
		return rig.Verdict{}
	})
	s.Eventually("the new leader says that the nodes may not be the cause", func() bool {
		return slices.ContainsFunc(slices.Concat(s.Nodes[1].GuardEvents(), s.Nodes[2].GuardEvents()), func(e corev1.Event) bool {
			return e.Reason == "QuarantineOverBudget" && containsAll(e.Message, "max-quarantined-nodes allows 1", "The nodes may not be the cause")
		})
	})
	plugin(t, s.Scenario, "nodes").prints("over-budget", "the nodes may not be the cause")
	s.Eventually("the standby is dead", func() bool { return !standby.Running() })
	if tainted := quarantinedNodes(s); !slices.Equal(tainted, []*rig.Node{first}) {
		t.Errorf("%d nodes are tainted, want only the first", len(tainted))
	}

	s.Heal()
	s.InterceptAll(nil)
	standby.Restart()
	first.WaitLifted()
	if taints := first.Get().Spec.Taints; !slices.Equal(taints, []corev1.Taint{theirs}) {
		t.Errorf("The taints are %v, want only the other controller's", taints)
	}
}

func TestReleaseOfANodeLeavesOtherHoldsAlone(t *testing.T) {
	s := cluster.Serial(t)
	bad := s.AddEmptiestNode()
	s.EnforceQuarantine()
	s.Service("own").Play(rig.EvictOverLimit())
	own := s.Service("own").Deploy(rig.Limit(corev1.ResourceEphemeralStorage, "2Mi"))
	waitStopped(own, "EphemeralStorageExceeded")

	for _, flags := range [][]string{nil, {"--force"}} {
		// It tries each node once, and then the emptiest twice more.
		victim := stoppedForGood(s.Scenario, fmt.Sprint("victim-", len(flags)), rig.MinScale(1), rig.Setting("max-failures", "5"))
		bad.WaitQuarantined()
		victim.WaitAtZero()
		s.Heal()
		if len(flags) > 0 {
			s.Guard(0).Stop()
			plugin(t, s.Scenario, "release", "--node", bad.Name).failsInOneLine("add --force")
		}
		plugin(t, s.Scenario, append([]string{"release", "--node", bad.Name}, flags...)...).
			prints(bad.Name+" was quarantined, and its taint is lifted", victim.Name+" was stopped, and is released").omits(own.Name)
		victim.WaitReady()
		if !unmarked(bad) || own.State() != guard.StateStopped {
			t.Errorf("The node is %+v, and the other revision is %q", bad.Get(), own.State())
		}
	}
}

// This runs in dry-run, where evidence shows as an Event on the Node.
func TestNothingThatATenantDoesCountsAgainstANode(t *testing.T) {
	s := cluster.Parallel(t)
	node, final := s.Nodes[0], rig.Setting("max-retries", "0")
	s.Nodes[1].Cordon()
	const words = "Node didn't have enough resource: cpu, requested: 25, used: 1985, capacity: 2000"
	var revisions []*rig.Revision
	for name, fault := range map[string]rig.Fault{
		"output":  rig.CrashLoop(rig.Exit{Code: 1, Reason: "OutOfcpu", Message: "Pod was rejected: " + words}),
		"evicted": rig.EvictOverLimit(),
		"events":  rig.EndWithEvent("OutOfcpu", words),
	} {
		s.Service(name).Play(fault)
		revisions = append(revisions, s.Service(name).Deploy(final, rig.MinScale(3), rig.Setting("max-restarts", "1"), rig.Limit(corev1.ResourceEphemeralStorage, "2Mi")))
	}
	allStop := func() {
		for _, rev := range revisions {
			rev.WaitState(guard.StateStopped)
			rev.WaitAtZero()
		}
	}
	allStop()

	// From here on no pod is admitted, so each rejection that counted would add to one streak.
	fourOf := func(service string, fault rig.Fault) *rig.Service {
		s.Service(service).Play(fault, fault, fault, fault, rig.Unadmitted())
		return s.Service(service)
	}
	revisions = append(revisions,
		fourOf("smt", rig.Reject("SMTAlignmentError", "SMT Alignment Error: requested 1 cpus not multiple cpus per core = 2")).Deploy(final, rig.MinScale(1)),
		fourOf("numa", rig.Reject("TopologyAffinityError", "Resources cannot be allocated with Topology locality")).Deploy(final, rig.MinScale(1)))
	allStop()
	off := fourOf("off", rig.OutOfCPU()).Deploy(rig.MinScale(1), rig.Setting("mode", "disabled"))
	off.WaitPodsMade(5)

	s.Service("named").Play(rig.Unadmitted())
	named := s.Service("named").Deploy(final, rig.MinScale(1), rig.Setting("mode", "dry-run"))
	named.WaitPodsMade(1)
	fourOf("pinned", rig.OutOfCPU())
	s.Apply(fmt.Sprintf(`
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: pinned, labels: {app: pinned}}
spec:
  selector: {matchLabels: {app: pinned}}
  template:
    metadata:
      labels: {app: pinned, serving.knative.dev/service: pinned, serving.knative.dev/revision: %s, serving.knative.dev/revisionUID: %s}
    spec: {nodeName: %s, containers: [{name: app, image: dev.local/app}]}`, named.Name, named.Get().UID, node.Name))
	named.WaitPodsMade(6)
	named.WaitEvent("WouldStop")

	forger := revisions[len(revisions)-1]
	forged := forger.Record()
	forged.Causes[0].Cause, forged.Causes[0].Count = "OutOfCPU", 99
	// The record of an earlier release is taken in if it is the later one.
	forged.HeldAt = time.Now()
	text, err := json.Marshal(forged)
	s.Must(err)
	s.Kubectl("annotate", "--overwrite", "podautoscaler", forger.Name, guard.HoldAnnotation+"="+string(text))
	waitFailing(s, forger, "OutOfCPU", "99 pods")

	// Three real rejections then make the node's first Event, with a count of their own.
	pressure := rig.DiskPressure()
	s.Service("honest").Play(pressure, pressure, pressure, rig.Unadmitted())
	s.Service("honest").Deploy(final, rig.MinScale(1))
	s.Eventually("the node has an Event", func() bool { return len(node.GuardEvents()) > 0 })
	for _, event := range node.GuardEvents() {
		if !strings.Contains(event.Message, "rejected 3 pods in a row (NodePressureRejected)") {
			t.Errorf("The node has the Event %s: %s", event.Reason, event.Message)
		}
	}
}
