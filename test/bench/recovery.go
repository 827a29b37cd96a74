package main

import (
	"fmt"
	"time"

	"revisionguard.dev/revision-guard/test/internal/outage"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

// stockPatience bounds the wait for a recovery that stock Knative may never make.
const stockPatience = time.Minute

// twins plays a scenario under the guard, and again with mode disabled.
func twins[T any](b *bench, t rig.T, play func(s *rig.Scenario, mode rig.Option) T) (guarded, stock T) {
	return serialTwins(b, t, func(s *rig.SerialScenario, mode rig.Option) T { return play(s.Scenario, mode) })
}

func serialTwins[T any](b *bench, t rig.T, play func(s *rig.SerialScenario, mode rig.Option) T) (guarded, stock T) {
	for i, result := range []*T{&guarded, &stock} {
		if err := rig.Run(t.Name(), func(t rig.T) {
			s := b.guarded(t)
			*result = play(s, rig.Setting("mode", []string{"enforce", "disabled"}[i]))
			removeServices(s)
		}); err != nil {
			t.Fatalf("%v", err)
		}
	}
	return guarded, stock
}

// recovery is how long a revision took to have its pods, or how far it got.
type recovery struct {
	took        time.Duration
	ready, want int
}

func awaitRecovery(s *rig.Scenario, rev *rig.Revision, pods int, patience time.Duration) (r recovery) {
	began := time.Now()
	s.Eventually("it has recovered, or had its time", func() bool {
		r = recovery{took: time.Since(began), ready: len(rev.ReadyPods()), want: pods}
		return r.ready >= pods && rev.Get().IsReady() || r.took > patience
	})
	return r
}

func (r recovery) String() string {
	if r.ready < r.want {
		return fmt.Sprintf("%d of %d after %.0f s", r.ready, r.want, r.took.Seconds())
	}
	return seconds(r.took)
}

func (b *bench) outages(t rig.T) (rows []row) {
	for _, c := range outage.Cases {
		guarded, stock := twins(b, t, func(s *rig.Scenario, mode rig.Option) recovery {
			return awaitRecovery(s, c.Begin(s, s.Service("app"), mode), c.Pods, stockPatience)
		})
		r := row{healing, c.Title, guarded.String(), stock.String()}
		if c.SlowPods {
			r.section = starting
		}
		rows = append(rows, r)
	}
	return rows
}
