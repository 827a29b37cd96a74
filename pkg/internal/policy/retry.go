package policy

import (
	"math"
	"slices"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

const (
	// The wait doubles up to usualWait, or up to one part in ageParts of the trouble's age.
	usualWait = 10 * time.Second
	ageParts  = 10
	// servingToRestart is how long a retry's pods must serve to start the wait over.
	servingToRestart = 10 * time.Second
	// minAutoRetries outlast a fault of half a minute, however short the progress deadline.
	minAutoRetries = 5
)

// nextRetry returns zero if no retry is planned.
func nextRetry(s Snapshot, record *guard.Record) time.Time {
	at := roundUp(record.HeldAt.Add(wait(s, record)))
	stopped := record.State == guard.StateStopped
	stoppedNew := stopped && !s.Established()
	switch {
	// A retry would take the traffic back the moment that one pod turned Ready.
	case record.RollingBack():
		return time.Time{}
	case stopped && s.Reserve && !s.Newest, stoppedNew && s.Settings.MaxRetries == 0:
		return time.Time{}
	case stoppedNew && !record.GivenUpAt.IsZero():
		return nextRevival(s, record, record.GivenUpAt)
	case blamedNodeChanged(s, record):
		return record.HeldAt.Truncate(time.Second)
	case BlamedNodeAdmits(s, record):
		return roundUp(record.HeldAt.Add(s.Settings.RetryDelay))
	case !stoppedNew:
		return at
	case all(sinceRetry(record), blames(failure.BlameWorkload)):
		return time.Time{}
	case s.Settings.MaxRetries == config.AutoRetries:
		return withinDeadline(s, record, at)
	case int(record.Retries) >= s.Settings.MaxRetries:
		return time.Time{}
	default:
		return at
	}
}

// roundUp makes the time in a message exact.
func roundUp(t time.Time) time.Time {
	return t.Add(time.Second - 1).Truncate(time.Second)
}

func wait(s Snapshot, record *guard.Record) time.Duration {
	settings := s.Settings
	// A retry that has found one more node to avoid says nothing of the others.
	newlyBlamed := slices.ContainsFunc(s.Pods.Blamed, func(t guard.Tally) bool { return t.First.After(record.RetriedAt) })
	if newlyBlamed && len(s.Avoid) > 0 && len(s.Avoid) < ledger.MaxBlamed {
		return settings.RetryDelay
	}
	age := record.HeldAt.Sub(ledger.First(record.Causes))
	limit := min(max(usualWait, age/ageParts), settings.MaxRetryDelay)
	doubled := math.Ldexp(float64(settings.RetryDelay), int(record.Retries))
	return max(settings.RetryDelay, time.Duration(min(doubled, float64(limit))))
}

// withinDeadline gives a new revision its last retry as its progress deadline ends.
func withinDeadline(s Snapshot, record *guard.Record, at time.Time) time.Time {
	deadline := ledger.First(record.Causes).Add(s.ProgressDeadline).Truncate(time.Second)
	switch {
	case record.Retries < minAutoRetries, at.Before(deadline):
		return at
	case record.RetriedAt.Before(deadline):
		return deadline
	default:
		return nextRevival(s, record, deadline)
	}
}

// blamedNodeChanged reports news that no retry has tried yet. Were it news for any other blame, a node
// autoscaler would remove the empty node, and buy a new one for each retry.
func blamedNodeChanged(s Snapshot, record *guard.Record) bool {
	for _, t := range ledger.Where(sinceRetry(record), blames(failure.BlameNode)) {
		if s.Changed[t.Node].After(ledger.Latest(t.First, record.RetriedAt)) {
			return true
		}
	}
	return false
}

// BlamedNodeAdmits reports whether one has admitted a pod since it last failed one. That is news only
// once in a hold, since a node may go on admitting small pods and rejecting large ones.
func BlamedNodeAdmits(s Snapshot, record *guard.Record) bool {
	for _, t := range ledger.Where(sinceRetry(record), isRejection) {
		if !s.AdmissionTried && s.Admitted[t.Node].After(ledger.Latest(t.Last, record.HeldAt)) {
			return true
		}
	}
	return false
}

// restartWait forgets the retries so far, if the pods of the last one have served.
func restartWait(s Snapshot, record *guard.Record, now time.Time) {
	served := s.Pods.Stable.After(record.RetriedAt) || s.Pods.ServedSince(record.RetriedAt, now) >= servingToRestart
	if record.Retries == 0 || !served {
		return
	}
	record.Retries = 0
	if later := talliesAfter(record.Causes, s.Pods.Stable); len(later) > 0 {
		record.Causes = later
	}
}
