//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"knative.dev/serving/pkg/apis/autoscaling"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

// gate is a run of wait, beside which the test goes on.
type gate struct {
	t              *testing.T
	s              *rig.Scenario
	cmd            *exec.Cmd
	stdout, stderr lockedBuffer
}

// startGate has a --timeout of rig.Patience, unless args has another.
func startGate(t *testing.T, s *rig.Scenario, args ...string) *gate {
	g := &gate{t: t, s: s}
	g.cmd = s.Command(t.Context(), pluginTool, append([]string{"wait", "-n", s.Namespace, "--timeout", rig.Patience.String()}, args...)...)
	g.cmd.Stdout, g.cmd.Stderr = &g.stdout, &g.stderr
	s.Must(g.cmd.Start())
	t.Cleanup(func() { t.Logf("wait %s\n%s%s", strings.Join(args, " "), &g.stderr, &g.stdout) })
	return g
}

func (g *gate) says(part string) {
	g.t.Helper()
	g.s.Eventually("wait says "+part, func() bool { return strings.Contains(g.stderr.String(), part) })
}

// exits wants the code, and these parts in the result.
func (g *gate) exits(code int, parts ...string) *gate {
	g.t.Helper()
	_ = g.cmd.Wait() // The code tells.
	if got := g.cmd.ProcessState.ExitCode(); got != code || !containsAll(strings.Join(strings.Fields(g.stdout.String()), " "), parts...) {
		g.t.Errorf("%v: exit code %d, want %d with %q", g.cmd.Args[1:], got, code, parts)
	}
	return g
}

// viewerOf returns a kubeconfig with the role view in the scenario's namespace, and nothing else.
func viewerOf(t *testing.T, s *rig.Scenario) string {
	return readerWith(t, s, "view").kubeconfig
}

func TestWaitPassesAGoodReleaseAndFailsTheNext(t *testing.T) {
	s := cluster.Parallel(t)
	viewer, service := viewerOf(t, s), s.Service("app")
	// A scale to zero would be a change, and each change is read.
	first := service.Submit(rig.MinScale(1))
	g := startGate(t, s, "app", "--stable", "15s", "--kubeconfig", viewer, "--log-http", "--request-timeout", "5s").exits(0, "app-00001", "is stable")
	if ready := first.Condition("Ready").LastTransitionTime.Inner; time.Since(ready.Time) < 15*time.Second {
		t.Errorf("It passed, though the revision turned Ready only at %v", ready)
	}
	// It reads after a change and once more at the end, and is silent between.
	log := g.stderr.String()
	_, calm, _ := strings.Cut(log, "It passes at")
	if strings.Count(log, "watch=true") != 4 || strings.Count(calm, "/pods?") > 6 || strings.Contains(log, "warning") {
		t.Error("Want four watches, no polling, and no warning")
	}

	service.Play(rig.EvictOverLimit())
	service.Submit(rig.Limit(corev1.ResourceEphemeralStorage, "2Mi"))
	var result struct{ Result, Revision, Cause, Blame, Hint string }
	s.Must(json.Unmarshal([]byte(startGate(t, s, "app", "--stable", "0s", "--kubeconfig", viewer, "-o", "json").exits(2).stdout.String()), &result))
	if result.Result != "stopped" || result.Revision != "app-00002" || result.Cause != "EphemeralStorageExceeded" || !strings.Contains(result.Hint, "above 2Mi") {
		t.Errorf("Got %+v", result)
	}

	service.Heal()
	service.Submit()
	startGate(t, s, "app", "--stable", "1s").exits(0, "app-00003")
	plugin(t, s, "wait", "nosuch").failsInOneLine(`no revision or service named "nosuch"`)
}

func TestWaitWaitsThroughRetries(t *testing.T) {
	s := cluster.Parallel(t)
	service := s.Service("app")
	service.Play(rig.OutOfCPU())
	service.Submit(rig.MinScale(1))
	g := startGate(t, s, "app", "--stable", "3s")
	laterRetry := regexp.MustCompile(`Retry ([2-9]|\d\d) at`)
	s.Eventually("wait tells of a retry after the first", func() bool { return laterRetry.MatchString(g.stderr.String()) })
	service.Heal()
	g.exits(0, "app-00001", "is stable")
}

func TestWaitCatchesACrashAfterReady(t *testing.T) {
	s := cluster.Parallel(t)
	r := newRelease(t, s, "guarded")
	gates := map[string]*gate{}
	for _, mode := range []string{"enforce", "disabled"} {
		s.Service(mode).Submit(rig.MinScale(1), rig.Setting("mode", mode), rig.Setting("max-restarts", "2"))
		gates[mode] = startGate(t, s, mode, "--stable", "100s")
	}
	rolledBack := startGate(t, s, "guarded", "--stable", "100s")
	rolledBack.says("guarded-00002 is Ready")
	spoil(r.newer, crashLoop)
	for mode, g := range gates {
		g.says("is Ready")
		spoil(s.Service(mode).Revision(1), rig.CrashLoop(rig.Exit{Code: 1, Message: "hunter2"}))
	}
	for _, g := range gates {
		if g.exits(2, "is in a crash loop", "CrashLoop", "times (container user-container, exit code 1)", "Fix:"); strings.Contains(g.stdout.String()+g.stderr.String(), "hunter2") {
			t.Error("It shows what a container wrote")
		}
	}
	rolledBack.exits(2, "guarded-00002", "was rolled back to guarded-00001: CrashLoop", "Fix:")
}

