package main

import (
	"fmt"
	"time"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

const healthyServices = 5

func (b *bench) healthyRequests(t rig.T) []row {
	s := b.guarded(t)
	began := time.Now()
	var revisions []*rig.Revision
	for range 2 {
		for i := range healthyServices {
			revisions = append(revisions, s.Service(fmt.Sprint("app-", i)).Deploy())
		}
		for _, rev := range revisions[len(revisions)-healthyServices:] {
			rev.WaitReady()
			rev.MustServe()
		}
	}
	for _, rev := range revisions {
		rev.WaitReplicas(0)
	}
	revisions[len(revisions)-1].MustServe()

	others, objects := requestsSince(t, s, began), len(healthsIn(s, s.Namespace))
	label := fmt.Sprintf("API requests and RevisionHealths for %d healthy revisions", len(revisions))
	return []row{{costs, label, fmt.Sprint(others, " and ", objects), ""}}
}

// requestsSince leaves out watches and the lease.
func requestsSince(t rig.T, s *rig.SerialScenario, since time.Time) (count int) {
	const logged = 10
	for _, c := range s.AllGuardCalls() {
		if c.Time.After(since) && !c.Watch && c.Resource != "leases" {
			if count++; count <= logged {
				t.Logf("  %s", c)
			}
		}
	}
	return count
}
