package policy

import (
	"slices"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/pacing"
)

const (
	// leaderPatience is how long a gate may be overdue before a replica closes no more.
	leaderPatience = 30 * time.Second
	// nodePatience is how long a pod waits for a node that is to blame for its not starting.
	nodePatience = time.Minute
)

// Pods is what to do with those that exist.
type Pods struct {
	// Open are the pods whose gates to open, and Avoid the nodes that they and new pods are steered from.
	Open  []ledger.PodID
	Avoid []string
	// Delete are pods that have never served, which their ReplicaSet will make again as they should be.
	// Abandon are others like them, each of which counts as a failure of its node.
	Delete, Abandon []ledger.PodID
	// KeepDead is how many dead pods to keep, or config.KeepAll.
	KeepDead int
	// Unpaced is true if the API server refuses the guard's changes to the revision's pods.
	Unpaced bool
}

// Suspects names the nodes to steer away from, provided that another one fits.
func Suspects(s Snapshot, now time.Time) (nodes []string) {
	blamed := slices.Concat(talliesAfter(s.Pods.Blamed, s.LastStep(StepReleased)), ledger.Where(s.Pods.Blocked, blames(failure.BlameNode)))
	// After steering has left a pod with no node, it takes a retry or news to try it again.
	again := now.Add(-ledger.BlameLife)
	if record := s.Stored.Hold; record != nil {
		again = ledger.Latest(again, record.RetriedAt)
	}
	for _, t := range blamed {
		nodes, again = append(nodes, t.Node), ledger.Latest(again, s.Changed[t.Node])
	}
	if s.Pods.Missteered.After(again) || s.Stored.Unpaced {
		return nil
	}
	slices.Sort(nodes)
	nodes = slices.Compact(nodes)
	return nodes[:min(len(nodes), ledger.MaxBlamed)]
}

// Avoid picks the nodes to steer away from. If a hold has blamed all that fit, its retry goes to the one
// that failed longest ago. The scheduler would pick the emptiest each time, which is the one still bad.
func Avoid(s Snapshot, fitsElsewhere func(avoid []string) bool, now time.Time) []string {
	nodes := Suspects(s, now)
	if len(nodes) == 0 || fitsElsewhere(nodes) {
		return nodes
	}
	if len(s.Pods.Blamed) == 0 {
		return nil
	}
	oldest := slices.MinFunc(s.Pods.Blamed, func(a, b guard.Tally) int { return a.Last.Compare(b.Last) })
	nodes = slices.DeleteFunc(nodes, func(node string) bool { return node == oldest.Node })
	if s.Stored.Hold == nil || s.Stored.Hold.Held() || len(nodes) == 0 || !fitsElsewhere(nodes) {
		return nil
	}
	return nodes
}

// Treat says what the webhook does with a new pod. It needs no write, and no leader.
func Treat(s Snapshot, now time.Time) pacing.Treatment {
	if !s.enforcing() || s.Stored.Unpaced || s.PatchDenied {
		return pacing.Treatment{}
	}
	if due := gateDue(s); !due.IsZero() && now.Sub(ledger.Latest(due, s.GateOpened)) > leaderPatience {
		return pacing.Treatment{}
	}
	return pacing.Treatment{Gate: gating(s, s.Stored.Hold, now), Avoid: s.Avoid}
}

func gating(s Snapshot, record *guard.Record, now time.Time) bool {
	switch PhaseOf(record) {
	case Capped, Stopped:
		return true
	case Trial:
		// A stop's trial has asked for its one pod, and Serving must not find that gated. An HPA may ask for more.
		t := trialOf(s, record)
		return record.Replicas > 0 || !s.ClassHeld || t.failed+t.pending > 0
	default:
		return tripped(s, now)
	}
}

// gateDue returns since when a leader should have opened a gate, or zero.
func gateDue(s Snapshot) time.Time {
	switch record := s.Stored.Hold; {
	case record.Held():
		return record.RetryAt
	case PhaseOf(record) == Trial && trialOf(s, record).pending == 0:
		return record.RetriedAt
	case PhaseOf(record) != Trial && !s.AtLimitSince.IsZero():
		return s.AtLimitSince.Add(s.Settings.RetryDelay)
	default:
		return time.Time{}
	}
}

func (s Snapshot) canPace() bool {
	return !s.Stored.Unpaced && !s.PatchDenied && !s.WebhookDown
}