func TestWaitEndsWhereTheGuardDoesNotAct(t *testing.T) {
	s := cluster.Parallel(t)
	s.Service("image").Submit(func(service *servingv1.Service) {
		service.Spec.Template.Spec.Containers[0].Image = "registry.invalid/app:1"
	})
	s.Service("deadline").Play(rig.NeverReady())
	s.Service("deadline").Submit(rig.Annotation(serving.ProgressDeadlineAnnotationKey, "5s"))
	s.Service("storm").Play(rig.Late(time.Second, rig.EvictOverLimit()))
	s.Service("storm").Submit(rig.Setting("mode", "dry-run"), rig.Limit(corev1.ResourceEphemeralStorage, "2Mi"))
	image, deadline, storm := startGate(t, s, "image"), startGate(t, s, "deadline"), startGate(t, s, "storm")

	storm.exits(2, "pod storm", "EphemeralStorageExceeded", "Fix: Raise").says("is dry-run")
	s.Kubectl("delete", "ksvc", "storm")
	image.exits(2, "Knative has given up", "ContainerMissing", "registry.invalid/app:1", "Check the image's name")
	deadline.exits(2, "Knative has given up on it (ProgressDeadlineExceeded)", "Fix:")
}

func TestWaitPassesOnlyARevisionThatHasRun(t *testing.T) {
	t.Parallel()
	atZero := rig.Annotation(autoscaling.InitialScaleAnnotationKey, "0")
	// The activator asks for a pod at once, whether or not the request is answered.
	wake := func(s *rig.Scenario, rev *rig.Revision) {
		s.Eventually("a request starts a pod", func() bool {
			_, _ = rev.Request(time.Second)
			return rev.PodsMade() > 0
		})
	}
	for _, mode := range []string{"enforce", "disabled"} {
		t.Run("a build that crashes, in "+mode, func(t *testing.T) {
			s := cluster.Parallel(t)
			s.Play(crashLoop)
			rev := s.Service("app").Deploy(atZero, rig.Setting("mode", mode), rig.Setting("max-restarts", "2"))
			rev.WaitReady()
			g := startGate(t, s, "app", "--stable", "1s")
			startGate(t, s, "app", "--stable", "1s", "--timeout", "8s", "-o", "json").exits(3, `"result": "untested"`, "--allow-untested")
			startGate(t, s, "app", "--stable", "1s", "--allow-untested").exits(0, "is stable").says("no pod of it was seen to run")
			g.says("is untested")
			wake(s, rev)
			g.exits(2, "CrashLoop")
		})
	}
	t.Run("a good build, before and after it idles", func(t *testing.T) {
		s := cluster.Parallel(t)
		window := rig.Annotation(autoscaling.WindowAnnotationKey, "12s")
		usual, woken := s.Service("usual").Deploy(window), s.Service("woken").Deploy(atZero, window)
		g := startGate(t, s, "woken", "--stable", "1s")
		g.says("is untested")
		woken.MustServe()
		g.exits(0, "is stable")
		for _, rev := range []*rig.Revision{usual, woken} {
			rev.WaitReady()
			s.Eventually("its pods are gone", func() bool { return rev.Replicas() == 0 && len(rev.Pods()) == 0 })
			startGate(t, s, rev.Name, "--stable", "1s", "-o", "json").exits(0, `"sawReadyPod": false`)
		}
	})
	t.Run("a build that Knative failed to wake", func(t *testing.T) {
		s := cluster.Parallel(t)
		s.Play(rig.NeverReady())
		rev := s.Service("app").Deploy(atZero, rig.Annotation(serving.ProgressDeadlineAnnotationKey, "1s"))
		rev.WaitReady()
		wake(s, rev)
		s.Eventually("Knative has given up", func() bool { return rev.Replicas() == 0 && len(rev.Pods()) == 0 })
		startGate(t, s, "app", "--stable", "0s", "--timeout", "8s").exits(3, "NeverReady", "cannot pass until a request starts a pod")
	})
}

func TestWaitThatIsCutShort(t *testing.T) {
	s := cluster.Parallel(t)
	for _, name := range []string{"app", "doomed"} {
		s.Service(name).Play(rig.NeverReady())
		s.Service(name).Deploy().WaitPodsMade(1)
	}
	interrupted, deleted := startGate(t, s, "app", "-o", "json"), startGate(t, s, "doomed")
	overtaken, pinned := startGate(t, s, "app", "--stable", "1s"), startGate(t, s, "app-00001", "--stable", "1s", "--timeout", "15s")
	for _, g := range []*gate{interrupted, deleted, overtaken} {
		g.says("is not Ready yet")
	}
	s.Must(interrupted.cmd.Process.Signal(os.Interrupt))
	interrupted.exits(130, `"result": "interrupted"`)
	s.Kubectl("delete", "ksvc", "doomed")
	deleted.exits(2, "Service doomed", "was deleted")

	s.Service("app").Revision(2).Play(rig.Healthy())
	s.Service("app").Submit()
	overtaken.exits(0, "app-00002")
	pinned.exits(3, "app-00001", "did not prove stable within 15s")
}

// With Knative's controller down, the Service stays Ready with the previous revision.
func TestWaitOutlastsKnativeAndTheAPIServer(t *testing.T) {
	s := cluster.Serial(t)
	service := s.Service("app")
	service.Deploy(rig.MinScale(1)).WaitReady()
	s.Stop(rig.Controller)
	service.Submit()
	g := startGate(t, s.Scenario, "app", "--stable", "0s")
	g.says("has yet to make a revision")
	// Knative's autoscaler panics if a Lease goes while its watch is down, and no kubelet is here to restart it.
	s.Stop(rig.Autoscaler, rig.APIServer)
	g.says("Out of touch")
	s.Start(rig.APIServer)
	s.Start(rig.Controller, rig.Autoscaler)
	g.exits(0, "app-00002", "is stable")
}
