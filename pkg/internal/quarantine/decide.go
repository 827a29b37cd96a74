package quarantine

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
)

// Step is what happens to a node. It is also the reason of the Event that says so.
type Step string

// The steps.
const (
	Quarantined Step = "Quarantined"
	Lifted      Step = "QuarantineLifted"
	// WouldQuarantine and WouldLift are those two in a dry run.
	WouldQuarantine Step = "WouldQuarantine"
	WouldLift       Step = "WouldLiftQuarantine"
	// OverBudget and LastFit spare a node that qualifies.
	OverBudget Step = "QuarantineOverBudget"
	LastFit    Step = "QuarantineLastFit"
)

// Spares reports whether the step leaves a node alone that has rejected enough pods.
func (s Step) Spares() bool { return s == OverBudget || s == LastFit }

// State returns the state that a step leaves a node in, which after a lift is none.
func (s Step) State() State {
	return map[Step]State{Quarantined: StateQuarantined, WouldQuarantine: StateDryRun, OverBudget: StateOverBudget, LastFit: StateLastFit}[s]
}

// State is where a node stands, as the metrics and the plugin name it.
type State string

// The states.
const (
	StateQuarantined State = "quarantined"
	// StateOverdue has a taint that should have been lifted.
	StateOverdue State = "overdue"
	// StateDryRun would be quarantined.
	StateDryRun     State = "dry-run"
	StateOverBudget State = "over-budget"
	StateLastFit    State = "last-fit"
)

// States lists them all.
func States() []State {
	return []State{StateQuarantined, StateOverdue, StateDryRun, StateOverBudget, StateLastFit}
}

// Snapshot is all that a decision rests on.
type Snapshot struct {
	Settings config.Quarantine
	Nodes    []*Node
	Streaks  map[string]Streak
	// Unschedulable has the pods for which the scheduler finds no node, the longest wait first.
	Unschedulable []WaitingPod
	// DryRuns has the records that a dry run would have stored, by node.
	DryRuns map[string]*guard.Quarantine
}

// Action is one step for one node. One that only tidies a record has no Message.
type Action struct {
	Node *Node
	Step Step
	// Record is what the node is to have, or would have had if it were not spared. nil is nothing.
	Record  *guard.Quarantine
	Message string
}

// Verdict is what to do.
type Verdict struct {
	// Lifts take taints and records off. Taints are for the nodes that qualify, and may spare them.
	Lifts, Taints []Action
	// Next is when to decide again, if nothing happens. It is zero for never.
	Next time.Time
}

// WakeAt brings Next forward to t, unless t is zero.
func (v *Verdict) WakeAt(t time.Time) {
	if !t.IsZero() && (v.Next.IsZero() || t.Before(v.Next)) {
		v.Next = t
	}
}

// decision is a Verdict in the making.
type decision struct {
	Snapshot
	Verdict
	now    time.Time
	budget int
	dryRun bool
	// tainted has the nodes with the taint, in fact or in the dry run. One that is being lifted is
	// among them, since that write may fail.
	tainted sets.Set[*Node]
}

// Decide applies the rules: those of lift.go, and then those of taint.go.
func Decide(s Snapshot, now time.Time) Verdict {
	d := decision{
		Snapshot: s, now: now, budget: s.Settings.Budget(len(s.Nodes)),
		dryRun: s.Settings.Mode == config.DryRun, tainted: sets.New[*Node](),
	}
	d.liftOtherModes()
	if s.Settings.Mode != config.Disabled {
		d.liftEarly(d.liftExpired())
		d.taintOrSpare(d.qualifying())
	}
	for _, streak := range s.Streaks {
		d.WakeAt(streak.Last.Add(EvidenceLife))
	}
	return d.Verdict
}

func (d *decision) record(n *Node) *guard.Quarantine {
	if d.dryRun {
		return d.DryRuns[n.Name]
	}
	return n.Record
}

// podWaitsFor reports whether an unschedulable pod fits the node but for the taint, and since when.
// The node may have healed, and without the guard that pod would then run.
func (d *decision) podWaitsFor(n *Node, cause guard.Cause) (since time.Time, ok bool) {
	for _, pod := range d.Unschedulable {
		if !pod.needs.tolerates(taintFor(cause)) && pod.needs.fits(n) {
			return pod.unschedulableSince, true
		}
	}
	return time.Time{}, false
}

// isLastFit reports whether some pod that the node rejected has none of the others to go to.
func (d *decision) isLastFit(n *Node, others []*Node) bool {
	fitsNoOther := func(needs *Needs) bool {
		return !slices.ContainsFunc(others, func(other *Node) bool { return other != n && !d.tainted.Has(other) && needs.fits(other) })
	}
	for _, pod := range d.Streaks[n.Name].rejected {
		if fitsNoOther(pod.needs) {
			return true
		}
	}
	return fitsNoOther(anyPod)
}

func stamp(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }
