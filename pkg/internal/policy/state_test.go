package policy

import (
	"testing"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

func TestAMessageTellsTheStateOfItsHold(t *testing.T) {
	const cpu = failure.OutOfCPU
	for _, tc := range []struct {
		s           Snapshot
		state, said guard.State
	}{
		{snapshot(serving(1)), StateHealthy, ""},
		{snapshot(failed(1, cpu)), StateFailing, ""},
		{snapshot(failed(3, cpu), dryRun), StateFailing, ""},
		{snapshot(failed(9, cpu), serving(2), wants(3), dryRun), StateFailing, ""},
		{snapshot(failed(9, cpu), serving(2), wants(3)), guard.StateCapped, guard.StateCapped},
		{snapshot(failed(3, cpu)), guard.StateStopped, guard.StateStopped},
		{snapshot(retrying(5)), guard.StateRetrying, guard.StateRetrying},
	} {
		v := Decide(tc.s, now)
		if state, said := v.State(), HoldSaid(v.Health); state != tc.state || said != tc.said {
			t.Errorf("%+v is %q and says %q, want %q and %q", v.Health, state, said, tc.state, tc.said)
		}
	}
}
