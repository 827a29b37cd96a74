package config

import (
	"strings"
	"testing"
)

func TestASettingOnAServiceAndNotItsTemplateIsMisplaced(t *testing.T) {
	for _, c := range []struct {
		service, template map[string]string
		want              string
	}{
		{annotations("mode", "disabled"), nil, `revisionguard.dev/mode: "disabled" has no effect on the Service's own metadata: set revisionguard.dev/mode in spec.template`},
		{annotations("max-failures", "5"), annotations("max-failures", "9"), `"5" has no effect`},
		{annotations("max-failure", "5"), nil, "set revisionguard.dev/max-failures in"},
		{annotations("node-quarantine", "enforce"), nil, "only the ConfigMap can set node-quarantine"},
		{annotations("mode", "disabled"), annotations("mode", "disabled"), ""},
		{annotations("history", "{}", "owner", "shop"), nil, ""},
		{map[string]string{"mode": "disabled"}, nil, ""},
	} {
		if got := strings.Join(Misplaced(c.service, c.template), "\n"); !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%v with the template %v gives %q, want %q", c.service, c.template, got, c.want)
		}
	}
}

func TestEveryKeyIsMisplacedUnderItsOwnName(t *testing.T) {
	for _, k := range keys {
		got := AsLabels(annotations(k.name, "enforce"), nil)
		if len(got) != 1 || !strings.HasSuffix(strings.TrimSuffix(got[0], " as an annotation"), k.name) {
			t.Errorf("%s gives %q", k.name, got)
		}
	}
}
