package cli

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
)

const configHead = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: config-revision-guard\n"

func shop(annotations string) string {
	return "apiVersion: v1\nkind: Namespace\nmetadata:\n  name: shop\n  annotations: {" + annotations + "}\n---\n"
}

func cart(own, template string) string {
	return "apiVersion: serving.knative.dev/v1\nkind: Service\nmetadata:\n  name: cart\n  namespace: shop\n  annotations: {" + own +
		"}\nspec:\n  template:\n    metadata:\n      annotations: {" + template + "}\n---\n"
}

var wrongConfigs = map[string]string{
	configHead + "data:\n  retry-delay: '30'":                 `retry-delay: bad value "30"`,
	configHead + "data:\n  max-failure: '3'":                  "the nearest is max-failures",
	configHead + "data:\n  max-failures: 3":                   `the API server takes only text: write "3"`,
	configHead + "data:\n  mode: off":                         "mode: the value is a boolean",
	configHead + "data:\n  mode:":                             `mode: bad value ""`,
	configHead + "data:\n  excluded-namespaces: [a, b]":       "the value is a list or a map",
	configHead + "data:\n  mode: enforce\n  mode: dry-run":    `line 7, which begins "mode: dry-run": it has the key "mode" twice`,
	configHead + "data:\nmode: dry-run":                       `unknown field "mode"`,
	configHead + "binaryData:\n  mode: ZHJ5LXJ1bg==":          "does not read binaryData",
	configHead + "  labels: {version: 2}":                     "the API server would refuse",
	configHead + "---\n" + configHead:                         "twice",
	strings.Replace(configHead, "v1", "v2", 1):                "a ConfigMap's is v1",
	strings.Replace(configHead, "revision-guard", "guard", 1): `no ConfigMap named config-revision-guard, only ConfigMap "config-guard"`,
	`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"config-revision-guard"},"data":{"mode":"enforce","mode":"dry-run"}}`: `duplicate field "data.mode"`,
	"Name:         config-revision-guard\nNamespace:    knative-serving\n":                                                          "kubectl get configmap config-revision-guard",
	"": "it is empty",

	shop("revisionguard.dev/mode: enforce") + strings.Replace(configHead, "ConfigMap", "Configmap", 1): `v1 has no kind "Configmap"`,
	strings.Replace(shop("revisionguard.dev/mode: of"), "Namespace", "namespace", 1) + configHead:      `v1 has no kind "namespace"`,
	strings.Replace(cart("", "revisionguard.dev/mode: of"), "Service", "Servce", 1) + configHead:       `has no kind "Servce"`,

	shop("revisionguard.dev/max-failures: 3"):                `Namespace shop: revisionguard.dev/max-failures: the value is a number`,
	shop("revisionguard.dev/retry-delay: '30'"):              `Namespace shop: revisionguard.dev/retry-delay: bad value "30"`,
	shop("revisionguard.dev/node-quarantine: enforce"):       "only the ConfigMap can set node-quarantine",
	cart("", "revisionguard.dev/mode: off"):                  "Service shop/cart: revisionguard.dev/mode: the value is a boolean",
	cart("", "revisionguard.dev/max-failure: '3'"):           "the nearest is revisionguard.dev/max-failures",
	"kind: Namespace\nmetadata: {annotations: [a]}":          "the API server would refuse its Namespace",
	shop("") + "kind: ConfigMap\nmetadata: {name: guard}":    "no ConfigMap named config-revision-guard",
	"apiVersion: v1\nkind: Service\nmetadata: {name: plain}": `only Service "plain"`,
}

func TestConfigCheckFailsOnWhatIsWrong(t *testing.T) {
	for input, want := range wrongConfigs {
		offline(t, input, "config", "check", "-f", "-").fails(want)
	}
	offline(t, configHead+"data:\n  _example: "+strings.Repeat("x", 1<<20+1), "config", "check", "-f", "-").fails("at most 1 MiB")
	offline(t, configHead+"data: {max-failures: 4}", "config", "check", "-f", "-", "-o", "json").fails(`"valid": false`, `"value": "4"`)
	offline(t, "", "config", "chek").fails(`unknown command "chek"`)
	offline(t, "", "config", "check", "file.yaml").fails("accepts 0 arg(s), received 1")
}

