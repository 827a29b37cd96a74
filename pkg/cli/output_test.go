package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

func (r result) prints(want string) {
	r.t.Helper()
	if r.ok(); r.stdout != want {
		r.t.Errorf("Got %q, want %q", r.stdout, want)
	}
}

// columns wants the first words of each line, and no other line.
func (r result) columns(want ...string) {
	r.t.Helper()
	var got []string
	for line := range strings.Lines(r.ok().stdout) {
		got = append(got, strings.Join(strings.Fields(line)[:2], " "))
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("Want lines that begin %q of:\n%s", want, r.stdout)
	}
}

func ofTeam(team string) func(*hold.Objects) {
	return func(o *hold.Objects) { o.Revision.Labels["team"] = team }
}

// twoTeams has a failing and a healthy revision of the team shop, and a failing one of the team lab.
func twoTeams(t *testing.T) *world {
	w := newWorld(t)
	w.revision("cart-1", ofTeam("shop"), publishes(failingOn("node-7")))
	w.revision("cart-2", ofTeam("shop"), readyWith(1))
	w.revision("model-1", ofTeam("lab"), publishes(failingOn("node-8")))
	for name, pool := range map[string]string{"node-7": "gpu", "node-8": "cpu", "node-9": "gpu"} {
		w.add(&corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"pool": pool}},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		})
	}
	return w
}

func TestTemplatesSeeTheFieldsOfTheJSON(t *testing.T) {
	w := twoTeams(t)
	file := func(text string) string {
		name := filepath.Join(t.TempDir(), "template")
		w.must(os.WriteFile(name, []byte(text), 0o600))
		return name
	}
	const path, template = `{range .items[*]}{.name}={.failures} {end}`, `{{range .items}}{{.name}}={{.failures}} {{end}}`
	for _, flags := range [][]string{
		{"-o", "jsonpath=" + path}, {"-o", "jsonpath-file=" + file(path)}, {"-o", "jsonpath", "--template", path},
		{"-o", "go-template=" + template}, {"-o", "go-template-file=" + file(template)}, {"--template", template},
	} {
		for _, command := range [][]string{{"status"}, {"history"}, {"why", "cart-1", "model"}} {
			w.run(slices.Concat(command, flags)...).prints("cart-1=77 model-1=77 ")
		}
		w.run(append([]string{"nodes"}, flags...)...).prints("node-7=77 node-8=77 ")
	}
	w.run("status", "-o", `jsonpath={.items[?(@.failures>70)].name}{.nosuch}`).prints("cart-1 model-1")
	offline(t, "", "version", "-o", "jsonpath={.version}").prints("v1.2.3")
	offline(t, "", "version", "-o", "JSON").ok(`"version": "v1.2.3"`)
}

func TestATemplatePrintsALargeCountInFull(t *testing.T) {
	w := newWorld(t)
	status := failingOn("node-7")
	status.Failures = 21_000_000
	w.revision("app-1", publishes(status))
	w.run("status", "-o", "jsonpath={.items[0].failures}").prints("21000000")
}

func TestABadOutputFlagIsRefusedBeforeAnyRequest(t *testing.T) {
	w := newWorld(t)
	for format, want := range map[string]string{
		"table": `"table" is no output format of this command: want json, yaml, wide, name, jsonpath=`, "jsonpath={.items": "error parsing jsonpath",
		"go-template={{": "error parsing template", "jsonpath=": "is empty", "jsonpath": "no template given", "jsonpath-file=nosuch": "nosuch: no such file",
	} {
		w.run("status", "-o", format).fails(want, "see kn revision guard status --help")
	}
	w.run("status", "-l", "a in b").fails(`invalid argument "a in b" for "-l, --selector"`)
	w.run("why", "app", "-o", "wide").fails("want json, yaml, name,")
	if n := w.requests("list", "revisions"); n > 0 {
		t.Errorf("It made %d requests", n)
	}
	if r := w.run("status", "-o", "go-template={{index .items 3}}").fails("index out of range"); r.stdout != "" {
		t.Errorf("A template that failed printed %q", r.stdout)
	}
}

func TestNamesAreThoseOfKubectlAndOfEveryCommand(t *testing.T) {
	w := twoTeams(t)
	const revisions = "revision.serving.knative.dev/cart-1\nrevision.serving.knative.dev/model-1\n"
	for _, command := range []string{"status", "history"} {
		w.run(command, "-o", "name").prints(revisions)
	}
	for _, command := range []string{"status", "history", "why"} {
		w.run(append([]string{command, "-o", "name"}, strings.Fields(revisions)...)...).prints(revisions)
	}
	w.run("nodes", "-o", "name").prints("node/node-7\nnode/node-8\n")
	w.run("nodes", "node/node-8", "-o", "name").prints("node/node-8\n")

	// kubectl get would not find these.
	w.must(w.serving.ServingV1().Revisions(ns).Delete(t.Context(), "cart-1", metav1.DeleteOptions{}))
	w.must(w.kube.CoreV1().Nodes().Delete(t.Context(), "node-7", metav1.DeleteOptions{}))
	w.run("history", "-o", "name").prints("revision.serving.knative.dev/model-1\n")
	w.run("nodes", "-o", "name").prints("node/node-8\n")
}

