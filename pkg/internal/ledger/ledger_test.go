package ledger

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

var start = time.Date(2026, 3, 2, 14, 0, 0, 0, time.UTC)

func at(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }

func seen(seconds int) Sighting { return Sighting{Now: at(seconds), Witnessed: true} }

func listed(seconds int) Sighting { return Sighting{Now: at(seconds), Witnessed: true, Listed: true} }

func pending(name string) *failure.Pod {
	return &failure.Pod{Name: name, UID: types.UID(name), Node: "n1", Created: start}
}

func dead(name string, cause guard.Cause, seconds int) *failure.Pod {
	pod := pending(name)
	pod.Finished, pod.Failures = true, []failure.Failure{{Cause: cause, Effect: failure.Ends, At: at(seconds), Node: "n1"}}
	return pod
}

func ready(name string, seconds int) *failure.Pod {
	pod := pending(name)
	pod.Ready, pod.WasReady, pod.ReadySince = true, true, at(seconds)
	return pod
}

func crashed(name string, exit int32, seconds int) *failure.Pod {
	pod := pending(name)
	pod.Failures = []failure.Failure{{
		Cause: failure.CrashLoop, Effect: failure.Restarts, At: at(seconds), Node: "n1", Container: "app", Exit: exit, RestartCount: exit - 1,
	}}
	return pod
}

func counts(l *Ledger, seconds int) map[guard.Cause]int32 {
	got := map[guard.Cause]int32{}
	for _, tally := range l.Summarize(at(seconds), config.Defaults()).Failures {
		got[tally.Cause] += tally.Count
	}
	return got
}

func TestWhatCounts(t *testing.T) {
	one := map[guard.Cause]int32{failure.OutOfCPU: 1}
	none := map[guard.Cause]int32{}
	for name, tc := range map[string]struct {
		// history follows the rejection of pod "a" at second 10.
		history func(*Ledger)
		now     int
		want    map[guard.Cause]int32
	}{
		"a pod seen twice counts once": {func(l *Ledger) { l.Observe(dead("a", failure.OutOfCPU, 10), seen(11)) }, 12, one},
		"pruning resets nothing":       {func(l *Ledger) { l.Remove("a", at(11)) }, 12, one},
		"a pod seen after its removal counts once": {func(l *Ledger) {
			l.Remove("a", at(11))
			l.Observe(dead("a", failure.OutOfCPU, 10), seen(12))
		}, 12, one},
		"a benign failure does not count":              {func(l *Ledger) { l.Observe(dead("b", failure.Disrupted, 11), seen(11)) }, 12, one},
		"a failure counts until the window's end":      {func(*Ledger) {}, 1809, one},
		"a failure leaves the window":                  {func(*Ledger) {}, 1810, none},
		"a failure is dated by when it happened":       {func(l *Ledger) { l.Observe(dead("b", failure.OutOfMemory, -3600), seen(11)) }, 12, one},
		"a fast node clock does not prolong one":       {func(l *Ledger) { l.Observe(dead("b", failure.OutOfMemory, 3600), seen(11)) }, 1811, none},
		"a pod that is not yet stable clears none":     {func(l *Ledger) { l.Observe(ready("b", 20), seen(20)) }, 49, one},
		"a stable pod clears what came before":         {func(l *Ledger) { l.Observe(ready("b", 20), seen(20)) }, 50, none},
		"a pod that was Ready before clears none":      {func(l *Ledger) { l.Observe(ready("b", -100), listed(20)) }, 100, one},
		"a slow node clock makes no pod stable sooner": {func(l *Ledger) { l.Observe(ready("b", 20), seen(45)) }, 74, one},
		"a pod that soon stops being Ready clears none": {func(l *Ledger) {
			l.Observe(ready("b", 20), seen(20))
			l.Observe(pending("b"), seen(49))
		}, 100, one},
		"a quick restart begins the wait again": {func(l *Ledger) {
			l.Observe(ready("b", 20), seen(20))
			l.Observe(ready("b", 40), seen(40))
		}, 69, one},
		"a stable pod that fails later has still cleared": {func(l *Ledger) {
			l.Observe(ready("b", 20), seen(20))
			l.Observe(dead("b", failure.PodFailed, 60), seen(60))
		}, 100, map[guard.Cause]int32{failure.PodFailed: 1}},
		"a Ready pod that is scaled away clears": {func(l *Ledger) {
			l.Observe(ready("b", 20), seen(20))
			l.Remove("b", at(25))
		}, 50, none},
		"clearing covers a failure that is seen late": {func(l *Ledger) {
			l.Clear(at(30))
			l.Observe(dead("b", failure.OutOfCPU, 20), listed(60))
		}, 60, none},
		"exits that were missed are filled in, and none twice": {func(l *Ledger) {
			for _, exit := range []int32{1, 1, 4, 2, 4} {
				l.Observe(crashed("b", exit, 20), seen(20))
			}
		}, 21, map[guard.Cause]int32{failure.OutOfCPU: 1, failure.CrashLoop: 4}},
		"the exit with which a pod ends is not a crash": {func(l *Ledger) {
			l.Observe(crashed("b", 1, 20), seen(20))
			l.Observe(dead("b", failure.Disrupted, 21), seen(21))
		}, 22, one},
		"only the last exit of a pod that has long served counts": {func(l *Ledger) {
			pod := crashed("b", 200, 20)
			pod.WasReady = true
			l.Observe(pod, Sighting{Now: at(21)})
		}, 21, map[guard.Cause]int32{failure.OutOfCPU: 1, failure.CrashLoop: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			var l Ledger
			l.Observe(dead("a", failure.OutOfCPU, 10), seen(10))
			tc.history(&l)
			if diff := cmp.Diff(tc.want, counts(&l, tc.now)); diff != "" {
				t.Errorf("counts (-want +got):\n%s", diff)
			}
		})
	}
}