func TestConfigCheckPrintsTheSettingsThatResult(t *testing.T) {
	bundle := "\ufeffkind: Deployment\r\n---\r\n" + strings.ReplaceAll(configHead+"data:\n  max-failure-rate: 2/sec\n", "\n", "\r\n")
	offline(t, bundle, "config", "check", "-f", "-").ok("max-failure-rate ConfigMap 2/1s", "mode default enforce", "!warning")
	offline(t, "", "config", "check", "-f", "../../config/config-revision-guard.yaml", "-o", "yaml").ok("valid: true", "problems: []", "!warning")
	namesake := "apiVersion: rbac.authorization.k8s.io/v1\nkind: Role\nmetadata: {name: config-revision-guard}\n---\n"
	offline(t, namesake+configHead, "config", "check", "-f", "-").ok("mode default enforce")
	offline(t, configHead+"  namespace: default\n", "config", "check", "-f", "-").ok("is in namespace default")
}

func TestConfigCheckWarnsOfASettingMadeInTheExample(t *testing.T) {
	for data, want := range map[string]string{
		`{_example: 'mode: "dry-run"'}`:             "mode is dry-run only in _example",
		`{_example: 'max-failures: 7'}`:             "max-failures is 7 only in _example",
		`{_example: 'mode: enforce', mode: dryrun}`: "!warning",
		`{_example: 'mode: dry-run', mode: dryrun}`: "!warning",
		`{_example: 'mode: one of three'}`:          "!warning",
		`{_example: 'Any text: at: all'}`:           "!warning",
	} {
		offline(t, configHead+"data: "+data, "config", "check", "-f", "-").ok(want)
	}
}

func TestConfigCheckReadsTheClusterWithNoFile(t *testing.T) {
	w := newWorld(t)
	w.run("config", "check").fails("there is no ConfigMap config-revision-guard in namespace knative-serving")
	w.add(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: system, Name: guard.ConfigName}, Data: map[string]string{"mode": "of"}})
	w.run("config", "check", "-n", "").fails(`mode: bad value "of"`, "has 1 problem")
}

func TestConfigCheckLaysAFilesObjectsOverOneAnother(t *testing.T) {
	dryRun := configHead + "data: {mode: dry-run, max-failures: '4'}\n---\n"
	for input, want := range map[string][]string{
		cart("", "revisionguard.dev/max-failures: '9'") + shop("revisionguard.dev/mode: enforce") + dryRun: {
			"mode ConfigMap dry-run", "Namespace shop KEY FROM VALUE mode namespace enforce Service shop/cart KEY FROM VALUE max-failures annotation 9", "!warning",
		},
		dryRun + cart("", "revisionguard.dev/mode: enforce"):                                              {"Service shop/cart KEY FROM VALUE mode - unknown"},
		dryRun + shop("") + cart("", "revisionguard.dev/mode: enforce"):                                   {"Service shop/cart KEY FROM VALUE mode ConfigMap dry-run"},
		configHead + "data: {excluded-namespaces: shop}\n---\n" + shop("revisionguard.dev/mode: enforce"): {"Namespace shop KEY FROM VALUE mode excluded-namespaces disabled"},
		shop("revisionguard.dev/rollback-window: 10m"):                                                    {"has no ConfigMap", "rollback-window namespace 10m", "!default"},
		shop("") + cart("", ""):                                                              {"The file has no setting"},
		cart("revisionguard.dev/mode: disabled", ""):                                         {`warning: Service shop/cart: revisionguard.dev/mode: "disabled" has no effect`},
		cart("revisionguard.dev/mode: disabled", "revisionguard.dev/mode: disabled"):         {"mode annotation disabled", "!warning"},
		strings.Replace(shop("revisionguard.dev/mode: enforce"), "annotations", "labels", 1): {"has no effect as a label"},
	} {
		offline(t, input, "config", "check", "-f", "-").ok(want...)
	}
	offline(t, shop("revisionguard.dev/mode: dry-run"), "config", "check", "-f", "-", "-o", "json").
		ok(`"settings": [], "overrides": [ { "kind": "Namespace", "name": "shop", "settings": [ { "key": "mode", "value": "dry-run", "source": "namespace" } ] } ]`)
}

