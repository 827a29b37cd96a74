package quarantine

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
)

const (
	// maxPodWait is how long a taint may keep a pod unschedulable. Room that is about to come free
	// elsewhere gets that long.
	maxPodWait = 2 * time.Second
	// minSpared and maxSpared bound how long a node that pods have waited for goes untainted. Only
	// another taint can show whether the other nodes have room by then.
	minSpared, maxSpared = time.Minute, 10 * time.Minute
	// maxClockSkew is how far ahead another replica's clock may be.
	maxClockSkew = 5 * time.Minute
)

// liftOtherModes removes what was written, or would have been, under a mode that has ended.
func (d *decision) liftOtherModes() {
	for _, n := range d.Nodes {
		if n.Marked() && d.Settings.Mode != config.Enforce {
			d.addLift(n, Lifted, nil, "node quarantine is now "+string(d.Settings.Mode))
		}
		if d.DryRuns[n.Name] != nil && !d.dryRun {
			d.addLift(n, WouldLift, nil, "node-quarantine is no longer dry-run")
		}
	}
}

// liftExpired returns the nodes whose quarantine has time left.
func (d *decision) liftExpired() (running []*Node) {
	for _, n := range d.Nodes {
		record, marked, tainted := d.record(n), n.Marked(), n.Tainted()
		if d.dryRun {
			marked, tainted = record != nil, InForce(record)
		}
		if tainted {
			d.tainted.Insert(n)
		}
		switch {
		case !marked:
		case !d.isPlausible(record), tainted && !InForce(record):
			d.lift(n, nil, "the taint had no valid record of its expiry in the annotation "+guard.QuarantineAnnotation)
		case tainted && d.now.Before(record.ExpiresAt):
			running = append(running, n)
		case tainted:
			d.lift(n, lifted(record, d.now), "its time is up. If the node rejects pods again, the next one is longer")
		case InForce(record):
			d.lift(n, nil, "someone removed the taint")
		case d.wouldRelapse(record):
			d.WakeAt(record.LiftedAt.Add(relapseWindow))
		default:
			d.lift(n, nil, "its record is too old to matter")
		}
	}
	return running
}

// isPlausible is false for a record that is dated further ahead than the guard would have written.
func (d *decision) isPlausible(record *guard.Quarantine) bool {
	farthest := d.now.Add(max(longest, d.Settings.Duration) + maxClockSkew)
	return record != nil && record.ExpiresAt.Before(farthest) && record.LiftedAt.Before(farthest)
}

// liftEarly ends a quarantine if the budget or the cluster has shrunk, or pods wait for the node.
func (d *decision) liftEarly(running []*Node) {
	slices.SortFunc(running, func(a, b *Node) int {
		return cmp.Or(d.record(b).ExpiresAt.Compare(d.record(a).ExpiresAt), cmp.Compare(a.Name, b.Name))
	})
	for i, n := range running {
		record := d.record(n)
		after := lifted(record, d.now)
		since, podWaits := d.podWaitsFor(n, record.Cause)
		switch {
		case i >= d.budget:
			d.lift(n, after, fmt.Sprintf("max-quarantined-nodes now allows only %d of %d nodes", d.budget, len(d.Nodes)))
		case d.isLastFit(n, d.Nodes):
			d.lift(n, after, "no other node is left that fits the pods which this one rejected")
		case podWaits && d.now.Sub(since) >= maxPodWait:
			// The node is spared for as long as it was to be tainted, so each relapse makes the next try later.
			after.SparedUntil = after.LiftedAt.Add(min(max(record.ExpiresAt.Sub(record.StartedAt), minSpared), maxSpared))
			d.lift(n, after, "pods that fit the node are unschedulable. "+sparedUntil(after))
		case podWaits:
			d.WakeAt(since.Add(maxPodWait))
			fallthrough
		default:
			d.WakeAt(record.ExpiresAt)
		}
	}
}

func (d *decision) lift(n *Node, record *guard.Quarantine, why string) {
	if d.dryRun {
		d.addLift(n, WouldLift, record, why)
	} else {
		d.addLift(n, Lifted, record, why)
	}
}

// addLift says why only if a quarantine ends, and not if only the record of a past one goes.
func (d *decision) addLift(n *Node, step Step, record *guard.Quarantine, why string) {
	a := Action{Node: n, Step: step, Record: record}
	switch {
	case step == Lifted && (n.Tainted() || InForce(n.Record)):
		a.Message = "The quarantine is over: " + why
	case step == WouldLift && InForce(d.DryRuns[n.Name]):
		a.Message = "Dry run: the quarantine would be over: " + why
	}
	d.Lifts = append(d.Lifts, a)
	if record != nil {
		d.WakeAt(record.LiftedAt.Add(relapseWindow))
	}
}

func lifted(record *guard.Quarantine, now time.Time) *guard.Quarantine {
	after := *record
	after.LiftedAt = stamp(now)
	return &after
}

func sparedUntil(record *guard.Quarantine) string {
	return fmt.Sprintf("It is not tainted again before %s, unless another node turns Ready", record.SparedUntil.Format(time.RFC3339))
}
