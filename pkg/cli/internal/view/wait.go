package view

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/utils/ptr"
	"knative.dev/serving/pkg/apis/autoscaling"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// WaitResult is how a wait has ended.
type WaitResult struct {
	Result    diagnosis.Outcome `json:"result"`
	Namespace string            `json:"namespace"`
	Service   string            `json:"service,omitempty"`
	Revision  string            `json:"revision,omitempty"`
	State     guard.State       `json:"state,omitempty"`
	Cause     guard.Cause       `json:"cause,omitempty"`
	Blame     failure.Blame     `json:"blame,omitempty"`
	// Reason is that of Knative's Ready condition, if that is False.
	Reason        string    `json:"reason,omitempty"`
	Failures      int64     `json:"failures"`
	ReadyPods     int32     `json:"readyPods"`
	SawReadyPod   bool      `json:"sawReadyPod"`
	StableSince   time.Time `json:"stableSince,omitzero"`
	RolledBackTo  string    `json:"rolledBackTo,omitempty"`
	WaitedSeconds int64     `json:"waitedSeconds"`
	Message       string    `json:"message"`
	Hint          string    `json:"hint,omitempty"`
	Next          string    `json:"next,omitempty"`

	// TrafficPercent is the revision's share of the service that was named.
	TrafficPercent *int64 `json:"trafficPercent,omitempty"`

	// subject and predicate make the headline.
	subject, predicate string
	// what is the message, unless that only repeats another line. now is where a wait stood that was
	// cut short, and more the command that tells the rest.
	what, now, more string
}

// NewWaitResult words the last look.
func NewWaitResult(r *Rollout, plugin string, timeout, waited time.Duration) WaitResult {
	w := WaitResult{
		Result: r.Outcome, Namespace: r.Selection.Namespace, Service: r.Selection.Service,
		SawReadyPod: r.Served, StableSince: ToSecond(r.CalmSince), WaitedSeconds: int64(waited.Round(time.Second).Seconds()),
	}
	switch {
	case r.Revision != nil:
		w.describe(r, plugin)
	case w.Service == "":
		w.Revision = r.Selection.Revisions[0].Name
	case r.AwaitsKServe && r.Refusal != "":
		w.what, w.Hint = r.Refusal, "Correct the InferenceService, or add the serving runtime that it needs"
	case r.AwaitsKServe:
		w.Hint = fmt.Sprintf("Check that KServe's controller runs, and run: kubectl describe inferenceservice %s -n %s. "+
			"If the last change leaves the Service as it is, run: %s wait ksvc/%s -n %[2]s", r.Selection.InferenceService, w.Namespace, plugin, w.Service)
	case r.Refusal != "":
		w.what, w.Hint = r.Refusal, "Correct the service's template, or remove what stands in its way, and deploy again"
	case r.Outcome != diagnosis.OutcomeDeleted:
		w.Hint = fmt.Sprintf("Check that Knative's controller and webhook run, and run: kubectl describe ksvc %s -n %s", w.Service, w.Namespace)
	}
	if w.subject = "Service " + w.Service; w.Revision != "" {
		w.subject = "Revision " + w.Revision
	}
	w.predicate = w.ending(r, timeout)
	cutShort := r.Outcome == diagnosis.OutcomeTimeout || r.Outcome == diagnosis.OutcomeInterrupted
	stepAddsNews := w.what == "" || r.Lost != nil || r.Obstacle == diagnosis.ObstacleNone || r.Obstacle == diagnosis.ObstacleUnproven
	if cutShort && stepAddsNews {
		w.now = r.Step().Text
	}
	w.what = failure.Printable(w.what, diagnosis.MaxMessage)
	w.Message = failure.Printable(cmp.Or(w.what, w.now, w.subject+" "+w.predicate), diagnosis.MaxMessage)
	if w.Cause != "" {
		w.predicate += ": " + string(w.Cause)
	}
	return w
}

