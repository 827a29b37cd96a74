package failure

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// maxHint is what the longest hint comes to with the longest names and detail.
const maxHint = 700

func tally(cause guard.Cause, node string, count int32, detail string) guard.Tally {
	return guard.Tally{Cause: cause, Node: node, Count: count, First: at(0), Last: at(int(count) - 1), Detail: detail}
}

func with(known guard.Facts, t guard.Tally) guard.Tally {
	t.Facts = known
	return t
}

func TestLead(t *testing.T) {
	of := func(cause guard.Cause, count int32) guard.Tally { return tally(cause, "", count, "") }
	tests := []struct {
		name    string
		tallies []guard.Tally
		want    guard.Cause
	}{
		{"nothing counted", []guard.Tally{of(OutOfCPU, 0)}, ""},
		{"the workload's comes first", []guard.Tally{of(OutOfCPU, 400), of(EphemeralStorageExceeded, 1)}, EphemeralStorageExceeded},
		{"even if it only restarts", []guard.Tally{of(OutOfCPU, 400), of(OOMKilled, 1)}, OOMKilled},
		{"ends before restarts", []guard.Tally{of(CrashLoop, 9), of(PodFailed, 1)}, PodFailed},
		{"restarts before blocks", []guard.Tally{of(Unschedulable, 9), of(CrashLoop, 1)}, CrashLoop},
		{"a changing sandbox outnumbers the crash that it first seemed", []guard.Tally{of(CrashLoop, 2), {Cause: SandboxFailed, Variant: sandboxChanged, Count: 4}}, SandboxFailed},
		{"nobody's fault comes last", []guard.Tally{of(Disrupted, 20), of(NodesCordoned, 1)}, NodesCordoned},
		{"the greater sum over nodes", []guard.Tally{of(OutOfCPU, 3), tally(OutOfPods, "a", 2, ""), tally(OutOfPods, "b", 2, "")}, OutOfPods},
		{"then the table's order", []guard.Tally{of(OutOfPods, 2), of(OutOfCPU, 2)}, OutOfCPU},
	}
	for _, test := range tests {
		for range 2 {
			if got := Lead(test.tallies); got != test.want {
				t.Errorf("%s: Lead() = %q, want %q", test.name, got, test.want)
			}
			slices.Reverse(test.tallies)
		}
	}
}

func TestDescribe(t *testing.T) {
	const figures = "requested 1025m, used 1305m of 2000m"
	tests := []struct {
		tallies []guard.Tally
		want    string
	}{
		{nil, ""},
		{[]guard.Tally{tally(OutOfCPU, "node-7", 2, figures), with(guard.Facts{Limit: "2Mi"}, tally(EphemeralStorageExceeded, "node-7", 3, "limit 2Mi"))},
			"3 pods were evicted for using more than their 2Mi of ephemeral storage; node-7 rejected 2 pods in 1s for lack of CPU (" + figures + ")"},
		{[]guard.Tally{tally(EphemeralStorageExceeded, "", 1, "")}, "1 pod was evicted for using more than its limit of ephemeral storage"},
		{[]guard.Tally{with(guard.Facts{Limit: "1Gi", Volume: "cache"}, tally(EphemeralStorageExceeded, "", 1, "any words"))}, "1 pod was evicted for using more than its 1Gi of ephemeral storage (emptyDir volume cache)"},
		{[]guard.Tally{tally(OutOfCPU, "", 1, "")}, "the node rejected 1 pod for lack of CPU"},
		{[]guard.Tally{tally(OutOfCPU, "a", 1, "older"), tally(OutOfCPU, "b", 3, figures)}, "b and a rejected 4 pods in 2s for lack of CPU (b: " + figures + ")"},
		{[]guard.Tally{tally(OutOfPods, "a", 1, ""), tally(OutOfPods, "b", 1, ""), tally(OutOfPods, "c", 1, ""), tally(OutOfPods, "d", 1, ""), tally(OutOfPods, "e", 1, "")},
			"a, b, c and 2 more nodes rejected 5 pods for lack of pod slots"},
		{[]guard.Tally{tally(PodFailed, "a", 1, ""), tally(PodFailed, "", 7, "")}, "8 pods ended unexpectedly on a and other nodes"},
		{[]guard.Tally{tally(CrashLoop, "a", 1, "container app, exit code 2")}, "a container exited once (container app, exit code 2)"},
		{[]guard.Tally{tally(OOMKilled, "a", 2, ""), tally(OOMKilled, "b", 3, "")}, "containers ran out of memory 5 times"},
		{[]guard.Tally{tally("FromANewerRelease", "", 2, "")}, "2 pods ended unexpectedly"},
	}
	for _, test := range tests {
		for range 2 {
			if got := Describe(test.tallies); got != test.want {
				t.Errorf("Describe() = %q\nwant %q", got, test.want)
			}
			slices.Reverse(test.tallies)
		}
	}
}

