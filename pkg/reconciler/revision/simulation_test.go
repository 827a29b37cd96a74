package revision

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/pacing"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

const (
	simulatedTick = 500 * time.Millisecond
	// diaryLines is how much of its history a failed simulation prints.
	diaryLines = 80
)

var (
	simulatedNodes = []string{"n1", "n2", "n3"}
	errSimulated   = apierrs.NewInternalError(errors.New("simulated"))
)

// simulation is the real reconciler between a model of the API server and its watches, here, and
// one of Knative and Kubernetes, in simulation_cluster_test.go. One seed gives one history. The
// reconciler runs only when it is enqueued, so a timer that it fails to set is never made up for.
type simulation struct {
	*fixture
	*world
	standby *reconciler
	// twin lives in the same world, and is stock: it has no guard.
	twin   *simulation
	stock  bool
	random *rand.Rand
	began  time.Time
	diary  []string

	// objects and alive are the truth, which the guard learns through watches.
	objects                 hold.Objects
	alive                   []*watch.Pod
	dead                    []*watch.Pod
	facts                   map[types.UID]podFacts
	route                   *servingv1.Route
	older                   *servingv1.Revision
	watches, standbyWatches [watchCount]laggingWatch
	// rolledTo is the template that the Deployment has seen, and oldReplicas the scale of all others.
	rolledTo, oldReplicas int
	scheduled             int
	autoscaledAt          time.Time
	// shownReady has the pods that a watch has shown to be Ready, and knownReady those as of the
	// start of this reconcile.
	shownReady, knownReady sets.Set[types.UID]

	config     map[string]string
	mostWanted int32

	// troubled lets requests fail and the guard die.
	troubled                 bool
	readsBack                time.Time
	deniedUntil              time.Time
	killed, queued           bool
	queuedFor                time.Time
	earlierStatus            *servingv1.RevisionStatus
	earlierStatusOverwritten time.Time
}

const (
	podWatch = iota
	revisionWatch
	autoscalerWatch
	deploymentWatch
	healthWatch
	watchCount
)

var watchNames = [watchCount]string{"pods", "Revisions", "PodAutoscalers", "Deployments", "RevisionHealths"}

// laggingWatch keeps its own order, and falls behind the others.
type laggingWatch struct {
	pending []watchEvent
	lag     time.Duration
}

type watchEvent struct {
	at      time.Time
	deliver func(*reconciler)
}

func newSimulation(t *testing.T, random *rand.Rand, now time.Time, options ...option) *simulation {
	s := &simulation{
		fixture: newFixture(t, options...), random: random, began: now,
		config: map[string]string{}, facts: map[types.UID]podFacts{}, shownReady: sets.New[types.UID](),
		world: &world{nodeFaults: map[string]guard.Cause{}, room: roomyNodes(), startTime: time.Second},
	}
	s.now, s.objects = now, s.live()
	s.wanted, s.mostWanted = s.objects.Replicas(), s.objects.Replicas()
	s.dynamic.PrependReactor("*", v1alpha1.Resource.Resource, s.answer)
	s.kube.PrependReactor("*", "*", s.answer)
	s.serving.PrependReactor("*", "*", s.answer)
	t.Cleanup(func() {
		if t.Failed() && !s.stock {
			t.Logf("The history ends:\n%s", strings.Join(s.diary[max(0, len(s.diary)-diaryLines):], "\n"))
		}
	})
	s.restartGuard()
	return s
}

func (s *simulation) note(format string, args ...any) {
	if s.stock {
		return
	}
	s.diary = append(s.diary, fmt.Sprintf("%7.1fs %s", s.now.Sub(s.began).Seconds(), fmt.Sprintf(format, args...)))
}

func (s *simulation) oneIn(n int) bool { return s.random.IntN(n) == 0 }

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// runUntil reports whether done, which is asked before each tick, turned true in time.
func (s *simulation) runUntil(limit time.Duration, done func() bool) bool {
	for end := s.now.Add(limit); !done(); s.runGuard() {
		if !s.now.Before(end) {
			return false
		}
		s.tick()
	}
	return true
}

func (s *simulation) run(d time.Duration, each func()) {
	s.runUntil(d, func() bool { each(); return false })
}

func (s *simulation) tick() {
	s.now = s.now.Add(simulatedTick)
	// The guard finds that out at its next check, and says nothing of it to the queue.
	if s.now.Second()%10 == 0 {
		s.ownWebhookDown = s.now.Before(s.ownWebhookBack)
	}
	s.runCluster()
	s.deliver()
	if s.twin != nil {
		s.twin.now = s.now
		s.twin.runCluster()
	}
}

