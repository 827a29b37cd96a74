package policy

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// freshRelease turned Ready a minute ago and has the traffic, with an older revision to hand.
func freshRelease(s *Snapshot) {
	s.Settings.RollbackWindow, s.InitializedAt = 10*time.Minute, ago(60)
	s.Traffic = Traffic{Latest: true, Fallback: "app-00000"}
}

func rollback(state guard.RollbackState, seconds int) option {
	return func(s *Snapshot) {
		held(0, failure.OOMKilled, seconds)(s)
		s.Stored.Hold.Rollback = &guard.Rollback{To: "app-00000", At: ago(seconds), State: state}
	}
}

func moved(s *Snapshot) { s.Traffic = Traffic{Bypassed: true} }

func blocked(cause guard.Cause, seconds int) option {
	return func(s *Snapshot) {
		s.Pods.Blocked = append(s.Pods.Blocked, guard.Tally{Cause: cause, Node: "bad", Count: 1, First: ago(seconds), Last: ago(seconds)})
	}
}

func inHistory(count int32, cause guard.Cause, seconds int) option {
	return func(s *Snapshot) {
		s.Stored.History.Failures = append(s.Stored.History.Failures, guard.Tally{Cause: cause, Count: count, First: ago(seconds), Last: ago(seconds)})
	}
}

