package cli

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	metadatafake "k8s.io/client-go/metadata/fake"
	clienttesting "k8s.io/client-go/testing"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/health"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

func newHealths() *dynamicfake.FakeDynamicClient {
	return dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), map[schema.GroupVersionResource]string{v1alpha1.Resource: v1alpha1.Kind + "List"})
}

// connect reaches the world. Its metadata comes from the other fakes, and counts among their requests.
func (w *world) connect() (*cluster.Client, error) {
	fakeOf := func(a clienttesting.Action) *clienttesting.Fake {
		return map[string]*clienttesting.Fake{"": &w.kube.Fake, serving.GroupName: &w.serving.Fake, v1alpha1.Resource.Group: &w.healths.Fake}[a.GetResource().Group]
	}
	names := metadatafake.NewSimpleMetadataClient(runtime.NewScheme())
	names.PrependWatchReactor("*", func(a clienttesting.Action) (bool, watch.Interface, error) {
		stream, err := fakeOf(a).InvokesWatch(a)
		return true, stream, err
	})
	names.PrependReactor("list", "*", func(a clienttesting.Action) (bool, runtime.Object, error) {
		list, resource := &metav1.List{}, a.GetResource()
		if resource.Resource != "revisions" {
			// That is the start of a watch.
			return true, list, nil
		}
		full, err := w.serving.Invokes(clienttesting.NewListAction(resource, resource.GroupVersion().WithKind("Revision"), a.GetNamespace(), metav1.ListOptions{}), nil)
		if err == nil {
			err = meta.EachListItem(full, func(o runtime.Object) error {
				list.Items = append(list.Items, runtime.RawExtension{Object: meta.AsPartialObjectMetadata(o.(metav1.Object))})
				return nil
			})
		}
		return true, list, err
	})
	return &cluster.Client{Clients: w.clients(), Metadata: names, Watcher: names, KnativeNamespace: system, Clock: w.clock}, nil
}

// publishes gives a revision a status that is the controller's last word, whatever the pods show.
func publishes(status v1alpha1.Status) func(*hold.Objects) {
	return func(o *hold.Objects) {
		status.RevisionUID = o.Revision.UID
		o.Health = &v1alpha1.RevisionHealth{Status: status}
	}
}

func (w *world) store(rev *servingv1.Revision, status v1alpha1.Status) {
	w.t.Helper()
	object, err := health.Encode(&v1alpha1.RevisionHealth{
		ObjectMeta: metav1.ObjectMeta{Namespace: rev.Namespace, Name: rev.Name, Labels: rev.Labels, ResourceVersion: "1"}, Status: status,
	})
	w.must(err)
	if err = w.healths.Tracker().Create(v1alpha1.Resource, object, rev.Namespace); apierrs.IsAlreadyExists(err) {
		err = w.healths.Tracker().Update(v1alpha1.Resource, object, rev.Namespace)
	}
	w.must(err)
}

// publish plays the controller, for the revisions whose status the test has not given. The annotations
// of an earlier release are the shortest way to give one a hold or a history.
func (w *world) publish() {
	if w.silent {
		return
	}
	list, err := w.kube.Tracker().List(corev1.SchemeGroupVersion.WithResource("pods"), corev1.SchemeGroupVersion.WithKind("Pod"), ns)
	w.must(err)
	all, err := w.kube.Tracker().List(corev1.SchemeGroupVersion.WithResource("events"), corev1.SchemeGroupVersion.WithKind("Event"), ns)
	w.must(err)
	events := diagnosis.Events{}
	for _, e := range all.(*corev1.EventList).Items {
		events.Add(&e)
	}
	for _, o := range w.unpublished {
		if route, err := w.serving.Tracker().Get(servingv1.SchemeGroupVersion.WithResource("routes"), ns, o.Revision.Annotations[serving.RoutesAnnotationKey]); err == nil {
			o.Routes = []*servingv1.Route{route.(*servingv1.Route)}
		}
		subject := diagnosis.Subject{Objects: o}
		for _, pod := range list.(*corev1.PodList).Items {
			if pod.Labels[serving.RevisionUID] == o.Revision.Name {
				inspected := diagnosis.Inspect(&pod)
				inspected.Refine(events)
				subject.Pods = append(subject.Pods, inspected)
			}
		}
		if r := diagnosis.Diagnose(subject, config.Defaults(), now()); r.State != guard.StateHealthy || o.HasOldAnnotations() {
			r.RevisionUID, r.History.CountedUntil = o.Revision.UID, now()
			w.store(o.Revision, r.Status)
		}
	}
}

// withoutCRD is a cluster with an earlier release.
func (w *world) withoutCRD() {
	w.silent = true
	missing := apierrs.NewNotFound(v1alpha1.Resource.GroupResource(), "")
	w.healths.PrependReactor("*", "*", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, missing })
	w.healths.PrependWatchReactor("*", clienttesting.DefaultWatchReactor(nil, missing))
}

// requests counts those with a verb for a resource.
func (w *world) requests(verb, resource string) int {
	all := slices.Concat(w.kube.Actions(), w.serving.Actions(), w.healths.Actions())
	return len(slices.DeleteFunc(all, func(a clienttesting.Action) bool { return !a.Matches(verb, resource) }))
}

func (w *world) editPod(pod *corev1.Pod, edit func(*corev1.Pod)) *corev1.Pod {
	edit(pod)
	w.must(w.kube.Tracker().Update(corev1.SchemeGroupVersion.WithResource("pods"), pod, ns))
	return pod
}

func (w *world) gatedPod(revision string, otherGates ...corev1.PodSchedulingGate) *corev1.Pod {
	return w.editPod(w.pod(revision, 0, "", corev1.PodStatus{Phase: corev1.PodPending}), func(pod *corev1.Pod) {
		pod.Spec.SchedulingGates = slices.Concat(otherGates, []corev1.PodSchedulingGate{{Name: guard.SchedulingGate}})
	})
}
