package main

import (
	"fmt"
	"time"

	"revisionguard.dev/revision-guard/test/internal/outage"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

const (
	laterScale = 30
	// stockWatched is how long a failed release on stock Knative is watched.
	stockWatched = 15 * time.Second
)

// quarantine counts what a bad node costs a service that comes after others have met it.
func (b *bench) quarantine(t rig.T) []row {
	later := func(s *rig.SerialScenario) effort {
		return awaitEffort(s.Scenario, s.Service("later").Submit(rig.MinScale(laterScale)), laterScale)
	}
	var stock effort
	if err := rig.Run("stock", func(t rig.T) {
		s := b.scenario(t)
		s.AddEmptiestNode().Play(rig.OutOfCPU())
		stock = later(s)
		removeServices(s)
	}); err != nil {
		t.Fatalf("%v", err)
	}

	s := b.guarded(t)
	bad := s.AddEmptiestNode()
	s.EnforceQuarantine()
	bad.Play(rig.OutOfCPU())
	// Each steers away after one rejection, and a quarantine takes three.
	for i := range 3 {
		outage.Serving(s.Service(fmt.Sprint("first-", i)))
	}
	bad.WaitQuarantined()
	guarded := later(s)
	return []row{{starting, fmt.Sprintf("A deploy of %d pods beside a quarantined node", laterScale), guarded.String(), stock.String()}}
}
