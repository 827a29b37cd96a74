package quarantine

import (
	"cmp"
	"slices"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
)

const (
	// longest is where the doubling of a quarantine ends, unless the first is longer still.
	longest = time.Hour
	// relapseWindow is how long after one quarantine the next is a relapse.
	relapseWindow = time.Hour
	// freshFor is how long a rejection can lead to a taint. It outlasts a change of leader.
	freshFor = 30 * time.Second
	// rejectingFor is how long after its last rejection a node with no taint counts against the budget.
	rejectingFor = time.Minute
	// maxPodWait is how long a taint may keep a pod unschedulable. Room that is about to come free
	// elsewhere gets that long.
	maxPodWait = 2 * time.Second
	// minSpared and maxSpared bound how long a node that pods have waited for goes untainted. Only
	// another taint can show whether the other nodes have room by then.
	minSpared, maxSpared = time.Minute, 10 * time.Minute
	// maxClockSkew is how far ahead another replica's clock may be.
	maxClockSkew = 5 * time.Minute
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
	// Lifts take taints and records off. Answers are to nodes that have rejected enough pods.
	Lifts, Answers []Action
	// Next is when to decide again, if nothing happens. It is zero for never.
	Next time.Time
}

// decision is a Verdict in the making.
type decision struct {
	Snapshot
	Verdict
	now    time.Time
	budget int
	// out has the nodes that take no new pods, in fact or in the dry run. One that is being lifted
	// is among them, since that write may fail.
	out map[*Node]bool
}

// Decide applies the rules.
func Decide(s Snapshot, now time.Time) Verdict {
	d := decision{Snapshot: s, now: now, budget: s.Settings.Budget.Of(len(s.Nodes)), out: map[*Node]bool{}}
	d.review(d.standing())
	if s.Settings.Mode != config.Disabled {
		d.answer(d.suspects())
	}
	for _, streak := range s.Streaks {
		d.wakeAt(streak.Last.Add(EvidenceLife))
	}
	return d.Verdict
}

func (d *decision) dryRun() bool { return d.Settings.Mode == config.DryRun }

func (d *decision) record(n *Node) *guard.Quarantine {
	if d.dryRun() {
		return d.DryRuns[n.Name]
	}
	return n.Record
}

