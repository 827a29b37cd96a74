package main

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTableShowsAMissAndPutsStockBesideTheGuard(t *testing.T) {
	rows := []row{{measure: "Pods", target: "4", guard: "5", result: metIf(false)}}
	want := `| Measure | Target | Guard | Stock | Result |
|---|---|---|---|---|
| Pods | 4 | 5 | 450 | MISSED |
| Alone |  |  | 935 |  |
`
	if diff := cmp.Diff(want, table(withStock(rows, map[string]string{"Pods": "450", "Alone": "935"}))); diff != "" {
		t.Errorf("table (-want +got):\n%s", diff)
	}
}

func TestMedianOfAnEvenCountDoesNotFlatter(t *testing.T) {
	if got := median([]int{5, 4, 6, 4}); got != 5 {
		t.Errorf("median = %d, want 5", got)
	}
}

func TestABadPatternSaysWhatIsWrong(t *testing.T) {
	for pattern, want := range map[string]string{"(": "no regular expression", "limtis": `"limits"`} {
		if _, err := pick(pattern); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("pick(%q) = %v, want an error with %s", pattern, err, want)
		}
	}
}
