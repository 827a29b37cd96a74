package hold

import (
	"errors"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/pacing"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
)

func TestOpeningAGateKeepsOtherGatesAndThePodsOwnAffinity(t *testing.T) {
	kueue := corev1.PodSchedulingGate{Name: "kueue.x-k8s.io/admission"}
	own := pacing.Steer(&corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{}}, []string{"own"})
	for _, avoid := range [][]string{nil, {"bad"}} {
		kube := kubefake.NewSimpleClientset(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "demo", Name: "a"},
			Spec:       corev1.PodSpec{SchedulingGates: []corev1.PodSchedulingGate{kueue, {Name: guard.SchedulingGate}}, Affinity: own},
		})
		var opened []string
		pods := policy.Pods{Open: []ledger.PodID{{Name: "gone"}, {Name: "a"}}, Avoid: avoid}
		err := Clients{Kube: kube}.ApplyToPods(t.Context(), "demo", pods, func(pod ledger.PodID) { opened = append(opened, pod.Name) })
		pod, errRead := kube.CoreV1().Pods("demo").Get(t.Context(), "a", metav1.GetOptions{})
		if err != nil || errRead != nil || !slices.Equal(opened, []string{"a"}) {
			t.Fatalf("The errors are %v and %v, and %q are opened", err, errRead, opened)
		}
		if spec := pod.Spec; !slices.Equal(spec.SchedulingGates, []corev1.PodSchedulingGate{kueue}) ||
			spec.Affinity.PodAntiAffinity == nil || !slices.Equal(pacing.Avoided(spec.Affinity), append(avoid, "own")) {
			t.Errorf("Avoiding %q, it has %v and %v", avoid, spec.SchedulingGates, spec.Affinity)
		}
	}
}

func TestOnlyARefusalOfThePatchIsADenial(t *testing.T) {
	cause := errors.New("no")
	for with, denied := range map[error]bool{
		apierrs.NewForbidden(corev1.Resource("pods"), "a", cause): true,
		apierrs.NewInvalid(schema.GroupKind{}, "a", nil):          true,
		apierrs.NewConflict(corev1.Resource("pods"), "a", cause):  false,
		apierrs.NewInternalError(cause):                           false,
	} {
		kube := kubefake.NewSimpleClientset()
		kube.PrependReactor("patch", "pods", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, with })
		err := Clients{Kube: kube}.ApplyToPods(t.Context(), "demo", policy.Pods{Open: []ledger.PodID{{Name: "a"}}}, nil)
		if !errors.Is(err, with) || errors.Is(err, ErrPatchDenied) != denied {
			t.Errorf("%v gives %v", with, err)
		}
	}
}

func TestAPodThatHasTurnedReadyIsNotDeleted(t *testing.T) {
	serves := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "demo", Name: "serves"}}
	serves.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	kube := kubefake.NewSimpleClientset(serves, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "demo", Name: "waits"}})
	pods := policy.Pods{Delete: []ledger.PodID{{Name: "gone"}, {Name: "serves"}, {Name: "waits"}}}
	err := Clients{Kube: kube}.ApplyToPods(t.Context(), "demo", pods, nil)
	left, errRead := kube.CoreV1().Pods("demo").List(t.Context(), metav1.ListOptions{})
	if err != nil || errRead != nil || len(left.Items) != 1 || left.Items[0].Name != "serves" {
		t.Errorf("The errors are %v and %v, and these are left: %v", err, errRead, left)
	}
}

func TestAPodThatCannotBeDeletedKeepsNoGateClosed(t *testing.T) {
	kube := kubefake.NewSimpleClientset(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "demo", Name: "gated"}})
	kube.PrependReactor("delete", "pods", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("no") })
	opened, pods := false, policy.Pods{Delete: []ledger.PodID{{Name: "steered"}}, Open: []ledger.PodID{{Name: "gated"}}}
	if err := (Clients{Kube: kube}).ApplyToPods(t.Context(), "demo", pods, func(ledger.PodID) { opened = true }); err == nil || !opened {
		t.Errorf("The error is %v, and opened is %t", err, opened)
	}
}
