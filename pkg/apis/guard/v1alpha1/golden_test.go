package v1alpha1

import (
	"encoding/json"
	"errors"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// The file has every field of the first version, and never changes.
func TestAStoredObjectOpensWhole(t *testing.T) {
	golden, err := os.ReadFile("testdata/revisionhealth-v1alpha1.json")
	if err != nil {
		t.Fatal(err)
	}
	var h RevisionHealth
	if err := json.Unmarshal(golden, &h); err != nil {
		t.Fatal(err)
	}
	written, err := json.Marshal(h)
	var want, got any
	if err := errors.Join(err, json.Unmarshal(golden, &want), json.Unmarshal(written, &got)); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("read and written again (-stored +written):\n%s", diff)
	}
	if h.APIVersion != Resource.GroupVersion().String() || h.Kind != Kind || h.Status.State != guard.StateCapped || h.Status.DryRun.Action != ActionStop {
		t.Errorf("it is read as %+v", h)
	}
}
