package ledger

import (
	"cmp"
	"slices"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// Summary is what a Ledger comes to at one time, under one revision's settings. It has only the
// failures that count: those in the window that are neither cleared nor benign.
type Summary struct {
	// Failures counts ended pods and container exits.
	Failures []guard.Tally
	// Unstored counts those after StoredUntil, and the pods that were blocked since, whether or not they
	// are cleared or in the window.
	Unstored []guard.Tally
	// Blocked counts the pods that cannot run, or have hung, at present.
	Blocked []guard.Tally

	// Ends counts the pods that have ended, but for rejections that are forgiven. The workload's own are
	// left out until a replacement has ended too. Repeats are those among them that were made before
	// their node was blamed.
	Ends, Repeats Count
	// Blamed has the nodes that were to blame in the last BlameLife, by name, whether or not their
	// failures still count.
	Blamed []guard.Tally
	// Missteered is when a steered pod last had no node to go to, or zero.
	Missteered time.Time
	// RunningAtFirst is how many pods ran when the first one ended. It is negative if not known.
	RunningAtFirst int32
	// EndWitnessed is when the guard last saw a pod end, or zero.
	EndWitnessed time.Time
	// Crashes has the last exit of each container that exited for a permanent cause.
	Crashes []Crash
	// Output is that of the latest exit that this ledger has seen, or nil.
	Output *failure.Output
	// FailsRevision is true if that is so of any pod, dead or alive.
	FailsRevision bool

	// VagueSince is when the oldest VagueFailure was seen, or zero.
	VagueSince time.Time
	// Refined has the latest refinements, oldest first, whether or not their failures still count here.
	Refined []Refinement

	// NextLook is when a pod is next due to be examined, or zero: see OverduePods.
	NextLook time.Time

	// Live has the pods that have not ended and are not being deleted, oldest first.
	Live []LivePod
	Dead int
	// Stopping counts the pods that are being deleted, and still take room on a node.
	Stopping int
	// Stable is when the latest pod to prove stable turned Ready, or zero.
	Stable time.Time
	// Changes is when the passing of time alone may next change this summary, or zero.
	Changes time.Time

	served []period
}

// Count is what the limits go by.
type Count struct {
	// Permanent is the pods ended by permanent causes, and Recent those ended by any cause within the
	// period of the rate limit.
	Permanent, Recent int
}

func (c *Count) add(kind failure.Kind, all, recent int) {
	if c.Recent += recent; kind == failure.Permanent {
		c.Permanent += all
	}
}

// Crash is a container's last exit.
type Crash struct {
	Restarts  int32
	Witnessed time.Time
	WasReady  bool
}

// LivePod is what a decision needs to know of a pod that may serve.
type LivePod struct {
	PodID
	Node string
	// Started is when the pod appeared or, if it was gated, when its gate opened.
	Started, ReadySince time.Time
	// Steered is true while it has no node, and avoids one that the revision has blamed.
	Gated, Steered, Unschedulable bool
	Admitted, Ready, WasReady     bool
	// Crashed is true once one of its containers has exited.
	Crashed bool
	// Block is what keeps it from starting. It has no cause if nothing does.
	Block guard.Tally
}

// Summarize counts what still counts, and lets go of what will never count again.
func (l *Ledger) Summarize(now time.Time, settings config.Settings) Summary {
	sum := Summary{Changes: l.settle(now, settings.StableAfter), Stable: l.stable, Dead: len(l.dead), Output: l.output, FailsRevision: l.deadFailing > 0}
	l.Clear(now.Add(-settings.FailureWindow))
	l.sweepRemoved(now)
	l.bound()
	if sum.Refined = slices.Clone(l.refined); len(l.vague) > 0 {
		sum.VagueSince = l.vague[0].seen
	}
	sum.served, sum.Missteered = slices.Clone(l.served), l.missteered
	l.summarizeBlame(&sum, now, settings)
	l.summarizeFailures(&sum, now, settings)
	l.summarizePods(&sum, now, settings)
	return sum
}

func (l *Ledger) summarizeFailures(sum *Summary, now time.Time, settings config.Settings) {
	var firstEnd, lastBorn time.Time
	var own Count
	for key, s := range l.series {
		if s.entries = s.after(l.keptSince()); len(s.entries) == 0 {
			delete(l.series, key)
			continue
		}
		kind := settings.Kind(key.cause)
		if kind == failure.Benign {
			continue
		}
		if t, ok := s.unstored(l.StoredUntil); ok {
			sum.Unstored = append(sum.Unstored, t)
		}
		counted := s.after(l.cleared)
		if len(counted) == 0 || key.blocked {
			continue
		}
		first, last := counted[0], counted[len(counted)-1]
		tally := s.tally(counted)
		sum.Failures = append(sum.Failures, tally)
		sum.Changes = Earliest(sum.Changes, first.at.Add(settings.FailureWindow))
		if failure.EffectOfTally(tally) == failure.Restarts {
			continue
		}
		switch period := Latest(l.cleared, now.Add(-settings.MaxFailureRate.Per)); key.blame() {
		case failure.BlameWorkload:
			own.add(kind, len(counted), len(s.after(period)))
		case failure.BlameNode:
			s.firsts, s.repeats = timesAfter(s.firsts, l.cleared), timesAfter(s.repeats, l.cleared)
			recentRepeats := len(timesAfter(s.repeats, period))
			sum.Ends.add(kind, len(s.firsts)+len(s.repeats), len(timesAfter(s.firsts, period))+recentRepeats)
			sum.Repeats.add(kind, len(s.repeats), recentRepeats)
		default:
			sum.Ends.add(kind, len(counted), len(s.after(period)))
		}
		lastBorn, sum.EndWitnessed = Latest(lastBorn, s.lastBorn), Latest(sum.EndWitnessed, last.seen)
		if firstEnd.IsZero() || first.at.Before(firstEnd) {
			firstEnd, sum.RunningAtFirst = first.at, first.running
		}
	}
	if lastBorn.After(firstEnd) {
		sum.Ends.add(failure.Permanent, own.Permanent, own.Recent)
	}
	slices.SortFunc(sum.Failures, byCauseAndNode)
	slices.SortFunc(sum.Unstored, byCauseAndNode)
}

func (l *Ledger) summarizePods(sum *Summary, now time.Time, settings config.Settings) {
	sum.Live = make([]LivePod, 0, len(l.live))
	var blocked []guard.Tally
	for _, pod := range l.live {
		abandoned := now.Sub(pod.abandoned) < deletionTime
		if abandoned {
			sum.Changes = Earliest(sum.Changes, pod.abandoned.Add(deletionTime))
		}
		if sum.FailsRevision = sum.FailsRevision || pod.FailsRevision; pod.Deleting || abandoned {
			if pod.Node != "" {
				sum.Stopping++
			}
			continue
		}
		live := LivePod{
			PodID: PodID{pod.Name, pod.UID}, Node: pod.Node, Started: pod.born, ReadySince: pod.readySince(),
			Gated: pod.Gated() && !pod.opened, Steered: l.steered(pod.Pod), Unschedulable: pod.Unschedulable(),
			Admitted: pod.Admitted, Ready: pod.Ready, WasReady: pod.wasReady, Crashed: len(pod.exits) > 0,
		}
		if sum.Live = append(sum.Live, live); live.Steered {
			continue
		}
		for _, e := range pod.exits {
			if e.at.After(l.cleared) && !e.doubted && settings.Kind(e.key.cause) == failure.Permanent {
				sum.Crashes = append(sum.Crashes, Crash{Restarts: e.restarts, Witnessed: e.seen, WasReady: pod.wasReady})
			}
		}
		if f := l.block(pod, now); f.Cause != "" && settings.Kind(f.Cause) != failure.Benign {
			blocked = append(blocked, f.Tally())
			sum.Live[len(sum.Live)-1].Block = blocked[len(blocked)-1]
		}
		sum.NextLook = Earliest(sum.NextLook, l.lookAt(pod))
	}
	sum.Blocked = Merge(blocked, l.hung(sum, now, settings))
	slices.SortFunc(sum.Live, func(a, b LivePod) int { return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.Name, b.Name)) })
}
