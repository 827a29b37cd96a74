package report

import (
	"slices"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/history"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
)

const (
	// ratePeriod is what "recent" means in a rate.
	ratePeriod = 10 * time.Minute
	// A revision that fails again and again is trusted once it has gone quietFactor times as long
	// without a failure as it last did, and minQuietSpell at least.
	quietFactor   = 3
	minQuietSpell = 5 * time.Minute
)

// History returns a revision's last day: what is stored, and the failures that have yet to be.
func History(s policy.Snapshot, now time.Time) guard.History {
	h, since := s.Stored.History, now.Add(-history.Span).UTC()
	h.Failures = history.Since(slices.Concat(ledger.Refine(h.Failures, s.Pods.Refined), unstored(s)), since)
	slices.SortStableFunc(h.Failures, func(a, b guard.Tally) int { return a.First.Compare(b.First) })
	h.Actions = slices.DeleteFunc(slices.Clone(h.Actions), func(a guard.Action) bool { return !a.Time.After(since) })
	return h
}

func unstored(s policy.Snapshot) []guard.Tally {
	// A refusal and a hang are states of the whole revision. Each counts once, for as long as it lasts.
	states := ledger.Where(s.Pods.Blocked, func(t guard.Tally) bool { return t.Cause == failure.ReadinessLost })
	if s.Refused != nil {
		states = append(states, s.Refused.Tally())
	}
	states = ledger.Where(states, func(state guard.Tally) bool {
		standing := slices.ContainsFunc(s.Stored.Causes, func(t guard.Tally) bool { return t.Cause == state.Cause })
		recorded := slices.ContainsFunc(s.Stored.History.Failures, func(t guard.Tally) bool { return t.Cause == state.Cause && !t.Last.Before(state.First) })
		return !standing && !recorded && s.Settings.Mode != config.Disabled
	})
	return ledger.Storable(slices.Concat(s.Pods.Unstored, states))
}

// FailuresPerMinute is a revision's recent rate. That of slow failures is taken over the whole window.
func FailuresPerMinute(s policy.Snapshot, now time.Time) float64 {
	period := ratePeriod
	if now.Before(s.Stored.History.FailingUntil) {
		period = max(period, s.Settings.FailureWindow)
	}
	return history.PerMinute(history.Since(History(s, now).Failures, now.Add(-period)), now)
}

// recurring returns the failures in the window, and until when, if pods keep failing between good
// spells. Failures from before the end of a hold are done with.
func recurring(s policy.Snapshot, d policy.Decision, now time.Time) (failures []guard.Tally, until time.Time) {
	if d.Record != nil || d.Step.Taken() {
		return nil, time.Time{}
	}
	since := ledger.Latest(s.LastStep(policy.StepRecovered, policy.StepReleased), now.Add(-s.Settings.FailureWindow))
	failures = ledger.Where(history.Since(History(s, now).Failures, since), func(t guard.Tally) bool { return failure.EffectOfTally(t) != failure.Blocks })
	until = s.Stored.History.FailingUntil
	// Failures within StableAfter are one burst, though a pod turned Ready between them.
	first, last := ledger.First(failures), ledger.Last(s.Pods.Failures)
	if len(failures) > 0 && first.Before(s.Pods.Stable) && last.After(first.Add(s.Settings.StableAfter)) {
		served := ledger.First(s.Pods.Failures).Sub(s.Pods.Stable)
		quiet := min(max(quietFactor*served, minQuietSpell), s.Settings.FailureWindow)
		until = ledger.Latest(until, last.Add(quiet).UTC())
	}
	if len(failures) == 0 || !now.Before(until) {
		return nil, time.Time{}
	}
	return ledger.Merge(failures), until
}
