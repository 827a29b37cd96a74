package main

import (
	"context"
	"fmt"
	"regexp"
	"strconv"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

// reconcilerTests is the test binary of pkg/reconciler/revision, which make bench builds.
const reconcilerTests = "reconciler.test"

var benchmarkLine = regexp.MustCompile(`(?m)^BenchmarkOneMoreFailure/dead=(\d+)\S*\s+\d+\s+([\d.]+) ns/op`)

func (b *bench) oneMoreFailure(t rig.T) []row {
	s := b.scenario(t)
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()

	microseconds := map[string][]float64{}
	// With -test.count, all runs of one size would come first, and meet other noise than the rest.
	for range 5 {
		out, err := s.Command(ctx, reconcilerTests, "-test.run=^$", "-test.bench=^BenchmarkOneMoreFailure$", "-test.benchtime=500ms").CombinedOutput()
		if err != nil {
			t.Fatalf("%s (make bench builds it): %v\n%s", reconcilerTests, err, out)
		}
		for _, match := range benchmarkLine.FindAllStringSubmatch(string(out), -1) {
			nanoseconds, err := strconv.ParseFloat(match[2], 64)
			s.Must(err)
			microseconds[match[1]] = append(microseconds[match[1]], nanoseconds/1000)
		}
	}
	if microseconds["10"] == nil || microseconds["10000"] == nil {
		t.Fatalf("BenchmarkOneMoreFailure gave no time for 10 or for 10,000 dead pods: %v", microseconds)
	}
	few, many := median(microseconds["10"]), median(microseconds["10000"])
	return []row{{costs, "Counting a failure beside 10 and 10,000 dead pods", fmt.Sprintf("%.0f and %.0f µs", few, many), ""}}
}
