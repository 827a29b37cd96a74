package policy

import (
	"testing"

	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

func TestAnUnsavedHoldOutlastsAReleaseAndKeepsASign(t *testing.T) {
	asked := snapshot(held(0, failure.OutOfCPU, 5), func(s *Snapshot) { s.ReleaseAsked = true })
	var u Unsaved
	if !u.Amend(asked).ReleaseAsked || u.KeepDead(Verdict{}) != 0 {
		t.Error("there is no unsaved hold, and yet it has an effect")
	}

	u.Keep(asked.Record)
	if u.Amend(asked).ReleaseAsked {
		t.Error("a release that cannot be stored ends the hold")
	}
	for setting, want := range map[int]int{0: 2, 1: 2, 3: 3, config.KeepAll: config.KeepAll} {
		if got := u.KeepDead(Verdict{KeepDead: setting}); got != want {
			t.Errorf("told to keep %d dead pods, it keeps %d, want %d", setting, got, want)
		}
	}
}

func TestAnUnsavedHoldSpacesItsAttempts(t *testing.T) {
	var u Unsaved
	u.StoreFailed(now)
	u.Keep(snapshot(held(0, failure.OutOfCPU, 0)).Record)
	if !u.Waiting(now.Add(StoreInterval-1)) || u.Waiting(now.Add(StoreInterval)) {
		t.Errorf("the wait is not %v", StoreInterval)
	}
	if u.Drop(); u.Waiting(now) {
		t.Error("the next hold waits for the last one's failure")
	}
}

func TestAStopForRestartsIsInheritedToo(t *testing.T) {
	var u Unsaved
	if !u.WakeDue(snapshot(crashing(1, 5)), Verdict{}) {
		t.Error("a new leader does not look")
	}
}

func TestEachLeadershipLooksOnceForAnInheritedStop(t *testing.T) {
	littered := snapshot(failed(1, failure.OutOfCPU))
	var u Unsaved
	for range 2 {
		if !u.WakeDue(littered, Verdict{}) {
			t.Fatal("a new leader does not look")
		}
		if !u.WakeDue(snapshot(), Verdict{}) {
			t.Fatal("a wake that failed is forgotten with the dead pods")
		}
		if u.Woken(); u.WakeDue(littered, Verdict{}) {
			t.Fatal("it looks again")
		}
		u.StandBy()
	}
}
