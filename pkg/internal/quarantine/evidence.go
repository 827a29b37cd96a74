package quarantine

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// EvidenceLife is how long a node's rejections count after the last of them.
const EvidenceLife = 10 * time.Minute

// Evidence is what the guard has seen nodes do to pods. Its zero value is ready to use.
type Evidence struct {
	// waiting has the pods that were seen with no node, and that a kubelet may yet reject.
	waiting map[types.UID]WaitingPod
	streaks map[string]Streak
}

// WaitingPod is a pod that a kubelet may yet reject.
type WaitingPod struct {
	needs *Needs
	// unschedulableSince is zero unless the scheduler finds no node for it.
	unschedulableSince time.Time
	// admitted is true while it waits for its volumes.
	admitted bool
}

// Streak is the pods that one node has rejected since it last admitted one.
type Streak struct {
	Count int32
	// Cause and Last are those of the latest rejection.
	Cause guard.Cause
	Last  time.Time
	// Judged is the Last that a verdict has answered, and Step is that answer.
	Judged time.Time
	Step   Step

	// afterAdmission is true if the latest rejection came after one, so that the next proves nothing.
	afterAdmission bool
	// rejected has the latest pod of each revision.
	rejected map[types.UID]rejectedPod
}

type rejectedPod struct {
	needs *Needs
	at    time.Time
}

// Sighting is one state of a revision's pod.
type Sighting struct {
	*failure.Pod
	Revision types.UID
	// Needs is nil once the pod has a node.
	Needs *Needs
	// JustAdmitted is true if the state before this one was not Admitted.
	JustAdmitted bool
	Deleted      bool
}

// Observe takes in a sighting, and reports whether it could change a verdict. A rejection is evidence
// only if the pod was seen waiting for the scheduler, is not refused by a kubelet that restarted,
// would have been kept away by the taint, and counts agrees.
func (e *Evidence) Observe(s Sighting, now time.Time, counts func(guard.Cause) bool) (changed bool) {
	if !s.Admitted && !s.Finished && !s.Deleted {
		return e.wait(s, now)
	}
	pod := e.waiting[s.UID]
	needs := pod.needs
	delete(e.waiting, s.UID)
	if s.Admitted && s.Preparing() && !s.Deleted && needs != nil {
		e.waiting[s.UID] = WaitingPod{needs: needs, admitted: true}
	}
	if e.acquits(s, pod) {
		_, changed = e.streaks[s.Node]
		e.Forget(s.Node)
		return changed
	}
	i := slices.IndexFunc(s.Failures, func(f failure.Failure) bool {
		return f.NodeRejected && (!pod.admitted || failure.AfterAdmission(f.Variant))
	})
	if needs == nil || s.Node == "" || i < 0 || needs.toleratesQuarantine(s.Failures[i].Cause) || !counts(s.Failures[i].Cause) {
		return false
	}

	streak := e.streaks[s.Node]
	if now.Sub(streak.Last) >= EvidenceLife {
		streak = Streak{rejected: map[types.UID]rejectedPod{}}
	}
	streak.Count++
	streak.Cause, streak.Last = s.Failures[i].Cause, now
	streak.afterAdmission = failure.AfterAdmission(s.Failures[i].Variant)
	streak.rejected[s.Revision] = rejectedPod{needs, now}
	if e.streaks == nil {
		e.streaks = map[string]Streak{}
	}
	e.streaks[s.Node] = streak
	return true
}

// acquits reports whether a pod has just got past the point at which its node rejected the last one.
func (e *Evidence) acquits(s Sighting, before WaitingPod) bool {
	if e.streaks[s.Node].afterAdmission {
		return (s.JustAdmitted || before.admitted) && s.Admitted && !s.Preparing() && !s.Deleting
	}
	return s.JustAdmitted
}

// wait notes a pod that no kubelet has answered, and reports whether it has just turned unschedulable.
func (e *Evidence) wait(s Sighting, now time.Time) bool {
	before := e.waiting[s.UID]
	pod := WaitingPod{needs: cmp.Or(s.Needs, before.needs)}
	if pod.needs == nil {
		return false
	}
	// Only the scheduler can have failed a pod that has no node.
	if s.Needs != nil && len(s.Failures) > 0 {
		pod.unschedulableSince = cmp.Or(before.unschedulableSince, now)
	}
	if e.waiting == nil {
		e.waiting = map[types.UID]WaitingPod{}
	}
	e.waiting[s.UID] = pod
	return pod.unschedulableSince.After(before.unschedulableSince)
}

// Unschedulable returns the pods for which the scheduler finds no node, the longest wait first.
func (e *Evidence) Unschedulable() (pods []WaitingPod) {
	for _, pod := range e.waiting {
		if !pod.unschedulableSince.IsZero() {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(a, b WaitingPod) int { return a.unschedulableSince.Compare(b.unschedulableSince) })
	return pods
}

// Forget gives a node a clean slate.
func (e *Evidence) Forget(node string) { delete(e.streaks, node) }

// Judge notes the answer to a node's rejections up to last.
func (e *Evidence) Judge(node string, last time.Time, step Step) {
	if streak, ok := e.streaks[node]; ok {
		streak.Judged, streak.Step = last, step
		e.streaks[node] = streak
	}
}

// Streaks drops what is too old, and returns a copy of the rest, by node.
func (e *Evidence) Streaks(now time.Time) map[string]Streak {
	streaks := make(map[string]Streak, len(e.streaks))
	for node, streak := range e.streaks {
		maps.DeleteFunc(streak.rejected, func(_ types.UID, pod rejectedPod) bool { return now.Sub(pod.at) >= EvidenceLife })
		if len(streak.rejected) == 0 {
			e.Forget(node)
			continue
		}
		streak.rejected = maps.Clone(streak.rejected)
		streaks[node] = streak
	}
	return streaks
}
