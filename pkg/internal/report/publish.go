package report

import (
	"bytes"
	"cmp"
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/history"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
)

const (
	// countInterval is the least time between two writes that only add failures, and so the most that a
	// guard that is killed can lose.
	countInterval = 3 * time.Second
	// rateInterval is the same for writes that only let the rate fall.
	rateInterval = time.Minute
)

// publish sets Publish or Expired, if it is time.
func (r *Report) publish(s policy.Snapshot, d policy.Decision, now time.Time) {
	stored := s.Stored.History
	forgives := d.Step == policy.StepReleased && len(s.Pods.Failures) > 0
	if hasFailed := d.Record != nil || r.Health.IsFalse() || forgives || !stored.CountedUntil.IsZero(); s.Published == nil && !hasFailed {
		return
	}
	want := status(s, d, r.Verdict, r.Events, now)
	switch have := s.Published; {
	case want.Hold == nil && want.Cause == "" && r.isDue(lastTrouble(want).Add(history.Span), now):
		r.Expired = have != nil
	case have == nil, !same(essence(*have), essence(want)), stored.CountedUntil.After(have.History.CountedUntil):
		r.Publish = &want
	case len(unstored(s)) > 0, !same(have.Causes, want.Causes), Line(have.Verdict) != Line(want.Verdict):
		if r.isDue(stored.CountedUntil.Add(countInterval), now) {
			r.Publish = &want
		}
	case have.FailuresPerMinute != want.FailuresPerMinute && r.isDue(stored.CountedUntil.Add(rateInterval), now):
		r.Publish = &want
	}
	if want.FailuresPerMinute > 0 {
		r.isDue(now.Add(rateInterval), now)
	}
	r.isDue(want.History.FailingUntil, now)
}

func status(s policy.Snapshot, d policy.Decision, v v1alpha1.Verdict, news []Event, now time.Time) v1alpha1.Status {
	h := History(s, now)
	h.Version, h.RevisionUID = guard.HistoryVersion, cmp.Or(string(s.UID), h.RevisionUID)
	// The clock may have been set back.
	h.CountedUntil = ledger.Latest(now, h.CountedUntil, ledger.Last(h.Failures)).UTC()
	_, h.FailingUntil = recurring(s, d, now)
	for _, e := range news {
		if !e.aboutAnnotation {
			detail := failure.Printable(cmp.Or(e.Summary, e.Message), failure.MaxDetail)
			h.Actions = append(h.Actions, guard.Action{Time: now.UTC(), Reason: e.Reason, Count: 1, Detail: detail})
		}
	}
	want := v1alpha1.Status{RevisionUID: s.UID, Verdict: v, Hold: d.Record, ClearedAt: s.Stored.ClearedAt, Unpaced: d.Unpaced, History: history.Compact(h)}
	if v.State == "" && s.Published != nil {
		// Only this tells that a stop would have been for good, so it stays with the history.
		want.DryRun = s.Published.DryRun
	}
	if d.Step == policy.StepReleased || d.Step == policy.StepRecovered {
		want.ClearedAt = &metav1.MicroTime{Time: now}
	} else if s.Pods.Stable.After(s.AccountedUntil()) {
		want.ClearedAt = &metav1.MicroTime{Time: s.Pods.Stable}
	}
	return want
}

// essence is the part of a status that may not wait.
func essence(s v1alpha1.Status) v1alpha1.Status {
	e := v1alpha1.Status{RevisionUID: s.RevisionUID, Hold: s.Hold, Unpaced: s.Unpaced}
	e.State, e.Cause, e.DryRun = s.State, s.Cause, s.DryRun
	e.History.FailingUntil = s.History.FailingUntil.Truncate(time.Minute)
	if n := len(s.History.Actions); n > 0 {
		e.History.Actions = s.History.Actions[n-1:]
	}
	return e
}

// same compares as the API server would, to the precision that it stores.
func same[T any](a, b T) bool {
	x, errA := json.Marshal(a)
	y, errB := json.Marshal(b)
	return errA == nil && errB == nil && bytes.Equal(x, y)
}

func lastTrouble(s v1alpha1.Status) time.Time {
	last := ledger.Last(s.History.Failures)
	for _, a := range s.History.Actions {
		last = ledger.Latest(last, a.Time)
	}
	// A pod can be blocked for longer than the history goes back.
	for _, c := range s.Conditions {
		last = ledger.Latest(last, c.LastTransitionTime.Time)
	}
	return last
}

// OfDeleted makes the report of a revision that is gone. Only its history stays.
func OfDeleted(s policy.Snapshot, now time.Time) (r Report) {
	r.publish(s, policy.Decision{}, now)
	return r
}
