//go:build e2e

package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"knative.dev/serving/pkg/apis/autoscaling"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

func TestAnotherControllerKeepsUndoingTheHold(t *testing.T) {
	t.Parallel()
	for name, undo := range map[string]func(faultSubject){
		"by its scale": func(f faultSubject) {
			if f.Replicas() == 0 {
				f.Scale(1)
			}
		},
		"by its class": func(f faultSubject) {
			if f.PodAutoscaler().Class() != autoscaling.KPA {
				f.annotateAutoscaler(autoscaling.ClassAnnotationKey, autoscaling.KPA)
			}
		},
	} {
		t.Run(name, func(t *testing.T) { contestedHoldBacksOff(t, undo) })
	}
}

func contestedHoldBacksOff(t *testing.T, undo func(faultSubject)) {
	s := cluster.Parallel(t)
	f := newFaultSubject(t, s, "app", faultScriptStorm, rig.Setting("max-retries", "0"))
	f.waitHeld()

	s.Eventually("the revision says that its hold is contested", func() bool {
		undo(f)
		return strings.Contains(f.Condition(guard.ConditionPodsHealthy).Message, "Another controller keeps undoing the stop")
	})
	began := time.Now()
	for time.Since(began) < 5*time.Second {
		undo(f)
		time.Sleep(30 * time.Millisecond)
	}
	// Pruning keeps pace with the storm. A guard that answered each undoing would write 30 times a second.
	writes := slices.DeleteFunc(f.writes(began), func(c rig.Call) bool { return c.Method == http.MethodDelete })
	elapsed := time.Since(began)
	t.Logf("%d writes in %v", len(writes), elapsed.Round(time.Second))
	if float64(len(writes)) > 30+6*elapsed.Seconds() {
		t.Errorf("That is no back-off: %v", writes)
	}
	f.WaitEvent("HoldContested")

	f.waitHeld()
	f.mustHaveAWayOut()
}
