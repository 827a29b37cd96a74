package guard

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// QuarantineTaint is the key of the NoSchedule taint on a quarantined Node. Its value is a Cause.
	// The prefix keeps the cluster autoscaler from copying the taint into its templates of new nodes.
	QuarantineTaint = "status-taint.cluster-autoscaler.kubernetes.io/revision-guard"

	// QuarantineAnnotation on a Node holds the Quarantine.
	QuarantineAnnotation = AnnotationPrefix + "quarantine"

	// QuarantineVersion is the version of Quarantine that this release writes.
	QuarantineVersion = 1
)

// Quarantine is all that the guard stores about a node: the JSON in QuarantineAnnotation.
type Quarantine struct {
	Version int   `json:"version"`
	Cause   Cause `json:"cause"`
	// Count is how many pods in a row the node had rejected.
	Count int32 `json:"count"`
	// Relapses counts the quarantines that came shortly before this one.
	Relapses  int32     `json:"relapses"`
	StartedAt time.Time `json:"startedAt"`
	ExpiresAt time.Time `json:"expiresAt"`
	// LiftedAt is set once the guard has removed the taint. The record stays a while, to tell a relapse.
	LiftedAt time.Time `json:"liftedAt,omitzero"`
	// SparedUntil is set if the taint was removed because pods had nowhere else to go. Until then
	// the node is tainted again only if another one has turned Ready.
	SparedUntil time.Time `json:"sparedUntil,omitzero"`
}

// ParseQuarantine reads the value of QuarantineAnnotation. No error repeats any of the text.
func ParseQuarantine(text string) (*Quarantine, error) {
	var q Quarantine
	// A later version may change a field's type, so the version is judged before the error.
	err := json.Unmarshal([]byte(text), &q)
	switch {
	case q.Version > QuarantineVersion:
		return nil, fmt.Errorf("its version is %d, and this release reads up to %d", q.Version, QuarantineVersion)
	case err != nil || q.Version < 1:
		return nil, errors.New("it is not the JSON of a quarantine")
	case q.Cause == "" || len(validation.IsValidLabelValue(string(q.Cause))) > 0:
		return nil, errors.New("it names no cause")
	case q.Count < 1 || q.Relapses < 0:
		return nil, errors.New("one of its counts is out of range")
	case q.StartedAt.IsZero() || !q.ExpiresAt.After(q.StartedAt):
		return nil, errors.New("it does not say when it starts and expires")
	}
	// Go reads zones, such as +24:00, that it will not write.
	q.StartedAt, q.ExpiresAt, q.LiftedAt, q.SparedUntil = q.StartedAt.UTC(), q.ExpiresAt.UTC(), q.LiftedAt.UTC(), q.SparedUntil.UTC()
	if _, err := json.Marshal(q); err != nil {
		return nil, errors.New("one of its times is out of range")
	}
	return &q, nil
}
