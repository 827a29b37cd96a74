//go:build e2e

package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"knative.dev/pkg/apis"
	"knative.dev/serving/pkg/apis/autoscaling"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

// faultSubject is a revision that a fault test follows through a hold and out of it.
type faultSubject struct {
	*rig.Revision
	t       *testing.T
	s       *rig.Scenario
	service *rig.Service
	// capped says that it runs two pods, and that a storm leaves it one.
	capped bool
}

// onItsOwnNode leaves a service no node to be steered to, and no news from the pods of another such.
func onItsOwnNode(s *rig.Scenario) rig.Option {
	node := s.AddNode()
	return func(service *servingv1.Service) {
		service.Spec.Template.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node.Name}
	}
}

// newFaultSubject submits a service whose pods get these faults.
func newFaultSubject(t *testing.T, s *rig.Scenario, name string, script []rig.Fault, options ...rig.Option) faultSubject {
	t.Helper()
	service := s.Service(name)
	service.Play(script[0], script[1:]...)
	return faultSubject{Revision: service.Submit(append([]rig.Option{rig.MinScale(1), onItsOwnNode(s)}, options...)...), t: t, s: s, service: service}
}

// newCappedSubject deploys a service with two pods, and returns once a storm has begun beside one.
func newCappedSubject(t *testing.T, s *rig.Scenario, name string, options ...rig.Option) faultSubject {
	t.Helper()
	f := newFaultSubject(t, s, name, faultScriptHealthy, append(options, rig.MinScale(2))...)
	f.capped = true
	f.WaitReady()
	f.beginStorm(faultScriptStorm)
	return f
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
	Replicas, GatedPods     int
	Inactive                bool
	Ready, PodsHealthy      corev1.ConditionStatus
}

func (f faultSubject) state() faultState {
	f.t.Helper()
	rev, pa := f.Get(), f.PodAutoscaler()
	state := faultState{
		ClassHeld:    strings.HasSuffix(pa.Class(), guard.HeldClassSuffix),
		ReleaseAsked: rev.Annotations[guard.ReleaseAnnotation] != "",
		Replicas:     f.Replicas(),
		GatedPods:    len(f.GatedPods()),
		Inactive:     pa.Status.IsInactive(),
	}
	if class, ok := rev.Annotations[autoscaling.ClassAnnotationKey]; ok && f.s.KnativeAtLeast("1.21") && class != pa.Class() {
		// Serving is about to copy the one over the other.
		return faultState{Record: "classes differ"}
	}
	if record := f.Record(); record != nil {
		if state.Record = record.State; record.RevisionUID != string(rev.UID) {
			state.Record = "another revision's"
		}
	}
	if c := rev.Status.GetCondition(apis.ConditionReady); c != nil {
		state.Ready = c.Status
	}
	if c := rev.Status.GetCondition(guard.ConditionPodsHealthy); c != nil {
		state.PodsHealthy = c.Status
	}
	return state
}

func (f faultSubject) heldState() faultState {
	if f.capped {
		return faultState{
			Record: guard.StateCapped, Replicas: 2, GatedPods: 1,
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
		state.Replicas = 2
	}
	return state
}

// reached compares the state with want.
func (f faultSubject) reached(want faultState) (diff string) {
	f.t.Helper()
	return cmp.Diff(want, f.state())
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
// by one goroutine for all revisions, and nothing rests on them.
func (f faultSubject) owns(c rig.Call) bool {
	creates := c.Method == http.MethodPost && strings.Contains(string(c.Body), `"name":"`+f.Name+`"`)
	return c.Resource != "events" && (creates || strings.HasPrefix(c.Name, f.Name))
}

func (f faultSubject) writes(since time.Time) []rig.Call {
	return slices.DeleteFunc(f.s.GuardWrites(), func(c rig.Call) bool { return !f.owns(c) || c.Time.Before(since) })
}

func (f faultSubject) scaleWrites(since time.Time) int {
	return len(slices.DeleteFunc(f.writes(since), func(c rig.Call) bool { return c.Resource != "deployments/scale" }))
}

// refusals counts the requests about this revision that the API server has answered with an error.
func (f faultSubject) refusals(since time.Time) int {
	return len(slices.DeleteFunc(f.s.GuardCalls(), func(c rig.Call) bool {
		return !f.owns(c) || c.Time.Before(since) || c.Status <= http.StatusNotFound
	}))
}

// waitGated waits until the storm has ended at a gate.
func (f faultSubject) waitGated() {
	f.t.Helper()
	f.s.Eventually(f.Name+" has come to rest with a gated pod", func() bool { return f.Settled() && len(f.GatedPods()) > 0 })
}
