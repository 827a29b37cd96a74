package watch

import (
	"slices"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
)

// Pod is what the cache keeps of a pod. Of what a container wrote, it has only the Output.
type Pod struct {
	failure.Pod
	ResourceVersion string
	// Needs is kept only while the pod waits for the scheduler.
	Needs *quarantine.Needs

	// These let all pods share one copy of the names that they have in common.
	owner unique.Handle[Owner]
	node  unique.Handle[string]
}

// Owner says whose a pod is. Revision and RevisionUID are empty if it only carries a revision's labels.
type Owner struct {
	Namespace, Revision string
	RevisionUID         types.UID
}

// NewPod returns a pod with no ResourceVersion and no Needs.
func NewPod(pod failure.Pod, owner Owner) *Pod {
	node := unique.Make(pod.Node)
	pod.Node = node.Value()
	return &Pod{Pod: pod, owner: unique.Make(owner), node: node}
}

// Owner returns the one that NewPod was given.
func (p *Pod) Owner() Owner {
	return p.owner.Value()
}

// GetObjectMeta gives the cache its key.
func (p *Pod) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: p.Owner().Namespace, Name: p.Name, UID: p.UID, ResourceVersion: p.ResourceVersion}
}

// GetObjectKind implements runtime.Object.
func (*Pod) GetObjectKind() schema.ObjectKind {
	return schema.EmptyObjectKind
}

// DeepCopyObject implements runtime.Object.
func (p *Pod) DeepCopyObject() runtime.Object {
	clone := *p
	clone.Failures = slices.Clone(p.Failures)
	return &clone
}

func trimPod(pod *corev1.Pod) *Pod {
	owner := Owner{Namespace: pod.Namespace}
	if ledger.Counts(pod) {
		owner.Revision, owner.RevisionUID = pod.Labels[serving.RevisionLabelKey], types.UID(pod.Labels[serving.RevisionUID])
	}
	trimmed := NewPod(failure.Inspect(pod), owner)
	trimmed.ResourceVersion, trimmed.Needs = pod.ResourceVersion, quarantine.NeedsOf(pod)
	return trimmed
}
