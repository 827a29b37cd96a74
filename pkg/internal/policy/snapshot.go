package policy

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/apis"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/history"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// Snapshot is what is known of one revision.
type Snapshot struct {
	Revision types.NamespacedName
	UID      types.UID
	Settings config.Settings
	// Warnings tell of the annotations that are ignored.
	Warnings []Warning

	// Published is the status of its RevisionHealth, or nil if there is none.
	Published *v1alpha1.Status
	// Stored is what of that belongs to this revision, with what an earlier release left on its PodAutoscaler.
	Stored       v1alpha1.Status
	ReleaseAsked bool

	// Pods has no failure that the hold has counted, or that was cleared.
	Pods ledger.Summary
	// AtLimitSince is when those failures came to a limit, or zero.
	AtLimitSince time.Time
	// Avoid names the nodes that new pods should stay away from. It is empty unless another one fits.
	Avoid []string

	Nodes
	Serving
	Deployment
	Guard
}

// Warning is about an annotation. Reason is that of its Event.
type Warning struct {
	Reason, Message string
}

// Nodes is what is known of the cluster's nodes.
type Nodes struct {
	// Cordoned names the cordoned ones, if they block a pod.
	Cordoned []string
	// Changed has when a blamed node was last cordoned, tainted, deleted or relieved, and Admitted
	// when it last admitted a pod of any revision.
	Changed, Admitted map[string]time.Time
}

// Serving is what Knative's objects say.
type Serving struct {
	// Reported is the Revision's PodsHealthy condition.
	Reported *apis.Condition
	// Failed is true while ContainerHealthy is False, whoever made it so.
	Failed bool
	// NotReady is true while Ready is False, for whatever reason.
	NotReady bool
	// Newest is true for the latest revision that its Configuration has made.
	Newest bool
	// OtherReady is true while another revision of that Configuration is Ready.
	OtherReady bool
	// GivenUpAt is when Knative scaled a revision that has never been Ready to zero, or zero if it has not.
	GivenUpAt time.Time
	// Reserve is true when no Route needs the revision.
	Reserve bool
	// SharesRoute is true while a Route names the revision beside another, or gives it a share by name beside latest.
	SharesRoute bool
	Traffic     Traffic

	// ClassHeld is true while the Revision or its PodAutoscaler has a held class, and AutoscalerHeld
	// while the PodAutoscaler has.
	ClassHeld, AutoscalerHeld bool
	// Marked is true while the Revision's conditions still tell of a stop.
	Marked bool
	// InitializedAt is when the revision first turned Ready, or zero.
	InitializedAt time.Time
	// MinScale and MaxScale are the revision's own, or 0. Knative ignores MinScale while Unreachable.
	MinScale, MaxScale int32
	Unreachable        bool
	// Behind is true from a stop until Serving has copied its end from the PodAutoscaler to the Revision.
	Behind bool
}

// Deployment is what the revision's says.
type Deployment struct {
	Replicas, ReadyReplicas int32
	ProgressDeadline        time.Duration
	// Refused is set while it cannot create pods.
	Refused *failure.Failure
}

// Guard is what the replica knows of itself and of its peers. Losing it costs a few pods at most.
type Guard struct {
	// LedSince is when it first judged the revision as the leader.
	LedSince time.Time
	// GateOpened is when a leader last opened the gate of any pod.
	GateOpened time.Time
	// WebhookDown is true while the API server does not reach the webhook.
	WebhookDown bool
	// PatchDenied is true if the API server has refused to open one of the revision's gates.
	PatchDenied bool
	// OlderReplica is true while one is left that keeps its records on PodAutoscalers.
	OlderReplica bool
	// AwaitsTurn is true if the cluster has no retry to spare for now.
	AwaitsTurn bool
	// AdmissionTried is true once a retry of this hold has followed a node's admission of a pod.
	AdmissionTried bool
	// ReleaseSeen is true while a release is under way that has been told.
	ReleaseSeen bool
	// Contested is true while another controller keeps undoing a stop, and BackingOff while the guard lets it.
	Contested, BackingOff bool
	// CannotStop is true while the writes of a stop fail.
	CannotStop bool
}

