package policy

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

var now = time.Date(2026, 3, 2, 14, 0, 0, 0, time.UTC)

func ago(seconds int) time.Time { return now.Add(-time.Duration(seconds) * time.Second) }

type option func(*Snapshot)

func snapshot(options ...option) Snapshot {
	s := Snapshot{
		Revision: types.NamespacedName{Namespace: "ns", Name: "app-00001"}, UID: "uid",
		Settings: config.Defaults(), Deployment: Deployment{Replicas: 1, ProgressDeadline: 10 * time.Minute},
	}
	s.Settings.RetryDelay, s.Pods.RunningAtFirst = 30*time.Second, -1
	for _, o := range options {
		o(&s)
	}
	if AtLimit(s) && s.AtLimitSince.IsZero() {
		s.AtLimitSince = ago(2)
	}
	return s
}

// failed ends n pods on node "bad", two seconds ago.
func failed(n int, cause guard.Cause) option {
	return func(s *Snapshot) {
		s.Pods.Failures = append(s.Pods.Failures, guard.Tally{Cause: cause, Node: "bad", Count: int32(n), First: ago(2), Last: ago(2)})
		s.Pods.Ends.Recent += n
		s.Pods.EndWitnessed = ago(2)
		if failure.KindOf(cause) == failure.Permanent {
			s.Pods.Ends.Permanent += n
		}
	}
}

func crashing(containers int, restarts int32) option {
	return func(s *Snapshot) {
		s.Pods.Failures = append(s.Pods.Failures, guard.Tally{Cause: failure.CrashLoop, Count: restarts, First: ago(60), Last: ago(2)})
		for range containers {
			s.Pods.Crashes = append(s.Pods.Crashes, ledger.Crash{Restarts: restarts, Witnessed: ago(2)})
		}
	}
}

func pods(n int, pod ledger.LivePod) option {
	return func(s *Snapshot) {
		for range n {
			pod.Name = fmt.Sprint("pod-", len(s.Pods.Live))
			s.Pods.Live = append(s.Pods.Live, pod)
		}
	}
}

func serving(n int) option { return pods(n, ledger.LivePod{Node: "bad", Ready: true, WasReady: true}) }

func wants(n int32) option { return func(s *Snapshot) { s.Replicas = n } }

// held gives a record whose hold began some seconds ago.
func held(replicas int32, cause guard.Cause, seconds int) option {
	return func(s *Snapshot) {
		s.Stored.Hold = &guard.Record{
			Version: 1, RevisionUID: "uid", State: guard.StateCapped, Replicas: replicas, HeldAt: ago(seconds), CountedUntil: ago(seconds),
			Causes: []guard.Tally{{Cause: cause, Node: "bad", Count: 3, First: ago(seconds), Last: ago(seconds)}},
		}
		if replicas == 0 {
			s.Stored.Hold.State = guard.StateStopped
		}
		s.Replicas, s.ClassHeld, s.AutoscalerHeld = replicas, replicas == 0, replicas == 0
	}
}

func retried(times int32, seconds int) option {
	return func(s *Snapshot) { s.Stored.Hold.Retries, s.Stored.Hold.RetriedAt = times, ago(seconds) }
}

func retrying(seconds int) option {
	return func(s *Snapshot) {
		held(0, failure.OutOfCPU, seconds+30)(s)
		retried(1, seconds)(s)
		s.Stored.Hold.State, s.ClassHeld, s.AutoscalerHeld, s.Replicas, s.Failed = guard.StateRetrying, false, false, 1, true
	}
}

func established(s *Snapshot) { s.InitializedAt = ago(3600) }
func reserve(s *Snapshot)     { s.Reserve = true }
func dryRun(s *Snapshot)      { s.Settings.Mode = config.DryRun }
func disabled(s *Snapshot)    { s.Settings.Mode = config.Disabled }
func sharesRoute(s *Snapshot) { s.SharesRoute = true }

// onTrial keeps the class of a retry held.
func onTrial(s *Snapshot) {
	s.ClassHeld, s.AutoscalerHeld, s.Unreachable, s.Stored.Hold.TrialPods = true, true, true, 1
}

func minScale3(s *Snapshot) { s.MinScale = 3 }
func newest(s *Snapshot)    { s.Newest = true }

func because(cause guard.Cause) option {
	return func(s *Snapshot) { s.Stored.Hold.Causes[0].Cause = cause }
}

