//go:build e2e

package e2e

import (
	"testing"
	"time"

	"knative.dev/serving/pkg/apis/autoscaling"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

// KServe's controller is a stand-in here. Knative is real.
func TestKServesOwnRollbackIsNotBlocked(t *testing.T) {
	s := cluster.Parallel(t)
	owner := readerWith(t, s, "edit")
	s.Apply(`{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "models"},
		"rules": [{"apiGroups": ["serving.kserve.io"], "resources": ["inferenceservices"], "verbs": ["get", "patch"]}]}`)
	s.Kubectl("create", "rolebinding", "models", "--role=models", "--serviceaccount="+s.Namespace+":edit")

	for _, mode := range []string{"disabled", "enforce"} {
		isvc := s.InferenceService(mode, autoscaling.MinScaleAnnotationKey+"=1", guard.AnnotationPrefix+"mode="+mode, guard.AnnotationPrefix+"retry-delay=9m")
		name, older, newer := "isvc/"+mode, isvc.Predictor.Revision(1), isvc.Predictor.Revision(2)
		isvc.WaitTraffic(older)

		// The API server dates a write to the second, and the change must be later than the status.
		time.Sleep(time.Second)
		s.Kubectl("annotate", "inferenceservice", mode, "example.com/model=2")
		g := startGate(t, s, name, "--stable", "0s", "--kubeconfig", owner.kubeconfig)
		g.says("KServe has yet to update service " + isvc.Predictor.Name)
		isvc.WaitTraffic(newer)
		g.exits(0, newer.Name, "is stable")

		if mode == "enforce" {
			outage(newer)
			waitStopped(newer, "OutOfCPU")
			owner.plugin("history", name).prints(newer.Name, "OutOfCPU")
		} else {
			// Nothing would end a storm here, so the pod just does not come back.
			newer.WaitActive()
			newer.Play(rig.Unadmitted())
			s.Kubectl("delete", "pod", newer.WaitReadyPods(1)[0].Name, "--wait=false")
		}
		patches := owner.moveAndUnpin(name)
		owner.paste(patches[0]).prints("patched")
		isvc.WaitTraffic(older)
		if mode == "disabled" {
			continue
		}

		if newer.State() != guard.StateStopped || newer.Replicas() != 0 {
			t.Errorf("The rollback left %s %s at %d replicas", newer.Name, newer.State(), newer.Replicas())
		}
		s.Kubectl("annotate", "--overwrite", "inferenceservice", mode, "example.com/model=3")
		fixed := isvc.Predictor.Revision(3)
		isvc.ReconcileUntil("the fix is Ready", func() bool { return isvc.Predictor.Get().Status.LatestReadyRevisionName == fixed.Name })
		owner.isToldToUnpin(name, fixed, patches[1])
		owner.paste(patches[1]).prints("patched")
		isvc.WaitTraffic(fixed)
	}
}