func TestSummaryHasWhatTheLimitsNeed(t *testing.T) {
	var l Ledger
	l.Observe(dead("listed", failure.OutOfCPU, 5), Sighting{Now: at(6)})
	if sum := l.Summarize(at(6), config.Defaults()); !sum.EndWitnessed.IsZero() {
		t.Error("a pod from the first list was taken as witnessed")
	}
	l.Observe(dead("evicted", failure.NodePressureEvicted, 100), seen(100))
	l.Observe(crashed("crashing", 3, 101), seen(101))
	l.Observe(ready("new", 102), seen(102))

	got := l.Summarize(at(103), config.Defaults())
	got.Failures, got.Unstored, got.Live, got.Blamed = nil, nil, nil, nil
	want := Summary{
		Ends: Count{Permanent: 1, Recent: 1}, RunningAtFirst: unknownCount, EndWitnessed: at(100), Dead: 2, Changes: at(132),
		Crashes: []Crash{{Restarts: 2, Witnessed: at(101)}}, VagueSince: at(101),
	}
	if diff := cmp.Diff(want, got, cmpopts.IgnoreUnexported(Summary{})); diff != "" {
		t.Errorf("summary (-want +got):\n%s", diff)
	}
}

func TestABlockedPodIsShownOnlyWhileItIsBlocked(t *testing.T) {
	var l Ledger
	pod := pending("a")
	pod.Failures = []failure.Failure{{Cause: failure.ImagePullFailed, Effect: failure.Blocks, At: at(1)}}
	if first, again := l.Observe(pod, seen(1)), l.Observe(pod, seen(2)); len(first) != 1 || len(again) != 0 {
		t.Errorf("news = %v, then %v; want it once", first, again)
	}
	if sum := l.Summarize(at(4000), config.Defaults()); len(sum.Blocked) != 1 || len(sum.Failures) != 0 {
		t.Errorf("blocked = %v, failures = %v", sum.Blocked, sum.Failures)
	}
	l.Observe(pending("a"), seen(4001))
	if sum := l.Summarize(at(4001), config.Defaults()); len(sum.Blocked) != 0 {
		t.Errorf("still blocked: %v", sum.Blocked)
	}
}

func TestAnAnswerMovesOnlyTheFailureInQuestion(t *testing.T) {
	var l Ledger
	l.Observe(crashed("a", 1, 1), seen(1))
	l.Observe(crashed("a", 2, 2), seen(2))
	l.Observe(dead("b", failure.OutOfCPU, 2), seen(2))
	questions := l.VagueFailures()
	if len(questions) != 2 {
		t.Fatalf("questions = %v, want one for each exit, and once", questions)
	}
	precise := questions[1].Failure
	precise.Cause = failure.ProbeFailed
	l.Resolve(questions[1], precise)
	if diff := cmp.Diff(map[guard.Cause]int32{failure.CrashLoop: 1, failure.ProbeFailed: 1, failure.OutOfCPU: 1}, counts(&l, 3)); diff != "" {
		t.Errorf("counts (-want +got):\n%s", diff)
	}
}

