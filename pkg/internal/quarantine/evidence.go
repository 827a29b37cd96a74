package quarantine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// EvidenceLife is how long a node's rejections count after the last of them.
const EvidenceLife = 10 * time.Minute

// Evidence is what the guard has seen nodes do to pods. Any goroutine may use it.
type Evidence struct {
	mu sync.Mutex
	// waiting has the pods that were seen with no node, and that a kubelet may yet reject.
	waiting map[types.UID]WaitingPod
	streaks map[string]Streak
}

// NewEvidence returns evidence against no node.
func NewEvidence() *Evidence {
	return &Evidence{waiting: map[types.UID]WaitingPod{}, streaks: map[string]Streak{}}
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
	// Step is what was done about the rejections up to handled.
	Step    Step
	handled time.Time

	// afterAdmission is true if the latest rejection came after one, so that the next proves nothing.
	afterAdmission bool
	// rejected has the latest pod of each revision.
	rejected map[types.UID]rejectedPod
}

type rejectedPod struct {
	needs *Needs
	at    time.Time
}

func (s Streak) String() string {
	if s.Count == 1 {
		return fmt.Sprintf("The node rejected a pod (%s)", s.Cause)
	}
	return fmt.Sprintf("The node rejected %d pods in a row (%s)", s.Count, s.Cause)
}

// PodUpdate is one state of a revision's pod.
type PodUpdate struct {
	*failure.Pod
	Revision types.UID
	// Needs is nil once the pod has a node.
	Needs *Needs
	// JustAdmitted is true if the state before this one was not Admitted.
	JustAdmitted bool
	Deleted      bool
}

// Observe takes in an update, and reports whether it could change a verdict. A rejection is evidence
// only if the pod was seen waiting for the scheduler, is not refused by a kubelet that restarted,
// would have been kept away by the taint, and counts agrees.
func (e *Evidence) Observe(u PodUpdate, now time.Time, counts func(guard.Cause) bool) (changed bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !u.Admitted && !u.Finished && !u.Deleted {
		return e.observePending(u, now)
	}
	before := e.waiting[u.UID]
	delete(e.waiting, u.UID)
	if u.Admitted && u.Preparing() && !u.Deleted && before.needs != nil {
		e.waiting[u.UID] = WaitingPod{needs: before.needs, admitted: true}
	}
	streak, hasStreak := e.streaks[u.Node]
	if streak.isEndedBy(u, before) {
		delete(e.streaks, u.Node)
		return hasStreak
	}
	i := slices.IndexFunc(u.Failures, func(f failure.Failure) bool {
		return f.NodeRejected && (!before.admitted || failure.AfterAdmission(f.Variant))
	})
	wasScheduled := before.needs != nil && u.Node != ""
	if i < 0 || !wasScheduled || before.needs.tolerates(taintFor(u.Failures[i].Cause)) || !counts(u.Failures[i].Cause) {
		return false
	}

	if now.Sub(streak.Last) >= EvidenceLife {
		streak = Streak{rejected: map[types.UID]rejectedPod{}}
	}
	streak.Count++
	streak.Cause, streak.Last = u.Failures[i].Cause, now
	streak.afterAdmission = failure.AfterAdmission(u.Failures[i].Variant)
	streak.rejected[u.Revision] = rejectedPod{before.needs, now}
	e.streaks[u.Node] = streak
	return true
}

// isEndedBy reports whether a pod has just got past the point at which the node rejected the last one.
func (s Streak) isEndedBy(u PodUpdate, before WaitingPod) bool {
	if s.afterAdmission {
		return (u.JustAdmitted || before.admitted) && u.Admitted && !u.Preparing() && !u.Deleting
	}
	return u.JustAdmitted
}

// observePending notes a pod that no kubelet has answered, and reports whether it has just turned unschedulable.
func (e *Evidence) observePending(u PodUpdate, now time.Time) bool {
	before := e.waiting[u.UID]
	pod := WaitingPod{needs: cmp.Or(u.Needs, before.needs)}
	if pod.needs == nil {
		return false
	}
	// Only the scheduler can have failed a pod that has no node.
	if u.Needs != nil && len(u.Failures) > 0 {
		pod.unschedulableSince = cmp.Or(before.unschedulableSince, now)
	}
	e.waiting[u.UID] = pod
	return pod.unschedulableSince.After(before.unschedulableSince)
}

// Forget ends a node's streak.
func (e *Evidence) Forget(node string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.streaks, node)
}

// MarkHandled notes what was done about a node's rejections up to last.
func (e *Evidence) MarkHandled(node string, last time.Time, step Step) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if streak, ok := e.streaks[node]; ok {
		streak.handled, streak.Step = last, step
		e.streaks[node] = streak
	}
}

// Unschedulable returns the pods for which the scheduler finds no node, the longest wait first.
func (e *Evidence) Unschedulable() (pods []WaitingPod) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, pod := range e.waiting {
		if !pod.unschedulableSince.IsZero() {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(a, b WaitingPod) int { return a.unschedulableSince.Compare(b.unschedulableSince) })
	return pods
}

// Streaks drops what is too old, and returns a copy of the rest, by node.
func (e *Evidence) Streaks(now time.Time) map[string]Streak {
	e.mu.Lock()
	defer e.mu.Unlock()
	streaks := make(map[string]Streak, len(e.streaks))
	for node, streak := range e.streaks {
		maps.DeleteFunc(streak.rejected, func(_ types.UID, pod rejectedPod) bool { return now.Sub(pod.at) >= EvidenceLife })
		if len(streak.rejected) == 0 {
			delete(e.streaks, node)
			continue
		}
		streak.rejected = maps.Clone(streak.rejected)
		streaks[node] = streak
	}
	return streaks
}
