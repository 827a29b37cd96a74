//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

func TestIncidentFullDiskEvictsAnInnocentPod(t *testing.T) {
	s := cluster.Parallel(t)
	full := s.Nodes[0]
	s.Nodes[1].Cordon()
	// A loaded machine may not play eleven evictions in the default's one minute.
	rev := established(s.Service("app"), 1, noRetry, rig.Setting("max-failure-rate", "10/10m"))

	rev.Strike(rig.EvictForPressure())
	waitFailing(s, rev, "NodePressureEvicted", full.Name, "32Ki", "no request goes first", "requests.ephemeral-storage")
	rev.WaitReadyPods(1)
	mustOnlyHaveReported(t, s, rev)

	full.Play(rig.EvictForPressure())
	rev.Strike(rig.EvictForPressure())
	waitStopped(rev, "NodePressureEvicted")
	if evicted := rev.Record().Causes[0].Count; evicted < 11 {
		t.Errorf("It was stopped after %d evictions, under the rate limit of 10 and 1 for its replica", evicted)
	}
}

func TestIncidentInotifyRunsOut(t *testing.T) {
	s := cluster.Parallel(t)
	s.Nodes[1].Cordon()
	s.Play(rig.CrashLoop(rig.Exit{Code: 1, Message: "failed to create fsnotify watcher: no space left on device"}))
	rev := s.Service("app").Deploy(noRetry)
	if message := waitStopped(rev, "InotifyExhausted"); !containsAll(message, s.Nodes[0].Name, "fs.inotify.max_user_watches", "disk is not full", "Retry 1 at") {
		t.Errorf("The message is: %s", message)
	}
}

func TestIncidentStarvedContainerMissesItsProbes(t *testing.T) {
	s := cluster.Parallel(t)
	rev := established(s.Service("app"), 1)
	for restarts := 1; restarts <= 6; restarts++ {
		rev.Strike(rig.Crash(1, rig.LivenessKill))
		times := fmt.Sprint(restarts, " times")
		if restarts == 1 {
			times = "once"
		}
		waitFailing(s, rev, "ProbeFailed", times, "raise its requests")
		rev.WaitReadyPods(1)
	}
	mustOnlyHaveReported(t, s, rev)
}

func TestIncidentRebootDaemonLeavesNodesCordoned(t *testing.T) {
	s := cluster.Parallel(t)
	rev := established(s.Service("app"), 4)
	for _, node := range s.Nodes {
		node.Drain()
	}
	// The condition waits until Serving has seen a pod that cannot be scheduled. A write shows it one.
	rev.WaitEvent("PodsFailing")
	rev.Annotate(serving.RevisionPreservedAnnotationKey, "true")
	// Other tests cordon nodes too, and a message names only the first few.
	waitFailing(s, rev, "NodesCordoned", "cannot be scheduled", "were unschedulable", "uncordon the nodes", " are cordoned")
	// Serving now ignores min-scale, so its autoscaler may have left fewer than four.
	s.Eventually("the message counts the pods that wait", func() bool {
		return strings.HasPrefix(rev.Condition(guard.ConditionPodsHealthy).Message, fmt.Sprint(len(rev.Pods()), " pod"))
	})

	s.Nodes[0].Uncordon()
	rev.WaitReadyPods(4)
	waitRecovered(rev)
	mustOnlyHaveReported(t, s, rev)
}

func TestEarlyWarningsNeverTrip(t *testing.T) {
	t.Parallel()
	for cause, tc := range map[string]struct {
		// strike sets the fault up and returns its cure.
		strike func(*rig.Scenario) func()
		detail string
	}{
		"ImagePullFailed": {func(s *rig.Scenario) func() { s.Play(rig.ImagePullError()); return s.Heal }, "cannot pull"},
		"ConfigMissing":   {func(s *rig.Scenario) func() { s.Play(rig.MissingSecret("token")); return s.Heal }, "token"},
		"Unschedulable": {func(s *rig.Scenario) func() {
			for _, node := range s.Nodes {
				node.SetAllocatable(corev1.ResourceCPU, "1m")
			}
			return func() { s.AddNode() }
		}, "Insufficient cpu"},
		"PodCreationRefused": {func(s *rig.Scenario) func() {
			s.Kubectl("create", "quota", "none", "--hard=pods=0")
			return func() { s.Kubectl("delete", "quota", "none") }
		}, "quota"},
	} {
		t.Run(cause, func(t *testing.T) {
			s := cluster.Parallel(t)
			cure := tc.strike(s)
			rev := s.Service("app").Deploy(rig.Annotation("autoscaling.knative.dev/initial-scale", "4"), rig.Setting("max-failures", "1"), rig.Setting("max-failure-rate", "1/1m"))
			waitFailing(s, rev, cause, tc.detail)
			rev.WaitEvent("PodsFailing")
			cure()
			rev.WaitCondition(guard.ConditionPodsHealthy, corev1.ConditionTrue, "")
			mustOnlyHaveReported(t, s, rev)
		})
	}
}

func TestNothingThatAContainerWroteGetsOut(t *testing.T) {
	const secret = "hunter2-of-the-container"
	s := cluster.Parallel(t)
	s.Service("crash").Play(rig.CrashLoop(rig.Exit{Code: 1, Message: "password=" + secret + "\x1b[2J"}))
	s.Service("inotify").Play(rig.CrashLoop(rig.Exit{Code: 1, Message: "inotify watch on /" + secret + ": no space left on device"}))
	crash, inotify := s.Service("crash").Submit(noRetry), s.Service("inotify").Submit(noRetry)
	waitStopped(crash, "CrashLoop")
	waitStopped(inotify, "InotifyExhausted")
	written := []string{s.GuardLog(), s.GuardMetrics()}

	// It is quoted where Serving quotes it, in ContainerHealthy and Ready, and so in a patch of the conditions.
	for _, rev := range []*rig.Revision{crash, inotify} {
		rev.WaitEvent("Stopped")
		written = append(written, rev.Condition(guard.ConditionPodsHealthy).Message)
	}
	for _, call := range s.GuardWrites() {
		if call.Resource != "revisions/status" {
			written = append(written, string(call.Body))
		}
	}
	for _, text := range written {
		if i := strings.Index(text, secret); i >= 0 {
			t.Errorf("The guard wrote: %s", text[max(0, i-200):i+len(secret)])
		}
	}
}
