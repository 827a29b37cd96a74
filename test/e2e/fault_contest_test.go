//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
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
		"by its record": func(f faultSubject) {
			if f.Record() != nil {
				_, err := f.s.Serving.AutoscalingV1alpha1().PodAutoscalers(f.s.Namespace).Patch(f.t.Context(), f.Name, types.MergePatchType,
					fmt.Appendf(nil, `{"metadata":{"annotations":{%q:null}}}`, guard.HoldAnnotation), metav1.PatchOptions{})
				f.s.Must(err)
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
		return strings.Contains(f.Condition(guard.ConditionPodsHealthy).Message, "Another controller keeps undoing the hold")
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
