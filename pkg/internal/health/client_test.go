package health

import (
	"encoding/json"
	"errors"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	dynamicfake "k8s.io/client-go/dynamic/fake"

	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
)

func TestAnObjectComesBackAsItWasSaved(t *testing.T) {
	golden, err := os.ReadFile("../../apis/guard/v1alpha1/testdata/revisionhealth-v1alpha1.json")
	var want v1alpha1.RevisionHealth
	if err := errors.Join(err, json.Unmarshal(golden, &want)); err != nil {
		t.Fatal(err)
	}
	client, bare := In(dynamicfake.NewSimpleDynamicClient(runtime.NewScheme()), want.Namespace), want
	bare.TypeMeta = metav1.TypeMeta{}
	if _, err := client.Save(t.Context(), &bare); err != nil {
		t.Fatal(err)
	}
	if _, err := client.Save(t.Context(), &bare); !apierrs.IsAlreadyExists(err) {
		t.Errorf("saving over one that was not read gives %v", err)
	}
	got, err := client.Get(t.Context(), want.Name)
	if diff := cmp.Diff(&want, got); err != nil || diff != "" {
		t.Errorf("error %v, (-saved +read):\n%s", err, diff)
	}
}
