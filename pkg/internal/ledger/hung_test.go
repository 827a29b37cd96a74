package ledger

import (
	"testing"

	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

func unready(name string) *failure.Pod {
	pod := ready(name, 0)
	pod.Ready = false
	return pod
}

func TestARevisionHasHungOnceNoPodHasBeenReadyForAWhile(t *testing.T) {
	var l Ledger
	l.Observe(ready("a", 0), seen(0))
	l.Observe(ready("b", 0), seen(0))
	l.Observe(unready("a"), seen(100))
	mustShow(t, &l, 200, "")

	l.Observe(unready("b"), seen(200))
	if sum := mustShow(t, &l, 229, ""); !sum.Changes.Equal(at(230)) {
		t.Errorf("It is looked at again at %v", sum.Changes)
	}
	mustShow(t, &l, 230, "ReadinessLost ")

	l.NodeReady = func(string) bool { return false }
	mustShow(t, &l, 231, "")
}

func TestOnlyAnExitSinceAPodTurnedReadyExplainsItsHang(t *testing.T) {
	var l Ledger
	l.Observe(crashed("a", 1, 0), seen(0))
	l.Observe(ready("a", 10), seen(10))
	l.Observe(unready("a"), seen(20))
	if blocked := l.Summarize(at(50), config.Defaults()).Blocked; len(blocked) != 1 || blocked[0].Cause != failure.ReadinessLost {
		t.Errorf("After an earlier exit, it has %+v", blocked)
	}

	l.Observe(crashed("a", 2, 60), seen(60))
	if blocked := l.Summarize(at(100), config.Defaults()).Blocked; len(blocked) > 0 {
		t.Errorf("After a later exit, it has %+v", blocked)
	}
}

func TestAnAbandonedPodCountsOnceAndBlamesItsNode(t *testing.T) {
	var l Ledger
	pod := startingAt(failure.Prepared)
	pod.Node, pod.Failures = "bad", []failure.Failure{{Cause: failure.ImagePullFailed, Variant: "DiskFull", Effect: failure.Blocks, Node: "bad"}}
	l.Observe(pod, seen(0))
	l.Abandon(pod.UID, at(60))
	l.Abandon(pod.UID, at(61))
	if sum := l.Summarize(at(62), config.Defaults()); sum.Ends.Recent != 1 || len(sum.Blamed) != 1 || len(sum.Live)+len(sum.Blocked) > 0 {
		t.Errorf("The summary is %+v", sum)
	}
}

func TestAnAbandonedPodThatIsNotDeletedComesBack(t *testing.T) {
	var l Ledger
	pod := startingAt(failure.Prepared)
	pod.Node, pod.Failures = "bad", []failure.Failure{{Cause: failure.ImagePullFailed, Variant: "DiskFull", Effect: failure.Blocks, Node: "bad"}}
	l.Observe(pod, seen(0))
	l.Abandon(pod.UID, at(60))
	if sum := l.Summarize(at(61), config.Defaults()); !sum.Changes.Equal(at(65)) {
		t.Errorf("It is looked at again at %v", sum.Changes)
	}
	if sum := l.Summarize(at(65), config.Defaults()); len(sum.Live) != 1 || len(sum.Blocked) != 1 || sum.Stopping > 0 {
		t.Errorf("The summary is %+v", sum)
	}
	l.Abandon(pod.UID, at(65))
	if sum := l.Summarize(at(66), config.Defaults()); sum.Ends.Recent != 1 || len(sum.Live) > 0 {
		t.Errorf("After the second attempt, the summary is %+v", sum)
	}
}
