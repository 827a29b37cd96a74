//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/randfill"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
)

func TestTheCRDStoresEveryField(t *testing.T) {
	s := cluster.Parallel(t)
	at := time.Date(2026, 1, 2, 3, 4, 5, 123456789, time.UTC)
	var full v1alpha1.Status
	randfill.NewWithSeed(1).NilChance(0).NumElements(1, 1).Funcs(
		func(when *time.Time, _ randfill.Continue) { *when = at },
		func(when *metav1.Time, _ randfill.Continue) { when.Time = at.Truncate(time.Second) },
		func(when *metav1.MicroTime, _ randfill.Continue) { when.Time = at.Truncate(time.Microsecond) },
		func(flag *bool, _ randfill.Continue) { *flag = true },
		func(c *metav1.Condition, _ randfill.Continue) {
			*c = metav1.Condition{Type: "PodsHealthy", Status: metav1.ConditionFalse, Reason: "OutOfCPU", LastTransitionTime: metav1.NewTime(at.Truncate(time.Second))}
		},
	).Fill(&full)

	client := dynamic.NewForConfigOrDie(s.RESTConfig).Resource(v1alpha1.Resource).Namespace(s.Namespace)
	for name, status := range map[string]v1alpha1.Status{"full": full, "empty": {}, "bare-hold": {Hold: &guard.Record{}}} {
		sent, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&v1alpha1.RevisionHealth{
			TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.Resource.GroupVersion().String(), Kind: v1alpha1.Kind},
			ObjectMeta: metav1.ObjectMeta{Name: name}, Status: status,
		})
		s.Must(err)
		// A dry run, since the guard would remove an object that has no revision.
		stored, err := client.Create(t.Context(), &unstructured.Unstructured{Object: sent},
			metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict, DryRun: []string{metav1.DryRunAll}})
		s.Must(err)
		var got v1alpha1.RevisionHealth
		s.Must(runtime.DefaultUnstructuredConverter.FromUnstructured(stored.Object, &got))
		if diff := cmp.Diff(status, got.Status); diff != "" {
			t.Errorf("%s (-sent +stored):\n%s", name, diff)
		}
	}
	if resources := s.Kubectl("api-resources", "--categories", "knative", "--api-group", v1alpha1.Resource.Group); !strings.Contains(resources, " rh ") {
		t.Errorf("The category knative has:\n%s", resources)
	}
}
