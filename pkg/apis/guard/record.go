package guard

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

// RecordVersion is the version of Record that this release writes.
const RecordVersion = 1

// maxRecordBytes is several times the longest record that the guard writes.
const maxRecordBytes = 64 << 10

// State says what the guard is doing with a revision.
type State string

const (
	// StateHealthy is a revision with no failure that counts.
	StateHealthy State = "healthy"
	// StateFailing is one whose pods fail, and which has no hold.
	StateFailing State = "failing"
	// StateCapped is one whose new pods wait at a scheduling gate, while those that work go on.
	StateCapped State = "capped"
	// StateStopped is one that is kept at zero replicas.
	StateStopped State = "stopped"
	// StateRetrying is one that is being tried again and has yet to recover.
	StateRetrying State = "retrying"
)

// Record is a revision's hold, as its RevisionHealth stores it.
type Record struct {
	// Version is that of this format.
	Version int `json:"version"`
	// RevisionUID is the revision that is held.
	RevisionUID string `json:"revisionUID"`
	// State is capped, stopped or retrying.
	State State `json:"state"`
	// Replicas is how many pods worked under the hold or, while retrying, under the last one.
	Replicas int32 `json:"replicas"`
	// Wanted is what the Deployment wanted when the revision last reached a limit. It is 0 if not known.
	Wanted int32 `json:"wanted,omitempty"`
	// HeldAt is when the latest hold began.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Format=date-time
	HeldAt time.Time `json:"heldAt"`
	// Causes counts the failures up to countedUntil, through all retries.
	// +nullable
	Causes []Tally `json:"causes"`
	// CountedUntil is the time of the last failure in causes.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Format=date-time
	CountedUntil time.Time `json:"countedUntil"`
	// Retries counts the retries begun since the wait last started over.
	Retries int32 `json:"retries"`
	// RetriedAt is when the last retry began.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Format=date-time
	// +optional
	RetriedAt time.Time `json:"retriedAt,omitzero"`
	// TrialPods is how many pods the retry began with. It is absent once they have passed or failed.
	TrialPods int32 `json:"trialPods,omitempty"`
	// RetryAt is when the next retry is due. It is absent when none is planned.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Format=date-time
	// +optional
	RetryAt time.Time `json:"retryAt,omitzero"`
	// GivenUpAt is when Knative gave up on the revision, whose progress deadline had passed.
	// +optional
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Format=date-time
	GivenUpAt time.Time `json:"givenUpAt,omitzero"`
	// Rollback is set once the guard has begun to move the revision's traffic to an older one.
	Rollback *Rollback `json:"rollback,omitempty"`
}

// Rollback is the part of a Record that tells of moving the traffic to an older revision.
type Rollback struct {
	// To is the revision that gets the traffic.
	To string `json:"to"`
	// At is when the rollback began.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Format=date-time
	At time.Time `json:"at"`
	// State is moving, done or abandoned.
	State RollbackState `json:"state"`
}

// RollbackState says how far a rollback has come.
type RollbackState string

const (
	// RollbackMoving is a revision that is stopped, and still has the traffic.
	RollbackMoving RollbackState = "moving"
	// RollbackDone is one whose traffic has moved.
	RollbackDone RollbackState = "done"
	// RollbackAbandoned is one whose traffic did not move, and which is retried as usual.
	RollbackAbandoned RollbackState = "abandoned"
)

// RollingBack reports whether there is a record with a rollback that is under way or done.
func (r *Record) RollingBack() bool {
	return r != nil && r.Rollback != nil && r.Rollback.State != RollbackAbandoned
}

// Held reports whether there is a record and it is capped or stopped.
func (r *Record) Held() bool {
	return r != nil && r.State != StateRetrying
}

// ParseRecord reads the value of HoldAnnotation. Annotations get copied between revisions, so a
// record that names another revision is an error. No error repeats any of the text.
func ParseRecord(text string, revision types.UID) (*Record, error) {
	if len(text) > maxRecordBytes {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", len(text), maxRecordBytes)
	}
	var r Record
	// A later version may change a field's type, so the version is judged before the error.
	err := json.Unmarshal([]byte(text), &r)
	switch {
	case r.Version > RecordVersion:
		return nil, fmt.Errorf("it is of version %d, and this release reads up to version %d", r.Version, RecordVersion)
	case err != nil || r.Version < 1:
		return nil, errors.New("it is not the JSON of a hold record")
	case r.RevisionUID != string(revision):
		return nil, errors.New("it belongs to another revision")
	}
	if err := r.validate(); err != nil {
		return nil, err
	}
	sanitizeFacts(r.Causes)
	return &r, nil
}

func (r *Record) validate() error {
	switch {
	case r.State != StateCapped && r.State != StateStopped && r.State != StateRetrying:
		return errors.New("its state is not capped, stopped or retrying")
	case r.Replicas < 0, r.State == StateCapped && r.Replicas == 0, r.State == StateStopped && r.Replicas != 0:
		return fmt.Errorf("it is %s at %d replicas", r.State, r.Replicas)
	case r.Retries < 0:
		return errors.New("its count of retries is negative")
	case r.Wanted < 0 || r.TrialPods < 0:
		return errors.New("one of its counts of pods is negative")
	case r.Rollback != nil && len(validation.IsDNS1123Subdomain(r.Rollback.To)) > 0:
		return errors.New("its rollback names no revision")
	case r.HeldAt.IsZero() || len(r.Causes) == 0:
		return errors.New("it does not say when and why the revision was held")
	}
	for _, t := range r.Causes {
		if t.Cause == "" || t.Count < 1 {
			return errors.New("one of its causes has no name or no count")
		}
	}
	// Go reads times, such as one in zone +24:00, that it will not write.
	if _, err := json.Marshal(r); err != nil {
		return errors.New("one of its times is out of range")
	}
	return nil
}
