package revision

import (
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/feed"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
	"revisionguard.dev/revision-guard/pkg/internal/report"
)

const (
	firstDelay = 100 * time.Millisecond
	// maxErrorDelay is short, since a retry may be waiting.
	maxErrorDelay = 3 * time.Second
	// maxUndoDelay is also how long a stop must stand for its undoings to be forgotten.
	maxUndoDelay = time.Minute
	// freeUndos is how often a stop is put back at once. An autoscaler's write in flight, or a
	// person with kubectl, undoes one a few times; a controller does so without end.
	freeUndos = 5
)

// backoff paces one revision's writes. The work queue's own would not: each event starts a reconcile.
type backoff struct {
	failures int
	until    time.Time
}

func (b *backoff) grow(limit time.Duration, now time.Time) {
	b.until = now.Add(min(firstDelay<<min(b.failures, 16), limit))
	b.failures++
}

func (b *backoff) note(err error, now time.Time) {
	if err == nil {
		*b = backoff{}
	} else {
		b.grow(maxErrorDelay, now)
	}
}

func (b backoff) waiting(now time.Time) bool {
	return now.Before(b.until)
}

// state is what one reconcile of a revision leaves for the next. Whatever must last is in its RevisionHealth.
type state struct {
	uid   types.UID
	since time.Time
	// ownWrites are those to the RevisionHealth and to pods, which go on while Knative's webhook is down.
	ownWrites, knativeWrites, undos backoff
	// atZero is true once the writes of the present stop have all been made.
	atZero                                   bool
	patchDenied, admissionTried, releaseSeen bool

	hold        *guard.Record
	sent        []report.Event
	shown       guard.State
	trouble     *trouble
	misplaced   misplaced
	errorSentAt time.Time
}

func (st *state) guard(now time.Time) policy.Guard {
	if st.since.IsZero() {
		st.since = now
	}
	if now.Sub(st.undos.until) > maxUndoDelay {
		st.undos = backoff{}
	}
	contested := st.undos.failures >= freeUndos
	return policy.Guard{
		LedSince: st.since, PatchDenied: st.patchDenied, AdmissionTried: st.admissionTried, ReleaseSeen: st.releaseSeen,
		Contested: contested, BackingOff: contested && st.undos.waiting(now), CannotStop: st.knativeWrites.failures > 1,
	}
}

// remember takes in a round whose hold is stored, and the objects as its writes have left them.
func (st *state) remember(done round, o hold.Objects, patchDenied bool) {
	s, d := done.snapshot, done.decision
	stopped, released := policy.PhaseOf(d.Record) == policy.Stopped, d.Step == policy.StepReleased
	switch undone := st.atZero && d.Scale == policy.ScaleToZero && (s.Replicas > 0 || !s.AutoscalerHeld); {
	case undone && !o.ScaledAt.IsZero(), undone && o.Autoscaler != done.objects.Autoscaler:
		st.undos.grow(maxUndoDelay, done.now)
	case released, d.Step == policy.StepRetrying && !s.Contested:
		// A few undoings come with any stop.
		st.undos = backoff{}
	}
	st.atZero = stopped && (st.atZero || o.ClassHeld() && o.Replicas() == 0)
	st.patchDenied = patchDenied || st.patchDenied && !released
	st.releaseSeen = (st.releaseSeen || released) && (o.ReleaseAsked() || o.ClassHeld() && d.Record == nil)
	st.admissionTried = d.Record != nil && (st.admissionTried || d.Step == policy.StepRetrying && policy.BlamedNodeAdmits(s, s.Stored.Hold))
	st.hold, st.shown, st.trouble = d.Record, done.report.Verdict.State, troubleOf(done, st.trouble)
}

// states has the revisions that this replica leads.
type states struct {
	mu     sync.Mutex
	byName map[types.NamespacedName]state
	// holds spares each change of a Route or a node a scan of them all.
	holds map[types.NamespacedName]*guard.Record
}

func (s *states) get(id feed.Revision) state {
	s.mu.Lock()
	defer s.mu.Unlock()
	if st := s.byName[id.NamespacedName]; st.uid == id.UID {
		return st
	}
	return state{uid: id.UID}
}

func (s *states) set(id feed.Revision, st state) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byName[id.NamespacedName] = st; st.hold == nil {
		delete(s.holds, id.NamespacedName)
	} else {
		s.holds[id.NamespacedName] = st.hold
	}
}

func (s *states) forget(key types.NamespacedName) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byName, key)
	delete(s.holds, key)
}

func (s *states) held(match func(types.NamespacedName, *guard.Record) bool) (keys []types.NamespacedName) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, record := range s.holds {
		if match(key, record) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (s *states) all() []state {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.byName))
}
