package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"knative.dev/pkg/logging"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
)

// Reasons of Events, beside those of quarantine.Step.
const (
	reasonNotPermitted = "QuarantineNotPermitted"
	reasonWriteFailed  = "WriteFailed"
)

// repeatAfter keeps an Event about a lasting state younger than the evidence behind it, which is
// how the plugin knows that it is current.
const repeatAfter = quarantine.EvidenceLife / 2

// warning is about a state that lasts, and is repeated only now and then.
type warning struct {
	node, reason string
}

func newRecorder(ctx context.Context, kube kubernetes.Interface) record.EventRecorder {
	// client-go drops the annotations of Events that it folds into one, so MaxEvents turns that off.
	broadcaster := record.NewBroadcaster(record.WithContext(ctx),
		record.WithCorrelatorOptions(record.CorrelatorOptions{QPS: 0.1, LRUCacheSize: 64, MaxEvents: math.MaxInt16}))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: kube.CoreV1().Events("")})
	return broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: guard.Component})
}

func reference(n *quarantine.Node) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: n.Name, UID: n.UID}
}

// shouldReport is true once in each repeatAfter.
func (r *reconciler) shouldReport(w warning) bool {
	maps.DeleteFunc(r.reportedAt, func(_ warning, at time.Time) bool { return r.now().Sub(at) >= repeatAfter })
	_, recent := r.reportedAt[w]
	if !recent {
		r.reportedAt[w] = r.now()
	}
	return !recent
}

// report counts and logs an action, and puts an Event on the Node. The Event carries the record, since
// for a dry run and for a spared node the plugin can read it nowhere else.
func (r *reconciler) report(ctx context.Context, a quarantine.Action) {
	eventType := corev1.EventTypeWarning
	switch a.Step {
	case quarantine.Quarantined:
		r.metrics.quarantines.Add(ctx, 1)
	case quarantine.WouldQuarantine:
		r.metrics.dryRuns.Add(ctx, 1)
	case quarantine.Lifted, quarantine.WouldLift:
		eventType = corev1.EventTypeNormal
	case quarantine.OverBudget, quarantine.LastFit:
		if !r.shouldReport(warning{a.Node.Name, string(a.Step)}) {
			return
		}
	}
	if !a.Step.Spares() {
		// This Event supersedes the node's warnings, so they are news again.
		maps.DeleteFunc(r.reportedAt, func(w warning, _ time.Time) bool { return w.node == a.Node.Name })
	}
	if a.Message == "" {
		return
	}
	var annotations map[string]string
	if text, err := quarantine.Format(a.Record); a.Record != nil && err == nil {
		annotations = map[string]string{guard.QuarantineAnnotation: text}
	}
	logging.FromContext(ctx).Infow(a.Message, zap.String("node", a.Node.Name), zap.String("reason", string(a.Step)))
	r.recorder.AnnotatedEventf(reference(a.Node), annotations, eventType, string(a.Step), "%s", a.Message)
}

func (r *reconciler) reportError(ctx context.Context, n *quarantine.Node, action string, err error) {
	if apierrs.IsConflict(err) || errors.Is(err, errNotLeading) || ctx.Err() != nil || !r.shouldReport(warning{n.Name, reasonWriteFailed}) {
		return
	}
	message := fmt.Sprintf("Cannot %s: %v", action, err)
	if apierrs.IsForbidden(err) {
		message += ". If the guard lacks this right, apply config/node-quarantine/"
	}
	if n.Tainted() {
		message += ". To lift it yourself, run: kn revision guard release --force --node " + n.Name
	}
	logging.FromContext(ctx).Errorw(message, zap.String("node", n.Name))
	r.recorder.Event(reference(n), corev1.EventTypeWarning, reasonWriteFailed, message)
}
