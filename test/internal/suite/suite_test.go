package suite

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
)

func TestPlan(t *testing.T) {
	folder := fstest.MapFS{
		"a_test.go": {Data: []byte(`package p
func TestMain(m *testing.M) {}
func TestShares(t *testing.T) { loop(); cluster.Parallel(t) }
func TestAlone(t *testing.T) { t.Run("", func(t *testing.T) { cluster.Serial(t) }) }
func TestAloneByHelper(t *testing.T) { helper(t) }`)},
		"b_test.go": {Data: []byte(`package p
func loop() { loop() }
func helper(t *testing.T) { cluster.Serial(t) }
func (x) TestMethod() {}
func TestPlain(t *testing.T) {}`)},
	}
	for name, c := range map[string]struct {
		run, skip, refusal string
		want               [][]string
	}{
		"each serial test follows the others": {want: [][]string{{"TestShares", "TestPlain"}, {"TestAlone"}, {"TestAloneByHelper"}}},
		"no batch is empty":                   {run: "Alone", skip: "Helper$", want: [][]string{{"TestAlone"}}},
		"a pattern that picks nothing":        {run: "Typo", refusal: `no test matches "Typo"`},
		"a pattern that is not valid":         {run: "(", refusal: "missing closing )"},
		"a subtest":                           {run: "Alone/x", refusal: "RIGS=1"},
	} {
		got, err := Plan(folder, c.run, c.skip)
		if !cmp.Equal(got, c.want) || (err != nil) != (c.refusal != "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s: got %v, %v; want %v, %q", name, got, err, c.want, c.refusal)
		}
	}
}

func TestEachBatchIsTakenOnce(t *testing.T) {
	var batches [][]string
	var want []string
	for i := range 100 {
		batches = append(batches, []string{fmt.Sprintf("A%03d", i), "B"})
		want = append(want, fmt.Sprintf("^(A%03d|B)$", i))
	}
	queue, err := NewQueue(batches)
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(string(queue))

	taken := make([][]string, 4)
	var rigs sync.WaitGroup
	for i := range taken {
		rigs.Go(func() {
			for range batches {
				if pattern, err := queue.Take(); err != nil {
					t.Error(err)
				} else if pattern != "" {
					taken[i] = append(taken[i], pattern)
				}
			}
			if !slices.IsSorted(taken[i]) {
				t.Errorf("A rig got its batches out of order: %v", taken[i])
			}
		})
	}
	rigs.Wait()
	if diff := cmp.Diff(want, slices.Sorted(slices.Values(slices.Concat(taken...)))); diff != "" {
		t.Error(diff)
	}
}

func TestReportKeepsLinesWithTheirTestAndEndsWithTheFailures(t *testing.T) {
	var out strings.Builder
	report := NewReport(&out)
	a, b := report.Stream(), report.Stream()
	for _, write := range []struct {
		to   io.Writer
		text string
	}{
		{a, "=== RUN   TestA\n    a_test.go:1: one\n"},
		{b, "=== RUN   TestB\n--- PASS: TestB (12.00s)\n    --- PASS: TestB/x (3.50s)\nPASS\n"},
		{a, "    a_test.go:2: two\n--- FA"},
		{a, "IL: TestA (1.00s)\n"},
	} {
		fmt.Fprint(write.to, write.text)
	}
	a.Close()
	b.Close()
	report.Summarize()

	const want = `=== RUN   TestB
--- PASS: TestB (12.00s)
    --- PASS: TestB/x (3.50s)
=== RUN   TestA
    a_test.go:1: one
    a_test.go:2: two
--- FAIL: TestA (1.00s)
PASS
PASS    3.5s TestB/x
PASS   12.0s TestB
FAIL    1.0s TestA
Tests and subtests: 2 passed, 1 failed, 0 skipped
`
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Error(diff)
	}
}
