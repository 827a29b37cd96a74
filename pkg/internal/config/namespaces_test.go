package config

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// annotations takes keys and values in turn, and leaves out an empty value.
func annotations(pairs ...string) map[string]string {
	all := map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			all[guard.AnnotationPrefix+pairs[i]] = pairs[i+1]
		}
	}
	return all
}

func layered(cluster Settings, namespace, template map[string]string) Settings {
	s, _ := cluster.InNamespace(namespace)
	s, _ = s.For("shop", template)
	return s
}

func TestATemplateOverridesItsNamespaceWhichOverridesTheConfigMap(t *testing.T) {
	s := layered(
		mustParse(t, map[string]string{"max-failures": "1", "max-restarts": "1", "max-retries": "1", "cause-kinds": "OutOfCPU=benign, CrashLoop=benign"}),
		annotations("max-restarts", "2", "max-retries", "2", "cause-kinds", "CrashLoop=transient, OOMKilled=transient"),
		annotations("max-retries", "3", "cause-kinds", "OOMKilled=benign"))
	for key, want := range map[string]string{
		"retry-delay": "2s (default)", "max-failures": "1 (ConfigMap)", "max-restarts": "2 (namespace)", "max-retries": "3 (annotation)",
		"cause-kinds": "CrashLoop=transient, OOMKilled=benign, OutOfCPU=benign (annotation)",
	} {
		if got := entry(s, key); got != want {
			t.Errorf("%s is %s, want %s", key, got, want)
		}
	}
}

func TestTheModeOfANamespace(t *testing.T) {
	for _, c := range []struct{ cluster, namespace, template, want string }{
		{"dry-run", "enforce", "", "enforce (namespace)"},
		{"dry-run", "enforce", "dry-run", "dry-run (annotation)"},
		{"dry-run", "", "enforce", "dry-run (ConfigMap)"},
		{"dry-run", "disabled", "", "disabled (namespace)"},
		{"enforce", "dry-run", "enforce", "dry-run (namespace)"},
		{"enforce", "disabled", "dry-run", "disabled (namespace)"},
		{"disabled", "enforce", "enforce", "disabled (ConfigMap)"},
		{"disabled", "dry-run", "", "disabled (ConfigMap)"},
		{"enforce", "of", "enforce", "dry-run (fallback for a bad value)"},
		{"dry-run", "enforced", "", "dry-run (ConfigMap)"},
	} {
		namespace, template := annotations("mode", c.namespace), annotations("mode", c.template)
		if got := entry(layered(mustParse(t, map[string]string{"mode": c.cluster}), namespace, template), "mode"); got != c.want {
			t.Errorf("%+v gives %s", c, got)
		}
		if got := layered(mustParse(t, map[string]string{"mode": c.cluster, excludedKey: "shop"}), namespace, template); got.Mode != Disabled {
			t.Errorf("%+v gives %s in an excluded namespace", c, got.Mode)
		}
	}
}

func TestAnyOtherMistakeLetsANamespaceEnforce(t *testing.T) {
	for key, value := range map[string]string{"cause-kinds": "OutOfCPUs=benign", "failure-window": "30", "failure-windw": "1m", "quarantine": "dry-run"} {
		cluster, _ := Parse(map[string]string{"mode": "dry-run", key: value}, nil)
		if got, problems := cluster.InNamespace(annotations("mode", "enforce", key, value)); got.Mode != Enforce || len(problems) != 1 {
			t.Errorf("%s gives %s and %v", key, got.Mode, problems)
		}
	}
}

func TestANamespaceSetsNoKeyOfTheCluster(t *testing.T) {
	for key, value := range readConfigMap(t, goldenQuarantinePath).Data {
		got, problems := Defaults().InNamespace(annotations(key, value))
		if diff := cmp.Diff(Defaults(), got, ignoreSources); diff != "" || len(problems) != 1 || !strings.Contains(problems[0].Advice, "only the ConfigMap") {
			t.Errorf("%s gives problems %v (-want +got):\n%s", key, problems, diff)
		}
	}
}

func TestWhatWasNotReadLeavesOnlyWhatItCouldNotChange(t *testing.T) {
	cluster := mustParse(t, map[string]string{"max-failures": "1", "quarantine-after": "1"})
	namespace := annotations("mode", "dry-run", "max-restarts", "2")
	template := annotations("max-retries", "3", "cause-kinds", "OutOfCPU=benign")
	for want, s := range map[string]Settings{
		"max-restarts max-retries": layered(Defaults(), namespace, template).Unread(FromConfigMap),
		"max-retries excluded-namespaces node-quarantine quarantine-after quarantine-duration max-quarantined-nodes": layered(cluster, nil, template).Unread(FromNamespace),
		"mode": layered(Defaults(), nil, annotations("mode", "disabled")).Unread(FromNamespace).Unread(FromConfigMap),
	} {
		var known []string
		for _, e := range s.Entries() {
			if e.Source != Assumed {
				known = append(known, e.Key)
			}
		}
		if got := strings.Join(known, " "); got != want {
			t.Errorf("known are %s, want %s", got, want)
		}
	}
}
