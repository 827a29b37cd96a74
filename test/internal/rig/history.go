package rig

import (
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
)

// History is what watches have shown of a revision. It can trail a live read by a moment.
type History struct {
	// PodsMade counts every pod that ever existed, and PodsBound those that reached a node.
	PodsMade, PodsBound int
	// ReadyPodsDeleted names the pods that were Ready when their deletion began, and
	// LivePodsDeleted all those that had not finished.
	ReadyPodsDeleted, LivePodsDeleted []string
	// Replicas lists the values that the Deployment's spec.replicas went through.
	Replicas []int32
	// Ready lists the states that the Ready condition went through.
	Ready []ReadyState
}

// ReadyState is one state of a revision's Ready condition.
type ReadyState struct {
	Status corev1.ConditionStatus
	Reason string
}

type history struct {
	mu        sync.Mutex
	revisions map[string]*revisionHistory
}

type revisionHistory struct {
	History
	// deleting has every pod seen, and says whether its deletion has begun.
	deleting map[types.UID]bool
	bound    sets.Set[types.UID]
	// changed is when a pod was last made or bound, or Replicas or Ready last grew.
	changed time.Time
}

func (r *revisionHistory) length() int {
	return len(r.deleting) + len(r.bound) + len(r.Replicas) + len(r.Ready)
}

func (h *history) edit(namespace, revision string, edit func(*revisionHistory)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	key := namespace + "/" + revision
	if h.revisions[key] == nil {
		h.revisions[key] = &revisionHistory{deleting: map[types.UID]bool{}, bound: sets.New[types.UID]()}
	}
	r := h.revisions[key]
	before := r.length()
	if edit(r); r.length() != before {
		r.changed = time.Now()
	}
}

func (h *history) lastChange(namespace, revision string) (changed time.Time) {
	h.edit(namespace, revision, func(r *revisionHistory) { changed = r.changed })
	return changed
}

func (h *history) of(namespace, revision string) (past History) {
	h.edit(namespace, revision, func(r *revisionHistory) {
		past = History{
			PodsMade:         len(r.deleting),
			PodsBound:        len(r.bound),
			ReadyPodsDeleted: slices.Clone(r.ReadyPodsDeleted),
			LivePodsDeleted:  slices.Clone(r.LivePodsDeleted),
			Replicas:         slices.Clone(r.Replicas),
			Ready:            slices.Clone(r.Ready),
		}
	})
	return past
}

func (h *history) observePod(pod *corev1.Pod, gone bool) {
	h.edit(pod.Namespace, revisionOf(pod), func(r *revisionHistory) {
		deleting := gone || pod.DeletionTimestamp != nil
		if deleting && !r.deleting[pod.UID] && !podFinished(&pod.Status) {
			r.LivePodsDeleted = append(r.LivePodsDeleted, pod.Name)
			if podReady(&pod.Status) {
				r.ReadyPodsDeleted = append(r.ReadyPodsDeleted, pod.Name)
			}
		}
		r.deleting[pod.UID] = deleting
		if pod.Spec.NodeName != "" {
			r.bound.Insert(pod.UID)
		}
	})
}

func (h *history) observeDeployment(deployment *appsv1.Deployment, _ bool) {
	h.edit(deployment.Namespace, revisionOf(deployment), func(r *revisionHistory) {
		r.Replicas = slices.Compact(append(r.Replicas, *deployment.Spec.Replicas))
	})
}

func (h *history) observeRevision(revision *servingv1.Revision, _ bool) {
	if ready := revision.Status.GetCondition(servingv1.RevisionConditionReady); ready != nil {
		h.edit(revision.Namespace, revision.Name, func(r *revisionHistory) {
			r.Ready = slices.Compact(append(r.Ready, ReadyState{ready.Status, ready.Reason}))
		})
	}
}

func revisionOf(object metav1.Object) string {
	return object.GetLabels()[serving.RevisionLabelKey]
}
