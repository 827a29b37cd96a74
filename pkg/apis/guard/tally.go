package guard

import (
	"regexp"
	"time"
)

// Tally counts a revision's failures of one cause on one node.
type Tally struct {
	// Cause is the way in which the pods failed, such as OutOfCPU.
	Cause Cause `json:"cause"`
	// Variant names a case of the cause that has its own blame or fix. It may be empty, and a reader
	// that does not know it goes by the cause.
	Variant string `json:"variant,omitempty"`
	// Node is empty for pods with no node, and for several nodes counted together.
	Node string `json:"node,omitempty"`
	// Count is in pods or, for a cause that restarts a container, in container exits.
	Count int32 `json:"count"`
	// First is the time of the first of them.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Format=date-time
	First time.Time `json:"first"`
	// Last is the time of the last of them.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Format=date-time
	Last time.Time `json:"last"`
	// Detail is a short line about the last failure, such as the limit that was hit. It is for people,
	// and its wording may change.
	Detail string `json:"detail,omitempty"`
	// Facts are the parts of the detail that the fix depends on. Earlier releases stored none.
	// +optional
	Facts Facts `json:"facts,omitzero"`
}

// Facts name what a failure was about. Each is empty if it does not apply, or is not known.
type Facts struct {
	// Container is the container that failed.
	Container string `json:"container,omitempty"`
	// Volume is the emptyDir volume that outgrew its limit, or the image volume that cannot be pulled.
	Volume string `json:"volume,omitempty"`
	// Resource is the one that the node lacked, such as memory.
	Resource string `json:"resource,omitempty"`
	// Limit is the quantity that was exceeded, such as 2Mi.
	Limit string `json:"limit,omitempty"`
}

var nameOrQuantity = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9./_-]{0,62}$`)

// Sanitized returns the facts without those that are not a name or a quantity of up to 63 bytes.
func (f Facts) Sanitized() Facts {
	for _, fact := range []*string{&f.Container, &f.Volume, &f.Resource, &f.Limit} {
		if !nameOrQuantity.MatchString(*fact) {
			*fact = ""
		}
	}
	return f
}

// sanitizeFacts is for tallies from an annotation, which a tenant can write.
func sanitizeFacts(tallies []Tally) {
	for i := range tallies {
		tallies[i].Facts = tallies[i].Facts.Sanitized()
	}
}
