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

// Spell is a time for which a pod served.
type Spell struct {
	From, Until time.Time
}

func (l *Ledger) trackReadiness(known *livePod, pod *failure.Pod, s Sighting) {
	ready := pod.Ready && !pod.Deleting
	known.wasReady = known.wasReady || pod.Ready || pod.WasReady
	if !ready || !pod.ReadySince.Equal(known.ReadySince) {
		l.endSpell(known, s.Now, pod.Deleting)
	}
	if ready && known.readySince.IsZero() {
		known.readySince, known.unreadySince = s.date(pod.ReadySince), time.Time{}
		known.turnedReady = known.readySince
	} else if !ready && known.wasReady {
		known.unreadySince = Earliest(known.unreadySince, s.Now)
	}
}

func (l *Ledger) endSpell(known *livePod, now time.Time, dismissed bool) {
	if known.readySince.IsZero() {
		return
	}
	ended := spell{from: known.readySince}
	if !dismissed || l.Stopped {
		ended.until = now
	}
	l.spells, l.served = append(l.spells, ended), appendLatest(l.served, Spell{known.readySince, now})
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

// ServedSince returns for how long pods that turned Ready after a time have served, one or more at once.
func (sum Summary) ServedSince(since, now time.Time) (total time.Duration) {
	spells := slices.Clone(sum.served)
	for _, pod := range sum.Live {
		spells = append(spells, Spell{pod.ReadySince, now})
	}
	spells = slices.DeleteFunc(spells, func(s Spell) bool { return !s.From.After(since) })
	slices.SortFunc(spells, func(a, b Spell) int { return a.From.Compare(b.From) })
	for _, s := range spells {
		total += max(0, s.Until.Sub(Latest(s.From, since)))
		since = Latest(since, s.Until)
	}
	return total
}

// LastServed returns when a pod last stopped being Ready, or zero.
func (sum Summary) LastServed() time.Time {
	if len(sum.served) == 0 {
		return time.Time{}
	}
	return sum.served[len(sum.served)-1].Until
}

// Latest returns the latest of some times.
func Latest(times ...time.Time) time.Time {
	return slices.MaxFunc(times, time.Time.Compare)
}

// Earliest returns the earlier of two times, of which zero means never.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
