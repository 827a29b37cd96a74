package failure

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

var update = flag.Bool("update", false, "rewrite the list in docs/causes.md")

// The names, kinds and blames are public, so a change to one must be made twice.
func TestPublicCauses(t *testing.T) {
	want := map[string][]guard.Cause{
		"permanent workload ends":     {"EphemeralStorageExceeded", "PodSpecRejected"},
		"permanent node ends":         {"OutOfCPU", "OutOfMemory", "OutOfEphemeralStorage", "OutOfPods", "OutOfResource", "NodePressureRejected", "NodeAdmissionFailed"},
		"transient node ends":         {"NodePressureEvicted"},
		"permanent unknown ends":      {"PodFailed"},
		"benign none ends":            {"Disrupted"},
		"permanent workload restarts": {"OOMKilled", "HookFailed"},
		"permanent unknown restarts":  {"CrashLoop", "ContainerCannotRun", "ProbeFailed"},
		"permanent node restarts":     {"InotifyExhausted"},
		"transient workload blocks":   {"ImagePullFailed", "ConfigMissing", "NeverReady"},
		"transient node blocks":       {"SandboxFailed"},
		"transient unknown blocks":    {"VolumeUnavailable", "ReadinessLost"},
		"transient cluster blocks":    {"Unschedulable", "NodesCordoned", "PodCreationRefused"},
	}
	got := map[string][]guard.Cause{}
	for _, c := range Causes() {
		group := fmt.Sprintf("%s %s %s", KindOf(c), BlameOf(guard.Tally{Cause: c}), effectNames[EffectOf(c)])
		got[group] = append(got[group], c)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("causes (-want +got):\n%s", diff)
	}
}

func TestCauseNames(t *testing.T) {
	if got, ok := ParseCause(" outofcpu"); got != OutOfCPU || !ok {
		t.Errorf("ParseCause() = %q, %t", got, ok)
	}
	if got, ok := ParseCause("OutOf"); ok {
		t.Errorf("ParseCause() took part of a name for %s", got)
	}
	if !Known(OutOfCPU) || Known("OutOfcpu") || (Failure{Cause: "OutOfcpu"}).Vague() {
		t.Error("a name is known only in its exact spelling")
	}
}

func TestDocsListEveryCause(t *testing.T) {
	const (
		path   = "../../../docs/causes.md"
		marker = "<!-- The rest is generated from the tables in pkg/internal/failure. -->\n"
	)
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	intro, _, ok := strings.Cut(string(page), marker)
	if !ok {
		t.Fatalf("docs/causes.md lacks the line %q", marker)
	}
	want := intro + marker + causeList()
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(want, string(page)); diff != "" {
		t.Errorf("docs/causes.md is stale. Run: go test ./pkg/internal/failure -run Docs -update\n%s", diff)
	}
}

func causeList() string {
	headings := map[Effect]string{Ends: "The pod ends", Restarts: "A container restarts", Blocks: "The pod cannot start"}
	var list strings.Builder
	list.WriteString("\n| Cause | Effect | Kind | Blame |\n|---|---|---|---|\n")
	for _, r := range table {
		fmt.Fprintf(&list, "| [`%s`](#%s) | %s | %s | %s |\n", r.cause, strings.ToLower(string(r.cause)), effectNames[r.effect], r.kind, r.blame)
	}
	for _, effect := range []Effect{Ends, Restarts, Blocks} {
		fmt.Fprintf(&list, "\n## %s\n", headings[effect])
		for _, r := range table {
			if r.effect == effect {
				fmt.Fprintf(&list, "\n### %s\n\n%s\n\n**What to do.** %s.\n", r.cause, r.meaning, Hint([]guard.Tally{{Cause: r.cause, Count: 1, Facts: exampleFacts(app)}}, shop))
				listVariants(&list, r.cause)
			}
		}
	}
	list.WriteString("\n## Injected containers\n\nThe guard knows these by name, and a hint says where to change them. The tables above take `istio-proxy` as their example.\n\n| Container | Added by | Configured in |\n|---|---|---|\n")
	for _, i := range injectors {
		fmt.Fprintf(&list, "| %s | %s | %s |\n", code(i.containers), i.name, escaped(i.place))
	}
	return list.String()
}

func listVariants(list *strings.Builder, cause guard.Cause) {
	if len(variants[cause]) > 0 {
		list.WriteString("\n| Variant | Evidence | Blame | What to do |\n|---|---|---|---|\n")
	}
	for _, v := range variants[cause] {
		signs := []string{code(v.words), around("reason ", code(v.reasons), ""), around("container ", code(v.containers), ""), around("exit code ", code(v.codes), "")}
		if v.test != nil {
			signs = append(signs, v.test.meaning)
		}
		signs = slices.DeleteFunc(signs, func(sign string) bool { return sign == "" })
		example := app
		if v.test == inInjected {
			example = "istio-proxy"
		} else if v.containers != nil {
			example = v.containers[0]
		}
		hint := Hint([]guard.Tally{{Cause: cause, Variant: v.name, Count: 1, Facts: exampleFacts(example)}}, shop)
		fmt.Fprintf(list, "| %s | %s | %s | %s |\n", v.name, strings.Join(signs, "; and "), v.blame, escaped(hint))
	}
}

func exampleFacts(container string) guard.Facts {
	return guard.Facts{Container: container, Limit: "1Gi"}
}

func code[T string | int32](items []T) string {
	var quoted []string
	for _, item := range items {
		quoted = append(quoted, "`"+strings.TrimSpace(fmt.Sprint(item))+"`")
	}
	return strings.Join(quoted, ", ")
}

func escaped(text string) string { return strings.ReplaceAll(text, "*", `\*`) }
