package ledger

import (
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// rejected plays a pod that is made at one second, and rejected by a node at another.
func rejected(l *Ledger, node string, made, failed int) {
	name := fmt.Sprint(node, "-", len(l.dead))
	l.Observe(pending(name), seen(made))
	pod := dead(name, failure.OutOfCPU, failed)
	pod.Failures[0].Node = node
	l.Observe(pod, seen(failed))
}

func admit(l *Ledger, name string, s Sighting) {
	pod := pending(name)
	pod.Admitted = true
	l.Observe(pod, s)
}

func TestBlameAndForgiveness(t *testing.T) {
	for name, tc := range map[string]struct {
		// history follows a rejection by n1 at second 10.
		history       func(*Ledger)
		now           int
		ends, repeats int
		blamed        string
	}{
		"a rejection blames its node":                {func(*Ledger) {}, 129, 1, 0, "n1"},
		"for two minutes":                            {func(*Ledger) {}, 130, 1, 0, ""},
		"from its last failure there":                {func(l *Ledger) { rejected(l, "n1", 99, 100) }, 219, 2, 0, "n1"},
		"a pod made before the blame is a repeat":    {func(l *Ledger) { rejected(l, "n1", 9, 11) }, 12, 2, 1, "n1"},
		"but not on another node":                    {func(l *Ledger) { rejected(l, "n2", 9, 11) }, 12, 2, 0, "n1n2"},
		"the workload's fault blames no node":        {func(l *Ledger) { l.Observe(dead("b", failure.EphemeralStorageExceeded, 200), seen(200)) }, 201, 2, 0, ""},
		"an admitted pod forgives a rejection":       {func(l *Ledger) { admit(l, "b", seen(11)) }, 12, 0, 0, "n1"},
		"only one, however often it is seen":         {func(l *Ledger) { rejected(l, "n1", 11, 11); admit(l, "b", seen(12)); admit(l, "b", seen(13)) }, 14, 1, 0, "n1"},
		"and none that is yet to come":               {func(l *Ledger) { admit(l, "b", seen(11)); admit(l, "c", seen(11)); rejected(l, "n1", 12, 12) }, 13, 1, 0, "n1"},
		"a repeat is forgiven last":                  {func(l *Ledger) { rejected(l, "n1", 9, 11); admit(l, "b", seen(12)) }, 13, 1, 1, "n1"},
		"a pod from the first list forgives nothing": {func(l *Ledger) { admit(l, "b", Sighting{Now: at(11)}) }, 12, 1, 0, "n1"},
		"a clean slate leaves the blame":             {func(l *Ledger) { l.Clear(at(11)) }, 12, 0, 0, "n1"},
		"a pod that is rejected after its admission is not forgiven": {func(l *Ledger) {
			admit(l, "b", seen(11))
			l.Observe(dead("b", failure.OutOfCPU, 12), seen(12))
			admit(l, "c", seen(13))
		}, 14, 1, 0, "n1"},
		"a stored failure blames its node": {func(l *Ledger) {
			l.BlameStored([]guard.Tally{{Cause: failure.OutOfCPU, Node: "n2", First: at(5), Last: at(5)}})
		}, 12, 1, 0, "n1n2"},
		"a pod counts as made when its gate opens": {func(l *Ledger) {
			l.Observe(pending("b"), seen(5))
			l.Opened("b", at(11))
			l.Observe(dead("b", failure.OutOfCPU, 12), seen(12))
		}, 13, 2, 0, "n1"},
	} {
		var l Ledger
		rejected(&l, "n1", 9, 10)
		tc.history(&l)
		sum, blamed := l.Summarize(at(tc.now), config.Defaults()), ""
		for _, tally := range sum.Blamed {
			blamed += tally.Node
		}
		if sum.Ends.Permanent != tc.ends || sum.Repeats.Permanent != tc.repeats || blamed != tc.blamed {
			t.Errorf("%s: %+v count, %+v are repeats, and %q is blamed", name, sum.Ends, sum.Repeats, blamed)
		}
	}
}

func TestOnlyTheLatestSixteenNodesAreBlamed(t *testing.T) {
	var l Ledger
	for i := 10; i < 40; i++ {
		rejected(&l, fmt.Sprint("n", i), i, i)
	}
	if blamed := l.Summarize(at(40), config.Defaults()).Blamed; len(blamed) != 16 || blamed[0].Node != "n24" {
		t.Errorf("blamed are %v", blamed)
	}
}

func TestAPodThatSteeringLeftWithNoNodeIsNoFailure(t *testing.T) {
	for avoids, steered := range map[string]bool{"n1": true, "a node that its owner rules out": false} {
		var l Ledger
		rejected(&l, "n1", 9, 10)
		news := l.Observe(&failure.Pod{
			UID: "b", Placement: &failure.Placement{Avoids: []string{avoids}},
			Failures: []failure.Failure{{Cause: failure.Unschedulable, Effect: failure.Blocks, At: at(11)}},
		}, seen(11))
		sum := l.Summarize(at(12), config.Defaults())
		if sum.Live[0].Steered != steered || sum.Missteered.IsZero() == steered || (len(news)+len(sum.Blocked) == 0) != steered {
			t.Errorf("avoiding %s, the news is %v and the summary %+v", avoids, news, sum)
		}
	}
}

func TestAPodThatAStopRemovedIsNotStable(t *testing.T) {
	l := Ledger{Stopped: true}
	l.Observe(ready("a", 20), seen(20))
	l.Remove("a", at(25))
	if stable := l.Summarize(at(100), config.Defaults()).Stable; !stable.IsZero() {
		t.Errorf("it is stable since %v", stable)
	}
}

func TestPodsThatServeTogetherCountOnce(t *testing.T) {
	var l Ledger
	for name, spell := range map[string][2]int{"before": {-5, 50}, "a": {10, 16}, "b": {12, 18}, "c": {30, 33}} {
		l.Observe(ready(name, spell[0]), seen(spell[0]))
		l.Remove(types.UID(name), at(spell[1]))
	}
	l.Observe(ready("live", 58), seen(58))
	if got := l.Summarize(at(60), config.Defaults()).ServedSince(at(0), at(60)); got != 13*time.Second {
		t.Errorf("they have served for %v", got)
	}
}

func TestAHoldBlamesANodeOnlyOfWhatAnotherMayNotDo(t *testing.T) {
	for cause, want := range map[guard.Cause]int{
		failure.PodFailed: 1, failure.PodSpecRejected: 1, failure.EphemeralStorageExceeded: 0, failure.CrashLoop: 0,
	} {
		var l Ledger
		l.BlameUnexplained([]guard.Tally{{Cause: cause, Node: "n1", Count: 3, First: at(0), Last: at(1)}})
		if blamed := l.Summarize(at(2), config.Defaults()).Blamed; len(blamed) != want {
			t.Errorf("%s blames %v", cause, blamed)
		}
	}
}
