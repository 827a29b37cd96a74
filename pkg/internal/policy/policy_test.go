package policy

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/apis"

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
		Settings: config.Defaults(), HasAutoscaler: true, Replicas: 1, ProgressDeadline: 10 * time.Minute,
	}
	s.Settings.RetryDelay, s.Pods.RunningAtFirst = 30*time.Second, -1
	for _, o := range options {
		o(&s)
	}
	return s
}

// failed ends n pods on node "bad", two seconds ago.
func failed(n int, cause guard.Cause) option {
	return func(s *Snapshot) {
		s.Pods.Failures = append(s.Pods.Failures, guard.Tally{Cause: cause, Node: "bad", Count: int32(n), First: ago(2), Last: ago(2)})
		s.Pods.Recent += n
		s.Pods.EndWitnessed = ago(2)
		if failure.KindOf(cause) == failure.Permanent {
			s.Pods.Permanent += n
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
			s.Pods.Live = append(s.Pods.Live, pod)
		}
	}
}

func serving(n int) option { return pods(n, ledger.LivePod{Node: "bad", Ready: true, WasReady: true}) }

func wants(n int32) option { return func(s *Snapshot) { s.Replicas = n } }

// held gives a record whose hold began some seconds ago.
func held(replicas int32, cause guard.Cause, seconds int) option {
	return func(s *Snapshot) {
		s.Record = &guard.Record{
			Version: 1, RevisionUID: "uid", State: guard.StateCapped, Replicas: replicas, HeldAt: ago(seconds), CountedUntil: ago(seconds),
			Causes: []guard.Tally{{Cause: cause, Node: "bad", Count: 3, First: ago(seconds), Last: ago(seconds)}},
		}
		if replicas == 0 {
			s.Record.State = guard.StateStopped
		}
		s.Replicas, s.ClassHeld, s.AutoscalerHeld, s.Leftover = replicas, true, true, true
	}
}

func retried(times int32, seconds int) option {
	return func(s *Snapshot) { s.Record.Retries, s.Record.RetriedAt = times, ago(seconds) }
}

func retrying(seconds int) option {
	return func(s *Snapshot) {
		held(0, failure.OutOfCPU, seconds+30)(s)
		retried(1, seconds)(s)
		s.Record.State, s.ClassHeld, s.Replicas, s.Failed = guard.StateRetrying, false, 1, true
	}
}

func established(s *Snapshot) { s.Initialized = true }
func reserve(s *Snapshot)     { s.Reserve, s.ReserveSince = true, ago(600) }
func rolling(s *Snapshot)     { s.Rolling = true }
func dryRun(s *Snapshot)      { s.Settings.Mode = config.DryRun }
func disabled(s *Snapshot)    { s.Settings.Mode = config.Disabled }
func sharesRoute(s *Snapshot) { s.SharesRoute = true }

// onTrial keeps the class of a retry held.
func onTrial(s *Snapshot) {
	s.ClassHeld, s.AutoscalerHeld, s.Unreachable, s.Record.TrialPods = true, true, true, 1
}

func minScale3(s *Snapshot) { s.MinScale = 3 }
func newest(s *Snapshot)    { s.Newest = true }

func because(cause guard.Cause) option { return func(s *Snapshot) { s.Record.Causes[0].Cause = cause } }

func earlier(cause guard.Cause) option {
	return func(s *Snapshot) {
		s.Record.Causes = append(s.Record.Causes, guard.Tally{Cause: cause, Node: "bad", Count: 1, First: ago(99), Last: ago(99)})
	}
}

// lastAdded is a revision that wanted 40 pods, and whose last retry added some.
func lastAdded(pods int32) option {
	return func(s *Snapshot) { s.Record.TrialPods, s.Record.Wanted = pods, 40 }
}

func wanted(replicas int32) option { return func(s *Snapshot) { s.Record.Wanted = replicas } }

func nodeChanged(node string, seconds int) option {
	return func(s *Snapshot) { s.NodeNews = map[string]time.Time{node: ago(seconds)} }
}

