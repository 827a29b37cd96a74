package node

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"knative.dev/pkg/controller"
	pkgreconciler "knative.dev/pkg/reconciler"
	servinglisters "knative.dev/serving/pkg/client/listers/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/election"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
	"revisionguard.dev/revision-guard/pkg/internal/settings"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

const (
	writers        = 16
	requestTimeout = 10 * time.Second
	listTimeout    = 30 * time.Second
	// overdueDelay does not grow: a taint must not outstay its time by more than it has to.
	overdueDelay = time.Second
	// tidyDelay is for a record that could not be removed, which harms nobody.
	tidyDelay = time.Minute
)

// taintBackoff follows failed taints, each of which has cost a list of the Nodes.
var taintBackoff = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Steps: math.MaxInt, Cap: 20 * time.Second}

var errNotLeading = errors.New("this replica no longer leads")

type reconciler struct {
	pkgreconciler.LeaderAwareFuncs
	kube       kubernetes.Interface
	revisions  servinglisters.RevisionLister
	namespaces cache.SharedIndexInformer
	settings   *settings.Store
	recorder   record.EventRecorder
	metrics    metrics
	evidence   *quarantine.Evidence

	now         func() time.Time
	cachedNodes func() []*watch.Node
	enqueue     func()

	// The rest belongs to the one worker.

	// quarantined names the nodes that were so at the last reconcile, in fact or in a dry run.
	quarantined sets.Set[string]
	term
}

// term is what a replica knows only while it leads.
type term struct {
	dryRuns    map[string]*guard.Quarantine
	permission permission
	reportedAt map[warning]time.Time
	backoff    wait.Backoff
	taintAfter time.Time
}

func newTerm() term {
	return term{dryRuns: map[string]*guard.Quarantine{}, reportedAt: map[warning]time.Time{}, backoff: taintBackoff}
}

// Reconcile decides about all nodes. It returns no error of its own: each is reported as it happens.
func (r *reconciler) Reconcile(ctx context.Context, key string) error {
	if next := r.reconcile(ctx); !next.IsZero() {
		return controller.NewRequeueAfter(next.Sub(r.now()))
	}
	// nil would log a line for each rejected pod.
	return controller.NewSkipKey(key)
}

func (r *reconciler) reconcile(ctx context.Context) (next time.Time) {
	if !r.IsLeaderFor(election.Key) {
		r.term = newTerm()
		r.forgetEnded(r.cachedNodes())
		r.metrics.nodes.Store(&nodeCounts{})
		return time.Time{}
	}
	inForce, recheckAt := r.settingsInForce(ctx)
	nodes := r.cachedNodes()
	r.forgetEnded(nodes)
	s := r.snapshot(inForce, nodes)
	v := quarantine.Decide(s, r.now())
	v.WakeAt(recheckAt)

	overdue, nodesChanged := r.lift(ctx, &v)
	switch {
	case nodesChanged:
		// The taints rest on a budget that has changed. That change starts the next reconcile.
	case slices.ContainsFunc(v.Taints, func(a quarantine.Action) bool { return a.Step == quarantine.Quarantined }):
		v.WakeAt(r.taintOnLiveNodes(ctx, inForce, v.Taints[0].Node))
	default:
		_ = r.taintOrSpare(ctx, s, v.Taints) // Only a taint can fail.
	}
	r.metrics.nodes.Store(r.countNodes(s, overdue))
	return v.Next
}

// forgetEnded drops the streak of a node whose quarantine has ended, however it ended. What the node
// rejected before would otherwise taint it again at once.
func (r *reconciler) forgetEnded(nodes []*watch.Node) {
	existing, quarantined := sets.New[string](), sets.New[string]()
	for _, n := range nodes {
		existing.Insert(n.Name)
		if n.Tainted() || quarantine.InForce(r.dryRuns[n.Name]) {
			quarantined.Insert(n.Name)
		}
	}
	for name := range r.quarantined.Difference(quarantined) {
		r.evidence.Forget(name)
	}
	r.quarantined = quarantined
	maps.DeleteFunc(r.dryRuns, func(name string, record *guard.Quarantine) bool { return record == nil || !existing.Has(name) })
}

