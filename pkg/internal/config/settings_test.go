package config

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

const goldenPath = "testdata/v1.yaml"

func readConfigMap(t testing.TB, path string) corev1.ConfigMap {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var configMap corev1.ConfigMap
	if err := yaml.UnmarshalStrict(text, &configMap); err != nil {
		t.Fatal(err)
	}
	return configMap
}

func TestVersion1IsStillRead(t *testing.T) {
	want := Settings{
		Mode: DryRun, MaxFailures: 4, MaxRestarts: 0, MaxFailureRate: Rate{Count: 2, Per: time.Second},
		FailureWindow: 90 * time.Minute, StableAfter: 45 * time.Second, RetryDelay: 10 * time.Second, MaxRetryDelay: 5 * time.Minute,
		MaxRetries: 7, ReviveWindow: Defaults().ReviveWindow, KeepFailedPods: KeepAll,
		CauseKinds: map[guard.Cause]failure.Kind{
			failure.OutOfCPU: failure.Transient, failure.NodePressureEvicted: failure.Permanent, failure.CrashLoop: failure.Benign,
		},
		ExcludedNamespaces: sets.New("kube-system", "sandbox"),
		Quarantine:         Defaults().Quarantine,
	}
	if diff := cmp.Diff(want, mustParse(t, readConfigMap(t, goldenPath).Data), ignoreSources); diff != "" {
		t.Errorf("settings (-want +got):\n%s", diff)
	}
}

func TestExampleEqualsTheDefaults(t *testing.T) {
	shipped := readConfigMap(t, "../../../config/config-revision-guard.yaml")
	if shipped.Name != guard.ConfigName || len(shipped.Data) != 1 {
		t.Errorf("%s has %d keys, want %s with only %s", shipped.Name, len(shipped.Data), guard.ConfigName, exampleKey)
	}
	var example map[string]string
	if err := yaml.UnmarshalStrict([]byte(shipped.Data[exampleKey]), &example); err != nil {
		t.Fatal(err)
	}
	want := map[string]string{}
	for _, e := range Defaults().Entries() {
		want[e.Key] = e.Value
	}
	if diff := cmp.Diff(want, example); diff != "" {
		t.Errorf("%s (-defaults +example):\n%s", exampleKey, diff)
	}
	if diff := cmp.Diff(Defaults(), mustParse(t, example), ignoreSources); diff != "" {
		t.Errorf("settings (-defaults +example):\n%s", diff)
	}
}

func TestDocsGiveEachDefaultAndRealWarnings(t *testing.T) {
	page, err := os.ReadFile("../../../docs/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	var inOrder []string
	for _, e := range Defaults().Entries() {
		inOrder = append(inOrder, strings.Replace(fmt.Sprintf("| `%s` | `%s` |", e.Key, e.Value), " ``", "", 1))
	}
	for _, mistake := range []map[string]string{{"retry-delay": "30"}, {"max-failure": "5"}} {
		_, problems := Parse(mistake, nil)
		inOrder = append(inOrder, problems[0].String())
	}
	rest := string(page)
	for _, want := range inOrder {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("docs/settings.md lacks %q, or has it out of order", want)
		}
	}
}