// missteered is true of a pod that steering has left with no node. Its affinity cannot be taken off.
func missteered(p ledger.LivePod) bool {
	return p.Steered && p.Unschedulable
}

func decidePods(s Snapshot, d Decision, now time.Time) Pods {
	gated := s.pods(func(p ledger.LivePod) bool { return p.Gated })
	if d.Step == StepReleased || !s.enforcing() {
		pods := Pods{Delete: s.pods(func(p ledger.LivePod) bool { return p.Steered }), KeepDead: keepDead(s, false)}
		if pods.Unpaced = d.Step != StepReleased && s.Stored.Unpaced; s.PatchDenied {
			pods.Delete = append(pods.Delete, gated...)
		} else {
			pods.Open = gated
		}
		return pods
	}

	pods := Pods{Avoid: s.Avoid, Delete: s.pods(missteered), KeepDead: keepDead(s, len(gated) > 0), Unpaced: unpaced(s, now)}
	switch phase := PhaseOf(d.Record); {
	case pods.Unpaced:
		pods.Avoid, pods.Delete = nil, append(pods.Delete, gated...)
	case d.Step == StepRetrying:
		// The next decision opens the first gate. It has the steering that the retry brings back.
		if !d.Record.GivenUpAt.IsZero() {
			pods.Delete = append(pods.Delete, s.pods(stuck)...)
		}
		return pods
	case phase == Trial:
		pods.Open = gated[:min(len(gated), int(trialOf(s, d.Record).gatesToOpen()))]
	case d.Step == StepRecovered, d.Step == StepStormContinues, !gating(s, d.Record, now):
		pods.Open = gated
	}
	if s.canPace() && !pods.Unpaced {
		pods.Abandon = s.pods(func(p ledger.LivePod) bool { return couldGoElsewhere(s, p) && now.Sub(p.Started) >= nodePatience })
	}
	return pods
}

// couldGoElsewhere is true of a pod that cannot start by its node's fault, while another node fits.
func couldGoElsewhere(s Snapshot, p ledger.LivePod) bool {
	return !p.WasReady && p.Block.Cause != "" && failure.BlameOf(p.Block) == failure.BlameNode && slices.Contains(s.Avoid, p.Node)
}

func nextAbandonment(s Snapshot) time.Time {
	// The oldest pod comes first.
	if i := slices.IndexFunc(s.Pods.Live, func(p ledger.LivePod) bool { return couldGoElsewhere(s, p) }); i >= 0 {
		return s.Pods.Live[i].Started.Add(nodePatience)
	}
	return time.Time{}
}

// unpaced takes a policy's refusal of a pod that the webhook changes for a refusal of that change.
func unpaced(s Snapshot, now time.Time) bool {
	if s.Stored.Unpaced || s.PatchDenied {
		return true
	}
	if s.Refused == nil || !s.Refused.MayBeForPlacement() {
		return false
	}
	// One that led to the hold came before any change.
	if record := s.Stored.Hold; record != nil && slices.ContainsFunc(record.Causes, func(t guard.Tally) bool { return t.Cause == s.Refused.Cause }) {
		return false
	}
	treatment := Treat(s, now)
	return treatment.Gate || len(treatment.Avoid) > 0
}

func keepDead(s Snapshot, besideGated bool) int {
	switch keep := s.Settings.KeepFailedPods; {
	case !s.enforcing() || keep == config.KeepAll:
		return config.KeepAll
	case besideGated:
		// Or Serving would read a gated pod, and fail the revision with SchedulingGated.
		return max(keep, 1)
	default:
		return keep
	}
}

// Prune takes dead pods, oldest first, and returns those to delete: all that were created
// before sweepBefore, and of the others all but keep, which are the first and the newest.
func Prune(dead []ledger.DeadPod, keep int, sweepBefore time.Time) []ledger.DeadPod {
	split, _ := slices.BinarySearchFunc(dead, sweepBefore, func(p ledger.DeadPod, t time.Time) int { return p.Created.Compare(t) })
	swept, rest := dead[:split], dead[split:]
	switch {
	case keep == config.KeepAll || len(rest) <= keep:
		return swept
	case keep == 0:
		return dead
	default:
		return slices.Concat(swept, rest[1:len(rest)-keep+1])
	}
}
