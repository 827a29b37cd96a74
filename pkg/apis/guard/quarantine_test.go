package guard

import (
	_ "embed"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// goldenQuarantine is what version 1 stores. Every later release must read it, so the file never changes.
//
//go:embed testdata/quarantine-v1.json
var goldenQuarantine string

//go:embed testdata/quarantine-v1-spared.json
var goldenSpared string

func TestAVersion1QuarantineOpensWhole(t *testing.T) {
	began := time.Date(2026, 3, 2, 14, 1, 5, 0, time.UTC)
	expired := Quarantine{
		Version: 1, Cause: "OutOfCPU", Count: 4, Relapses: 1,
		StartedAt: began, ExpiresAt: began.Add(4 * time.Minute), LiftedAt: began.Add(4*time.Minute + time.Second),
	}
	spared := expired
	spared.LiftedAt, spared.SparedUntil = began.Add(3*time.Second), began.Add(4*time.Minute+3*time.Second)
	for golden, want := range map[string]*Quarantine{goldenQuarantine: &expired, goldenSpared: &spared} {
		got, err := ParseQuarantine(golden)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Fatalf("error %v, diff (-want +got):\n%s", err, diff)
		}
		if text, _ := json.Marshal(got); string(text) != strings.TrimSpace(golden) {
			t.Errorf("it is written back as\n%s", text)
		}
	}
}

func TestABadQuarantineIsRefusedWithItsFault(t *testing.T) {
	for _, tc := range []struct{ from, to, want string }{
		{goldenQuarantine, "", "not the JSON"},
		{goldenQuarantine, "null", "not the JSON"},
		{"}", "", "not the JSON"},
		{`"count":4`, `"count":"SECRET"`, "not the JSON"},
		{`"version":1,"cause":"OutOfCPU"`, `"version":2,"cause":["SECRET"]`, "version is 2"},
		{"OutOfCPU", "", "no cause"},
		{"OutOfCPU", `SECRET\u001b[2J`, "no cause"},
		{`"count":4`, `"count":0`, "counts"},
		{`"relapses":1`, `"relapses":-1`, "counts"},
		{"startedAt", "x", "starts and expires"},
		{"expiresAt", "x", "starts and expires"},
		{"2026-03-02T14:05:05Z", "9999-12-31T23:59:59-01:00", "out of range"},
	} {
		record, err := ParseQuarantine(strings.Replace(goldenQuarantine, tc.from, tc.to, 1))
		if record != nil || err == nil || !strings.Contains(err.Error(), tc.want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("With %q for %q: got %v, %v; want an error with %q and none of the text", tc.to, tc.from, record, err, tc.want)
		}
	}
}
