package main

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

const (
	churned, wave = 1000, 100
	// heapTolerance allows for what is made on first use: codecs, metric series, grown maps.
	heapTolerance = mebibyte
	profilingPort = 8008
)

func (b *bench) churn(t rig.T) []row {
	s := b.still(t)
	s.SetConfigMap("config-observability", map[string]string{"runtime-profiling": "enabled"})
	defer s.SetConfigMap("config-observability", map[string]string{"runtime-profiling": "disabled"})
	s.Guard(0).Restart()

	before := liveHeap(s)
	b.comeFailAndGo(s, 0, 1)
	warm := liveHeap(s)
	var after [2]byteCount
	for round := range after {
		for first := round * churned; first < (round+1)*churned; first += wave {
			b.comeFailAndGo(s, 1+first, wave)
		}
		after[round] = liveHeap(s)
		t.Logf("  live heap: %v at first, %v after %d revisions", before, after[round], (round+1)*churned)
	}
	return []row{{
		measure: "Live heap after 1,000 revisions have come, failed and gone",
		target:  fmt.Sprint("as before, taken as within ", heapTolerance),
		guard:   fmt.Sprintf("%v before, %v after one, %v after 1,000, %v after 2,000", before, warm, after[0], after[1]),
		result:  metIf(max(after[0], after[1]) <= before+heapTolerance),
	}}
}

// comeFailAndGo makes a wave of new revisions fail, waits until each is marked so, and removes them.
func (b *bench) comeFailAndGo(s *rig.SerialScenario, first, count int) {
	var objects, pods []rig.Object
	for i := range count {
		v := b.originals.starting.clone(s, fmt.Sprintf("app-%04d", first+i))
		objects = append(objects, v.objects()...)
		pods = append(pods, copies(v.deadAt(time.Now()), 0, maxFailures+1)...)
	}
	s.Plant(objects...)
	awaitRevisions(s, count)
	s.Plant(pods...)
	s.Eventually("the guard has stopped the wave", func() bool {
		// That is the last write of a stop.
		inactive := map[string]bool{}
		for _, c := range s.GuardWrites() {
			if c.Resource == "podautoscalers/status" && c.Status == http.StatusOK {
				inactive[c.Name] = true
			}
		}
		return len(inactive) == first+count
	})
	s.Uproot(objects...)
	s.Uproot(pods...)
	awaitRevisions(s, 0)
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
