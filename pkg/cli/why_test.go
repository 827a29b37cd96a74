package cli

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

func crashed(exits int32, at time.Duration, output string) corev1.PodStatus {
	exit := &corev1.ContainerStateTerminated{ExitCode: 1, Message: output, FinishedAt: metav1.NewTime(start.Add(at))}
	return corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{
		{Name: "app", RestartCount: exits - 1, State: corev1.ContainerState{Terminated: exit}},
	}}
}

func TestWhyCountsEachFailureOnce(t *testing.T) {
	w := newWorld(t)
	w.revision("app-1", held(guard.StateCapped))
	w.pod("app-1", 59*time.Second, "node-7", rejected)
	w.run("why", "app-1").ok("40 OutOfCPU node-7", "!not counted")

	// Only what came after the record is added to it.
	w.pod("app-1", 61*time.Second, "node-7", rejected)
	w.pod("app-1", 0, "node-1", crashed(7, 2*time.Minute, ""))
	w.pod("app-1", 0, "node-2", corev1.PodStatus{Phase: corev1.PodFailed, Reason: "NodeLost"})
	w.run("why", "app-1").ok("Rate: 8.4/min", "41 OutOfCPU node-7", "Z 1 CrashLoop node-1", "1 Disrupted (not counted) node-2")
}

func TestWhyTellsWhatTheGuardDidAndUnderWhichSettings(t *testing.T) {
	w := newWorld(t)
	w.add(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: system, Name: guard.ConfigName}, Data: map[string]string{"max-failures": "8"}})
	w.revision("app-1", held(guard.StateStopped), annotated(guard.AnnotationPrefix+"retry-delay", "9s"), annotated(guard.AnnotationPrefix+"max-restarts", "many"))
	w.run("why", "app-1").ok("is stopped: OutOfCPU", "Blame: The node", "Next: Retry 3 at",
		"max-failures ConfigMap 8", "retry-delay annotation 9s", "!max-restarts default", `max-restarts: bad value "many"`)

	w.stopController()
	w.runAs("kubectl-revision-guard.exe", "why", "app-1").ok("kubectl revision guard release app-1 -n demo --force", "!Next: Retry")
}

func TestWhyTakesAServiceOrARevision(t *testing.T) {
	w := newWorld(t)
	w.revision("app-1")
	w.revision("app-2", held(guard.StateStopped))
	w.revision("app-3")
	for _, name := range []string{"app", "ksvc/app", "service.serving.knative.dev/app"} {
		w.run("why", name).ok("Revision app-3", "Revision app-2", "!Revision app-1", "Not shown: 1 older revision")
	}
	w.run("why", "rev/app-1").ok("Revision app-1", "!app-2")
	w.run("why", "revision/app").fails(`no revision named "app" in namespace demo`)
	w.run("why", "a,b").fails(`no revision or service named "a,b"`)
	w.run("why", "demo/app").fails("the namespace with -n")
	w.run("why").fails("name a revision or a service; see kn revision guard why --help")
}

func TestWhyExplainsPodsThatWait(t *testing.T) {
	w := newWorld(t)
	pending := corev1.PodStatus{Phase: corev1.PodPending}
	running := []corev1.ContainerStatus{{Name: "app", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
	lapsed := []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: metav1.NewTime(now())}}
	for name, c := range map[string]struct {
		node   string
		status corev1.PodStatus
		events []string
		want   string
	}{
		"gated":   {"", pending, nil, "Scheduling for 5m"},
		"volume":  {"n", pending, []string{"FailedAttachVolume"}, "Fix: Check that no other node holds the volume"},
		"sandbox": {"n", pending, []string{"FailedMount", "FailedCreatePodSandBox"}, "Sandbox for 5m"},
		"past":    {"n", pending, []string{"FailedMount", "Pulling"}, "Starting for 5m"},
		"init":    {"n", corev1.PodStatus{Phase: corev1.PodPending, InitContainerStatuses: running}, nil, "still running: init container app"},
		"never":   {"n", corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: running}, []string{"FailedMount"}, "NeverReady for 5m"},
		"lapsed":  {"n", corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: running, StartTime: &metav1.Time{Time: start}, Conditions: lapsed}, nil, " NotReady for"},
	} {
		w.revision(name + "-1")
		pod := w.pod(name+"-1", 0, c.node, c.status)
		for i, reason := range c.events {
			w.event("Pod", pod.Name, time.Duration(i)*time.Second, "kubelet", reason, "about "+reason)
		}
		verdict, stuck := map[string]string{"volume": "is failing: VolumeUnavailable", "sandbox": "is failing: SandboxFailed", "never": "is failing: NeverReady"}[name]
		if !stuck {
			verdict = "has no failure that the guard counts"
		}
		w.run("why", name).ok(verdict, c.want)
	}
}

