package main

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTablesGroupRowsAndPutStockBesideTheGuard(t *testing.T) {
	rows := []row{{costs, "Memory", "110 MiB", ""}, {ending, "Pods", "5", ""}}
	want := `
## Ending a storm

| Case | Guard | Stock |
|---|---|---|
| Pods | 5 | 450 |
| Alone |  | 935 |

## What the guard costs

| Case | Guard | Stock |
|---|---|---|
| Memory | 110 MiB |  |
`
	if diff := cmp.Diff(want, tables(withStock(rows, map[string]string{"Pods": "450", "Alone": "935"}))); diff != "" {
		t.Errorf("tables (-want +got):\n%s", diff)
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
