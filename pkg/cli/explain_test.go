package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

const (
	healthyPod = `{"kind":"Pod","metadata":{"name":"fine","namespace":"demo"},"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}`
	crashedPod = `{"kind":"Pod","metadata":{"name":"crash\u001b[2J\u009b","uid":"1"},"status":{"phase":"Running","containerStatuses":[{"name":"app","restartCount":3,
		"state":{"terminated":{"exitCode":137,"message":"hunter2","finishedAt":"2026-03-02T09:00:10Z"}}}]}}`
	probeEvent = `{"kind":"Event","involvedObject":{"kind":"Pod","name":"crash\u001b[2J\u009b","uid":"1"},"reason":"Killing",
		"message":"Container app failed liveness probe, will be restarted","lastTimestamp":"2026-03-02T09:00:09Z"}`
)

func rejectedPod(n int, revision string) string {
	return fmt.Sprintf(`{"kind":"Pod","metadata":{"name":"p%d","namespace":"demo","labels":{"serving.knative.dev/revision":%q}},
		"spec":{"nodeName":"node-7"},"status":{"phase":"Failed","reason":"OutOfpods"}}`, n, revision)
}

func TestExplainJSONHasOneItemAPodInOrder(t *testing.T) {
	var got map[string][]map[string]string
	if err := json.Unmarshal([]byte(offline(t, rejectedPod(1, "a")+healthyPod, "explain", "-f", "-", "-o", "json").ok().stdout), &got); err != nil {
		t.Fatal(err)
	}
	want := map[string][]map[string]string{"items": {{
		"name": "p1", "namespace": "demo", "cause": "OutOfPods", "kind": "permanent", "blame": "node",
		"message": "node-7 rejected 1 pod for lack of pod slots", "hint": got["items"][0]["hint"],
	}, {
		"name": "fine", "namespace": "demo", "cause": "", "kind": "", "blame": "", "message": "", "hint": "",
	}}}
	if diff := cmp.Diff(want, got); diff != "" || !strings.Contains(got["items"][0]["hint"], "maxPods") {
		t.Error(diff, got)
	}
	offline(t, "kind: Service", "explain", "-f", "-", "-o", "json").ok(`"items": []`, "warning: there are no pods")
}

func TestExplainTellsOfAWorkloadThatCannotCreatePods(t *testing.T) {
	const (
		refusal = `"status":{"conditions":[{"type":"ReplicaFailure","status":"True","reason":"FailedCreate",
			"message":"pods \"app-5d8f-x2k4q\" is forbidden: exceeded quota: compute"}]}}`
		deployment = `{"kind":"Deployment","metadata":{"name":"app","namespace":"demo"},` + refusal
		replicaSet = `{"kind":"ReplicaSet","metadata":{"name":"app-5d8f","namespace":"demo","ownerReferences":[{"kind":"Deployment","name":"app"}]},` + refusal
		sound      = `{"kind":"Deployment","metadata":{"name":"app","namespace":"demo"}}`
	)
	for input, want := range map[string][]string{
		deployment:              {"deployment/app 0 PodCreationRefused", "exceeded quota: compute"},
		replicaSet + deployment: {"deployment/app 0 PodCreationRefused", "!replicaset/"},
		replicaSet + sound:      {"replicaset/app-5d8f 0 PodCreationRefused", "!deployment/"},
		deployment + healthyPod: {"deployment/app 0 PodCreationRefused", "fine 1 - - no failure"},
	} {
		offline(t, input, "explain", "-f", "-").ok(append(want, "!warning")...)
	}
	offline(t, deployment, "explain", "-f", "-", "-o", "json").ok(`"name": "app"`, `"cause": "PodCreationRefused"`, `"object": "Deployment"`)
}

func TestExplainSaysWhatItCannotJudge(t *testing.T) {
	offline(t, "kind: Service\n---\nkind: Deployment\n---\nkind: Event", "explain", "-f", "-").ok("no failure in its objects of kind Deployment, Event, Service")
	offline(t, `{"kind":"Service"}`+healthyPod, "explain", "-f", "-").ok("!warning")
	offline(t, `{"kind":"Table","apiVersion":"meta.k8s.io/v1","rows":[{"cells":["a","0/2","OutOfcpu"]}]}`, "explain", "-f", "-").
		fails("it is a Table", "kubectl get pods -o yaml")
}

