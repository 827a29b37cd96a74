package report

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
)

const (
	// conditionInterval is the least time between two writes that only bring a condition's counts up to
	// date. Slow failures can go on for months, and have slowConditionInterval.
	conditionInterval     = 2 * time.Second
	slowConditionInterval = 5 * time.Minute
)

// condition returns PodsHealthy as it should be now.
func (r *Report) condition(s policy.Snapshot, d policy.Decision, now time.Time) *apis.Condition {
	v := r.Verdict
	switch due, gap := conditionDue(s, d, v, now); {
	case v.State == "":
		return nil
	case v.Cause == "":
		return allClear(s, d, now)
	// A time far ahead comes from a bad clock, and is not waited for.
	case due.Sub(now) <= gap && !r.isDue(due, now):
		return s.Reported
	default:
		return health(corev1.ConditionFalse, string(v.Cause), Line(v), now)
	}
}

// conditionDue delays a change that no step calls for.
func conditionDue(s policy.Snapshot, d policy.Decision, v v1alpha1.Verdict, now time.Time) (due time.Time, gap time.Duration) {
	if policy.PhaseOf(d.Record) == policy.Stopped || d.Step.Taken() || d.Record != nil && !s.Reported.IsFalse() {
		return time.Time{}, 0
	}
	gap = conditionInterval
	if now.Before(s.Stored.History.FailingUntil) && d.Step == "" && string(v.Cause) == s.Reported.GetReason() {
		gap = slowConditionInterval
	}
	if due = ledger.First(v.Causes).Add(firstReportDelay); s.Reported.IsFalse() {
		due = s.Reported.LastTransitionTime.Inner.Add(gap)
	}
	// Events are about to change the reason, so they get a moment.
	return ledger.Latest(due, s.Pods.VagueSince.Add(conditionInterval)), gap
}

func allClear(s policy.Snapshot, d policy.Decision, now time.Time) *apis.Condition {
	released := d.Step == policy.StepReleased || s.Reported.GetReason() == guard.ReasonReleased ||
		s.Reported.IsFalse() && !s.LastStep(policy.StepReleased).Before(s.Reported.LastTransitionTime.Inner.Time)
	switch {
	case s.Reported == nil && s.Stored.State == "":
		return nil
	case released && s.ReadyPods() == 0:
		return health(corev1.ConditionUnknown, guard.ReasonReleased, "Handed back to its autoscaler. No pod is Ready yet", now)
	default:
		return health(corev1.ConditionTrue, "", "", now)
	}
}

func health(status corev1.ConditionStatus, reason, message string, now time.Time) *apis.Condition {
	return &apis.Condition{
		Type: guard.ConditionPodsHealthy, Status: status, Reason: reason, Message: message,
		// With no severity, False would turn Ready False.
		Severity: apis.ConditionSeverityWarning, LastTransitionTime: apis.VolatileTime{Inner: metav1.NewTime(now)},
	}
}

// writeWouldFailRevision is true while it is best to let Serving sleep. Any write to the Revision or
// its PodAutoscaler wakes it. With no pod available it then reads one, and may mark the revision
// failed, which freezes its Routes and voids its min-scale. Left asleep, it often never does. A new
// revision has no traffic to lose, but it would lose the pods that are starting beside the first.
func writeWouldFailRevision(s policy.Snapshot) bool {
	atStake := s.Established() || s.Replicas > 1 && (len(s.Pods.Failures) > 0 || s.Stored.Hold != nil)
	noneAvailable := s.Replicas > 0 && (s.ReadyReplicas == 0 || s.ReadyPods() == 0)
	return atStake && noneAvailable && !s.NotReady && s.Pods.FailsRevision
}

// markMessage keeps the output that Serving had quoted, since a stop removes the pods that have it.
func markMessage(s policy.Snapshot, v v1alpha1.Verdict) string {
	switch crashed := slices.ContainsFunc(v.Causes, func(t guard.Tally) bool { return failure.EffectOf(t.Cause) != failure.Ends }); {
	case !crashed:
		return Line(v)
	case s.Pods.Output == nil:
		return ""
	default:
		return join(". ", Line(v), s.Pods.Output.Quote())
	}
}
