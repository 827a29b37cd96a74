package config

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

func TestEveryKeyAboutRevisionsCanBeOverridden(t *testing.T) {
	data := readConfigMap(t, goldenPath).Data
	delete(data, exampleKey)
	delete(data, excludedKey)
	annotations := map[string]string{}
	for key, value := range data {
		annotations[guard.AnnotationPrefix+key] = value
	}
	got, problems := Defaults().For("shop", annotations)
	if diff := cmp.Diff(mustParse(t, data), got, ignoreSources); diff != "" || problems != nil {
		t.Errorf("For() has problems %v (-want +got):\n%s", problems, diff)
	}
	for key := range data {
		if !strings.HasSuffix(entry(got, key), "(annotation)") {
			t.Errorf("%s is %s, want it from the annotation", key, entry(got, key))
		}
	}
}

func TestWeakerModeWins(t *testing.T) {
	strongestFirst := []string{"enforce", "dry-run", "disabled"}
	for i, cluster := range strongestFirst {
		s := mustParse(t, map[string]string{"mode": cluster, "excluded-namespaces": "sandbox"})
		for j, service := range strongestFirst {
			annotations := map[string]string{"revisionguard.dev/mode": service}
			if got, _ := s.For("shop", annotations); string(got.Mode) != strongestFirst[max(i, j)] {
				t.Errorf("%s in the cluster and %s on the service give %s", cluster, service, got.Mode)
			}
			if got, _ := s.For("sandbox", annotations); entry(got, "mode") != "disabled (excluded-namespaces)" {
				t.Errorf("an excluded namespace has mode %s", entry(got, "mode"))
			}
		}
	}
}

func TestCauseKindsMergeAndLeaveTheClustersAlone(t *testing.T) {
	cluster := mustParse(t, map[string]string{"cause-kinds": "OutOfCPU=transient, CrashLoop=transient"})
	service, _ := cluster.For("shop", map[string]string{"revisionguard.dev/cause-kinds": "CrashLoop=benign"})
	got := []failure.Kind{service.Kind(failure.OutOfCPU), service.Kind(failure.CrashLoop), service.Kind(failure.OOMKilled), cluster.Kind(failure.CrashLoop)}
	if diff := cmp.Diff([]failure.Kind{failure.Transient, failure.Benign, failure.Permanent, failure.Transient}, got); diff != "" {
		t.Errorf("kinds (-want +got):\n%s", diff)
	}
}

func TestABadAnnotationIsReportedWithWhatIsInForce(t *testing.T) {
	cluster := mustParse(t, map[string]string{"max-failures": "8"})
	for name, want := range map[string]string{
		"revisionguard.dev/max-failures":        `revisionguard.dev/max-failures: bad value "shop": want a whole number from 1 to 1000000, or 0 for no limit; using 8`,
		"revisionguard.dev/mode":                "using mode dry-run",
		"revisionguard.dev/maxFailures":         "the nearest is revisionguard.dev/max-failures; using max-failures 8",
		"RevisionGuard.dev/mode":                "the nearest is revisionguard.dev/mode; using mode dry-run",
		"revisionguard.dev/excluded-namespaces": "only the ConfigMap",
		"revisionguard.dev/release":             guard.ReleaseAnnotation,
	} {
		got, problems := cluster.For("shop", map[string]string{name: "shop"})
		if len(problems) != 1 || !strings.Contains(problems[0].String(), want) {
			t.Errorf("%s gives problems %v, want one with %q", name, problems, want)
		}
		if name == "revisionguard.dev/release" && got.Mode != Enforce {
			t.Errorf("%s leaves the revision unguarded", name)
		}
	}
}

func TestNoOverrideCostsNothing(t *testing.T) {
	cluster := mustParse(t, readConfigMap(t, goldenPath).Data)
	annotations := map[string]string{"autoscaling.knative.dev/min-scale": "1", "a": "b", guard.HoldAnnotation: "{}", "revisionguard.dev/history": "{}"}
	allocations := testing.AllocsPerRun(10, func() {
		if _, problems := cluster.For("shop", annotations); problems != nil {
			t.Error(problems)
		}
	})
	if allocations > 0 {
		t.Errorf("For() allocates %v times", allocations)
	}
}
