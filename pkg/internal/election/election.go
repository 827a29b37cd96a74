// Package election lets all of the guard's controllers follow one Lease. Left to itself, Knative
// holds an election for each.
package election

import (
	"context"

	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/logging"
	"knative.dev/pkg/reconciler"
	"knative.dev/pkg/system"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// Share has setLeading called whenever a controller wins or loses its election.
func Share(ctx context.Context, elected *controller.Impl, setLeading func(bool)) {
	inner, ok := elected.Reconciler.(electedReconciler)
	if !ok {
		logging.FromContext(ctx).Fatalf("%T takes part in no election", elected.Reconciler)
	}
	elected.Reconciler = &shared{inner, setLeading}
}

// electedReconciler is all that a generated reconciler offers. Its own controller may ask for any of it.
type electedReconciler interface {
	controller.Reconciler
	reconciler.LeaderAware
	IsLeaderFor(types.NamespacedName) bool
}

// shared passes on what another reconciler is told of its leadership.
type shared struct {
	electedReconciler
	setLeading func(bool)
}

func (s *shared) Promote(b reconciler.Bucket, enqueue func(reconciler.Bucket, types.NamespacedName)) error {
	s.tell(b, true)
	return s.electedReconciler.Promote(b, enqueue)
}

func (s *shared) Demote(b reconciler.Bucket) {
	s.tell(b, false)
	s.electedReconciler.Demote(b)
}

// tell picks one bucket, so that one replica leads even if there are several buckets.
func (s *shared) tell(b reconciler.Bucket, leading bool) {
	if b.Has(types.NamespacedName{Namespace: system.Namespace(), Name: guard.ConfigName}) {
		s.setLeading(leading)
	}
}
