package quarantine

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

var now = time.Date(2026, 3, 2, 14, 0, 0, 0, time.UTC)

const gpu = "example.com/gpu"

// world is the nodes a, b and c, under enforce and otherwise the defaults.
type world struct {
	settings config.Quarantine
	nodes    []*corev1.Node
	evidence *Evidence
	dryRuns  map[string]*guard.Quarantine
	pods     int
}

func newWorld() *world {
	w := &world{settings: config.Defaults().Quarantine, evidence: NewEvidence(), dryRuns: map[string]*guard.Quarantine{}}
	w.settings.Mode = config.Enforce
	for _, name := range []string{"a", "b", "c"} {
		w.nodes = append(w.nodes, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"zone": name, corev1.LabelHostname: name}},
			Status: corev1.NodeStatus{
				Allocatable: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("4")},
				Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			},
		})
	}
	return w
}

func (w *world) node(name string) *corev1.Node { return w.nodes[name[0]-'a'] }

var rejection = corev1.PodStatus{Phase: corev1.PodFailed, Reason: "OutOfcpu"}

func always(guard.Cause) bool { return true }

func (w *world) see(pod *corev1.Pod, at time.Time) (changed bool) {
	inspected := failure.Inspect(pod)
	return w.evidence.Observe(PodUpdate{Pod: &inspected, Revision: types.UID(pod.Name), Needs: NeedsOf(pod), JustAdmitted: inspected.Admitted}, at, always)
}

// reject has a node reject pods of a new revision.
func (w *world) reject(node string, count int, ago time.Duration, spec corev1.PodSpec) {
	revision := fmt.Sprint("revision-", w.pods)
	for range count {
		w.pods++
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: revision, UID: types.UID(fmt.Sprint(w.pods))}, Spec: spec}
		w.see(pod, now.Add(-ago))
		pod.Spec.NodeName, pod.Status = node, rejection
		w.see(pod, now.Add(-ago))
	}
}

func unschedulable(spec corev1.PodSpec) *corev1.Pod {
	return &corev1.Pod{Spec: spec, Status: corev1.PodStatus{Phase: corev1.PodPending, Conditions: []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable},
	}}}
}

// relapsed is a quarantine of half an hour.
func relapsed(ago time.Duration) *guard.Quarantine {
	record := expiring(30*time.Minute - ago)
	record.StartedAt, record.Relapses = now.Add(-ago), 4
	return record
}

// sparedFor is a quarantine that was lifted for waiting pods ten seconds ago.
func sparedFor(left time.Duration) *guard.Quarantine {
	record := liftedAgo(10*time.Second, 0)
	record.SparedUntil = now.Add(left)
	return record
}

func (w *world) turnReady(node string, ago time.Duration) {
	w.node(node).Status.Conditions[0].LastTransitionTime = metav1.NewTime(now.Add(-ago))
}

func (w *world) qualify(nodes ...string) {
	for _, node := range nodes {
		w.reject(node, 3, 0, corev1.PodSpec{})
	}
}

func expiring(in time.Duration) *guard.Quarantine {
	return &guard.Quarantine{Version: 1, Cause: failure.OutOfCPU, Count: 3, StartedAt: now.Add(in - time.Minute), ExpiresAt: now.Add(in)}
}

func liftedAgo(ago time.Duration, relapses int32) *guard.Quarantine {
	record := lifted(expiring(-ago), now.Add(-ago))
	record.Relapses = relapses
	return record
}

func (w *world) annotate(node string, record *guard.Quarantine) {
	text, _ := Format(record)
	w.node(node).Annotations = map[string]string{guard.QuarantineAnnotation: text}
}

