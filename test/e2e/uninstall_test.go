//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/serving/pkg/apis/autoscaling"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

func TestUninstallWithTheGuardRunning(t *testing.T) {
	s := reinstallAfterwards(t)
	installMonitoring(s)
	bad := newRelease(t, s.Scenario, "released")
	spoil(bad.newer, crashLoop)
	bad.waitRolledBack()
	revisions := markedRevisions(s)
	if marks := strings.Join(marksLeft(s), "\n"); !containsAll(marks, guard.SchedulingGate, guard.HeldClassSuffix, "PodsHealthy") {
		t.Fatalf("Before the uninstall, the marks are only:\n%s", marks)
	}

	s.EnforceQuarantine()
	markByHand(s.Scenario, s.AddNode())
	bad.newer.Play(rig.NeverReady())
	mustUninstall(t, s)
	bad.newer.WaitReplicas(1)
	bad.trafficStays(bad.older)
	bad.newer.Heal()
	bad.service.WaitTraffic(bad.newer, 100)
	mustHaveLeftNothing(t, s, revisions)
	if left := s.Kubectl("get", "podmonitors,prometheusrules", "--all-namespaces", "-o", "name"); left != "" {
		t.Errorf("These would alert for ever:\n%s", left)
	}
	mustUninstall(t, s)
}

func TestUninstallWithTheGuardDead(t *testing.T) {
	s := reinstallAfterwards(t)
	revisions := markedRevisions(s)
	s.Guard(0).Kill()

	for mark, want := range map[string]string{"argocd.argoproj.io/tracking-id": "would put it back", "meta.helm.sh/release-name": "run helm uninstall"} {
		s.Kubectl("annotate", "--namespace", rig.SystemNamespace, "deployment", guard.Component, mark+"=guard")
		if out, err := runScript(t, "hack/uninstall.sh"); err == nil || !strings.Contains(out, want) {
			t.Errorf("With the annotation %s, the script gives %v; want a refusal that says %q", mark, err, want)
		}
		s.Kubectl("annotate", "--namespace", rig.SystemNamespace, "deployment", guard.Component, mark+"-")
	}

	// With the webhook down nothing can be released, so the guard must stay as it was.
	s.Stop(rig.Webhook)
	if out, err := runScript(t, "hack/uninstall.sh"); err == nil || !strings.Contains(out, "the guard stays installed") {
		t.Errorf("With revisions that cannot be released, the script gives %v; want a refusal", err)
	}
	s.Kubectl("get", "--namespace", rig.SystemNamespace, "-f", "config")
	if replicas := s.Kubectl("get", "--namespace", rig.SystemNamespace, "deployment", guard.Component, "-o", "jsonpath={.spec.replicas}"); replicas != "2" {
		t.Errorf("The refusal left the controller at %s replicas", replicas)
	}

	// This is what a GitOps tool's prune does.
	s.Kubectl("delete", "--namespace", rig.SystemNamespace, "-f", "config")
	s.Start(rig.Webhook)
	markByHand(s.Scenario, s.AddNode())
	mustUninstall(t, s)
	mustHaveLeftNothing(t, s, revisions)
}

func reinstallAfterwards(t *testing.T) *rig.SerialScenario {
	s := cluster.Serial(t)
	t.Cleanup(func() {
		s.Start(rig.Webhook)
		s.Guard(0).UseNamespace(rig.SystemNamespace)
		s.Kubectl("apply", "--namespace", rig.SystemNamespace, "-f", "config")
		s.Guard(0).Restart()
	})
	return s
}

