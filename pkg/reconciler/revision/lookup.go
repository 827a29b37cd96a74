package revision

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

const (
	lookupsPerSecond = 10
	cordonedLife     = 10 * time.Second
	maxCordoned      = 100
)

type cordonedNodes struct {
	names    []string
	listedAt time.Time
}

// lookUp fetches what makes a report more precise: Events, and the names of cordoned nodes.
func (r *reconciler) lookUp(ctx context.Context, m *memory) error {
	if !r.leads(m.key) {
		return nil
	}
	return errors.Join(r.lookUpEvents(ctx, m), r.lookUpCordoned(ctx, m))
}

// lookUpEvents asks each question once. After an error, the causes stay as they are.
func (r *reconciler) lookUpEvents(ctx context.Context, m *memory) (err error) {
	m.mu.Lock()
	questions, uncounted := m.ledger.TakeQuestions(), m.uncounted
	m.uncounted = nil
	m.mu.Unlock()

	events := map[types.UID][]corev1.Event{}
	for _, q := range questions {
		if _, ok := events[q.UID]; !ok {
			if events[q.UID], err = r.listEvents(ctx, m.key.Namespace, q); err != nil {
				break
			}
		}
		if precise := failure.Refine(q.Failure, events[q.UID]); precise.Cause != q.Failure.Cause {
			m.mu.Lock()
			m.ledger.Answer(q, precise)
			m.mu.Unlock()
		}
	}
	m.mu.Lock()
	if !m.ledger.HasQuestions() {
		m.lookingUpSince = time.Time{}
	}
	m.mu.Unlock()
	r.enqueueAfter(m.key, 0)

	for _, q := range uncounted {
		r.metrics.failed(ctx, m.key.Namespace, failure.Refine(q.Failure, events[q.UID]).Cause)
	}
	return err
}

func (r *reconciler) listEvents(ctx context.Context, namespace string, q ledger.Question) ([]corev1.Event, error) {
	if err := r.lookups.pace.Wait(ctx); err != nil {
		return nil, err
	}
	list, err := r.clients.Kube.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("involvedObject.uid", string(q.UID)).String(),
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list the Events of pod %s: %w", q.Pod, err)
	}
	return list.Items, nil
}

func blockedByCordons(pods ledger.Summary) bool {
	return slices.ContainsFunc(pods.Blocked, func(t guard.Tally) bool { return t.Cause == failure.NodesCordoned })
}

// lookUpCordoned shares one list among all revisions: a drain blocks many at once.
func (r *reconciler) lookUpCordoned(ctx context.Context, m *memory) error {
	m.mu.Lock()
	wanted := m.wantsCordoned
	m.wantsCordoned = false
	m.mu.Unlock()
	if !wanted {
		return nil
	}
	if r.cordonedIsStale() {
		nodes := &cordonedNodes{listedAt: r.now()}
		list, err := r.clients.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{FieldSelector: "spec.unschedulable=true", Limit: maxCordoned})
		if err != nil {
			// So that the error is not met again for each revision.
			r.cordoned.Store(nodes)
			return fmt.Errorf("cannot list the cordoned nodes: %w", err)
		}
		for i := range list.Items {
			nodes.names = append(nodes.names, list.Items[i].Name)
		}
		r.cordoned.Store(nodes)
	}
	r.enqueueAfter(m.key, 0)
	return nil
}

func (r *reconciler) cordonedIsStale() bool {
	nodes := r.cordoned.Load()
	return nodes == nil || r.now().Sub(nodes.listedAt) > cordonedLife
}
