package ledger

import (
	"math"
	"slices"
	"sort"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// maxEntries bounds a ledger, since a service chooses its own window and may turn its limits off.
// It is above what the default window holds of a storm.
const maxEntries = 20_000

// entry is one failure.
type entry struct {
	pod       types.UID
	cause     guard.Cause
	container string
	at        time.Time
	// seen is when the guard witnessed it, or zero.
	seen     time.Time
	exit     int32
	restarts int32
	// born is when the pod appeared, and running how many pods ran just before it ended.
	born    time.Time
	running int32
	// undated is an exit that only a container's count tells of. It has the time of the last one.
	undated bool
}

// unknownCount is for a failure that was found in a list, whose order says nothing.
const unknownCount = -1

type seriesKey struct {
	cause   guard.Cause
	variant string
	node    string
	// blocked is for pods that could not run. They are kept for the history, and never count.
	blocked bool
}

func keyOf(f failure.Failure) seriesKey {
	return seriesKey{cause: f.Cause, variant: f.Variant, node: f.Node}
}

// series is the failures of one variant of a cause on one node, so that a count is a binary search.
type series struct {
	entries []entry
	// unsorted is set by an entry that came out of order, as those of a list do.
	unsorted bool
	detail   string
	detailAt time.Time
	// lastBorn is the latest born of all its entries.
	lastBorn time.Time
	// If a node is to blame for the series, these have the times of the failures that are not forgiven,
	// oldest first. The repeats are of pods that were made before that node was blamed.
	firsts, repeats []time.Time
}

func (l *Ledger) add(e entry, pod *failure.Pod, f failure.Failure, s Sighting) entry {
	e.pod, e.cause, e.container, e.at = pod.UID, f.Cause, f.Container, s.date(f.At)
	e.exit, e.restarts = f.Exit, f.RestartCount
	if s.fresh(f.At) {
		e.seen = s.Now
	}
	if e.at.After(l.keptSince()) {
		l.file(keyOf(f), e, f)
	}
	if e.at.After(l.cleared) {
		l.ask(VagueFailure{Pod: pod.Name, UID: pod.UID, Failure: f, at: e.at, asked: s.Now})
	}
	return e
}

func (l *Ledger) addBlock(f failure.Failure, at time.Time) {
	if key := keyOf(f); at.After(l.StoredUntil) {
		key.blocked = true
		l.file(key, entry{cause: f.Cause, at: at}, f)
	}
}

func (l *Ledger) keptSince() time.Time {
	if l.StoredUntil.Before(l.cleared) {
		return l.StoredUntil
	}
	return l.cleared
}

func (l *Ledger) file(key seriesKey, e entry, f failure.Failure) {
	s := l.series[key]
	if s == nil {
		if l.series == nil {
			l.series = map[seriesKey]*series{}
		}
		s = &series{}
		l.series[key] = s
	}
	if n := len(s.entries); n > 0 && e.at.Before(s.entries[n-1].at) {
		s.unsorted = true
	}
	s.entries = append(s.entries, e)
	if e.born.After(s.lastBorn) {
		s.lastBorn = e.born
	}
	if !e.at.Before(s.detailAt) {
		s.detail, s.detailAt = f.Detail, e.at
	}
	if key.blamesNode() {
		l.charge(s, key, e)
	}
}

func (e entry) sameExit(other entry) bool {
	return e.pod == other.pod && e.container == other.container && e.exit == other.exit
}

// unfile takes entries out of a series and returns them.
func (l *Ledger) unfile(key seriesKey, match func(entry) bool) (taken []entry) {
	if s := l.series[key]; s != nil {
		s.entries = slices.DeleteFunc(s.entries, func(e entry) bool {
			if match(e) {
				taken = append(taken, e)
			}
			return match(e)
		})
	}
	return taken
}

// bound forgets the oldest failures of each series, if there are too many in all.
func (l *Ledger) bound() {
	total := 0
	for _, s := range l.series {
		total += len(s.entries)
	}
	if total <= maxEntries {
		return
	}
	for _, s := range l.series {
		kept := s.after(l.keptSince())
		s.entries = slices.Clone(kept[len(kept)-len(kept)*(maxEntries*3/4)/total:])
		s.firsts, s.repeats = lastOf(s.firsts, len(s.entries)), lastOf(s.repeats, len(s.entries))
	}
}

// after returns the entries that are later than t, oldest first.
func (s *series) after(t time.Time) []entry {
	if s.unsorted {
		slices.SortStableFunc(s.entries, func(a, b entry) int { return a.at.Compare(b.at) })
		s.unsorted = false
	}
	return s.entries[sort.Search(len(s.entries), func(i int) bool { return s.entries[i].at.After(t) }):]
}

// tally counts some of the entries, oldest first.
func (s *series) tally(key seriesKey, entries []entry) guard.Tally {
	return guard.Tally{
		Cause: key.cause, Variant: key.variant, Node: key.node, Count: int32(min(len(entries), math.MaxInt32)), //nolint:gosec // Bounded.
		First: entries[0].at, Last: entries[len(entries)-1].at, Detail: s.detail,
	}
}

// unstored counts the entries after the time up to which a history has them.
func (s *series) unstored(key seriesKey, stored time.Time) (guard.Tally, bool) {
	entries := s.after(stored)
	if len(entries) == 0 {
		return guard.Tally{}, false
	}
	t := s.tally(key, entries)
	if failure.EffectOf(key.cause) == failure.Restarts {
		for _, e := range entries {
			if e.undated && e.born.Before(stored) {
				t.Count--
			}
		}
	}
	return t, t.Count > 0
}
