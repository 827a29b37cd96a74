package hold

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
	"revisionguard.dev/revision-guard/pkg/internal/report"
)

// Earlier releases kept the hold and the history in annotations of the PodAutoscaler. While one of
// their replicas is left, either may lead, so of two copies the later one holds.

// maxClockSkew is how far ahead of this clock that replica's may be.
const maxClockSkew = 5 * time.Minute

var errFuture = errors.New("it is dated in the future")

// annotation returns one of the PodAutoscaler's own. Serving keeps copying the Revision's there.
func (o Objects) annotation(key string) string {
	if _, copied := o.Revision.Annotations[key]; copied || o.Autoscaler == nil {
		return ""
	}
	return o.Autoscaler.Annotations[key]
}

func (o Objects) hasOldRecord() bool {
	return o.annotation(guard.HoldAnnotation) != "" && !o.askedOnAutoscaler()
}

// HasOldAnnotations reports whether an earlier release has left any, valid or not.
func (o Objects) HasOldAnnotations() bool {
	return o.hasOldRecord() || o.annotation(guard.HistoryAnnotation) != ""
}

// withOldAnnotations adds what they have to what is stored.
func (o Objects) withOldAnnotations(s v1alpha1.Status, now time.Time) (_ v1alpha1.Status, warnings []policy.Warning) {
	valid := func(key string, written time.Time, err error) bool {
		if err == nil && written.After(now.Add(maxClockSkew)) {
			err = errFuture
		}
		if err != nil {
			warnings = append(warnings, policy.Warning{Reason: report.ReasonInvalidRecord, Message: fmt.Sprintf("%s is ignored: %v", key, err)})
		}
		return err == nil
	}
	if text := o.annotation(guard.HistoryAnnotation); text != "" {
		h, err := guard.ParseHistory(text, o.Revision.UID)
		if valid(guard.HistoryAnnotation, h.CountedUntil, err) && h.CountedUntil.After(s.History.CountedUntil) {
			makePrintable(h.Failures, h.Actions)
			s.History = h
			// Those releases dated a clean slate by the condition.
			if c := o.Revision.Status.GetCondition(guard.ConditionPodsHealthy); c != nil && !c.IsFalse() {
				s.ClearedAt = &metav1.MicroTime{Time: c.LastTransitionTime.Inner.Time}
			}
		}
	}
	if o.hasOldRecord() {
		record, err := guard.ParseRecord(o.annotation(guard.HoldAnnotation), o.Revision.UID)
		at := lastChange(record)
		isLater := at.After(lastChange(s.Hold)) && (s.ClearedAt == nil || at.After(s.ClearedAt.Time))
		if valid(guard.HoldAnnotation, at, err) && isLater {
			makePrintable(record.Causes, nil)
			// Their trial was a retry whose class was still held.
			if record.TrialPods = 0; !record.Held() && o.ClassHeld() {
				record.TrialPods = 1
			}
			s.Hold = record
		}
	}
	return s, warnings
}

func lastChange(record *guard.Record) (at time.Time) {
	if record == nil {
		return at
	}
	if record.Rollback != nil {
		at = record.Rollback.At
	}
	return ledger.Latest(at, record.HeldAt, record.CountedUntil, record.RetriedAt)
}

// makePrintable is needed because a tenant can write annotations.
func makePrintable(tallies []guard.Tally, actions []guard.Action) {
	for i := range tallies {
		t := &tallies[i]
		if !failure.Known(t.Cause) {
			t.Cause, t.Variant = failure.PodFailed, ""
		}
		t.Variant = failure.Printable(t.Variant, failure.MaxDetail)
		t.Node, t.Detail = failure.Printable(t.Node, failure.MaxDetail), failure.Printable(t.Detail, failure.MaxDetail)
	}
	for i := range actions {
		a := &actions[i]
		a.Reason, a.Detail = failure.Printable(a.Reason, failure.MaxDetail), failure.Printable(a.Detail, failure.MaxDetail)
	}
}

func removeOldAnnotations(o *Objects) write {
	var changes []operation
	if o.hasOldRecord() {
		changes = append(changes, remove(guard.HoldAnnotation))
	}
	if o.annotation(guard.HistoryAnnotation) != "" {
		changes = append(changes, remove(guard.HistoryAnnotation))
	}
	if len(changes) == 0 {
		return nil
	}
	return func(ctx context.Context, c Clients) error { return c.patchAutoscaler(ctx, o, changes...) }
}
