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
	return []row{{
		measure: fmt.Sprintf("API requests while %d healthy revisions start, serve, roll out and scale to zero", len(revisions)),
		target:  "none but watches and the lease",
		guard:   fmt.Sprint(others, " others"),
		result:  metIf(others == 0),
	}, {
		measure: "RevisionHealths of those revisions", target: "0", guard: fmt.Sprint(objects), result: metIf(objects == 0),
	}}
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
