//go:build e2e

package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

// The guard first reads a pod's Events after 30 s, so all cases share that wait.
func TestStuckPodsAreShownAndSlowOnesAreNot(t *testing.T) {
	s := cluster.Parallel(t)
	// With another node to go to, the pod with no sandbox would be moved after a minute.
	s.Nodes[1].Cordon()
	submit := func(name string, fault rig.Fault, options ...rig.Option) *rig.Revision {
		s.Service(name).Play(fault)
		return s.Service(name).Submit(options...)
	}
	mustHaveOneReport := func(rev *rig.Revision) {
		t.Helper()
		var reports []rig.Call
		s.Eventually("the report on "+rev.Name+" has been answered", func() bool {
			reports = slices.DeleteFunc(s.GuardWrites(), func(c rig.Call) bool {
				return c.Resource != "revisions/status" || c.Name != rev.Name || c.Status != http.StatusOK
			})
			return len(reports) > 0
		})
		if len(reports) != 1 {
			t.Errorf("Want one report on %s that stands, got %v", rev.Name, reports)
		}
	}
	noSecret := rig.Stuck("FailedMount", `MountVolume.SetUp failed for volume "certs" : secret "certs" not found`)
	firstLook := time.Now().Add(25 * time.Second)
	volume := submit("volume", noSecret)
	twin := submit("twin", noSecret, rig.Setting("mode", "disabled"))
	sandbox := submit("sandbox", rig.Stuck("FailedCreatePodSandBox", "Failed to create pod sandbox: no IP addresses available in range set"))
	port := submit("port", rig.WrongPort(), rig.Annotation("serving.knative.dev/progress-deadline", "70s"))
	pull := submit("pull", rig.SlowPull(36*time.Second))
	load := submit("load", rig.SlowStart(36*time.Second))

	waitFailing(s, volume, "VolumeUnavailable", `secret "certs" not found`, "Create the missing Secret")
	waitFailing(s, sandbox, "SandboxFailed", "no IP addresses available", "subnet")
	waitFailing(s, port, "NeverReady", "port 8080", "containerPort")
	// Its progress deadline does not wait for the others.
	mustHaveOneReport(port)
	s.Service("port").Heal()
	pull.WaitReady()
	load.WaitReady()
	if calls := s.GuardCalls(); calls[0].Time.Before(firstLook) {
		t.Errorf("Pods that may just be slow have cost requests: %v", calls)
	}
	// On a busy machine the pull can end before its look, and a second round can come.
	lookups := slices.DeleteFunc(s.GuardCalls(), func(c rig.Call) bool { return c.Resource != "events" || c.IsWrite() })
	if len(lookups) < 2 || len(lookups) > 6 {
		t.Errorf("Want a look or two each at the volume, the sandbox and the pull, got %v", lookups)
	}
	mustHaveOneReport(volume)
	mustHaveOneReport(sandbox)
	for _, rev := range []*rig.Revision{twin, pull, load} {
		if c := rev.Get().Status.GetCondition(guard.ConditionPodsHealthy); c != nil {
			t.Errorf("%s says %+v", rev.Name, c)
		}
	}

	for _, name := range []string{"volume", "twin", "sandbox"} {
		s.Service(name).Heal()
	}
	twin.WaitReady()
	for _, rev := range []*rig.Revision{volume, sandbox, port} {
		rev.WaitReady()
		rev.WaitCondition(guard.ConditionPodsHealthy, corev1.ConditionTrue, "")
	}
	mustOnlyHaveReported(t, s, volume, sandbox, port)
}

// A new leader has no Events in memory, and only the hold's record to tell it whose fault a failure was.
func TestADiagnosisOutlivesTheGuard(t *testing.T) {
	s := cluster.Serial(t)
	submit := func(name string, fault rig.Fault, options ...rig.Option) *rig.Revision {
		s.Service(name).Play(fault)
		return s.Service(name).Submit(options...)
	}
	cannotStart := func(name, message string) *rig.Revision {
		exit := rig.Exit{Code: 128, Reason: "StartError", Message: "failed to create containerd task: OCI runtime create failed: " + message}
		return submit(name, rig.CrashLoop(exit), rig.Setting("max-restarts", "2"))
	}
	allowRetries := withholdRetries(s.Scenario)
	volume := submit("volume", rig.Stuck("FailedAttachVolume", `Multi-Attach error for volume "pvc-1" Volume is already used by pod(s) old`))
	port := submit("port", rig.WrongPort(), rig.Annotation("serving.knative.dev/progress-deadline", "70s"))
	driver := cannotStart("driver", "nvidia-container-cli: initialization error: driver not loaded")
	command := cannotStart("command", `exec: "serve": executable file not found in $PATH`)
	waitStopped(driver, "ContainerCannotRun")
	waitStopped(command, "ContainerCannotRun")
	waitFailing(s.Scenario, volume, "VolumeUnavailable", "ReadWriteMany")
	waitFailing(s.Scenario, port, "NeverReady", "containerPort")

	s.Guard(0).Kill()
	before := len(s.GuardCalls())
	s.Service("driver").Heal()
	s.Service("command").Heal()
	allowRetries()
	s.Guard(0).Restart()

	driver.WaitReady()
	s.Eventually("the new leader has read the stuck pod's Events", func() bool {
		uid := string(volume.Pods()[0].UID)
		return slices.ContainsFunc(s.GuardCalls()[before:], func(c rig.Call) bool { return c.Resource == "events" && strings.Contains(c.Path, uid) })
	})
	command.StaysAtZero(3 * time.Second)
	waitFailing(s.Scenario, command, "ContainerCannotRun", "ENTRYPOINT", "No retry is planned")
	for _, call := range s.GuardCalls()[before:] {
		if call.IsWrite() && (strings.HasPrefix(call.Name, volume.Name) || strings.HasPrefix(call.Name, port.Name)) {
			t.Errorf("The report of a stuck pod did not stand: %s", call)
		}
	}
}

func TestAChangingSandboxIsNotHeld(t *testing.T) {
	s := cluster.Parallel(t)
	s.Play(rig.CrashLoop(rig.SandboxChange))
	rev := s.Service("app").Submit(rig.Setting("max-restarts", "3"))
	s.Eventually("the container is past max-restarts", func() bool {
		return slices.ContainsFunc(rev.Pods(), func(p corev1.Pod) bool {
			return slices.ContainsFunc(p.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.RestartCount >= 5 })
		})
	})
	s.Heal()
	waitFailing(s, rev, "SandboxFailed", "sandbox changed", "cgroup driver")
	mustOnlyHaveReported(t, s, rev)
}