func (w *world) taint(node, key string) {
	w.node(node).Spec.Taints = append(w.node(node).Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
}

func (w *world) quarantine(node string, record *guard.Quarantine) {
	w.annotate(node, record)
	w.taint(node, guard.QuarantineTaint)
}

func (w *world) decide() Verdict {
	s := Snapshot{Settings: w.settings, Streaks: w.evidence.Streaks(now), Unschedulable: w.evidence.Unschedulable(), DryRuns: w.dryRuns}
	for _, node := range w.nodes {
		inspected := Inspect(node)
		s.Nodes = append(s.Nodes, &inspected)
	}
	return Decide(s, now)
}

// summary gives each action as its node, its step, and what becomes of the record.
func summary(v Verdict) (lines []string, messages string) {
	for _, a := range append(v.Lifts, v.Taints...) {
		line := fmt.Sprint(a.Node.Name, " ", a.Step)
		switch {
		case a.Step.Spares():
		case InForce(a.Record):
			line += " " + a.Record.ExpiresAt.Sub(now).String()
		case a.Record != nil:
			line += " and remembered"
		}
		lines, messages = append(lines, line), messages+a.Message
	}
	return lines, messages
}

func requesting(name corev1.ResourceName, quantity string) corev1.PodSpec {
	return corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{name: resource.MustParse(quantity)}}}}}
}

