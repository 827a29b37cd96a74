package ledger

import (
	"testing"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

func TestAHoldSuspectsANodeOnlyOfWhatAnotherMayNotDo(t *testing.T) {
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
