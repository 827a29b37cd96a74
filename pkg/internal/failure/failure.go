// Package failure says what a pod's status means. It is pure: no client, no clock.
package failure

import (
	"time"
	"unique"

	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// Kind says which limits a cause counts toward.
type Kind string

// The kinds of cause.
const (
	Permanent Kind = "permanent"
	Transient Kind = "transient"
	Benign    Kind = "benign"
)

// Blame says who must act.
type Blame string

// Those who can be to blame.
const (
	BlameWorkload Blame = "workload"
	BlameNode     Blame = "node"
	BlameCluster  Blame = "cluster"
	BlameUnknown  Blame = "unknown"
	BlameNone     Blame = "none"
)

// Effect says what a failure does to its pod.
type Effect uint8

const (
	// Ends finishes the pod, and the ReplicaSet makes another at once.
	Ends Effect = iota + 1
	// Restarts is a container's exit, which the kubelet retries with its own back-off.
	Restarts
	// Blocks keeps a pod from running for now. It is a state, not an event, and is never counted.
	Blocks
)

// Failure is one thing that went wrong with a pod.
type Failure struct {
	Cause guard.Cause
	// Variant names the case of the cause, if the evidence shows one.
	Variant string
	Effect  Effect
	// NodeRejected marks a kubelet's rejection that no pod can provoke on a healthy node. Only the
	// pod's own status sets it, never an Event or a container's output.
	NodeRejected bool
	// StartupSeconds is how long the container's startup probe lets it load.
	StartupSeconds int32
	// At is when it happened, as far as the pod tells, and never before the pod was created.
	At        time.Time
	Node      string
	Container string
	// Exit numbers a container's exits from 1. All sightings of one exit have the same number.
	Exit int32
	// RestartCount is the container's, as the kubelet reports it.
	RestartCount int32
	// RunStarted is when the run that exited began, if the pod tells. Refine matches Events by it.
	RunStarted time.Time

	// interned lets all pods that fail alike share one copy of their facts.
	interned unique.Handle[facts]
}

// Vague reports whether the pod's Events are worth a request, to make the failure more precise.
func (f Failure) Vague() bool { return Known(f.Cause) && rowOf(f.Cause).vague }

// Placement is what may keep a pod from a node, of the kinds that the guard adds.
type Placement struct {
	Gated  bool
	Avoids []string
}

// Gated reports whether the pod waits at the guard's gate.
func (p *Pod) Gated() bool { return p.Placement != nil && p.Placement.Gated }

// Preparing reports whether the pod has a node, and may still lack its volumes.
func (p *Pod) Preparing() bool { return p.Start != nil && p.Start.Step == Preparing }

// Unschedulable reports whether the scheduler has found no node for the pod.
func (p *Pod) Unschedulable() bool {
	return len(p.Failures) > 0 && (p.Failures[0].Cause == Unschedulable || p.Failures[0].Cause == NodesCordoned)
}

// Pod is all that the guard keeps of a pod.
type Pod struct {
	Name    string
	UID     types.UID
	Node    string
	Created time.Time
	// Placement is set while a pod with no node has the guard's gate, or avoids nodes by name.
	Placement *Placement
	// ReadySince is when the pod last turned Ready. It is zero unless Ready.
	ReadySince time.Time
	// Failures holds one entry for a finished pod. For any other it holds each container's last
	// exit and whatever blocks the pod, the most telling first.
	Failures []Failure
	// Start is set while a pod with no failure is on its way to Ready.
	Start *Start

	// Output is set while a container has a last exit, and for a pod that ended with no other reason.
	Output *Output

	// FailsRevision is true if Serving marks the revision failed when it reads this pod.
	FailsRevision bool
	// Admitted is true once a kubelet has taken the pod on, until it finishes.
	Admitted bool
	Ready    bool
	// WasReady is true for a running pod that is Ready, or whose status shows that it has been.
	WasReady bool
	Deleting bool
	Finished bool
	// Listed is set by the cache if this state came from a list, and not from the watch. Here it
	// takes no room of its own.
	Listed bool
}