func TestRules(t *testing.T) {
	const quarantined, lastFit = "a Quarantined 2m0s", "a QuarantineLastFit"
	for _, tc := range []struct {
		name  string
		given func(*world)
		want  string
		says  string
	}{
		{"two rejections are not enough", func(w *world) { w.reject("a", 2, 0, corev1.PodSpec{}) }, "", ""},
		{"three are", func(w *world) { w.qualify("a") }, quarantined, "rejected 3 pods in a row (OutOfCPU). It is tainted NoSchedule until 2026-03-02T14:02:00Z"},
		{"rejections of several revisions add up", func(w *world) {
			w.reject("a", 2, 9*time.Minute, corev1.PodSpec{})
			w.reject("a", 1, 0, corev1.PodSpec{})
		}, quarantined, ""},
		{"rejections from long ago do not", func(w *world) {
			w.reject("a", 2, EvidenceLife, corev1.PodSpec{})
			w.reject("a", 1, 0, corev1.PodSpec{})
		}, "", ""},
		{"only a fresh rejection leads to a taint", func(w *world) { w.reject("a", 3, time.Minute, corev1.PodSpec{}) }, "", ""},
		{"a node that was spared needs a new rejection", func(w *world) { w.qualify("a"); w.evidence.MarkHandled("a", now, OverBudget) }, "", ""},
		{"pods that the taint would not keep away are no evidence", func(w *world) {
			w.reject("a", 3, 0, corev1.PodSpec{Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}})
		}, "", ""},
		{"nor do they end a quarantine", func(w *world) {
			w.quarantine("a", expiring(time.Minute))
			w.reject("a", 1, 0, corev1.PodSpec{Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}, NodeSelector: map[string]string{"zone": "a"}})
		}, "", ""},
		{"a cordoned node needs no taint, and uses no budget", func(w *world) { w.qualify("a", "b"); w.node("b").Spec.Unschedulable = true }, quarantined, ""},
		{"a quarantined node is not tainted twice", func(w *world) { w.quarantine("a", expiring(time.Second)); w.qualify("a") }, "", ""},

		{"a relapse doubles it", func(w *world) { w.annotate("a", liftedAgo(time.Minute, 1)); w.qualify("a") }, "a Quarantined 8m0s", ""},
		{"up to an hour", func(w *world) { w.annotate("a", liftedAgo(time.Minute, math.MaxInt32)); w.qualify("a") }, "a Quarantined 1h0m0s", ""},
		{"or a longer quarantine-duration", func(w *world) {
			w.settings.Duration = 3 * time.Hour
			w.annotate("a", liftedAgo(time.Minute, 2))
			w.qualify("a")
		}, "a Quarantined 3h0m0s", ""},
		{"after a good hour the record goes", func(w *world) { w.annotate("a", liftedAgo(time.Hour, 3)); w.qualify("a") }, "a QuarantineLifted, " + quarantined, ""},

		{"it expires", func(w *world) { w.quarantine("a", expiring(0)) }, "a QuarantineLifted and remembered", "time is up"},
		{"a taint removed by hand ends it", func(w *world) { w.annotate("a", expiring(time.Minute)); w.qualify("a") }, "a QuarantineLifted", "someone removed"},
		{"a taint with no record is lifted", func(w *world) { w.taint("a", guard.QuarantineTaint) }, "a QuarantineLifted", "no valid record"},
		{"so is one whose expiry is out of reach", func(w *world) { w.quarantine("a", expiring(2*time.Hour)) }, "a QuarantineLifted", "no valid record"},
		{"and one with the record of a past quarantine", func(w *world) { w.quarantine("a", liftedAgo(time.Minute, 0)) }, "a QuarantineLifted", "no valid record"},

		{"a full budget spares the next node", func(w *world) { w.quarantine("b", expiring(time.Minute)); w.qualify("a") },
			"a QuarantineOverBudget", "2 of 3 nodes reject pods, and max-quarantined-nodes allows 1. The nodes may not be the cause"},
		{"if more qualify than it allows, none is tainted", func(w *world) { w.qualify("a", "b") }, "a QuarantineOverBudget, b QuarantineOverBudget", ""},
		{"a node that rejected pods within the last minute uses the budget", func(w *world) { w.reject("b", 3, 59*time.Second, corev1.PodSpec{}); w.qualify("a") },
			"a QuarantineOverBudget", "2 of 3 nodes"},
		{"nodes that have been idle since a fault do not", func(w *world) {
			w.reject("b", 3, time.Minute, corev1.PodSpec{})
			w.reject("c", 3, 9*time.Minute, corev1.PodSpec{})
			w.qualify("a")
		}, quarantined, ""},
		{"a taint does, however old its rejections", func(w *world) {
			w.quarantine("b", relapsed(5*time.Minute))
			w.reject("b", 3, 5*time.Minute, corev1.PodSpec{})
			w.qualify("a")
		}, "a QuarantineOverBudget", "2 of 3 nodes"},
		{"a taint that is being lifted still counts", func(w *world) { w.quarantine("b", expiring(0)); w.qualify("a") },
			"b QuarantineLifted and remembered, a QuarantineOverBudget", ""},
		{"a budget that shrinks lifts the taint that ends first", func(w *world) {
			w.quarantine("a", expiring(time.Minute))
			w.quarantine("b", expiring(time.Second))
		}, "b QuarantineLifted and remembered", "now allows only 1 of 3"},
		{"no budget taints the last node", func(w *world) { w.settings.MaxNodes = intstr.FromString("100%"); w.qualify("a", "b", "c") },
			quarantined + ", b Quarantined 2m0s, c QuarantineLastFit", "may not be the cause"},

		{"a cluster's only node is spared", func(w *world) { w.nodes = w.nodes[:1]; w.qualify("a") }, lastFit, "last node that fits"},
		{"cordoned and NotReady nodes are no way out", func(w *world) {
			w.node("b").Spec.Unschedulable, w.node("c").Status.Conditions = true, nil
			w.qualify("a")
		}, lastFit, ""},
		{"nor are nodes with a taint", func(w *world) { w.taint("b", "x"); w.taint("c", "y"); w.qualify("a") }, lastFit, ""},
		{"unless the pods tolerate it", func(w *world) {
			w.taint("b", "x")
			w.taint("c", "y")
			w.reject("a", 3, 0, corev1.PodSpec{Tolerations: []corev1.Toleration{{Key: "y", Operator: corev1.TolerationOpExists}}})
		}, quarantined, ""},
		{"the last node of a selector is spared", func(w *world) { w.reject("a", 3, 0, corev1.PodSpec{NodeSelector: map[string]string{"zone": "a"}}) }, lastFit, ""},
		{"but not if another node matches it", func(w *world) {
			w.reject("a", 3, 0, corev1.PodSpec{NodeSelector: map[string]string{"zone": "b", corev1.LabelHostname: "b"}})
		}, quarantined, ""},
		{"the last node of an affinity is spared", func(w *world) {
			w.reject("a", 3, 0, corev1.PodSpec{Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
					MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "zone", Operator: corev1.NodeSelectorOpNotIn, Values: []string{"b", "c"}}},
				}}},
			}}})
		}, lastFit, ""},
		{"and the only one that is large enough", func(w *world) { w.reject("a", 3, 0, requesting(corev1.ResourceCPU, "4001m")) }, lastFit, ""},
		{"and the last with a GPU, if any rejected pod wants one", func(w *world) { w.reject("a", 1, 0, requesting(gpu, "1")); w.qualify("a") }, lastFit, ""},
		{"but not one of two", func(w *world) {
			w.node("c").Status.Allocatable[gpu] = resource.MustParse("1")
			w.reject("a", 3, 0, requesting(gpu, "1"))
		}, quarantined, ""},
		{"a node that has become the last comes back", func(w *world) { w.quarantine("a", expiring(time.Minute)); w.nodes = w.nodes[:1] },
			"a QuarantineLifted and remembered", "no other node is left"},

		{"a pod that is unschedulable for two seconds ends a first quarantine", func(w *world) {
			w.quarantine("a", expiring(55*time.Second))
			w.see(unschedulable(corev1.PodSpec{}), now.Add(-2*time.Second))
		}, "a QuarantineLifted and remembered", "are unschedulable. It is not tainted again before 2026-03-02T14:01:00Z"},
		{"and a relapse, however often the scheduler has tried since", func(w *world) {
			w.quarantine("a", relapsed(5*time.Second))
			w.see(unschedulable(corev1.PodSpec{}), now.Add(-2*time.Second))
			w.see(unschedulable(corev1.PodSpec{}), now)
		}, "a QuarantineLifted and remembered", "before 2026-03-02T14:10:00Z"},
		{"whatever the revision's other pods need", func(w *world) {
			w.quarantine("a", relapsed(time.Minute))
			for i, spec := range []corev1.PodSpec{requesting(gpu, "1"), {}, requesting(gpu, "1"), requesting(gpu, "1")} {
				pod := unschedulable(spec)
				pod.UID = types.UID(fmt.Sprint(i))
				w.see(pod, now.Add(-time.Duration(5-i)*time.Second))
			}
		}, "a QuarantineLifted and remembered", ""},
		{"a shorter wait ends nothing", func(w *world) {
			w.quarantine("a", relapsed(time.Minute))
			w.see(unschedulable(corev1.PodSpec{}), now.Add(-time.Second))
		}, "", ""},
		{"nor does a pod that does not fit the node", func(w *world) {
			w.quarantine("a", relapsed(2*time.Minute))
			w.see(unschedulable(requesting(gpu, "1")), now.Add(-time.Minute))
		}, "", ""},
		{"nor one that tolerates the taint", func(w *world) {
			w.quarantine("a", relapsed(2*time.Minute))
			w.see(unschedulable(corev1.PodSpec{Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}}), now.Add(-time.Minute))
		}, "", ""},
		{"nor one that waits at a scheduling gate", func(w *world) {
			w.quarantine("a", relapsed(2*time.Minute))
			pod := unschedulable(corev1.PodSpec{})
			pod.Status.Conditions[0].Reason = corev1.PodReasonSchedulingGated
			w.see(pod, now.Add(-time.Minute))
		}, "", ""},
		{"nor one that is new, or has found a node since", func(w *world) {
			w.quarantine("a", relapsed(2*time.Minute))
			w.see(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "new"}}, now.Add(-time.Minute))
			w.see(unschedulable(corev1.PodSpec{}), now.Add(-time.Minute))
			w.see(&corev1.Pod{Spec: corev1.PodSpec{NodeName: "b"}}, now)
		}, "", ""},

		{"a node that a pod already waits for is spared", func(w *world) { w.see(unschedulable(corev1.PodSpec{}), now); w.qualify("a") },
			lastFit, "pods that fit it are unschedulable"},
		{"but not for a pod that does not fit it", func(w *world) { w.see(unschedulable(requesting(gpu, "1")), now); w.qualify("a") }, quarantined, ""},
		{"a node that was lifted for waiting pods is spared", func(w *world) { w.annotate("a", sparedFor(time.Second)); w.qualify("a") },
			lastFit, "left pods unschedulable. Repair it, or add a node that fits. It is not tainted again before 2026-03-02T14:00:01Z"},
		{"until its time is up", func(w *world) { w.annotate("a", sparedFor(0)); w.qualify("a") }, "a Quarantined 4m0s", ""},
		{"or another node turns Ready", func(w *world) {
			w.annotate("a", sparedFor(time.Minute))
			w.turnReady("b", time.Second)
			w.qualify("a")
		}, "a Quarantined 4m0s", ""},
		{"which must fit the pods", func(w *world) {
			w.annotate("a", sparedFor(time.Minute))
			w.turnReady("b", time.Second)
			w.taint("b", "x")
			w.qualify("a")
		}, lastFit, ""},
		{"and be neither older than the lift nor dated ahead", func(w *world) {
			w.annotate("a", sparedFor(time.Minute))
			w.turnReady("b", 11*time.Second)
			w.turnReady("c", -time.Minute)
			w.qualify("a")
		}, lastFit, ""},

		{"disabled lifts all, and judges nothing", func(w *world) {
			w.settings.Mode = config.Disabled
			w.quarantine("b", expiring(time.Minute))
			w.annotate("c", liftedAgo(time.Minute, 0))
			w.qualify("a")
		}, "b QuarantineLifted, c QuarantineLifted", "now disabled"},
		{"a dry run lifts all, and says what it would do", func(w *world) {
			w.settings.Mode = config.DryRun
			w.quarantine("b", expiring(time.Minute))
			w.qualify("a")
		}, "b QuarantineLifted, a WouldQuarantine 2m0s", "would be tainted"},
		{"a dry run keeps to the budget", func(w *world) {
			w.settings.Mode, w.dryRuns["b"] = config.DryRun, expiring(time.Minute)
			w.qualify("a", "b")
		}, "a QuarantineOverBudget", ""},
		{"a dry run expires and relapses", func(w *world) {
			w.settings.Mode, w.settings.MaxNodes = config.DryRun, intstr.FromString("100%")
			w.dryRuns["a"], w.dryRuns["b"] = liftedAgo(time.Minute, 0), expiring(0)
			w.qualify("a")
		}, "b WouldLiftQuarantine and remembered, a WouldQuarantine 4m0s", ""},
		{"enforce ends a dry run", func(w *world) { w.dryRuns["a"] = expiring(time.Minute) }, "a WouldLiftQuarantine", "no longer dry-run"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			w := newWorld()
			tc.given(w)
			lines, messages := summary(w.decide())
			if got := strings.Join(lines, ", "); got != tc.want || !strings.Contains(messages, tc.says) {
				t.Errorf("got %q, saying %q; want %q, saying %q", got, messages, tc.want, tc.says)
			}
		})
	}
}

