package report

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/apis"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
)

const cpu = failure.OutOfCPU

var now = time.Date(2026, 3, 2, 14, 0, 0, 0, time.UTC)

func ago(seconds int) time.Time { return now.Add(-time.Duration(seconds) * time.Second) }

type option func(*policy.Snapshot)

func snapshot(options ...option) policy.Snapshot {
	s := policy.Snapshot{
		Revision: types.NamespacedName{Namespace: "ns", Name: "app-00001"}, UID: "uid",
		Settings: config.Defaults(), Deployment: policy.Deployment{Replicas: 1, ProgressDeadline: 10 * time.Minute},
	}
	s.Settings.RetryDelay, s.Pods.RunningAtFirst = 30*time.Second, -1
	for _, o := range options {
		o(&s)
	}
	if policy.AtLimit(s) && s.AtLimitSince.IsZero() {
		s.AtLimitSince = ago(2)
	}
	return s
}

// failed ends n pods on node "bad", two seconds ago.
func failed(n int, cause guard.Cause) option {
	return func(s *policy.Snapshot) {
		s.Pods.Failures = append(s.Pods.Failures, guard.Tally{Cause: cause, Node: "bad", Count: int32(n), First: ago(2), Last: ago(2)})
		s.Pods.Ends.Recent += n
		s.Pods.EndWitnessed = ago(2)
		if failure.KindOf(cause) == failure.Permanent {
			s.Pods.Ends.Permanent += n
		}
	}
}

func crashing(restarts int32) option {
	return func(s *policy.Snapshot) {
		s.Pods.Failures = append(s.Pods.Failures, guard.Tally{Cause: failure.CrashLoop, Count: restarts, First: ago(60), Last: ago(2)})
		s.Pods.Crashes = append(s.Pods.Crashes, ledger.Crash{Restarts: restarts, Witnessed: ago(2)})
	}
}

func pods(n int, pod ledger.LivePod) option {
	return func(s *policy.Snapshot) {
		for range n {
			pod.Name = fmt.Sprint("pod-", len(s.Pods.Live))
			s.Pods.Live = append(s.Pods.Live, pod)
		}
	}
}

func serving(n int) option { return pods(n, ledger.LivePod{Node: "bad", Ready: true, WasReady: true}) }

func wants(n int32) option { return func(s *policy.Snapshot) { s.Replicas = n } }

