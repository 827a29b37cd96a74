// Package report says what the guard tells of a revision: its verdict and its history, which a
// RevisionHealth stores, and its condition and Events. It is pure: no client, no clock.
package report

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
)

// Judge makes a revision's verdict. The controller publishes it, and the plugin calls this only where
// no controller does.
func Judge(s policy.Snapshot, d policy.Decision, now time.Time) v1alpha1.Verdict {
	slow, _ := recurring(s, d, now)
	causes := causesOf(s, d, slow)
	if len(causes) == 0 && causeStands(s, d) {
		causes = s.Stored.Causes
	}
	v := v1alpha1.Verdict{State: guard.StateHealthy, FailuresPerMinute: FailuresPerMinute(s, now), DryRun: dryRun(s, d, now)}
	if len(causes) > 0 {
		v.State, v.Causes, v.Failures = guard.StateFailing, ledger.Storable(causes), ledger.Total(causes)
		v.Cause, v.Blame, v.Avoiding = failure.Lead(causes), string(failure.LeadBlame(causes)), d.Avoid
		v.Message, v.Fix = failure.Describe(causes), fix(s, d.Record, causes)
		v.Replaced = s.Replaced()
		v.Action, v.Next = action(s, d), next(s, d, len(slow) > 0)
	}
	if record := d.Record; record != nil {
		if v.State = record.State; !record.RetryAt.IsZero() {
			v.NextRetry = &metav1.Time{Time: record.RetryAt}
		}
	}

	healthy := metav1.Condition{Type: string(guard.ConditionPodsHealthy), Status: metav1.ConditionTrue, Reason: "NoFailures", LastTransitionTime: metav1.NewTime(now)}
	if v.Cause != "" {
		healthy.Status, healthy.Reason = metav1.ConditionFalse, string(v.Cause)
	}
	v.Conditions = slices.Clone(s.Stored.Conditions)
	meta.SetStatusCondition(&v.Conditions, healthy)
	return v
}

// causeStands is true until a pod has been Ready since the last failure. Pods going away cure nothing.
func causeStands(s policy.Snapshot, d policy.Decision) bool {
	served := s.ReadyPods() > 0 || ledger.Latest(s.Pods.LastServed(), s.Pods.Stable).After(ledger.Last(s.Stored.Causes))
	return !served && d.Step != policy.StepReleased
}

// Troubled reports whether anything keeps a revision from being healthy at this moment.
func Troubled(s policy.Snapshot) bool {
	return s.Stored.Hold != nil || len(causesOf(s, policy.Decision{}, nil)) > 0 || s.Stored.Cause != "" && causeStands(s, policy.Decision{})
}

// causesOf returns the failures that a decision is about.
func causesOf(s policy.Snapshot, d policy.Decision, slow []guard.Tally) []guard.Tally {
	var counted, refused []guard.Tally
	switch {
	case d.Record.Held() && d.Record.Replicas == 0:
		return d.Record.Causes
	case d.Record != nil:
		counted = ledger.Merge(d.Record.Causes, ledger.Where(s.Pods.Failures, func(t guard.Tally) bool { return t.Last.After(d.Record.CountedUntil) }))
	case len(slow) > 0:
		counted = slow
	case !d.Step.Taken():
		counted = s.Pods.Failures
	}
	if s.Refused != nil && s.Settings.Kind(s.Refused.Cause) != failure.Benign {
		refused = []guard.Tally{s.Refused.Tally()}
	}
	// A record has the pods that were blocked before, of which these are the replacements.
	blocked := slices.Concat(s.Pods.Blocked, refused)
	return ledger.Merge(blocked, ledger.Where(counted, func(t guard.Tally) bool {
		return d.Record == nil || failure.EffectOfTally(t) != failure.Blocks || !slices.ContainsFunc(blocked, func(b guard.Tally) bool { return b.Cause == t.Cause })
	}))
}

// dryRun keeps the strongest action of a trouble, and notes when the revision has got over it unaided.
func dryRun(s policy.Snapshot, d policy.Decision, now time.Time) *v1alpha1.DryRun {
	earlier, would := s.Stored.DryRun.DeepCopy(), d.Step.Withheld()
	over := earlier == nil || earlier.RecoveredAt != nil
	switch {
	case would != "" && (over || would.StrongerThan(earlier.Action)):
		return &v1alpha1.DryRun{Action: would, Time: metav1.NewTime(now), ForGood: d.ForGood}
	case over:
	case d.Record != nil:
		// The guard has acted after all.
		return nil
	case would == "" && !s.Pods.Stable.Before(earlier.Time.Time):
		earlier.RecoveredAt = &metav1.Time{Time: s.Pods.Stable}
	default:
		earlier.ForGood = earlier.ForGood || d.ForGood
	}
	return earlier
}
