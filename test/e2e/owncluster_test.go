//go:build e2e

package e2e

import (
	"runtime"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

// These try the logic of make test-cluster. The evictions are simulated, and its image never runs.

func TestClusterScriptPassesWhenTheGuardStopsTheStorm(t *testing.T) {
	s := cluster.Serial(t)
	_, koEnv := startRegistry(t)
	s.Kubectl("create", "secret", "docker-registry", "mine", "--docker-server=dev.local", "--docker-username=me", "--docker-password=hunter2")
	// With no version, an idle API server waits for its cache to catch up, and then ends the watch.
	pods, err := s.Kube.CoreV1().Pods(s.Namespace+"-own").Watch(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
	s.Must(err)
	defer pods.Stop()

	out, err := runClusterScript(t, s, rig.EvictOverLimit(), append(koEnv, "IMAGE=", "PULL_SECRET="+s.Namespace+"/mine", "KO_DEFAULTPLATFORMS=linux/"+runtime.GOARCH)...)
	if err != nil || !containsAll(out, "PASS", "2Mi", s.RESTConfig.Host, "secret/pull created") || strings.Contains(out, "hunter2") {
		t.Fatalf("The script gives %v; want a pass that names the cluster and the limit, and no password", err)
	}
	if pod, ok := (<-pods.ResultChan()).Object.(*corev1.Pod); !ok || !slices.Contains(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: "pull"}) {
		t.Errorf("The pod has no pull secret: %v", pod)
	}
}

func TestClusterScriptEndsAtItsBounds(t *testing.T) {
	for _, c := range []struct {
		name, bound, want string
		fault             rig.Fault
	}{
		{"pods", "MAX_PODS=6", "within 6 pods", rig.EvictOverLimit()},
		{"time", "TIMEOUT_SECONDS=1", "within 1 seconds", rig.NeverReady()},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := cluster.Serial(t)
			s.SetConfig(map[string]string{"mode": "dry-run"})
			if out, err := runClusterScript(t, s, c.fault, c.bound); err == nil || !strings.Contains(out, c.want) {
				t.Errorf("The script gives %v; want a failure that says %q", err, c.want)
			}
		})
	}
}

func TestClusterScriptRefusesToStart(t *testing.T) {
	s := cluster.Serial(t)
	if out, err := runScript(t, "test/cluster/run.sh", "IMAGE=dev.local/overrun", "TEST_NAMESPACE="+s.Namespace); err == nil || !strings.Contains(out, "already exists") {
		t.Errorf("In a namespace that exists, the script gives %v; want a refusal", err)
	}
	if namespaceEnds(t, s, s.Namespace) {
		t.Error("The script deleted a namespace that it did not make")
	}

	s.Guard(0).Stop()
	if out, err := runClusterScript(t, s, rig.EvictOverLimit()); err == nil || !strings.Contains(out, "no guard is running") || strings.Contains(out, "created") {
		t.Errorf("With no guard, the script gives %v; want a refusal", err)
	}
}

// runClusterScript plays a fault in the namespace that the script makes, and checks its clean-up.
func runClusterScript(t *testing.T, s *rig.SerialScenario, fault rig.Fault, env ...string) (string, error) {
	t.Helper()
	own := *s.Scenario
	own.Namespace += "-own"
	own.Play(fault)
	defer own.Heal()
	out, err := runScript(t, "test/cluster/run.sh", append([]string{"IMAGE=dev.local/overrun", "TEST_NAMESPACE=" + own.Namespace}, env...)...)
	if !namespaceEnds(t, s, own.Namespace) {
		t.Errorf("The script left namespace %s", own.Namespace)
	}
	// Namespaces take a while to go, and the revision must not reach into the next test.
	own.Kubectl("delete", "ksvc,configurations,revisions", "--all", "--ignore-not-found", "--wait=false")
	return out, err
}

func namespaceEnds(t *testing.T, s *rig.SerialScenario, name string) bool {
	namespace, err := s.Kube.CoreV1().Namespaces().Get(t.Context(), name, metav1.GetOptions{})
	if apierrs.IsNotFound(err) {
		return true
	}
	s.Must(err)
	return namespace.DeletionTimestamp != nil
}