func (s *simulation) deliver() {
	s.deliverTo(s.reconciler, &s.watches)
	if s.deliverTo(s.standby, &s.standbyWatches) {
		_ = s.standby.ObserveKind(s.ctx, s.standby.cachedRevision(namespace, revisionName)) // It only ever says not to log.
	}
}

func (s *simulation) deliverTo(r *reconciler, watches *[watchCount]laggingWatch) (news bool) {
	for i := range watches {
		for w := &watches[i]; len(w.pending) > 0 && s.now.Sub(w.pending[0].at) >= w.lag; w.pending = w.pending[1:] {
			// No two events arrive at the same instant.
			s.now, news = s.now.Add(time.Microsecond), true
			w.pending[0].deliver(r)
		}
	}
	return news
}

func (s *simulation) catchUp() {
	for i := range s.watches {
		s.watches[i].lag, s.standbyWatches[i].lag = 0, 0
	}
	s.deliver()
}

func (s *simulation) send(to int, event func(*reconciler)) {
	if !s.stock {
		s.watches[to].pending = append(s.watches[to].pending, watchEvent{s.now, event})
		s.standbyWatches[to].pending = append(s.standbyWatches[to].pending, watchEvent{s.now, event})
	}
}

// restartGuard replaces both replicas.
func (s *simulation) restartGuard() {
	s.startStandby()
	s.failOver()
}

func (s *simulation) failOver() {
	s.note("the standby takes over")
	s.reconciler, s.watches = s.standby, s.standbyWatches
	s.killed, s.queuedFor, s.shownReady = false, time.Time{}, sets.New[types.UID]()
	if len(s.watches[podWatch].pending) == 0 {
		s.shownReady = s.readyPods()
	}
	s.startStandby()
	s.loadConfig()
}

// startStandby starts one that knows only what it can list.
func (s *simulation) startStandby() {
	s.note("a replica starts")
	r := s.newReplica()
	s.standby, s.standbyWatches = r, [watchCount]laggingWatch{podWatch: {lag: pick(s.random, 0, simulatedTick)}}
	// Like the work queue, it keeps only the earliest timer.
	r.enqueue = func(_ types.NamespacedName, after time.Duration) {
		switch {
		case !r.leads():
		case after <= 0:
			s.queued = true
		default:
			s.queuedFor = ledger.Earliest(s.queuedFor, s.now.Add(after))
		}
	}
	s.fill(r)
	for _, name := range simulatedNodes {
		s.addNode(r, name)
	}
	if s.route != nil {
		s.must(r.informers.Routes.GetStore().Add(watch.Trim(s.route)))
	}
	if s.older != nil {
		s.must(r.revisions.Add(watch.Trim(s.older)))
	}
	for _, pod := range slices.Concat(s.alive, s.dead) {
		r.feed.OnAdd(pod, true)
	}
}

func roomyNodes() map[string]int {
	room := map[string]int{}
	for _, node := range simulatedNodes {
		room[node] = roomy
	}
	return room
}

func (s *simulation) demand(pods int32) {
	s.wanted = max(pods, s.objects.Snapshot(config.Defaults(), s.now).MinScale)
	s.mostWanted = max(s.mostWanted, s.wanted)
	s.note("the demand is for %d pods", s.wanted)
}

func (s *simulation) loadConfig() {
	s.note("the settings are %v", s.config)
	for _, r := range []*reconciler{s.reconciler, s.standby} {
		r.settings.Update(s.ctx, &corev1.ConfigMap{Data: maps.Clone(s.config)})
	}
	s.queued = true
}

func (s *simulation) runGuard() {
	if !s.queuedFor.IsZero() && !s.now.Before(s.queuedFor) {
		s.queued, s.queuedFor = true, time.Time{}
	}
	for rounds := 0; s.queued; rounds++ {
		if rounds > 100 {
			s.t.Fatal("The guard never comes to rest")
		}
		s.now = s.now.Add(time.Millisecond)
		s.queued, s.knownReady = false, s.shownReady.Clone()
		_ = s.ReconcileKind(s.ctx, s.cachedRevision(namespace, revisionName)) // It only ever says not to log.
		_ = s.pruner.prune(s.ctx, id)                                         // The next reconcile tries again.
		for len(s.events.Events) > 0 {
			s.note("Event: %s", <-s.events.Events)
		}
		s.logs.TakeAll()
		if s.killed {
			pick(s.random, s.restartGuard, s.failOver)()
		}
		s.deliver()
	}
}