// describe fills in what is known of the revision: the cause and the fix, unless it passed.
func (w *WaitResult) describe(r *Rollout, plugin string) {
	rev := r.Revision
	w.Revision, w.Service = rev.Revision.Name, rev.Revision.Labels[serving.ServiceLabelKey]
	w.State, w.ReadyPods, w.Failures = rev.State, rev.ReadyPods(), ledger.Total(r.Causes)
	if r.Service != nil {
		w.TrafficPercent = ptr.To(diagnosis.Share(r.Service.Status.Traffic, w.Revision))
	}
	if r.Outcome == diagnosis.OutcomeStable {
		return
	}
	w.RolledBackTo, w.more = rev.RolledBackTo(), fmt.Sprintf("%s why %s -n %s", plugin, w.Revision, w.Namespace)
	if ready := rev.Revision.Status.GetCondition(servingv1.RevisionConditionReady); ready.IsFalse() {
		w.Reason = ready.Reason
	}
	if rev.Hold != nil {
		w.Next = Next(rev, r.Guard, plugin)
	}

	knativeMessage, knativeHint, _ := KnativeVerdict(rev)
	switch waiting, waitingHint := longestWait(rev); {
	case r.Obstacle == diagnosis.ObstacleUntested && len(r.Causes) == 0:
		w.what = "It is at zero, and no pod of it is known to have been Ready. With an initial scale of 0, Knative calls a revision Ready without running it"
		w.Hint = "Send it a request during the wait, or deploy with the annotation " + autoscaling.InitialScaleAnnotationKey + "=1 on " + TemplateOf(rev) + ". " +
			"To pass it with no pod, add --allow-untested"
	case rev.Cause != "":
		w.Cause, w.Blame, w.what, w.Hint = rev.Cause, failure.Blame(rev.Blame), rev.Message, rev.Fix
	case len(r.Causes) > 0:
		w.Cause, w.Blame = failure.Lead(r.Causes), failure.LeadBlame(r.Causes)
		w.what, w.Hint = failure.Describe(r.Causes), failure.Hint(r.Causes, rev.PodsLeft())
	case waiting != "":
		w.what, w.Hint = waiting, waitingHint
	case knativeMessage != "":
		w.what, w.Hint = knativeMessage, knativeHint
	case r.Obstacle == diagnosis.ObstacleNone:
		w.Hint = "Nothing is wrong so far. Allow a longer --timeout"
	default:
		w.Hint = fmt.Sprintf("For Knative's own account, run: kubectl describe revision %s -n %s", w.Revision, w.Namespace)
	}
}

func (w *WaitResult) ending(r *Rollout, timeout time.Duration) string {
	switch r.Outcome {
	case diagnosis.OutcomeStable:
		return "is stable: Ready with no counted failure for " + duration.HumanDuration(r.At.Sub(r.CalmSince))
	case diagnosis.OutcomeStopped:
		return "was stopped for good"
	case diagnosis.OutcomeRolledBack:
		return "was rolled back to " + w.RolledBackTo
	case diagnosis.OutcomeCrashLoop:
		return fmt.Sprintf("is in a crash loop, past max-restarts (%d)", r.Revision.Snapshot.Settings.MaxRestarts)
	case diagnosis.OutcomeStorm:
		return "is in a pod storm that nothing stops"
	case diagnosis.OutcomeDeleted:
		return "was deleted"
	case diagnosis.OutcomeTimeout:
		return "did not prove stable within " + duration.HumanDuration(timeout)
	case diagnosis.OutcomeUntested:
		return "is untested: it had no Ready pod within " + duration.HumanDuration(timeout)
	case diagnosis.OutcomeInterrupted:
		return "had not proved stable when the wait was interrupted"
	default:
		if r.AwaitsKServe {
			return "was not updated, since KServe refuses its InferenceService"
		} else if r.Revision == nil {
			return "has a template of which Knative cannot make a revision"
		}
		return "has failed, and Knative has given up on it" + inBrackets(w.Reason)
	}
}

// Headline is the result as an error's text.
func (w WaitResult) Headline() string { return strings.ToLower(w.subject) + " " + w.predicate }

// Draw puts the block under the headline.
func (w WaitResult) Draw(page *screen.Page) {
	style := screen.Red
	if w.Result == diagnosis.OutcomeStable {
		style = screen.Green
	}
	page.Line(screen.Cell{Text: w.subject + " in namespace " + w.Namespace + " ", Style: screen.Bold}, screen.Cell{Text: w.predicate, Style: style})
	block := NewBlock(w.what, w.Blame, w.Hint)
	block.Add("Next", w.Next)
	block.Add("Now", w.now)
	block.Add("More", w.more)
	block.Draw(page)
}