// outcome puts a verdict in a few words, such as "Stopped: stopped at 0, retry in 30s, fail".
func outcome(v Decision) string {
	var parts []string
	if v.Record.Held() {
		parts = append(parts, fmt.Sprintf("%s at %d", v.Record.State, v.Record.Replicas))
		if v.Replicas != v.Record.Replicas {
			parts = append(parts, fmt.Sprint("scale ", v.Replicas))
		}
		if !v.Record.RetryAt.IsZero() {
			parts = append(parts, "retry in "+v.Record.RetryAt.Sub(now).String())
		}
	} else if v.Record != nil {
		parts = append(parts, fmt.Sprint("retry ", v.Record.Retries))
	}
	if v.Phase == Trial {
		parts = append(parts, fmt.Sprint("trial of ", v.Replicas))
	} else if v.Phase == Retrying && v.HandBack {
		parts = append(parts, fmt.Sprint("hand back at ", v.Replicas))
	}
	if v.Mark != MarkLeave {
		parts = append(parts, map[Mark]string{MarkFail: "fail", MarkLift: "lift"}[v.Mark])
	}
	return strings.Trim(string(v.Step)+": "+strings.Join(parts, ", "), ": ")
}

func TestRules(t *testing.T) {
	const cpu, storage, pressure = failure.OutOfCPU, failure.EphemeralStorageExceeded, failure.NodePressureEvicted
	const stopped = "Stopped: stopped at 0, retry in 30s, fail"
	elsewhere, admitted := ledger.LivePod{Node: "good"}, ledger.LivePod{Node: "bad", Admitted: true}
	good := ledger.LivePod{Node: "good", Admitted: true, Ready: true}
	starting := ledger.LivePod{Node: "good", Admitted: true}
	noRetries := func(s *Snapshot) { s.Settings.MaxRetries = 0 }
	for _, tc := range []struct {
		name string
		s    Snapshot
		want string
	}{
		{"two failures are under the limit", snapshot(failed(2, cpu)), ""},
		{"three failures stop a new revision", snapshot(failed(3, cpu)), stopped},
		{"max-failures 0 is off", snapshot(failed(9, cpu), func(s *Snapshot) { s.Settings.MaxFailures = 0 }), ""},
		{"transient failures are under the rate", snapshot(failed(9, pressure)), ""},
		{"transient failures meet the rate", snapshot(failed(10, pressure)), stopped},
		{"max-failure-rate 0 is off", snapshot(failed(99, pressure), func(s *Snapshot) { s.Settings.MaxFailureRate.Count = 0 }), ""},
		{"old dead pods trip nothing", snapshot(failed(99, cpu), func(s *Snapshot) { s.Pods.EndWitnessed = time.Time{} }), ""},
		{"a failure does not stay fresh", snapshot(failed(99, cpu), func(s *Snapshot) { s.Pods.EndWitnessed = ago(60) }), ""},
		{"a revision that wants no pods does not trip", snapshot(failed(99, cpu), wants(0)), ""},
		{"an established revision may lose all its pods", snapshot(failed(22, cpu), wants(20), established), ""},
		{"an established revision trips past that", snapshot(failed(23, cpu), wants(20), established), stopped},
		{"the allowance is the pods that ran at the first failure", snapshot(failed(5, cpu), wants(20), established, func(s *Snapshot) { s.Pods.RunningAtFirst = 2 }), stopped},

		{"each pod that another node admits allows one more rejection", snapshot(failed(10, cpu), wants(40), pods(8, starting)), ""},
		{"and no more", snapshot(failed(11, cpu), wants(40), pods(8, starting)), "Capped: capped at 8, retry in 30s"},
		{"but no eviction", snapshot(failed(3, storage), wants(40), pods(8, starting)), "Capped: capped at 8, retry in 30s"},

		{"twenty containers that restart twice trip nothing", snapshot(crashing(20, 2), wants(20)), ""},
		{"one that restarts five times stops a new revision", snapshot(crashing(1, 5)), stopped},
		{"restarts never trip an established one", snapshot(crashing(1, 500), established), ""},

		{"Ready pods survive, even on the bad node", snapshot(failed(8, cpu), wants(5), serving(2)), "Capped: capped at 2, retry in 30s"},
		{"pods that were Ready survive", snapshot(failed(3, storage), pods(1, ledger.LivePod{Node: "bad", WasReady: true})), "Capped: capped at 1, retry in 30s"},
		{"pods starting elsewhere survive a node's fault", snapshot(failed(3, cpu), wants(4), pods(2, elsewhere), pods(1, ledger.LivePod{}), pods(1, ledger.LivePod{Node: "bad"})), "Capped: capped at 2, retry in 30s"},
		{"so do those that a full node has admitted", snapshot(failed(3, cpu), wants(4), pods(3, admitted), pods(1, ledger.LivePod{Node: "bad"})), "Capped: capped at 3, retry in 30s"},
		{"but not if it evicts pods too", snapshot(failed(3, cpu), failed(1, pressure), wants(4), pods(3, admitted)), stopped},
		{"for whatever cause", snapshot(failed(2, cpu), failed(1, storage), pods(1, admitted)), stopped},
		{"pods starting elsewhere survive the workload's fault too", snapshot(failed(3, storage), pods(1, elsewhere)), "Capped: capped at 1, retry in 30s"},
		{"but not a crash loop, which ends no pod", snapshot(crashing(1, 5), wants(2), pods(2, elsewhere)), stopped},
		{"the workload's fault is not retried", snapshot(failed(3, storage), pods(1, admitted)), "Stopped: stopped at 0, fail"},
		{"a mix of faults is retried", snapshot(failed(1, storage), failed(2, cpu)), stopped},
		{"a Ready pod that only the Deployment knows is kept", snapshot(failed(3, cpu), func(s *Snapshot) { s.ReadyReplicas = 1 }), "Stopped: stopped at 0, scale 1, retry in 30s"},
		{"a rolling Deployment with a Ready pod is not held", snapshot(failed(9, cpu), serving(1), rolling), "StormContinues"},
		{"pods of two templates show a roll", snapshot(failed(9, cpu), serving(1), pods(1, ledger.LivePod{Template: "new"})), "StormContinues"},
		{"a rolling Deployment with none is", snapshot(failed(3, cpu), rolling), stopped},
		{"a roll during a cap lowers nothing", snapshot(held(3, cpu, 5), failed(1, cpu), serving(2), rolling, wants(4)), "capped at 3, scale 4, retry in 25s"},
		{"a shared Route keeps an established revision unmarked", snapshot(failed(4, cpu), established, sharesRoute), "Stopped: stopped at 0, retry in 30s, lift"},
		{"a new one is marked all the same", snapshot(failed(3, cpu), sharesRoute), stopped},

		{"a cap does not fall for a drain", snapshot(held(3, cpu, 5), serving(1)), "capped at 3, retry in 25s"},
		{"nor for a restart", snapshot(held(3, cpu, 5), serving(1), crashing(1, 9)), "capped at 3, retry in 25s"},
		{"it falls for a counted failure", snapshot(held(3, cpu, 5), serving(1), failed(1, cpu)), "capped at 1, retry in 25s"},
		{"a stop gives way to a pod that turned Ready", snapshot(held(0, cpu, 5), serving(1), wants(1)), "Capped: capped at 1, retry in 25s"},
		{"even after the scale was written", snapshot(held(2, cpu, 5), serving(3)), "capped at 3, retry in 25s"},
		{"a roll's surge pods raise no cap", snapshot(held(8, cpu, 5), serving(10), rolling), "capped at 8, retry in 25s"},
		{"no Ready pod raises it above what was wanted", snapshot(held(8, cpu, 5), serving(12), wanted(10)), "capped at 10, retry in 25s"},
		{"or above max-scale", snapshot(held(8, cpu, 5), serving(12), func(s *Snapshot) { s.MaxScale = 9 }), "capped at 9, retry in 25s"},
		{"a scale by hand is undone", snapshot(held(0, cpu, 5), wants(7)), "stopped at 0, retry in 25s, fail"},

		{"a retry comes when due", snapshot(held(0, cpu, 30)), "Retrying: retry 1, trial of 1"},
		{"the delay doubles", snapshot(held(0, cpu, 5), retried(1, 6)), "stopped at 0, retry in 55s, fail"},
		{"up to its limit", snapshot(held(0, cpu, 5), retried(1000, 6), established), "stopped at 0, retry in 1m55s, fail"},
		{"auto ends at the progress deadline", snapshot(held(0, cpu, 5), retried(5, 6), func(s *Snapshot) { s.Record.Causes[0].First = ago(580) }), "stopped at 0, fail"},
		{"but gives some retries first", snapshot(held(0, cpu, 5), func(s *Snapshot) { s.ProgressDeadline = time.Second }), "stopped at 0, retry in 25s, fail"},
		{"news of the blamed node retries at once", snapshot(held(0, cpu, 5), nodeChanged("bad", 1)), "Retrying: retry 1, trial of 1"},
		{"even if the retries had run out", snapshot(held(0, cpu, 900), retried(9, 901), nodeChanged("bad", 1)), "Retrying: retry 10, trial of 1"},
		{"but not if there are to be none", snapshot(held(0, cpu, 5), noRetries, nodeChanged("bad", 1)), "stopped at 0, fail"},
		{"nor for the workload's fault", snapshot(held(0, storage, 5), nodeChanged("bad", 1)), "stopped at 0, fail"},
		{"nor for another node", snapshot(held(0, cpu, 5), nodeChanged("good", 1)), "stopped at 0, retry in 25s, fail"},
		{"nor for news from before the failures", snapshot(held(0, cpu, 5), nodeChanged("bad", 9)), "stopped at 0, retry in 25s, fail"},
		{"nor twice for the same news", snapshot(held(0, cpu, 5), retried(1, 6), nodeChanged("bad", 7), func(s *Snapshot) { s.Record.Causes[0].First = ago(9) }), "stopped at 0, retry in 55s, fail"},
		{"the newest revision is retried with no Route", snapshot(held(0, cpu, 30), reserve, newest), "Retrying: retry 1, trial of 1"},
		{"max-retries 0 makes the first stop final", snapshot(held(0, cpu, 500), func(s *Snapshot) { s.Settings.MaxRetries = 0 }), "stopped at 0, fail"},
		{"but never for an established revision", snapshot(held(0, storage, 5000), established, func(s *Snapshot) { s.Settings.MaxRetries = 0 }), "Retrying: retry 1, trial of 1"},
		{"a capped revision that goes into reserve is released", snapshot(held(2, cpu, 5), serving(2), reserve, func(s *Snapshot) { s.ReserveSince = now }), "Released: lift"},
		{"one that storms in reserve is capped", snapshot(failed(9, cpu), serving(1), reserve), "Capped: capped at 1, retry in 30s"},
		{"and stays so", snapshot(held(2, cpu, 5), serving(2), reserve), "capped at 2, retry in 25s"},
		{"until its delay is over", snapshot(held(2, cpu, 30), serving(2), reserve), "Released: lift"},
		{"a stopped one waits", snapshot(held(0, cpu, 5000), established, reserve), "stopped at 0, fail"},
		{"a retry has a fresh count", snapshot(retrying(5), failed(2, cpu)), "retry 1"},
		{"a failed retry stops again", snapshot(retrying(5), failed(3, cpu)), "Stopped: stopped at 0, retry in 1m0s, fail"},
		{"a retry that only the workload fails is the last", snapshot(retrying(5), failed(3, storage)), "Stopped: stopped at 0, fail"},
		{"a stable pod ends a retry", snapshot(retrying(40), serving(1), func(s *Snapshot) { s.Pods.Stable = ago(35) }), "Recovered: lift"},
		{"a stable pod between failures clears the back-off", snapshot(held(1, cpu, 5), retried(4, 50), serving(1), func(s *Snapshot) { s.Pods.Stable = ago(40) }), "capped at 1, retry in 25s"},
		{"a retry that needs no new pod ends", snapshot(retrying(30), serving(1)), "Recovered: lift"},
		{"one whose pod is still starting goes on", snapshot(retrying(300), pods(1, elsewhere)), "retry 1"},
		{"one that the autoscaler gave up is stopped, to be retried", snapshot(retrying(700), wants(0), established), "Stopped: stopped at 0, retry in 1m0s, fail"},

		{"a retry adds one pod to a cap", snapshot(held(3, cpu, 30), serving(3), lastAdded(4)), "Retrying: retry 1, trial of 4"},
		{"or twice as many as the last, with a pod on a good node", snapshot(held(1, cpu, 30), pods(1, good), lastAdded(4)), "Retrying: retry 1, trial of 9"},
		{"no more than it wanted", snapshot(held(1, cpu, 30), pods(1, good), lastAdded(32)), "Retrying: retry 1, trial of 40"},
		{"not even by one pod", snapshot(held(3, cpu, 30), serving(3), wanted(3)), "Retrying: retry 1, trial of 3"},
		{"and never past max-scale", snapshot(held(1, cpu, 30), pods(1, good), lastAdded(4), func(s *Snapshot) { s.MaxScale = 5 }), "Retrying: retry 1, trial of 5"},
		{"a new revision's full scale keeps to max-scale", snapshot(retrying(5), onTrial, wanted(9), pods(1, admitted), func(s *Snapshot) { s.MaxScale = 5 }), "retry 1, trial of 5"},
		{"a trial waits for its pod", snapshot(retrying(5), onTrial, pods(1, elsewhere)), "retry 1, trial of 1"},
		{"one failure ends it", snapshot(retrying(5), onTrial, failed(1, pressure)), "Stopped: stopped at 0, retry in 1m0s, fail"},
		{"so does a crash loop, even of an established revision", snapshot(retrying(5), onTrial, established, crashing(1, 5)), "Stopped: stopped at 0, retry in 1m0s, fail"},
		{"and the progress deadline", snapshot(retrying(600), onTrial), "Stopped: stopped at 0, retry in 1m0s, fail"},
		{"after rejections, an admitted pod passes", snapshot(retrying(5), onTrial, pods(1, admitted)), "retry 1, hand back at 1"},
		{"after evictions it does not", snapshot(retrying(5), onTrial, because(pressure), pods(1, admitted)), "retry 1, trial of 1"},
		{"unless rejections followed them", snapshot(retrying(5), onTrial, pods(1, admitted), earlier(pressure)), "retry 1, hand back at 1"},
		{"and the workload is not to blame", snapshot(retrying(5), onTrial, pods(1, admitted), earlier(storage)), "retry 1, trial of 1"},
		{"but a Ready one does", snapshot(retrying(5), onTrial, because(pressure), serving(1)), "retry 1, hand back at 1"},
		{"and one that cannot be scheduled", snapshot(retrying(5), onTrial, func(s *Snapshot) {
			s.Pods.Blocked = []guard.Tally{{Cause: failure.Unschedulable, Count: 1}}
		}), "retry 1, hand back at 1"},
		{"an established revision goes back at its min-scale", snapshot(retrying(5), onTrial, established, minScale3, pods(1, admitted)), "retry 1, hand back at 3"},
		{"a new one is kept there while it is marked", snapshot(retrying(5), onTrial, minScale3, pods(1, admitted)), "retry 1, trial of 3"},
		{"and while its autoscaler thinks so", snapshot(retrying(5), onTrial, minScale3, wants(3), func(s *Snapshot) { s.Failed = false }), "retry 1, trial of 3"},
		{"under the usual limits", snapshot(retrying(5), onTrial, minScale3, wants(3), failed(2, cpu)), "retry 1, trial of 3"},
		{"and no longer", snapshot(retrying(5), onTrial, minScale3, wants(3), func(s *Snapshot) { s.Failed, s.Unreachable = false, false }), "retry 1, hand back at 3"},
		{"nor past the progress deadline", snapshot(retrying(600), onTrial, minScale3, wants(3)), "retry 1, hand back at 3"},
		{"nor in reserve", snapshot(retrying(5), onTrial, minScale3, pods(1, admitted), reserve), "retry 1, hand back at 1"},
		{"a stable pod does not cut a trial short", snapshot(retrying(100), onTrial, minScale3, serving(1), func(s *Snapshot) { s.Pods.Stable = ago(40) }), "retry 1, trial of 3"},

		{"the annotation releases", snapshot(held(0, storage, 5), func(s *Snapshot) { s.ReleaseAsked = true }), "Released: lift"},
		{"a held class with no record is released", snapshot(held(0, cpu, 5), func(s *Snapshot) { s.Record = nil }), "Released: lift"},
		{"a dry run releases", snapshot(held(0, cpu, 5), dryRun), "Released: lift"},
		{"so does disabling", snapshot(held(2, cpu, 5), disabled), "Released: lift"},
		{"a dry run says that it would stop", snapshot(failed(3, cpu), dryRun), "WouldStop"},
		{"or cap", snapshot(failed(9, cpu), serving(1), dryRun), "WouldCap"},
		{"disabled does nothing", snapshot(failed(99, cpu), disabled), ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			v := Decide(tc.s, Local{}, now)
			if got := outcome(v); got != tc.want {
				t.Errorf("got %q, want %q", got, tc.want)
			}
			if pruning := v.KeepDead != config.KeepAll; pruning != (tc.s.Settings.Mode == config.Enforce) {
				t.Errorf("pruning = %t in mode %s", pruning, tc.s.Settings.Mode)
			}
			if v.Record.Held() && !v.Record.RetryAt.IsZero() && (v.Recheck.IsZero() || v.Recheck.After(v.Record.RetryAt)) {
				t.Errorf("recheck at %v would miss the retry at %v", v.Recheck, v.Record.RetryAt)
			}
		})
	}
}

