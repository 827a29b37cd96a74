package revision

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	"k8s.io/apimachinery/pkg/types"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/feed"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/pacing"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
	"revisionguard.dev/revision-guard/pkg/internal/report"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

// advise answers the webhook, on the leader and the standby alike.
func (r *reconciler) advise(namespace, name string, uid types.UID) pacing.Treatment {
	key := types.NamespacedName{Namespace: namespace, Name: name}
	hasFailed := r.cachedHealth(key) != nil
	r.feed.WithLedger(feed.Revision{NamespacedName: key, UID: uid}, func(l *ledger.Ledger) { hasFailed = hasFailed || l.HasFailures() })
	rev := r.cachedRevision(namespace, name)
	if !hasFailed || rev == nil || rev.UID != uid || !r.started.Load() {
		return pacing.Treatment{}
	}
	s, now := r.snapshot(r.cached(rev))
	s.GateOpened = r.feed.GateOpened()
	return policy.Treat(s, now)
}

// snapshot reads the clock under the ledger's lock, so that no failure is later than the time that it returns.
func (r *reconciler) snapshot(o hold.Objects) (s policy.Snapshot, now time.Time) {
	id := idOf(o.Revision)
	s = o.Snapshot(r.settings.Load().Settings, r.now())
	r.feed.WithLedger(id, func(l *ledger.Ledger) {
		now, l.NodeReady = r.now(), r.sound
		s = s.WithPods(l, now)
	})

	if blamed := s.Pods.Blamed; s.Stored.Hold != nil {
		s.Nodes = r.nodeChanges.about(slices.Concat(blamed, s.Stored.Hold.Causes))
	} else if len(blamed) > 0 {
		s.Nodes = r.nodeChanges.about(blamed)
	}
	if slices.ContainsFunc(s.Pods.Blocked, func(t guard.Tally) bool { return t.Cause == failure.NodesCordoned }) {
		s.Cordoned = watch.CordonedNodes(r.informers.Nodes)
	}
	s.Avoid = policy.Avoid(s, func(nodes []string) bool { return r.fitsElsewhere(id, nodes) }, now)
	atLimit := policy.AtLimit(s)
	r.feed.WithLedger(id, func(l *ledger.Ledger) { s.AtLimitSince = l.AtLimitSince(atLimit, now) })
	return s, now
}

// fitsElsewhere goes by what nodes have, and not by what is left of it. Only the scheduler knows that.
func (r *reconciler) fitsElsewhere(id feed.Revision, avoid []string) bool {
	needs := r.feed.Needs(id)
	return needs != nil && slices.ContainsFunc(watch.AllNodes(r.informers.Nodes), func(n *watch.Node) bool {
		return !slices.Contains(avoid, n.Name) && needs.FitsNow(n)
	})
}

// fallback names the revision that a rollback could go to, or returns "".
func (r *reconciler) fallback(o hold.Objects, s policy.Snapshot) string {
	if s.Settings.RollbackWindow == 0 || !s.Traffic.Latest || !report.Troubled(s) {
		return ""
	}
	// If a newer one has been Ready, the traffic has come back to this one. It goes back only once.
	cameBack := slices.ContainsFunc(o.Newer(), func(newer *servingv1.Revision) bool {
		pa := r.cached(newer).Autoscaler
		return pa != nil && pa.Status.IsScaleTargetInitialized()
	})
	older := o.Fallback(func(name string) *servingv1.Revision { return r.cachedRevision(o.Revision.Namespace, name) })
	if older == nil || cameBack {
		return ""
	}
	if olderState, _ := r.snapshot(r.cached(older)); report.Troubled(olderState) {
		return ""
	}
	return older.Name
}

// targetFailsSince is for a rollback that has left the traffic on a revision that cannot serve it either.
func (r *reconciler) targetFailsSince(s policy.Snapshot) time.Time {
	if !s.Stored.Hold.RollingBack() {
		return time.Time{}
	}
	target := r.cachedRevision(s.Revision.Namespace, s.Stored.Hold.Rollback.To)
	if target == nil {
		return time.Time{}
	}
	state, _ := r.snapshot(r.cached(target))
	return state.DownSince()
}

func (r *reconciler) sound(name string) bool {
	node := watch.FindNode(r.informers.Nodes, name)
	return node != nil && node.Ready
}

func idOf(rev *servingv1.Revision) feed.Revision {
	return feed.Revision{NamespacedName: types.NamespacedName{Namespace: rev.Namespace, Name: rev.Name}, UID: rev.UID}
}

func (r *reconciler) cached(rev *servingv1.Revision) hold.Objects {
	o := hold.Objects{
		Revision:   rev,
		Health:     r.cachedHealth(idOf(rev).NamespacedName),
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

func (r *reconciler) cachedHealth(key types.NamespacedName) *v1alpha1.RevisionHealth {
	// An in-memory store never fails.
	item, _, _ := r.healths.GetByKey(key.String())
	h, _ := item.(*v1alpha1.RevisionHealth)
	return h
}

func (d dependencies) cachedRevision(namespace, name string) *servingv1.Revision {
	item, _, _ := d.revisions.GetByKey(namespace + "/" + name)
	rev, _ := item.(*servingv1.Revision)
	return rev
}

func (d dependencies) settingsOf(rev *servingv1.Revision) config.Settings {
	o := hold.Objects{Revision: rev, Namespace: watch.FindNamespace(d.informers.Namespaces, rev.Namespace)}
	own, _ := o.Settings(d.settings.Load().Settings)
	return own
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
