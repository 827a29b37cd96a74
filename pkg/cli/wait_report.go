package cli

import (
	"cmp"
	"fmt"
	"slices"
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
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// The outcomes that are no verdict on a revision.
const (
	outcomeDeleted     diagnosis.Outcome = "deleted"
	outcomeTimeout     diagnosis.Outcome = "timeout"
	outcomeUntested    diagnosis.Outcome = "untested"
	outcomeInterrupted diagnosis.Outcome = "interrupted"
)

// The exit codes of wait, beside 0 and 1.
const (
	exitFailed      = 2
	exitTimeout     = 3
	exitInterrupted = 130
)

type waitReport struct {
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
	// now is where a wait stood that was cut short, and more the command that tells the rest.
	now, more string
}

func (w *waiter) report(l *look, waited time.Duration) waitReport {
	r := waitReport{
		Result: l.Outcome, Namespace: w.selection.Namespace, Service: w.selection.Service, subject: "service " + w.selection.Service,
		SawReadyPod: l.Served, StableSince: view.ToSecond(l.CalmSince), WaitedSeconds: int64(waited.Round(time.Second).Seconds()),
	}
	switch {
	case l.revision != nil:
		w.describe(&r, l)
	case r.Service == "":
		r.Revision = w.selection.Revisions[0].Name
	case l.awaitsKServe && l.refusal != "":
		r.Message, r.Hint = l.refusal, "Correct the InferenceService, or add the serving runtime that it needs"
	case l.awaitsKServe:
		r.Hint = fmt.Sprintf("Check that KServe's controller runs, and run: kubectl describe inferenceservice %s -n %s. "+
			"If the last change leaves the Service as it is, run: %s wait ksvc/%s -n %[2]s", w.selection.InferenceService, r.Namespace, w.name, r.Service)
	case l.refusal != "":
		r.Message, r.Hint = l.refusal, "Correct the service's template, or remove what stands in its way, and deploy again"
	case l.Outcome != outcomeDeleted:
		r.Hint = fmt.Sprintf("Check that Knative's controller and webhook run, and run: kubectl describe ksvc %s -n %s", r.Service, r.Namespace)
	}
	if r.Revision != "" {
		r.subject = "revision " + r.Revision
	}
	r.predicate = w.predicate(l, &r)
	if l.Outcome == outcomeTimeout || l.Outcome == outcomeInterrupted {
		r.now = w.stepOf(l).text
	}
	if r.Message != "" && l.lost == nil && l.Obstacle != diagnosis.ObstacleNone && l.Obstacle != diagnosis.ObstacleUnproven {
		// It would only repeat the message.
		r.now = ""
	}
	r.Message = failure.Printable(cmp.Or(r.Message, r.now, capitalized(r.subject)+" "+r.predicate), diagnosis.MaxMessage)
	return r
}

// describe fills in what is known of the revision: the cause and the fix, unless it passed.
func (w *waiter) describe(r *waitReport, l *look) {
	rev, record := l.revision, l.revision.Hold
	r.Revision, r.Service = rev.Revision.Name, rev.Revision.Labels[serving.ServiceLabelKey]
	r.State, r.ReadyPods, r.Failures = rev.State, rev.ReadyPods(), ledger.Total(l.Causes)
	if l.service != nil {
		r.TrafficPercent = ptr.To(diagnosis.Share(l.service.Status.Traffic, r.Revision))
	}
	if l.Outcome == diagnosis.OutcomeStable {
		return
	}
	r.more = fmt.Sprintf("%s why %s -n %s", w.name, r.Revision, r.Namespace)
	ready := rev.Revision.Status.GetCondition(servingv1.RevisionConditionReady)
	if ready.IsFalse() {
		r.Reason = ready.Reason
	}
	if record != nil {
		r.Next = view.Next(rev, l.guard, w.name)
	}
	if l.Outcome == diagnosis.OutcomeRolledBack {
		r.RolledBackTo = rev.RolledBackTo()
	}

	causes := l.Causes
	knativeMessage, knativeHint, _ := view.KnativeVerdict(rev)
	switch waiting := longestWait(rev); {
	case l.Obstacle == diagnosis.ObstacleUntested && len(causes) == 0:
		r.Message = "It is at zero, and no pod of it is known to have been Ready. With an initial scale of 0, Knative calls a revision Ready without running it"
		r.Hint = "Send it a request during the wait, or deploy with the annotation " + autoscaling.InitialScaleAnnotationKey + "=1 on " + view.TemplateOf(rev) + ". " +
			"To pass it with no pod, add --allow-untested"
	case rev.Cause != "":
		r.Cause, r.Blame, r.Message, r.Hint = rev.Cause, failure.Blame(rev.Blame), rev.Message, rev.Fix
	case len(causes) > 0:
		r.Cause, r.Blame = failure.Lead(causes), failure.LeadBlame(causes)
		r.Message, r.Hint = failure.Describe(causes), failure.Hint(causes, rev.PodsLeft())
	case waiting != nil:
		r.Message, r.Hint = describeWait(waiting), waiting.Wait.Hint()
	case knativeMessage != "":
		r.Message, r.Hint = knativeMessage, knativeHint
	case l.Obstacle == diagnosis.ObstacleNone:
		r.Hint = "Nothing is wrong so far. Allow a longer --timeout"
	default:
		r.Hint = fmt.Sprintf("For Knative's own account, run: kubectl describe revision %s -n %s", r.Revision, r.Namespace)
	}
}

func (w *waiter) predicate(l *look, r *waitReport) string {
	switch l.Outcome {
	case diagnosis.OutcomeStable:
		return "is stable: Ready with no counted failure for " + duration.HumanDuration(l.at.Sub(l.CalmSince))
	case diagnosis.OutcomeStopped:
		return "was stopped for good"
	case diagnosis.OutcomeRolledBack:
		return "was rolled back to " + r.RolledBackTo
	case diagnosis.OutcomeCrashLoop:
		return fmt.Sprintf("is in a crash loop, past max-restarts (%d)", l.revision.Snapshot.Settings.MaxRestarts)
	case diagnosis.OutcomeStorm:
		return "is in a pod storm that nothing stops"
	case outcomeDeleted:
		return "was deleted"
	case outcomeTimeout:
		return "did not prove stable within " + duration.HumanDuration(w.timeout)
	case outcomeUntested:
		return "is untested: it had no Ready pod within " + duration.HumanDuration(w.timeout)
	case outcomeInterrupted:
		return "had not proved stable when the wait was interrupted"
	default:
		if l.awaitsKServe {
			return "was not updated, since KServe refuses its InferenceService"
		} else if l.revision == nil {
			return "has a template of which Knative cannot make a revision"
		}
		return "has failed, and Knative has given up on it" + inBrackets(r.Reason)
	}
}

// longestWait returns the pod that has waited longest, or nil.
func longestWait(r *diagnosis.Revision) *diagnosis.Pod {
	waiting := slices.DeleteFunc(slices.Clone(r.Pods), func(pod diagnosis.Pod) bool { return pod.Wait == nil })
	if len(waiting) == 0 {
		return nil
	}
	pod := slices.MinFunc(waiting, func(a, b diagnosis.Pod) int { return a.Wait.Since.Compare(b.Wait.Since) })
	return &pod
}

func describeWait(pod *diagnosis.Pod) string { return "Pod " + pod.Name + ": " + pod.Wait.Detail }

func (r waitReport) headline() string {
	if r.Cause != "" {
		return r.predicate + ": " + string(r.Cause)
	}
	return r.predicate
}

func (r waitReport) Draw(page *screen.Page) {
	style := screen.Red
	if r.Result == diagnosis.OutcomeStable {
		style = screen.Green
	}
	subject := capitalized(r.subject)
	page.Line(screen.Cell{Text: subject + " in namespace " + r.Namespace + " ", Style: screen.Bold}, screen.Cell{Text: r.headline(), Style: style})

	what := r.Message
	if what == subject+" "+r.predicate || what == r.now {
		what = ""
	}
	block := view.NewBlock(what, r.Blame, r.Hint)
	block.Add("Next", r.Next)
	block.Add("Now", r.now)
	block.Add("More", r.more)
	block.Draw(page)
}

// exit repeats the headline, so that a log has it when a script has taken the result.
func (r waitReport) exit() error {
	text := r.subject + " " + r.headline()
	switch r.Result {
	case diagnosis.OutcomeStable:
		return nil
	case outcomeTimeout, outcomeUntested:
		return exitError{text, exitTimeout}
	case outcomeInterrupted:
		return exitError{text, exitInterrupted}
	default:
		return exitError{text, exitFailed}
	}
}

// capitalized is for the plugin's own words, which are ASCII.
func capitalized(text string) string { return strings.ToUpper(text[:1]) + text[1:] }

func inBrackets(text string) string {
	if text == "" {
		return ""
	}
	return " (" + text + ")"
}