func TestADryRunsStopLastsAsLongAsTheFailures(t *testing.T) {
	storm := failed(3, failure.OutOfCPU)
	var l Local
	for i, round := range []struct {
		s    Snapshot
		want Step
	}{
		{snapshot(storm, dryRun), StepWouldStop},
		{snapshot(storm, pods(1, ledger.LivePod{Node: "good"}), dryRun), StepWouldStop},
		{snapshot(serving(1), dryRun), ""},
		{snapshot(failed(9, failure.OutOfCPU), serving(1), dryRun), StepWouldCap},
		{snapshot(storm, dryRun), StepWouldStop},
	} {
		d := Decide(round.s, l, now)
		if l, _ = l.After(round.s, d, Outcome{}, now); d.Step != round.want {
			t.Errorf("round %d: got %q, want %q", i, d.Step, round.want)
		}
	}
}

func reported(status corev1.ConditionStatus, reason string, seconds int) option {
	return func(s *Snapshot) {
		s.Reported = health(status, reason, "as before", ago(seconds))
	}
}

func TestReports(t *testing.T) {
	const cpu = failure.OutOfCPU
	wasFailing := reported(corev1.ConditionFalse, "OutOfCPU", 10)
	for _, tc := range []struct {
		name string
		s    Snapshot
		// want is the status and reason, then parts of the message in order.
		want []string
	}{
		{"a revision that never failed gets no condition", snapshot(serving(1)), nil},
		{"a first failure shows", snapshot(failed(1, cpu)), []string{"False OutOfCPU", "bad rejected 1 pod"}},
		{"but not ahead of a hold", snapshot(failed(1, cpu), func(s *Snapshot) { s.Pods.Failures[0].First = now }), nil},
		{"which may follow for as long as pods keep ending", snapshot(failed(2, cpu), func(s *Snapshot) { s.Pods.EndWitnessed = now }), nil},
		{"within reason", snapshot(failed(2, cpu), func(s *Snapshot) { s.Pods.Failures[0].First, s.Pods.EndWitnessed = ago(3), now }), []string{"False OutOfCPU"}},
		{"nor ahead of a look-up", snapshot(crashing(1, 1), func(s *Snapshot) { s.Pods.VagueSince = ago(1) }), nil},
		{"unless that is slow", snapshot(crashing(1, 1), func(s *Snapshot) { s.Pods.VagueSince = ago(2) }), []string{"False CrashLoop"}},
		{"counts are not rewritten for each pod", snapshot(failed(9, cpu), dryRun, reported(corev1.ConditionFalse, "OutOfCPU", 1)), []string{"False OutOfCPU", "as before"}},
		{"the workload's cause comes first", snapshot(failed(2, cpu), failed(1, failure.EphemeralStorageExceeded)),
			[]string{"False EphemeralStorageExceeded", "Scaled to zero: 1 pod was evicted", "rejected 2 pods", "Raise", ". Retry 1 at 14:00:30Z"}},
		{"a final stop says how to release", snapshot(failed(3, failure.EphemeralStorageExceeded)),
			[]string{"False EphemeralStorageExceeded", "kn revision guard release app-00001 -n ns"}},
		{"retries add up", snapshot(retrying(5), failed(3, cpu)), []string{"False OutOfCPU", "6 pods", "Retry 2 at"}},
		{"a dry run says what it would do", snapshot(failed(9, cpu), serving(2), wants(3), dryRun), []string{"False OutOfCPU", "would have capped at 2 replicas"}},
		{"a roll says that the storm goes on", snapshot(failed(9, cpu), serving(1), rolling), []string{"False OutOfCPU", "The storm goes on"}},
		{"so does a cap with no Ready pod", snapshot(held(1, cpu, 5), rolling), []string{"False OutOfCPU", "The storm goes on"}},
		{"cordoned nodes are named", snapshot(func(s *Snapshot) {
			s.Pods.Blocked, s.Cordoned = []guard.Tally{{Cause: failure.NodesCordoned, Count: 1, First: ago(5)}}, []string{"node-9"}
		}), []string{"False NodesCordoned", "node-9"}},
		{"a quota shows", snapshot(func(s *Snapshot) { s.Refused = &failure.Failure{Cause: failure.PodCreationRefused} }), []string{"False PodCreationRefused"}},
		{"recovery turns it True", snapshot(wasFailing, serving(1)), []string{"True "}},
		{"a release proves nothing", snapshot(wasFailing, held(0, cpu, 5), func(s *Snapshot) { s.ReleaseAsked = true }), []string{"Unknown Released"}},
		{"until a pod is Ready", snapshot(reported(corev1.ConditionUnknown, guard.ReasonReleased, 5), serving(1)), []string{"True "}},
		{"disabling takes it away", snapshot(wasFailing, failed(1, cpu), disabled), nil},
	} {
		t.Run(tc.name, func(t *testing.T) {
			got := Decide(tc.s, Local{}, now).Health
			if got == nil || tc.want == nil {
				if got != nil || tc.want != nil {
					t.Fatalf("got %+v, want %q", got, tc.want)
				}
				return
			}
			if string(got.Status)+" "+got.Reason != tc.want[0] || got.Severity != apis.ConditionSeverityWarning {
				t.Errorf("got %+v, want %q", got, tc.want[0])
			}
			rest := got.Message
			for _, part := range tc.want[1:] {
				var ok bool
				if _, rest, ok = strings.Cut(rest, part); !ok {
					t.Fatalf("%q is missing or out of order in: %s", part, got.Message)
				}
			}
		})
	}
}

