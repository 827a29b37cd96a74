package main

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

// afterStart is how long the guard goes on before its peak is read.
const afterStart = 2 * time.Second

// startUp is what a new process takes to list a fleet and decide on each revision.
type startUp struct {
	wall, processor time.Duration
	peak            byteCount
	ready           time.Time
}

// highestPeak is that of three starts with no revisions.
func highestPeak(t rig.T, s *rig.SerialScenario) (peak byteCount) {
	for range 3 {
		peak = max(peak, startGuard(t, s, 0).peak)
		s.Guard(0).Stop()
	}
	return peak
}

// startGuard leaves it running.
func startGuard(t rig.T, s *rig.SerialScenario, revisions int) (start startUp) {
	awaitPlanted(s)
	g := s.Guard(0)
	began := time.Now()
	g.Restart()
	start.ready = time.Now()
	awaitRevisions(s, revisions)
	start.wall = time.Since(began)

	var err error
	start.processor, err = processorTime(g.PID())
	s.Must(err)
	time.Sleep(afterStart)
	start.peak, err = peakResident(g.PID())
	s.Must(err)
	t.Logf("  %d revisions: %v after %s, with %s of processor time", revisions, start.peak, seconds(start.wall), seconds(start.processor))
	return start
}

// awaitPlanted returns when the API server's cache of pods has caught up with etcd.
func awaitPlanted(s *rig.SerialScenario) {
	s.Eventually("the API server has read the planted pods", func() bool {
		_, err := s.Kube.CoreV1().Pods(s.Namespace).List(context.Background(), metav1.ListOptions{LabelSelector: "no-such-label"})
		return err == nil
	})
}

var revisionsGauge = regexp.MustCompile(`(?m)^kn_revision_guard_revisions\{.*\} (\d+)$`)

// awaitRevisions waits until the guard has decided on exactly so many revisions.
func awaitRevisions(s *rig.SerialScenario, want int) {
	s.Within(2*rig.Patience, fmt.Sprintf("the guard's metrics show %d revisions", want), func() bool {
		states := revisionsGauge.FindAllStringSubmatch(s.GuardMetrics(), -1)
		return len(states) > 0 && want == sum(each(states, func(match []string) int {
			count, err := strconv.Atoi(match[1])
			s.Must(err)
			return count
		}))
	})
}
