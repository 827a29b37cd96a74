package revision

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

// maxUncounted bounds the failures that wait for a look-up. Any more are counted as they are.
const maxUncounted = 100

// podHandler feeds the ledgers, on the leader and the standby alike. It must see each event, where
// a reconcile would miss a pod that fails and is deleted between two runs.
func (r *reconciler) podHandler() cache.ResourceEventHandler {
	return cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(item any, inFirstList bool) {
			r.observePod(podOf(item), !inFirstList)
		},
		UpdateFunc: func(oldItem, item any) {
			old, pod := podOf(oldItem), podOf(item)
			if old.UID != pod.UID || old.RevisionUID != pod.RevisionUID {
				r.removePod(old)
			}
			r.observePod(pod, true)
		},
		DeleteFunc: func(item any) {
			r.observePod(podOf(item), true)
			r.removePod(podOf(item))
		},
	}
}

func podOf(item any) *watch.Pod {
	if tombstone, ok := item.(cache.DeletedFinalStateUnknown); ok {
		item = tombstone.Obj
	}
	if pod, ok := item.(*watch.Pod); ok {
		return pod
	}
	return &watch.Pod{}
}

func (r *reconciler) observePod(pod *watch.Pod, witnessed bool) {
	r.updateLedger(pod, func(m *memory) {
		sighting := ledger.Sighting{Now: r.now(), Witnessed: witnessed, Listed: pod.Listed}
		if pod.Finished {
			deployment := watch.Find[*appsv1.Deployment](r.informers.Deployments, pod.Namespace, hold.DeploymentName(pod.Revision))
			sighting.Replicas = hold.Objects{Deployment: deployment}.Replicas()
		}
		if news := m.ledger.Observe(&pod.Pod, sighting); len(news) > 0 && witnessed && r.leads(m.key) {
			r.countFailures(m, pod, news)
		}
	})
}

func (r *reconciler) removePod(pod *watch.Pod) {
	r.updateLedger(pod, func(m *memory) { m.ledger.Remove(pod.UID, r.now()) })
}

func (r *reconciler) updateLedger(pod *watch.Pod, change func(*memory)) {
	if pod.Revision == "" || pod.RevisionUID == "" {
		return
	}
	key := types.NamespacedName{Namespace: pod.Namespace, Name: pod.Revision}
	r.memories.update(key, pod.RevisionUID, change)
	r.enqueueAfter(key, 0)
}

func (r *reconciler) countFailures(m *memory, pod *watch.Pod, news []failure.Failure) {
	rev, err := r.revisions.Revisions(m.key.Namespace).Get(m.key.Name)
	if err != nil {
		return
	}
	settings, _ := r.settings.load().For(rev.Namespace, rev.Annotations)
	for _, f := range news {
		switch {
		case settings.Mode == config.Disabled, settings.Kind(f.Cause) == failure.Benign:
		case failure.Vague(f.Cause) && f.Effect != failure.Blocks && len(m.uncounted) < maxUncounted:
			m.uncounted = append(m.uncounted, ledger.Question{Pod: pod.Name, UID: pod.UID, Failure: f})
		default:
			r.metrics.failed(context.Background(), rev.Namespace, f.Cause)
		}
	}
}
