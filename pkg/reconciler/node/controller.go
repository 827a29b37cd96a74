// Package node quarantines a node that keeps rejecting pods. A rejection goes from the feed through
// the evidence and the rules in quarantine to one patch of the Node; this package connects them.
package node

import (
	"context"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	kubeclient "knative.dev/pkg/client/injection/kube/client"
	"knative.dev/pkg/configmap"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection"
	"knative.dev/pkg/logging"
	revisioninformer "knative.dev/serving/pkg/client/injection/informers/serving/v1/revision"

	"revisionguard.dev/revision-guard/pkg/internal/election"
	"revisionguard.dev/revision-guard/pkg/internal/feed"
	"revisionguard.dev/revision-guard/pkg/internal/settings"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

// allNodes is the queue's only key: the budget makes every decision one about the whole cluster.
var allNodes = types.NamespacedName{Name: "nodes"}

// Beside returns the constructor of another controller, which also runs this one under the same
// Lease. If sharedmain were given both, it would hold an election for each.
func Beside(construct injection.ControllerConstructor) injection.ControllerConstructor {
	return func(ctx context.Context, cmw configmap.Watcher) *controller.Impl {
		other := construct(ctx, cmw)
		r, impl := newController(ctx, cmw)
		election.Share(ctx, other, r.setLeading)
		go func() { _ = impl.RunContext(ctx, 1) }() // Only an election could fail.
		return other
	}
}

func newController(ctx context.Context, cmw configmap.Watcher) (*reconciler, *controller.Impl) {
	logger, nodes, kube := logging.FromContext(ctx), watch.Get(ctx).Nodes, kubeclient.Get(ctx)
	r := &reconciler{
		kube: kube, revisions: revisioninformer.Get(ctx).Lister(), recorder: newRecorder(ctx, kube), now: time.Now,
		cached: func() []*watch.Node { return watch.AllNodes(nodes) }, synced: nodes.HasSynced, namespaces: watch.Get(ctx).Namespaces,
	}
	impl := controller.NewContext(ctx, r, controller.ControllerOptions{WorkQueueName: "nodes", Logger: logger.Named("nodes")})
	r.wake = func() { impl.EnqueueKey(allNodes) }
	r.settings = settings.Watch(ctx, cmw, r.wake)
	feed.Get(ctx).Subscribe(r.observe)

	if _, err := nodes.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { r.wake() },
		DeleteFunc: func(any) { r.wake() },
		UpdateFunc: func(before, after any) {
			if !isHeartbeat(before, after) {
				r.wake()
			}
		},
	}); err != nil {
		logger.Fatalf("Cannot follow the nodes: %v", err)
	}
	if err := r.metrics.register(ctx); err != nil {
		logger.Fatalf("Cannot set up metrics: %v", err)
	}
	return r, impl
}

func isHeartbeat(before, after any) bool {
	a, _ := before.(*watch.Node)
	b, _ := after.(*watch.Node)
	return a != nil && b != nil && reflect.DeepEqual(a.Quarantine, b.Quarantine)
}
