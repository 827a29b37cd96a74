package watch

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"knative.dev/serving/pkg/apis/autoscaling"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

func crashedPod(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "ns", Name: name, ResourceVersion: "7",
			Labels:          map[string]string{serving.RevisionLabelKey: "app-00001", serving.RevisionUID: "uid"},
			OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Controller: ptr.To(true)}},
		},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{{
			Name: "app", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1, Message: "SECRET"}},
		}}},
	}
}

// pagedPods serves a list as the API server does, and then a watch.
type pagedPods struct {
	total   int
	lists   []metav1.ListOptions
	watched chan metav1.ListOptions
	watcher *watch.FakeWatcher
}

func (p *pagedPods) List(_ context.Context, options metav1.ListOptions) (*corev1.PodList, error) {
	p.lists = append(p.lists, options)
	from, _ := strconv.Atoi(options.Continue)
	to := min(from+int(options.Limit), p.total)
	list := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "42"}}
	for i := from; i < to; i++ {
		list.Items = append(list.Items, *crashedPod(fmt.Sprint("pod-", i)))
	}
	if to < p.total {
		list.Continue = strconv.Itoa(to)
	}
	return list, nil
}

func (p *pagedPods) Watch(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
	p.watched <- options
	return p.watcher, nil
}

func TestPodsAreListedInPagesAndTrimmedOnEveryPath(t *testing.T) {
	for _, streaming := range []bool{false, true} {
		t.Run(fmt.Sprint("streaming lists ", streaming), func(t *testing.T) {
			featuretesting.SetFeatureDuringTest(t, features.WatchListClient, streaming)
			listsInPagesAndTrims(t)
		})
	}
}

func listsInPagesAndTrims(t *testing.T) {
	const pageSize = 100
	server := &pagedPods{total: 2*pageSize + 1, watched: make(chan metav1.ListOptions, 1), watcher: watch.NewFake()}
	informer := newInformer(t.Context(), server, ofRevisions, &corev1.Pod{}, trimPod)
	added := make(chan any, server.total+1)
	if _, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(item any) { added <- item }}); err != nil {
		t.Fatal(err)
	}
	go informer.RunWithContext(t.Context())

	if options := <-server.watched; options.ResourceVersion != "42" || options.LabelSelector != serving.RevisionUID {
		t.Fatalf("the watch has options %+v", options)
	}
	page := func(from string) metav1.ListOptions {
		return metav1.ListOptions{LabelSelector: serving.RevisionUID, Limit: pageSize, Continue: from}
	}
	if diff := cmp.Diff([]metav1.ListOptions{page(""), page("100"), page("200")}, server.lists); diff != "" {
		t.Errorf("lists (-want +got):\n%s", diff)
	}
	server.watcher.Add(crashedPod("watched"))
	for range server.total + 1 {
		<-added
	}
	for _, name := range []string{"pod-200", "watched"} {
		pod := Find[*Pod](informer, "ns", name)
		if pod == nil || pod.Owner() != (Owner{"ns", "app-00001", "uid"}) || pod.Failures[0].Cause != failure.CrashLoop {
			t.Fatalf("%s is cached as %+v", name, pod)
		}
		if pod.Listed != (name != "watched") {
			t.Errorf("%s has Listed=%t", name, pod.Listed)
		}
		if strings.Contains(fmt.Sprintf("%+v", *pod), "SECRET") {
			t.Errorf("%s keeps what its container wrote", name)
		}
	}
}

func TestAPodThatOnlyHasARevisionsLabelsIsNotItsPod(t *testing.T) {
	pod := crashedPod("copy")
	pod.OwnerReferences = nil
	if got := trimPod(pod); got.Owner().RevisionUID != "" {
		t.Errorf("it belongs to revision %s", got.Owner().RevisionUID)
	}
}

func TestATrimmedDeploymentKeepsOnlyWhatIsRead(t *testing.T) {
	want := &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "d", UID: "uid", OwnerReferences: []metav1.OwnerReference{{UID: "revision"}}},
		Spec:       appsv1.DeploymentSpec{Replicas: ptr.To[int32](2), ProgressDeadlineSeconds: ptr.To[int32](60)},
		Status: appsv1.DeploymentStatus{
			Replicas: 3, UpdatedReplicas: 1, ReadyReplicas: 2,
			Conditions: []appsv1.DeploymentCondition{{Type: appsv1.DeploymentReplicaFailure, Message: "quota"}},
		},
	}
	want.Spec.Template.Annotations = map[string]string{autoscaling.ClassAnnotationKey: autoscaling.KPA}

	full := want.DeepCopy()
	full.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "controller"}}
	full.Spec.Template.Annotations["other"] = "x"
	full.Spec.Template.Spec.Containers = []corev1.Container{{Name: "app"}}
	full.Status.Conditions = append(full.Status.Conditions, appsv1.DeploymentCondition{Type: appsv1.DeploymentAvailable})
	informer := cache.NewSharedIndexInformer(nil, nil, 0, nil)
	if err := informer.GetStore().Add(trimDeployment(full)); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, Find[*appsv1.Deployment](informer, "ns", "d")); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// The cache has one for each pod of the cluster, and Go's next size of allocation is 224 bytes.
func TestAHealthyPodStaysSmall(t *testing.T) {
	if size := unsafe.Sizeof(Pod{}); size > 208 {
		t.Errorf("A Pod takes %d bytes", size)
	}
}
