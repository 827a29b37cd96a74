package failure

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestNeverReadyWaitsForWhatTheOwnerAllows(t *testing.T) {
	edit := func(change func(*corev1.Container)) option {
		return func(p *corev1.Pod) { change(&p.Spec.Containers[0]) }
	}
	loading := func(options ...option) *corev1.Pod {
		return pod(append(options, unready(1), container(app, 0, running(100), none), container(queueProxy, 0, running(101), none),
			func(p *corev1.Pod) { p.Status.ContainerStatuses[0].Ready = true })...)
	}
	const never = -1
	tests := []struct {
		name     string
		pod      *corev1.Pod
		deadline time.Duration
		want     int
	}{
		{"half of the default deadline, after a slow pull", loading(), 0, 401},
		{"half of a longer one", loading(), time.Hour, 1901},
		{"a deadline too short to judge by", loading(), time.Second, 111},
		{"a startup probe", loading(edit(func(c *corev1.Container) { c.StartupProbe = &corev1.Probe{FailureThreshold: 100} })), 0, 1400},
		{"an initial delay", loading(edit(func(c *corev1.Container) { c.ReadinessProbe = &corev1.Probe{InitialDelaySeconds: 600} })), 0, 1000},
		{"Ready", healthy(), 0, never},
		{"Ready before", pod(unready(50), container(app, 0, running(3), none)), 0, never},
		{"being deleted", loading(deleted(200, 300)), 0, never},
		{"one image is still being pulled", loading(container("logs", 0, waiting("ContainerCreating", ""), none)), 0, never},
		{"a model is being fetched", pod(initContainer(0, running(2), none), container(app, 0, waiting("PodInitializing", ""), none)), 0, never},
		{"a crash says more", pod(unready(1), container(app, 1, running(21), exited("Error", 1, 20))), 0, never},
	}
	for _, test := range tests {
		judged := Inspect(test.pod)
		if f, ok := judged.NeverReady(test.deadline); ok != (test.want != never) || ok && !f.At.Equal(at(test.want)) {
			t.Errorf("%s: NeverReady() = %+v, %t; want it at %d", test.name, f, ok, test.want)
		}
	}

	judged := Inspect(loading(edit(func(c *corev1.Container) { c.Ports = []corev1.ContainerPort{{Name: "user-port", ContainerPort: 8080}} })))
	if f, _ := judged.NeverReady(0); !strings.HasSuffix(f.Tally().Detail, "port 8080") {
		t.Errorf("Detail = %q, want the port that Knative probes", f.Tally().Detail)
	}
}

func TestStillProbingAllowsForTheKubeletsThrottle(t *testing.T) {
	for _, test := range []struct {
		last  int
		count int32
		want  bool
	}{{303, 2, true}, {300, 2, false}, {300, 20, true}, {30, 20, false}} {
		e := event("Unhealthy", "Readiness probe failed", queueProxy, test.last)
		e.Count = test.count
		if got := StillProbing([]corev1.Event{e}, at(303)); got != test.want {
			t.Errorf("StillProbing() = %t for %+v", got, test)
		}
	}
}

func TestStuckNeedsAnOpenComplaint(t *testing.T) {
	missing := func(name string, times ...int) corev1.Event {
		return event("FailedMount", `MountVolume.SetUp failed for volume "v" : secret "`+name+`" not found`, "", times...)
	}
	attach := event("FailedAttachVolume", "Multi-Attach error", "", 1)
	timeout := event("FailedMount", "Unable to attach or mount volumes: unmounted volumes=[v], unattached volumes=[a v]: timed out", "", 120, 3000)
	tests := []struct {
		name   string
		events []corev1.Event
		want   string
	}{
		{"no Events", nil, ""},
		{"a slow pull", []corev1.Event{event("Pulling", "", app, 2)}, ""},
		{"a slow pull after a complaint", []corev1.Event{event("Pulling", "", app, 9), missing("a", 2, 9)}, ""},
		{"a volume that was handed over", []corev1.Event{attach, timeout, event("SuccessfulAttachVolume", "", "", 3001)}, ""},
		{"another volume that was attached", []corev1.Event{missing("a", 2), event("SuccessfulAttachVolume", "", "", 5)}, `"a" not found`},
		{"one timeout of the kubelet's cache", []corev1.Event{event("FailedMount", "failed to sync secret cache", "", 2)}, ""},
		{"a bare timeout", []corev1.Event{timeout}, "unmounted volumes=[v]: timed out"},
		{"a timeout yields to its reason", []corev1.Event{attach, timeout}, "Multi-Attach"},
		{"two that take turns", []corev1.Event{missing("a", 100), missing("b", 101)}, `"a" not found`},
		{"the same two, a turn later", []corev1.Event{missing("a", 220), missing("b", 101)}, `"a" not found`},
		{"one that was mended long ago", []corev1.Event{missing("a", 100), missing("b", 900)}, `"b" not found`},
		{"the sandbox comes after the volumes", []corev1.Event{missing("a", 2), event("FailedCreatePodSandBox", "no shim", "", 9)}, "no shim"},
	}
	for _, test := range tests {
		if got := stuckOn(test.events...); (got.Cause == "") != (test.want == "") || !strings.Contains(got.Tally().Detail, test.want) {
			t.Errorf("%s: Stuck() = %+v, want %q", test.name, got, test.want)
		}
	}

	prepared := Inspect(pod(withCondition(corev1.PodReadyToStartContainers, corev1.ConditionTrue, "", "", 10)))
	if f, _ := prepared.Stuck([]corev1.Event{missing("a", 2, 9)}); f.Cause != "" {
		t.Errorf("Stuck() = %+v for a pod whose status shows its sandbox", f)
	}
}