func TestHintNamesTheFix(t *testing.T) {
	from := func(options ...option) guard.Tally {
		return told(first(options...))[0]
	}
	tests := []struct {
		tally guard.Tally
		want  []string
	}{
		{from(failed("Evicted", overLimit)), []string{"Raise resources.limits.ephemeral-storage above 2Mi", "config-defaults"}},
		{from(failed("Evicted", `Usage of EmptyDir volume "cache" exceeds the limit "64Mi". `)), []string{"sizeLimit of emptyDir volume cache above 64Mi"}},
		{from(failed("Evicted", `Container queue-proxy exceeded its local ephemeral storage limit "1Gi". `)), []string{"queue.sidecar.serving.knative.dev/ephemeral-storage-resource-limit above 1Gi", "config-deployment"}},
		{from(container(app, 0, exited("OOMKilled", 137, 20), none)), []string{"Raise resources.limits.memory"}},
		{from(container(queueProxy, 0, exited("OOMKilled", 137, 20), none)), []string{"queue.sidecar.serving.knative.dev/memory-resource-limit"}},
		{from(unplaced("Unschedulable", "0/3 nodes are available: 3 Insufficient cpu.")), []string{"Add nodes"}},
		{from(unplaced("Unschedulable", "0/3 nodes are available: pod has unbound immediate PersistentVolumeClaims.")), []string{"kubectl describe pvc"}},
		{from(unplaced("Unschedulable", `0/3 nodes are available: persistentvolumeclaim "models" not found.`)), []string{"Create the PersistentVolumeClaim"}},
		{from(failed("OutOfcpu", noCPU)), []string{"node-7", "disagree", "requested 1025m, used 1305m of 2000m"}},
		{from(failed("Evicted", lowDisk)), []string{"no request goes first", "resources.requests.ephemeral-storage", "what fills node-7", "10%", "15%"}},
		{from(failed("Evicted", "The node was low on resource: memory. ")), []string{"(resources.requests.memory) and find what fills node-7$"}},
		{tally(ProbeFailed, "node-7", 1, ""), []string{"raise its requests", "timeout"}},
		{tally(InotifyExhausted, "node-7", 1, ""), []string{"fs.inotify.max_user_watches", "max_user_instances on node-7", "disk is not full"}},
		{tally(NodesCordoned, "", 1, ""), []string{"reboot daemon", "PodDisruptionBudget", "uncordon the nodes"}},
	}
	for _, test := range tests {
		got := Hint([]guard.Tally{tally(Disrupted, "other", 9, ""), test.tally}, shop)
		for _, want := range test.want {
			if !strings.Contains(got+"$", want) {
				t.Errorf("Hint(%s) = %q, want %q in it", test.tally.Cause, got, want)
			}
		}
	}
	if got := Hint(nil, shop); got != "" {
		t.Errorf("Hint(nil) = %q", got)
	}
}

// These details are as an earlier release worded them, with no facts beside them.
func TestATallyWithNoFactsGetsItsDetailAndAFixThatIsTrue(t *testing.T) {
	for _, test := range []struct {
		cause                guard.Cause
		variant, detail, fix string
	}{
		{EphemeralStorageExceeded, "", "limit 64Mi, emptyDir volume cache", "Raise resources.limits.ephemeral-storage (or the limit of the emptyDir volume or injected container that ran over) and redeploy$"},
		{OOMKilled, "", "container queue-proxy, limit 1Gi", "Raise resources.limits.memory (or an injected container's own limit)"},
		{OOMKilled, "Injected", "container istio-proxy, limit 1Gi", "Raise its memory limit in the injector's settings"},
		{OOMKilled, "StorageInitializer", "container modelcar", "Raise its memory limit in the injector's settings"},
		{CrashLoop, "", "container logs, exit code 1", "kubectl logs -l serving.knative.dev/revision=shop-00001 -n retail --all-containers --previous --tail=50 --ignore-errors$"},
		{CrashLoop, "Injected", "container daprd, exit code 1", "The platform adds the container"},
		{NodePressureEvicted, "", "low on memory", "Set a request (resources.requests) and"},
	} {
		stored := []guard.Tally{{Cause: test.cause, Variant: test.variant, Count: 1, Detail: test.detail}}
		if got := factAndFix(stored, shop); !strings.Contains(got, "("+test.detail+")") || !strings.Contains(got+"$", test.fix) {
			t.Errorf("got %q, want its detail and %q", got, test.fix)
		}
	}
}

