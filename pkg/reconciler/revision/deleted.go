package revision

import (
	"context"

	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/controller"

	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/feed"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
	"revisionguard.dev/revision-guard/pkg/internal/report"
)

// ObserveDeletion runs on both replicas. The leader keeps the revision's history for the rest of its day.
func (r *reconciler) ObserveDeletion(ctx context.Context, key types.NamespacedName) error {
	r.states.forget(key)
	r.retries.Forget(key)
	// It may have been the target of a rollback.
	r.enqueueHeld(key.Namespace)
	if h := r.cachedHealth(key); h != nil && r.leads() {
		if done, err := r.keepHistory(ctx, key, h); !done {
			return err
		}
	}
	r.writes.Forget(key)
	r.feed.ForgetOthers(feed.Revision{NamespacedName: key})
	return controller.NewSkipKey(key.String())
}

func (r *reconciler) keepHistory(ctx context.Context, key types.NamespacedName, h *v1alpha1.RevisionHealth) (done bool, err error) {
	now := r.now()
	s := policy.Snapshot{Revision: key, Settings: r.settings.Load().Settings, Published: &h.Status, Stored: v1alpha1.Status{History: h.Status.History}}
	r.feed.WithLedger(feed.Revision{NamespacedName: key, UID: h.Status.RevisionUID}, func(l *ledger.Ledger) { s = s.WithPods(l, now) })
	rep := report.OfDeleted(s, now)
	if rep.Publish == nil && !rep.Expired {
		r.enqueue(key, rep.Recheck.Sub(now))
		return true, nil
	}
	if !r.writes.Take(key, now) {
		return false, nil
	}
	// The cache of Revisions may be behind, and a hold must not be lost to that.
	if _, err := r.clients.Serving.ServingV1().Revisions(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{}); !apierrs.IsNotFound(err) {
		return false, err
	}
	// It goes with the Configuration, as is usual when a revision is deleted.
	if err := r.publish(ctx, &hold.Objects{Health: h}, rep); err != nil && !apierrs.IsNotFound(err) {
		return false, err
	}
	return true, nil
}
