package main

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

const (
	failovers = 3
	// nextTry is the longest that a standby waits between looks at the lease: the retry-period of
	// config/, with client-go's jitter.
	nextTry = 2200 * time.Millisecond
)

func (b *bench) failover(t rig.T) []row {
	s := b.guarded(t)
	leader, standby := 0, 1
	var afterKill, afterShutdown []time.Duration
	var pods []int
	for i := range failovers {
		s.Guard(standby).Start()
		rev, failures := startStorm(s, fmt.Sprint("storm-", i), rig.MinScale(1))
		nthFailure(s, failures, 1)
		killed := time.Now()
		s.Guard(leader).Kill()
		afterKill = append(afterKill, awaitStop(s, rev.Name, killed))
		pods = append(pods, podsUntilStopped(s, rev)[0])
		leader, standby = standby, leader

		s.Guard(standby).Start()
		removeServices(s)
		signalled := time.Now()
		s.Guard(leader).Stop()
		afterShutdown = append(afterShutdown, awaitLease(s, standby, signalled))
		leader, standby = standby, leader
	}
	span := func(times []time.Duration) string {
		return fmt.Sprintf("%.1f to %s", slices.Min(times).Seconds(), seconds(slices.Max(times)))
	}
	return []row{
		{
			measure: fmt.Sprintf("From killing the leader in a storm to the standby's scale write, %d runs", failovers),
			guard:   fmt.Sprintf("%s, with %d to %d pods made", span(afterKill), slices.Min(pods), slices.Max(pods)),
			target:  "5 pods", result: metIf(slices.Max(pods) <= 5),
		},
		{
			measure: fmt.Sprintf("From a clean shutdown to the standby's lease, %d runs", failovers),
			target:  "at once: at the standby's next try, within " + seconds(nextTry),
			guard:   span(afterShutdown),
			result:  metIf(slices.Max(afterShutdown) <= nextTry),
		},
	}
}

func awaitLease(s *rig.SerialScenario, replica int, since time.Time) (took time.Duration) {
	s.Eventually("the standby takes the lease", func() bool {
		for _, c := range s.AllGuardCalls() {
			if c.Replica == replica && c.Resource == "leases" && c.IsWrite() && c.Status == http.StatusOK && c.Time.After(since) {
				took = c.Time.Sub(since)
				return true
			}
		}
		return false
	})
	return took
}