func TestWideAddsColumnsAndNoHeadersLeavesOnlyRows(t *testing.T) {
	w := twoTeams(t)
	w.run("status").ok("!SERVICE", "!The published fix")
	w.run("status", "-o", "wide").ok("NEXT RETRY SERVICE AVOIDING FIX", "cart node-7 The published fix")
	w.run("history", "cart-1", "-o", "wide").ok("SERVICE NODES", "cart 77 on node-7")
	w.run("nodes", "-o", "wide").ok("CAUSES TO BLAME QUARANTINE", "77 OutOfCPU 77 -")

	w.run("status", "--no-headers").columns("cart-1 failing", "model-1 failing")
	w.run("status", "--no-headers", "-A").columns("demo cart-1", "demo model-1")
	w.run("history", "model", "--no-headers").columns("model-1 failing")
	w.run("nodes", "--no-headers").columns("node-7 Ready", "node-8 Ready")
	for _, command := range []string{"status", "history", "nodes"} {
		w.run(command, "--no-headers", "-l", "team=none").prints("")
	}
}

func TestASelectorGoesByTheLabelsOfRevisions(t *testing.T) {
	w := twoTeams(t)
	for range 2 {
		w.run("status", "-l", "team=shop").ok("cart-1", "!model-1")
		w.run("status", "-A", "--selector", "team notin (shop)").ok("model-1", "!cart-1")
		w.run("status", "-l", "team=none").ok("among 0 revisions")
		w.run("history", "-l", "team=lab").ok("model-1", "!cart-1", "!deleted")
		w.run("why", "-l", "team=shop").ok("Revision cart-1", "Revision cart-2", "!model-1")
		if !w.silent {
			w.pod("cart-1", 2*time.Minute, "node-7", rejected)
			w.pod("model-1", 2*time.Minute, "node-8", rejected)
			w.stopController()
		}
	}
	w.run("why", "-l", "team=none").fails("no revision in namespace demo has the labels team=none")
	for _, command := range []string{"status", "why", "history", "nodes"} {
		w.run(command, "cart", "-l", "team=shop").fails("give either names or -l")
	}
}

func TestStatusListsWhatIsNamedThoughItIsHealthy(t *testing.T) {
	w := twoTeams(t)
	w.revision("cart-0")
	w.run("status", "cart", "--no-headers").columns("cart-2 healthy", "cart-1 failing")
	w.run("status", "cart", "cart-0", "cart-1", "--no-headers").columns("cart-2 healthy", "cart-1 failing", "cart-0 healthy")
	w.run("status", "cart").ok("why cart-1 -n demo")
	w.run("status", "cart-2").ok("cart-2 healthy - - 0 0/min 1/1", "!For the fix")
	w.run("status", "cart", "nosuch").fails(`no revision or service named "nosuch"`)
	w.run("status", "cart", "-A").fails("give -n in place of -A")
}

func TestStatusWatchOutlastsWhatIsNamed(t *testing.T) {
	w := twoTeams(t)
	out := w.watchStatus("model")
	if line := out.next(); !strings.Contains(line, "demo/model-1 is failing") {
		t.Errorf("It begins with %q", line)
	}
	w.must(w.serving.ServingV1().Revisions(ns).Delete(t.Context(), "model-1", metav1.DeleteOptions{}))
	out.nextEndsIn("demo/model-1 is deleted")
}

func TestStatusWatchSaysWhyARevisionHasLeftTheList(t *testing.T) {
	w := twoTeams(t)
	out := w.watchStatus("-l", "team=lab")
	out.next()
	rev, err := w.serving.ServingV1().Revisions(ns).Get(t.Context(), "model-1", metav1.GetOptions{})
	w.must(err)
	rev.Labels["team"] = "shop"
	_, err = w.serving.ServingV1().Revisions(ns).Update(t.Context(), rev, metav1.UpdateOptions{})
	w.must(err)
	out.nextEndsIn("demo/model-1 is deleted, or no longer has the labels")
}

func TestStatusWatchClaimsNoRecoveryAfterADeploy(t *testing.T) {
	w := newWorld(t)
	w.revision("cart-1", readyWith(1))
	out := w.watchStatus("cart")
	out.next()
	w.revision("cart-2", readyWith(1))
	if lines := out.next() + "\n" + out.next(); !strings.HasSuffix(lines, "demo/cart-1 is no longer the newest") {
		t.Errorf("It prints %q", lines)
	}
}

func TestNodesListsWhatIsNamedOrSelected(t *testing.T) {
	w := twoTeams(t)
	w.run("nodes", "node-9", "node-7", "--no-headers").columns("node-9 Ready", "node-7 Ready")
	w.run("nodes", "-l", "pool=gpu", "--no-headers").columns("node-7 Ready")
	// One row does not make it the only node to blame.
	w.run("nodes", "node-7").ok("It is not one node", "!node-8", "!kubectl cordon")
	w.run("nodes", "node-0").fails(`there is no node named "node-0"`)
	w.forbid("list", "nodes")
	w.run("nodes", "node-7").ok("77 OutOfCPU")
	w.run("nodes", "-l", "pool=gpu").fails("-l needs the labels of the Nodes")
}