// answer is the API server. Reads come at once from several goroutines, so they draw no random number.
func (s *simulation) answer(a clienttesting.Action) (bool, runtime.Object, error) {
	if reads := a.GetVerb() == "get" || a.GetVerb() == "list"; reads && (s.killed || s.now.Before(s.readsBack)) {
		return true, nil, errSimulated
	} else if a.Matches("get", "pods") {
		pod, err := s.getPod(a.(clienttesting.GetAction).GetName())
		return true, pod, err
	} else if reads {
		return false, nil, nil
	}
	request := strings.TrimSuffix(a.GetResource().Resource+"/"+a.GetSubresource(), "/")
	if s.troubled && !s.killed {
		if s.oneIn(10) {
			s.tick()
		}
		s.killed = s.oneIn(40)
	}
	viaWebhook := strings.HasSuffix(a.GetResource().Group, "knative.dev")
	if s.killed || viaWebhook && s.now.Before(s.webhookBack) || s.troubled && s.oneIn(15) {
		s.note("the write to %s is lost", request)
		return true, nil, errSimulated
	}
	if a.GetResource() == v1alpha1.Resource && s.now.Before(s.deniedUntil) {
		s.note("the write to %s is denied", request)
		return true, nil, apierrs.NewForbidden(a.GetResource().GroupResource(), revisionName, errSimulated)
	}
	object, err := s.write(a)
	if err == nil && s.troubled && s.oneIn(15) {
		s.note("the write to %s has landed, and its answer is lost: %s", request, s.summary())
		return true, nil, errSimulated
	}
	s.note("the guard writes %s (error: %v): %s", request, err, s.summary())
	return true, object, err
}

func (s *simulation) write(a clienttesting.Action) (runtime.Object, error) {
	switch {
	case a.GetResource() == v1alpha1.Resource:
		return s.writeHealth(a)
	case a.Matches("delete", "pods"):
		s.deletePod(a.(clienttesting.DeleteAction).GetName())
		return nil, nil
	case a.Matches("patch", "pods"):
		return s.openGate(a.(clienttesting.PatchAction))
	case a.Matches("patch", "configurations"):
		s.moveTraffic(olderRevision)
		return &servingv1.Configuration{}, nil
	default:
		return s.patch(a.(clienttesting.PatchAction))
	}
}

var howItWorks = sync.OnceValues(func() ([]byte, error) { return os.ReadFile("../../../docs/how-it-works.md") })

// writeHealth checks each change of phase against the table in the docs.
func (s *simulation) writeHealth(a clienttesting.Action) (runtime.Object, error) {
	from := policy.PhaseOf(s.objects.Snapshot(config.Defaults(), s.now).Stored.Hold)
	_, object, err := s.serveHealth(a)
	if err != nil {
		return nil, err
	}
	page, err := howItWorks()
	s.must(err)
	if to := policy.PhaseOf(s.record()); to != from && !bytes.Contains(page, fmt.Appendf(nil, "\n| %s | %s |", from, to)) {
		s.t.Fatalf("The table of phases has no row from %s to %s", from, to)
	}
	h := s.health
	s.objects.Health = h
	s.send(healthWatch, func(r *reconciler) {
		s.must(r.informers.Healths.GetStore().Update(h))
		r.enqueue(id.NamespacedName, 0)
	})
	return object, nil
}

func named(name string) func(*watch.Pod) bool {
	return func(pod *watch.Pod) bool { return pod.Name == name }
}

func (s *simulation) getPod(name string) (runtime.Object, error) {
	i := slices.IndexFunc(s.alive, named(name))
	if i < 0 {
		return nil, apierrs.NewNotFound(corev1.Resource("pods"), name)
	}
	var pod corev1.Pod
	if s.alive[i].Gated() {
		pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: guard.SchedulingGate}}
	}
	if s.alive[i].Ready {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	return &pod, nil
}

func (s *simulation) openGate(a clienttesting.PatchAction) (runtime.Object, error) {
	var patch corev1.Pod
	s.must(json.Unmarshal(a.GetPatch(), &patch))
	if i := slices.IndexFunc(s.alive, named(a.GetName())); i >= 0 && s.alive[i].Gated() {
		s.note("the gate of %s opens, and it avoids %v", a.GetName(), pacing.Avoided(patch.Spec.Affinity))
		s.updatePod(i, func(p *watch.Pod) {
			if p.Placement = nil; patch.Spec.Affinity != nil {
				p.Placement = &failure.Placement{Avoids: pacing.Avoided(patch.Spec.Affinity)}
			}
		})
	}
	return s.getPod(a.GetName())
}