// standing lifts what is over, and returns the nodes whose quarantine has time left.
func (d *decision) standing() (nodes []*Node) {
	for _, n := range d.Nodes {
		if n.Marked() && d.Settings.Mode != config.Enforce {
			d.lift(n, Lifted, nil, messageIf(n.Tainted(), modeIsOff(d.Settings.Mode)))
		}
		if d.DryRuns[n.Name] != nil && !d.dryRun() {
			d.lift(n, WouldLift, nil, messageIf(InForce(d.DryRuns[n.Name]), dryRunIsOver))
		}
		var stands bool
		switch record := d.record(n); {
		case d.Settings.Mode == config.Enforce && n.Marked():
			stands = d.stands(n, record, n.Tainted())
		case d.dryRun() && record != nil:
			stands = d.stands(n, record, InForce(record))
		}
		if stands {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

func (d *decision) stands(n *Node, record *guard.Quarantine, tainted bool) bool {
	if tainted {
		d.out[n] = true
	}
	farthest := d.now.Add(max(longest, d.Settings.Duration) + maxClockSkew)
	valid := record != nil && record.ExpiresAt.Before(farthest) && record.LiftedAt.Before(farthest)
	switch {
	case !valid, tainted && !InForce(record):
		d.end(n, nil, messageIf(tainted, noValidRecord))
	case tainted && d.now.Before(record.ExpiresAt):
		return true
	case tainted:
		d.end(n, lifted(record, d.now), expired)
	case InForce(record):
		d.end(n, nil, removedByHand)
	case d.now.Before(record.LiftedAt.Add(relapseWindow)):
		d.wakeAt(record.LiftedAt.Add(relapseWindow))
	default:
		d.end(n, nil, "")
	}
	return false
}

// review ends a quarantine early if the cluster has shrunk around it, or the budget has, or pods wait for it.
func (d *decision) review(nodes []*Node) {
	slices.SortFunc(nodes, func(a, b *Node) int {
		return cmp.Or(d.record(b).ExpiresAt.Compare(d.record(a).ExpiresAt), cmp.Compare(a.Name, b.Name))
	})
	for i, n := range nodes {
		record := d.record(n)
		since, awaited := d.awaited(n, record.Cause)
		switch {
		case i >= d.budget:
			d.end(n, lifted(record, d.now), budgetShrank(d.budget, len(d.Nodes)))
		case d.lastFit(n):
			d.end(n, lifted(record, d.now), nowLastFit)
		case awaited && d.now.Sub(since) >= maxPodWait:
			after := spared(record, d.now)
			d.end(n, after, podsWait(after))
		case awaited:
			d.wakeAt(since.Add(maxPodWait))
			fallthrough
		default:
			d.wakeAt(record.ExpiresAt)
		}
	}
}

// awaited reports whether an unschedulable pod fits the node but for the taint, and since when. The
// node may have healed, and without the guard that pod would then run.
func (d *decision) awaited(n *Node, cause guard.Cause) (since time.Time, ok bool) {
	for _, pod := range d.Unschedulable {
		if !pod.needs.toleratesQuarantine(cause) && pod.needs.fits(n) {
			return pod.unschedulableSince, true
		}
	}
	return time.Time{}, false
}

// suspects returns the nodes that qualify and still reject pods, in the order of their names. One
// that is closed takes no new pods as it is.
func (d *decision) suspects() (nodes []*Node) {
	for _, n := range d.Nodes {
		streak := d.Streaks[n.Name]
		rejecting := int(streak.Count) >= d.Settings.After && d.now.Sub(streak.Last) < rejectingFor
		if rejecting && n.Open && !d.out[n] && (d.dryRun() || !InForce(n.Record)) {
			nodes = append(nodes, n)
		}
	}
	slices.SortFunc(nodes, func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

// answer taints or spares each suspect that has just rejected a pod. One that was spared before may
// have healed since, so room in the budget is not enough to taint it.
func (d *decision) answer(suspects []*Node) {
	qualified := len(d.out) + len(suspects)
	for _, n := range suspects {
		streak := d.Streaks[n.Name]
		if !streak.Last.After(streak.Judged) || d.now.Sub(streak.Last) > freshFor {
			continue
		}
		a := Action{Node: n, Record: d.sentence(streak, d.record(n))}
		_, awaited := d.awaited(n, streak.Cause)
		switch {
		case qualified > d.budget:
			a.Step, a.Message = OverBudget, overBudget(a.Record, qualified, d.budget, len(d.Nodes))
		case d.lastFit(n):
			a.Step, a.Message = LastFit, lastFit(a.Record, qualified)
		case awaited:
			a.Step, a.Message = LastFit, podsWaitAlready(a.Record)
		case d.stillNeeded(n):
			a.Step, a.Message = LastFit, othersWereFull(a.Record, d.record(n))
		case d.dryRun():
			a.Step, a.Message, d.out[n] = WouldQuarantine, wouldQuarantine(a.Record), true
			d.wakeAt(a.Record.ExpiresAt)
		default:
			a.Step, a.Message, d.out[n] = Quarantined, quarantined(a.Record, n.Name), true
		}
		d.Answers = append(d.Answers, a)
	}
}

// lastFit reports whether some pod that the node rejected has no other node to go to.
func (d *decision) lastFit(n *Node) bool { return d.lastFitAmong(d.Nodes, n) }

// stillNeeded reports whether a taint has lately left pods with nowhere to go, and no node that could
// take them has turned Ready since. Another taint would only be lifted again.
func (d *decision) stillNeeded(n *Node) bool {
	record := d.record(n)
	if record == nil || !d.now.Before(record.SparedUntil) {
		return false
	}
	// A node whose clock is ahead must not be new after every lift.
	known := func(other *Node) bool {
		return !other.ReadySince.After(record.LiftedAt) || other.ReadySince.After(d.now)
	}
	return d.lastFitAmong(slices.DeleteFunc(slices.Clone(d.Nodes), known), n)
}

func (d *decision) lastFitAmong(nodes []*Node, n *Node) bool {
	stranded := func(needs *Needs) bool {
		return !slices.ContainsFunc(nodes, func(other *Node) bool { return other != n && !d.out[other] && needs.fits(other) })
	}
	for _, pod := range d.Streaks[n.Name].rejected {
		if stranded(pod.needs) {
			return true
		}
	}
	return stranded(anyPod)
}

// sentence returns the record of a quarantine that begins now.
func (d *decision) sentence(streak Streak, before *guard.Quarantine) *guard.Quarantine {
	record := &guard.Quarantine{Version: guard.QuarantineVersion, Cause: streak.Cause, Count: streak.Count, StartedAt: stamp(d.now)}
	if before != nil && d.now.Before(before.LiftedAt.Add(relapseWindow)) {
		record.Relapses = max(before.Relapses, before.Relapses+1) // It does not wrap around.
	}
	length := d.Settings.Duration
	for n := record.Relapses; n > 0 && length < longest; n-- {
		length = min(2*length, longest)
	}
	record.ExpiresAt = record.StartedAt.Add(length)
	return record
}

func (d *decision) end(n *Node, record *guard.Quarantine, why string) {
	if d.dryRun() {
		d.lift(n, WouldLift, record, why)
	} else {
		d.lift(n, Lifted, record, why)
	}
}

func (d *decision) lift(n *Node, step Step, record *guard.Quarantine, why string) {
	d.Lifts = append(d.Lifts, Action{Node: n, Step: step, Record: record, Message: liftMessage(step, why)})
	if record != nil {
		d.wakeAt(record.LiftedAt.Add(relapseWindow))
	}
}

func (d *decision) wakeAt(t time.Time) {
	if d.Next.IsZero() || t.Before(d.Next) {
		d.Next = t
	}
}

func lifted(record *guard.Quarantine, now time.Time) *guard.Quarantine {
	after := *record
	after.LiftedAt = stamp(now)
	return &after
}

// spared lifts a quarantine for pods that wait. The node is left alone for as long as it was to be
// tainted, so each relapse makes the next try later.
func spared(record *guard.Quarantine, now time.Time) *guard.Quarantine {
	after := lifted(record, now)
	after.SparedUntil = after.LiftedAt.Add(min(max(record.ExpiresAt.Sub(record.StartedAt), minSpared), maxSpared))
	return after
}

func stamp(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }
