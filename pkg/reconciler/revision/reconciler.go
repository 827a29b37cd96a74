package revision

import (
	"context"
	"errors"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"knative.dev/pkg/controller"
	pkgreconciler "knative.dev/pkg/reconciler"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
	revisionreconciler "knative.dev/serving/pkg/client/injection/reconciler/serving/v1/revision"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/feed"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
	"revisionguard.dev/revision-guard/pkg/internal/settings"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

const (
	// maxLiveReads is how often one reconcile starts over, if the objects keep changing under it.
	maxLiveReads = 3
	// syncDelay is the wait for the first list of pods.
	syncDelay = 100 * time.Millisecond
	// standbyLag is how much later than the leader a standby may see, and so date, one failure.
	standbyLag = time.Second
)

type dependencies struct {
	clients   hold.Clients
	revisions cache.Indexer
	informers *watch.Informers
	feed      *feed.Feed
	settings  *settings.Store
	now       func() time.Time
	leads     func() bool
	enqueue   func(types.NamespacedName, time.Duration)
}

type reconciler struct {
	dependencies
	states    *states
	nodeNews  *nodeNews
	events    *events
	metrics   *metrics
	pruner    *pruner
	refiner   *refiner
	misplaced *misplaced
}

var (
	_ revisionreconciler.Interface         = (*reconciler)(nil)
	_ revisionreconciler.ReadOnlyInterface = (*reconciler)(nil)
	_ pkgreconciler.OnDeletionInterface    = (*reconciler)(nil)
)

// ReconcileKind runs on the leader.
func (r *reconciler) ReconcileKind(ctx context.Context, rev *servingv1.Revision) pkgreconciler.Event {
	if !r.feed.Synced() {
		return controller.NewRequeueAfter(syncDelay)
	}
	ctx, cancel := context.WithTimeout(ctx, pkgreconciler.DefaultTimeout)
	defer cancel()

	id := idOf(rev)
	r.feed.ForgetOthers(id)
	st := r.states.get(id)
	err := r.converge(ctx, id, r.cached(rev), &st)
	if err != nil {
		r.events.writeFailed(ctx, rev, err, &st.errorToldAt, r.now())
		r.enqueue(id.NamespacedName, max(st.local.Backoff.Until.Sub(r.now()), syncDelay))
	}
	r.states.set(id, st)
	// nil would log a line for each event of each pod. What the guard does is logged as it does it.
	return controller.NewSkipKey(id.String())
}

// converge goes round snapshot, decision, writes and local state, until the writes are made or fail.
func (r *reconciler) converge(ctx context.Context, id feed.Revision, o hold.Objects, st *state) error {
	var errs []error
	var tripped time.Time
	for liveReads, stored := 0, false; ; {
		began := r.now()
		s := r.snapshot(id, o, st.local, began)
		s.Live, s.JustStored = liveReads > 0, stored
		d := policy.Decide(s, st.local, began)
		plan := hold.NewPlan(o, d, func() []ledger.DeadPod { return r.pruner.sweep(id) })

		err := hold.ErrStale
		if d.LiveRead == policy.ReadNever || d.LiveRead == policy.ReadBeforeWriting && plan.Done(o) {
			err = r.clients.Apply(ctx, &o, plan)
		}
		if errors.Is(err, hold.ErrStale) && liveReads < allowedLiveReads(st.local.Backoff, d, plan) {
			liveReads++
			if o, err = r.clients.Refresh(ctx, o); err == nil {
				continue
			} else if apierrs.IsNotFound(err) {
				return nil
			}
			st.local.Backoff = st.local.Backoff.Refused(0, r.now())
			return errors.Join(append(errs, err)...)
		}

		var news []policy.Event
		outcome := policy.Outcome{
			Failed: err != nil, NotStored: err != nil && plan.Stores, Denied: apierrs.IsForbidden(err) || apierrs.IsInvalid(err),
			Replicas: o.Replicas(), Took: r.now().Sub(began),
		}
		st.local, news = st.local.After(s, d, outcome, r.now())
		st.shown, st.trouble = d.State(), troubleOf(o, s, d, st.trouble, began)
		r.events.tell(ctx, o, news)
		r.metrics.count(ctx, s, news)
		if errs = append(errs, err); plan.Stores && !stored {
			if stored = true; err == nil && d.Phase == policy.Held && !s.Record.Held() {
				tripped = d.Record.CountedUntil
			}
			continue
		}
		if !tripped.IsZero() && !o.ScaledAt.IsZero() {
			r.metrics.holdLatency.Record(ctx, o.ScaledAt.Sub(tripped).Seconds())
		}
		r.schedule(id, s, d, began)
		return errors.Join(errs...)
	}
}

// allowedLiveReads keeps conflicts within the back-off. Once writes fail, a reconcile starts over only
// where a stale cache could do harm, and only once.
func allowedLiveReads(backoff policy.Backoff, d policy.Decision, plan hold.Plan) int {
	switch {
	case backoff.Refusals == 0:
		return maxLiveReads
	case plan.Stores, d.LiveRead != policy.ReadNever:
		return 1
	default:
		return 0
	}
}

func (r *reconciler) snapshot(id feed.Revision, o hold.Objects, local policy.Local, now time.Time) policy.Snapshot {
	s := r.ownSnapshot(id, o, local, now)
	if s.Settings.RollbackWindow > 0 && s.Traffic.Latest && (s.Record != nil || len(s.Pods.Failures) > 0) {
		s.Traffic.Fallback = r.fallback(o, now)
	}
	return s
}

func (r *reconciler) ownSnapshot(id feed.Revision, o hold.Objects, local policy.Local, now time.Time) policy.Snapshot {
	s := o.Snapshot(r.settings.Load().Settings, now)
	r.feed.WithLedger(id, func(l *ledger.Ledger) { s = s.WithPods(l, local, now) })
	if slices.ContainsFunc(s.Pods.Blocked, func(t guard.Tally) bool { return t.Cause == failure.NodesCordoned }) {
		s.Cordoned = watch.CordonedNodes(r.informers.Nodes)
	}
	if record := local.Record(s); record != nil {
		s.NodeNews = r.nodeNews.about(record.Causes)
	}
	return s
}

func (r *reconciler) enqueueHeld(namespace string) {
	for _, key := range r.states.held() {
		if namespace == metav1.NamespaceAll || key.Namespace == namespace {
			r.enqueue(key, 0)
		}
	}
}

// schedule hands on the work that no hold waits for.
func (r *reconciler) schedule(id feed.Revision, s policy.Snapshot, d policy.Decision, decidedAt time.Time) {
	// The time may have come while the writes were made.
	if !d.Recheck.Before(decidedAt) {
		r.enqueue(id.NamespacedName, d.Recheck.Sub(r.now()))
	}
	r.pruner.keep(id, d.KeepDead, s.Pods.Dead)
	if s.Settings.Mode == config.Disabled {
		return
	}
	look := s.Pods.NextLook
	if look.After(decidedAt) {
		r.enqueue(id.NamespacedName, look.Sub(r.now()))
	}
	if !s.Pods.VagueSince.IsZero() || !look.IsZero() && !look.After(decidedAt) {
		r.refiner.queue.Add(id)
	}
}

// ObserveKind runs on a standby, which keeps its ledger in step with what the leader has recorded.
func (r *reconciler) ObserveKind(_ context.Context, rev *servingv1.Revision) pkgreconciler.Event {
	id, now := idOf(rev), r.now()
	r.feed.ForgetOthers(id)
	r.states.forget(id.NamespacedName)
	s := r.snapshot(id, r.cached(rev), policy.Local{}, now)
	if s.Record != nil {
		r.feed.WithLedger(id, func(l *ledger.Ledger) { l.Clear(s.Record.CountedUntil.Add(standbyLag)) })
	}
	return controller.NewSkipKey(id.String())
}

// ObserveDeletion runs on both.
func (r *reconciler) ObserveDeletion(_ context.Context, key types.NamespacedName) error {
	r.feed.ForgetOthers(feed.Revision{NamespacedName: key})
	r.states.forget(key)
	// It may have been the target of a rollback.
	r.enqueueHeld(key.Namespace)
	return nil
}

func (r *reconciler) podChanged(e feed.Event) {
	r.enqueue(e.Revision.NamespacedName, 0)
	if len(e.Failures) == 0 || !e.Witnessed || !r.leads() {
		return
	}
	for _, f := range e.Failures {
		if r.counts(e.Revision, f.Cause) {
			r.refiner.count(e, f)
		}
	}
}

// counts reports whether a revision's failures of a cause belong in the metrics.
func (d dependencies) counts(id feed.Revision, cause guard.Cause) bool {
	rev := d.cachedRevision(id.Namespace, id.Name)
	if rev == nil {
		return false
	}
	own := d.settingsOf(rev)
	return own.Mode != config.Disabled && own.Kind(cause) != failure.Benign
}

func (d dependencies) settingsOf(rev *servingv1.Revision) config.Settings {
	o := hold.Objects{Revision: rev, Namespace: watch.FindNamespace(d.informers.Namespaces, rev.Namespace)}
	own, _ := o.Settings(d.settings.Load().Settings)
	return own
}

func idOf(rev *servingv1.Revision) feed.Revision {
	return feed.Revision{NamespacedName: types.NamespacedName{Namespace: rev.Namespace, Name: rev.Name}, UID: rev.UID}
}

func (r *reconciler) cached(rev *servingv1.Revision) hold.Objects {
	o := hold.Objects{
		Revision:   rev,
		Namespace:  watch.FindNamespace(r.informers.Namespaces, rev.Namespace),
		Siblings:   watch.Siblings(r.revisions, rev),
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