// installMonitoring applies config/monitoring, with stand-ins for the Prometheus Operator's CRDs.
func installMonitoring(s *rig.SerialScenario) {
	for _, kind := range []string{"PodMonitor", "PrometheusRule"} {
		plural := strings.ToLower(kind) + "s"
		s.Apply(fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %s.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {plural: %[1]s, kind: %s}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`, plural, kind))
	}
	s.Eventually("config/monitoring is applied", func() bool {
		return s.Command(context.Background(), "kubectl", "apply", "-f", "config/monitoring/").Run() == nil
	})
}

// markedRevisions makes a revision in each state that leaves marks, and then mends the cluster.
func markedRevisions(s *rig.SerialScenario) []*rig.Revision {
	s.Nodes[1].Cordon()
	// A stop that was under way at the healing could delete a pod as it turns Ready.
	allowRetries := withholdRetries(s.Scenario)
	capped := s.Service("capped").Submit(rig.MinScale(2), rig.MaxScale(9), rig.Class(autoscaling.HPA), noRetry)
	retrying := s.Service("retrying").Submit(rig.MinScale(1), rig.Setting("stable-after", "9m"))
	s.Service("recovered").Play(rig.OutOfCPU())
	recovered := s.Service("recovered").Submit(rig.MinScale(1), rig.Setting("stable-after", "1s"))
	s.Service("stopped").Play(rig.OutOfCPU())
	stopped := s.Service("stopped").Submit(rig.MinScale(1), rig.Class(autoscaling.KPA), noRetry)

	capped.WaitReady()
	capped.Play(rig.OutOfCPU())
	capped.Strike(rig.EvictForPressure(), capped.WaitReadyPods(2)[0])
	retrying.WaitReady()
	outage(retrying)
	waitStopped(stopped, "OutOfCPU")
	capped.WaitState(guard.StateCapped)
	s.Eventually("a pod waits at the gate", func() bool { return len(capped.GatedPods()) > 0 })
	retrying.WaitAtZero()
	recovered.WaitAtZero()

	s.Heal()
	allowRetries()
	// The node's admission of the others' pods is news, which would retry these two whatever their delay.
	s.Intercept(func(c rig.Call) rig.Verdict {
		if (c.Name == capped.Name || c.Name == stopped.Name) && c.Resource == "revisionhealths" && strings.Contains(string(c.Body), `"state":"retrying"`) {
			return rig.Verdict{Status: http.StatusServiceUnavailable}
		}
		return rig.Verdict{}
	})
	waitRecovered(recovered)
	retrying.WaitReadyPods(1)
	retrying.WaitState(guard.StateRetrying)
	return []*rig.Revision{capped, retrying, recovered, stopped}
}

func mustUninstall(t *testing.T, s *rig.SerialScenario) {
	t.Helper()
	s.Guard(0).AsKubelet(func() {
		if out, err := runScript(t, "hack/uninstall.sh"); err != nil || !strings.Contains(out, s.RESTConfig.Host) {
			t.Fatalf("The script gives %v; want it to succeed, and to name the cluster %s", err, s.RESTConfig.Host)
		}
	})
}

// guardMarks matches what the guard writes, and not the settings that a user gave a service.
var guardMarks = regexp.MustCompile(`.*(revisionguard\.dev/(hold|backoff)|/held|guard-release|PodsHealthy|Revision Guard|Scaled to zero|OutOfCPU).*`)

const (
	writtenKinds = "ksvc,configurations,routes,revisions,podautoscalers,deployments,replicasets,pods"
	// copyKinds get a PodAutoscaler's annotations when Serving makes them, which a quick storm can precede.
	copyKinds = "serverlessservices,metrics,hpa,services,endpoints"
)

func marksLeft(s *rig.SerialScenario) []string {
	return marksOn(s, writtenKinds+","+copyKinds)
}

func marksOn(s *rig.SerialScenario, kinds string) []string {
	return guardMarks.FindAllString(s.Kubectl("get", kinds, "-o", "yaml"), -1)
}

func mustHaveNoGuard(t *testing.T, s *rig.SerialScenario) {
	t.Helper()
	const kinds = "deployments,jobs,replicasets,pods,configmaps,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,leases," +
		"validatingadmissionpolicies,validatingadmissionpolicybindings,mutatingwebhookconfigurations,services,secrets,crds"
	s.Eventually("none of the guard's objects is left", func() bool {
		return !regexp.MustCompile(`revision-?guard`).MatchString(s.Kubectl("get", kinds, "--all-namespaces", "-o", "name"))
	})
}

func mustHaveLeftNothing(t *testing.T, s *rig.SerialScenario, revisions []*rig.Revision) {
	t.Helper()
	mustHaveNoGuard(t, s)
	for _, node := range s.Nodes {
		if !unmarked(node) {
			t.Errorf("A mark is left on the node: %+v", node.Get())
		}
	}
	events, err := s.Kube.CoreV1().Events("").List(t.Context(), metav1.ListOptions{})
	s.Must(err)
	if len(events.Items) == 0 {
		t.Error("The Events of others are gone")
	}
	for _, event := range events.Items {
		if event.Source.Component == guard.Component {
			t.Errorf("An Event is left on %s: %s", event.InvolvedObject.Name, event.Message)
		}
	}

	for _, rev := range revisions {
		rev.WaitReady()
		rev.MustServe()
		if deleted := rev.History().ReadyPodsDeleted; len(deleted) > 0 {
			t.Errorf("Ready pods were deleted: %v", deleted)
		}
	}
	revisions[0].WaitReadyPods(2)
	var left []string
	defer func() {
		if len(left) > 0 {
			t.Logf("These lines are left: %q", left)
		}
	}()
	// Serving takes a moment to carry a revision's state over to its Service.
	s.Eventually("no object has a mark of the guard's", func() bool {
		left = marksLeft(s)
		return len(left) == 0
	})
}
