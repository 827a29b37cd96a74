package cli

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

const configHead = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: config-revision-guard\n"

var wrongConfigs = map[string]string{
	configHead + "data:\n  retry-delay: '30'":                 `retry-delay: bad value "30"`,
	configHead + "data:\n  max-failure: '3'":                  "the nearest is max-failures",
	configHead + "data:\n  max-failures: 3":                   `the API server takes only text: write "3"`,
	configHead + "data:\n  mode: off":                         "mode: the value is a boolean",
	configHead + "data:\n  mode:":                             `mode: bad value ""`,
	configHead + "data:\n  excluded-namespaces: [a, b]":       "the value is a list or a map",
	configHead + "data:\n  mode: enforce\n  mode: dry-run":    `line 7: key "mode" already set`,
	configHead + "data:\nmode: dry-run":                       `unknown field "mode"`,
	configHead + "binaryData:\n  mode: ZHJ5LXJ1bg==":          "does not read binaryData",
	configHead + "  labels: {version: 2}":                     "the API server would refuse",
	configHead + "---\n" + configHead:                         "twice",
	strings.Replace(configHead, "v1", "v2", 1):                "a ConfigMap's is v1",
	strings.Replace(configHead, "revision-guard", "guard", 1): `no ConfigMap named config-revision-guard, only ConfigMap "config-guard"`,
	`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"config-revision-guard"},"data":{"mode":"enforce","mode":"dry-run"}}`: `duplicate field "data.mode"`,
	"Name:         config-revision-guard\nNamespace:    knative-serving\n":                                                          "kubectl get configmap config-revision-guard",
	"": "it is empty",
}

func TestConfigCheckFailsOnWhatIsWrong(t *testing.T) {
	for input, want := range wrongConfigs {
		offline(t, input, "config", "check", "-f", "-").fails(want)
	}
	offline(t, configHead+"data:\n  _example: "+strings.Repeat("x", 1<<20+1), "config", "check", "-f", "-").fails("at most 1 MiB")
	offline(t, configHead+"data: {max-failures: 4}", "config", "check", "-f", "-", "-o", "json").fails(`"valid": false`, `"value": "4"`)
	offline(t, "", "config", "chek").fails(`unexpected argument "chek"`)
	offline(t, "", "config", "check", "file.yaml").fails(`unexpected argument "file.yaml"`)
}

func TestConfigCheckPrintsTheSettingsThatResult(t *testing.T) {
	bundle := "\ufeffkind: Deployment\r\n---\r\n" + strings.ReplaceAll(configHead+"data:\n  max-failure-rate: 2/sec\n", "\n", "\r\n")
	offline(t, bundle, "config", "check", "-f", "-").ok("max-failure-rate ConfigMap 2/1s", "mode default enforce", "!warning")
	offline(t, "", "config", "check", "-f", "../../config/config-revision-guard.yaml", "-o", "yaml").ok("valid: true", "problems: []", "!warning")
	offline(t, configHead+"  namespace: default\n", "config", "check", "-f", "-").ok("is in namespace default")
}

func TestConfigCheckWarnsOfASettingMadeInTheExample(t *testing.T) {
	for data, want := range map[string]string{
		`{_example: 'mode: "dry-run"'}`:             "mode is dry-run only in _example",
		`{_example: 'max-failures: 7'}`:             "max-failures is 7 only in _example",
		`{_example: 'mode: enforce', mode: dryrun}`: "!warning",
		`{_example: 'mode: dry-run', mode: dryrun}`: "!warning",
		`{_example: 'Any text: at: all'}`:           "!warning",
	} {
		offline(t, configHead+"data: "+data, "config", "check", "-f", "-").ok(want)
	}
}

func TestConfigCheckReadsTheClusterWithNoFile(t *testing.T) {
	w := newWorld(t)
	w.run("config", "check").fails("there is no ConfigMap config-revision-guard in namespace knative-serving")
	w.add(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: system, Name: guard.ConfigName}, Data: map[string]string{"mode": "of"}})
	w.run("config", "check").fails(`mode: bad value "of"`, "has 1 problem")
}

func FuzzConfigCheck(f *testing.F) {
	f.Add(configHead + "data:\n  mode: dry-run\n")
	for input := range wrongConfigs {
		f.Add(input)
	}
	f.Fuzz(func(t *testing.T, input string) {
		r := offline(t, input, "config", "check", "-f", "-")
		if mustBePlainText(t, r); r.err == nil {
			r.has("max-failures", "!Problems")
		}
	})
}
