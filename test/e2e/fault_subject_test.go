//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"knative.dev/pkg/apis"
	"knative.dev/serving/pkg/apis/autoscaling"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

// faultSubject is a revision that a fault test follows through a hold and out of it.
type faultSubject struct {
	*rig.Revision
	t       *testing.T
	s       *rig.Scenario
	service *rig.Service
	// capped says that it runs two pods under an HPA, and that a storm leaves it one.
	capped bool
}

// newFaultSubject submits a service whose pods get these faults.
func newFaultSubject(t *testing.T, s *rig.Scenario, name string, script []rig.Fault, options ...rig.Option) faultSubject {
	t.Helper()
	// A pod that starts on a second node would count as a survivor.
	s.Nodes[1].Cordon()
	service := s.Service(name)
	service.Play(script[0], script[1:]...)
	return faultSubject{Revision: service.Submit(append([]rig.Option{rig.MinScale(1)}, options...)...), t: t, s: s, service: service}
}

var (
	// faultScriptStorm ends only with a hold, and is slow enough to be left unguarded for a while.
	faultScriptStorm   = []rig.Fault{rig.Late(400*time.Millisecond, rig.OutOfCPU())}
	faultScriptHealthy = []rig.Fault{rig.Healthy()}
)

// beginStorm ends one Ready pod, and gives the pods that replace it these faults.
func (f faultSubject) beginStorm(script []rig.Fault) {
	f.t.Helper()
	victim := f.WaitReadyPods(f.freeState().Replicas)[0]
	f.service.Play(script[0], script[1:]...)
	f.Strike(rig.EvictForPressure(), victim)
}

// faultState is all that a hold changes.
type faultState struct {
	Record                  guard.State
	ClassHeld, ReleaseAsked bool
	Replicas                int
	Inactive                bool
	Ready, PodsHealthy      corev1.ConditionStatus
	// HPAMin is 0 if there is no HPA.
	HPAMin int32
}

func (f faultSubject) state() faultState {
	f.t.Helper()
	rev, pa := f.Get(), f.PodAutoscaler()
	state := faultState{
		ClassHeld:    strings.HasSuffix(pa.Class(), guard.HeldClassSuffix),
		ReleaseAsked: rev.Annotations[guard.ReleaseAnnotation] != "",
		Replicas:     f.Replicas(),
		Inactive:     pa.Status.IsInactive(),
	}
	if class, ok := rev.Annotations[autoscaling.ClassAnnotationKey]; ok && f.s.Knative != "1.19" && class != pa.Class() {
		// Serving is about to copy the one over the other.
		return faultState{Record: "classes differ"}
	}
	if text, ok := pa.Annotations[guard.HoldAnnotation]; ok {
		state.Record = "invalid"
		if record, err := guard.ParseRecord(text, rev.UID); err == nil {
			state.Record = record.State
		}
	}
	if c := rev.Status.GetCondition(apis.ConditionReady); c != nil {
		state.Ready = c.Status
	}
	if c := rev.Status.GetCondition(guard.ConditionPodsHealthy); c != nil {
		state.PodsHealthy = c.Status
	}
	if f.capped {
		state.HPAMin = ptr.Deref(f.hpa().Spec.MinReplicas, 0)
	}
	return state
}

func (f faultSubject) hpa() *autoscalingv2.HorizontalPodAutoscaler {
	f.t.Helper()
	hpa, err := f.s.Kube.AutoscalingV2().HorizontalPodAutoscalers(f.s.Namespace).Get(f.t.Context(), f.Name, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		f.s.Must(err)
	}
	return hpa
}

func (f faultSubject) heldState() faultState {
	if f.capped {
		return faultState{
			Record: guard.StateCapped, ClassHeld: true, Replicas: 1, HPAMin: 1,
			Ready: corev1.ConditionTrue, PodsHealthy: corev1.ConditionFalse,
		}
	}
	return faultState{
		Record: guard.StateStopped, ClassHeld: true, Inactive: true,
		Ready: corev1.ConditionFalse, PodsHealthy: corev1.ConditionFalse,
	}
}

func (f faultSubject) freeState() faultState {
	state := faultState{Replicas: 1, Ready: corev1.ConditionTrue, PodsHealthy: corev1.ConditionTrue}
	if f.capped {
		state.Replicas, state.HPAMin = 2, 2
	}
	return state
}

// reached compares the state with want. It also does an HPA's work, to spare the wait for that.
func (f faultSubject) reached(want faultState) (diff string) {
	f.t.Helper()
	got := f.state()
	if !want.ClassHeld && !got.ClassHeld && got.HPAMin == 2 && got.Replicas == 1 {
		f.Scale(2)
	}
	return cmp.Diff(want, got)
}

func (f faultSubject) waitFor(what string, want faultState) {
	f.t.Helper()
	var diff string
	defer func() {
		if diff != "" {
			f.t.Logf("The state of %s (-want +got):\n%s", f.Name, diff)
			writes := f.writes(time.Time{})
			for _, call := range writes[max(0, len(writes)-20):] {
				f.t.Logf("%s %s", call.Time.Format("15:04:05.000"), call)
			}
		}
	}()
	f.s.Eventually(f.Name+" is "+what, func() bool {
		diff = f.reached(want)
		return diff == ""
	})
}

// waitHeld waits until every part of a hold is in place.
func (f faultSubject) waitHeld() {
	f.t.Helper()
	f.waitFor("held", f.heldState())
}

// waitFree waits until nothing of a hold is left, and a request is answered.
func (f faultSubject) waitFree() {
	f.t.Helper()
	f.waitFor("free", f.freeState())
	f.MustServe()
}

// mustHaveAWayOut ends the storm, and checks that a release then frees the revision.
func (f faultSubject) mustHaveAWayOut() {
	f.t.Helper()
	f.service.Heal()
	f.Release()
	f.waitFree()
}

// owns reports whether a call is about this revision's objects. Events are left out: they are sent
// by one goroutine for all revisions, and nothing rests on them. Nor does anything on the history.
func (f faultSubject) owns(c rig.Call) bool {
	return c.Resource != "events" && c.Resource != "revisionhealths" && strings.HasPrefix(c.Name, f.Name)
}

func (f faultSubject) writes(since time.Time) []rig.Call {
	return slices.DeleteFunc(f.s.GuardWrites(), func(c rig.Call) bool { return !f.owns(c) || c.Time.Before(since) })
}

func (f faultSubject) scaleWrites(since time.Time) int {
	return len(slices.DeleteFunc(f.writes(since), func(c rig.Call) bool { return c.Resource != "deployments/scale" }))
}
