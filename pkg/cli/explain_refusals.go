package cli

import (
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/cli/internal/manifest"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// refusalEvents finds the ReplicaSets that cannot create pods in a dump that has only their Events,
// as that of kubectl get pods,events has.
type refusalEvents struct {
	latest map[types.NamespacedName]*corev1.Event
	// lastPod is when each ReplicaSet last made a pod.
	lastPod map[types.NamespacedName]time.Time
	// workloads are in the dump, so their own conditions tell.
	workloads map[types.NamespacedName]bool
}

func newRefusalEvents() refusalEvents {
	return refusalEvents{map[types.NamespacedName]*corev1.Event{}, map[types.NamespacedName]time.Time{}, map[types.NamespacedName]bool{}}
}

func (r refusalEvents) addEvent(e *corev1.Event) {
	if e.InvolvedObject.Kind != "ReplicaSet" {
		return
	}
	key := types.NamespacedName{Namespace: e.InvolvedObject.Namespace, Name: e.InvolvedObject.Name}
	switch known := r.latest[key]; {
	case e.Reason == "SuccessfulCreate":
		r.madePod(key, failure.LastSeen(e))
	case e.Reason == "FailedCreate" && (known == nil || failure.LastSeen(e).After(failure.LastSeen(known))):
		r.latest[key] = e
	}
}

func (r refusalEvents) addPod(pod *corev1.Pod) {
	for _, owner := range pod.OwnerReferences {
		r.madePod(types.NamespacedName{Namespace: pod.Namespace, Name: owner.Name}, pod.CreationTimestamp.Time)
	}
}

func (r refusalEvents) madePod(key types.NamespacedName, at time.Time) {
	if at.After(r.lastPod[key]) {
		r.lastPod[key] = at
	}
}

// open returns the refusals that no pod has followed.
func (r refusalEvents) open() (missing []dumpedPod) {
	for _, key := range slices.SortedFunc(maps.Keys(r.latest), func(a, b types.NamespacedName) int { return strings.Compare(a.String(), b.String()) }) {
		e, deployment := r.latest[key], key
		deployment.Name = key.Name[:max(0, strings.LastIndex(key.Name, "-"))]
		if at := failure.LastSeen(e); !r.workloads[key] && !r.workloads[deployment] && !r.lastPod[key].After(at) {
			w := &manifest.Workload{Kind: "ReplicaSet", Namespace: key.Namespace, Name: key.Name}
			missing = append(missing, missingPods(w, failure.Verdict{Failure: failure.Refusal(key.Name, e.Message, at)}))
		}
	}
	return missing
}