func TestAVerdictWakesForTheNextExpiryOnly(t *testing.T) {
	w := newWorld()
	if next := w.decide().Next; !next.IsZero() {
		t.Errorf("An idle cluster wakes at %v", next)
	}
	w.annotate("b", liftedAgo(time.Minute, 0))
	if next := w.decide().Next.Sub(now); next != 59*time.Minute {
		t.Errorf("A past quarantine wakes after %v", next)
	}
	w.quarantine("a", expiring(time.Minute))
	if next := w.decide().Next.Sub(now); next != time.Minute {
		t.Errorf("A quarantine wakes after %v", next)
	}
}

func TestAnUnschedulablePodBringsTheEndOfAQuarantineForward(t *testing.T) {
	w := newWorld()
	w.quarantine("a", relapsed(time.Minute))
	pod := unschedulable(corev1.PodSpec{})
	if first, again := w.see(pod, now), w.see(pod, now); !first || again {
		t.Errorf("It is news at first: %t, and again: %t", first, again)
	}
	if next := w.decide().Next.Sub(now); next != 2*time.Second {
		t.Errorf("It wakes after %v", next)
	}
}

func TestOnlyARejectionOfAScheduledPodIsEvidence(t *testing.T) {
	started := &metav1.Time{Time: now}
	waiting := corev1.Pod{}
	on := func(status corev1.PodStatus) corev1.Pod {
		return corev1.Pod{Spec: corev1.PodSpec{NodeName: "a"}, Status: status}
	}
	bound, admitted, rejected := on(corev1.PodStatus{}), on(corev1.PodStatus{StartTime: started}), on(rejection)
	for name, tc := range map[string]struct {
		states []corev1.Pod
		// want is the streak after these, where it was 1 before.
		want int32
	}{
		"rejected":                        {[]corev1.Pod{waiting, bound, rejected}, 2},
		"seen rejected twice":             {[]corev1.Pod{waiting, bound, rejected, rejected}, 2},
		"it named its node":               {[]corev1.Pod{bound, rejected}, 1},
		"it was dead when first seen":     {[]corev1.Pod{rejected}, 1},
		"it has had no answer":            {[]corev1.Pod{waiting, bound}, 1},
		"its own request provoked it":     {[]corev1.Pod{waiting, bound, on(corev1.PodStatus{Phase: corev1.PodFailed, Reason: "SMTAlignmentError"})}, 1},
		"admitted":                        {[]corev1.Pod{waiting, bound, admitted}, 0},
		"rejected by a restarted kubelet": {[]corev1.Pod{waiting, bound, admitted, rejected}, 0},
	} {
		w := newWorld()
		w.reject("a", 1, 0, corev1.PodSpec{})
		for _, pod := range tc.states {
			w.see(&pod, now)
		}
		if got := w.evidence.Streaks(now)["a"].Count; got != tc.want {
			t.Errorf("%s: the streak is %d, want %d", name, got, tc.want)
		}
	}
}

