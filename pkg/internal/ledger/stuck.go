package ledger

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

const (
	// firstLook is longer than a sound pod mostly takes to get its volumes, its sandbox and its image.
	firstLook = 30 * time.Second
	// lastLook bounds the time between two looks at one pod, which doubles.
	lastLook = 5 * time.Minute
)

// finding is what is known of a pod beyond its status. A pod that starts in good time has none.
type finding struct {
	// block has no cause if nothing is wrong so far.
	block failure.Failure
	// next is when to look again, or zero for never.
	next time.Time
	// step is the one that the pod was at. The finding ends with it.
	step failure.Step
}

func stepOf(pod *failure.Pod) failure.Step {
	if pod.Start == nil {
		return 0
	}
	return pod.Start.Step
}

func blockOf(pod *failure.Pod) failure.Failure {
	if i := slices.IndexFunc(pod.Failures, func(f failure.Failure) bool { return f.Effect == failure.Blocks }); i >= 0 {
		return pod.Failures[i]
	}
	return failure.Failure{}
}

func (l *Ledger) note(uid types.UID, f finding) {
	if l.findings == nil {
		l.findings = map[types.UID]finding{}
	}
	l.findings[uid] = f
}

// trackFinding drops a finding that a new status has outdated. It keeps a pull's error through the
// back-off that hides it, or the blame would change with each attempt.
func (l *Ledger) trackFinding(before, pod *failure.Pod) {
	was, is := blockOf(before), blockOf(pod)
	switch {
	case is.HidesError && was.HidesError:
	case is.HidesError && was.Cause == is.Cause:
		l.note(pod.UID, finding{block: was})
	case pod.Start == nil || pod.Start.Step != l.findings[pod.UID].step:
		delete(l.findings, pod.UID)
	}
}

// block returns what keeps a pod from serving, which has no cause if nothing does.
func (l *Ledger) block(pod *livePod, now time.Time) failure.Failure {
	if f, ok := pod.NeverReady(l.ProgressDeadline); ok && !pod.wasReady && !now.Before(f.At) {
		return f
	}
	if found := l.findings[pod.UID]; found.block.Cause != "" && found.step != failure.Probing {
		return found.block
	}
	return blockOf(pod.Pod)
}

// lookAt is when a pod is next to be examined, or zero.
func (l *Ledger) lookAt(pod *livePod) time.Time {
	if found, ok := l.findings[pod.UID]; ok {
		return found.next
	}
	if f, ok := pod.NeverReady(l.ProgressDeadline); ok && !pod.wasReady {
		return f.At
	}
	if stepOf(pod.Pod) == failure.Preparing && pod.Admitted {
		return pod.Start.Since.Add(firstLook)
	}
	if f := blockOf(pod.Pod); f.HidesError {
		return f.At.Add(firstLook)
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

// Examine takes in a suspect's Events, of which a pod that is Probing needs none. It returns the
// failures that are new. Events expire and can be lost, so their absence clears nothing.
func (l *Ledger) Examine(uid types.UID, events []corev1.Event, now time.Time) []failure.Failure {
	pod, ok := l.live[uid]
	if !ok {
		return nil
	}
	before, found := l.findings[uid].block, finding{step: stepOf(pod.Pod)}
	switch found.step {
	case failure.Probing:
		if found.block = l.block(pod, now); found.block.Cause == "" {
			return nil
		}
	case failure.Preparing:
		var past bool
		if found.block, past = pod.Stuck(events); len(events) == 0 {
			found.block = before
		}
		if !past {
			found.next = now.Add(min(max(now.Sub(pod.Start.Since), firstLook), lastLook))
		}
	default:
		if f := blockOf(pod.Pod); f.HidesError {
			l.note(uid, finding{block: failure.Refine(f, events)})
		}
		return nil
	}
	if l.note(uid, found); found.block.Cause == "" || found.block.Cause == before.Cause {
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
