package report

import (
	"fmt"
	"slices"
	"strings"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
)

const (
	clockTime = "15:04:05Z"

	recurringSaid   = "Its pods serve for a while between failures, so it is not held"
	contestedSaid   = "Another controller keeps undoing the stop, so the guard is backing off"
	cannotStopSaid  = "The scale cannot be written yet: the Event WriteFailed says why"
	unpacedSaid     = "The API server refuses the guard's changes to its pods, so they are neither gated nor steered"
	webhookDownSaid = "The API server cannot reach the guard's webhook, so its pods are neither gated nor steered"
)

// GoForward is the advice for a failed revision that the traffic has left. It has no command, since the
// one that would run the revision again would also restart the outage.
const GoForward = "To go forward, deploy a fix. Releasing it would send the traffic back to it"

// Line puts a verdict in one line, which is empty if nothing is wrong.
func Line(v v1alpha1.Verdict) string {
	return join(": ", v.Action, join(". ", v.Message, v.Fix, v.Next))
}

func join(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}

func fix(s policy.Snapshot, record *guard.Record, causes []guard.Tally) string {
	hint := failure.HintAfterDescription(causes, PodsLeft(s, record))
	if slices.ContainsFunc(causes, func(t guard.Tally) bool { return t.Cause == failure.NodesCordoned }) {
		return join(". ", hint, failure.CordonedNodes(s.Cordoned))
	}
	return hint
}

// PodsLeft says which pods a hint may send the user to. A stop removes those that crash, and keeps
// some that have ended.
func PodsLeft(s policy.Snapshot, record *guard.Record) failure.Pods {
	gone := policy.PhaseOf(record) == policy.Stopped &&
		(s.Settings.KeepFailedPods == 0 || failure.EffectOf(failure.Lead(record.Causes)) != failure.Ends)
	return failure.Pods{Namespace: s.Revision.Namespace, Revision: s.Revision.Name, Gone: gone}
}

func action(s policy.Snapshot, d policy.Decision) string {
	switch {
	case d.Step == policy.StepWouldSteer:
		return "Dry run, would have steered new pods away from " + failure.NodeList(s.Avoid)
	case d.Step == policy.StepWouldCap:
		return "Dry run, would have capped at " + replicas(policy.WouldKeep(s))
	case d.Step == policy.StepWouldStop:
		return "Dry run, would have scaled to zero"
	case d.Step == policy.StepWouldRollBack:
		return "Dry run, would have scaled to zero and rolled back to " + s.Traffic.Fallback
	case !d.Record.Held():
		return ""
	case d.Record.Replicas == 0 && !d.Record.GivenUpAt.IsZero():
		return "Scaled to zero after its progress deadline"
	case d.Record.Replicas == 0:
		return "Scaled to zero"
	default:
		return "Capped at " + replicas(d.Record.Replicas)
	}
}

func next(s policy.Snapshot, d policy.Decision, slow bool) string {
	var steering, plan string
	if len(d.Avoid) > 0 && !s.WebhookDown && policy.PhaseOf(d.Record) != policy.Stopped {
		steering = "New pods avoid " + failure.NodeList(d.Avoid)
	}
	switch {
	case d.Record.Held():
		plan = afterHold(s, d.Record)
	case d.Record != nil && !policy.RevivedUntil(s, d.Record).IsZero():
		plan = fmt.Sprintf("Knative gave up at %s, and the guard goes on trying until %s",
			d.Record.GivenUpAt.UTC().Format(clockTime), policy.RevivedUntil(s, d.Record).UTC().Format(clockTime))
	case d.Record != nil:
		plan = "Retrying since " + d.Record.RetriedAt.UTC().Format(clockTime)
	case slow && d.Step == "":
		plan = recurringSaid
	}
	return join(". ", obstacle(s, d), steering, plan)
}

// obstacle says why the guard does less than it would.
func obstacle(s policy.Snapshot, d policy.Decision) string {
	var stormSaid string
	if d.Step == policy.StepStormContinues {
		stormSaid = "The storm goes on"
	}
	switch stopped := policy.PhaseOf(d.Record) == policy.Stopped; {
	case stopped && s.Contested:
		return contestedSaid
	case stopped && s.CannotStop && s.Replicas > 0:
		return cannotStopSaid
	case d.Unpaced:
		return join(". ", stormSaid, unpacedSaid)
	case stormSaid != "":
		return join(". ", stormSaid, webhookDownSaid)
	default:
		return ""
	}
}

func afterHold(s policy.Snapshot, record *guard.Record) string {
	release := fmt.Sprintf("kn revision guard release %s -n %s", s.Revision.Name, s.Revision.Namespace)
	switch rollback := record.Rollback; {
	case record.RollingBack() && rollback.State == guard.RollbackMoving:
		return "Rolling back to " + rollback.To
	case record.RollingBack():
		return fmt.Sprintf("Rolled back to %s at %s. %s", rollback.To, rollback.At.UTC().Format(clockTime), GoForward)
	case !record.RetryAt.IsZero():
		return fmt.Sprintf("Retry %d at %s", int64(record.Retries)+1, record.RetryAt.UTC().Format(clockTime))
	case s.Traffic.Bypassed:
		return "No retry is planned. " + GoForward
	case s.Reserve && !s.Newest:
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
