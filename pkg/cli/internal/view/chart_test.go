package view

import (
	"slices"
	"testing"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

func TestAChartLosesNoFailure(t *testing.T) {
	start := time.Date(2026, 1, 2, 12, 0, 30, 0, time.UTC)
	bout := func(count int32, first, last time.Duration) guard.Tally {
		return guard.Tally{Count: count, First: start.Add(first), Last: start.Add(last)}
	}
	a := newAxis(start.Add(-time.Hour), start, chartWidth)
	counts := a.counts([]guard.Tally{bout(2, -50*time.Minute, -40*time.Minute), bout(101, -20*time.Minute, time.Hour)})
	var total int64
	for _, n := range counts {
		total += n
	}
	if total != 103 || counts[10] != 1 || counts[15] != 0 || counts[20] != 1 {
		t.Errorf("Got %v", counts)
	}
}

func TestBarsShowTheSmallestValueAndFillAtThePeak(t *testing.T) {
	if got, want := bars([]int64{0, 1, 500, 750, 1000}, 1000, 2), []string{"   ▄█", "·▁███"}; !slices.Equal(got, want) {
		t.Errorf("Got %q, want %q", got, want)
	}
	if got := bars([]int64{0, 0}, 0, 1); got[0] != "··" {
		t.Errorf("Got %q for nothing at all", got)
	}
}
