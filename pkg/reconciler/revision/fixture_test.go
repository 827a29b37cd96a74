package revision

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"golang.org/x/time/rate"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/ptr"
	networkingfake "knative.dev/networking/pkg/client/clientset/versioned/fake"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/kmeta"
	"knative.dev/pkg/logging"
	_ "knative.dev/pkg/system/testing"
	"knative.dev/serving/pkg/apis/autoscaling"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
	servingfake "knative.dev/serving/pkg/client/clientset/versioned/fake"
	servinglisters "knative.dev/serving/pkg/client/listers/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/feed"
	"revisionguard.dev/revision-guard/pkg/internal/health"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/pacing"
	"revisionguard.dev/revision-guard/pkg/internal/settings"
	"revisionguard.dev/revision-guard/pkg/internal/turns"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

const namespace, revisionName = "ns", "app-00001"

// fixture is one revision in fake clients, and a reconciler whose caches move only when told to.
type fixture struct {
	t   testing.TB
	ctx context.Context
	now time.Time

	kube    *kubefake.Clientset
	serving *servingfake.Clientset
	dynamic *dynamicfake.FakeDynamicClient
	events  *record.FakeRecorder
	logs    *observer.ObservedLogs
	*reconciler
	// health is the API server's RevisionHealth, or nil, and version its latest resourceVersion.
	health         *v1alpha1.RevisionHealth
	version        int
	ownWebhookDown bool

	// refuse may fail a request, which is given as in requests.
	refuse   func(request string) error
	mu       sync.Mutex
	requests []string
	pods     int
}

type option func(*hold.Objects)

func newFixture(t testing.TB, options ...option) *fixture {
	meta := func(name string, uid types.UID, owner kmeta.OwnerRefable) metav1.ObjectMeta {
		m := metav1.ObjectMeta{Namespace: namespace, Name: name, UID: uid, Annotations: map[string]string{}}
		if owner != nil {
			m.OwnerReferences = []metav1.OwnerReference{*kmeta.NewControllerRef(owner)}
		}
		return m
	}
	o := hold.Objects{Revision: &servingv1.Revision{ObjectMeta: meta(revisionName, "uid", nil)}}
	o.Revision.Status.InitializeConditions()
	o.Autoscaler = &autoscalingv1alpha1.PodAutoscaler{ObjectMeta: meta(revisionName, "pa", o.Revision)}
	o.Autoscaler.Annotations[autoscaling.ClassAnnotationKey] = autoscaling.KPA
	o.Autoscaler.Status.InitializeConditions()
	o.Deployment = &appsv1.Deployment{ObjectMeta: meta(hold.DeploymentName(revisionName), "deployment", o.Revision)}
	o.Deployment.Spec.Replicas = ptr.To[int32](1)
	for _, option := range options {
		option(&o)
	}

	f := &fixture{
		t: t, now: time.Now().Truncate(time.Second), events: record.NewFakeRecorder(1000),
		kube: kubefake.NewSimpleClientset(o.Deployment), serving: servingfake.NewSimpleClientset(o.Revision, o.Autoscaler),
		dynamic: dynamicfake.NewSimpleDynamicClient(runtime.NewScheme()),
	}
	if o.HPA != nil {
		o.HPA.ObjectMeta = meta(revisionName, "hpa", o.Autoscaler)
		f.must(f.kube.Tracker().Add(o.HPA))
	}
	core, logs := observer.New(zap.ErrorLevel)
	f.ctx, f.logs = controller.WithEventRecorder(logging.WithLogger(t.Context(), zap.New(core).Sugar()), f.events), logs
	f.kube.PrependReactor("*", "*", f.intercept)
	f.serving.PrependReactor("*", "*", f.intercept)
	f.dynamic.PrependReactor("*", v1alpha1.Resource.Resource, f.serveHealth)
	f.dynamic.PrependReactor("*", v1alpha1.Resource.Resource, f.intercept)
	f.restart()
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) intercept(a clienttesting.Action) (bool, runtime.Object, error) {
	request := strings.TrimSuffix(a.GetVerb()+" "+a.GetResource().Resource+"/"+a.GetSubresource(), "/")
	f.mu.Lock()
	defer f.mu.Unlock()
	if a.GetResource() == v1alpha1.Resource && a.GetVerb() != "get" {
		request = writeHealth
	}
	f.requests = append(f.requests, request)
	if f.refuse != nil {
		if err := f.refuse(request); err != nil {
			return true, nil, err
		}
	}
	if request != patchAutoscaler {
		return false, nil, nil
	}
	// The fake has its own words for a failed test.
	_, object, err := clienttesting.ObjectReaction(f.serving.Tracker())(a)
	if err != nil && strings.Contains(err.Error(), "test") {
		err = apierrs.NewGenericServerResponse(http.StatusUnprocessableEntity, "", schema.GroupResource{}, "", err.Error(), 0, false)
	}
	return true, object, err
}

