package failure

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

func TestHealthyPod(t *testing.T) {
	p := healthy()
	want := Pod{
		Name: p.Name, UID: "uid-1", Node: "node-7", Created: at(0),
		Admitted: true, Ready: true, WasReady: true, ReadySince: at(5),
	}
	if diff := cmp.Diff(want, Inspect(p)); diff != "" {
		t.Errorf("Inspect() (-want +got):\n%s", diff)
	}
}

func TestReadiness(t *testing.T) {
	tests := []struct {
		name                      string
		pod                       *corev1.Pod
		ready, wasReady, deleting bool
		since                     time.Time
	}{
		{name: "starting", pod: pod(unready(1))},
		{name: "starting, with times that straddle a second", pod: pod(unready(2))},
		{name: "still initializing", pod: pod(phase(corev1.PodPending), unready(30))},
		{name: "lost its readiness", pod: pod(unready(30)), wasReady: true},
		{name: "finished with a stale condition", pod: pod(ready(5), failed("NodeLost", ""))},
		{name: "draining", pod: pod(ready(5), deleted(9, 300)), ready: true, wasReady: true, deleting: true, since: at(5)},
		{name: "restarted too quickly to be noticed", pod: pod(ready(5), container(app, 1, running(90), none)), ready: true, wasReady: true, since: at(90)},
		{name: "a slow clock", pod: pod(ready(-60)), ready: true, wasReady: true, since: at(0)},
		{name: "a fast clock", pod: pod(ready(4000), written("status", 6)), ready: true, wasReady: true, since: at(6)},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			got := Inspect(test.pod)
			if got.Ready != test.ready || got.WasReady != test.wasReady || got.Deleting != test.deleting || !got.ReadySince.Equal(test.since) {
				t.Errorf("Inspect() = %+v, want Ready %t since %v, WasReady %t, Deleting %t", got, test.ready, test.since, test.wasReady, test.deleting)
			}
		})
	}
}

func TestNothingThatAContainerWroteIsKept(t *testing.T) {
	const secret = "hunter2"
	baits := []string{"", "inotify: no space left on device", "executable file not found", "not found", overLimit, noCPU,
		`secret "` + secret + `" not found`, "Container " + app + " failed liveness probe"}
	for _, bait := range baits {
		output := secret + " \x1b[2J\xff " + bait + " " + secret
		var pods []*corev1.Pod
		for _, reason := range []string{"Error", "Completed", "OOMKilled", "StartError", "ContainerCannotRun", secret} {
			exit := saying(output, exited(reason, 1, 20))
			pods = append(pods, pod(container(app, 1, exit, none)), pod(container(app, 1, backOff(), exit)),
				pod(sidecar(1, running(21), exit)), pod(failed("", ""), container(app, 1, exit, exit)))
		}
		// The runtime passes on what hooks print.
		for _, reason := range []string{"PostStartHookError", "RunContainerError", "CreateContainerError", reasonBackOff} {
			pods = append(pods, pod(container(app, 1, waiting(reason, output), exited("Error", 1, 20))))
		}
		events := []corev1.Event{event("Unhealthy", output, app, 19), event("FailedPreStopHook", output, app, 19)}
		for _, p := range pods {
			got := Inspect(p)
			f := Refine(got.Failures[0], events)
			tallies := told(f)
			if text := fmt.Sprint(got, got.Failures[0].facts(), f, f.facts(), tallies, Describe(tallies), Hint(tallies, shop)); strings.Contains(text, secret) {
				t.Errorf("a container's output got out: %s", text)
			}
		}
	}
}

func TestFactsDoNotPinTheirMessage(t *testing.T) {
	const before = `Usage of EmptyDir volume "`
	message := before + `scratch" exceeds the limit "7Mi".` + strings.Repeat(" ", 1<<16)
	volume := first(failed("Evicted", message)).facts().volume
	if volume != "scratch" || unsafe.StringData(volume) == unsafe.StringData(message[len(before):]) {
		t.Errorf("volume = %q, want a copy of that part of the message", volume)
	}
}

func TestPodsThatFailAlikeShareTheirFacts(t *testing.T) {
	if a, b := first(failed("OutOfcpu", noCPU)), first(failed("OutOfcpu", noCPU)); a.interned != b.interned {
		t.Error("each has its own copy")
	}
}

// dumps reads testdata, where each file is named for its pod's cause, as JSON.
func dumps(t testing.TB) map[string][]byte {
	paths, err := filepath.Glob("testdata/*--*")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no dumps in testdata: %v", err)
	}
	files := map[string][]byte{}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if files[filepath.Base(path)], err = yaml.YAMLToJSON(data); err != nil {
			t.Fatal(path, err)
		}
	}
	return files
}

func TestDumps(t *testing.T) {
	for name, data := range dumps(t) {
		t.Run(name, func(t *testing.T) {
			var p corev1.Pod
			if err := yaml.UnmarshalStrict(data, &p); err != nil {
				t.Fatal(err)
			}
			got := "None"
			if failures := Inspect(&p).Failures; len(failures) > 0 {
				got = string(failures[0].Cause)
			}
			if want, _, _ := strings.Cut(name, "--"); got != want {
				t.Errorf("cause = %s", got)
			}
		})
	}
}

func FuzzInspect(f *testing.F) {
	for _, data := range dumps(f) {
		f.Add(data)
	}
	f.Add([]byte(`{"status":{"reason":"OutOf\u001b[2J","message":"\u202e\n"}}`))
	f.Add([]byte(`{"status":{"containerStatuses":[{"restartCount":2147483647,"state":{"terminated":{}}},{"restartCount":-4,"lastState":{"terminated":{}}}]}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var p corev1.Pod
		if json.Unmarshal(data, &p) != nil {
			return
		}
		before := p.DeepCopy()
		got := Inspect(&p)
		if !cmp.Equal(before.Status, p.Status) {
			t.Error("Inspect changed the pod")
		}
		if got.Finished && (len(got.Failures) != 1 || got.Ready) || got.Deleting && !got.Finished && got.Failures != nil {
			t.Errorf("Inspect() = %+v", got)
		}
		for _, failure := range got.Failures {
			if !Known(failure.Cause) || (failure.Effect == Ends) != got.Finished || (failure.Effect == Restarts) != (failure.Exit > 0) || failure.At.Before(got.Created) {
				t.Errorf("failure = %+v of %+v", failure, got)
			}
			checkLine(t, failure.Tally().Detail, MaxDetail)
			tallies := []guard.Tally{failure.Tally(), failure.Tally()}
			checkLine(t, Describe(tallies), maxDescription)
			checkLine(t, Hint(tallies, shop), maxHint)
		}
	})
}

func BenchmarkInspect(b *testing.B) {
	for name, p := range map[string]*corev1.Pod{"healthy": healthy(), "rejected": pod(failed("OutOfcpu", noCPU))} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				Inspect(p)
			}
		})
	}
}
