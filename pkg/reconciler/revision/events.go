package revision

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	kubeclient "knative.dev/pkg/client/injection/kube/client"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/logging"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
)

// Reasons of Events, beside those of policy.Step.
const (
	reasonPodsFailing    = "PodsFailing"
	reasonHoldContested  = "HoldContested"
	reasonInvalidSetting = "InvalidSetting"
	reasonInvalidRecord  = "InvalidRecord"
	reasonWoken          = "Woken"
	reasonWriteFailed    = "WriteFailed"
)

const (
	errorEventInterval = time.Minute
	// maxProblemsTold bounds the Events that one object full of bad settings can cause.
	maxProblemsTold = 20
	// recentEvents is how many Events client-go remembers, to fold repeats into one. Its default of
	// 4,096 keeps megabytes about revisions that are long gone, and told already prevents repeats.
	recentEvents = 128
)

// told is what a revision's Events have said, so that none is repeated.
type told struct {
	news      news
	cause     string
	contested bool
	holdEnded bool
	warnings  []warning
	errorAt   time.Time
}

type news struct {
	step   policy.Step
	heldAt time.Time
}

type warning struct {
	reason, message string
}

func withRecorder(ctx context.Context) context.Context {
	if controller.GetEventRecorder(ctx) != nil {
		return ctx
	}
	// By default an object gets one Event in five minutes after its first 25, and a retry makes two.
	correlator := record.CorrelatorOptions{QPS: 0.1, LRUCacheSize: recentEvents}
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(correlator))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: kubeclient.Get(ctx).CoreV1().Events("")})
	return controller.WithEventRecorder(ctx, broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: guard.Component}))
}

// announce tells what is new in the verdict, as an Event, a log line and a metric.
func (p *pass) announce(ctx context.Context) {
	v, rev := p.verdict, p.objects.Revision
	latest := news{step: v.Step}
	if v.Record != nil {
		latest.heldAt = v.Record.HeldAt
	}
	var cause string
	if v.Health.IsFalse() {
		cause = v.Health.Reason
	}
	contested := p.snapshot.Contested && v.Record.Held()

	// What is left of a hold after its end was told needs no Event of its own.
	tidying := v.Step == policy.StepReleased && p.snapshot.Record == nil && !p.snapshot.ReleaseAsked && p.told.holdEnded

	switch {
	case tidying:
	case v.Step != "" && latest != p.told.news:
		p.tellStep(ctx)
	case v.Record == nil && v.Step == "" && cause != "" && cause != p.told.cause && cause != p.snapshot.Reported.GetReason():
		p.tell(ctx, rev, corev1.EventTypeWarning, reasonPodsFailing, v.Health.Message)
	}
	if contested && !p.told.contested {
		p.tell(ctx, rev, corev1.EventTypeWarning, reasonHoldContested, policy.Message(p.snapshot, v))
	}
	// A withheld step comes and goes with the counts, and is told once for as long as pods fail.
	if v.Step != "" || !p.told.news.step.Withheld() || len(p.snapshot.Pods.Failures) == 0 {
		p.told.news = latest
	}
	p.told.holdEnded = v.Record == nil && (p.told.holdEnded || v.Step == policy.StepReleased || v.Step == policy.StepRecovered)
	p.told.cause, p.told.contested = cause, contested
}

func (p *pass) tellStep(ctx context.Context) {
	v := p.verdict
	eventType, message := corev1.EventTypeNormal, ""
	switch v.Step {
	case policy.StepRetrying:
		message = policy.RetryMessage(v)
	case policy.StepRecovered:
		message = "Its pods no longer fail: the hold is over"
	case policy.StepReleased:
		message = "Handed back to its autoscaler with a clean slate: " + releaseCause(p.snapshot)
	default:
		eventType, message = corev1.EventTypeWarning, policy.Message(p.snapshot, v)
	}
	p.tell(ctx, p.objects.Revision, eventType, string(v.Step), message)
	p.metrics.stepped(ctx, p.snapshot, v.Step)
}

func releaseCause(s policy.Snapshot) string {
	switch {
	case s.ReleaseAsked:
		return "a release was asked for"
	case s.Record == nil:
		return "its hold record was removed, or is not valid"
	case s.Settings.Mode != config.Enforce:
		return "its mode is " + string(s.Settings.Mode)
	default:
		return "no Route needs it"
	}
}

func (r *reconciler) tell(ctx context.Context, rev *servingv1.Revision, eventType, reason, message string) {
	logging.FromContext(ctx).Infow(message, zap.String("reason", reason))
	r.recorder.Event(rev, eventType, reason, message)
}

func warnings(o hold.Objects, problems []config.Problem, recordErr error) (all []warning) {
	for _, problem := range problems[:min(len(problems), maxProblemsTold)] {
		all = append(all, warning{reasonInvalidSetting, problem.String()})
	}
	if o.BadRelease() {
		all = append(all, warning{reasonInvalidSetting, fmt.Sprintf("%s is ignored: its value must be %q", guard.ReleaseAnnotation, guard.ReleaseNow)})
	}
	if recordErr != nil {
		all = append(all, warning{reasonInvalidRecord, fmt.Sprintf("%s is ignored: %v", guard.HoldAnnotation, recordErr)})
	}
	return all
}

func (p *pass) warn(ctx context.Context) {
	for _, w := range p.warnings {
		if !slices.Contains(p.told.warnings, w) {
			p.tell(ctx, p.objects.Revision, corev1.EventTypeWarning, w.reason, w.message)
		}
	}
	p.told.warnings = p.warnings
}

func (r *reconciler) reportError(ctx context.Context, m *memory, rev *servingv1.Revision, err error) {
	err = withAdvice(err)
	logging.FromContext(ctx).Errorw("Reconcile error", zap.Error(err))
	if r.now().Sub(m.told.errorAt) > errorEventInterval {
		m.told.errorAt = r.now()
		r.recorder.Event(rev, corev1.EventTypeWarning, reasonWriteFailed, err.Error())
	}
}

func withAdvice(err error) error {
	switch {
	case apierrs.IsForbidden(err):
		return fmt.Errorf("%w; if the guard lacks this right, apply its config/200-rbac.yaml again", err)
	case errors.Is(err, context.DeadlineExceeded), apierrs.IsInternalError(err):
		return fmt.Errorf("%w; check that the API server and Knative's webhook are up", err)
	default:
		return err
	}
}