// serveHealth keeps resourceVersions, as the fake does not.
func (f *fixture) serveHealth(a clienttesting.Action) (bool, runtime.Object, error) {
	resource := v1alpha1.Resource.GroupResource()
	switch verb := a.GetVerb(); {
	case verb == "create" && f.health != nil:
		return true, nil, apierrs.NewAlreadyExists(resource, revisionName)
	case verb != "create" && f.health == nil:
		return true, nil, apierrs.NewNotFound(resource, revisionName)
	case verb == "delete":
		f.health = nil
		return true, nil, nil
	case verb != "get":
		h, err := health.Decode(a.(clienttesting.CreateAction).GetObject().(*unstructured.Unstructured))
		f.must(err)
		if f.health != nil && h.ResourceVersion != f.health.ResourceVersion {
			return true, nil, apierrs.NewConflict(resource, revisionName, errors.New("it has changed"))
		}
		f.version++
		f.health, h.ResourceVersion = h, strconv.Itoa(f.version)
	}
	object, err := health.Encode(f.health)
	return true, object, err
}

// restart replaces the reconciler with one that remembers nothing.
func (f *fixture) restart() {
	f.reconciler = f.newReplica()
	f.sync()
}

// newReplica leads once it is the fixture's reconciler. It never waits for its turn.
func (f *fixture) newReplica() (r *reconciler) {
	idle := func() cache.SharedIndexInformer { return cache.NewSharedIndexInformer(nil, nil, 0, nil) }
	now := func() time.Time { return f.now }
	r = newReconciler(f.ctx, dependencies{
		clients:   hold.Clients{Kube: f.kube, Serving: f.serving, Dynamic: f.dynamic, Networking: networkingfake.NewSimpleClientset()},
		revisions: cache.NewIndexer(cache.MetaNamespaceKeyFunc, watch.RevisionIndexers),
		informers: &watch.Informers{Deployments: idle(), HPAs: idle(), Autoscalers: idle(), Healths: idle(), Routes: idle(), Namespaces: idle(), Nodes: idle()},
		feed:      feed.New(now), settings: &settings.Store{}, now: now, webhookDown: func() bool { return f.ownWebhookDown },
		leads: func() bool { return r == f.reconciler }, enqueue: func(types.NamespacedName, time.Duration) {},
	})
	r.pruner.limiter.SetLimit(rate.Inf)
	r.writes = turns.New(rate.NewLimiter(rate.Inf, 1), nil)
	r.pruner.writes = r.writes
	r.retries = turns.New(rate.NewLimiter(rate.Inf, 1), nil)
	f.addNode(r, "n1")
	f.t.Cleanup(r.pruner.queue.WorkQueue().ShutDown)
	f.t.Cleanup(r.refiner.queue.WorkQueue().ShutDown)
	return r
}

func (f *fixture) addNode(r *reconciler, name string) {
	f.must(r.informers.Nodes.GetStore().Add(&watch.Node{Name: name, Open: true}))
}

func stored[T runtime.Object](tracker clienttesting.ObjectTracker, group, version, resource, name string) T {
	gvr := corev1.SchemeGroupVersion.WithResource(resource)
	gvr.Group, gvr.Version = group, version
	object, _ := tracker.Get(gvr, namespace, name)
	typed, _ := object.(T)
	return typed
}