// held gives a record whose hold began some seconds ago.
func held(replicas int32, cause guard.Cause, seconds int) option {
	return func(s *policy.Snapshot) {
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
	return func(s *policy.Snapshot) { s.Stored.Hold.Retries, s.Stored.Hold.RetriedAt = times, ago(seconds) }
}

func retrying(seconds int) option {
	return func(s *policy.Snapshot) {
		held(0, failure.OutOfCPU, seconds+30)(s)
		retried(1, seconds)(s)
		s.Stored.Hold.State, s.ClassHeld, s.AutoscalerHeld, s.Replicas, s.Failed = guard.StateRetrying, false, false, 1, true
	}
}

func established(s *policy.Snapshot) { s.InitializedAt = ago(3600) }

func inDryRun(s *policy.Snapshot) { s.Settings.Mode = config.DryRun }

func disabled(s *policy.Snapshot) { s.Settings.Mode = config.Disabled }

func reportOf(s policy.Snapshot) Report { return New(s, policy.Decide(s, now), nil, now) }

func reported(status corev1.ConditionStatus, reason string, seconds int) option {
	return func(s *policy.Snapshot) {
		s.Reported = health(status, reason, "as before", ago(seconds))
	}
}

func TestReports(t *testing.T) {
	wasFailing := reported(corev1.ConditionFalse, "OutOfCPU", 10)
	for _, tc := range []struct {
		name string
		s    policy.Snapshot
		// want is the status and reason, then parts of the message in order.
		want []string
	}{
		{"a revision that never failed gets no condition", snapshot(serving(1)), nil},
		{"a first failure shows", snapshot(failed(1, cpu)), []string{"False OutOfCPU", "bad rejected 1 pod"}},
		{"but not ahead of a hold", snapshot(failed(1, cpu), func(s *policy.Snapshot) { s.Pods.Failures[0].First = now }), nil},
		{"nor ahead of a look-up", snapshot(crashing(1), func(s *policy.Snapshot) { s.Pods.VagueSince = ago(1) }), nil},
		{"unless that is slow", snapshot(crashing(1), func(s *policy.Snapshot) { s.Pods.VagueSince = ago(2) }), []string{"False CrashLoop"}},
		{"counts are not rewritten for each pod", snapshot(failed(9, cpu), inDryRun, reported(corev1.ConditionFalse, "OutOfCPU", 1)), []string{"False OutOfCPU", "as before"}},
		{"the workload's cause comes first", snapshot(failed(2, cpu), failed(1, failure.EphemeralStorageExceeded)),
			[]string{"False EphemeralStorageExceeded", "Scaled to zero: 1 pod was evicted", "rejected 2 pods", "Raise", ". Retry 1 at 14:00:30Z"}},
		{"a final stop says how to release", snapshot(failed(3, failure.EphemeralStorageExceeded)),
			[]string{"False EphemeralStorageExceeded", "kn revision guard release app-00001 -n ns"}},
		{"retries add up", snapshot(retrying(5), failed(3, cpu)), []string{"False OutOfCPU", "6 pods", "Retry 2 at"}},
		{"a dry run says what it would do", snapshot(failed(9, cpu), serving(2), wants(3), inDryRun), []string{"False OutOfCPU", "would have capped at 2 replicas"}},
		{"a dead webhook is why the storm goes on", snapshot(failed(9, cpu), serving(1), func(s *policy.Snapshot) { s.WebhookDown = true }), []string{"False OutOfCPU", "The storm goes on", "cannot reach"}},
		{"or a policy that refuses the changes", snapshot(failed(9, cpu), serving(1), func(s *policy.Snapshot) { s.PatchDenied = true }), []string{"False OutOfCPU", "The storm goes on", "refuses"}},
		{"steering is told", snapshot(failed(1, cpu), func(s *policy.Snapshot) { s.Avoid = []string{"bad"} }), []string{"False OutOfCPU", "New pods avoid bad"}},
		{"so is a cap", snapshot(failed(3, cpu), serving(1)), []string{"False OutOfCPU", "Capped at 1 replica: ", "Retry 1 at"}},
		{"cordoned nodes are named", snapshot(func(s *policy.Snapshot) {
			s.Pods.Blocked, s.Cordoned = []guard.Tally{{Cause: failure.NodesCordoned, Count: 1, First: ago(5)}}, []string{"node-9"}
		}), []string{"False NodesCordoned", "node-9"}},
		{"a quota shows", snapshot(func(s *policy.Snapshot) { s.Refused = &failure.Failure{Cause: failure.PodCreationRefused} }), []string{"False PodCreationRefused"}},
		{"recovery turns it True", snapshot(wasFailing, serving(1)), []string{"True "}},
		{"a release proves nothing", snapshot(wasFailing, held(0, cpu, 5), func(s *policy.Snapshot) { s.ReleaseAsked = true }), []string{"Unknown Released"}},
		{"until a pod is Ready", snapshot(reported(corev1.ConditionUnknown, guard.ReasonReleased, 5), serving(1)), []string{"True "}},
		{"disabling takes it away", snapshot(wasFailing, failed(1, cpu), disabled), nil},
	} {
		t.Run(tc.name, func(t *testing.T) {
			got := reportOf(tc.s).Health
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
	crashed := func(s *policy.Snapshot) { s.Pods.FailsRevision = true }
	available := func(s *policy.Snapshot) { s.ReadyReplicas = 1 }
	for name, tc := range map[string]struct {
		s     policy.Snapshot
		waits bool
	}{
		"established, with no pod available": {snapshot(crashing(2), crashed, established), true},
		"in a dry run":                       {snapshot(crashing(2), crashed, established, inDryRun), true},
		"a new revision":                     {snapshot(crashing(2), crashed), false},
		"one that would lose pods":           {snapshot(crashing(2), crashed, wants(3)), true},
		"with a pod available":               {snapshot(crashing(2), crashed, serving(1), available), false},
		"failed already":                     {snapshot(crashing(2), crashed, established, func(s *policy.Snapshot) { s.NotReady = true }), false},
		"with no pod that Serving minds":     {snapshot(failed(1, failure.OutOfCPU), established), false},
	} {
		d := reportOf(tc.s)
		if (d.Health == nil) != tc.waits || d.Verdict.State != guard.StateFailing || len(d.Events) != 1 || d.Events[0].Reason != ReasonPodsFailing {
			t.Errorf("%s: the decision is %+v", name, d)
		}
	}
}

func TestAMessageGivesNoFigureTwice(t *testing.T) {
	const detail = "requested 1025m, used 1305m of 2000m"
	s := snapshot(failed(3, failure.OutOfCPU), func(s *policy.Snapshot) { s.Pods.Failures[0].Detail = detail })
	if message := reportOf(s).Health.Message; strings.Count(message, detail) != 1 {
		t.Errorf("the message is: %s", message)
	}
}

func TestADryRunKeepsItsStrongestActionAndNotesARecovery(t *testing.T) {
	const storage = failure.EphemeralStorageExceeded
	stable := func(s *policy.Snapshot) { s.Pods.Stable = now }
	var stored *v1alpha1.DryRun
	for _, round := range []struct {
		name string
		s    policy.Snapshot
		want string
	}{
		{"a storm beside a Ready pod", snapshot(failed(9, cpu), serving(1)), "cap"},
		{"with none", snapshot(failed(3, storage)), "stop for good"},
		{"with one again", snapshot(failed(9, cpu), serving(1)), "stop for good"},
		{"a lull", snapshot(), "stop for good"},
		{"a stable pod", snapshot(serving(1), stable), "stop for good recovered and told"},
		{"later", snapshot(serving(1), stable), "stop for good recovered"},
		{"the next storm", snapshot(failed(9, cpu), serving(1)), "cap"},
	} {
		inDryRun(&round.s)
		round.s.Stored.DryRun = stored
		r := reportOf(round.s)
		stored = r.Verdict.DryRun
		got := string(stored.Action)
		if stored.ForGood {
			got += " for good"
		}
		if stored.RecoveredAt != nil {
			got += " recovered"
		}
		if slices.ContainsFunc(r.Events, func(e Event) bool { return e.Reason == ReasonRecoveredUnaided }) {
			got += " and told"
		}
		if got != round.want {
			t.Errorf("%s: got %q, want %q", round.name, got, round.want)
		}
	}
}

func TestNothingThatAContainerWroteIsPublished(t *testing.T) {
	const secret = "hunter2"
	r := reportOf(snapshot(crashing(5), func(s *policy.Snapshot) { s.Pods.Output = &failure.Output{Text: secret} }))
	text, err := json.Marshal([]any{r.Publish, r.Events, r.Health})
	if err != nil || r.Publish == nil || strings.Contains(string(text), secret) || !strings.Contains(r.MarkMessage, secret) {
		t.Errorf("error %v, the mark says %q, and the rest %s", err, r.MarkMessage, text)
	}
}
