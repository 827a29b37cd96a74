//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"knative.dev/serving/pkg/apis/autoscaling"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

// oldHolds are one of each kind that an earlier release can leave.
type oldHolds struct {
	t                    *testing.T
	s                    *rig.SerialScenario
	stopped, rolledBack  faultSubject
	cappedKPA, cappedHPA faultSubject
	release              release
}

func newOldHolds(t *testing.T, s *rig.SerialScenario) oldHolds {
	h := oldHolds{t: t, s: s, stopped: newFaultSubject(t, s.Scenario, "stopped", faultScriptStorm, noRetry)}
	h.cappedKPA = newCappedSubject(t, s.Scenario, "kpa", noRetry)
	h.cappedHPA = newCappedSubject(t, s.Scenario, "hpa", noRetry, rig.Class(autoscaling.HPA), rig.MaxScale(5))
	h.release = newRelease(t, s.Scenario, "app", onItsOwnNode(s.Scenario))
	h.rolledBack = faultSubject{Revision: h.release.newer, t: t, s: s.Scenario, service: h.release.service}
	spoil(h.release.newer, crashLoop)
	return h
}

func (h oldHolds) all() []faultSubject {
	return []faultSubject{h.stopped, h.rolledBack, h.cappedKPA, h.cappedHPA}
}

// addOldReplica makes the pod of a release with no webhook. Like the guard's own, it finds no node.
func addOldReplica(t *testing.T, s *rig.SerialScenario) (remove func()) {
	const name = guard.Component + "-old"
	s.Kubectl("run", name, "--namespace", rig.SystemNamespace, "--image=dev.local/old", "--labels=app.kubernetes.io/name="+guard.Component,
		"--override-type=strategic", fmt.Sprintf(`--overrides={"spec":{"serviceAccountName":%q,"containers":[{"name":%q,"securityContext":%s}]}}`, guard.Component, name,
			`{"allowPrivilegeEscalation":false,"runAsNonRoot":true,"capabilities":{"drop":["ALL"]},"seccompProfile":{"type":"RuntimeDefault"}}`))
	remove = func() { s.Kubectl("delete", "pod", name, "--namespace", rig.SystemNamespace, "--ignore-not-found") }
	t.Cleanup(remove)
	return remove
}

func TestHoldsOfAnEarlierReleaseCarryOver(t *testing.T) {
	s := cluster.Serial(t)
	h := newOldHolds(t, s)
	h.release.waitRolledBack()
	for _, f := range []faultSubject{h.stopped, h.cappedKPA, h.cappedHPA} {
		f.waitHeld()
	}
	h.rolledBack.WaitAtZero()

	// That release kept each record on the PodAutoscaler, and pinned a cap's scale and its HPA.
	s.Guard(0).Stop()
	for _, f := range h.all() {
		history, err := json.Marshal(f.Health().Status.History)
		s.Must(err)
		f.annotateAutoscaler(guard.HistoryAnnotation, string(history))
		f.annotateAutoscaler(guard.HoldAnnotation, f.oldRecord())
	}
	s.Kubectl("delete", "revisionhealths", "--all")
	if s.KnativeAtLeast("1.21") {
		h.cappedHPA.Annotate(autoscaling.ClassAnnotationKey, autoscaling.HPA+guard.HeldClassSuffix)
	}
	h.cappedHPA.annotateAutoscaler(autoscaling.ClassAnnotationKey, autoscaling.HPA+guard.HeldClassSuffix)
	h.cappedKPA.annotateAutoscaler(autoscaling.ClassAnnotationKey, autoscaling.KPA+guard.HeldClassSuffix)
	s.Eventually("the caps are pinned", func() bool {
		pinned := !strings.Contains(s.Kubectl("patch", "hpa", h.cappedHPA.Name, "-p", `{"spec":{"minReplicas":1,"maxReplicas":1}}`), "patched\n")
		for _, f := range []faultSubject{h.cappedKPA, h.cappedHPA} {
			f.Scale(1)
			pinned = pinned && f.Settled() && len(f.GatedPods()) == 0
		}
		return pinned
	})

	h.mustCarryOver(s.Guard(0).Restart)
}

// mustCarryOver calls upgrade, which lets this release lead, while the pod of an old replica is left.
func (h oldHolds) mustCarryOver(upgrade func()) {
	t, s := h.t, h.s
	removeOldReplica := addOldReplica(t, s)
	hasAnnotations := func(f faultSubject) (record, history bool) {
		annotations := f.PodAutoscaler().Annotations
		return annotations[guard.HoldAnnotation] != "", annotations[guard.HistoryAnnotation] != ""
	}
	records, bound, lost := map[string]*guard.Record{}, map[string]int{}, map[string]int{}
	for _, f := range h.all() {
		var err error
		records[f.Name], err = guard.ParseRecord(f.PodAutoscaler().Annotations[guard.HoldAnnotation], f.Get().UID)
		s.Must(err)
		bound[f.Name], lost[f.Name] = f.PodsBound(), len(f.History().ReadyPodsDeleted)
	}

	upgrade()
	for _, f := range h.all() {
		f.WaitState(records[f.Name].State)
	}
	s.Stays(autoscalerPeriod, "the old replica would find its holds as it left them", func() bool {
		return !slices.ContainsFunc(h.all(), func(f faultSubject) bool {
			record, history := hasAnnotations(f)
			return !record || !history || !f.state().ClassHeld || f.Replicas() != int(records[f.Name].Replicas)
		})
	})

	removeOldReplica()
	for _, f := range h.all() {
		s.Eventually(f.Name+" has lost its annotations", func() bool { record, history := hasAnnotations(f); return !record && !history })
		f.waitHeld()
	}
	s.Eventually("Knative has restored the HPA", func() bool {
		return s.Kubectl("get", "hpa", h.cappedHPA.Name, "-o", "jsonpath={.spec.minReplicas} {.spec.maxReplicas}") == "2 5"
	})
	h.release.waitRolledBack()
	h.release.trafficStays(h.release.older)
	for _, f := range h.all() {
		status, past := f.Health().Status, f.History()
		if !status.Hold.HeldAt.Equal(records[f.Name].HeldAt) || len(status.History.Failures) == 0 {
			t.Errorf("%s had the record %+v, and has %+v with the history %+v", f.Name, records[f.Name], status.Hold, status.History)
		}
		if past.PodsBound != bound[f.Name] || len(past.ReadyPodsDeleted) != lost[f.Name] {
			t.Errorf("%d pods of %s had reached a node before the upgrade. Its past is now %+v", bound[f.Name], f.Name, past)
		}
	}
	for _, f := range []faultSubject{h.stopped, h.cappedKPA, h.cappedHPA} {
		f.mustHaveAWayOut()
	}
}