func TestAReportWaitsWhileItWouldWakeServing(t *testing.T) {
	crashed := func(s *Snapshot) { s.Pods.FailsRevision = true }
	available := func(s *Snapshot) { s.ReadyReplicas = 1 }
	for name, tc := range map[string]struct {
		s     Snapshot
		waits bool
	}{
		"established, with no pod available": {snapshot(crashing(1, 2), crashed, established), true},
		"in a dry run":                       {snapshot(crashing(1, 2), crashed, established, dryRun), true},
		"a new revision":                     {snapshot(crashing(1, 2), crashed), false},
		"one that would lose pods":           {snapshot(crashing(1, 2), crashed, wants(3)), true},
		"with a pod available":               {snapshot(crashing(1, 2), crashed, serving(1), available), false},
		"failed already":                     {snapshot(crashing(1, 2), crashed, established, func(s *Snapshot) { s.NotReady = true }), false},
		"with no pod that Serving minds":     {snapshot(failed(1, failure.OutOfCPU), established), false},
	} {
		d := Decide(tc.s, Local{}, now)
		if (d.Health == nil) != tc.waits || d.State() != StateFailing || len(d.Events) != 1 || d.Events[0].Reason != ReasonPodsFailing {
			t.Errorf("%s: the decision is %+v", name, d)
		}
	}
}