func earlier(cause guard.Cause) option {
	return func(s *Snapshot) {
		s.Stored.Hold.Causes = append(s.Stored.Hold.Causes, guard.Tally{Cause: cause, Node: "bad", Count: 1, First: ago(99), Last: ago(99)})
	}
}

func wanted(replicas int32) option { return func(s *Snapshot) { s.Stored.Hold.Wanted = replicas } }

func gated(n int) option { return pods(n, ledger.LivePod{Gated: true}) }

// pacedTrial is a retry of a cap at two pods, five seconds old.
func pacedTrial(s *Snapshot) {
	held(2, failure.OutOfCPU, 35)(s)
	retried(1, 5)(s)
	serving(2)(s)
	s.Stored.Hold.State, s.Stored.Hold.TrialPods, s.Replicas = guard.StateRetrying, 1, 12
}

// opened adds pods whose gates that retry has opened.
func opened(n int, pod ledger.LivePod) option {
	pod.Started = ago(4)
	return pods(n, pod)
}

func steering(s *Snapshot) { s.Avoid = []string{"bad"} }

// repeats says that some of the failures are of pods that were made before their node was blamed.
func repeats(n int) option {
	return func(s *Snapshot) { s.Pods.Repeats = ledger.Count{Permanent: n, Recent: n} }
}

func usualDelay(s *Snapshot)  { s.Settings.RetryDelay = config.Defaults().RetryDelay }
func askRelease(s *Snapshot)  { s.ReleaseAsked = true }
func webhookDown(s *Snapshot) { s.WebhookDown = true }
func patchDenied(s *Snapshot) { s.PatchDenied = true }

func began(seconds int) option {
	return func(s *Snapshot) { s.Stored.Hold.Causes[0].First = ago(seconds) }
}
func stable(seconds int) option { return func(s *Snapshot) { s.Pods.Stable = ago(seconds) } }

func refused(variant string) option {
	return func(s *Snapshot) { s.Refused = &failure.Failure{Cause: failure.PodCreationRefused, Variant: variant} }
}

func nodeAdmitted(seconds int) option {
	return func(s *Snapshot) { s.Admitted = map[string]time.Time{"bad": ago(seconds)} }
}

func nodeChanged(node string, seconds int) option {
	return func(s *Snapshot) { s.Changed = map[string]time.Time{node: ago(seconds)} }
}

// outcome puts a decision in a few words, such as "Stopped: stopped at 0, retry in 30s, fail".
func outcome(d Decision) string {
	var parts []string
	say := func(when bool, words ...any) {
		if when {
			parts = append(parts, fmt.Sprint(words...))
		}
	}
	if record := d.Record; record != nil {
		say(record.Held(), record.State, " at ", record.Replicas)
		say(!record.RetryAt.IsZero(), "retry in ", record.RetryAt.Sub(now))
		say(PhaseOf(record) == Trial, "trial ", record.Retries)
		say(PhaseOf(record) == Retrying, "retry ", record.Retries)
	}
	say((d.Scale == ScaleToZero) != (PhaseOf(d.Record) == Stopped), "scale to zero ", d.Scale == ScaleToZero)
	say(d.Scale == KeepScale, "keep at ", d.Replicas)
	say(d.Scale == HandBack, "hand back at ", d.Replicas)
	say(d.Mark == MarkFail, "fail")
	say(d.Mark == MarkLift, "lift")
	say(len(d.Open) > 0, "open ", len(d.Open))
	say(len(d.Open) > 0 && len(d.Avoid) > 0, "avoiding ", d.Avoid)
	say(len(d.Delete) > 0, "delete ", len(d.Delete))
	say(d.Unpaced, "unpaced")
	say(d.ForGood, "for good")
	return strings.Trim(string(d.Step)+": "+strings.Join(parts, ", "), ": ")
}

func TestRules(t *testing.T) {
	for _, tc := range rules {
		t.Run(tc.name, func(t *testing.T) {
			d := Decide(tc.s, now)
			if got := outcome(d); got != tc.want {
				t.Errorf("got %q, want %q", got, tc.want)
			}
			if pruning := d.KeepDead != config.KeepAll; pruning != (tc.s.Settings.Mode == config.Enforce) {
				t.Errorf("pruning = %t in mode %s", pruning, tc.s.Settings.Mode)
			}
			if d.Record.Held() && d.Record.RetryAt.After(now) && (d.Recheck.IsZero() || d.Recheck.After(d.Record.RetryAt)) {
				t.Errorf("recheck at %v would miss the retry at %v", d.Recheck, d.Record.RetryAt)
			}
		})
	}
}

