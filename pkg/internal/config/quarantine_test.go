package config

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/intstr"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

const goldenQuarantinePath = "testdata/quarantine-v1.yaml"

func TestTheKeysOfQuarantineAreStillRead(t *testing.T) {
	want := Quarantine{Mode: Enforce, After: 5, Duration: 10 * time.Minute, MaxNodes: intstr.FromString("25%")}
	if got := mustParse(t, readConfigMap(t, goldenQuarantinePath).Data).QuarantineInForce(); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestNoAnnotationSetsAKeyOfQuarantine(t *testing.T) {
	for key, value := range readConfigMap(t, goldenQuarantinePath).Data {
		got, problems := Defaults().For("shop", map[string]string{guard.AnnotationPrefix + key: value})
		if diff := cmp.Diff(Defaults(), got, ignoreSources); diff != "" || len(problems) != 1 || !strings.Contains(problems[0].Advice, "only the ConfigMap") {
			t.Errorf("%s gives problems %v (-want +got):\n%s", key, problems, diff)
		}
	}
}

func TestTheWeakerOfModeAndNodeQuarantineWins(t *testing.T) {
	strongestFirst := []string{"enforce", "dry-run", "disabled"}
	for i, mode := range strongestFirst {
		for j, own := range strongestFirst {
			if got := mustParse(t, map[string]string{"mode": mode, "node-quarantine": own}).QuarantineInForce(); string(got.Mode) != strongestFirst[max(i, j)] {
				t.Errorf("mode %s and node-quarantine %s give %s", mode, own, got.Mode)
			}
		}
	}
}

func TestABudgetIsRoundedDownButAllowsOne(t *testing.T) {
	for _, c := range []struct {
		budget      string
		nodes, want int
	}{{"10%", 3, 1}, {"10%", 19, 1}, {"10%", 20, 2}, {"100%", 7, 7}, {"0%", 50, 0}, {"0", 50, 0}, {"4", 50, 4}} {
		if got := mustParse(t, map[string]string{"max-quarantined-nodes": c.budget}).Quarantine.Budget(c.nodes); got != c.want {
			t.Errorf("%s of %d nodes is %d, want %d", c.budget, c.nodes, got, c.want)
		}
	}
}

func TestEveryPercentageIsRoundedAsInWholeNumbers(t *testing.T) {
	for percent := 1; percent <= 100; percent++ {
		q := mustParse(t, map[string]string{"max-quarantined-nodes": fmt.Sprintf("%03d %%", percent)}).Quarantine
		for nodes := 1; nodes <= 5000; nodes++ {
			if got, want := q.Budget(nodes), max(1, nodes*percent/100); got != want {
				t.Fatalf("%d%% of %d nodes is %d, want %d", percent, nodes, got, want)
			}
		}
	}
}
