package suite

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"sync"
)

// Report joins the output of go test -v from several rigs, and keeps each test's result.
type Report struct {
	mu      sync.Mutex
	out     io.Writer
	results []result
}

type result struct {
	verdict, test string
	seconds       float64
}

// NewReport returns a Report that prints to out.
func NewReport(out io.Writer) *Report {
	return &Report{out: out}
}

// Stream returns a writer for one rig. It holds a test's indented lines back until they are
// complete, so that they stay under the line that names the test.
func (r *Report) Stream() io.WriteCloser {
	return &stream{report: r}
}

var resultLine = regexp.MustCompile(`(?m)^ *--- (PASS|SKIP|FAIL): (\S+) \((\d+\.\d+)s\)$`)

func (r *Report) add(text []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, match := range resultLine.FindAllStringSubmatch(string(text), -1) {
		seconds, err := strconv.ParseFloat(match[3], 64)
		if err != nil {
			return err
		}
		r.results = append(r.results, result{match[1], match[2], seconds})
	}
	_, err := r.out.Write(text)
	return err
}

// Summarize lists every result. The slowest and then the failures come last, where a log is read first.
func (r *Report) Summarize() {
	r.mu.Lock()
	defer r.mu.Unlock()
	order := []string{"SKIP", "PASS", "FAIL"}
	slices.SortStableFunc(r.results, func(a, b result) int {
		return cmp.Or(slices.Index(order, a.verdict)-slices.Index(order, b.verdict), cmp.Compare(a.seconds, b.seconds))
	})
	counts := map[string]int{}
	for _, result := range r.results {
		counts[result.verdict]++
		fmt.Fprintf(r.out, "%s %6.1fs %s\n", result.verdict, result.seconds, result.test)
	}
	fmt.Fprintf(r.out, "Tests and subtests: %d passed, %d failed, %d skipped\n", counts["PASS"], counts["FAIL"], counts["SKIP"])
}

type stream struct {
	report *Report
	held   []byte
}

// Write passes on all that comes before the last line that is not indented.
func (s *stream) Write(text []byte) (int, error) {
	s.held = append(s.held, text...)
	var complete, offset int
	for line := range bytes.Lines(s.held) {
		if line[0] != ' ' {
			complete = offset
		}
		offset += len(line)
	}
	err := s.report.add(s.held[:complete])
	s.held = s.held[complete:]
	return len(text), err
}

// Close passes on the rest.
func (s *stream) Close() error {
	return s.report.add(s.held)
}
