package rig

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"

	"golang.org/x/sync/errgroup"

	"revisionguard.dev/revision-guard/test/internal/suite"
)

// queueVariable names the queue from which a rig takes its tests. Without one it runs them all.
const queueVariable = "RIG_INNER_QUEUE"

// RunTests is Main for a package of tests. It shares them out among as many rigs as the variable
// RIGS says, and ends with a list of their results and times. use is given the rig before any test.
func RunTests(m *testing.M, options Options, use func(*Rig)) {
	flag.Parse()
	exit(enter(options, func(r *Rig) int {
		use(r)
		if queue := os.Getenv(queueVariable); queue != "" {
			return runQueued(m, suite.Queue(queue))
		}
		return m.Run()
	}, superviseTests))
}

func runQueued(m *testing.M, queue suite.Queue) (code int) {
	for {
		pattern, err := queue.Take()
		if err == nil && pattern == "" {
			return code
		}
		if err := cmp.Or(err, flag.Set("test.run", pattern)); err != nil {
			fmt.Fprintln(os.Stderr, "rig:", err)
			return 1
		}
		code = max(code, m.Run())
	}
}

func superviseTests(logRoot string) (int, error) {
	rigs, err := strconv.Atoi(cmp.Or(os.Getenv("RIGS"), "1"))
	if err != nil || rigs < 1 {
		return 0, fmt.Errorf("RIGS is %q: set it to a number from 1 up", os.Getenv("RIGS"))
	}
	var env []string
	if rigs > 1 {
		// go test runs a package's tests in its folder.
		batches, err := suite.Plan(os.DirFS("."), flag.Lookup("test.run").Value.String(), flag.Lookup("test.skip").Value.String())
		if err != nil {
			return 0, err
		}
		queue, err := suite.NewQueue(batches)
		if err != nil {
			return 0, err
		}
		defer os.RemoveAll(string(queue))
		rigs, env = min(rigs, len(batches)), []string{queueVariable + "=" + string(queue)}
	}

	report, codes := suite.NewReport(os.Stdout), make([]int, rigs)
	var running errgroup.Group
	for i := range rigs {
		running.Go(func() (err error) {
			output := report.Stream()
			defer output.Close()
			codes[i], err = supervise(logRoot, output, env...)
			return err
		})
	}
	err = running.Wait()
	report.Summarize()
	return slices.Max(codes), err
}
