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
