// Package revision is Revision Guard's controller. A failed pod goes from the informer in watch
// through failure, ledger and policy to the writes in hold; this package connects them.
package revision

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	kubeclient "knative.dev/pkg/client/injection/kube/client"
	"knative.dev/pkg/configmap"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/kmeta"
	"knative.dev/pkg/logging"
	pkgreconciler "knative.dev/pkg/reconciler"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
	servingclient "knative.dev/serving/pkg/client/injection/client"
	revisioninformer "knative.dev/serving/pkg/client/injection/informers/serving/v1/revision"
	revisionreconciler "knative.dev/serving/pkg/client/injection/reconciler/serving/v1/revision"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

// workers is enough for each of many storms at once to have its own. They mostly wait on the API server.
const workers = 64

// NewController returns the controller, for sharedmain.
func NewController(ctx context.Context, cmw configmap.Watcher) *controller.Impl {
	logger := logging.FromContext(ctx)
	revisions, informers := revisioninformer.Get(ctx), watch.Get(ctx)
	ctx = withRecorder(ctx)

	r := newReconciler(ctx, hold.Clients{Kube: kubeclient.Get(ctx), Serving: servingclient.Get(ctx)}, time.Now)
	r.revisions, r.informers = revisions.Lister(), informers
	impl := revisionreconciler.NewImpl(ctx, r, func(*controller.Impl) controller.Options {
		return controller.Options{
			AgentName:         guard.Component,
			SkipStatusUpdates: true,
			PromoteFunc:       func(pkgreconciler.Bucket) { r.settings.announce() },
		}
	})
	impl.Name = "leader" // It completes guard.LeaseName.
	impl.Concurrency = workers
	r.enqueueAfter = impl.EnqueueKeyAfter
	if elected, ok := impl.Reconciler.(interface {
		IsLeaderFor(types.NamespacedName) bool
	}); ok {
		r.leads = elected.IsLeaderFor
	}
	r.settings.watch(cmw, func() { impl.GlobalResync(revisions.Informer()) })

	handle := func(informer cache.SharedIndexInformer, handler cache.ResourceEventHandler) cache.InformerSynced {
		registration, err := informer.AddEventHandler(handler)
		if err != nil {
			logger.Fatalf("Cannot add an event handler: %v", err)
		}
		return registration.HasSynced
	}
	r.podsSynced = handle(informers.Pods, r.podHandler())
	handle(revisions.Informer(), controller.HandleAll(impl.Enqueue))
	handle(informers.Autoscalers, controller.HandleAll(impl.Enqueue))
	handle(informers.HPAs, controller.HandleAll(impl.Enqueue))
	handle(informers.Deployments, controller.HandleAll(impl.EnqueueControllerOf))
	handle(informers.Routes, controller.HandleAll(enqueueTargets(impl)))

	if err := r.observeMetrics(); err != nil {
		logger.Fatalf("Cannot set up metrics: %v", err)
	}
	go r.pruner.run(ctx, &r.memories, r.prune)
	go r.lookups.run(ctx, &r.memories, r.lookUp)
	return impl
}

func enqueueTargets(impl *controller.Impl) func(any) {
	return func(item any) {
		object, _ := kmeta.DeletionHandlingAccessor(item)
		route, ok := object.(*servingv1.Route)
		if !ok {
			return
		}
		for _, target := range slices.Concat(route.Spec.Traffic, route.Status.Traffic) {
			if target.RevisionName != "" {
				impl.EnqueueKey(types.NamespacedName{Namespace: route.Namespace, Name: target.RevisionName})
			}
		}
	}
}
