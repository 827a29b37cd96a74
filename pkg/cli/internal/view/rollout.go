package view

import (
	"fmt"
	"slices"
	"time"

	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// Rollout is one look at what wait follows: the gate's verdict, and what that rests on.
type Rollout struct {
	diagnosis.Verdict
	cluster.Release
	Selection cluster.Selection
	// Revision is nil while there is none to judge.
	Revision *diagnosis.Revision
	Guard    cluster.Guard
	At       time.Time
	// Lost is set if the look may be behind the cluster.
	Lost error
}

// Step is a line of progress. Its topic changes with what is news, and its text with each count too.
type Step struct{ Topic, Text string }

// Step says where the rollout stands.
func (r *Rollout) Step() Step {
	switch {
	case r.Lost != nil:
		return Step{"lost", fmt.Sprintf("Out of touch, and trying again: %v", r.Lost)}
	case r.Refusal != "":
		return Step{"refused", fmt.Sprintf("%s has no revision of its new template: %s", r.Selection.Service, r.Refusal)}
	case r.AwaitsKServe:
		return Step{"kserve", "KServe has yet to update service " + r.Selection.Service}
	case r.Revision == nil:
		return Step{"missing", "Knative has yet to make a revision of the latest template"}
	}
	topic, text := r.revisionStep()
	return Step{r.Revision.Revision.Name + " " + topic, r.Revision.Revision.Name + " " + text}
}

func (r *Rollout) revisionStep() (topic, text string) {
	rev, pods := r.Revision, r.Revision.Snapshot.Pods
	switch {
	case r.Obstacle == diagnosis.ObstacleNone:
		text = "is Ready"
		if rev.Snapshot.Replicas == 0 {
			text += ", and scaled to zero"
		}
		if len(r.Causes) > 0 {
			text += fmt.Sprintf(", after %s (%s)", Count(ledger.Total(r.Causes), "failure"), failure.Lead(r.Causes))
		}
		return "ready", fmt.Sprintf("%s. It passes at %s, unless a pod fails", text, Moment(r.PassesAt, r.At))
	case r.Obstacle == diagnosis.ObstacleUntested:
		return "untested", "is untested, and cannot pass until a request starts a pod that turns Ready (see --allow-untested)"
	case r.Obstacle == diagnosis.ObstacleWaking && slices.ContainsFunc(pods.Live, func(p ledger.LivePod) bool { return p.WasReady }):
		return "unready", "has pods that have stopped being Ready"
	case r.Obstacle == diagnosis.ObstacleWaking:
		return "waking", "is Ready, and is starting a pod from zero"
	case rev.Hold != nil && rev.State == guard.StateRetrying && len(pods.Failures)+len(pods.Blocked) == 0:
		text = fmt.Sprintf("is on retry %d", rev.Hold.Retries)
		return text, text
	case r.Obstacle == diagnosis.ObstacleHeld && rev.Hold.Held():
		return rev.Next, fmt.Sprintf("is %s: %s. %s", rev.State, failure.Describe(r.Causes), rev.Next)
	case r.Obstacle == diagnosis.ObstacleHeld && len(rev.Causes) == 0:
		return "releasing", "is still kept from its autoscaler"
	case r.Obstacle == diagnosis.ObstacleUnproven && rev.Snapshot.Replicas == 0:
		return "zero", "has scaled to zero since it last failed, and cannot pass until a request starts a pod"
	case r.Obstacle == diagnosis.ObstacleFailing, len(rev.Causes) > 0:
		return "failing " + string(failure.Lead(r.Causes)), "is failing: " + failure.Describe(r.Causes)
	}
	switch ready := rev.Revision.Status.GetCondition(servingv1.RevisionConditionReady); {
	case ready.IsFalse():
		topic, text = "failed "+ready.Reason, "is not Ready"+inBrackets(ready.Reason)
	case ready.IsTrue():
		topic, text = "down", "has no Ready pod"
	default:
		topic, text = "starting", "is not Ready yet"+inBrackets(ready.GetReason())
	}
	if waiting, _ := longestWait(rev); waiting != "" {
		text += ". " + waiting
	}
	return topic, text
}

// longestWait tells of the pod that has waited longest, if any waits.
func longestWait(r *diagnosis.Revision) (what, hint string) {
	waiting := slices.DeleteFunc(slices.Clone(r.Pods), func(pod diagnosis.Pod) bool { return pod.Wait == nil })
	if len(waiting) == 0 {
		return "", ""
	}
	pod := slices.MinFunc(waiting, func(a, b diagnosis.Pod) int { return a.Wait.Since.Compare(b.Wait.Since) })
	return "Pod " + pod.Name + ": " + pod.Wait.Detail, pod.Wait.Hint()
}

// Warnings say, during the wait, that nothing guards the revision, and after a pass what that does not show.
func (r *Rollout) Warnings() (all []string) {
	if r.Revision == nil {
		return nil
	}
	name, service := r.Revision.Revision.Name, r.Service
	if mode := r.Revision.Snapshot.Settings.Mode; r.Outcome == "" && mode != config.Enforce {
		return []string{fmt.Sprintf("the guard's mode for %s is %s, so it stops no storm", name, mode)}
	} else if r.Outcome != diagnosis.OutcomeStable {
		return nil
	}
	if !r.Served {
		all = append(all, name+" was at zero throughout, so no pod of it was seen to run; to test one, send a request during the wait")
	}
	if r.At.Before(r.Revision.History.FailingUntil) {
		all = append(all, name+" keeps failing, with good spells between that outlast --stable: "+failure.Describe(r.Revision.Causes))
	}
	if service != nil && diagnosis.PinnedAway(service.Spec.Traffic, name) {
		all = append(all, diagnosis.NoTraffic(name, diagnosis.UnpinCommand(service), true))
	}
	if service != nil && !service.IsReady() {
		all = append(all, fmt.Sprintf("service %s is not Ready%s, so its traffic may not have moved; run: kubectl describe ksvc %[1]s -n %[3]s",
			service.Name, inBrackets(service.Status.GetCondition(servingv1.ServiceConditionReady).GetReason()), service.Namespace))
	}
	return all
}

func inBrackets(text string) string {
	if text == "" {
		return ""
	}
	return " (" + text + ")"
}