func TestExplainGroupsAStorm(t *testing.T) {
	input := healthyPod + rejectedPod(0, "other")
	for n := range 300 {
		input += rejectedPod(n+1, "storm")
	}
	offline(t, input, "explain", "-f", "-").ok("fine 1 - - no failure", "p0 1 OutOfPods", "p1 300 OutOfPods node node-7 rejected 300 pods", "!p2", "OutOfPods: The kubelet")
}

func TestExplainTakesInEventsWhereverTheyStand(t *testing.T) {
	for input, cause := range map[string]string{
		crashedPod:              "CrashLoop",
		crashedPod + probeEvent: "ProbeFailed",
		probeEvent + crashedPod: "ProbeFailed",
		crashedPod + strings.Replace(probeEvent, `"uid":"1"`, `"uid":"2"`, 1): "CrashLoop",
	} {
		offline(t, input, "explain", "-f", "-").ok(cause, "4 times", "!hunter2", "!\x1b", "!\u009b")
	}
}

func TestExplainTellsACompletedJobFromAFailure(t *testing.T) {
	for pod, want := range map[string]string{
		"spec: {restartPolicy: Never}\nstatus: {phase: Succeeded}":     "no failure",
		"spec: {restartPolicy: OnFailure}\nstatus: {phase: Succeeded}": "no failure",
		"spec: {restartPolicy: Never}\nstatus: {phase: Failed}":        "PodFailed",
		"spec: {restartPolicy: Always}\nstatus: {phase: Succeeded}":    "PodFailed",
		"status: {phase: Succeeded}":                                   "PodFailed",
	} {
		offline(t, "kind: Pod\n"+pod, "explain", "-f", "-").ok(want)
	}
}

func TestExplainQuotesWhatAWaitingPodSays(t *testing.T) {
	for pod, want := range map[string]string{
		"spec: {nodeName: a}\nstatus: {phase: Pending, reason: NodeLost, message: no answer}":                                     "NodeLost: no answer",
		"spec: {nodeName: a}\nstatus: {phase: Running, reason: NodeLost}":                                                         "NodeLost",
		"status: {phase: Pending, conditions: [{type: PodScheduled, status: 'False', reason: SchedulerError, message: no bind}]}": "SchedulerError: no bind",
	} {
		offline(t, "kind: Pod\n"+pod, "explain", "-f", "-").ok(want)
	}
}

func TestExplainNamesTheSysctlForASandboxThatLacksInotify(t *testing.T) {
	const stuck = `{"kind":"Pod","metadata":{"name":"a"},"spec":{"nodeName":"n"},"status":{"phase":"Pending"}}
		{"kind":"Event","involvedObject":{"kind":"Pod","name":"a"},"reason":"FailedCreatePodSandBox","message":%q}`
	offline(t, fmt.Sprintf(stuck, "failed to create inotify fd: too many open files"), "explain", "-f", "-").ok("InotifyExhausted: Raise the sysctl")
	offline(t, fmt.Sprintf(stuck, "no IP addresses available"), "explain", "-f", "-").ok("SandboxFailed: The network plugin")
}

func TestExplainSaysThatTheGuardPacesAGatedPod(t *testing.T) {
	const gated = `{"kind":"Pod","metadata":{"name":"a","namespace":"demo","labels":{"serving.knative.dev/revision":"llm-1"}},"spec":{"schedulingGates":[{"name":%q}]},
		"status":{"phase":"Pending","conditions":[{"type":"PodScheduled","status":"False","reason":"SchedulingGated"}]}}`
	ours := fmt.Sprintf(gated, guard.SchedulingGate)
	offline(t, ours+ours, "explain", "-f", "-").ok("a 2 - - paced by the guard", "run: kn revision guard why llm-1 -n demo", "!no failure")
	offline(t, ours, "explain", "-f", "-", "-o", "jsonpath=gated={.items[0].gated}").ok("gated=true")
	offline(t, fmt.Sprintf(gated, "example.com/quota"), "explain", "-f", "-").ok("held by the scheduling gate example.com/quota", "!paced")
}

