package ledger

import (
	"slices"
	"time"

	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// spell is a time for which a pod was Ready.
type spell struct {
	from time.Time
	// until is zero if nothing went wrong: a pod that was told to leave counts as staying Ready,
	// or a revision that scales to zero quickly would never recover.
	until time.Time
}

func (l *Ledger) trackReadiness(known *livePod, pod *failure.Pod, s Sighting) {
	ready := pod.Ready && !pod.Deleting
	known.wasReady = known.wasReady || pod.Ready || pod.WasReady
	if !ready || !pod.ReadySince.Equal(known.ReadySince) {
		l.endSpell(known, s.Now, pod.Deleting)
	}
	if ready && known.readySince.IsZero() {
		known.readySince = s.date(pod.ReadySince)
	}
}

func (l *Ledger) endSpell(known *livePod, now time.Time, dismissed bool) {
	if known.readySince.IsZero() {
		return
	}
	ended := spell{from: known.readySince}
	if !dismissed {
		ended.until = now
	}
	l.spells = append(l.spells, ended)
	known.readySince = time.Time{}
}

// settle clears the failures before each spell of readiness that has lasted stableAfter. It
// returns when the next one will have, or zero.
func (l *Ledger) settle(now time.Time, stableAfter time.Duration) (next time.Time) {
	decided := func(s spell) bool {
		due := s.from.Add(stableAfter)
		switch {
		case !s.from.After(l.stable), !s.until.IsZero() && s.until.Before(due):
		case now.Before(due):
			next = Earliest(next, due)
			return false
		default:
			l.stable = s.from
		}
		return true
	}
	l.spells = slices.DeleteFunc(l.spells, decided)
	for _, pod := range l.live {
		decided(spell{from: pod.readySince})
	}
	l.Clear(l.stable)
	return next
}

// Earliest returns the earlier of two times, of which zero means never.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
