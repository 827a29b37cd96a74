package failure

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// event is one that occurred at each of the given times.
func event(reason, message, container string, times ...int) corev1.Event {
	e := corev1.Event{Reason: reason, Message: message, FirstTimestamp: stamp(times[0])}
	for _, seconds := range times {
		e.LastTimestamp = stamp(seconds)
		e.Count++
	}
	if container != "" {
		e.InvolvedObject.FieldPath = "spec.containers{" + container + "}"
	}
	return e
}

func TestRefine(t *testing.T) {
	const (
		crashed = "CrashLoop #2 (container user-container, exit code 137)"
		probed  = "ProbeFailed #2 (container user-container, liveness probe)"
		watches = "inotify_add_watch /sys/fs/cgroup: no space left on device"
	)
	kill := func(container string, times ...int) corev1.Event {
		return event("Killing", "Container "+container+" failed liveness probe, will be restarted", container, times...)
	}
	series := corev1.Event{
		Reason: "Killing", Message: kill(app, 0).Message, EventTime: metav1.NewMicroTime(at(5)),
		Series: &corev1.EventSeries{Count: 2, LastObservedTime: metav1.NewMicroTime(at(995))},
	}
	// The run lasts from 990 to 1000.
	crash := pod(container(app, 1, backOff(), exited("Error", 137, 1000)))
	undated := crash.DeepCopy()
	undated.Status.ContainerStatuses[0].LastTerminationState.Terminated.StartedAt = metav1.Time{}
	loading := crash.DeepCopy()
	loading.Spec.Containers[0].StartupProbe = &corev1.Probe{FailureThreshold: 30, PeriodSeconds: 5}
	stop := event("Killing", "Stopping container user-container", app, 995)
	changed := func(times ...int) corev1.Event { return event("SandboxChanged", "", "", times...) }
	ended := pod(phase(corev1.PodSucceeded))

	tests := []struct {
		name   string
		pod    *corev1.Pod
		events []corev1.Event
		want   string
	}{
		{"no Events", crash, nil, crashed},
		{"a kill in this run", crash, []corev1.Event{kill(app, 995)}, probed},
		{"a startup probe", crash, []corev1.Event{event("Killing", "Container user-container failed startup probe, will be restarted", "", 1000)}, "ProbeFailed #2 (container user-container, startup probe)"},
		{"the last of several kills", crash, []corev1.Event{kill(app, 10, 995)}, probed},
		{"a kill folded between others", crash, []corev1.Event{kill(app, 10, 995, 2000)}, probed},
		{"a series from the newer API", crash, []corev1.Event{series}, probed},
		{"a kill before and a kill after", crash, []corev1.Event{kill(app, 10, 2000)}, crashed},
		{"the kill that ended the run before", crash, []corev1.Event{kill(app, 990)}, crashed},
		{"a kill in a later run", crash, []corev1.Event{kill(app, 1030)}, crashed},
		{"a recent kill, where the run's start is unknown", undated, []corev1.Event{kill(app, 700)}, probed},
		{"an old kill, where the run's start is unknown", undated, []corev1.Event{kill(app, 100)}, crashed},
		{"another container's kill", crash, []corev1.Event{kill("logs", 995)}, crashed},
		{"a probe's output that poses as a kill", crash, []corev1.Event{event("Unhealthy", kill(app, 0).Message, app, 995)}, crashed},
		{"an ordinary stop", crash, []corev1.Event{event("Killing", "Stopping container user-container", app, 995)}, crashed},
		{"watches outrank the probe that they broke", crash, []corev1.Event{kill(app, 995), event("Failed", watches, "", 985)}, "InotifyExhausted #2 (container user-container)"},
		{"watches ran out long before", crash, []corev1.Event{event("Failed", watches, "", 100)}, crashed},
		{"another container's watches", crash, []corev1.Event{event("Failed", watches, "logs", 995)}, crashed},
		{"a startup probe's allowance", loading, []corev1.Event{event("Killing", "Container user-container failed startup probe", app, 999)}, "ProbeFailed #2 (container user-container, startup probe that allows 2m30s)"},
		{"a hook that failed as the run began", crash, []corev1.Event{event("FailedPostStartHook", "", app, 990)}, "HookFailed #2 (container user-container)"},
		{"a hook that failed in an earlier run", crash, []corev1.Event{event("FailedPostStartHook", "", app, 900)}, crashed},
		{"a sandbox that keeps changing", crash, []corev1.Event{changed(900, 1030)}, "SandboxFailed #2 ()"},
		{"a stop before the next change is told", crash, []corev1.Event{changed(900), stop}, "SandboxFailed #2 ()"},
		{"a crash after a reboot", crash, []corev1.Event{changed(989)}, crashed},
		{"a crash after trouble with the network", crash, []corev1.Event{changed(900, 950, 989)}, crashed},
		{"a rejection of a pod that had started", pod(failed("OutOfcpu", noCPU)), []corev1.Event{event("Started", "", app, 3)}, "Disrupted ends (its kubelet restarted and refused it with OutOfCPU)"},
		{"a block stays a block", pod(container(app, 0, waiting("CreateContainerError", ""), none)), []corev1.Event{event("Failed", watches, app, 500)}, "InotifyExhausted blocks (container user-container)"},
		{"a precise cause stays", pod(container(app, 0, exited("OOMKilled", 137, 1000), none)), []corev1.Event{kill(app, 995)}, "OOMKilled #1 (container user-container, limit 128Mi)"},
		{"an eviction that left no reason", ended, []corev1.Event{event("Evicted", overLimit, "", 60), event("Killing", "Stopping container", app, 61)}, "EphemeralStorageExceeded ends (limit 2Mi)"},
		{"the latest verdict wins", ended, []corev1.Event{event("Preempting", "", "", 70), event("Evicted", overLimit, "", 60)}, "Disrupted ends (preempted)"},
		{"a probe's output that poses as a rejection", ended, []corev1.Event{event("Unhealthy", "Readiness probe failed: Predicate Unhealthy failed hunter2", app, 60)}, "PodFailed ends (phase Succeeded, with no reason)"},
		{"a finished pod takes no cause of a restart", ended, []corev1.Event{kill(app, 1), event("Failed", watches, "", 1)}, "PodFailed ends (phase Succeeded, with no reason)"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			before := Inspect(test.pod).Failures[0]
			after := Refine(before, test.events)
			if got := brief([]Failure{after})[0]; got != test.want {
				t.Errorf("Refine() = %s, want %s", got, test.want)
			}
			after.Cause, after.Variant, after.interned, after.NodeRejected = before.Cause, before.Variant, before.interned, before.NodeRejected
			if after != before {
				t.Errorf("more than the cause and detail changed: %+v became %+v", before, after)
			}
		})
	}
}
