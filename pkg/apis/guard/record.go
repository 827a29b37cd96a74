package guard

import "time"

// RecordVersion is the version of Record that this release writes.
const RecordVersion = 1

// State says what the guard is doing with a revision.
type State string

const (
	// StateCapped is a hold above zero replicas.
	StateCapped State = "capped"
	// StateStopped is a hold at zero replicas.
	StateStopped State = "stopped"
	// StateRetrying is a revision that is back with its autoscaler and has yet to recover.
	StateRetrying State = "retrying"
)

// Record is all that the guard stores about a revision: the JSON in HoldAnnotation.
type Record struct {
	Version     int    `json:"version"`
	RevisionUID string `json:"revisionUID"`
	State       State  `json:"state"`
	// Replicas is the scale of the hold or, while retrying, of the last hold.
	Replicas int32 `json:"replicas"`
	// HeldAt is when the latest hold began.
	HeldAt time.Time `json:"heldAt"`
	// Causes counts the failures up to CountedUntil, through all retries.
	Causes       []Tally   `json:"causes"`
	CountedUntil time.Time `json:"countedUntil"`
	// Retries counts the retries begun, the last of them at RetriedAt.
	Retries   int32     `json:"retries"`
	RetriedAt time.Time `json:"retriedAt,omitzero"`
	// RetryAt is when the next retry is due. It is zero when none is planned.
	RetryAt time.Time `json:"retryAt,omitzero"`
}

// Tally counts a revision's failures of one cause on one node.
type Tally struct {
	Cause Cause `json:"cause"`
	// Node is empty for pods with no node, and for several nodes counted together.
	Node string `json:"node,omitempty"`
	// Count is in pods or, for a cause that restarts a container, in container exits.
	Count int32     `json:"count"`
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
	// Detail is a short fact about the last failure, such as the limit that was hit.
	Detail string `json:"detail,omitempty"`
}
