package hold

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

func TestAnEarlierReleasesRecordIsNotTrusted(t *testing.T) {
	withRecord := func(edit func(*guard.Record)) Objects {
		o, record := freeRevision(), recordOf(guard.StateStopped, 0)
		edit(record)
		text, err := json.Marshal(record)
		if err != nil {
			t.Fatal(err)
		}
		o.Autoscaler.Annotations[guard.HoldAnnotation] = string(text)
		return o
	}
	future := heldAt.Add(maxClockSkew + time.Second)
	inTemplate := withRecord(func(*guard.Record) {})
	inTemplate.Revision.Annotations[guard.HoldAnnotation] = inTemplate.Autoscaler.Annotations[guard.HoldAnnotation]

	for _, tc := range []struct {
		objects Objects
		because string
	}{
		{withRecord(func(r *guard.Record) { r.RevisionUID = "other" }), "another revision"},
		{withRecord(func(r *guard.Record) { r.HeldAt = future }), "future"},
		{withRecord(func(r *guard.Record) { r.CountedUntil = future }), "future"},
		{withRecord(func(r *guard.Record) { r.RetriedAt = future }), "future"},
		{withRecord(func(r *guard.Record) { r.Rollback = &guard.Rollback{To: "old", At: future} }), "future"},
	} {
		s := tc.objects.Snapshot(config.Defaults(), heldAt)
		if s.Stored.Hold != nil || len(s.Warnings) == 0 || !strings.Contains(s.Warnings[len(s.Warnings)-1].Message, tc.because) {
			t.Errorf("The record is %+v and the warnings are %+v, want none and %q", s.Stored.Hold, s.Warnings, tc.because)
		}
	}

	record := withRecord(func(r *guard.Record) {
		r.HeldAt = heldAt.Add(maxClockSkew)
		r.Causes[0] = guard.Tally{Cause: "Free text", Variant: "More text", Count: 1, Node: "n1\x1b[2J", Detail: "a\n" + strings.Repeat("b", 1000)}
	}).Snapshot(config.Defaults(), heldAt).Stored.Hold
	if copied := inTemplate.Snapshot(config.Defaults(), heldAt).Stored.Hold; copied != nil {
		t.Errorf("A record in the template is read as %+v", copied)
	}
	if got := record.Causes[0]; got.Cause != failure.PodFailed || got.Variant != "" || len(got.Detail) > failure.MaxDetail || strings.ContainsAny(got.Node+got.Detail, "\x1b\n") {
		t.Errorf("A tenant's text comes through as %#v", got)
	}
}

func TestOfTwoCopiesTheLaterHolds(t *testing.T) {
	earlier, later := recordOf(guard.StateCapped, 1), recordOf(guard.StateCapped, 2)
	earlier.HeldAt, earlier.CountedUntil, later.RetriedAt = heldAt.Add(-time.Second), heldAt.Add(-time.Second), heldAt.Add(time.Second)
	annotated := recordOf(guard.StateStopped, 0)
	text, err := json.Marshal(annotated)
	if err != nil {
		t.Fatal(err)
	}
	for name, tc := range map[string]struct {
		stored v1alpha1.Status
		want   *guard.Record
	}{
		"the older replica has led since":   {v1alpha1.Status{Hold: earlier}, annotated},
		"this release has":                  {v1alpha1.Status{Hold: later}, later},
		"this release has ended the hold":   {v1alpha1.Status{ClearedAt: &metav1.MicroTime{Time: later.RetriedAt}}, nil},
		"it has ended only an earlier hold": {v1alpha1.Status{ClearedAt: &metav1.MicroTime{Time: earlier.HeldAt}}, annotated},
	} {
		o := freeRevision()
		tc.stored.RevisionUID = o.Revision.UID
		o.Health, o.Autoscaler.Annotations[guard.HoldAnnotation] = &v1alpha1.RevisionHealth{Status: tc.stored}, string(text)
		if diff := cmp.Diff(tc.want, o.Snapshot(config.Defaults(), heldAt).Stored.Hold); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}
