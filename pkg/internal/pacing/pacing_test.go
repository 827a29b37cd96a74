package pacing

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

func TestSteer(t *testing.T) {
	const (
		notA      = "{key: metadata.name, operator: NotIn, values: [a]}"
		notB      = "{key: metadata.name, operator: NotIn, values: [b]}"
		onlyC     = "{key: metadata.name, operator: In, values: [c]}"
		gpu       = "matchExpressions: [{key: gpu, operator: Exists}]"
		preferred = "preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {" + gpu + "}}]"
		spread    = "podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone}]}"
	)
	required := func(terms string) string {
		return "requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [" + terms + "]}"
	}
	with := func(terms string) string { return "{nodeAffinity: {" + required(terms) + "}}" }
	parse := func(text string) (affinity *corev1.Affinity) {
		if err := yaml.UnmarshalStrict([]byte(text), &affinity); err != nil {
			t.Fatal(err)
		}
		return affinity
	}
	for name, tc := range map[string]struct{ before, nodes, want, avoided string }{
		"no nodes change nothing":   {"null", "", "null", ""},
		"no affinity gets one term": {"null", "b a", with("{matchFields: [" + notB + "," + notA + "]}"), "a b"},
		"other affinities stay": {
			"{" + spread + ", nodeAffinity: {" + preferred + "}}", "a",
			"{" + spread + ", nodeAffinity: {" + preferred + "," + required("{matchFields: ["+notA+"]}") + "}}", "a",
		},
		"each term is narrowed at its end": {
			with("{" + gpu + "}, {matchFields: [" + onlyC + "]}"), "a",
			with("{" + gpu + ", matchFields: [" + notA + "]}, {matchFields: [" + onlyC + "," + notA + "]}"), "a",
		},
		"an empty term stays empty":           {with("{}, {" + gpu + "}"), "a", with("{}, {" + gpu + ", matchFields: [" + notA + "]}"), "a"},
		"a pod that fits nowhere still won't": {with("{}"), "a", with("{}"), ""},
		"no node is added twice":              {with("{matchFields: [" + notB + "]}"), "a b a", with("{matchFields: [" + notB + "," + notA + "]}"), "a b"},
	} {
		t.Run(name, func(t *testing.T) {
			before := parse(tc.before)
			got := Steer(before, strings.Fields(tc.nodes))
			if diff := cmp.Diff(parse(tc.want), got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			if diff := cmp.Diff(parse(tc.before), before); diff != "" {
				t.Errorf("The argument was changed:\n%s", diff)
			}
			if avoided := strings.Join(Avoided(got), " "); avoided != tc.avoided {
				t.Errorf("It avoids %q, want %q", avoided, tc.avoided)
			}
		})
	}
}

func TestOnlyTheGuardsGateCounts(t *testing.T) {
	pod := &corev1.Pod{Spec: corev1.PodSpec{SchedulingGates: []corev1.PodSchedulingGate{{Name: "kueue.x-k8s.io/admission"}}}}
	if Gated(pod) {
		t.Error("Another's gate counts")
	}
	pod.Spec.SchedulingGates = append(pod.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: guard.SchedulingGate})
	if !Gated(pod) {
		t.Error("The guard's gate does not count")
	}
}

func TestAGatedPodSortsLast(t *testing.T) {
	generate := func(prefix, random string) string { return prefix[:min(len(prefix), 58)] + random }
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for length := 1; length <= 63; length++ {
		for _, letter := range []string{"a", "y", "z"} {
			deployment := "a" + strings.Repeat(letter, length-1)
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
				GenerateName: deployment + "-54d6b-", Labels: map[string]string{"pod-template-hash": "54d6b"},
			}}
			names := []string{generate(pod.GenerateName, "zzzzz"), generate(deployment+"-ffffffffff-", "zzzzz")}
			for _, later := range []time.Duration{0, time.Millisecond, 27 * time.Millisecond, time.Hour, 100 * 365 * 24 * time.Hour} {
				prefix := GatedNamePrefix(pod, now.Add(later))
				name := generate(prefix, "22222")
				if last := slices.Max(names); name <= last {
					t.Errorf("%s does not sort after %s", name, last)
				}
				if problems := validation.IsDNS1123Label(prefix + "22222"); len(problems) > 0 {
					t.Errorf("%s is no hostname: %s", name, problems)
				}
				names = append(names, generate(prefix, "zzzzz"))
			}
		}
	}
}
