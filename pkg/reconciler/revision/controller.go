// Package revision is Revision Guard's controller. A failed pod goes from the informer in watch
// through feed, policy and report to the writes in hold; this package connects them.
package revision

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	networkingclient "knative.dev/networking/pkg/client/injection/client"
	kubeclient "knative.dev/pkg/client/injection/kube/client"
	"knative.dev/pkg/configmap"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection/clients/dynamicclient"
	"knative.dev/pkg/kmeta"
	"knative.dev/pkg/logging"
	pkgreconciler "knative.dev/pkg/reconciler"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
	servingclient "knative.dev/serving/pkg/client/injection/client"
	revisioninformer "knative.dev/serving/pkg/client/injection/informers/serving/v1/revision"
	revisionreconciler "knative.dev/serving/pkg/client/injection/reconciler/serving/v1/revision"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/feed"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/settings"
	"revisionguard.dev/revision-guard/pkg/internal/turns"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
	"revisionguard.dev/revision-guard/pkg/webhook"
)

const (
	// workers is enough for each of many storms at once to have its own. They mostly wait on the API server.
	workers = 64
	// These are for the whole cluster. writesPerSecond is far enough below mostWrites that a
	// namespace with one storm finds room beside one with a thousand.
	retriesPerSecond, writesPerSecond, writeBurst = 5, 35, 30
	// mostWrites and those to Leases make at most 50 in any second.
	mostWrites = 48
	// ownWriteLife is how long the watch of RevisionHealths gets to bring a write back.
	ownWriteLife = 30 * time.Second
)

// LimitWrites must be given the config of the controller's clients, before they are made.
func LimitWrites(cfg *rest.Config) {
	cfg.Wrap(turns.LimitWrites(mostWrites))
}

// NewController is a webhook.Constructor.
func NewController(ctx context.Context, cmw configmap.Watcher, webhookDown func() bool) (*controller.Impl, webhook.Advisor) {
	logger := logging.FromContext(ctx)
	revisions, informers := revisioninformer.Get(ctx), watch.Get(ctx)
	ctx = withRecorder(ctx)

	var impl *controller.Impl
	var r *reconciler
	// There is one bucket, so any key will do.
	leads := func() bool { return impl.Reconciler.(leaderElected).IsLeaderFor(types.NamespacedName{}) }
	r = newReconciler(ctx, dependencies{
		clients: hold.Clients{
			Kube: kubeclient.Get(ctx), Serving: servingclient.Get(ctx), Dynamic: dynamicclient.Get(ctx), Networking: networkingclient.Get(ctx),
		},
		revisions: revisions.Informer().GetIndexer(), informers: informers, feed: feed.Get(ctx), now: time.Now, leads: leads, webhookDown: webhookDown,
		enqueue: func(key types.NamespacedName, after time.Duration) { impl.EnqueueKeyAfter(key, after) },
		settings: settings.Watch(ctx, cmw, func() {
			r.warnOfSettings()
			impl.GlobalResync(revisions.Informer())
		}),
	})
	impl = revisionreconciler.NewImpl(ctx, r, func(*controller.Impl) controller.Options {
		return controller.Options{
			AgentName:         guard.Component,
			SkipStatusUpdates: true,
			PromoteFunc: func(pkgreconciler.Bucket) {
				r.warnOfSettings()
				// Some have outlived their revisions.
				impl.GlobalResync(informers.Healths)
			},
		}
	})
	impl.Name = "leader" // It completes guard.LeaseName.
	impl.Concurrency = workers

	namespaceChanged := func(namespace *corev1.Namespace) {
		r.warnOfNamespace(namespace)
		impl.FilteredGlobalResync(pkgreconciler.NamespaceFilterFunc(namespace.Name), revisions.Informer())
	}
	for informer, handler := range map[cache.SharedIndexInformer]cache.ResourceEventHandler{
		revisions.Informer():  controller.HandleAll(impl.Enqueue),
		informers.Autoscalers: controller.HandleAll(impl.Enqueue),
		informers.Healths:     controller.HandleAll(r.healthChanged),
		informers.HPAs:        controller.HandleAll(impl.Enqueue),
		informers.Deployments: controller.HandleAll(impl.EnqueueControllerOf),
		informers.Routes: cache.ResourceEventHandlerFuncs{
			AddFunc: r.routeChanged, DeleteFunc: r.routeChanged,
			// A revision that has lost its traffic is only in the old one.
			UpdateFunc: func(before, after any) { r.routeChanged(before); r.routeChanged(after) },
		},
		informers.Namespaces: watch.OnNamespaceSettings(namespaceChanged),
		informers.Nodes:      r.nodeChanges,
	} {
		if _, err := informer.AddEventHandler(handler); err != nil {
			logger.Fatalf("Cannot add an event handler: %v", err)
		}
	}
	validConfig := func() bool { return len(r.settings.Load().Problems) == 0 }
	if err := errors.Join(r.metrics.observe(r.states, validConfig, leads), r.metrics.observeTroubles(r.states, leads)); err != nil {
		logger.Fatalf("Cannot set up metrics: %v", err)
	}
	go controller.StartAll(ctx, r.pruner.queue, r.refiner.queue) //nolint:errcheck // Only an election can fail, and these have none.
	go r.writes.Run(ctx)
	go r.retries.Run(ctx)
	return impl, r.advise
}

