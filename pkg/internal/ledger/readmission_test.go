package ledger

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

func admittedPod(name string) *failure.Pod {
	pod := pending(name)
	pod.Admitted = true
	return pod
}

func refusedPod(name, variant string) *failure.Pod {
	pod := dead(name, failure.NodeAdmissionFailed, 20)
	pod.Failures[0].Variant = variant
	return pod
}

func TestARejectionOfAPodThatRanIsADisruption(t *testing.T) {
	for name, tc := range map[string]struct {
		before  *failure.Pod
		variant string
		want    guard.Cause
	}{
		"never admitted":                       {pending("a"), "DevicesUnhealthy", failure.NodeAdmissionFailed},
		"admitted, and never running":          {admittedPod("a"), "DevicesUnhealthy", failure.NodeAdmissionFailed},
		"running, and not yet Ready":           {&failure.Pod{UID: "a", Admitted: true, Start: &failure.Start{Step: failure.Probing}}, "DevicesUnhealthy", failure.Disrupted},
		"Ready seconds before":                 {ready("a", 5), "LabelsDiffer", failure.Disrupted},
		"a volume limit always follows one":    {admittedPod("a"), "VolumeLimit", failure.NodeAdmissionFailed},
		"but not a spell of readiness with it": {ready("a", 5), "VolumeLimit", failure.Disrupted},
	} {
		var l Ledger
		l.Observe(tc.before, seen(5))
		news := l.Observe(refusedPod("a", tc.variant), seen(20))
		sum := l.Summarize(at(21), config.Defaults())
		if counted := len(sum.Failures)+len(sum.Blamed) > 0; news[0].Cause != tc.want || counted == (tc.want == failure.Disrupted) {
			t.Errorf("%s: the news is %v, and the summary %+v", name, news, sum)
		}
	}
}

func TestAnAdmissionForgivesNoVolumeLimit(t *testing.T) {
	var l Ledger
	for _, name := range []string{"a", "b", "c"} {
		l.Observe(admittedPod(name), seen(20))
		l.Observe(refusedPod(name, "VolumeLimit"), seen(20))
	}
	if diff := cmp.Diff(Count{Permanent: 3, Recent: 3}, l.Summarize(at(21), config.Defaults()).Ends); diff != "" {
		t.Error(diff)
	}
}