func (f *fixture) live() hold.Objects {
	return hold.Objects{
		Health:     f.health,
		Revision:   stored[*servingv1.Revision](f.serving.Tracker(), "serving.knative.dev", "v1", "revisions", revisionName),
		Autoscaler: stored[*autoscalingv1alpha1.PodAutoscaler](f.serving.Tracker(), "autoscaling.internal.knative.dev", "v1alpha1", "podautoscalers", revisionName),
		Deployment: stored[*appsv1.Deployment](f.kube.Tracker(), "apps", "v1", "deployments", hold.DeploymentName(revisionName)),
		HPA:        stored[*autoscalingv2.HorizontalPodAutoscaler](f.kube.Tracker(), "autoscaling", "v2", "horizontalpodautoscalers", revisionName),
	}
}

// change edits the objects behind the caches' back.
func (f *fixture) change(edit option) {
	o := f.live()
	edit(&o)
	f.must(f.serving.Tracker().Update(servingv1.SchemeGroupVersion.WithResource("revisions"), o.Revision, namespace))
	f.must(f.serving.Tracker().Update(autoscalingv1alpha1.SchemeGroupVersion.WithResource("podautoscalers"), o.Autoscaler, namespace))
	f.must(f.kube.Tracker().Update(appsv1.SchemeGroupVersion.WithResource("deployments"), o.Deployment, namespace))
}

func (f *fixture) sync() { f.fill(f.reconciler) }

// fill brings a replica's caches up to date, with only what real ones keep.
func (f *fixture) fill(r *reconciler) {
	o := f.live()
	f.must(r.revisions.Update(watch.Trim(o.Revision)))
	f.must(r.informers.Autoscalers.GetStore().Update(watch.Trim(o.Autoscaler)))
	f.must(r.informers.Deployments.GetStore().Update(watch.Trim(o.Deployment)))
	if o.HPA != nil {
		f.must(r.informers.HPAs.GetStore().Update(watch.Trim(o.HPA)))
	}
	if o.Health != nil {
		f.must(r.informers.Healths.GetStore().Update(o.Health))
		// Reading it makes the replica let go of its own copy.
		r.cachedHealth(id.NamespacedName)
	} else {
		r.cachedHealth(id.NamespacedName)
		f.must(r.informers.Healths.GetStore().Replace(nil, ""))
	}
}

// record is the stored hold, or nil.
func (f *fixture) record() *guard.Record {
	if f.health == nil {
		return nil
	}
	return f.health.Status.Hold
}

// reconcileCached returns the requests that one reconcile makes.
func (f *fixture) reconcileCached() []string {
	f.requests = nil
	rev, err := servinglisters.NewRevisionLister(f.revisions).Revisions(namespace).Get(revisionName)
	f.must(err)
	// A refusal that the test has set up is the only error that it may meet.
	refusing := f.refuse != nil
	if err := f.ReconcileKind(f.ctx, rev); !controller.IsSkipKey(err) {
		f.t.Fatalf("the reconcile ends with %v", err)
	}
	if failed := f.logs.FilterLevelExact(zap.ErrorLevel).All(); len(failed) > 0 && !refusing {
		f.t.Errorf("the reconcile has failed: %v", failed[0].ContextMap())
	}
	f.logs.TakeAll()
	return f.requests
}

// reconcile returns the writes that one reconcile makes with current caches.
func (f *fixture) reconcile() (writes []string) {
	f.sync()
	for _, request := range f.reconcileCached() {
		if !strings.HasPrefix(request, "get ") && !strings.HasPrefix(request, "list ") {
			writes = append(writes, request)
		}
	}
	return writes
}

// handBack is the two reconciles of a stop's release, between which Serving catches up.
func (f *fixture) handBack() []string {
	writes := f.reconcile()
	f.change(func(o *hold.Objects) { showActive(o.Revision, o.Autoscaler) })
	return append(writes, f.reconcile()...)
}