func TestWhyPrintsNothingThatAContainerWroteAndNoEscape(t *testing.T) {
	const secret, escapes = "hunter2", "\x1b[2J\u009b\u202e\a"
	w := newWorld(t)
	w.revision("app-1", reported(corev1.ConditionFalse, "CrashLoop", escapes), annotated(guard.AnnotationPrefix+escapes, escapes),
		func(o *hold.Objects) {
			o.Revision.Status.MarkContainerHealthyFalse("ExitCode1"+escapes, "Container failed with: "+secret)
		})
	pod := w.pod("app-1", 0, "node"+escapes, crashed(2, time.Minute, secret))
	w.event("Pod", pod.Name, 58*time.Second, "kubelet", "Unhealthy", "Liveness probe failed: "+secret)
	w.event("Pod", pod.Name, 59*time.Second, "kubelet", "Killing", "Container app failed liveness probe, will be restarted")
	w.event("Revision", "app-1", 0, guard.Component, escapes, escapes)
	for _, args := range [][]string{{"why", "app"}, {"status"}, {"nodes"}} {
		for _, output := range [][]string{nil, {"-ojson"}, {"-oyaml"}} {
			w.run(append(args, output...)...).ok("ProbeFailed", "!"+secret, "!\x1b", "!\u009b", "!\u202e", "!\a")
		}
	}
}

func TestWhyGivesOneFixForAHungRevision(t *testing.T) {
	w := newWorld(t)
	status := failingOn("node-1")
	status.Cause, status.Causes[0].Cause = failure.ReadinessLost, failure.ReadinessLost
	w.revision("app-1", publishes(status))
	w.pod("app-1", 0, "node-1", corev1.PodStatus{
		Phase: corev1.PodRunning, StartTime: &metav1.Time{Time: start},
		ContainerStatuses: []corev1.ContainerStatus{{Name: "app", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}},
		Conditions:        []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: metav1.NewTime(now())}},
	})
	if r := w.run("why", "app").ok("Fix: The published fix", " NotReady for", "!leaves alone"); strings.Count(r.stdout, "Fix:") != 1 {
		t.Errorf("Want one fix of:\n%s", r.stdout)
	}

	// A pod that waits for something else has a fix of its own.
	w.pod("app-1", 0, "", corev1.PodStatus{Phase: corev1.PodPending})
	w.run("why", "app").ok("Fix: Check that its scheduler is running")
}

func TestWhyListsOnlyTheSettingsThatDifferFromTheDefault(t *testing.T) {
	w := newWorld(t)
	w.clusterMode("enforce")
	w.revision("plain-1")
	w.revision("tuned-1", annotated(guard.AnnotationPrefix+"retry-delay", "9s"))
	w.run("why", "plain").ok("!Settings", "!mode")
	w.run("why", "tuned").ok("Settings that differ from the default KEY FROM VALUE retry-delay annotation 9s", "!max-failures")
	w.run("why", "tuned", "-o", "json").ok(`"key": "max-failures", "value": "3", "source": "default"`)
}
