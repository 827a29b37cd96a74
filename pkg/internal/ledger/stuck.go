package ledger

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

const (
	// firstLook is longer than a sound pod mostly takes to get its volumes, its sandbox and its image.
	firstLook = 30 * time.Second
	// lastLook bounds the time between two looks at one pod, which doubles.
	lastLook = 5 * time.Minute
)

// finding is what an examination has found out about a pod, for as long as it stays at the same step.
type finding struct {
	// block has no cause if nothing is wrong so far.
	block failure.Failure
	// next is when to look again, or zero for never.
	next time.Time
}

func stepOf(pod *failure.Pod) failure.Step {
	if pod.Start == nil {
		return 0
	}
	return pod.Start.Step
}

// block returns what keeps a pod from serving, which has no cause if nothing does.
func (l *Ledger) block(pod *livePod, now time.Time) failure.Failure {
	if f, ok := pod.NeverReady(l.ProgressDeadline); ok && !pod.wasReady && !now.Before(f.At) {
		return f
	}
	if pod.finding != nil && pod.Preparing() {
		return pod.finding.block
	}
	if i := slices.IndexFunc(pod.Failures, func(f failure.Failure) bool { return f.Effect == failure.Blocks }); i >= 0 {
		return pod.Failures[i]
	}
	return failure.Failure{}
}

// lookAt is when a pod is next to be examined, or zero.
func (l *Ledger) lookAt(pod *livePod) time.Time {
	switch f, probing := pod.NeverReady(l.ProgressDeadline); {
	case pod.finding != nil:
		return pod.finding.next
	case probing && !pod.wasReady:
		return f.At
	case pod.Preparing() && pod.Admitted:
		return pod.Start.Since.Add(firstLook)
	}
	return time.Time{}
}

// OverduePods returns some of the pods that are due to be examined.
func (l *Ledger) OverduePods(now time.Time, limit int) (pods []*failure.Pod) {
	for _, pod := range l.live {
		if at := l.lookAt(pod); !at.IsZero() && !at.After(now) && len(pods) < limit {
			pods = append(pods, pod.Pod)
		}
	}
	return pods
}

// Examine takes in an overdue pod's Events, of which a pod that is Probing needs none. It returns the
// failures that are new. Events expire and can be lost, so their absence clears nothing.
func (l *Ledger) Examine(uid types.UID, events []corev1.Event, now time.Time) []failure.Failure {
	pod, ok := l.live[uid]
	if !ok {
		return nil
	}
	before, found := ptr.Deref(pod.finding, finding{}).block, finding{}
	if pod.Preparing() {
		var past bool
		if found.block, past = pod.Stuck(events); len(events) == 0 {
			found.block = before
		}
		if !past {
			found.next = now.Add(min(max(now.Sub(pod.Start.Since), firstLook), lastLook))
		}
	} else if found.block = l.block(pod, now); found.block.Cause != failure.NeverReady {
		// It has moved on since it was found overdue.
		return nil
	}
	if pod.finding = &found; found.block.Cause == "" || found.block.Cause == before.Cause {
		return nil
	}
	// The history may have it already, if the pod is older than this ledger.
	at := found.block.At
	if pod.witnessed {
		at = now
	}
	l.addBlock(found.block, at)
	return []failure.Failure{found.block}
}