// showActive is Serving's copy of the PodAutoscaler's Ready condition.
func showActive(rev *servingv1.Revision, pa *autoscalingv1alpha1.PodAutoscaler) {
	active := *pa.Status.GetCondition(autoscalingv1alpha1.PodAutoscalerConditionReady)
	active.Type = servingv1.RevisionConditionActive
	rev.GetConditionSet().Manage(&rev.Status).SetCondition(active)
}

func (f *fixture) newPod() *watch.Pod {
	f.pods++
	name := fmt.Sprint("pod-", f.pods)
	f.now = f.now.Add(time.Millisecond)
	return watch.NewPod(
		failure.Pod{Name: name, UID: types.UID(name), Node: "n1", Created: f.now},
		watch.Owner{Namespace: namespace, Revision: revisionName, RevisionUID: "uid"},
	)
}

func (f *fixture) deadPod(cause guard.Cause) *watch.Pod {
	pod := f.newPod()
	pod.Finished, pod.Failures = true, []failure.Failure{{Cause: cause, Effect: failure.Ends, At: f.now, Node: "n1"}}
	return pod
}

func (f *fixture) fail(n int, cause guard.Cause) {
	for range n {
		f.feed.OnAdd(f.deadPod(cause), false)
	}
}

// wait adds pods that the webhook has gated.
func (f *fixture) wait(n int) {
	for range n {
		pod := f.newPod()
		pod.Node, pod.Placement = "", &failure.Placement{Gated: true}
		f.must(f.kube.Tracker().Add(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: pod.Name},
			Spec:       corev1.PodSpec{SchedulingGates: []corev1.PodSchedulingGate{{Name: guard.SchedulingGate}}},
		}))
		f.feed.OnAdd(pod, false)
	}
}

func (f *fixture) treatment() pacing.Treatment { return f.advise(namespace, revisionName, id.UID) }

func (f *fixture) refuseAll(prefix string, err error) {
	f.refuse = func(request string) error {
		if strings.HasPrefix(request, prefix) {
			return err
		}
		return nil
	}
}

func (f *fixture) observeDeletion() {
	f.t.Helper()
	if err := f.ObserveDeletion(f.ctx, id.NamespacedName); !controller.IsSkipKey(err) {
		f.must(err)
	}
}

func (f *fixture) serve(n int) {
	for range n {
		pod := f.newPod()
		pod.Ready, pod.ReadySince = true, f.now.Add(-time.Hour)
		f.feed.OnAdd(pod, true)
	}
}

var id = feed.Revision{NamespacedName: types.NamespacedName{Namespace: namespace, Name: revisionName}, UID: "uid"}

// state puts the revision in a few words.
func (f *fixture) state() string {
	o := f.live()
	words := []string{fmt.Sprint("replicas=", o.Replicas())}
	if record := f.record(); record != nil {
		words = append(words, string(record.State))
	}
	if o.ClassHeld() {
		words = append(words, "held")
	}
	if o.Autoscaler.Status.IsInactive() {
		words = append(words, "inactive")
	}
	if ready := o.Revision.Status.GetCondition(servingv1.RevisionConditionReady); ready.IsFalse() {
		words = append(words, "failed="+ready.Reason)
	}
	if _, ok := o.Revision.Annotations[guard.ReleaseAnnotation]; ok {
		words = append(words, "asked")
	}
	return strings.Join(words, " ")
}

// told returns the reasons of the Events since it was last called.
func (f *fixture) told() (reasons []string) {
	for len(f.events.Events) > 0 {
		reasons = append(reasons, strings.Fields(<-f.events.Events)[1])
	}
	return reasons
}

func annotated(key, value string) option {
	return func(o *hold.Objects) { metav1.SetMetaDataAnnotation(&o.Revision.ObjectMeta, key, value) }
}

func scaledTo(replicas int32) option {
	return func(o *hold.Objects) { o.Deployment.Spec.Replicas = &replicas }
}

var (
	explicitClass = annotated(autoscaling.ClassAnnotationKey, autoscaling.KPA)
	slowRetry     = annotated(guard.AnnotationPrefix+"retry-delay", "30s")
	releaseAsked  = annotated(guard.ReleaseAnnotation, guard.ReleaseNow)
)
