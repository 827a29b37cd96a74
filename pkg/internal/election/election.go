// Package election lets all of the guard's controllers follow one Lease. Left to itself, Knative
// holds an election for each.
package election

import (
	"context"

	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/reconciler"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// Key is the one key in a follower's queue. Even with several buckets, only one replica leads for it.
var Key = types.NamespacedName{Name: guard.Component}

// Follow runs a leader-aware controller, which leads whenever the elected one does. Each change of
// leader enqueues Key.
func Follow(ctx context.Context, elected, follower *controller.Impl) {
	elected.Reconciler = &relay{elected.Reconciler.(electedReconciler), follower.Reconciler.(reconciler.LeaderAware), follower}
	// With that interface hidden, it holds no election of its own.
	follower.Reconciler = struct{ controller.Reconciler }{follower.Reconciler}
	go func() { _ = follower.RunContext(ctx, 1) }() // Only an election could fail.
}

// electedReconciler is all that a generated reconciler offers. Its own controller may ask for any of it.
type electedReconciler interface {
	controller.Reconciler
	reconciler.LeaderAware
	IsLeaderFor(types.NamespacedName) bool
}

// relay passes the result of an election on to a follower.
type relay struct {
	electedReconciler
	follower reconciler.LeaderAware
	queue    *controller.Impl
}

func (r *relay) Promote(b reconciler.Bucket, enqueue func(reconciler.Bucket, types.NamespacedName)) error {
	if b.Has(Key) {
		_ = r.follower.Promote(reconciler.UniversalBucket(), r.queue.MaybeEnqueueBucketKey) // It only enqueues.
		r.queue.EnqueueKey(Key)
	}
	return r.electedReconciler.Promote(b, enqueue)
}

func (r *relay) Demote(b reconciler.Bucket) {
	if b.Has(Key) {
		r.follower.Demote(reconciler.UniversalBucket())
		r.queue.EnqueueKey(Key)
	}
	r.electedReconciler.Demote(b)
}
