package main

import (
	"fmt"
	"regexp"
	"strconv"
	"time"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

const (
	churned, wave = 1000, 100
	profilingPort = 8008
)

func (b *bench) churn(t rig.T) []row {
	s := b.still(t)
	s.SetConfigMap("config-observability", map[string]string{"runtime-profiling": "enabled"})
	defer s.SetConfigMap("config-observability", map[string]string{"runtime-profiling": "disabled"})
	s.Guard(0).Restart()

	before := liveHeap(s)
	b.comeFailAndGo(s, 0, 1)
	var after [2]byteCount
	for round := range after {
		for first := round * churned / 2; first < (round+1)*churned/2; first += wave {
			b.comeFailAndGo(s, 1+first, wave)
		}
		after[round] = liveHeap(s)
		t.Logf("  live heap: %v at first, %v after %d revisions", before, after[round], (round+1)*churned/2)
	}
	return []row{{costs, "Live heap after 0, 500 and 1,000 revisions have failed and gone", fmt.Sprintf("%v, %v, %v", before, after[0], after[1]), ""}}
}

// comeFailAndGo makes a wave of new revisions fail, and removes them while half still wait for their stop.
func (b *bench) comeFailAndGo(s *rig.SerialScenario, first, count int) {
	objects, fail := b.failing(s, first, count)
	s.Plant(objects...)
	awaitRevisions(s, count)
	pods, enough := fail(), stoppedRevisions(s)+(count+1)/2
	s.Plant(pods...)
	s.Eventually("the guard has stopped half of the wave", func() bool { return stoppedRevisions(s) >= enough })
	s.Uproot(objects...)
	s.Uproot(pods...)
	awaitRevisions(s, 0)
	removeHealths(s)
}

var heapAlloc = regexp.MustCompile(`(?m)^# HeapAlloc = (\d+)$`)

func liveHeap(s *rig.SerialScenario) byteCount {
	time.Sleep(afterStart)
	var match []string
	// A sync.Pool outlives one collection.
	for range 3 {
		s.Eventually("the guard serves its heap profile", func() bool {
			_, profile := s.Guard(0).Probe(profilingPort, "/debug/pprof/heap?gc=1&debug=1")
			match = heapAlloc.FindStringSubmatch(profile)
			return match != nil
		})
	}
	bytes, err := strconv.ParseInt(match[1], 10, 64)
	s.Must(err)
	return byteCount(bytes)
}