// WithPods fills in what a revision's ledger tells, and lets that forget what is accounted for.
func (s Snapshot) WithPods(book *ledger.Ledger, now time.Time) Snapshot {
	book.ProgressDeadline, book.Stopped = s.ProgressDeadline, PhaseOf(s.Stored.Hold) == Stopped
	book.StoredUntil = ledger.Latest(s.Stored.History.CountedUntil, now.Add(-history.Span))
	if s.Settings.Mode == config.Disabled {
		book.StoredUntil = now
	}
	book.BlameStored(s.Stored.History.Failures)
	// The first retry may go anywhere: the node may have recovered, and may start a pod the fastest.
	if record := s.Stored.Hold; record != nil && !record.RetriedAt.IsZero() {
		book.BlameUnexplained(sinceRetry(record))
	}
	book.Clear(s.AccountedUntil())
	s.Pods = book.Summarize(now, s.Settings)
	return s
}

// AccountedUntil is the time up to which failures are in the hold's record, or were cleared.
func (s Snapshot) AccountedUntil() (until time.Time) {
	if s.Stored.ClearedAt != nil {
		until = s.Stored.ClearedAt.Time
	}
	if record := s.Stored.Hold; record != nil {
		until = ledger.Latest(until, record.CountedUntil)
	}
	return until
}

// LastStep returns when the history last has one of these steps, or zero.
func (s Snapshot) LastStep(steps ...Step) (at time.Time) {
	for _, a := range s.Stored.History.Actions {
		if slices.Contains(steps, Step(a.Reason)) {
			at = ledger.Latest(at, a.Time)
		}
	}
	return at
}

func (s Snapshot) enforcing() bool {
	return s.Settings.Mode == config.Enforce
}

func (s Snapshot) initialized() bool {
	return !s.InitializedAt.IsZero()
}

// Established reports whether the revision has a Ready pod, or has reached its initial scale before.
func (s Snapshot) Established() bool {
	return s.initialized() || s.ReadyPods() > 0
}

// Replaced reports whether a newer revision has left this one with no pod and no Route.
func (s Snapshot) Replaced() bool {
	return s.Reserve && !s.Newest && s.Replicas == 0
}

// DownSince returns since when the revision has been failing, if no pod of it is Ready or starts well.
func (s Snapshot) DownSince() time.Time {
	hopeful := func(p ledger.LivePod) bool { return p.Ready || p.Admitted && !p.WasReady && !stuck(p) }
	if slices.ContainsFunc(s.Pods.Live, hopeful) {
		return time.Time{}
	}
	return s.failingSince()
}

// failingSince goes by the published verdict. It is zero if that has no cause.
func (s Snapshot) failingSince() time.Time {
	if c := meta.FindStatusCondition(s.Stored.Conditions, string(guard.ConditionPodsHealthy)); c != nil && len(s.Stored.Causes) > 0 {
		return c.LastTransitionTime.Time
	}
	return time.Time{}
}

// ReadyPods goes by the pods. The Deployment's own count may be ahead of it, or behind.
func (s Snapshot) ReadyPods() int32 {
	return s.countPods(func(p ledger.LivePod) bool { return p.Ready })
}

func (s Snapshot) countPods(match func(ledger.LivePod) bool) (n int32) {
	for _, pod := range s.Pods.Live {
		if match(pod) {
			n++
		}
	}
	return n
}

func (s Snapshot) pods(match func(ledger.LivePod) bool) (ids []ledger.PodID) {
	for _, pod := range s.Pods.Live {
		if match(pod) {
			ids = append(ids, pod.PodID)
		}
	}
	return ids
}
