package election

import (
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/controller"
	pkgreconciler "knative.dev/pkg/reconciler"
	"knative.dev/pkg/system"
)

func TestBothReconcilersFollowOneElection(t *testing.T) {
	t.Setenv(system.NamespaceEnvKey, "knative-serving")
	var other struct {
		controller.Reconciler
		pkgreconciler.LeaderAwareFuncs
	}
	leading := false
	elected := &controller.Impl{Reconciler: &other}
	Share(t.Context(), elected, func(now bool) { leading = now })
	shared := elected.Reconciler.(electedReconciler)

	if err := shared.Promote(pkgreconciler.UniversalBucket(), nil); err != nil || !leading || !shared.IsLeaderFor(types.NamespacedName{}) {
		t.Errorf("After a promotion, one of them does not lead: %v", err)
	}
	if shared.Demote(pkgreconciler.UniversalBucket()); leading || shared.IsLeaderFor(types.NamespacedName{}) {
		t.Error("After a demotion, one of them still leads")
	}
}