func TestEvidenceKeepsNothingOfWhatIsGone(t *testing.T) {
	w := newWorld()
	w.qualify("a")
	w.evidence.Observe(PodUpdate{Pod: &failure.Pod{UID: "p"}, Needs: anyPod}, now, always)
	w.evidence.Observe(PodUpdate{Pod: &failure.Pod{UID: "p"}, Needs: anyPod, Deleted: true}, now, always)
	w.evidence.Streaks(now.Add(EvidenceLife))
	if len(w.evidence.waiting)+len(w.evidence.streaks) > 0 {
		t.Errorf("It keeps %+v", w.evidence)
	}
}

func TestAPatchNamesItsVersionAndKeepsOtherTaints(t *testing.T) {
	w := newWorld()
	w.taint("a", "other")
	w.quarantine("a", expiring(0))
	w.node("a").ResourceVersion = "7"
	node := Inspect(w.node("a"))
	const other = `{"key":"other","effect":"NoSchedule"}`
	for record, taints := range map[*guard.Quarantine]string{
		nil:             other,
		liftedAgo(0, 0): other,
		expiring(0):     other + `,{"key":"` + guard.QuarantineTaint + `","value":"OutOfCPU","effect":"NoSchedule"}`,
	} {
		annotation, _ := Format(record)
		if record != nil {
			annotation = fmt.Sprintf("%q", annotation)
		}
		want := `{"metadata":{"resourceVersion":"7","annotations":{"revisionguard.dev/quarantine":` + annotation + `}},"spec":{"taints":[` + taints + `]}}`
		got, err := node.Patch(record)
		if diff := cmp.Diff(want, string(got)); err != nil || diff != "" {
			t.Errorf("error %v (-want +got):\n%s", err, diff)
		}
	}
}
