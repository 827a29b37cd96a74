package config

import (
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

var ignoreSources = cmpopts.IgnoreUnexported(Settings{})

func mustParse(t *testing.T, data map[string]string) Settings {
	t.Helper()
	s, problems := Parse(data, nil)
	if len(problems) > 0 {
		t.Fatalf("Parse(%q): %v", data, problems)
	}
	return s
}

// entry writes a setting as "value (source)".
func entry(s Settings, key string) string {
	e := s.Entries()[indexOf(key)]
	return e.Value + " (" + string(e.Source) + ")"
}

//nolint:gocritic // The stray spaces in the map keys are what is tested.
func TestValuesAsPeopleTypeThem(t *testing.T) {
	for key, values := range map[string]map[string]string{
		"mode":                  {"Enforce": "enforce", " DRY-RUN\r\n": "dry-run", "DryRun": "dry-run", "dry_run": "dry-run", "disabled\n": "disabled"},
		"max-failures":          {" 5 ": "5", "0": "0", "010": "10", "1000000": "1000000"},
		"max-restarts":          {"7\r\n": "7"},
		"max-failure-rate":      {"10/min": "10/1m", "2/sec": "2/1s", "2/s": "2/1s", " 10 / 1M\n": "10/1m", "5 per 30 seconds": "5/30s", "100/ hour": "100/1h", "0": "0", "0/1m": "0"},
		"failure-window":        {"1h30m": "1h30m", "1.5h": "1h30m", "10 Min": "10m", "1 day": "24h", "30d": "720h"},
		"stable-after":          {"90s": "1m30s", "1500ms": "1.5s", "1.1s": "1.1s"},
		"retry-delay":           {"1s\n": "1s", "1h0m10s": "1h0m10s"},
		"max-retry-delay":       {"2m0s": "2m", "1h 10m": "1h10m"},
		"max-retries":           {"Auto\n": "auto", "0": "0", "3": "3"},
		"keep-failed-pods":      {"ALL": "all", "0": "0"},
		"node-quarantine":       {"Enforce\r\n": "enforce"},
		"max-quarantined-nodes": {" 25 %\r\n": "25%", "100%": "100%", "2": "2", "0": "0"},
		"cause-kinds": {
			"":                   "",
			"outofcpu=Transient": "OutOfCPU=transient",
			"OutOfCPU = benign,\r\nCrashLoop: transient,\r\n":      "CrashLoop=transient, OutOfCPU=benign",
			"- Unschedulable=benign\n- Unschedulable=benign":       "Unschedulable=benign",
			"NodePressureEvicted=permanent ProbeFailed=transient ": "NodePressureEvicted=permanent, ProbeFailed=transient",
		},
		"excluded-namespaces": {"\n": "", "b,a": "a, b", "Kube-System\r\nsandbox, a,\r\n": "a, kube-system, sandbox"},
	} {
		for typed, want := range values {
			if got := entry(mustParse(t, map[string]string{key: typed}), key); got != want+" (ConfigMap)" {
				t.Errorf("%s: %q gives %s, want %s", key, typed, got, want)
			}
		}
	}
}

func TestBadValueIsReportedAndKeepsTheLastGoodOne(t *testing.T) {
	last := mustParse(t, readConfigMap(t, goldenPath).Data)
	tests := []struct {
		key    string
		values []string
		advice string
	}{
		{"mode", []string{"", "on", "enforced"}, "enforce, dry-run or disabled"},
		{"max-failures", []string{"", "-1", "3.5", "three", "1 0", "1000001", "99999999999999999999"}, "whole number"},
		{"max-failure-rate", []string{"", "10", "10/", "/m", "-1/m", "10/60", "10/0s", "0.5/s", "1/ms", "1/m/s", "0/often"}, "10/1m"},
		{"failure-window", []string{"", "30", "0", "0s", "-5m", "m", "5 mo", "1 0s", "1h30", "31d", "20d20d", "9999999999999999999h", "1e3s"}, "with a unit"},
		{"retry-delay", []string{"999ms"}, "from 1s"},
		{"max-retries", []string{"-1", "all"}, "want auto, or"},
		{"keep-failed-pods", []string{"-1", "auto"}, "want all, or"},
		{"cause-kinds", []string{"CrashLoop=benign, OutOfCPUs=transient"}, `"OutOfCPUs" is not a cause (the nearest is OutOfCPU)`},
		{"cause-kinds", []string{"OutOfCPU", "OutOfCPU=", "OutOfCPU transient"}, "OutOfCPU has no kind; want a list of Cause=kind"},
		{"cause-kinds", []string{"OutOfCPU=fatal"}, `"fatal" is not a kind`},
		{"cause-kinds", []string{"OutOfCPU=benign,outofcpu=transient"}, "both benign and transient"},
		{"cause-kinds", []string{"Unschedulable=permanent", "ImagePullFailed=permanent", "PodCreationRefused=permanent"}, "cannot be permanent"},
		{"quarantine-after", []string{"", "0", "-1"}, "from 1 to"},
		{"max-quarantined-nodes", []string{"", "%", "101%", "-1", "0.1", "10%%"}, "such as 10%"},
		{"excluded-namespaces", []string{"team-*", "a;b", "[a, b]"}, "exact names"},
	}
	for _, test := range tests {
		for _, value := range test.values {
			got, problems := Parse(map[string]string{test.key: value, "max-restarts": "9"}, &last)
			if len(problems) != 1 || problems[0].Unknown {
				t.Errorf("%s: %q gives problems %v, want one bad value", test.key, value, problems)
				continue
			}
			for _, part := range []string{test.key, `"` + value + `"`, test.advice} {
				if !strings.Contains(problems[0].String(), part) {
					t.Errorf("%q does not say %q", problems[0], part)
				}
			}
			want := strings.Replace(entry(last, test.key), "ConfigMap", "last good value", 1)
			if entry(got, test.key) != want || got.MaxRestarts != 9 {
				t.Errorf("%s: %q gives %v, want %s and the other key taken", test.key, value, got.Entries(), want)
			}
		}
	}
}

func TestReloads(t *testing.T) {
	steps := []struct {
		data        map[string]string
		mode, limit string
	}{
		{map[string]string{"mode": "on", "max-failures": "x"}, "dry-run (fallback for a bad value)", "3 (default)"},
		{map[string]string{"mode": "off", "max-failures": "y"}, "dry-run (fallback for a bad value)", "3 (default)"},
		{map[string]string{"mode": "enforce", "max-failures": "8"}, "enforce (ConfigMap)", "8 (ConfigMap)"},
		{map[string]string{"mode": "on", "max-failures": "x"}, "dry-run (fallback for a bad value)", "8 (last good value)"},
		{map[string]string{"mode": "disabled", "max-failures": "y"}, "disabled (ConfigMap)", "8 (last good value)"},
		{map[string]string{"mdoe": "disabled", "max-failure": "9"}, "disabled (last good value)", "8 (last good value)"},
		{nil, "enforce (default)", "3 (default)"},
	}
	var last *Settings
	for i, step := range steps {
		s, _ := Parse(step.data, last)
		if mode, limit := entry(s, "mode"), entry(s, "max-failures"); mode != step.mode || limit != step.limit {
			t.Errorf("step %d: %s and %s, want %s and %s", i, mode, limit, step.mode, step.limit)
		}
		last = &s
	}
}

func TestUnknownKeyNamesTheNearest(t *testing.T) {
	for key, want := range map[string]string{
		"max-failure": "max-failures", "MAX_FAILURES": "max-failures", "maxRetryDelay": "max-retry-delay", "max-retrys": "max-retries",
		"stable-after ": "stable-after", "exclude-namespace": "excluded-namespaces", "Mode": "mode", " mode": "mode", "mdoe": "mode",
	} {
		_, problems := Parse(map[string]string{key: "5"}, nil)
		if len(problems) != 1 || !problems[0].Unknown || problems[0].Advice != "the nearest is "+want ||
			!strings.Contains(problems[0].String(), `"`+key+`"`) {
			t.Errorf("%q gives problems %v, want one that names it and %s", key, problems, want)
		}
	}
}

func TestProblemsAreSorted(t *testing.T) {
	data := map[string]string{}
	for _, k := range keys {
		data[k.name] = "?"
	}
	_, problems := Parse(data, nil)
	if len(problems) != len(keys) || !slices.IsSortedFunc(problems, func(a, b Problem) int { return strings.Compare(a.Key, b.Key) }) {
		t.Errorf("problems = %v, want one for each key, in order", problems)
	}
}

func FuzzSettings(f *testing.F) {
	for key, value := range readConfigMap(f, goldenPath).Data {
		f.Add(key, value)
		f.Add(key, strings.Repeat("9\x1b[2J\xff\u202e", 100))
	}
	f.Add(strings.Repeat("\x1b\n", 500), "dry-run")
	f.Add("stable-after", "719h59m59.9999s")
	f.Fuzz(func(t *testing.T, key, value string) {
		cluster, problems := Parse(map[string]string{key: value}, nil)
		service, more := Defaults().For("shop", map[string]string{guard.AnnotationPrefix + key: value})
		for _, problem := range append(problems, more...) {
			line := problem.String()
			if len(line) > 600 || !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Errorf("%q is not a short printable line", line)
			}
		}
		for _, s := range []Settings{cluster, service} {
			if min(s.FailureWindow, s.StableAfter, s.RetryDelay, s.MaxRetryDelay) < time.Second || min(s.MaxFailures, s.MaxRestarts, s.MaxFailureRate.Count) < 0 {
				t.Errorf("out of range: %+v", s)
			}
			written := map[string]string{}
			for _, e := range s.Entries() {
				written[e.Key] = e.Value
			}
			if diff := cmp.Diff(s, mustParse(t, written), ignoreSources); diff != "" {
				t.Errorf("the entries read back differently:\n%s", diff)
			}
		}
	})
}

func TestTheNearestNameIsOneThatHoldsTheWord(t *testing.T) {
	for _, test := range []struct{ key, value, want string }{
		{"cause-kinds", "Evicted=benign", "NodePressureEvicted"},
		{"cause-kinds", "inotify=benign", "InotifyExhausted"},
		{"window", "5m", "failure-window"},
		{"max-failure", "5", "max-failures"},
		{"revisionguard.dev/mode", "enforce", "mode"},
	} {
		_, problems := Parse(map[string]string{test.key: test.value}, nil)
		if len(problems) != 1 || !strings.Contains(problems[0].Advice, "the nearest is "+test.want) {
			t.Errorf("%s: %s gives %v, want %s as the nearest", test.key, test.value, problems, test.want)
		}
	}
}
