package revision

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/logging"
	pkgreconciler "knative.dev/pkg/reconciler"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
	revisionreconciler "knative.dev/serving/pkg/client/injection/reconciler/serving/v1/revision"
	servinglisters "knative.dev/serving/pkg/client/listers/serving/v1"

	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

const (
	// maxPasses is how often one reconcile decides, if the objects keep changing under it.
	maxPasses = 4

	firstErrorDelay = 100 * time.Millisecond
	maxErrorDelay   = 5 * time.Second

	// standbyLag is how much later than the leader a standby may see, and so date, one failure.
	standbyLag = time.Second
)

type reconciler struct {
	clients   hold.Clients
	revisions servinglisters.RevisionLister
	informers *watch.Informers
	recorder  record.EventRecorder
	settings  *settingsStore
	metrics   *metrics

	now          func() time.Time
	leads        func(types.NamespacedName) bool
	enqueueAfter func(types.NamespacedName, time.Duration)
	// podsSynced is true once the ledgers, and not only the cache, have the first list.
	podsSynced func() bool

	memories memories
	pruner   *chore
	lookups  *chore
	cordoned atomic.Pointer[cordonedNodes]
}

var (
	_ revisionreconciler.Interface         = (*reconciler)(nil)
	_ revisionreconciler.ReadOnlyInterface = (*reconciler)(nil)
	_ pkgreconciler.OnDeletionInterface    = (*reconciler)(nil)
)

func newReconciler(ctx context.Context, clients hold.Clients, now func() time.Time) *reconciler {
	r := &reconciler{
		clients: clients, now: now, recorder: controller.GetEventRecorder(ctx), metrics: newMetrics(ctx),
		pruner: newChore(prunesPerSecond), lookups: newChore(lookupsPerSecond),
	}
	r.settings = newSettingsStore(ctx, func(key types.NamespacedName) bool { return r.leads(key) })
	return r
}

// ReconcileKind runs on the leader.
func (r *reconciler) ReconcileKind(ctx context.Context, rev *servingv1.Revision) pkgreconciler.Event {
	if !r.podsSynced() {
		return controller.NewRequeueAfter(firstErrorDelay)
	}
	ctx, cancel := context.WithTimeout(ctx, pkgreconciler.DefaultTimeout)
	defer cancel()

	m := r.memories.current(rev)
	err := r.converge(ctx, m, r.cached(rev))
	if err == nil {
		m.errorDelay = 0
		// nil would log a line for each event of each pod. What the guard does is logged as it does it.
		return controller.NewSkipKey(m.key.String())
	}
	if errors.Is(err, hold.ErrStale) {
		logging.FromContext(ctx).Debugw("The revision keeps changing", zap.Error(err))
	} else {
		r.reportError(ctx, m, rev, err)
	}
	// The queue's own limiter is shared, so one revision's errors would use up another's retries.
	m.errorDelay = min(max(2*m.errorDelay, firstErrorDelay), maxErrorDelay)
	return controller.NewRequeueAfter(m.errorDelay)
}

// converge makes passes until one rests on objects that were current.
func (r *reconciler) converge(ctx context.Context, m *memory, objects hold.Objects) error {
	for n := 1; ; n++ {
		p := pass{reconciler: r, memory: m, objects: objects, live: n > 1, last: n == maxPasses}
		err := p.run(ctx)
		if p.last || !errors.Is(err, hold.ErrStale) {
			return err
		}
		if objects, err = r.clients.Refresh(ctx, p.objects); apierrs.IsNotFound(err) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// ObserveKind runs on a standby, which keeps its ledger in step with what the leader has recorded.
func (r *reconciler) ObserveKind(_ context.Context, rev *servingv1.Revision) pkgreconciler.Event {
	m := r.memories.current(rev)
	m.unsaved.StandBy()
	settings, _ := r.settings.load().For(rev.Namespace, rev.Annotations)
	record, _ := r.cached(rev).Record(r.now())

	m.mu.Lock()
	defer m.mu.Unlock()
	if record != nil {
		m.ledger.Clear(record.CountedUntil.Add(standbyLag))
	}
	m.ledger.Summarize(r.now(), settings)
	return controller.NewSkipKey(m.key.String())
}

// ObserveDeletion runs on both.
func (r *reconciler) ObserveDeletion(_ context.Context, key types.NamespacedName) error {
	r.memories.forgetAllBut(key, "")
	return nil
}

func (r *reconciler) cached(rev *servingv1.Revision) hold.Objects {
	o := hold.Objects{
		Revision:   rev,
		Autoscaler: watch.Find[*autoscalingv1alpha1.PodAutoscaler](r.informers.Autoscalers, rev.Namespace, rev.Name),
		Deployment: watch.Find[*appsv1.Deployment](r.informers.Deployments, rev.Namespace, hold.DeploymentName(rev.Name)),
		HPA:        watch.Find[*autoscalingv2.HorizontalPodAutoscaler](r.informers.HPAs, rev.Namespace, rev.Name),
	}
	for _, name := range hold.RouteNames(rev) {
		if route := watch.Find[*servingv1.Route](r.informers.Routes, rev.Namespace, name); route != nil {
			o.Routes = append(o.Routes, route)
		}
	}
	return o.Owned()
}
