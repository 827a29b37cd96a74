package quarantine

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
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

	repairIt         = ". Repair it, or add a node that fits"
	maybeNotTheNodes = ". The nodes may not be the cause: look for what they share, such as a recent upgrade or a DaemonSet"
)

// qualifying returns the nodes that get new pods and keep rejecting them, in the order of their names.
func (d *decision) qualifying() (nodes []*Node) {
	for _, n := range d.Nodes {
		streak := d.Streaks[n.Name]
		rejecting := int(streak.Count) >= d.Settings.After && d.now.Sub(streak.Last) < rejectingFor
		quarantined := d.tainted.Has(n) || InForce(d.record(n))
		if rejecting && n.Open && !quarantined {
			nodes = append(nodes, n)
		}
	}
	slices.SortFunc(nodes, func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

// taintOrSpare acts on each node that has just rejected a pod. One that was spared before may have
// healed since, so room in the budget is not enough to taint it.
func (d *decision) taintOrSpare(qualifying []*Node) {
	rejecting := len(d.tainted) + len(qualifying)
	for _, n := range qualifying {
		streak := d.Streaks[n.Name]
		if !streak.Last.After(streak.handled) || d.now.Sub(streak.Last) > freshFor {
			continue
		}
		a := Action{Node: n, Record: d.newRecord(n), Message: streak.String()}
		until := a.Record.ExpiresAt.Format(time.RFC3339)
		switch step, why := d.reasonToSpare(n, rejecting); {
		case step.Spares():
			a.Step = step
			a.Message += ", but is not tainted: " + why
		case d.dryRun:
			a.Step = WouldQuarantine
			a.Message += ". Dry run: it would be tainted NoSchedule until " + until +
				". To allow that, apply config/node-quarantine/ and set both node-quarantine and mode to enforce"
			d.tainted.Insert(n)
			d.WakeAt(a.Record.ExpiresAt)
		default:
			a.Step = Quarantined
			a.Message += ". It is tainted NoSchedule until " + until +
				", and the pods that run on it stay. To end that sooner, run: kn revision guard release --node " + n.Name
			d.tainted.Insert(n)
		}
		d.Taints = append(d.Taints, a)
	}
}

// reasonToSpare returns no step if there is none. rejecting counts the nodes that use the budget.
func (d *decision) reasonToSpare(n *Node, rejecting int) (step Step, why string) {
	if rejecting > d.budget {
		return OverBudget, fmt.Sprintf("%d of %d nodes reject pods, and max-quarantined-nodes allows %d", rejecting, len(d.Nodes), d.budget) + maybeNotTheNodes
	}
	if d.isLastFit(n, d.Nodes) {
		why = "it is the last node that fits them" + repairIt
		if rejecting > 1 {
			why += fmt.Sprintf(". In all, %d nodes reject pods", rejecting) + maybeNotTheNodes
		}
		return LastFit, why
	}
	if _, podWaits := d.podWaitsFor(n, d.Streaks[n.Name].Cause); podWaits {
		return LastFit, "pods that fit it are unschedulable" + repairIt
	}
	if d.othersAreStillFull(n) {
		return LastFit, "its last quarantine left pods unschedulable" + repairIt + ". " + sparedUntil(d.record(n))
	}
	return "", ""
}

// othersAreStillFull reports whether a taint has lately left pods with nowhere to go, and no node that
// could take them has turned Ready since. Another taint would only be lifted again.
func (d *decision) othersAreStillFull(n *Node) bool {
	record := d.record(n)
	if record == nil || !d.now.Before(record.SparedUntil) {
		return false
	}
	// A node whose clock is ahead must not be new after every lift.
	isOld := func(other *Node) bool {
		return !other.readySince.After(record.LiftedAt) || other.readySince.After(d.now)
	}
	return d.isLastFit(n, slices.DeleteFunc(slices.Clone(d.Nodes), isOld))
}

func (d *decision) wouldRelapse(before *guard.Quarantine) bool {
	return before != nil && d.now.Before(before.LiftedAt.Add(relapseWindow))
}

// newRecord returns the record of a quarantine that begins now.
func (d *decision) newRecord(n *Node) *guard.Quarantine {
	streak := d.Streaks[n.Name]
	record := &guard.Quarantine{Version: guard.QuarantineVersion, Cause: streak.Cause, Count: streak.Count, StartedAt: stamp(d.now)}
	if before := d.record(n); d.wouldRelapse(before) {
		record.Relapses = min(before.Relapses, math.MaxInt32-1) + 1
	}
	length := wait.Backoff{Duration: d.Settings.Duration, Factor: 2, Steps: int(record.Relapses), Cap: max(longest, d.Settings.Duration)}
	for length.Steps > 0 {
		length.Step()
	}
	record.ExpiresAt = record.StartedAt.Add(length.Duration)
	return record
}
