//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	outages "revisionguard.dev/revision-guard/test/internal/outage"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

// inModes runs a test once for each mode. The one that is disabled shows what stock Knative does.
func inModes(t *testing.T, test func(t *testing.T, s *rig.Scenario, mode string), modes ...string) {
	t.Parallel()
	for _, mode := range modes {
		t.Run(mode, func(t *testing.T) { test(t, cluster.Parallel(t), mode) })
	}
}

func TestOutagePassesAsOnStockKnative(t *testing.T) {
	t.Parallel()
	for _, c := range outages.Cases {
		t.Run(c.Name, func(t *testing.T) {
			inModes(t, func(t *testing.T, s *rig.Scenario, mode string) {
				rev := c.Begin(s, s.Service("app"), rig.Setting("mode", mode))
				first := rev.Pods()
				rev.WaitReady()
				s.Eventually("its pods have been Ready", func() bool { return len(rev.ReadyPods()) >= c.Pods || c.Pods == 1 })
				history := rev.History()
				removed := func(pod corev1.Pod) bool { return slices.Contains(history.LivePodsDeleted, pod.Name) }
				if c.SlowPods && slices.Contains(history.Ready, rig.ReadyState{Status: corev1.ConditionFalse, Reason: "ExitCode137"}) {
					// Serving has read an evicted pod, and its autoscaler may then shrink the revision.
					mustHaveLeftTheScale(t, s)
					mustNotHaveWokenServing(t, s)
				} else if c.SlowPods && (len(history.LivePodsDeleted) > c.Suspect || slices.ContainsFunc(first, removed)) {
					t.Errorf("Pods were removed while they started: %+v", history)
				}
			}, "enforce", "disabled")
		})
	}
}

// mustNotHaveWokenServing checks that Serving had made up its mind before the guard's first write.
func mustNotHaveWokenServing(t *testing.T, s *rig.Scenario) {
	t.Helper()
	writes := slices.DeleteFunc(s.GuardWrites(), func(c rig.Call) bool { return c.Resource != "revisions/status" })
	if len(writes) > 0 && !strings.Contains(string(writes[0].Body), "ExitCode") && !strings.Contains(string(writes[0].Body), `"ContainerHealthy","status":"True"`) {
		t.Errorf("The guard wrote first: %s", writes[0].Body)
	}
}

func TestNewsOfTheBlamedNodeRetriesAtOnce(t *testing.T) {
	t.Parallel()
	for name, tell := range map[string]func(*rig.Scenario, *rig.Node){
		"cordoned": func(_ *rig.Scenario, bad *rig.Node) { bad.Cordon() },
		"tainted":  func(s *rig.Scenario, bad *rig.Node) { s.Kubectl("taint", "node", bad.Name, "broken:NoSchedule") },
		"deleted":  func(s *rig.Scenario, bad *rig.Node) { s.Kubectl("delete", "node", bad.Name) },
		"relieved": func(_ *rig.Scenario, bad *rig.Node) {
			bad.Heal()
			bad.SetCondition(corev1.NodeDiskPressure, corev1.ConditionFalse)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := cluster.Parallel(t)
			bad, good := s.Nodes[0], s.Nodes[1]
			good.Cordon()
			bad.SetCondition(corev1.NodeDiskPressure, corev1.ConditionTrue)
			bad.Play(rig.DiskPressure())
			waiting := s.Service("waiting").Submit(noRetry)
			spent := s.Service("spent").Submit(rig.Setting("max-retries", "1"))
			final := s.Service("final").Submit(rig.Setting("max-retries", "0"))
			waitFailing(s, waiting, "NodePressureRejected", "Retry 1 at")
			waitFailing(s, spent, "NodePressureRejected", "No retry is planned")
			waitStopped(final, "NodePressureRejected")

			good.Uncordon()
			tell(s, bad)
			waiting.WaitReady()
			spent.WaitReady()
			if record := final.Record(); record.State != guard.StateStopped || record.Retries > 0 {
				t.Errorf("With max-retries 0, the record is %+v", record)
			}
		})
	}
}

func TestRetryOfAStopRisksOnePod(t *testing.T) {
	s := cluster.Parallel(t)
	rev := outages.Reject(s, s.Nodes, func() *rig.Revision { return s.Service("app").Submit(quickRetries(rig.MinScale(5))...) })
	s.Eventually("a retry has failed", func() bool { r := rev.Record(); return r.Held() && r.Retries > 0 })
	before := len(rev.History().Replicas)
	mustRiskOnePodEachRetry(t, s, rev)
	if history := rev.History(); slices.Max(history.Replicas[before:]) != 1 {
		t.Errorf("The history is %+v", history)
	}
}
