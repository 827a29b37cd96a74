package main

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

const (
	fleetRevisions, podsEach, deadEach = 2000, 10, 9
	memoryTarget                       = 150 * mebibyte
	// afterStart is how long the guard goes on before its peak is read.
	afterStart = 2 * time.Second
)

// startUp is what a new process takes to list a fleet and decide on each revision.
type startUp struct {
	wall, processor time.Duration
	peak            byteCount
	ready           time.Time
}

func (b *bench) memory(t rig.T) []row {
	s := b.still(t)
	var fleet []*service
	growTo := func(revisions int) {
		for len(fleet) < revisions {
			v := b.originals.serving.clone(s, fmt.Sprintf("app-%04d", len(fleet)))
			s.Plant(append(v.objects(), copies(v.Live, 0, podsEach)...)...)
			fleet = append(fleet, v)
		}
	}
	growTo(fleetRevisions / 10)
	small := typicalStart(t, s, len(fleet))
	growTo(fleetRevisions)
	large := typicalStart(t, s, len(fleet))
	others := requestsSince(t, s, large.ready)
	plain := plainPeak(s, len(fleet)*podsEach)

	for _, v := range fleet {
		// These replace live pods of the same names.
		s.Plant(copies(v.Dead, 0, deadEach)...)
	}
	// The guard comes second, since it prunes.
	plainDead := plainPeak(s, len(fleet)*podsEach)
	dead := startGuard(t, s, len(fleet))
	pod, err := json.Marshal(fleet[0].Live)
	s.Must(err)

	wall, processor := large.wall.Seconds()/small.wall.Seconds(), large.processor.Seconds()/small.processor.Seconds()
	return []row{
		peakRow(fmt.Sprintf("Peak resident memory with 2,000 revisions and 20,000 pods of %.0f KB", float64(len(pod))/1000), large.peak, plain),
		peakRow("The same with 18,000 of the pods dead", dead.peak, plainDead),
		{
			measure: "API requests for those 2,000 healthy revisions, after start-up", target: "none but watches and the lease",
			guard: fmt.Sprint(others, " others"), result: metIf(others == 0),
		},
		{
			measure: "Start-up time at 20,000 pods, against 2,000", target: "10 times",
			guard: fmt.Sprintf("%.1f times (%s against %s); processor time %.1f times (%s against %s)",
				wall, seconds(large.wall), seconds(small.wall), processor, seconds(large.processor), seconds(small.processor)),
			result: metIf(wall <= 10 && processor <= 10),
		},
		{
			measure: "Peak resident memory at 20,000 pods, against 2,000", target: "10 times",
			guard:  fmt.Sprintf("%.1f times (%v against %v)", float64(large.peak)/float64(small.peak), large.peak, small.peak),
			result: metIf(large.peak <= 10*small.peak),
		},
	}
}

func peakRow(measure string, guard, plain byteCount) row {
	return row{
		measure: measure,
		target:  fmt.Sprint(memoryTarget, ", and 25% of plain informers"),
		guard:   fmt.Sprintf("%v, %.0f%%", guard, 100*float64(guard)/float64(plain)),
		stock:   fmt.Sprint("plain informers: ", plain),
		result:  metIf(guard <= memoryTarget && 4*guard <= plain),
	}
}

// typicalStart has the median times and the highest peak of three starts.
func typicalStart(t rig.T, s *rig.SerialScenario, revisions int) startUp {
	starts := make([]startUp, 3)
	for i := range starts {
		starts[i] = startGuard(t, s, revisions)
	}
	return startUp{
		wall:      median(each(starts, func(u startUp) time.Duration { return u.wall })),
		processor: median(each(starts, func(u startUp) time.Duration { return u.processor })),
		peak:      slices.Max(each(starts, func(u startUp) byteCount { return u.peak })),
		ready:     starts[len(starts)-1].ready,
	}
}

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
	g.Stop()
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
