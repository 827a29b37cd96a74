package policy

import (
	"cmp"
	"slices"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/history"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

const (
	// historyInterval is the least time between two writes of a history.
	historyInterval = time.Minute
	// historyDelay keeps the first write out of the way of a hold, and lets Events refine the causes.
	historyDelay = 5 * time.Second
	// ratePeriod is what "recent" means in a rate.
	ratePeriod = 10 * time.Minute
	// A revision that fails again and again is trusted once it has gone quietFactor times as long
	// without a failure as it last did, and minQuietSpell at least.
	quietFactor   = 3
	minQuietSpell = 5 * time.Minute
)

// History returns a revision's last day: what is stored, and the failures that have yet to be.
func History(s Snapshot, now time.Time) guard.History {
	h, since := s.History, now.Add(-history.Span)
	h.Failures = history.Since(slices.Concat(h.Failures, bounded(inUTC(s.Pods.Unstored))), since.UTC())
	slices.SortStableFunc(h.Failures, func(a, b guard.Tally) int { return a.First.Compare(b.First) })
	h.Actions = actionsAfter(h.Actions, since)
	return h
}

// FailuresPerMinute is a revision's recent rate.
func FailuresPerMinute(s Snapshot, now time.Time) float64 {
	period := ratePeriod
	if len(s.Recurring) > 0 {
		period = max(period, s.Settings.FailureWindow)
	}
	return history.PerMinute(history.Since(History(s, now).Failures, now.Add(-period)), now)
}

// WithPods fills in what a revision's ledger tells, and lets that forget what is accounted for.
func (s Snapshot) WithPods(book *ledger.Ledger, l Local, now time.Time) Snapshot {
	book.ProgressDeadline = s.ProgressDeadline
	book.Clear(AccountedUntil(s, l, now))
	if book.StoredUntil = latest(s.History.CountedUntil, now.Add(-history.Span)); !s.keepsHistory() {
		book.StoredUntil = now
	}
	s.Pods = book.Summarize(now, s.Settings)

	s.Recurring, s.History.FailingUntil = recurring(s, l, now)
	return s
}

// recurring returns the failures in the window, and until when, if pods keep failing between good
// spells. Failures from before the end of a hold are done with.
func recurring(s Snapshot, l Local, now time.Time) (failures []guard.Tally, until time.Time) {
	if !s.keepsHistory() || l.Record(s) != nil {
		return nil, time.Time{}
	}
	ended := lastAction(slices.Concat(s.History.Actions, l.Actions), StepRecovered, StepReleased)
	failures = history.Since(History(s, now).Failures, latest(ended, now.Add(-s.Settings.FailureWindow)))
	until = latest(s.History.FailingUntil, l.FailingUntil)
	// Failures within StableAfter are one burst, though a pod turned Ready between them.
	first, last := firstFailure(failures), lastFailure(s.Pods.Failures)
	if len(failures) > 0 && first.Before(s.Pods.Stable) && last.After(first.Add(s.Settings.StableAfter)) {
		served := firstFailure(s.Pods.Failures).Sub(s.Pods.Stable)
		quiet := min(max(quietFactor*served, minQuietSpell), s.Settings.FailureWindow)
		until = latest(until, last.Add(quiet).UTC())
	}
	if len(failures) == 0 || !now.Before(until) {
		return nil, time.Time{}
	}
	return ledger.Merge(failures), until
}

func lastAction(actions []guard.Action, steps ...Step) (at time.Time) {
	for _, a := range actions {
		if slices.Contains(steps, Step(a.Reason)) {
			at = latest(at, a.Time)
		}
	}
	return at
}

func (s Snapshot) keepsHistory() bool {
	return s.Settings.Mode != config.Disabled && s.CanStoreHistory
}

// storeHistory sets the decision's History when there is news, and nothing more urgent to write.
func storeHistory(s Snapshot, l Local, d *Decision, now time.Time) {
	d.EraseHistory = s.Settings.Mode == config.Disabled && !s.writeWouldFailRevision()
	actions := actionsAfter(l.Actions, s.History.CountedUntil)
	oldest := firstFailure(s.Pods.Unstored)
	if len(actions) > 0 {
		oldest = ledger.Earliest(oldest, actions[0].Time)
	}
	// With no condition, the guard has only found the traces of old failures.
	if oldest.IsZero() || d.Health == nil || !s.keepsHistory() {
		return
	}
	switch due := latest(oldest.Add(historyDelay), s.History.CountedUntil.Add(historyInterval), l.HistoryTriedAt.Add(historyInterval)); {
	case now.Before(due):
		d.recheckBy(due)
	case !onlyReports(s, *d) || d.Writes != AllWrites || d.LiveRead == ReadNever && !s.Live:
		d.recheckBy(now.Add(historyDelay))
	case !s.writeWouldFailRevision():
		h := History(s, now)
		h.Version, h.RevisionUID, h.Actions = guard.HistoryVersion, string(s.UID), append(h.Actions, actions...)
		// A pod may have failed since the clock was read, or the clock been set back. One entry
		// after CountedUntil would make the whole history invalid.
		h.CountedUntil = latest(now, lastFailure(h.Failures)).UTC()
		for _, a := range h.Actions {
			h.CountedUntil = latest(h.CountedUntil, a.Time)
		}
		h = history.Compact(h)
		d.History = &h
	}
}

// remember adds the actions among some Events to those that have yet to be stored.
func remember(actions []guard.Action, news []Event, now time.Time) []guard.Action {
	for _, e := range news {
		if e.Reason != ReasonInvalidSetting && e.Reason != ReasonInvalidRecord {
			detail := failure.Printable(cmp.Or(e.Summary, e.Message), failure.MaxDetail)
			actions = append(actions, guard.Action{Time: now.UTC(), Reason: e.Reason, Count: 1, Detail: detail})
		}
	}
	return history.FoldActions(actions)
}

func actionsAfter(actions []guard.Action, t time.Time) []guard.Action {
	return slices.DeleteFunc(slices.Clone(actions), func(a guard.Action) bool { return !a.Time.After(t) })
}

func latest(times ...time.Time) time.Time {
	return slices.MaxFunc(times, time.Time.Compare)
}
