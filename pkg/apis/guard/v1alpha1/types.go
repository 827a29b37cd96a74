// Package v1alpha1 has the resource RevisionHealth.
//
// +groupName=revisionguard.dev
// +kubebuilder:object:generate=true
package v1alpha1

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// Kind is that of a RevisionHealth.
const Kind = "RevisionHealth"

// Resource is what the API server serves them as.
var Resource = schema.GroupVersionResource{Group: "revisionguard.dev", Version: "v1alpha1", Resource: "revisionhealths"}

// RevisionHealth is what Revision Guard knows of the Knative revision of the same name. It appears
// at the revision's first failure, and is deleted a day after its last. Only the guard writes it.
//
// +kubebuilder:object:root=true
// +kubebuilder:metadata:labels="app.kubernetes.io/name=revision-guard"
// +kubebuilder:resource:path=revisionhealths,singular=revisionhealth,shortName=rh,categories=knative
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=".status.state"
// +kubebuilder:printcolumn:name="Cause",type=string,JSONPath=".status.cause"
// +kubebuilder:printcolumn:name="Blame",type=string,JSONPath=".status.blame"
// +kubebuilder:printcolumn:name="Failures",type=integer,JSONPath=".status.failures"
// +kubebuilder:printcolumn:name="Per minute",type=number,JSONPath=".status.failuresPerMinute"
// +kubebuilder:printcolumn:name="Next retry",type=string,JSONPath=".status.nextRetry"
// +kubebuilder:printcolumn:name="Dry run",type=string,JSONPath=".status.dryRun.action",priority=1
// +kubebuilder:printcolumn:name="Fix",type=string,JSONPath=".status.fix",priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=".metadata.creationTimestamp"
type RevisionHealth struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Status has the verdict, the hold and the last day of history.
	Status Status `json:"status"`
}

// RevisionHealthList is a list of RevisionHealth.
//
// +kubebuilder:object:root=true
type RevisionHealthList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []RevisionHealth `json:"items"`
}

// Status is all that the guard stores about a revision.
type Status struct {
	// RevisionUID is the revision that all but the history belongs to. It is empty once that is deleted.
	// +optional
	RevisionUID types.UID `json:"revisionUID,omitempty"`

	Verdict `json:",inline"`

	// Hold is set while the revision is capped, stopped or retrying.
	// +optional
	Hold *guard.Record `json:"hold,omitempty"`
	// ClearedAt is the time up to which failures no longer count, after a release or a stable pod.
	// +optional
	ClearedAt *metav1.MicroTime `json:"clearedAt,omitempty"`
	// Unpaced is true once the API server has refused a pod that the guard had changed, or the opening
	// of its gate. The revision's pods are then neither gated nor steered, until it is released.
	// +optional
	Unpaced bool `json:"unpaced,omitempty"`
	// History has the last day of failures, and of what the guard did about them.
	History guard.History `json:"history"`
}

// Verdict is what the guard says of a revision. It holds nothing that a container wrote.
type Verdict struct {
	// State is healthy, failing, capped, stopped or retrying. It is empty while no controller judges
	// the revision: its mode is disabled, it was released by force, or it is deleted.
	// +optional
	State guard.State `json:"state,omitempty"`
	// Cause is the way in which the pods fail, such as OutOfCPU. Of several it is the one to fix first.
	// +optional
	Cause guard.Cause `json:"cause,omitempty"`
	// Blame says who must act on the cause: workload, node, cluster or unknown.
	// +optional
	Blame string `json:"blame,omitempty"`
	// Action is what the guard has done, such as "Scaled to zero".
	// +optional
	Action string `json:"action,omitempty"`
	// Message says what has happened to the pods.
	// +optional
	Message string `json:"message,omitempty"`
	// Fix says how to mend the cause.
	// +optional
	Fix string `json:"fix,omitempty"`
	// Next is what the guard will do, or what it waits for.
	// +optional
	Next string `json:"next,omitempty"`
	// Failures is the sum of the counts in causes.
	Failures int64 `json:"failures"`
	// Causes counts the failures of the present trouble, by cause and node.
	// +optional
	Causes []guard.Tally `json:"causes,omitempty"`
	// FailuresPerMinute is the rate over the last ten minutes.
	FailuresPerMinute float64 `json:"failuresPerMinute"`
	// NextRetry is when the guard tries the revision again. It is absent when no retry is planned.
	// +optional
	NextRetry *metav1.Time `json:"nextRetry,omitempty"`
	// Avoiding names the nodes that the revision's new pods are steered away from.
	// +optional
	Avoiding []string `json:"avoiding,omitempty"`
	// DryRun is what the guard would last have done, had its mode been enforce.
	// +optional
	DryRun *DryRun `json:"dryRun,omitempty"`
	// Conditions has PodsHealthy, for kubectl wait. It is True while the state is healthy.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// DryRun is an action that a dry run has kept the guard from.
type DryRun struct {
	// Action is steer, cap, stop or roll-back.
	Action Action `json:"action"`
	// Time is when the guard would have taken it.
	Time metav1.Time `json:"time"`
	// ForGood is true if the guard would have planned no further retry.
	// +optional
	ForGood bool `json:"forGood,omitempty"`
	// RecoveredAt is when a pod then turned Ready, and stayed so, with no help from the guard.
	// +optional
	RecoveredAt *metav1.Time `json:"recoveredAt,omitempty"`
}

// Action is something that the guard does to a revision.
type Action string

// The actions, the mildest first.
const (
	ActionSteer    Action = "steer"
	ActionCap      Action = "cap"
	ActionStop     Action = "stop"
	ActionRollBack Action = "roll-back"
)

// StrongerThan goes by that order. Any action is stronger than none.
func (a Action) StrongerThan(other Action) bool {
	order := []Action{ActionSteer, ActionCap, ActionStop, ActionRollBack}
	return slices.Index(order, a) > slices.Index(order, other)
}
