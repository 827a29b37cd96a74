// Package feed turns the pod informer into one stream of classified failures, and keeps a ledger
// of them for each revision. Its readers know nothing of one another.
package feed

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"knative.dev/pkg/injection"
	"knative.dev/pkg/logging"

	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

// Revision tells a revision from an earlier one of the same name.
type Revision struct {
	types.NamespacedName
	UID types.UID
}

// Event is one change of a revision's pod.
type Event struct {
	Revision Revision
	// Before is nil when the pod is first seen.
	Before, Pod *watch.Pod
	// Failures are those that no earlier Event had.
	Failures []failure.Failure
	// Witnessed is false for what was already so when the guard started.
	Witnessed bool
	// Gone is true when the pod no longer exists.
	Gone bool
}

// Feed is a handler for the pod informer. It must see each event, on the leader and the standby
// alike: a reconcile would miss a pod that fails and is deleted between two runs.
type Feed struct {
	// Synced reports whether the ledgers and the subscribers, and not only the cache, have the first list.
	Synced func() bool

	now         func() time.Time
	subscribers []func(Event)

	mu sync.Mutex
	// ledgers has more than one under a name while a deleted revision's pods linger.
	ledgers map[types.NamespacedName][]*revisionLedger
	// gateOpened is when any pod's gate last opened.
	gateOpened time.Time
}

type revisionLedger struct {
	uid types.UID
	// needs are those of its latest pod that was not steered.
	needs *quarantine.Needs
	ledger.Ledger
}

// New returns a feed that no informer feeds yet.
func New(now func() time.Time) *Feed {
	return &Feed{Synced: func() bool { return true }, now: now, ledgers: map[types.NamespacedName][]*revisionLedger{}}
}

// Subscribe must be called before the informers start. handle gets each Event in order, after the
// ledger has, and must not block.
func (f *Feed) Subscribe(handle func(Event)) {
	f.subscribers = append(f.subscribers, handle)
}

// OnAdd implements cache.ResourceEventHandler.
func (f *Feed) OnAdd(item any, inFirstList bool) {
	f.publish(Event{Pod: podOf(item), Witnessed: !inFirstList})
}

// OnUpdate implements cache.ResourceEventHandler.
func (f *Feed) OnUpdate(oldItem, item any) {
	before, pod := podOf(oldItem), podOf(item)
	if before.UID != pod.UID || before.Owner().RevisionUID != pod.Owner().RevisionUID {
		f.OnDelete(before)
		before = nil
	}
	f.publish(Event{Before: before, Pod: pod, Witnessed: true})
}

// OnDelete implements cache.ResourceEventHandler.
func (f *Feed) OnDelete(item any) {
	f.publish(Event{Before: podOf(item), Pod: podOf(item), Witnessed: true, Gone: true})
}

func podOf(item any) *watch.Pod {
	if tombstone, ok := item.(cache.DeletedFinalStateUnknown); ok {
		item = tombstone.Obj
	}
	return item.(*watch.Pod)
}

func (f *Feed) publish(e Event) {
	pod, owner := e.Pod, e.Pod.Owner()
	if owner.Revision == "" || owner.RevisionUID == "" {
		return
	}
	e.Revision = Revision{types.NamespacedName{Namespace: owner.Namespace, Name: owner.Revision}, owner.RevisionUID}
	f.mu.Lock()
	l := f.find(e.Revision)
	if l == nil {
		l = &revisionLedger{uid: owner.RevisionUID}
		f.ledgers[e.Revision.NamespacedName] = append(f.ledgers[e.Revision.NamespacedName], l)
	}
	e.Failures = l.Observe(&pod.Pod, ledger.Sighting{Now: f.now(), Witnessed: e.Witnessed, Listed: pod.Listed})
	if e.Gone {
		l.Remove(pod.UID, f.now())
	}
	if steered := pod.Placement != nil && len(pod.Placement.Avoids) > 0; pod.Needs != nil && (l.needs == nil || !steered) {
		l.needs = pod.Needs
	}
	if e.Before != nil && e.Before.Gated() && !pod.Gated() {
		f.gateOpened = f.now()
	}
	f.mu.Unlock()

	for _, handle := range f.subscribers {
		handle(e)
	}
}

func (f *Feed) find(rev Revision) *revisionLedger {
	for _, l := range f.ledgers[rev.NamespacedName] {
		if l.uid == rev.UID {
			return l
		}
	}
	return nil
}

// WithLedger calls use with a revision's ledger, which is empty if the revision never had a pod.
// The whole feed waits meanwhile, so use must make no request.
func (f *Feed) WithLedger(rev Revision, use func(*ledger.Ledger)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if l := f.find(rev); l != nil {
		use(&l.Ledger)
	} else {
		use(&ledger.Ledger{})
	}
}

// Needs returns what a revision's pods ask of a node. It is nil until one has been seen with no node.
func (f *Feed) Needs(rev Revision) *quarantine.Needs {
	f.mu.Lock()
	defer f.mu.Unlock()
	if l := f.find(rev); l != nil {
		return l.needs
	}
	return nil
}

// GateOpened returns when the gate of any revision's pod last opened, or zero.
func (f *Feed) GateOpened() time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.gateOpened
}

// ForgetOthers drops the ledgers under a revision's name but its own. One that still has pods
// stays, since the Revision cache may be behind; the deletion of its last pod is an Event.
func (f *Feed) ForgetOthers(rev Revision) {
	f.mu.Lock()
	defer f.mu.Unlock()
	kept := slices.DeleteFunc(f.ledgers[rev.NamespacedName], func(l *revisionLedger) bool { return l.uid != rev.UID && !l.HasPods() })
	if len(kept) == 0 {
		delete(f.ledgers, rev.NamespacedName)
	} else {
		f.ledgers[rev.NamespacedName] = kept
	}
}

type feedKey struct{}

// This runs after the registration in watch, which it imports.
func init() {
	injection.Default.RegisterInformerFactory(func(ctx context.Context) context.Context {
		f := New(time.Now)
		registration, err := watch.Get(ctx).Pods.AddEventHandler(f)
		if err != nil {
			logging.FromContext(ctx).Fatalf("Cannot follow the pods: %v", err)
		}
		f.Synced = registration.HasSynced
		return context.WithValue(ctx, feedKey{}, f)
	})
}

// Get returns the feed that injection has set up.
func Get(ctx context.Context) *Feed { return ctx.Value(feedKey{}).(*Feed) }