func (r *reconciler) snapshot(inForce config.Quarantine, nodes []*watch.Node) quarantine.Snapshot {
	return quarantine.Snapshot{
		Settings: inForce, Nodes: nodes, DryRuns: r.dryRuns,
		Streaks: r.evidence.Streaks(r.now()), Unschedulable: r.evidence.Unschedulable(),
	}
}

// lift counts the taints that are still on, and reports whether some node is no longer as the verdict saw it.
func (r *reconciler) lift(ctx context.Context, v *quarantine.Verdict) (overdue int64, nodesChanged bool) {
	for i, err := range r.apply(ctx, v.Lifts) {
		nodesChanged = nodesChanged || err == nil || apierrs.IsConflict(err)
		if err == nil || apierrs.IsNotFound(err) {
			continue
		}
		r.reportError(ctx, v.Lifts[i].Node, "lift the quarantine", err)
		v.WakeAt(r.now().Add(tidyDelay))
		if v.Lifts[i].Node.Tainted() {
			overdue++
			v.WakeAt(r.now().Add(overdueDelay))
		}
	}
	return overdue, nodesChanged
}

// taintOnLiveNodes decides again on what the API server says. The cache may lack a taint that this
// replica or the last leader has just written, and the budget must count every one.
func (r *reconciler) taintOnLiveNodes(ctx context.Context, inForce config.Quarantine, first *watch.Node) (retryAt time.Time) {
	if r.now().Before(r.taintAfter) {
		return r.taintAfter
	}
	listing, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	nodes, err := watch.LiveNodes(listing, r.kube)
	if err != nil {
		r.reportError(ctx, first, "list the Nodes before a quarantine", err)
	} else {
		// A quarantine that has ended since the cache was read must not begin again on old rejections.
		for _, n := range nodes {
			if r.quarantined.Has(n.Name) && !n.Tainted() {
				r.evidence.Forget(n.Name)
			}
		}
		s := r.snapshot(inForce, nodes)
		err = r.taintOrSpare(ctx, s, quarantine.Decide(s, r.now()).Taints)
	}
	if err == nil {
		r.backoff = taintBackoff
		return time.Time{}
	}
	r.taintAfter = r.now().Add(r.backoff.Step())
	return r.taintAfter
}

func (r *reconciler) taintOrSpare(ctx context.Context, s quarantine.Snapshot, actions []quarantine.Action) error {
	errs := r.apply(ctx, actions)
	for i, a := range actions {
		if errs[i] == nil {
			r.evidence.MarkHandled(a.Node.Name, s.Streaks[a.Node.Name].Last, a.Step)
			continue
		}
		r.reportError(ctx, a.Node, "quarantine the node", errs[i])
		if apierrs.IsForbidden(errs[i]) {
			r.permission = permission{}
		}
	}
	return errors.Join(errs...)
}

// apply carries out the actions and reports those that succeed. It returns an error or nil for each.
func (r *reconciler) apply(ctx context.Context, actions []quarantine.Action) []error {
	errs := make([]error, len(actions))
	var patches errgroup.Group
	patches.SetLimit(writers)
	for i, a := range actions {
		switch a.Step {
		case quarantine.Quarantined, quarantine.Lifted:
			patches.Go(func() error {
				errs[i] = r.patch(ctx, a)
				return nil
			})
		case quarantine.WouldQuarantine:
			r.dryRuns[a.Node.Name] = a.Record
		case quarantine.WouldLift:
			r.dryRuns[a.Node.Name] = a.Record
			r.enqueue() // No informer tells of this one.
		default:
		}
	}
	_ = patches.Wait() // None returns an error.
	for i, a := range actions {
		if errs[i] == nil {
			r.report(ctx, a)
		}
	}
	return errs
}

// patch is the only place that changes a Node.
func (r *reconciler) patch(ctx context.Context, a quarantine.Action) error {
	if !r.IsLeaderFor(election.Key) {
		return errNotLeading
	}
	patch, err := a.Node.Patch(a.Record)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err = r.kube.CoreV1().Nodes().Patch(ctx, a.Node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
