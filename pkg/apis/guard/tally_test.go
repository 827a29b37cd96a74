package guard

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
)

// A variant is an optional field of version 1. Every later release must read it, so the file never changes.
func TestARecordKeepsItsVariant(t *testing.T) {
	text, err := os.ReadFile("testdata/record-v1-variant.json")
	if err != nil {
		t.Fatal(err)
	}
	record, err := ParseRecord(string(text), goldenUID)
	if err != nil || record.Causes[0].Variant != "GPURuntime" {
		t.Fatalf("ParseRecord() = %+v, %v", record, err)
	}
	if written, _ := json.Marshal(record); string(written) != strings.TrimSpace(string(text)) {
		t.Errorf("it is written back as\n%s", written)
	}
}

// So are the facts.
func TestARecordAndAHistoryKeepTheirFacts(t *testing.T) {
	text := goldenFile(t, "record-v1-facts.json")
	record, err := ParseRecord(text, goldenUID)
	if err != nil || record.Causes[0].Facts != (Facts{Volume: "cache", Limit: "64Mi"}) || record.Causes[1].Facts != (Facts{Container: "app", Resource: "memory"}) {
		t.Fatalf("ParseRecord() = %+v, %v", record, err)
	}
	if written, _ := json.Marshal(record); string(written) != text {
		t.Errorf("the record is written back as\n%s", written)
	}

	text = goldenFile(t, "history-v1-facts.json")
	history, err := ParseHistory(text, goldenUID)
	if written, _ := json.Marshal(history); err != nil || string(written) != text {
		t.Errorf("the history is written back as\n%s\n%v", written, err)
	}
}

func TestAFactThatIsNoNameIsDropped(t *testing.T) {
	for _, forged := range []string{`a; reboot`, `--all`, `$(id)`, `a\u001b[2J`, `a\n`, strings.Repeat("a", 64)} {
		forge := func(name string) string {
			return strings.Replace(goldenFile(t, name), `"container":"app"`, `"container":"`+forged+`"`, 1)
		}
		if record, err := ParseRecord(forge("record-v1-facts.json"), goldenUID); err != nil || record.Causes[1].Facts != (Facts{Resource: "memory"}) {
			t.Errorf("%s: ParseRecord() = %+v, %v", forged, record, err)
		}
		if history, err := ParseHistory(forge("history-v1-facts.json"), goldenUID); err != nil || history.Failures[0].Facts != (Facts{Limit: "128Mi"}) {
			t.Errorf("%s: ParseHistory() = %+v, %v", forged, history, err)
		}
	}
}
