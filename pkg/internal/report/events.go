package report

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
)

// Reasons of Events, beside those of the steps.
const (
	ReasonPodsFailing      = "PodsFailing"
	ReasonRecoveredUnaided = "RecoveredUnaided"
	ReasonPacingRefused    = "PacingRefused"
	ReasonHoldContested    = "HoldContested"
	ReasonInvalidSetting   = "InvalidSetting"
	ReasonInvalidRecord    = "InvalidRecord"
	ReasonWriteFailed      = "WriteFailed"
)

// MaxWarnings bounds the Events that one object full of bad settings can cause.
const MaxWarnings = 20

// Event is something to tell a revision's owner.
type Event struct {
	Reason, Message string
	// Summary leaves out the facts and the fix, if Message has them.
	Summary string
	// Normal is false for a warning.
	Normal bool
	// ForService is true if the revision's Service gets it too.
	ForService bool

	// topic stands for a message that changes with the counts.
	topic string
	// aboutFailures is for what comes and goes with the counts. It is sent once for as long as pods fail.
	aboutFailures bool
	// aboutAnnotation is for what has no place in the history.
	aboutAnnotation bool
}

func (e Event) repeats(other Event) bool {
	return e.Reason == other.Reason && cmp.Or(e.topic, e.Message) == cmp.Or(other.topic, other.Message)
}

// dedupe returns the Events that are news, and all that will then need no repeating.
func dedupe(s policy.Snapshot, all, sent []Event) (news, nowSent []Event) {
	news = slices.DeleteFunc(slices.Clone(all), func(e Event) bool { return slices.ContainsFunc(sent, e.repeats) })
	failing := len(s.Pods.Failures)+len(s.Pods.Blocked) > 0 || s.Refused != nil
	return news, slices.DeleteFunc(slices.Concat(sent, news), func(e Event) bool {
		return !slices.ContainsFunc(all, e.repeats) && (!e.aboutFailures || !failing)
	})
}

func (r *Report) events(s policy.Snapshot, d policy.Decision) (all []Event) {
	if s.Settings.Mode != config.Disabled {
		for _, w := range s.Warnings {
			all = append(all, Event{Reason: w.Reason, Message: w.Message, aboutAnnotation: true})
		}
	}
	if e := r.stepEvent(s, d); e.Reason != "" {
		all = append(all, e)
	}
	if was, is := s.Stored.DryRun, r.Verdict.DryRun; was != nil && was.RecoveredAt == nil && is != nil && is.RecoveredAt != nil && is.ForGood {
		all = append(all, Event{
			Reason: ReasonRecoveredUnaided, Normal: true,
			Message: "Its pods serve again. Under mode enforce, it would have stayed at zero since " + is.Time.UTC().Format(clockTime),
		})
	}
	if d.Unpaced && !s.Stored.Unpaced {
		all = append(all, Event{Reason: ReasonPacingRefused, Message: unpacedSaid + ". Let your admission policies pass scheduling gates and node affinity, and release it"})
	}
	if s.Contested && d.Record != nil {
		all = append(all, Event{
			Reason: ReasonHoldContested, Message: Line(r.Verdict), topic: ReasonHoldContested,
			Summary: "Backed off: another controller keeps undoing the hold",
		})
	}
	return all
}

func (r *Report) stepEvent(s policy.Snapshot, d policy.Decision) Event {
	e := Event{Reason: string(d.Step), Message: Line(r.Verdict), Summary: cmp.Or(r.Verdict.Action, r.Verdict.Next)}
	switch d.Step {
	case policy.StepStopped, policy.StepCapped:
		e.topic = d.Record.HeldAt.Format(time.RFC3339Nano)
	case policy.StepRolledBack:
		e.Summary, e.ForService = "Rolled back to "+d.Record.Rollback.To, true
		e.Message = "Revision " + s.Revision.Name + " has failed. " + e.Message
	case policy.StepRollbackAbandoned:
		e.Summary, e.ForService = "Gave up the rollback to "+d.Record.Rollback.To, true
		why := "the traffic did not move there, or that revision is gone"
		if !s.Traffic.TargetFailsSince.IsZero() {
			why = "that revision is failing too, and has no Ready pod"
		}
		e.Message = e.Summary + ": " + why + ". " + s.Revision.Name + " is retried as usual"
	case policy.StepRetrying:
		return Event{Reason: e.Reason, Normal: true, Message: fmt.Sprintf("Retry %d: on trial with one new pod", d.Record.Retries)}
	case policy.StepRecovered:
		return Event{Reason: e.Reason, Normal: true, Message: "Its pods no longer fail: the hold is over"}
	case policy.StepReleased:
		return Event{Reason: e.Reason, Normal: true, Message: "Handed back to its autoscaler with a clean slate: " + releaseCause(s)}
	case "":
		if d.Record == nil && r.Health.IsFalse() && r.Health.Reason != s.Reported.GetReason() {
			e.Reason, e.Summary, e.topic, e.aboutFailures = ReasonPodsFailing, r.Verdict.Message, r.Health.Reason, true
		}
	default:
		e.topic, e.aboutFailures = e.Reason, true
	}
	return e
}

func releaseCause(s policy.Snapshot) string {
	switch {
	case s.ReleaseAsked:
		return "a release was asked for"
	case s.Stored.Hold == nil:
		return "its hold record was removed, or is not valid"
	default:
		return "its mode is " + string(s.Settings.Mode)
	}
}
