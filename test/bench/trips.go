package main

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

// take is the way from a revision's Nth failure to its scale write.
type take struct {
	requests int
	latency  time.Duration
}

func isScaleWrite(c rig.Call) bool {
	return c.Resource == "deployments/scale" && c.IsWrite() && c.Status == http.StatusOK
}

// callsAbout leaves out Events and the pruning of pods, which no hold waits for.
func callsAbout(s *rig.SerialScenario, revision string) []rig.Call {
	return slices.DeleteFunc(s.GuardCalls(), func(c rig.Call) bool {
		return !strings.HasPrefix(c.Name, revision) || c.Resource == "events" || c.Resource == "pods"
	})
}

// awaitTake counts the requests that began between a failure and the scale write, that one included.
func awaitTake(s *rig.SerialScenario, revision string, failure time.Time) take {
	var calls []rig.Call
	s.Eventually("the guard scales "+revision, func() bool {
		calls = slices.DeleteFunc(callsAbout(s, revision), func(c rig.Call) bool { return c.Time.Before(failure) })
		return slices.ContainsFunc(calls, isScaleWrite)
	})
	last := slices.IndexFunc(calls, isScaleWrite)
	return take{requests: last + 1, latency: calls[last].Time.Sub(failure)}
}

func medianLatency(takes []take) time.Duration {
	return median(each(takes, func(t take) time.Duration { return t.latency }))
}

func roundTripRow(measure string, target int, takes []take) row {
	requests := each(takes, func(t take) int { return t.requests })
	return row{
		measure: fmt.Sprintf("%s, median of %d", measure, len(takes)),
		target:  fmt.Sprint(target, " round trips"),
		guard:   fmt.Sprintf("%d, in %s (most: %d)", median(requests), milliseconds(medianLatency(takes)), slices.Max(requests)),
		result:  metIf(median(requests) <= target),
	}
}
