package ledger

import (
	"slices"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// hangTime is longer than a pod takes to shed its load.
const hangTime = 30 * time.Second

// period is a time for which a pod was Ready.
type period struct {
	from, until time.Time
}

// readySince is zero unless the pod is Ready.
func (p *livePod) readySince() time.Time {
	if p.unreadySince.IsZero() {
		return p.turnedReady
	}
	return time.Time{}
}

func (l *Ledger) trackReadiness(known *livePod, pod *failure.Pod, s Sighting) {
	ready := pod.Ready && !pod.Deleting
	known.wasReady = known.wasReady || pod.Ready || pod.WasReady
	if !ready || !pod.ReadySince.Equal(known.ReadySince) {
		l.endReadiness(known, s.Now, pod.Deleting)
	}
	if ready && known.readySince().IsZero() {
		known.turnedReady, known.unreadySince = s.date(pod.ReadySince), time.Time{}
	} else if !ready && known.wasReady {
		known.unreadySince = Earliest(known.unreadySince, s.Now)
	}
}

func (l *Ledger) endReadiness(known *livePod, now time.Time, dismissed bool) {
	if known.readySince().IsZero() {
		return
	}
	ended := period{known.turnedReady, now}
	l.served = lastOf(append(l.served, ended), maxRecent)
	if dismissed && !l.Stopped {
		// It counts as staying Ready, or a revision that scales to zero quickly would never recover.
		ended.until = time.Time{}
	}
	l.unsettled = append(l.unsettled, ended)
	known.unreadySince = now
}

// settle clears the failures before each period of readiness that has lasted stableAfter. It
// returns when the next one will have, or zero.
func (l *Ledger) settle(now time.Time, stableAfter time.Duration) (next time.Time) {
	decided := func(s period) bool {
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
	l.unsettled = slices.DeleteFunc(l.unsettled, decided)
	for _, pod := range l.live {
		decided(period{from: pod.readySince()})
	}
	l.Clear(l.stable)
	return next
}

// ServedSince returns for how long pods that turned Ready after a time have served, one or more at once.
func (sum Summary) ServedSince(since, now time.Time) (total time.Duration) {
	periods := slices.Clone(sum.served)
	for _, pod := range sum.Live {
		periods = append(periods, period{pod.ReadySince, now})
	}
	periods = slices.DeleteFunc(periods, func(s period) bool { return !s.from.After(since) })
	slices.SortFunc(periods, func(a, b period) int { return a.from.Compare(b.from) })
	for _, s := range periods {
		total += max(0, s.until.Sub(Latest(s.from, since)))
		since = Latest(since, s.until)
	}
	return total
}

// LastServed returns when a pod last stopped being Ready, or zero.
func (sum Summary) LastServed() time.Time {
	if len(sum.served) == 0 {
		return time.Time{}
	}
	return sum.served[len(sum.served)-1].until
}

// hung returns the pods that have served and no longer do, once none has for hangTime. It leaves out
// those that their node explains, or an exit since they last turned Ready.
func (l *Ledger) hung(sum *Summary, now time.Time, settings config.Settings) (hung []guard.Tally) {
	if settings.Kind(failure.ReadinessLost) == failure.Benign || slices.ContainsFunc(sum.Live, func(p LivePod) bool { return p.Ready }) {
		return nil
	}
	since := sum.LastServed()
	for _, pod := range l.live {
		exited := slices.ContainsFunc(pod.exits, func(e lastExit) bool { return e.at.After(Latest(l.stable, pod.turnedReady)) })
		if !pod.unreadySince.IsZero() && !pod.Deleting && !exited && (l.NodeReady == nil || l.NodeReady(pod.Node)) {
			hung, since = append(hung, guard.Tally{Cause: failure.ReadinessLost, Node: pod.Node, Count: 1}), Latest(since, pod.unreadySince)
		}
	}
	at := since.Add(hangTime)
	if len(hung) > 0 && now.Before(at) {
		sum.Changes = Earliest(sum.Changes, at)
		return nil
	}
	for i := range hung {
		hung[i].First, hung[i].Last = at, at
	}
	return hung
}
