package ledger

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

func startingAt(step failure.Step) *failure.Pod {
	pod := pending("a")
	pod.Admitted, pod.Start = true, &failure.Start{Step: step, Since: start, Container: "queue-proxy"}
	return pod
}

func said(reason, message string, seconds int) []corev1.Event {
	return []corev1.Event{{Reason: reason, Message: message, LastTimestamp: metav1.NewTime(at(seconds))}}
}

func mustShow(t *testing.T, l *Ledger, seconds int, want string) Summary {
	t.Helper()
	sum := l.Summarize(at(seconds), config.Defaults())
	var got []string
	for _, tally := range sum.Blocked {
		got = append(got, string(tally.Cause)+" "+tally.Variant)
	}
	if strings.Join(got, ", ") != want || len(sum.Failures) > 0 {
		t.Errorf("At %ds: blocked %q and counted %v, want only %q", seconds, got, sum.Failures, want)
	}
	return sum
}

func TestAStuckPodIsShownUntilItMovesOn(t *testing.T) {
	const missing = "VolumeUnavailable SourceMissing"
	var l Ledger
	l.Observe(startingAt(failure.Preparing), seen(0))
	if sum := mustShow(t, &l, 29, ""); !sum.NextLook.Equal(at(30)) || len(l.OverduePods(at(29), 5)) > 0 || len(l.OverduePods(at(30), 5)) != 1 {
		t.Errorf("The first look is at %v", sum.NextLook)
	}
	events := said("FailedMount", `secret "a" not found`, 20)
	if first, again := l.Examine("a", events, at(30)), l.Examine("a", events, at(60)); len(first) != 1 || len(again) != 0 {
		t.Errorf("The news are %v, then %v", first, again)
	}
	l.Observe(startingAt(failure.Preparing), seen(61))
	if sum := mustShow(t, &l, 61, missing); !sum.NextLook.Equal(at(120)) {
		t.Errorf("The third look is at %v", sum.NextLook)
	}
	l.Examine("a", nil, at(4000))
	mustShow(t, &l, 4000, missing)

	l.Observe(startingAt(failure.Prepared), seen(4001))
	if sum := mustShow(t, &l, 4001, ""); !sum.NextLook.IsZero() || l.live["a"].finding != nil {
		t.Errorf("A pod with its sandbox is looked at again at %v, or has a finding", sum.NextLook)
	}
}

func TestASlowPullIsLookedAtOnce(t *testing.T) {
	var l Ledger
	l.Observe(startingAt(failure.Preparing), seen(0))
	l.Examine("a", said("Pulling", "", 2), at(30))
	if sum := mustShow(t, &l, 900, ""); !sum.NextLook.IsZero() {
		t.Errorf("It is looked at again at %v", sum.NextLook)
	}
	if l.Remove("a", at(901)); len(l.live) > 0 {
		t.Error("Its finding outlives it")
	}
}

func TestNeverReadyGoesByTheProgressDeadline(t *testing.T) {
	l := Ledger{ProgressDeadline: time.Hour}
	l.Observe(startingAt(failure.Probing), seen(0))
	if sum := mustShow(t, &l, 1799, ""); !sum.NextLook.Equal(at(1800)) {
		t.Errorf("It is judged at %v", sum.NextLook)
	}
	mustShow(t, &l, 1800, "NeverReady NoAnswer")
	if news := l.Examine("a", nil, at(1800)); len(news) != 1 || len(l.OverduePods(at(9000), 5)) > 0 {
		t.Errorf("The news are %v, or it stays overdue", news)
	}
	l.Observe(ready("a", 1900), seen(1900))
	l.Observe(startingAt(failure.Probing), seen(2000))
	mustShow(t, &l, 2029, "")
	mustShow(t, &l, 9000, "ReadinessLost ")
}

func TestVariantsAreCountedApart(t *testing.T) {
	var l Ledger
	for _, name := range []string{"Topology", "PartOfACore"} {
		pod := dead(name, failure.NodeAdmissionFailed, 1)
		pod.Failures[0].Variant = name
		l.Observe(pod, seen(1))
	}
	got := Merge(l.Summarize(at(2), config.Defaults()).Failures)
	if len(got) != 2 || failure.BlameOf(got[0]) != failure.BlameWorkload || failure.BlameOf(got[1]) != failure.BlameNode {
		t.Errorf("The tallies are %+v", got)
	}
}

func TestAnExitAfterASandboxChangeCountsOnlyOnceItsEventsAreRead(t *testing.T) {
	var l Ledger
	crashes := func() int { return len(l.Summarize(at(50), config.Defaults()).Crashes) }
	l.Observe(crashed("a", 1, 10), seen(10))
	q := l.VagueFailures()[0]
	changed := q.Failure
	changed.Cause = failure.SandboxFailed
	l.Resolve(q, changed)

	if l.Observe(crashed("a", 2, 20), seen(20)); crashes() != 0 {
		t.Error("The exit could trip the revision before its Events are read")
	}
	q = l.VagueFailures()[0]
	if l.Resolve(q, q.Failure); crashes() != 1 {
		t.Error("A true crash does not count")
	}
}
