package cli

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

func (w *world) installController() {
	d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: system, Name: guard.Component}, Spec: appsv1.DeploymentSpec{Replicas: ptr.To[int32](3)}}
	w.add(d)
}

func (w *world) controllerPod(name string, phase corev1.PodPhase, deadline *metav1.Time) {
	w.add(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: system, Name: name, DeletionTimestamp: deadline, Labels: map[string]string{"app.kubernetes.io/name": guard.Component}},
		Status:     corev1.PodStatus{Phase: phase},
	})
}

func TestShutdown(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*world)
		// failure is empty for a shutdown that succeeds.
		failure string
	}{
		"pods that cannot run do not count": {arrange: func(w *world) {
			w.stopController()
			w.controllerPod("evicted", corev1.PodFailed, nil)
			w.controllerPod("on-a-dead-node", corev1.PodRunning, &metav1.Time{Time: start})
		}},
		"the leader goes on": {func(*world) {}, "the controller has not ended"},
		"a standby could take over": {func(w *world) {
			w.stopController()
			w.controllerPod("standby", corev1.PodRunning, &metav1.Time{Time: now().Add(time.Second)})
		}, "the controller has not ended"},
		"a revision cannot be released": {func(w *world) {
			w.stopController()
			w.forbid("patch", "podautoscalers")
		}, "could not release 1 revision"},
		"a GitOps tool undoes the scale": {func(w *world) {
			w.stopController()
			w.kube.PrependReactor("patch", "deployments", func(a clienttesting.Action) (bool, runtime.Object, error) {
				return a.GetNamespace() == system, &appsv1.Deployment{}, nil
			})
		}, "suspend that first"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.installController()
			o := w.revision("app-1", held(guard.StateStopped))
			c.arrange(w)

			timeout, wantReplicas := "1m", int32(3)
			if c.failure == "the controller has not ended" {
				timeout = "50ms"
			}
			if r := w.run("shutdown", "--timeout", timeout); c.failure == "" {
				wantReplicas = 0
				r.ok("demo/app-1 was stopped, and is released", "!warning")
			} else {
				r.fails(c.failure, "its controller is started again")
			}
			d, err := w.kube.AppsV1().Deployments(system).Get(t.Context(), guard.Component, metav1.GetOptions{})
			w.must(err)
			if got, held := *d.Spec.Replicas, w.live(o).ClassHeld(); got != wantReplicas || held != (c.failure != "") {
				t.Errorf("The controller has %d replicas, want %d; the revision is held: %t", got, wantReplicas, held)
			}
		})
	}
}

func TestShutdownRefusesTheWrongNamespace(t *testing.T) {
	server := guardIn(t, "platform")
	against(t, server, "shutdown", "--knative-namespace", "other").fails("is in namespace platform, not other")
	against(t, server, "shutdown", "--knative-namespace", "platform").ok("nothing to release")
}

func TestShutdownRefusesToStandForOneNamespace(t *testing.T) {
	w := newWorld(t)
	w.installController()
	w.revision("app-1", held(guard.StateStopped))
	w.run("shutdown", "-n", ns, "--yes", "--timeout", "50ms").fails("the whole cluster", "kubectl annotate --overwrite namespace demo revisionguard.dev/mode=disabled")
	if writes := w.writes(); len(writes) > 0 {
		t.Errorf("It wrote to %v", writes)
	}
	server := guardIn(t, "platform")
	against(t, server, "shutdown", "-n", system).fails("knative-serving is not the guard's namespace (platform")
	against(t, server, "shutdown", "-n", "platform").ok("nothing to release")
}
