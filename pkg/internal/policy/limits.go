package policy

import (
	"time"

	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// freshness is how long a failure that the guard saw happen can trip a revision.
const freshness = time.Minute

// tripped reports whether a revision that wants pods has just come to a limit, or gone further past one.
func tripped(s Snapshot, now time.Time) bool {
	return s.Replicas > 0 && now.Sub(limitReached(s)) < freshness
}

// AtLimit reports whether the failures that count have come to a limit, however long ago.
func AtLimit(s Snapshot) bool {
	return !limitReached(s).IsZero()
}

// limitReached returns when the guard last saw a failure at or past a limit, or zero.
func limitReached(s Snapshot) (at time.Time) {
	if len(s.Pods.Failures) == 0 {
		return time.Time{}
	}
	count := s.Pods.Ends
	if len(s.Avoid) > 0 {
		count.Permanent, count.Recent = count.Permanent-s.Pods.Repeats.Permanent, count.Recent-s.Pods.Repeats.Recent
	}
	reached := func(count, limit int) bool { return limit > 0 && count >= limit+allowance(s) }
	if reached(count.Permanent, s.Settings.MaxFailures) || reached(count.Recent, s.Settings.MaxFailureRate.Count) {
		at = s.Pods.EndWitnessed
	}
	if !s.Established() {
		at = ledger.Latest(at, restartLimitReached(s))
	}
	return at
}

// allowance lets an established revision lose all its running pods once, as it does when a node fails.
// Rejections take no running pod.
func allowance(s Snapshot) int {
	switch {
	case !s.Established(), all(s.Pods.Failures, isRejection):
		return 0
	case s.Pods.RunningAtFirst < 0:
		return int(s.Replicas)
	default:
		return int(s.Pods.RunningAtFirst)
	}
}

// CrashLoops reports whether a container has failed again after max-restarts. That alone holds only a
// revision that is not established.
func CrashLoops(s Snapshot) bool {
	return !restartLimitReached(s).IsZero()
}

func restartLimitReached(s Snapshot) (at time.Time) {
	for _, crash := range s.Pods.Crashes {
		if pastRestartLimit(s, crash) {
			at = ledger.Latest(at, crash.Witnessed)
		}
	}
	return at
}

func pastRestartLimit(s Snapshot, crash ledger.Crash) bool {
	return s.Settings.MaxRestarts > 0 && int(crash.Restarts) >= s.Settings.MaxRestarts
}
