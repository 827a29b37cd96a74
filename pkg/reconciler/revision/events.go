package revision

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	kubeclient "knative.dev/pkg/client/injection/kube/client"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/logging"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/report"
)

const (
	errorEventInterval = time.Minute
	// recentEvents is how many Events client-go remembers, to fold repeats into one. Its default of
	// 4,096 keeps megabytes about revisions that are long gone, and report already prevents repeats.
	recentEvents = 128
)

// events tells what the guard does, in Events and in the log.
type events struct {
	recorder record.EventRecorder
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

func (e *events) send(ctx context.Context, o hold.Objects, fresh []report.Event) {
	for _, event := range fresh {
		logging.FromContext(ctx).Infow(event.Message, zap.String("reason", event.Reason))
		kind := corev1.EventTypeWarning
		if event.Normal {
			kind = corev1.EventTypeNormal
		}
		var annotations map[string]string
		if event.Summary != "" {
			annotations = map[string]string{guard.SummaryAnnotation: event.Summary}
		}
		e.recorder.AnnotatedEventf(o.Revision, annotations, kind, event.Reason, "%s", event.Message)
		for _, route := range o.Routes {
			if service := serviceOf(route); event.ForService && service != nil {
				e.recorder.Event(service, kind, event.Reason, event.Message)
			}
		}
	}
}

// eventWrites counts those that send makes, in the background.
func eventWrites(o hold.Objects, fresh []report.Event) (n int) {
	for _, event := range fresh {
		if n++; event.ForService {
			n += len(o.Routes)
		}
	}
	return n
}

// serviceOf returns nil for a Route that no Service has made.
func serviceOf(route *servingv1.Route) *corev1.ObjectReference {
	owner := metav1.GetControllerOfNoCopy(route)
	if owner == nil {
		return nil
	}
	return &corev1.ObjectReference{APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: route.Namespace, Name: owner.Name, UID: owner.UID}
}

func (e *events) invalid(about runtime.Object, warnings []string) {
	for _, warning := range warnings[:min(len(warnings), report.MaxWarnings)] {
		e.recorder.Event(about, corev1.EventTypeWarning, report.ReasonInvalidSetting, warning)
	}
}

func (e *events) writeFailed(ctx context.Context, rev *servingv1.Revision, err error, sentAt *time.Time, now time.Time) {
	if errors.Is(err, hold.ErrStale) {
		logging.FromContext(ctx).Debugw("The revision keeps changing", zap.Error(err))
		return
	}
	err = withAdvice(err)
	logging.FromContext(ctx).Errorw("Reconcile error", zap.Error(err))
	if now.Sub(*sentAt) > errorEventInterval {
		*sentAt = now
		e.recorder.Event(rev, corev1.EventTypeWarning, report.ReasonWriteFailed, err.Error())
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
