package node

import (
	"context"
	"time"

	"go.uber.org/zap"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/logging"

	"revisionguard.dev/revision-guard/pkg/internal/config"
)

const (
	// recheckDelay is how soon the guard notices that the add-on has been applied.
	recheckDelay = 10 * time.Second

	notPermitted = "node-quarantine is enforce, but the guard may not patch Nodes, so it acts as dry-run. " +
		"Run: kubectl apply -f config/node-quarantine/ (with Helm, set nodeQuarantine.enabled=true)"
)

// permission is whether the guard may patch Nodes. A yes is kept until a patch is refused, so a
// cluster that is set up right costs no request.
type permission struct {
	granted, refused bool
	askAt            time.Time
}

// settingsInForce weakens enforce to a dry run while the add-on is missing.
func (r *reconciler) settingsInForce(ctx context.Context) (inForce config.Quarantine, recheckAt time.Time) {
	loaded, p := r.settings.Load(), &r.permission
	if inForce = loaded.QuarantineInForce(); inForce.Mode != config.Enforce {
		*p = permission{}
		return inForce, time.Time{}
	}
	if !p.granted && !r.now().Before(p.askAt) {
		p.askAt = r.now().Add(recheckDelay)
		if allowed, err := r.mayPatchNodes(ctx); err != nil {
			// With no answer the last one stands: a dry run would lift every taint.
			logging.FromContext(ctx).Warnw("Cannot check the right to patch Nodes", zap.Error(err))
		} else {
			p.granted, p.refused = allowed, !allowed
		}
	}
	if p.granted {
		return inForce, time.Time{}
	}
	if p.refused {
		inForce.Mode = config.DryRun
		if r.shouldReport(warning{reason: reasonNotPermitted}) {
			logging.FromContext(ctx).Warn(notPermitted)
			r.recorder.Event(loaded.Source, corev1.EventTypeWarning, reasonNotPermitted, notPermitted)
		}
	}
	return inForce, p.askAt
}

func (r *reconciler) mayPatchNodes(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	review, err := r.kube.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "patch", Resource: "nodes"}},
	}, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}
