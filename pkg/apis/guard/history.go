package guard

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

const (
	// HistoryAnnotation on a PodAutoscaler has a History that an earlier release stored.
	HistoryAnnotation = AnnotationPrefix + "history"

	// HistoryVersion is the version of History that this release writes.
	HistoryVersion = 1
)

// History is a revision's last day, as its RevisionHealth stores it.
type History struct {
	// Version is that of this format.
	Version int `json:"version"`
	// RevisionUID is the revision that it was last written for.
	RevisionUID string `json:"revisionUID"`
	// CountedUntil is when it was written. It has all that happened up to then.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Format=date-time
	CountedUntil time.Time `json:"countedUntil"`
	// Failures are in the order of their first. One cause on one node can have a tally for each bout.
	// +nullable
	Failures []Tally `json:"failures"`
	// Actions are oldest first.
	// +nullable
	Actions []Action `json:"actions"`
	// FailingUntil is how long a revision whose pods keep failing, with good spells between, counts as failing.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Format=date-time
	// +optional
	FailingUntil time.Time `json:"failingUntil,omitzero"`
}

// Action is something that the guard did, or in a dry run would have done.
type Action struct {
	// Time is when it happened.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Format=date-time
	Time time.Time `json:"time"`
	// Reason is that of the guard's Event.
	Reason string `json:"reason"`
	// Count is above 1 if it stands for several. Time and Detail are then the last one's.
	Count int32 `json:"count"`
	// Detail says what was done, in one line.
	Detail string `json:"detail"`
}

// ParseHistory reads the value of HistoryAnnotation, as ParseRecord does that of HoldAnnotation.
func ParseHistory(text string, revision types.UID) (History, error) {
	if len(text) > maxRecordBytes {
		return History{}, fmt.Errorf("it has %d bytes, and the limit is %d", len(text), maxRecordBytes)
	}
	var h History
	err := json.Unmarshal([]byte(text), &h)
	if err == nil {
		// Go reads times that it will not write.
		_, err = json.Marshal(h)
	}
	switch {
	case h.Version > HistoryVersion:
		return History{}, fmt.Errorf("it is of version %d, and this release reads up to version %d", h.Version, HistoryVersion)
	case err != nil || h.Version < 1:
		return History{}, errors.New("it is not the JSON of a history")
	case h.RevisionUID != string(revision):
		return History{}, errors.New("it belongs to another revision")
	case slices.ContainsFunc(h.Failures, func(t Tally) bool { return t.Count < 1 || t.Last.Before(t.First) || t.Last.After(h.CountedUntil) }),
		slices.ContainsFunc(h.Actions, func(a Action) bool { return a.Count < 1 || a.Time.After(h.CountedUntil) }):
		return History{}, errors.New("one of its entries has no count, or times that cannot be")
	}
	sanitizeFacts(h.Failures)
	return h, nil
}