func (s *simulation) deletePod(name string) {
	pods := slices.Concat(s.alive, s.dead)
	if i := slices.IndexFunc(pods, named(name)); i >= 0 {
		if pods[i].Ready && s.knownReady.Has(pods[i].UID) {
			s.t.Fatalf("The guard deletes %s, which is Ready", name)
		}
		s.removePod(pods[i])
	}
}

func (s *simulation) patch(a clienttesting.PatchAction) (runtime.Object, error) {
	tracker := s.kube.Tracker()
	if strings.HasSuffix(a.GetResource().Group, "knative.dev") {
		tracker = s.serving.Tracker()
	}
	if a.GetSubresource() == "status" {
		var patch metav1.PartialObjectMetadata
		s.must(json.Unmarshal(a.GetPatch(), &patch))
		current, err := tracker.Get(a.GetResource(), namespace, a.GetName())
		s.must(err)
		if current.(metav1.Object).GetResourceVersion() != patch.ResourceVersion {
			return nil, apierrs.NewConflict(a.GetResource().GroupResource(), a.GetName(), errSimulated)
		}
	}
	handled, object, err := s.intercept(a)
	if !handled {
		_, object, err = clienttesting.ObjectReaction(tracker)(a)
	}
	if err != nil {
		return nil, err
	}
	if d, ok := object.(*appsv1.Deployment); ok {
		s.mustRemoveNoReadyPod(*d.Spec.Replicas)
		if *d.Spec.Replicas > s.mostWanted {
			s.t.Fatalf("The guard scales to %d, and no more than %d were wanted", *d.Spec.Replicas, s.mostWanted)
		}
	}
	s.store(object)
	return object.DeepCopyObject(), nil
}

// mustRemoveNoReadyPod excuses only a pod that no watch had shown to be Ready.
func (s *simulation) mustRemoveNoReadyPod(replicas int32) {
	if known := s.readyPods().Intersection(s.knownReady).Len(); replicas < s.objects.Replicas() && int(replicas) < known {
		s.t.Errorf("A Ready pod is removed: at %v the guard scales from %d to %d, and knows of %d",
			s.now.Sub(s.began), s.objects.Replicas(), replicas, known)
		s.t.FailNow()
	}
}

// store writes an object, which must not be changed afterwards.
func (s *simulation) store(object runtime.Object) {
	s.version++
	object.(metav1.Object).SetResourceVersion(strconv.Itoa(s.version))
	show := func(to int, cached func(*reconciler) cache.Store) {
		s.send(to, func(r *reconciler) {
			s.must(cached(r).Update(watch.Trim(object)))
			r.enqueue(id.NamespacedName, 0)
		})
	}
	switch object := object.(type) {
	case *servingv1.Revision:
		s.earlierStatus, s.earlierStatusOverwritten = &s.objects.Revision.Status, s.now
		s.objects.Revision = object
		s.must(s.serving.Tracker().Update(servingv1.SchemeGroupVersion.WithResource("revisions"), object, namespace))
		show(revisionWatch, func(r *reconciler) cache.Store { return r.revisions })
	case *autoscalingv1alpha1.PodAutoscaler:
		s.objects.Autoscaler = object
		s.must(s.serving.Tracker().Update(autoscalingv1alpha1.SchemeGroupVersion.WithResource("podautoscalers"), object, namespace))
		show(autoscalerWatch, func(r *reconciler) cache.Store { return r.informers.Autoscalers.GetStore() })
	case *appsv1.Deployment:
		s.objects.Deployment = object
		s.must(s.kube.Tracker().Update(appsv1.SchemeGroupVersion.WithResource("deployments"), object, namespace))
		show(deploymentWatch, func(r *reconciler) cache.Store { return r.informers.Deployments.GetStore() })
	}
}

// rewrite stores a changed copy.
func rewrite[T runtime.Object](s *simulation, object T, change func(T)) {
	changed := object.DeepCopyObject().(T)
	change(changed)
	s.store(changed)
}

func (s *simulation) summary() string {
	o := s.objects
	text := fmt.Sprintf("%d of %d Ready, class held %t, failed %t", s.readyPods().Len(), o.Replicas(), o.ClassHeld(), s.failed())
	if r := s.record(); r != nil {
		text += fmt.Sprintf(", %s at %d after %d retries", policy.PhaseOf(r), r.Replicas, r.Retries)
	}
	return text
}
