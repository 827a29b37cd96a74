package main

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

const failovers = 3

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
	return []row{
		{ending, "From killing the leader to the stop, worst of 3 runs", fmt.Sprintf("%s, %d pods made", seconds(slices.Max(afterKill)), slices.Max(pods)), ""},
		{ending, "From a clean shutdown to a new leader, worst of 3 runs", seconds(slices.Max(afterShutdown)), ""},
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
