package revision

import (
	"context"
	"errors"
	"reflect"
	"sync/atomic"
	"time"

	apierrs "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"knative.dev/pkg/controller"
	pkgreconciler "knative.dev/pkg/reconciler"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
	revisionreconciler "knative.dev/serving/pkg/client/injection/reconciler/serving/v1/revision"

	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/feed"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
	"revisionguard.dev/revision-guard/pkg/internal/report"
	"revisionguard.dev/revision-guard/pkg/internal/settings"
	"revisionguard.dev/revision-guard/pkg/internal/turns"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

const (
	// syncDelay is the wait for the first list of pods.
	syncDelay = 100 * time.Millisecond
	// standbyLag is how much later than the leader a standby may see, and so date, one failure.
	standbyLag = time.Second
	// lastingDenial is how many in a row show a policy. An API server that is starting denies for a moment.
	lastingDenial = 6
	// gatesPerTurn keeps a revision with many gated pods from holding up the others.
	gatesPerTurn = 20
)

type dependencies struct {
	clients            hold.Clients
	revisions          cache.Indexer
	informers          *watch.Informers
	feed               *feed.Feed
	settings           *settings.Store
	now                func() time.Time
	leads, webhookDown func() bool
	enqueue            func(types.NamespacedName, time.Duration)
}

type reconciler struct {
	dependencies
	// healths also has this replica's own writes. Without a new hold, it would open the gates again.
	healths         cache.MutationCache
	writes, retries *turns.Turns
	// started is true once the caches are full and the settings read.
	started     atomic.Bool
	states      *states
	nodeChanges *nodeChanges
	peers       *peers
	events      *events
	metrics     *metrics
	pruner      *pruner
	refiner     *refiner
}

var (
	_ revisionreconciler.Interface         = (*reconciler)(nil)
	_ revisionreconciler.ReadOnlyInterface = (*reconciler)(nil)
	_ pkgreconciler.OnDeletionInterface    = (*reconciler)(nil)
)

// A round is one look at a revision, and what follows from it.
type round struct {
	id       feed.Revision
	now      time.Time
	objects  hold.Objects
	snapshot policy.Snapshot
	decision policy.Decision
	report   report.Report
	plan     hold.Plan
}

func (r round) changesHold() bool {
	return r.decision.Step.Taken() || !reflect.DeepEqual(r.decision.Record, r.snapshot.Stored.Hold)
}

func (r round) writes() int {
	n := len(r.decision.Open) + len(r.decision.Delete) + len(r.decision.Abandon) + r.plan.Writes(r.objects)
	if r.report.Publish != nil || r.report.Expired {
		n++
	}
	return n
}

// needsLiveRead is false for the many writes that only add to a history or open a gate. A stale cache
// fails the first, and cannot cause the second.
func (r round) needsLiveRead() bool {
	published := r.snapshot.Published
	creates := r.report.Publish != nil && (published == nil || published.RevisionUID != r.id.UID)
	return creates || r.changesHold() || r.plan.Writes(r.objects) > 0
}

// ReconcileKind runs on the leader.
func (r *reconciler) ReconcileKind(ctx context.Context, rev *servingv1.Revision) pkgreconciler.Event {
	if !r.feed.Synced() {
		return controller.NewRequeueAfter(syncDelay)
	}
	r.started.Store(true)
	ctx, cancel := context.WithTimeout(ctx, pkgreconciler.DefaultTimeout)
	defer cancel()

	id := idOf(rev)
	r.feed.ForgetOthers(id)
	st, o := r.states.get(id), r.cached(rev)
	r.warnOfService(o, &st.misplaced)
	if !st.ownWrites.waiting(r.now()) {
		if err := r.converge(ctx, o, &st); err != nil {
			r.events.writeFailed(ctx, rev, err, &st.errorSentAt, r.now())
		}
	}
	for _, b := range []backoff{st.ownWrites, st.knativeWrites, st.undos} {
		if now := r.now(); b.waiting(now) {
			r.enqueue(id.NamespacedName, b.until.Sub(now))
		}
	}
	r.states.set(id, st)
	// nil would log a line for each event of each pod. What the guard does is logged as it does it.
	return controller.NewSkipKey(id.String())
}

// converge decides on the caches. If that calls for a write, it decides again on the API server's word.
func (r *reconciler) converge(ctx context.Context, o hold.Objects, st *state) error {
	next := r.decide(ctx, o, st, false)
	key := next.id.NamespacedName
	if next.writes() > 0 {
		if !r.writes.Take(key, next.now) {
			return nil
		}
		ctx = r.writes.Prepay(ctx, next.writes(), next.now)
	}
	if next.needsLiveRead() || next.writes() > 0 && st.ownWrites.failures > 0 {
		live, err := r.clients.Refresh(ctx, o)
		if apierrs.IsNotFound(err) {
			return nil
		} else if err != nil {
			st.ownWrites.note(err, r.now())
			return err
		}
		next = r.decide(ctx, live, st, true)
	}
	r.writes.Charge(eventWrites(next.objects, next.report.Events), next.now)
	defer r.schedule(next)
	return r.apply(ctx, next, st)
}

func (r *reconciler) decide(ctx context.Context, o hold.Objects, st *state, live bool) round {
	next := round{id: idOf(o.Revision), objects: o}
	s, now := r.snapshot(o)
	s.Guard = st.guard(now)
	s.WebhookDown = r.webhookDown()
	s.OlderReplica = o.HasOldAnnotations() && r.peers.anyOlder(ctx)
	s.Traffic.Fallback, s.Traffic.TargetFailsSince = r.fallback(o, s), r.targetFailsSince(s)

	d := policy.Decide(s, now)
	if d.Step == policy.StepRetrying && live && !r.retries.Take(next.id.NamespacedName, now) {
		s.AwaitsTurn = true
		d = policy.Decide(s, now)
	}
	d.Open = d.Open[:min(len(d.Open), gatesPerTurn)]
	next.now, next.snapshot, next.decision, next.report = now, s, d, report.New(s, d, st.sent, now)
	if next.changesHold() || !st.knativeWrites.waiting(now) {
		next.plan = hold.NewPlan(s, d, next.report, func() []ledger.DeadPod { return r.pruner.sweep(next.id) })
	}
	return next
}

// apply writes the RevisionHealth, the pods and Knative's objects, in that order.
func (r *reconciler) apply(ctx context.Context, next round, st *state) error {
	o, s, d := next.objects, next.snapshot, next.decision
	published := r.publish(ctx, &o, next.report)
	// Nothing may rest on a hold that is not stored. Gates that no hold keeps closed open all the same.
	unfounded := published != nil && next.changesHold()
	var pods error
	if !unfounded || d.Record == nil {
		// The webhook must know of these failures before their replacements are made.
		for _, pod := range d.Abandon {
			r.feed.WithLedger(next.id, func(l *ledger.Ledger) { l.Abandon(pod.UID, r.now()) })
		}
		pods = r.clients.ApplyToPods(ctx, next.id.Namespace, d.Pods, func(pod ledger.PodID) {
			r.feed.WithLedger(next.id, func(l *ledger.Ledger) { l.Opened(pod.UID, r.now()) })
		})
	}
	own := errors.Join(published, pods)
	if st.ownWrites.note(own, r.now()); unfounded {
		return own
	}

	var knative error
	if next.plan.Writes(o) > 0 {
		o.Serves = func() bool {
			latest, _ := r.snapshot(o)
			return latest.ReadyPods() > 0
		}
		knative = r.clients.Apply(ctx, &o, next.plan)
		st.knativeWrites.note(knative, r.now())
	}
	st.remember(next, o, errors.Is(pods, hold.ErrPatchDenied) && st.ownWrites.failures >= lastingDenial)
	// Once sent, an Event is no news for the history, so that gets a second attempt.
	if published == nil || st.ownWrites.failures > 1 {
		st.sent = next.report.Sent
		r.events.send(ctx, o, next.report.Events)
		r.metrics.count(ctx, s, next.report.Events)
	}
	if d.Step == policy.StepCapped || d.Step == policy.StepStopped && !o.ScaledAt.IsZero() {
		r.metrics.holdLatency.Record(ctx, r.now().Sub(d.Record.CountedUntil).Seconds())
	}
	return errors.Join(own, knative)
}

func (r *reconciler) publish(ctx context.Context, o *hold.Objects, rep report.Report) error {
	err := r.clients.Publish(ctx, o, rep)
	if err == nil && rep.Publish != nil {
		r.healths.Mutation(o.Health)
	}
	return err
}

// schedule hands on the work that no hold waits for.
func (r *reconciler) schedule(done round) {
	id, s := done.id, done.snapshot
	rechecks := []time.Time{done.decision.Recheck, done.report.Recheck}
	if s.OlderReplica {
		rechecks = append(rechecks, done.now.Add(peerInterval))
	}
	r.pruner.keep(id, done.decision.KeepDead, s.Pods.Dead)
	if look := s.Pods.NextLook; s.Settings.Mode != config.Disabled {
		if look.After(done.now) {
			rechecks = append(rechecks, look)
		}
		if !s.Pods.VagueSince.IsZero() || !look.IsZero() && !look.After(done.now) {
			r.refiner.queue.EnqueueKey(id.NamespacedName)
		}
	}
	for _, at := range rechecks {
		// The time may have come while the writes were made.
		if !at.Before(done.now) {
			r.enqueue(id.NamespacedName, at.Sub(r.now()))
		}
	}
}

// ObserveKind runs on a standby, which keeps its ledger in step with what the leader has recorded.
func (r *reconciler) ObserveKind(_ context.Context, rev *servingv1.Revision) pkgreconciler.Event {
	r.started.Store(r.feed.Synced())
	id := idOf(rev)
	r.feed.ForgetOthers(id)
	r.states.forget(id.NamespacedName)
	if s, _ := r.snapshot(r.cached(rev)); s.Stored.Hold != nil {
		counted := s.Stored.Hold.CountedUntil.Add(standbyLag)
		if policy.PhaseOf(s.Stored.Hold) == policy.Trial {
			counted = ledger.Earliest(counted, s.Stored.Hold.RetriedAt)
		}
		r.feed.WithLedger(id, func(l *ledger.Ledger) { l.Clear(counted) })
	}
	return controller.NewSkipKey(id.String())
}
