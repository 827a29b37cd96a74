package election

import (
	"context"
	"testing"

	"go.uber.org/zap"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/reconciler"
)

// reporter sends whether it leads at each reconcile.
type reporter struct {
	reconciler.LeaderAwareFuncs
	leads chan bool
}

func (r *reporter) Reconcile(context.Context, string) error {
	r.leads <- r.IsLeaderFor(Key)
	return nil
}

func TestBothReconcilersFollowOneElection(t *testing.T) {
	elected, follower := &controller.Impl{Reconciler: &reporter{}}, &reporter{leads: make(chan bool)}
	Follow(t.Context(), elected, controller.NewContext(t.Context(), follower, controller.ControllerOptions{Logger: zap.NewNop().Sugar()}))
	relay := elected.Reconciler.(electedReconciler)

	if err := relay.Promote(reconciler.UniversalBucket(), nil); err != nil || !<-follower.leads || !relay.IsLeaderFor(Key) {
		t.Errorf("After a promotion, one of them does not lead: %v", err)
	}
	if relay.Demote(reconciler.UniversalBucket()); <-follower.leads || relay.IsLeaderFor(Key) {
		t.Error("After a demotion, one of them still leads")
	}
}
