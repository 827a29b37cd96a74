package main

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

const (
	backlogPods = 10_000
	// stormPace is the time between the failures of one storm, once it is throttled.
	stormPace = 130 * time.Millisecond
	// controllerPace is the default request rate of kube-controller-manager.
	controllerPace = 20
	pruneWatched   = 10 * time.Second
)

func (b *bench) backlog(t rig.T) []row {
	s := b.still(t)
	var planted []rig.Object
	plant := func(objects ...rig.Object) {
		s.Plant(objects...)
		planted = append(planted, objects...)
	}
	defer func() { s.Uproot(planted...) }()
	fail := func(v *service) time.Duration {
		var last time.Time
		for i := range maxFailures {
			time.Sleep(stormPace)
			last = time.Now()
			plant(copies(v.deadAt(last), backlogPods+i, 1)...)
		}
		return awaitStop(s, v.Revision.Name, last)
	}
	failOthers := func(prefix string) []time.Duration {
		stops := make([]time.Duration, 9)
		for i := range stops {
			v := b.originals.starting.clone(s, fmt.Sprint(prefix, i))
			plant(v.objects()...)
			stops[i] = fail(v)
		}
		return stops
	}

	s.Guard(0).Restart()
	idle := median(failOthers("idle-"))
	s.Guard(0).Stop()
	s.Uproot(planted...)

	littered := b.originals.starting.clone(s, "littered")
	plant(append(littered.objects(), copies(littered.deadAt(time.Now().Add(-time.Hour)), 0, backlogPods)...)...)
	awaitPlanted(s)
	s.Guard(0).Restart()
	// The pruner starts with a burst.
	s.Eventually("the guard prunes", func() bool { return deletesBetween(s, littered, time.Time{}, time.Now()) > 2*controllerPace })

	began := time.Now()
	pruning := median(failOthers("busy-"))
	own := fail(littered)
	time.Sleep(time.Until(began.Add(pruneWatched)))
	pace := float64(deletesBetween(s, littered, began, began.Add(pruneWatched))) / pruneWatched.Seconds()
	s.Guard(0).Stop()

	return []row{
		{costs, "Pods pruned a second, of 10,000 dead ones", fmt.Sprintf("%.0f", pace), ""},
		{costs, "Time to stop that revision", milliseconds(own), ""},
		{costs, "Time to stop another meanwhile", fmt.Sprintf("%s (alone: %s)", milliseconds(pruning), milliseconds(idle)), ""},
	}
}

// deletesBetween leaves out the dead pods that other revisions' retries delete.
func deletesBetween(s *rig.SerialScenario, v *service, from, to time.Time) (count int) {
	for _, c := range s.GuardCalls() {
		if c.Method == http.MethodDelete && strings.HasPrefix(c.Name, v.Dead.GenerateName) && c.Time.After(from) && c.Time.Before(to) {
			count++
		}
	}
	return count
}
