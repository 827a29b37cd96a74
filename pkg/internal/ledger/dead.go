package ledger

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

const (
	// dyingTime is how long before a pod's end its containers' exits are part of that end. A kubelet
	// can report them first, which looks like a crash.
	dyingTime = 30 * time.Second
	// removedLife is how long a removed pod is remembered at least, so that a late sighting of it is not
	// taken for a new pod.
	removedLife = 5 * time.Minute
)

// PodID tells a pod from a later one of the same name.
type PodID struct {
	Name string
	UID  types.UID
}

// DeadPod is a finished pod that still exists.
type DeadPod struct {
	PodID
	Created time.Time

	// died orders the pods that were created in the same second.
	died          time.Time
	deleting      bool
	failsRevision bool
}

func (l *Ledger) observeEnd(pod *failure.Pod, s Sighting) []failure.Failure {
	e, failures := entry{born: s.date(pod.Created), running: unknownCount}, pod.Failures
	if s.Witnessed && !s.Listed {
		e.running = l.running()
	}
	if known, ok := l.live[pod.UID]; ok {
		e.born = known.born
		if known.ran && len(failures) > 0 {
			failures = []failure.Failure{failures[0].AfterRunning()}
		}
		if known.Admitted && len(failures) > 0 {
			l.admittedFailed = s.Now
		}
		l.endReadiness(known, s.Now, pod.Deleting)
		for _, exit := range known.exits {
			// A pod that is being deleted shows no exit, so one that is known came before.
			if s.Now.Sub(exit.at) < dyingTime && !known.Deleting {
				l.extract(exit.key, exit.sameExit)
			}
		}
		delete(l.live, pod.UID)
	}
	l.dead[pod.UID] = DeadPod{PodID: PodID{pod.Name, pod.UID}, Created: pod.Created, died: s.Now, deleting: pod.Deleting, failsRevision: pod.FailsRevision}
	if pod.FailsRevision {
		l.deadFailing++
	}
	for _, f := range failures {
		l.add(e, pod, f, s)
	}
	return failures
}

// DeadPods returns the finished pods that nobody is deleting yet, oldest first.
func (l *Ledger) DeadPods() []DeadPod {
	pods := make([]DeadPod, 0, len(l.dead))
	for _, pod := range l.dead {
		if !pod.deleting {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(a, b DeadPod) int {
		return cmp.Or(a.Created.Compare(b.Created), a.died.Compare(b.died), cmp.Compare(a.Name, b.Name))
	})
	return pods
}

// Remove forgets a pod that no longer exists. Its failures still count.
func (l *Ledger) Remove(uid types.UID, now time.Time) {
	l.init()
	if known, ok := l.live[uid]; ok {
		l.endReadiness(known, now, true)
	}
	if l.dead[uid].failsRevision {
		l.deadFailing--
	}
	delete(l.live, uid)
	delete(l.dead, uid)
	l.removed[uid] = now
}

// sweepRemoved runs seldom, since it visits every pod of a storm.
func (l *Ledger) sweepRemoved(now time.Time) {
	if now.Sub(l.swept) > time.Minute {
		maps.DeleteFunc(l.removed, func(_ types.UID, at time.Time) bool { return now.Sub(at) > removedLife })
		l.swept = now
	}
}
