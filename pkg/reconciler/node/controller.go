// Package node quarantines a node that keeps rejecting pods. A rejection goes from the feed through
// the evidence and the rules in quarantine to one patch of the Node; this package connects them.
package node

import (
	"context"
	"reflect"
	"time"

	"k8s.io/client-go/tools/cache"
	kubeclient "knative.dev/pkg/client/injection/kube/client"
	"knative.dev/pkg/configmap"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection"
	"knative.dev/pkg/logging"
	revisioninformer "knative.dev/serving/pkg/client/injection/informers/serving/v1/revision"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/election"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/feed"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
	"revisionguard.dev/revision-guard/pkg/internal/settings"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

// Beside returns the constructor of another controller, which also runs this one under the same Lease.
func Beside(construct injection.ControllerConstructor) injection.ControllerConstructor {
	return func(ctx context.Context, cmw configmap.Watcher) *controller.Impl {
		elected := construct(ctx, cmw)
		election.Follow(ctx, elected, newController(ctx, cmw))
		return elected
	}
}

func newController(ctx context.Context, cmw configmap.Watcher) *controller.Impl {
	logger, informers, kube := logging.FromContext(ctx), watch.Get(ctx), kubeclient.Get(ctx)
	r := &reconciler{
		kube: kube, revisions: revisioninformer.Get(ctx).Lister(), namespaces: informers.Namespaces,
		recorder: newRecorder(ctx, kube), evidence: quarantine.NewEvidence(), term: newTerm(),
		now: time.Now, cachedNodes: func() []*watch.Node { return watch.AllNodes(informers.Nodes) },
	}
	impl := controller.NewContext(ctx, r, controller.ControllerOptions{WorkQueueName: "nodes", Logger: logger.Named("nodes")})
	// There is one key, since the budget makes every decision one about the whole cluster.
	r.enqueue = func() { impl.EnqueueKey(election.Key) }
	r.settings = settings.Watch(ctx, cmw, r.enqueue)
	feed.Get(ctx).Subscribe(r.observe)

	if _, err := informers.Nodes.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { r.enqueue() },
		DeleteFunc: func(any) { r.enqueue() },
		UpdateFunc: func(before, after any) {
			if !isHeartbeat(*before.(*watch.Node), *after.(*watch.Node)) {
				r.enqueue()
			}
		},
	}); err != nil {
		logger.Fatalf("Cannot follow the nodes: %v", err)
	}
	if err := r.metrics.register(ctx); err != nil {
		logger.Fatalf("Cannot set up metrics: %v", err)
	}
	return impl
}

func isHeartbeat(before, after watch.Node) bool {
	before.ResourceVersion = after.ResourceVersion
	return reflect.DeepEqual(before, after)
}

// observe gathers evidence on the leader and the standby alike, so that a new leader has it too.
func (r *reconciler) observe(e feed.Event) {
	update := quarantine.PodUpdate{
		Pod: &e.Pod.Pod, Revision: e.Revision.UID, Needs: e.Pod.Needs, Deleted: e.Gone,
		JustAdmitted: e.Witnessed && e.Pod.Admitted && (e.Before == nil || !e.Before.Admitted),
	}
	if r.evidence.Observe(update, r.now(), func(cause guard.Cause) bool { return r.counts(e.Revision, cause) }) {
		r.enqueue()
	}
}

// counts reports whether the settings let a revision's rejected pod count against its node.
func (r *reconciler) counts(of feed.Revision, cause guard.Cause) bool {
	rev, err := r.revisions.Revisions(of.Namespace).Get(of.Name)
	namespace := watch.FindNamespace(r.namespaces, of.Namespace)
	if err != nil || rev.UID != of.UID || namespace == nil {
		return false
	}
	cluster := r.settings.Load()
	own, _ := cluster.InNamespace(namespace.Annotations)
	own, _ = own.For(rev.Namespace, rev.Annotations)
	return own.Mode != config.Disabled && cluster.Quarantine.Mode != config.Disabled && cluster.Kind(cause) != failure.Benign
}
