package failure

import (
	"regexp"
	"strings"
	"testing"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

func TestEveryCommandInAHintRunsAsItStands(t *testing.T) {
	const selection = `(?:shop-abcde|-l serving.knative.dev/revision=shop-00001) -n retail`
	whole := regexp.MustCompile(`^(?:logs ` + selection + ` (?:-c app|--all-containers) --previous(?: --tail=50 --ignore-errors)?|describe pod ` + selection +
		`|get events -n retail(?: --field-selector involvedObject.name=shop-abcde)?|describe revision(?:health)? shop-00001 -n retail` +
		`|describe pvc -n retail|describe nodes|get nodes --field-selector spec.unschedulable=true)$`)
	one := Pods{Namespace: "retail", Revision: "shop-00001", Name: "shop-abcde"}
	gone := one
	gone.Gone = true
	for _, cause := range Causes() {
		for _, v := range append([]variant{{}, {name: seeMessage}}, variants[cause]...) {
			for _, pods := range []Pods{shop, shopGone, one, gone} {
				for _, known := range []guard.Facts{{Container: "app"}, {}, {Container: "app; reboot"}, {Container: "--all"}, {Container: "A/b"}} {
					hint := Hint([]guard.Tally{{Cause: cause, Variant: v.name, Count: 1, Facts: known}}, pods)
					if _, command, ok := strings.Cut(hint, "kubectl "); ok && !whole.MatchString(command) {
						t.Errorf("%s %s: kubectl %s", cause, v.name, command)
					}
				}
			}
		}
	}
}

func TestANameThatIsNoneStaysOutOfACommand(t *testing.T) {
	for pods, want := range map[Pods]string{
		{}:                           "",
		{Name: "a; reboot"}:          "",
		{Name: "--all"}:              "",
		{Name: "a", Namespace: "$x"}: " with: kubectl logs a -c app",
		{Name: "<a>", Revision: "b"}: " with: kubectl logs -l serving.knative.dev/revision=b -c app --tail=50 --ignore-errors",
	} {
		if got := pods.WithLogs("app"); got != want {
			t.Errorf("%+v: got %q, want %q", pods, got, want)
		}
	}
}
