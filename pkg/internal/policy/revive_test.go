package policy

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// givenUp is a service's only revision, which Knative has just scaled to zero.
func givenUp(cause guard.Cause, knownFor int) option {
	return func(s *Snapshot) {
		s.Newest, s.Replicas, s.GivenUpAt = true, 0, ago(5)
		s.Stored.Causes = []guard.Tally{{Cause: cause, Count: 1, First: ago(600), Last: ago(600)}}
		s.Stored.Conditions = []metav1.Condition{{Type: string(guard.ConditionPodsHealthy), LastTransitionTime: metav1.NewTime(ago(knownFor))}}
	}
}

func reviving(seconds int) option {
	return func(s *Snapshot) {
		retrying(seconds)(s)
		onTrial(s)
		because(failure.Unschedulable)(s)
		s.Newest, s.Stored.Hold.GivenUpAt = true, ago(700)
	}
}

func TestRulesOfRevisionsThatCannotStart(t *testing.T) {
	const final, waits = "Stopped: stopped at 0, fail", "trial 1, keep at 1"
	noRoom := givenUp(failure.Unschedulable, 600)
	cannotPull := ledger.LivePod{Node: "good", Admitted: true, Block: guard.Tally{Cause: failure.ImagePullFailed}}
	stoppedAfterDeadline := func(s *Snapshot) {
		held(0, failure.ImagePullFailed, 500)(s)
		s.Newest, s.OtherReady, s.Unreachable, s.Stored.Hold.GivenUpAt = true, true, true, ago(500)
	}
	refused := func(s *Snapshot) {
		s.Refused = &failure.Failure{Cause: failure.PodCreationRefused, Variant: "PolicyDenied"}
	}
	noAddress := func(seconds int) ledger.LivePod {
		return ledger.LivePod{Node: "bad", Admitted: true, Started: ago(seconds), Block: guard.Tally{Cause: failure.SandboxFailed, Variant: "NoAddress"}}
	}
	for _, tc := range []struct {
		name               string
		options            []option
		want               string
		deleted, abandoned int
	}{
		{name: "Knative's giving up is a stop, with a retry", options: []option{noRoom}, want: "Stopped: stopped at 0, retry in 2s, fail"},
		{name: "but not if the guard learned of the cause afterwards", options: []option{givenUp(failure.Unschedulable, 1)}},
		{name: "nor in a dry run", options: []option{noRoom, dryRun}},
		{name: "the workload's own fault is not retried", options: []option{givenUp(failure.ConfigMissing, 600)}, want: final},
		{name: "nor is a revision beside a Ready one", options: []option{noRoom, func(s *Snapshot) { s.OtherReady = true }}, want: final},
		{name: "nor an older one", options: []option{noRoom, func(s *Snapshot) { s.Newest = false }}, want: final},
		{name: "revive-window 0 is off", options: []option{noRoom, func(s *Snapshot) { s.Settings.ReviveWindow = 0 }}, want: final},
		{name: "and so is max-retries 0", options: []option{noRoom, noRetries}, want: final},
		{name: "a mark that Serving writes back starts no pod", options: []option{wants(0), func(s *Snapshot) { s.Marked = true }}, want: "hand back at 0, lift"},
		{name: "a release tries one with no record", options: []option{givenUp(failure.ConfigMissing, 1), askRelease}, want: "Released: hand back at 1, lift"},
		{name: "a release keeps the class until Serving has seen the mark go", want: "Released: keep at 1, lift",
			options: []option{held(0, failure.OutOfCPU, 5), askRelease, func(s *Snapshot) { s.Unreachable = true }}},
		{name: "also while a Serving that lags has yet to see the first pod", want: "keep at 1, lift", options: []option{askRelease, func(s *Snapshot) {
			s.ClassHeld, s.Behind, s.ReleaseSeen, s.Stored.ClearedAt = true, true, true, &metav1.MicroTime{Time: ago(5)}
		}}},
		{name: "but not once it has failed anew", want: "hand back at 1, lift", options: []option{askRelease, failed(1, failure.CrashLoop), func(s *Snapshot) {
			s.ClassHeld, s.Unreachable, s.ReleaseSeen, s.Stored.ClearedAt = true, true, true, &metav1.MicroTime{Time: ago(5)}
		}}},
		{name: "one that is stored is not stored again", want: "hand back at 1, lift", options: []option{askRelease, func(s *Snapshot) {
			s.ClassHeld, s.Stored.History.Actions = true, []guard.Action{{Reason: string(StepReleased), Time: ago(1)}}
		}}},
		{name: "the class is not kept for long", want: "hand back at 1, lift", options: []option{askRelease, func(s *Snapshot) {
			s.ClassHeld, s.Unreachable, s.ReleaseSeen, s.Stored.ClearedAt = true, true, true, &metav1.MicroTime{Time: ago(11)}
		}}},
		{name: "even if another clock dated the release", want: "hand back at 1, lift", options: []option{askRelease, func(s *Snapshot) {
			s.ClassHeld, s.Unreachable, s.ReleaseSeen, s.Stored.ClearedAt = true, true, true, &metav1.MicroTime{Time: ago(-3600)}
		}}},
		{name: "a weaker mode leaves it at zero, as Knative did", options: []option{stoppedAfterDeadline, dryRun}, want: "stopped at 0, scale to zero false, hand back at 0, lift"},
		{name: "and drops the record once the class is back", want: "Released: hand back at 0, lift",
			options: []option{stoppedAfterDeadline, dryRun, func(s *Snapshot) { s.ClassHeld = false }}},
		{name: "unless a release is asked for", options: []option{stoppedAfterDeadline, dryRun, askRelease}, want: "Released: keep at 1, lift"},
		{name: "or it has served since", options: []option{stoppedAfterDeadline, dryRun, established}, want: "Released: keep at 1, lift"},
		{name: "the guard's own stop goes on past the deadline", want: "stopped at 0, retry in 15s, fail",
			options: []option{held(0, failure.OutOfCPU, 5), retried(40, 6), newest, began(900)}},
		{name: "until the window is over", want: "stopped at 0, fail", options: []option{held(0, failure.OutOfCPU, 5), retried(40, 6), newest, began(4200)}},

		{name: "an unschedulable pod waits, alone", options: []option{reviving(690), minScale3, pods(1, ledger.LivePod{Unschedulable: true})}, want: waits},
		{name: "so does one that is starting", options: []option{reviving(99), pods(1, ledger.LivePod{Admitted: true})}, want: waits},
		{name: "one that is stuck gets 20s", options: []option{reviving(19), pods(1, cannotPull)}, want: waits},
		{name: "and is then replaced", options: []option{reviving(20), pods(1, cannotPull)}, want: "Retrying: trial 2, keep at 1", deleted: 1},
		{name: "a pod that is refused is asked for again, since the ReplicaSet's back-off reaches 16 minutes",
			options: []option{reviving(1), refused}, want: "Stopped: stopped at 0, retry in 4s, fail"},
		{name: "a Ready pod brings the full scale", options: []option{reviving(5), minScale3, serving(1)}, want: "retry 1, keep at 3"},
		{name: "the window's end stops it", options: []option{reviving(5), func(s *Snapshot) { s.Settings.ReviveWindow = time.Minute }}, want: final},
		{name: "and so does a newer revision", options: []option{reviving(5), func(s *Snapshot) { s.Newest = false }}, want: final},

		{name: "a pod that its node keeps from starting gets a minute", options: []option{steering, pods(1, noAddress(59))}},
		{name: "and is then given up", options: []option{steering, pods(1, noAddress(60))}, abandoned: 1},
		{name: "unless no other node fits", options: []option{pods(1, noAddress(60))}},
		{name: "or its replacement could not be steered", options: []option{steering, webhookDown, pods(1, noAddress(60))}},
		{name: "or it has been Ready", options: []option{steering, pods(1, noAddress(60)), func(s *Snapshot) { s.Pods.Live[0].WasReady = true }}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			d := Decide(snapshot(append([]option{usualDelay}, tc.options...)...), now)
			deleted, abandoned := len(d.Delete), len(d.Abandon)
			d.Pods = Pods{}
			if got := outcome(d); got != tc.want || deleted != tc.deleted || abandoned != tc.abandoned {
				t.Errorf("got %q, %d pods deleted and %d abandoned; want %q, %d and %d", got, deleted, abandoned, tc.want, tc.deleted, tc.abandoned)
			}
		})
	}
}

func TestARefusalThatLedToAHoldIsNotOfTheGuardsChange(t *testing.T) {
	s := snapshot(held(0, failure.PodCreationRefused, 1), wants(1))
	s.Refused = &failure.Failure{Cause: failure.PodCreationRefused, Variant: "PolicyDenied"}
	if Decide(s, now).Unpaced {
		t.Error("Its pods are no longer paced")
	}
}
