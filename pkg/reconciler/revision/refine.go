package revision

import (
	"context"
	"fmt"
	"sync"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/controller"

	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/feed"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

const (
	lookupsPerSecond = 10
	// maxUncounted bounds a revision's failures that wait for a look-up. Any more are counted as they are.
	maxUncounted = 100
	// suspectsPerTurn keeps a revision with many slow pods from holding up the others.
	suspectsPerTurn = 5
)

// refiner reads pods' Events, to make vague causes more precise and to tell stuck pods from slow ones.
type refiner struct {
	dependencies
	queue   *controller.Impl
	limiter *rate.Limiter
	metrics *metrics

	mu sync.Mutex
	// uncounted are the failures whose metric waits for their cause.
	uncounted map[types.NamespacedName][]ledger.VagueFailure
}

// count adds a failure to its metric, once its cause is as precise as it will get.
func (r *refiner) count(e feed.Event, f failure.Failure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if waiting := r.uncounted[e.Revision.NamespacedName]; f.Vague() && f.Effect != failure.Blocks && len(waiting) < maxUncounted {
		r.uncounted[e.Revision.NamespacedName] = append(waiting, ledger.VagueFailure{UID: e.Pod.UID, Failure: f})
		r.queue.EnqueueKey(e.Revision.NamespacedName)
	} else {
		r.metrics.failed(context.Background(), e.Revision.Namespace, f.Cause)
	}
}

// refine asks each question once. After an error, the causes stay as they are.
func (r *refiner) refine(ctx context.Context, id feed.Revision) (err error) {
	r.mu.Lock()
	uncounted := r.uncounted[id.NamespacedName]
	delete(r.uncounted, id.NamespacedName)
	r.mu.Unlock()
	var questions []ledger.VagueFailure
	r.feed.WithLedger(id, func(l *ledger.Ledger) { questions = l.VagueFailures() })

	events := map[types.UID][]corev1.Event{}
	for _, q := range questions {
		if _, ok := events[q.UID]; !ok && err == nil {
			events[q.UID], err = r.listEvents(ctx, id.Namespace, q.Pod, q.UID)
		}
		r.feed.WithLedger(id, func(l *ledger.Ledger) { l.Resolve(q, failure.Refine(q.Failure, events[q.UID])) })
	}
	if err == nil {
		err = r.examine(ctx, id)
	}
	r.enqueue(id.NamespacedName, 0)

	for _, q := range uncounted {
		r.metrics.failed(ctx, id.Namespace, failure.Refine(q.Failure, events[q.UID]).Cause)
	}
	return err
}

// examine judges the pods that are overdue. After an error, the ledger has each wait for its next look.
func (r *refiner) examine(ctx context.Context, id feed.Revision) (err error) {
	var suspects []*failure.Pod
	r.feed.WithLedger(id, func(l *ledger.Ledger) { suspects = l.OverduePods(r.now(), suspectsPerTurn) })
	for _, pod := range suspects {
		var events []corev1.Event
		if err == nil && (pod.Start == nil || pod.Start.Step != failure.Probing) {
			events, err = r.listEvents(ctx, id.Namespace, pod.Name, pod.UID)
		}
		var news []failure.Failure
		r.feed.WithLedger(id, func(l *ledger.Ledger) { news = l.Examine(pod.UID, events, r.now()) })
		for _, f := range news {
			if r.counts(id, f.Cause) {
				r.metrics.failed(ctx, id.Namespace, f.Cause)
			}
		}
	}
	return err
}

func (r *refiner) listEvents(ctx context.Context, namespace, pod string, uid types.UID) ([]corev1.Event, error) {
	if err := r.limiter.Wait(ctx); err != nil {
		return nil, err
	}
	list, err := r.clients.Kube.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("involvedObject.uid", string(uid)).String(),
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list the Events of pod %s: %w", pod, err)
	}
	return list.Items, nil
}