func TestExplainReadsAStatusByItself(t *testing.T) {
	offline(t, `{"phase":"Failed","reason":"OutOfpods"}`, "explain", "-f", "-").ok("OutOfPods")
}

func TestExplainNamesAPastedCommand(t *testing.T) {
	for _, prompt := range []string{"$ kubectl", "[root@node ~]# kubectl", `PS C:\> oc`, "kubectl"} {
		offline(t, prompt+" get pod a -o json\n"+healthyPod, "explain", "-f", "-").fails("at line 1, which begins", "get pod a")
	}
	offline(t, "# kubectl get pod a -o yaml\nkind: Pod\nstatus: {phase: Failed}", "explain", "-f", "-").ok("PodFailed")
}

func TestExplainNamesTheFaultAndTheCommand(t *testing.T) {
	offline(t, "", "explain", "-f", "-").fails("cannot use standard input: it is empty. To get a good file, run: kubectl get pods -o yaml")
	offline(t, "", "explain", "-f", filepath.Join(t.TempDir(), "missing")).fails("cannot read", "missing")
	offline(t, "", "explain", "-f", t.TempDir()).fails("cannot read")
	offline(t, "", "explain", "pods.yaml").fails("name the file with -f")
	offline(t, "", "explain", "-f", "a", "-f", "b").fails("only one file")
	offline(t, "", "explain", "-f", "-", "-o", "wide").fails("want json, yaml, jsonpath=")
}

func mustBePlainText(t *testing.T, r result) {
	if i := strings.IndexFunc(r.stdout+r.stderr, func(c rune) bool { return c != '\n' && !unicode.IsPrint(c) }); i >= 0 {
		t.Errorf("Byte %d of the output does not print: %q", i, r.stdout+r.stderr)
	}
	if r.err != nil && strings.Contains(r.err.Error(), "\n") {
		t.Errorf("The error has several lines: %v", r.err)
	}
}

func FuzzExplain(f *testing.F) {
	for _, seed := range []string{healthyPod, crashedPod + probeEvent, rejectedPod(1, "a"), "kind: Pod\nstatus:\n  reason: \"\\e[2J\"\n", "\x1b: ["} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		mustBePlainText(t, offline(t, input, "explain", "-f", "-"))
		if r := offline(t, input, "explain", "-f", "-", "-o", "json"); r.err == nil && !json.Valid([]byte(r.stdout)) {
			t.Errorf("Not JSON: %s", r.stdout)
		}
	})
}

// BenchmarkExplain reads dumps of pods of 11 KB of JSON each.
func BenchmarkExplain(b *testing.B) {
	pod, err := os.ReadFile("../internal/failure/testdata/EphemeralStorageExceeded--over-2Mi.json")
	if err != nil {
		b.Fatal(err)
	}
	variable := "\n" + `{"name": "SOME_SETTING", "value": "a value that is about as long as most are"},`
	variables := `"env": [` + strings.Repeat(variable, (11_000-len(pod))/len(variable)) + `{}], "image":`
	pod = bytes.Replace(pod, []byte(`"image":`), []byte(variables), 1)
	item, err := yaml.JSONToYAML(fmt.Appendf(nil, "[%s]", pod))
	if err != nil {
		b.Fatal(err)
	}
	for _, n := range []int{2_000, 20_000} {
		for _, format := range []string{"json", "yaml"} {
			b.Run(fmt.Sprint(format, "/", n), func(b *testing.B) {
				dump := fmt.Appendf(nil, `{"items":[%s%s],"kind":"List"}`, bytes.Repeat(append(pod, ','), n-1), pod)
				if format == "yaml" {
					dump = fmt.Appendf(nil, "items:\n%skind: List\n", bytes.Repeat(item, n))
				}
				b.SetBytes(int64(len(dump)))
				b.ReportAllocs()
				for b.Loop() {
					executeOn(b, &env{}, bytes.NewReader(dump), "kn-revision-guard", "explain", "-f", "-").ok(fmt.Sprint(n, " EphemeralStorageExceeded"))
				}
			})
		}
	}
}
