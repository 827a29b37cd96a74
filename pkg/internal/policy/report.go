package policy

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"knative.dev/pkg/apis"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

const (
	// firstReportDelay keeps the first report out of the way of a hold that is about to follow.
	firstReportDelay = time.Second
	// maxFirstReportDelay bounds that while pods keep ending.
	maxFirstReportDelay = 3 * time.Second
	// reportInterval is the least time between two writes that only bring counts up to date.
	reportInterval = 2 * time.Second

	clockTime = "15:04:05Z"
	trialSaid = "on trial until a pod is Ready"

	// HoldSaid reads these in messages that an earlier release may have written.
	stoppedPrefix = "Scaled to zero: "
	cappedPrefix  = "Capped at "
	retryingSince = ". Retrying since "
)

// report is rule 6: it sets the verdict's Health.
func report(s Snapshot, v *Verdict, now time.Time) {
	if s.Settings.Mode == config.Disabled {
		return
	}
	causes := Causes(s, *v)
	if len(causes) == 0 {
		v.Health = allClear(s, *v)
		return
	}

	if v.Step == "" && !v.Record.Held() || v.Step.Withheld() {
		due := firstFailure(causes).Add(firstReportDelay)
		if lull := s.Pods.EndWitnessed.Add(firstReportDelay); v.Step == "" && lull.After(due) {
			due = ledger.Earliest(lull, firstFailure(causes).Add(maxFirstReportDelay))
		}
		if s.Reported.IsFalse() {
			due = s.Reported.LastTransitionTime.Inner.Add(reportInterval)
		}
		// A look-up is about to change the reason, so it gets a moment.
		if looked := s.LookingUpSince.Add(reportInterval); looked.After(due) {
			due = looked
		}
		// A time far ahead comes from a bad clock, and is not waited for.
		if wait := due.Sub(now); wait > 0 && wait <= reportInterval {
			v.Health = s.Reported
			v.recheckBy(due)
			return
		}
	}
	v.Health = health(corev1.ConditionFalse, string(failure.Lead(causes)), Message(s, *v))
}

// Withheld reports whether the step is one that the guard would take and does not.
func (s Step) Withheld() bool {
	return s == StepWouldStop || s == StepWouldCap || s == StepStormContinues
}

// Causes returns the failures that a verdict is about.
func Causes(s Snapshot, v Verdict) []guard.Tally {
	if v.Record.Held() {
		return v.Record.Causes
	}
	var recorded, counted, refused []guard.Tally
	if v.Record != nil {
		recorded = v.Record.Causes
	}
	if !v.CleanSlate && v.Step != StepRetrying {
		counted = s.Pods.Failures
	}
	if s.Refused != nil && s.Settings.Kind(s.Refused.Cause) != failure.Benign {
		refused = []guard.Tally{ledger.TallyOf(*s.Refused)}
	}
	return ledger.Merge(recorded, counted, s.Pods.Blocked, refused)
}

func allClear(s Snapshot, v Verdict) *apis.Condition {
	switch {
	case s.Reported == nil && !s.WasReported:
		return nil
	case s.readyPods() == 0 && (v.Step == StepReleased && s.Reported.IsFalse() || s.Reported.GetReason() == guard.ReasonReleased):
		return health(corev1.ConditionUnknown, guard.ReasonReleased, "Handed back to its autoscaler. No pod is Ready yet")
	default:
		return health(corev1.ConditionTrue, "", "")
	}
}

func health(status corev1.ConditionStatus, reason, message string) *apis.Condition {
	return &apis.Condition{
		Type: guard.ConditionPodsHealthy, Status: status, Reason: reason, Message: message,
		// With no severity, False would turn Ready False.
		Severity: apis.ConditionSeverityWarning,
	}
}

// Message says in one line what happened, the fix, and what comes next. It is empty if nothing
// is wrong.
func Message(s Snapshot, v Verdict) string {
	causes := Causes(s, v)
	if len(causes) == 0 {
		return ""
	}
	facts := failure.Explain(causes)
	if len(s.Cordoned) > 0 && slices.ContainsFunc(causes, func(t guard.Tally) bool { return t.Cause == failure.NodesCordoned }) {
		facts += ". " + failure.CordonedNodes(s.Cordoned)
	}

	const rolling = "The storm goes on: the Deployment is rolling, so scaling it down could remove Ready pods"
	const contested = "Another controller keeps undoing the hold, so the guard is backing off and the storm may go on"
	switch {
	case v.Step == StepWouldStop:
		return "Dry run, would have scaled to zero: " + facts
	case v.Step == StepWouldCap:
		return "Dry run, would have capped at " + replicas(min(survivors(s, counted(s)), s.Replicas)) + ": " + facts
	case v.Step == StepStormContinues && s.BackingOff:
		return facts + ". " + contested
	case v.Step == StepStormContinues:
		return facts + ". " + rolling
	case v.Record == nil:
		return facts
	case !v.Record.Held():
		facts += retryingSince + v.Record.RetriedAt.UTC().Format(clockTime)
		if v.Trial {
			facts += ", " + trialSaid
		}
		return facts
	}

	action := stoppedPrefix
	if v.Record.State == guard.StateCapped {
		action = cappedPrefix + replicas(v.Record.Replicas) + ": "
	}
	switch {
	case s.Contested:
		facts += ". " + contested
	case s.rollingWithReadyPods():
		facts += ". " + rolling
	case s.rolling() && v.Record.State == guard.StateCapped:
		facts += ". The storm goes on: the Deployment is rolling, and a cap does not stop its new pods"
	}
	return action + facts + ". " + whatNext(s, v.Record)
}

// RetryMessage tells of the retry that a verdict's record has last begun.
func RetryMessage(v Verdict) string {
	if v.Trial {
		return fmt.Sprintf("Retry %d: %s", v.Record.Retries, trialSaid)
	}
	return fmt.Sprintf("Retry %d: handed back to its autoscaler", v.Record.Retries)
}

func whatNext(s Snapshot, record *guard.Record) string {
	release := fmt.Sprintf("kn revision guard release %s -n %s", s.Revision.Name, s.Revision.Namespace)
	switch {
	case !record.RetryAt.IsZero():
		return fmt.Sprintf("Retry %d at %s", int64(record.Retries)+1, record.RetryAt.UTC().Format(clockTime))
	case s.Reserve:
		return "No retry while no Route needs it; to try again now, run: " + release
	default:
		return "No retry is planned; redeploy, or run: " + release
	}
}

func replicas(n int32) string {
	if n == 1 {
		return "1 replica"
	}
	return fmt.Sprintf("%d replicas", n)
}