func TestALedgerLetsGoOfThePast(t *testing.T) {
	var l Ledger
	for i := range 100 {
		name := fmt.Sprint(i)
		l.Observe(ready(name, i), seen(i))
		l.Observe(dead(name, failure.NodePressureEvicted, i), seen(i))
		l.Remove(types.UID(name), at(i))
	}
	if unstored := l.Summarize(at(3600), config.Defaults()).Unstored; len(unstored) != 1 || unstored[0].Count != 100 {
		t.Errorf("it has %v for the history", unstored)
	}
	l.StoredUntil = at(3600)
	l.Summarize(at(3601), config.Defaults())
	if kept := len(l.series) + len(l.unsettled) + len(l.removed) + len(l.live) + len(l.dead); kept != 0 {
		t.Errorf("it keeps %d things", kept)
	}
}

func TestExitsThatAHistoryMayHaveAreNotOfferedAgain(t *testing.T) {
	for storedUntil, want := range map[int]int32{-1: 5, 30: 1} {
		l := Ledger{StoredUntil: at(storedUntil)}
		l.Observe(crashed("a", 5, 40), Sighting{Now: at(50)})
		if got := l.Summarize(at(50), config.Defaults()).Unstored[0].Count; got != want {
			t.Errorf("stored until second %d: it offers %d exits, want %d", storedUntil, got, want)
		}
	}
}

func TestALedgerIsBounded(t *testing.T) {
	var l Ledger
	for i := range 2 * maxEntries {
		l.Observe(dead(fmt.Sprint(i), failure.OutOfCPU, 1), seen(1))
	}
	if got := counts(&l, 2)[failure.OutOfCPU]; got != maxEntries*3/4 {
		t.Errorf("it counts %d", got)
	}
}

func TestEachFailureCountsOnceInAnyOrder(t *testing.T) {
	causes := []guard.Cause{failure.OutOfCPU, failure.NodePressureEvicted, failure.Disrupted, failure.PodFailed}
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		want := map[guard.Cause]int32{}
		var sightings []*failure.Pod
		for i := range 1 + random.IntN(30) {
			name := fmt.Sprint(i)
			sightings = append(sightings, pending(name))
			if random.IntN(3) == 0 {
				for exit := range 1 + random.Int32N(5) {
					sightings = append(sightings, crashed(name, exit+1, random.IntN(100)))
					want[failure.CrashLoop]++
				}
				continue
			}
			cause := causes[random.IntN(len(causes))]
			sightings = append(sightings, dead(name, cause, random.IntN(100)))
			if cause != failure.Disrupted {
				want[cause]++
			}
		}
		sightings = slices.Repeat(sightings, 3)
		random.Shuffle(len(sightings), func(i, j int) { sightings[i], sightings[j] = sightings[j], sightings[i] })

		var l Ledger
		for _, pod := range sightings {
			l.Observe(pod, Sighting{Now: at(100), Witnessed: random.IntN(2) == 0})
			if pod.Finished && random.IntN(2) == 0 {
				l.Remove(pod.UID, at(100))
			}
			if random.IntN(5) == 0 {
				l.Summarize(at(100), config.Defaults())
			}
		}
		if diff := cmp.Diff(want, counts(&l, 100)); diff != "" {
			t.Fatalf("seed %d: counts (-want +got):\n%s", seed, diff)
		}
	}
}

func TestTheWorkloadsFailuresCountOnceAReplacementHasEnded(t *testing.T) {
	var l Ledger
	names := []string{"a", "b", "c"}
	for _, name := range names {
		l.Observe(&failure.Pod{Name: name, UID: types.UID(name), Created: at(0), Admitted: true}, seen(0))
	}
	l.Observe(&failure.Pod{Name: "pending", UID: "pending", Created: at(0)}, seen(0))
	for i, name := range names {
		l.Observe(dead(name, failure.EphemeralStorageExceeded, 10+i), seen(10+i))
	}
	if sum := l.Summarize(at(13), config.Defaults()); sum.Ends.Permanent != 0 || sum.Ends.Recent != 0 || sum.RunningAtFirst != 3 {
		t.Errorf("with no replacement ended, the summary is %+v", sum)
	}
	l.Observe(dead("replacement", failure.EphemeralStorageExceeded, 20), seen(20))
	if sum := l.Summarize(at(21), config.Defaults()); sum.Ends.Permanent != 4 || sum.Ends.Recent != 4 {
		t.Errorf("with one ended, the summary is %+v", sum)
	}
}

func TestAnExitBeforeADeletionIsNoPartOfIt(t *testing.T) {
	var l Ledger
	l.Observe(crashed("a", 3, 10), seen(10))
	leaving, ended := pending("a"), dead("a", failure.Disrupted, 12)
	leaving.Deleting, ended.Deleting = true, true
	l.Observe(leaving, seen(11))
	l.Observe(ended, seen(12))
	if got := counts(&l, 13); got[failure.CrashLoop] != 3 {
		t.Errorf("Got %v, want all 3 exits", got)
	}
}