type leaderElected interface {
	IsLeaderFor(types.NamespacedName) bool
}

func newReconciler(ctx context.Context, deps dependencies) *reconciler {
	takeTurn := func(key types.NamespacedName) { deps.enqueue(key, 0) }
	m, writes := newMetrics(ctx), turns.New(rate.NewLimiter(writesPerSecond, writeBurst), takeTurn)
	r := &reconciler{
		dependencies: deps, metrics: m, events: &events{controller.GetEventRecorder(ctx)},
		writes: writes, retries: turns.New(rate.NewLimiter(retriesPerSecond, 1), takeTurn),
		states:  &states{byName: map[types.NamespacedName]state{}, holds: map[types.NamespacedName]*guard.Record{}},
		healths: cache.NewIntegerResourceVersionMutationCache(klog.Background(), deps.informers.Healths.GetStore(), nil, ownWriteLife, true),
		peers:   &peers{dependencies: deps},
		pruner: &pruner{
			dependencies: deps, metrics: m, limiter: rate.NewLimiter(prunesPerSecond, prunesPerSecond), writes: writes,
			jobs: map[types.NamespacedName]pruneJob{},
		},
		refiner: &refiner{
			dependencies: deps, metrics: m, limiter: rate.NewLimiter(lookupsPerSecond, lookupsPerSecond),
			uncounted: map[types.NamespacedName][]ledger.VagueFailure{},
		},
	}
	r.pruner.queue = deps.inBackground(ctx, "prune", r.pruner.prune)
	r.refiner.queue = deps.inBackground(ctx, "refine", r.refiner.refine)
	r.nodeChanges = &nodeChanges{
		now: deps.now, started: deps.now(), nodes: deps.informers.Nodes, notify: r.enqueueBlaming,
		changed: map[string]time.Time{}, admitted: map[string]time.Time{},
	}
	deps.feed.Subscribe(r.podChanged)
	return r
}

func (r *reconciler) podChanged(e feed.Event) {
	r.enqueue(e.Revision.NamespacedName, 0)
	if !e.Witnessed {
		return
	}
	if e.Pod.Admitted && (e.Before == nil || !e.Before.Admitted) {
		r.nodeChanges.note(r.nodeChanges.admitted, e.Pod.Node)
	}
	for _, f := range e.Failures {
		if r.leads() && r.counts(e.Revision, f.Cause) {
			r.refiner.count(e, f)
		}
	}
}

func (r *reconciler) enqueueHeld(namespace string) {
	for _, key := range r.states.held(func(key types.NamespacedName, _ *guard.Record) bool { return key.Namespace == namespace }) {
		r.enqueue(key, 0)
	}
}

func (r *reconciler) enqueueBlaming(node string) {
	for _, key := range r.states.held(func(_ types.NamespacedName, record *guard.Record) bool {
		return slices.ContainsFunc(record.Causes, func(t guard.Tally) bool { return t.Node == node })
	}) {
		r.enqueue(key, 0)
	}
}

func (r *reconciler) healthChanged(item any) {
	h, err := kmeta.DeletionHandlingAccessor(item)
	if err != nil {
		return
	}
	r.enqueue(types.NamespacedName{Namespace: h.GetNamespace(), Name: h.GetName()}, 0)
	for _, key := range r.states.held(func(key types.NamespacedName, record *guard.Record) bool {
		return key.Namespace == h.GetNamespace() && record.RollingBack() && record.Rollback.To == h.GetName()
	}) {
		r.enqueue(key, 0)
	}
}

func (r *reconciler) routeChanged(item any) {
	object, _ := kmeta.DeletionHandlingAccessor(item)
	route, ok := object.(*servingv1.Route)
	if !ok {
		return
	}
	for _, target := range slices.Concat(route.Spec.Traffic, route.Status.Traffic) {
		if target.RevisionName != "" {
			r.enqueue(types.NamespacedName{Namespace: route.Namespace, Name: target.RevisionName}, 0)
		}
	}
	// A Route that has been rolled back no longer names the revision that it left.
	r.enqueueHeld(route.Namespace)
	// A Service's newest revision looks for misplaced settings, and may have no traffic.
	if revisions := watch.RevisionsOf(r.revisions, route.Namespace, route.Name); len(revisions) > 0 {
		r.enqueue(idOf(slices.MaxFunc(revisions, hold.ByGeneration)).NamespacedName, 0)
	}
}
