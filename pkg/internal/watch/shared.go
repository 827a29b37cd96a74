package watch

import (
	"slices"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"
	duckv1 "knative.dev/pkg/apis/duck/v1"
)

// shared returns the copy of a string that was last used for the same text. With no handle kept, that is
// forgotten at each collection, which leaves a few hundred copies where there would be one an object.
func shared[Text ~string](text Text) Text {
	return Text(unique.Make(string(text)).Value())
}

func sharedConditions(all duckv1.Conditions) duckv1.Conditions {
	return mapped(all, func(c *apis.Condition) {
		c.Type, c.Status, c.Severity, c.Reason, c.Message = shared(c.Type), shared(c.Status), shared(c.Severity), shared(c.Reason), shared(c.Message)
	})
}

func sharedOwners(all []metav1.OwnerReference) []metav1.OwnerReference {
	return mapped(all, func(o *metav1.OwnerReference) { o.APIVersion, o.Kind = shared(o.APIVersion), shared(o.Kind) })
}

// mapped edits a copy, which also has none of the spare room that a decoder leaves.
func mapped[Item any](all []Item, edit func(*Item)) []Item {
	all = slices.Clone(all)
	for i := range all {
		edit(&all[i])
	}
	return all
}
