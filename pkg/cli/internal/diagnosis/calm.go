package diagnosis

import (
	"slices"
	"time"

	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// calmSince goes by the objects' own times, for what happened before the first look.
func (r *Revision) calmSince(readySince, now time.Time) time.Time {
	troubles, recoveries := []time.Time{r.lastRecorded()}, []time.Time{readySince}
	if c := r.Snapshot.Reported; c.IsFalse() {
		troubles = append(troubles, c.LastTransitionTime.Inner.Time)
	}
	for i := range r.Pods {
		for _, f := range r.Pods[i].Failures {
			if r.counts(f) {
				troubles = append(troubles, f.At)
			}
		}
	}
	if trouble := latest(now, troubles...); !trouble.IsZero() {
		recoveries = append(recoveries, trouble)
		for i := range r.Pods {
			recoveries = append(recoveries, r.Pods[i].ReadySince)
		}
	}
	// Those times are cut to the second.
	if since := latest(now, recoveries...); !since.IsZero() && since.Add(time.Second).Before(now) {
		return since.Add(time.Second)
	}
	return now
}

func (r *Revision) readySince() time.Time {
	if c := r.Revision.Status.GetCondition(servingv1.RevisionConditionReady); c != nil {
		return c.LastTransitionTime.Inner.Time
	}
	return time.Time{}
}

// lastRecorded is the time of the last failure that the guard has stored.
func (r *Revision) lastRecorded() time.Time {
	stored := r.Snapshot.Stored
	if stored.Hold != nil {
		return ledger.Latest(stored.Hold.CountedUntil, ledger.Last(stored.History.Failures))
	}
	return ledger.Last(stored.History.Failures)
}

// latest takes a time in the future for now, since it comes from a clock that is ahead.
func latest(now time.Time, times ...time.Time) time.Time {
	if last := slices.MaxFunc(times, time.Time.Compare); last.Before(now) {
		return last
	}
	return now
}
