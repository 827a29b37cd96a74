package v1alpha1

import (
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/randfill"
)

// The copies of package guard are written by hand, and would miss a new slice, map or pointer.
func TestACopySharesNoMemory(t *testing.T) {
	var original Status
	randfill.NewWithSeed(1).NilChance(0).NumElements(1, 1).Fill(&original)
	copied := original.DeepCopy()
	if diff := cmp.Diff(&original, copied); diff != "" {
		t.Fatalf("(-original +copy):\n%s", diff)
	}
	mustShareNothing(t, "status", reflect.ValueOf(original), reflect.ValueOf(*copied))
}

func mustShareNothing(t *testing.T, path string, a, b reflect.Value) {
	t.Helper()
	kind := a.Kind()
	if (kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map) && (a.IsNil() || a.Pointer() == b.Pointer()) {
		if !a.IsNil() {
			t.Errorf("%s is shared", path)
		}
		return
	}
	switch {
	case kind == reflect.Pointer:
		mustShareNothing(t, path, a.Elem(), b.Elem())
	case kind == reflect.Slice:
		mustShareNothing(t, path, a.Index(0), b.Index(0))
	case kind == reflect.Struct && a.Type() != reflect.TypeFor[time.Time]():
		for i := range a.NumField() {
			mustShareNothing(t, path+"."+a.Type().Field(i).Name, a.Field(i), b.Field(i))
		}
	}
}