// The simulation in pkg/reconciler/revision checks its own changes against the same table.
func TestTheTableOfPhasesHasTheChangesThatTheRulesMake(t *testing.T) {
	page, err := os.ReadFile("../../../docs/how-it-works.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "| From | To | When |\n")
	table, _, _ = strings.Cut(table, "\n\n")
	documented, made := sets.New[string](), sets.New[string]()
	for _, row := range strings.Split(table, "\n")[1:] {
		cells := strings.Split(row, "|")
		documented.Insert(strings.TrimSpace(cells[1]) + " to " + strings.TrimSpace(cells[2]))
	}
	for _, tc := range rules {
		if from, to := PhaseOf(tc.s.Stored.Hold), PhaseOf(Decide(tc.s, now).Record); from != to {
			made.Insert(fmt.Sprint(from, " to ", to))
		}
	}
	if !documented.Equal(made) {
		t.Errorf("The table lacks %q, and no rule makes %q", sets.List(made.Difference(documented)), sets.List(documented.Difference(made)))
	}
}

func TestWhatTheWebhookDoes(t *testing.T) {
	const gate, steer, nothing = "{true []}", "{false [bad]}", "{false []}"
	due := func(seconds int) option { return func(s *Snapshot) { s.Stored.Hold.RetryAt = ago(seconds) } }
	for _, tc := range []struct {
		name string
		s    Snapshot
		want string
	}{
		{"a revision with no failure is left alone", snapshot(), nothing},
		{"below a limit, a pod is steered", snapshot(failed(1, cpu), steering), steer},
		{"from a limit on it is gated, with no record", snapshot(failed(3, cpu)), gate},
		{"so it is under a cap", snapshot(held(2, cpu, 5)), gate},
		{"and under a stop", snapshot(held(0, cpu, 5)), gate},
		{"and while a cap is on trial", snapshot(pacedTrial), gate},
		{"a stop's trial has its one pod steered, and not gated", snapshot(retrying(5), onTrial, steering), steer},
		{"but not that pod's replacement", snapshot(retrying(5), onTrial, failed(1, cpu)), gate},
		{"nor those that an HPA adds beside it", snapshot(retrying(5), onTrial, pods(1, bound)), gate},
		{"a retry that has passed is under the usual limits", snapshot(retrying(5), failed(2, cpu)), nothing},
		{"a dry run changes no pod", snapshot(failed(3, cpu), steering, dryRun), nothing},
		{"nor does a disabled guard", snapshot(held(2, cpu, 5), steering, disabled), nothing},
		{"nor one whose changes were refused", snapshot(held(2, cpu, 5), steering, func(s *Snapshot) { s.Stored.Unpaced = true }), nothing},
		{"a leader gets 30s to open a gate", snapshot(held(2, cpu, 60), due(30)), gate},
		{"and then the webhook fails open", snapshot(held(2, cpu, 60), due(31)), nothing},
		{"unless the leader is opening other gates", snapshot(held(2, cpu, 60), due(31), func(s *Snapshot) { s.GateOpened = ago(1) }), gate},
		{"it fails open if no leader stores the hold", snapshot(failed(3, cpu), usualDelay, func(s *Snapshot) { s.AtLimitSince = ago(33) }), nothing},
		{"or opens a trial's gate", snapshot(pacedTrial, retried(1, 31)), nothing},
		{"a trial's slow pod is no sign of a dead leader", snapshot(pacedTrial, retried(1, 99), opened(1, bound)), gate},
		{"a stop for good has no gate that is due", snapshot(held(0, storage, 5000)), gate},
	} {
		if got := fmt.Sprint(Treat(tc.s, now)); got != tc.want {
			t.Errorf("%s: got %s, want %s", tc.name, got, tc.want)
		}
	}
}

func TestWhichNodesAreAvoided(t *testing.T) {
	blamed := func(s *Snapshot) { s.Pods.Blamed = []guard.Tally{{Node: "bad", Last: ago(20)}} }
	stranded := func(seconds int) option { return func(s *Snapshot) { s.Pods.Missteered = ago(seconds) } }
	for _, tc := range []struct {
		name    string
		s       Snapshot
		avoided bool
	}{
		{"a blamed node is", snapshot(blamed), true},
		{"not once steering has left a pod with no node", snapshot(blamed, stranded(10)), false},
		{"until the next retry", snapshot(blamed, stranded(10), retrying(5)), true},
		{"or news of the node", snapshot(blamed, stranded(10), nodeChanged("bad", 5)), true},
		{"or for two minutes", snapshot(blamed, stranded(120)), true},
		{"not if the guard's changes were refused", snapshot(blamed, func(s *Snapshot) { s.Stored.Unpaced = true }), false},
		{"a release forgets it", snapshot(blamed, func(s *Snapshot) { s.Stored.History.Actions = []guard.Action{{Time: ago(5), Reason: "Released"}} }), false},
	} {
		if got := Suspects(tc.s, now); slices.Equal(got, []string{"bad"}) != tc.avoided {
			t.Errorf("%s: got %q", tc.name, got)
		}
	}
}

func TestARetryAvoidsAllButTheOldestFailureIfEveryNodeIsBlamed(t *testing.T) {
	blamed := func(s *Snapshot) {
		s.Pods.Blamed = []guard.Tally{{Node: "a", Last: ago(9)}, {Node: "b", Last: ago(50)}, {Node: "c", Last: ago(20)}}
	}
	for _, tc := range []struct {
		s     Snapshot
		nodes int
		want  string
	}{
		{snapshot(blamed, pacedTrial), 4, "abc"}, {snapshot(blamed, pacedTrial), 3, "ac"}, {snapshot(blamed, retrying(5)), 3, "ac"}, {snapshot(blamed), 3, ""},
	} {
		if got := Avoid(tc.s, func(avoid []string) bool { return len(avoid) < tc.nodes }, now); strings.Join(got, "") != tc.want {
			t.Errorf("%s, with %d nodes: got %q, want %q", PhaseOf(tc.s.Stored.Hold), tc.nodes, got, tc.want)
		}
	}
}

func TestOneDeadPodStaysBesideGatedOnes(t *testing.T) {
	for waiting, want := range []int{0, 1} {
		s := snapshot(held(2, cpu, 5), serving(2), gated(waiting), func(s *Snapshot) { s.Settings.KeepFailedPods = 0 })
		if got := Decide(s, now).KeepDead; got != want {
			t.Errorf("beside %d gated pods it keeps %d", waiting, got)
		}
	}
}

func TestARecordStaysSmallHoweverManyNodesFail(t *testing.T) {
	record := Decide(snapshot(failed(3, failure.OutOfCPU), func(s *Snapshot) {
		for i := range 1000 {
			s.Pods.Failures = append(s.Pods.Failures, guard.Tally{Cause: failure.OutOfCPU, Node: fmt.Sprint(i), Count: 1, First: ago(9), Last: ago(9)})
		}
	}), now).Record
	var total int32
	for _, tally := range record.Causes {
		total += tally.Count
	}
	if len(record.Causes) != 17 || total != 1003 {
		t.Errorf("%d tallies count %d pods", len(record.Causes), total)
	}
}

func TestPruneKeepsTheFirstAndTheNewest(t *testing.T) {
	var dead []ledger.DeadPod
	for i, name := range "abcdef" {
		dead = append(dead, ledger.DeadPod{PodID: ledger.PodID{Name: string(name)}, Created: ago(10 - i)})
	}
	for _, tc := range []struct {
		keep        int
		sweepBefore time.Time
		want        string
	}{
		{keep: 3, want: "bcd"}, {keep: 1, want: "bcdef"}, {keep: 0, want: "abcdef"}, {keep: 6}, {keep: config.KeepAll},
		{config.KeepAll, ago(8), "ab"}, {3, ago(8), "abd"},
	} {
		var got string
		for _, pod := range Prune(dead, tc.keep, tc.sweepBefore) {
			got += pod.Name
		}
		if got != tc.want {
			t.Errorf("keep %d, sweep before %v: deletes %q, want %q", tc.keep, tc.sweepBefore, got, tc.want)
		}
	}
}

func TestANodeIsBlamedForAnUnknownReasonOnlyOnceARetryHasFailedThere(t *testing.T) {
	for name, c := range map[string]struct {
		s      Snapshot
		blamed int
	}{
		"before the first retry": {snapshot(held(1, failure.PodFailed, 5)), 0},
		"during that retry":      {snapshot(held(1, failure.PodFailed, 5), retried(1, 2)), 0},
		"after it has failed":    {snapshot(held(1, failure.PodFailed, 5), retried(1, 8)), 1},
	} {
		if got := c.s.WithPods(&ledger.Ledger{}, now).Pods.Blamed; len(got) != c.blamed {
			t.Errorf("%s: it blames %v", name, got)
		}
	}
}
