//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

func (f faultSubject) annotateAutoscaler(key, value string) {
	f.t.Helper()
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": map[string]string{key: value}}})
	f.s.Must(err)
	_, err = f.s.Serving.AutoscalingV1alpha1().PodAutoscalers(f.s.Namespace).Patch(f.t.Context(), f.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	f.s.Must(err)
}

func (f faultSubject) mustWarnOfItsRecord(because string) {
	f.t.Helper()
	if message := f.WaitEvent("InvalidRecord").Message; !strings.Contains(message, because) || len(message) > 500 {
		f.t.Errorf("The warning is %.600q, want a short one with %q", message, because)
	}
}

// oldRecord gives the hold as earlier releases stored it, in an annotation of the PodAutoscaler.
func (f faultSubject) oldRecord() string {
	f.t.Helper()
	text, err := json.Marshal(f.Record())
	f.s.Must(err)
	return string(text)
}

func TestABadOldRecordIsIgnoredAndAStopWithNoneIsReleased(t *testing.T) {
	s := cluster.Parallel(t)
	donor := newFaultSubject(t, s, "donor", faultScriptStorm, rig.Setting("max-retries", "0"))
	cases := []struct {
		name, because string
		spoil         func(record string) string
		faultSubject
	}{
		{name: "corrupt", because: "not the JSON", spoil: func(record string) string { return record[:len(record)/2] }},
		// All of an object's annotations may have 256 KiB.
		{name: "huge", because: "the limit is", spoil: func(record string) string { return record + strings.Repeat(" ", 250<<10) }},
		{name: "copied", because: "another revision", spoil: func(string) string { return donor.oldRecord() }},
		{name: "newer", because: "version 2", spoil: func(record string) string { return strings.Replace(record, `"version":1`, `"version":2`, 1) }},
	}
	for i := range cases {
		cases[i].faultSubject = newFaultSubject(t, s, cases[i].name, faultScriptStorm, rig.Setting("max-retries", "0"))
	}
	donor.waitHeld()
	for _, c := range cases {
		c.waitHeld()
		c.service.Heal()
		c.annotateAutoscaler(guard.HoldAnnotation, c.spoil(c.oldRecord()))
	}
	for _, c := range cases {
		c.mustWarnOfItsRecord(c.because)
		c.waitHeld()
		s.Kubectl("delete", "revisionhealth", c.Name)
	}
	for _, c := range cases {
		c.waitFree()
	}
	if diff := donor.reached(donor.heldState()); diff != "" {
		t.Errorf("The revision whose record was copied has changed (-want +got):\n%s", diff)
	}
}

func TestCopiedRecordDoesNotHarmAServingRevision(t *testing.T) {
	s := cluster.Parallel(t)
	donor := newFaultSubject(t, s, "donor", faultScriptStorm, rig.Setting("max-retries", "0"))
	onAutoscaler := newFaultSubject(t, s, "autoscaler", faultScriptHealthy)
	donor.waitHeld()
	record := donor.oldRecord()

	inTemplate := newFaultSubject(t, s, "template", faultScriptHealthy, rig.Annotation(guard.HoldAnnotation, record))
	onAutoscaler.WaitReady()
	onAutoscaler.annotateAutoscaler(guard.HoldAnnotation, record)
	onAutoscaler.mustWarnOfItsRecord("another revision")
	inTemplate.WaitReady()

	s.Stays(2*time.Second, "the guard leaves the record that Serving copies alone", func() bool { return len(inTemplate.writes(time.Time{})) == 0 })
	for _, f := range []faultSubject{onAutoscaler, inTemplate} {
		f.MustServe()
		if past := f.History(); len(past.LivePodsDeleted) > 0 || fmt.Sprint(past.Replicas) != "[1]" {
			t.Errorf("%s was disturbed: %+v", f.Name, past)
		}
	}
}
