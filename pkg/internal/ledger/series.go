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

const (
	// maxEntries bounds a ledger, since a service chooses its own window and may turn its limits off.
	// It is above what the default window holds of a storm.
	maxEntries = 20_000
	// maxRecent bounds its other lists, and so the look-ups of Events that a storm can cause.
	maxRecent = 20
)

// entry is one failure.
type entry struct {
	pod       types.UID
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
	// newest is the failure that gives a tally its detail.
	newest   failure.Failure
	newestAt time.Time
	// lastBorn is the latest born of all its entries.
	lastBorn time.Time
	// If a node is to blame for the series, these have the times of the failures that are not forgiven,
	// oldest first. The repeats are of pods that were made before that node was blamed.
	firsts, repeats []time.Time
}

func (l *Ledger) add(e entry, pod *failure.Pod, f failure.Failure, s Sighting) entry {
	e.pod, e.container, e.at = pod.UID, f.Container, s.date(f.At)
	e.exit, e.restarts = f.Exit, f.RestartCount
	if s.fresh(f.At) {
		e.seen = s.Now
	}
	if e.at.After(l.keptSince()) {
		l.insert(keyOf(f), e, f)
	}
	vague := VagueFailure{Pod: pod.Name, UID: pod.UID, Failure: f, at: e.at, seen: s.Now}
	if f.Vague() && e.at.After(l.cleared) && !slices.Contains(l.vague, vague) {
		l.vague = lastOf(append(l.vague, vague), maxRecent)
	}
	return e
}

func (l *Ledger) addBlock(f failure.Failure, at time.Time) {
	if key := keyOf(f); at.After(l.StoredUntil) {
		key.blocked = true
		l.insert(key, entry{at: at}, f)
	}
}

func (l *Ledger) keptSince() time.Time {
	if l.StoredUntil.Before(l.cleared) {
		return l.StoredUntil
	}
	return l.cleared
}

func (l *Ledger) insert(key seriesKey, e entry, f failure.Failure) {
	s := l.series[key]
	if s == nil {
		s = &series{}
		l.series[key] = s
	}
	if n := len(s.entries); n > 0 && e.at.Before(s.entries[n-1].at) {
		s.unsorted = true
	}
	s.entries = append(s.entries, e)
	s.lastBorn = Latest(s.lastBorn, e.born)
	if !e.at.Before(s.newestAt) {
		s.newest, s.newestAt = f, e.at
	}
	if !key.blocked && key.blame() == failure.BlameNode {
		l.blameFailure(s, key, e)
	}
}

func (e entry) sameExit(other entry) bool {
	return e.pod == other.pod && e.container == other.container && e.exit == other.exit
}

// extract takes entries out of a series and returns them.
func (l *Ledger) extract(key seriesKey, match func(entry) bool) (taken []entry) {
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
func (s *series) tally(entries []entry) guard.Tally {
	t := s.newest.Tally()
	t.Count = int32(min(len(entries), math.MaxInt32)) //nolint:gosec // Bounded.
	t.First, t.Last = entries[0].at, entries[len(entries)-1].at
	return t
}

// unstored counts the entries after the time up to which a history has them.
func (s *series) unstored(stored time.Time) (guard.Tally, bool) {
	entries := s.after(stored)
	if len(entries) == 0 {
		return guard.Tally{}, false
	}
	t := s.tally(entries)
	if failure.EffectOf(t.Cause) == failure.Restarts {
		for _, e := range entries {
			if e.undated && e.born.Before(stored) {
				t.Count--
			}
		}
	}
	return t, t.Count > 0
}