func TestConfigCheckReadsLiveNamespacesAndTheirServices(t *testing.T) {
	w := newWorld(t)
	meta := func(namespace, name, key, value string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: namespace, Name: name, Annotations: map[string]string{guard.AnnotationPrefix + key: value}}
	}
	w.add(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: system, Name: guard.ConfigName}, Data: map[string]string{"mode": "dry-run"}})
	w.add(&corev1.Namespace{ObjectMeta: meta("", "shop", "mode", "enforce")})
	w.add(&corev1.Namespace{ObjectMeta: meta("", "lab", "max-failures", "many")})
	w.must(w.serving.Tracker().Add(&servingv1.Service{ObjectMeta: meta("shop", "cart", "max-restarts", "9")}))
	check := func(args ...string) result {
		p := &env{connect: func() (*cluster.Client, error) {
			return &cluster.Client{Clients: w.clients(), KnativeNamespace: system, Clock: now}, nil
		}}
		return execute(t, p, "", append([]string{"kn-revision-guard", "config", "check"}, args...)...)
	}

	check().ok("mode ConfigMap dry-run", "!shop", "!lab")
	check("-n", "shop").ok("In namespace shop: KEY FROM VALUE mode namespace enforce max-failures default 3", "Service shop/cart: revisionguard.dev/max-restarts", "!lab")
	check("-A").fails("mode ConfigMap dry-run", "Namespace shop KEY FROM VALUE mode namespace enforce", `Namespace lab: revisionguard.dev/max-failures: bad value "many"`)
	check("-n", "shopp").fails("there is no namespace shopp")

	w.forbid("get", "namespaces")
	check("-n", "shop").ok("may not read Namespace shop", "!In namespace")
}

func FuzzConfigCheck(f *testing.F) {
	f.Add(configHead + "data:\n  mode: dry-run\n")
	for input := range wrongConfigs {
		f.Add(input)
	}
	f.Fuzz(func(t *testing.T, input string) {
		r := offline(t, input, "config", "check", "-f", "-")
		if mustBePlainText(t, r); r.err == nil {
			if r.stdout == "" || strings.Contains(r.stdout, "\nProblems\n") {
				t.Errorf("It passes, and prints:\n%s", r.stdout)
			}
		}
	})
}

func TestThePluginTellsWhatAMistakeLeavesInForce(t *testing.T) {
	const kept = "using the last good value, or 30m after a restart"
	for name, c := range map[string]struct {
		data               map[string]string
		status, why, check []string
	}{
		"a bad value": {
			map[string]string{"failure-window": "30"}, []string{kept, "!stops no storm"},
			[]string{kept, "value is unknown failure-window"}, []string{kept, "failure-window - unknown", "mode default enforce"},
		},
		"a stray key": {
			map[string]string{"quarantine": "dry-run"}, []string{"node-quarantine", "!stops no storm"},
			[]string{"!value is unknown"}, []string{"!- unknown", "mode default enforce"},
		},
		"a bad mode": {
			map[string]string{"mode": "off"}, []string{"using mode dry-run", "in every namespace, and stops no storm", "!last good"},
			[]string{"mode fallback for a bad value dry-run"}, []string{"mode fallback for a bad value dry-run"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.add(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: system, Name: guard.ConfigName}, Data: c.data})
			w.add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: ns}})
			w.revision("app-1")
			w.run("status").ok(c.status...)
			w.run("why", "app").ok(c.why...)
			w.run("config", "check").fails(c.check...)
		})
	}
	offline(t, configHead+"data: {failure-window: '30'}", "config", "check", "-f", "-").fails("mode default enforce", "failure-window default 30m", "; using 30m")
}
