package config

import (
	"maps"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestABadValueKeepsTheLastGoodInheritedOrDefaultValue(t *testing.T) {
	good := readConfigMap(t, goldenPath).Data
	maps.Copy(good, readConfigMap(t, goldenQuarantinePath).Data)
	good[modeKey] = "enforce"
	cluster := mustParse(t, good)
	for _, k := range keys {
		if k.name == modeKey || k.name == excludedKey {
			continue
		}
		data := maps.Clone(good)
		data[k.name] = "?"
		running, _ := Parse(data, &cluster)
		atStart, _ := Parse(map[string]string{k.name: "?"}, nil)
		readAgain, _ := Parse(map[string]string{k.name: "?"}, &atStart)
		inNamespace, _ := cluster.InNamespace(annotations(k.name, "?"))
		inTemplate, _ := cluster.For("shop", annotations(k.name, "?"))
		for where, c := range map[string]struct{ got, want Settings }{
			"while running": {running, cluster}, "at start": {atStart, Defaults()}, "read again": {readAgain, Defaults()},
			"on a Namespace": {inNamespace, cluster}, "on a template": {inTemplate, cluster},
		} {
			if diff := cmp.Diff(c.want, c.got, ignoreSources); diff != "" || c.got.Restrained() {
				t.Errorf("a bad %s %s (-want +got):\n%s", k.name, where, diff)
			}
		}
	}
}

func TestAMisspeltKeyChangesNothingWhileRunning(t *testing.T) {
	good := readConfigMap(t, goldenPath).Data
	maps.Copy(good, readConfigMap(t, goldenQuarantinePath).Data)
	last := mustParse(t, good)
	for _, k := range keys[modeIndex+1:] {
		data := maps.Clone(good)
		data[k.name[1:]] = data[k.name]
		delete(data, k.name)
		got, _ := Parse(data, &last)
		if diff := cmp.Diff(last, got, ignoreSources); diff != "" {
			t.Errorf("%s misspelt (-want +got):\n%s", k.name, diff)
		}
	}
}

func TestAMistakeAboutTheModeIsADryRunWhetherOrNotTheGuardRestarts(t *testing.T) {
	for key, value := range map[string]string{
		modeKey: "off", excludedKey: "default, team-*", "Mode": "dry-run", "mdoe": "disabled", "guard-mode": "dry-run",
		"revision-guard.mode": "disabled", "dryRun": "true", "enabled": "false", "enforce": "no", "disabled": "True",
	} {
		data := map[string]string{modeKey: "enforce"}
		data[key] = value
		enforcing, dry := Defaults(), mustParse(t, map[string]string{modeKey: "dry-run"})
		for _, last := range []*Settings{nil, &enforcing, &dry} {
			got, problems := Parse(data, last)
			if inNamespace := layered(got, annotations(modeKey, "enforce"), nil); got.Mode != DryRun || inNamespace.Mode != DryRun || problems[0].Using != "mode dry-run" {
				t.Errorf("%s gives %s, %s in a namespace that enforces, and %v", key, got.Mode, inNamespace.Mode, problems)
			}
			if mended, _ := Parse(nil, &got); mended.Mode != Enforce || mended.Restrained() {
				t.Errorf("%s lasts after it is mended", key)
			}
		}
		if key == excludedKey {
			continue
		}
		disabled := mustParse(t, map[string]string{modeKey: "disabled"})
		if got, _ := Parse(map[string]string{key: value}, &disabled); got.Mode != Disabled {
			t.Errorf("%s takes a disabled guard to %s", key, got.Mode)
		}
		for cluster, want := range map[*Settings]Mode{&enforcing: DryRun, &dry: DryRun, &disabled: Disabled} {
			set := annotations(modeKey, "enforce", key, value)
			if inNamespace, inTemplate := layered(*cluster, set, nil), layered(*cluster, nil, set); inNamespace.Mode != want || inTemplate.Mode != want {
				t.Errorf("%s in an annotation gives %s and %s where the cluster has %s", key, inNamespace.Mode, inTemplate.Mode, cluster.Mode)
			}
		}
	}
}

func TestAnOnlookerClaimsNoValueThatOnlyTheGuardKnows(t *testing.T) {
	s, problems := ParseLive(map[string]string{"failure-window": "30", "max-failure": "9", "cause-kinds": "x", "max-restarts": "7", "note": "x"})
	s = layered(s, annotations("cause-kinds", "OutOfCPU=benign"), nil)
	for key, want := range map[string]Source{
		modeKey: FromDefault, "max-restarts": FromConfigMap, "failure-window": Assumed, "max-failures": Assumed, "cause-kinds": Assumed,
	} {
		if got := s.source(indexOf(key)); got != want {
			t.Errorf("%s is from %s, want %s", key, got, want)
		}
	}
	var using []string
	for _, p := range problems {
		using = append(using, p.Using)
	}
	const last = "the last good value, or "
	if diff := cmp.Diff([]string{last + "none after a restart", last + "30m after a restart", last + "max-failures 3 after a restart", ""}, using); diff != "" {
		t.Error(diff)
	}
}

func TestTheGoodNamesOfABadListAreExcluded(t *testing.T) {
	running := mustParse(t, map[string]string{excludedKey: "sandbox"})
	for want, last := range map[string]*Settings{"default": nil, "default, sandbox": &running} {
		if got, _ := Parse(map[string]string{excludedKey: "team-*, default"}, last); formatNamespaces(got.ExcludedNamespaces) != want {
			t.Errorf("excluded are %s, want %s", entry(got, excludedKey), want)
		}
	}
	if running.ExcludedNamespaces.Len() != 1 {
		t.Error("the settings in force were changed in place")
	}
}

func TestAnUnknownKeyThatIsNoTypoOnlyWarns(t *testing.T) {
	running := mustParse(t, map[string]string{"mode": "dry-run", "max-failures": "8"})
	for key, value := range map[string]string{
		"_note": "ask the platform team", "_mode": "disabled", "_max-failures": "9", "note": "dry-run until May", "node": "7", "model": "llama",
		"owner": "shop", "max-failures-reason": "flaky nodes", "max-failure-burst": "20", "rollback-mode": "off", "history-window": "24h",
		"Mode": "enforce", "dry-run": "false", "enabled": "true", "namespace-selector": "team=a",
		"quarantine": "dry-run", "quarantine-mode": "dry-run", "rollback": "dry-run", "nodes": "0", "code": "off", "demo": "false", "disable": "rollback",
	} {
		atStart, problems := Parse(map[string]string{key: value}, nil)
		reloaded, _ := Parse(map[string]string{key: value}, &running)
		inNamespace, _ := Defaults().InNamespace(annotations(key, value))
		annotated, more := Defaults().For("shop", annotations(key, value))
		for _, got := range []Settings{atStart, reloaded, inNamespace, annotated} {
			if diff := cmp.Diff(Defaults().Entries(), got.Entries()); diff != "" {
				t.Errorf("%s: %s changes the settings:\n%s", key, value, diff)
			}
		}
		if len(problems) != 1 || len(more) != 1 || problems[0].Using+more[0].Using != "" {
			t.Errorf("%s: %s gives problems %v and %v, want a plain warning each", key, value, problems, more)
		}
	}
}

func TestAMisspeltKeyIsIgnored(t *testing.T) {
	for typed, key := range map[string]string{
		"max-failure": "max-failures", "maxRestarts": "max-restarts", "max-faliure-rate": "max-failure-rate", "keep-failed-pod": "keep-failed-pods",
		"retry_delay": "retry-delay", "failure-windows": "failure-window", "revisionguard.dev/stable-after": "stable-after",
		"excluded-namespace": excludedKey,
	} {
		got, problems := Parse(map[string]string{typed: "50"}, nil)
		if !cmp.Equal(Defaults(), got, ignoreSources) || problems[0].Using != key+" "+got.valueOf(key) {
			t.Errorf("%s gives %v and %v", typed, got.Entries(), problems)
		}
	}
	both := []string{"max-failure", "50", "max-failures", "8"}
	cluster, _ := Parse(map[string]string{both[0]: both[1], both[2]: both[3]}, nil)
	annotated, _ := Defaults().For("shop", annotations(both...))
	if cluster.MaxFailures != 8 || annotated.MaxFailures != 8 {
		t.Errorf("beside a misspelt key, max-failures is %d and %d, want its own 8", cluster.MaxFailures, annotated.MaxFailures)
	}
}