func TestRollbackRules(t *testing.T) {
	const begun = "Stopped: stopped at 0, fail; moving"
	loop := crashing(1, 5)
	for _, tc := range []struct {
		name    string
		options []option
		want    string
	}{
		{"a crash loop rolls back", []option{loop}, begun},
		{"so does an eviction loop", []option{failed(4, storage)}, begun},
		{"and a cap whose last Ready pod has gone", []option{held(1, storage, 5), pods(1, ledger.LivePod{WasReady: true})}, begun},
		{"even on a Route that it shares", []option{loop, sharesRoute}, begun},
		{"not below the limit", []option{crashing(1, 4)}, ""},
		{"nor when it is off", []option{loop, func(s *Snapshot) { s.Settings.RollbackWindow = 0 }}, ""},
		{"nor after the window", []option{loop, func(s *Snapshot) { s.InitializedAt = ago(600) }}, ""},
		{"nor while a pod is Ready", []option{loop, serving(1)}, ""},
		{"even one that only the Deployment knows", []option{loop, func(s *Snapshot) { s.ReadyReplicas = 1 }}, ""},
		{"nor with nothing to go back to", []option{loop, func(s *Snapshot) { s.Traffic.Fallback = "" }}, ""},
		{"nor for a revision that has no traffic", []option{loop, func(s *Snapshot) { s.Traffic.Latest = false }}, ""},
		{"nor if a node has its share of the blame", []option{failed(3, storage), failed(1, failure.OutOfCPU)}, "Stopped: stopped at 0, retry in 30s, fail"},
		{"nor the cluster", []option{loop, func(s *Snapshot) { s.Pods.Blocked = []guard.Tally{{Cause: failure.NodesCordoned, Count: 1}} }}, ""},
		{"a release that has hung rolls back", []option{blocked(failure.ReadinessLost, 0)}, begun},
		{"so does one that its own fault has blocked for 30s", []option{blocked(failure.ConfigMissing, 30)}, begun},
		{"but no sooner", []option{blocked(failure.ConfigMissing, 29)}, ""},
		{"and not for a block of unknown blame", []option{blocked(failure.VolumeUnavailable, 99)}, ""},
		{"max-failures with a stable pod between roll back", []option{inHistory(2, storage, 50), stable(30), inHistory(1, storage, 1)}, begun},
		{"not one fewer", []option{inHistory(1, storage, 50), stable(30), inHistory(1, storage, 1)}, ""},
		{"nor once a stable pod has followed the last", []option{inHistory(3, storage, 50), stable(30)}, ""},
		{"nor if a node had its share of those", []option{inHistory(2, failure.OutOfCPU, 50), stable(30), inHistory(1, storage, 1)}, ""},
		{"a dry run says that it would", []option{loop, dryRun}, "WouldRollBack: for good"},

		{"the mark gets a moment first", []option{rollback(guard.RollbackMoving, 0)}, "stopped at 0, fail; moving"},
		{"then the traffic is moved", []option{rollback(guard.RollbackMoving, 1)}, "stopped at 0, fail; moving to app-00000"},
		{"until it has", []option{rollback(guard.RollbackMoving, 2), moved}, "RolledBack: stopped at 0, fail; done"},
		{"and again if Serving undoes that", []option{rollback(guard.RollbackDone, 3), moved, func(s *Snapshot) { s.Traffic.Frozen = true }}, "stopped at 0, fail; done to app-00000"},
		{"no retry follows", []option{rollback(guard.RollbackDone, 5000), moved, nodeChanged("bad", 1)}, "stopped at 0, fail; done"},
		{"not even if the older one fails too", []option{rollback(guard.RollbackDone, 99), moved, func(s *Snapshot) { s.Traffic.Frozen = true }}, "stopped at 0, fail; done"},
		{"traffic that does not move is given up", []option{rollback(guard.RollbackMoving, 30)}, "RollbackAbandoned: stopped at 0, retry in 0s, fail; abandoned"},
		{"a new leader begins again, however late its first write", []option{rollback(guard.RollbackMoving, 99), func(s *Snapshot) { s.LedSince = ago(40) }}, "stopped at 0, fail; moving"},
		{"but only once", []option{rollback(guard.RollbackMoving, 29), func(s *Snapshot) { s.LedSince = ago(29) }}, "stopped at 0, fail; moving to app-00000"},
		{"so is a target that is deleted", []option{rollback(guard.RollbackDone, 5), moved, func(s *Snapshot) { s.Traffic.Lost = true }}, "RollbackAbandoned: stopped at 0, retry in 25s, fail; abandoned"},
		{"and one that fails with no Ready pod", []option{rollback(guard.RollbackDone, 5), moved, func(s *Snapshot) { s.Traffic.TargetFailsSince = ago(10) }}, "RollbackAbandoned: stopped at 0, retry in 25s, fail; abandoned"},
		{"but not for a hiccup", []option{rollback(guard.RollbackDone, 5), moved, func(s *Snapshot) { s.Traffic.TargetFailsSince = ago(9) }}, "stopped at 0, fail; done"},
		{"traffic that comes back later is moved again", []option{rollback(guard.RollbackDone, 99)}, "stopped at 0, fail; moving"},
		{"and is not tried again", []option{rollback(guard.RollbackAbandoned, 31)}, "Retrying: trial 1, keep at 1; abandoned"},
		{"a pod that turns Ready ends it", []option{rollback(guard.RollbackMoving, 0), serving(1), wants(1)}, "Capped: capped at 1, retry in 30s, hand back at 1"},
		{"a release leaves the mark", []option{rollback(guard.RollbackDone, 99), moved, func(s *Snapshot) { s.ReleaseAsked = true }}, "Released: hand back at 1"},
		{"so does a change of mode", []option{rollback(guard.RollbackDone, 99), moved, disabled}, "Released: hand back at 1"},
		{"and a later stop on a shared Route", []option{failed(4, storage), moved, sharesRoute}, "Stopped: stopped at 0, retry in 30s, fail"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			d := Decide(snapshot(append([]option{freshRelease}, tc.options...)...), now)
			got := outcome(d)
			if d.Record != nil && d.Record.Rollback != nil {
				got += strings.TrimSuffix(fmt.Sprintf("; %s to %s", d.Record.Rollback.State, d.MoveTrafficTo), " to ")
			}
			if got != tc.want {
				t.Errorf("got %q, want %q", got, tc.want)
			}
			if d.Record.RollingBack() && d.Record.Rollback.State == guard.RollbackMoving && d.Step == "" && d.Recheck.IsZero() {
				t.Error("nothing will look at the rollback again")
			}
		})
	}
}