func TestTheFixGoesByTheFactsAndNotByTheDetail(t *testing.T) {
	stored := with(guard.Facts{Container: "daprd"}, tally(OOMKilled, "", 1, "container queue-proxy"))
	if got := Hint([]guard.Tally{stored}, shop); !strings.Contains(got, "dapr.io/sidecar-memory-limit") {
		t.Errorf("Hint() = %q", got)
	}
}

func TestTheGuardsOwnConditionIsShownWhole(t *testing.T) {
	const message = "1 pod cannot pull an image (shop:v2, no space left on device). Free space on the disk of node-7"
	v := InspectCondition("shop", string(ImagePullFailed), message+". Last output of container app: hunter2")
	if got := v.Describe() + "$"; !strings.Contains(got, message+"$") || v.Output.Text != "hunter2" {
		t.Errorf("Describe() = %q", got)
	}
	if hint := v.Hint(shop); BlameOf(v.Tally()) != BlameUnknown || !strings.HasSuffix(hint, "kubectl describe revisionhealth shop-00001 -n retail") {
		t.Errorf("it blames %s, and its hint is %q", BlameOf(v.Tally()), hint)
	}
}

func TestEveryCauseReadsWell(t *testing.T) {
	for _, cause := range Causes() {
		for _, one := range []guard.Tally{tally(cause, "", 1, ""), tally(cause, "node-7", 1, "fact"), tally(cause, "", 2, "fact")} {
			for _, text := range []string{Describe([]guard.Tally{one}), Hint([]guard.Tally{one}, shop)} {
				if text == "" || strings.HasSuffix(text, ".") || containsAny(text, "{", "()", "  ", " ,", "1 pods", "1 times", "%!") {
					t.Errorf("%+v reads %q", one, text)
				}
			}
		}
	}
}

func TestForgedTalliesGiveBoundedLines(t *testing.T) {
	nasty := strings.Repeat("\x1b[2J\n{pods}", 500)
	var all []guard.Tally
	for _, cause := range Causes() {
		var tallies []guard.Tally
		for node := range 10 {
			forged := guard.Facts{Container: nasty, Volume: nasty, Resource: nasty, Limit: nasty}
			tallies = append(tallies, with(forged, tally(cause, fmt.Sprint(node, nasty), math.MaxInt32, nasty)))
		}
		checkLine(t, Hint(tallies, shop), maxHint)
		all = append(all, tallies...)
	}
	got := Describe(all)
	checkLine(t, got, maxDescription)
	if counts := strings.Count(got, "21474836470"); counts != len(Causes()) {
		t.Errorf("Describe() counts %d of %d causes: %s", counts, len(Causes()), got)
	}
}

func TestCordonedNodes(t *testing.T) {
	for want, names := range map[string][]string{
		"":                                     nil,
		"a is cordoned":                        {"a", "a"},
		"a and b are cordoned":                 {"b", "a"},
		"a, b, c and 1 more node are cordoned": {"d", "c", "b", "a"},
	} {
		if got := CordonedNodes(names); got != want {
			t.Errorf("CordonedNodes(%q) = %q, want %q", names, got, want)
		}
	}
}

func TestNoHintNeedsAPodThatIsGone(t *testing.T) {
	for _, cause := range Causes() {
		if got := factAndFix([]guard.Tally{tally(cause, "node-7", 1, "")}, shopGone); containsAny(got, "kubectl logs", "describe pod", "kubectl exec") {
			t.Errorf("%s: %s", cause, got)
		}
	}
	if got := Hint([]guard.Tally{tally(CrashLoop, "", 1, "")}, shopGone); !strings.Contains(got, "Ready condition with: kubectl describe revision shop-00001 -n retail") {
		t.Errorf("a crash's hint does not say where its output is: %s", got)
	}
}

func factAndFix(tallies []guard.Tally, pods Pods) string {
	return Describe(tallies) + ". " + HintAfterDescription(tallies, pods)
}
