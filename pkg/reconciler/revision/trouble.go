package revision

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/utils/ptr"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
)

// maxListed bounds the revisions that have series of their own.
const maxListed = 500

// trouble is what the metrics say of one revision. It is never changed, only replaced.
type trouble struct {
	service string
	state   guard.State
	cause   guard.Cause
	blame   string
	since   time.Time
	// unavailableSince is zero unless it has traffic and no Ready pod.
	unavailableSince time.Time
	dryRunAction     v1alpha1.Action
	rolledBack       bool
	// snapshot gives the rate at each scrape, since that falls with no reconcile.
	snapshot policy.Snapshot
}

// troubleOf returns nil for a revision that needs nobody's attention. last is its previous result.
func troubleOf(done round, last *trouble) *trouble {
	s, d, v, now := done.snapshot, done.decision, done.report.Verdict, done.now
	down := unavailable(done)
	if v.State == "" || !down && (v.Replaced || v.State == guard.StateHealthy) {
		return nil
	}
	t := &trouble{
		// A Service and its Configuration have one name.
		service: done.objects.Revision.Labels[serving.ConfigurationLabelKey],
		state:   v.State, cause: v.Cause, blame: v.Blame, since: now,
		dryRunAction: d.Step.Withheld(),
		rolledBack:   d.Record.RollingBack() && d.Record.Rollback.State == guard.RollbackDone,
		snapshot:     s,
	}
	t.snapshot.Pods.Live, t.snapshot.Pods.Crashes = nil, nil
	if down {
		t.unavailableSince = now
	}
	if last != nil {
		t.since = last.since
		if down && !last.unavailableSince.IsZero() {
			t.unavailableSince = last.unavailableSince
		}
	}
	return t
}

// unavailable reports whether a revision has traffic and no Ready pod. Scaling to zero is no outage,
// and neither is a start with no failure, however slow.
func unavailable(done round) bool {
	o, s, d := done.objects, done.snapshot, done.decision
	if s.ReadyReplicas > 0 || s.ReadyPods() > 0 {
		return false
	}
	turnedUnready := slices.ContainsFunc(s.Pods.Live, func(p ledger.LivePod) bool { return p.WasReady })
	broken := d.Record.Held() || s.NotReady || s.Replicas > 0 && (turnedUnready || done.report.Verdict.State != guard.StateHealthy)
	return broken && slices.ContainsFunc(o.Routes, func(route *servingv1.Route) bool {
		return slices.ContainsFunc(route.Status.Traffic, func(target servingv1.TrafficTarget) bool {
			return target.RevisionName == o.Revision.Name && ptr.Deref(target.Percent, 0) > 0
		})
	})
}

// toList picks up to limit troubles. Namespaces take turns, so that one with many cannot silence the
// others. Within a turn an outage goes first, and then the oldest, which keeps the choice steady.
func toList(all []*trouble, limit int) []*trouble {
	if len(all) <= limit {
		return all
	}
	rank := func(t *trouble) int {
		if t.unavailableSince.IsZero() {
			return 1
		}
		return 0
	}
	slices.SortFunc(all, func(a, b *trouble) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), a.since.Compare(b.since), cmp.Compare(a.snapshot.UID, b.snapshot.UID))
	})
	turn, taken := map[*trouble]int{}, map[string]int{}
	for _, t := range all {
		turn[t] = taken[t.snapshot.Revision.Namespace]
		taken[t.snapshot.Revision.Namespace]++
	}
	slices.SortStableFunc(all, func(a, b *trouble) int { return cmp.Compare(turn[a], turn[b]) })
	return all[:limit]
}