func TestAMessageGivesNoFigureTwice(t *testing.T) {
	const detail = "requested 1025m, used 1305m of 2000m"
	s := snapshot(failed(3, failure.OutOfCPU), func(s *Snapshot) { s.Pods.Failures[0].Detail = detail })
	if message := Decide(s, Local{}, now).Health.Message; strings.Count(message, detail) != 1 {
		t.Errorf("the message is: %s", message)
	}
}

func TestARecordStaysSmallHoweverManyNodesFail(t *testing.T) {
	record := Decide(snapshot(failed(3, failure.OutOfCPU), func(s *Snapshot) {
		for i := range 1000 {
			s.Pods.Failures = append(s.Pods.Failures, guard.Tally{Cause: failure.OutOfCPU, Node: fmt.Sprint(i), Count: 1, First: ago(9), Last: ago(9)})
		}
	}), Local{}, now).Record
	var total int32
	for _, tally := range record.Causes {
		total += tally.Count
	}
	if len(record.Causes) != maxNodeTallies+1 || total != 1003 {
		t.Errorf("%d tallies count %d pods", len(record.Causes), total)
	}
}

func TestPruneKeepsTheFirstAndTheNewest(t *testing.T) {
	var dead []ledger.DeadPod
	for i, name := range "abcdef" {
		dead = append(dead, ledger.DeadPod{Name: string(name), Created: ago(10 - i)})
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
