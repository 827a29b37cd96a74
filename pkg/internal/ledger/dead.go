package ledger

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// tombstoneLife is how long a removed pod is remembered, so that a late sighting of it is not
// taken for a new pod.
const tombstoneLife = 5 * time.Minute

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

type tombstones struct {
	removed map[types.UID]time.Time
	// order has the same pods, oldest first.
	order []types.UID
}

func (t *tombstones) has(uid types.UID) bool {
	_, ok := t.removed[uid]
	return ok
}

func (t *tombstones) add(uid types.UID, now time.Time) {
	if t.has(uid) {
		return
	}
	if t.removed == nil {
		t.removed = map[types.UID]time.Time{}
	}
	t.removed[uid] = now
	t.order = append(t.order, uid)
}

func (t *tombstones) expire(now time.Time) {
	for len(t.order) > 0 && now.Sub(t.removed[t.order[0]]) > tombstoneLife {
		delete(t.removed, t.order[0])
		t.order = t.order[1:]
	}
	if len(t.order) == 0 {
		*t = tombstones{}
	}
}
