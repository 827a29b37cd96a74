package node

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	pkgreconciler "knative.dev/pkg/reconciler"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
	servinglisters "knative.dev/serving/pkg/client/listers/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/feed"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
	"revisionguard.dev/revision-guard/pkg/internal/settings"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

// fixture is a leader with the add-on and the nodes a, b and c. Its cache moves only on sync.
type fixture struct {
	*reconciler
	t      *testing.T
	client *kubefake.Clientset
	events *record.FakeRecorder
	cache  []*watch.Node
	clock  time.Time
	pods   int

	permitted bool
	// patchError answers each patch, which takes effect anyway if lostAnswer is set.
	patchError error
	lostAnswer bool
}

var app = feed.Revision{NamespacedName: types.NamespacedName{Namespace: "shop", Name: "app"}, UID: "app"}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, client: kubefake.NewSimpleClientset(), events: record.NewFakeRecorder(100), clock: time.Unix(1e9, 0), permitted: true}
	revisions := cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{})
	f.must(revisions.Add(&servingv1.Revision{ObjectMeta: metav1.ObjectMeta{Namespace: app.Namespace, Name: app.Name, UID: app.UID}}))
	f.reconciler = &reconciler{
		kube: f.client, revisions: servinglisters.NewRevisionLister(revisions), settings: &settings.Store{}, recorder: f.events,
		now: func() time.Time { return f.clock }, cachedNodes: func() []*watch.Node { return f.cache }, enqueue: func() {},
		namespaces: cache.NewSharedIndexInformer(nil, nil, 0, nil), evidence: quarantine.NewEvidence(), term: newTerm(),
	}
	f.annotateNamespace(nil)
	f.must(f.metrics.register(t.Context()))
	f.client.PrependReactor("create", "selfsubjectaccessreviews", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, &authorizationv1.SelfSubjectAccessReview{Status: authorizationv1.SubjectAccessReviewStatus{Allowed: f.permitted}}, nil
	})
	f.client.PrependReactor("patch", "nodes", func(a clienttesting.Action) (bool, runtime.Object, error) {
		if f.lostAnswer {
			_, _, _ = clienttesting.ObjectReaction(f.client.Tracker())(a)
		}
		return f.patchError != nil, nil, f.patchError
	})
	for _, name := range []string{"a", "b", "c"} {
		f.must(f.client.Tracker().Add(&corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		}))
	}
	f.configure(map[string]string{"node-quarantine": "enforce"})
	f.must(f.Promote(pkgreconciler.UniversalBucket(), nil))
	f.sync()
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) configure(data map[string]string) {
	f.settings.Update(f.t.Context(), &corev1.ConfigMap{Data: data})
}

func (f *fixture) sync() {
	var err error
	f.cache, err = watch.LiveNodes(f.t.Context(), f.client)
	f.must(err)
	f.client.ClearActions()
}

func (f *fixture) reject(node string, count int) {
	for range count {
		f.pods++
		f.clock = f.clock.Add(time.Millisecond)
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(fmt.Sprint(f.pods))}}
		before := &watch.Pod{Pod: failure.Inspect(pod), Needs: quarantine.NeedsOf(pod)}
		f.observe(feed.Event{Revision: app, Pod: before, Witnessed: true})
		pod.Spec.NodeName, pod.Status = node, corev1.PodStatus{Phase: corev1.PodFailed, Reason: "OutOfcpu"}
		f.observe(feed.Event{Revision: app, Before: before, Pod: &watch.Pod{Pod: failure.Inspect(pod)}, Witnessed: true})
	}
}

// step reconciles once, and wants these requests and these Events' reasons. It returns the wait.
func (f *fixture) step(requests, reasons string) time.Duration {
	f.t.Helper()
	next := f.reconcile(f.t.Context())
	var made, told []string
	for _, a := range f.client.Actions() {
		made = append(made, strings.Replace(a.GetVerb(), "create", "review", 1))
	}
	f.client.ClearActions()
	for len(f.events.Events) > 0 {
		told = append(told, strings.Fields(<-f.events.Events)[1])
	}
	if strings.Join(made, " ") != requests || strings.Join(told, " ") != reasons {
		f.t.Fatalf("It made the requests %q and the Events %q, want %q and %q", made, told, requests, reasons)
	}
	return next.Sub(f.clock)
}

func (f *fixture) mustCount(state quarantine.State, want int64) {
	f.t.Helper()
	if got := (*f.metrics.nodes.Load())[state]; got != want {
		f.t.Errorf("%d nodes count as %s, want %d", got, state, want)
	}
}

func (f *fixture) quarantineA() {
	f.t.Helper()
	f.reject("a", 3)
	f.step("review list patch", "Quarantined")
}

func TestAnIdleClusterCostsNoRequestAndNoTimer(t *testing.T) {
	f := newFixture(t)
	f.step("review", "")
	f.clock = f.clock.Add(24 * time.Hour)
	if wait := f.step("", ""); wait > 0 {
		t.Errorf("It wakes after %v", wait)
	}
}

func TestAQuarantineRunsItsCourse(t *testing.T) {
	f := newFixture(t)
	f.quarantineA()
	f.step("", "")
	f.sync()
	// These were on their way before the taint.
	f.reject("a", 5)
	f.clock = f.clock.Add(f.step("", ""))
	f.mustCount(quarantine.StateQuarantined, 1)
	f.step("patch", "QuarantineLifted")
	f.sync()
	f.step("", "")
	f.mustCount(quarantine.StateQuarantined, 0)

	f.reject("a", 2)
	f.step("", "")
	f.reject("a", 1)
	f.step("list patch", "Quarantined")
	f.sync()
	if wait := f.step("", ""); wait != 4*time.Minute {
		t.Errorf("The relapse lasts %v", wait)
	}
}

// The node rejects pods for an hour, and whenever it is tainted a pod has nowhere to go.
func TestATaintDoesNotFlapWhileTheOtherNodesAreFull(t *testing.T) {
	f := newFixture(t)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "waiting"}, Status: corev1.PodStatus{Phase: corev1.PodPending, Conditions: []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable},
	}}}
	var minutes []int
	taintedFor := 0
	for second := range 3600 {
		f.clock = f.clock.Add(time.Second)
		tainted := slices.ContainsFunc(f.cache, func(n *watch.Node) bool { return n.Tainted() })
		f.observe(feed.Event{Revision: app, Pod: &watch.Pod{Pod: failure.Inspect(pod), Needs: quarantine.NeedsOf(pod)}, Witnessed: true, Gone: !tainted})
		if !tainted {
			taintedFor = 0
			f.reject("a", 1)
		} else if taintedFor++; taintedFor == 1 {
			minutes = append(minutes, second/60)
		} else if taintedFor > 5 {
			t.Fatalf("After %d s, a pod has waited for %d s", second, taintedFor)
		}
		// A new leader knows only what the Node says.
		f.term = newTerm()
		f.reconcile(t.Context())
		f.sync()
		for len(f.events.Events) > 0 {
			<-f.events.Events
		}
	}
	if want := []int{0, 2, 6, 14, 24, 34, 44, 54}; !slices.Equal(minutes, want) {
		t.Errorf("It was tainted in the minutes %v, want %v", minutes, want)
	}
}

func TestTheBudgetCountsATaintThatTheCacheLacks(t *testing.T) {
	f := newFixture(t)
	f.quarantineA()
	// As far as the cache knows, a is sound again.
	f.observe(feed.Event{Pod: &watch.Pod{Pod: failure.Pod{Node: "a", Admitted: true}}, Witnessed: true})
	f.reject("b", 3)
	f.step("list", "QuarantineOverBudget")

	f.sync()
	f.reject("b", 1)
	f.step("", "")
	f.mustCount(quarantine.StateOverBudget, 1)
	f.clock = f.clock.Add(quarantine.EvidenceLife)
	f.step("patch", "QuarantineLifted")
	f.mustCount(quarantine.StateOverBudget, 0)
}

func TestAQuarantineThatEndedBehindTheCacheDoesNotBeginAgain(t *testing.T) {
	f := newFixture(t)
	f.configure(map[string]string{"node-quarantine": "enforce", "max-quarantined-nodes": "2"})
	f.quarantineA()
	f.sync()
	// These were on their way before the taint.
	f.reject("a", 5)
	_, err := f.client.CoreV1().Nodes().Patch(t.Context(), "a", types.MergePatchType, []byte(`{"metadata":{"annotations":null},"spec":{"taints":null}}`), metav1.PatchOptions{})
	f.must(err)
	f.client.ClearActions()
	f.reject("b", 3)
	f.step("list patch", "Quarantined")
}

func TestATaintWhoseAnswerWasLostIsNotWrittenAgain(t *testing.T) {
	f := newFixture(t)
	f.patchError, f.lostAnswer = errors.New("timeout"), true
	f.reject("a", 3)
	wait := f.step("review list patch", "WriteFailed")
	f.step("", "")
	f.clock = f.clock.Add(wait)
	f.step("list", "")
}

func TestAFailedLiftIsOverdueAndTriedEverySecond(t *testing.T) {
	f := newFixture(t)
	f.quarantineA()
	f.sync()
	f.patchError = apierrs.NewForbidden(corev1.Resource("nodes"), "a", errors.New("no"))
	f.clock = f.clock.Add(2 * time.Minute)
	f.step("patch", "WriteFailed")
	for range 20 {
		if wait := f.step("patch", ""); wait != time.Second {
			t.Fatalf("It waits %v", wait)
		}
	}
	f.mustCount(quarantine.StateOverdue, 1)
	f.patchError = nil
	f.step("patch", "QuarantineLifted")
	f.mustCount(quarantine.StateOverdue, 0)
}

func TestEnforceIsADryRunUntilTheAddOnIsThere(t *testing.T) {
	f := newFixture(t)
	f.permitted = false
	f.reject("a", 3)
	wait := f.step("review", "QuarantineNotPermitted WouldQuarantine")
	f.step("", "")
	f.mustCount(quarantine.StateDryRun, 1)

	f.permitted, f.clock = true, f.clock.Add(wait)
	f.step("review", "WouldLiftQuarantine")
	f.step("", "")
	f.reject("a", 3)
	f.step("list patch", "Quarantined")
}

func TestAStandbyWritesNothingAndKeepsTheEvidence(t *testing.T) {
	f := newFixture(t)
	f.Demote(pkgreconciler.UniversalBucket())
	f.reject("a", 3)
	f.step("", "")
	f.must(f.Promote(pkgreconciler.UniversalBucket(), nil))
	f.step("review list patch", "Quarantined")
}

func TestRejectionsThatTheSettingsLeaveOutAreNoEvidence(t *testing.T) {
	for key, value := range map[string]string{
		"excluded-namespaces": app.Namespace, "mode": "disabled", "node-quarantine": "disabled", "cause-kinds": "OutOfCPU=benign",
	} {
		f := newFixture(t)
		f.configure(map[string]string{key: value})
		f.reject("a", 3)
		f.configure(nil)
		f.step("", "")
		f.reject("a", 3)
		f.step("", "WouldQuarantine")
	}
}

func TestOnlyAHeartbeatIsPassedOver(t *testing.T) {
	trimmed := func(edit func(*corev1.Node)) watch.Node {
		node := &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"a": "1", "b": "2", "c": "3"}},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		}
		edit(node)
		return quarantine.Inspect(node)
	}
	before := trimmed(func(*corev1.Node) {})
	beat := func(n *corev1.Node) { n.ResourceVersion, n.Status.Conditions[0].LastHeartbeatTime = "2", metav1.Now() }
	if !isHeartbeat(before, trimmed(beat)) || slices.ContainsFunc([]func(*corev1.Node){
		func(n *corev1.Node) { n.Labels["a"] = "2" },
		func(n *corev1.Node) { n.Status.Conditions = nil },
		func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: guard.QuarantineTaint}} },
		func(n *corev1.Node) { n.Annotations = map[string]string{guard.QuarantineAnnotation: ""} },
	}, func(edit func(*corev1.Node)) bool { return isHeartbeat(before, trimmed(edit)) }) {
		t.Error("A heartbeat wakes the reconciler, or a change does not")
	}
}

func TestADryRunExpiresAndStartsItsCountAgain(t *testing.T) {
	f := newFixture(t)
	f.configure(nil)
	f.reject("a", 3)
	f.clock = f.clock.Add(f.step("", "WouldQuarantine") - time.Second)
	f.reject("a", 3)
	f.clock = f.clock.Add(f.step("", ""))
	woken := false
	f.enqueue = func() { woken = true }
	if f.step("", "WouldLiftQuarantine"); !woken {
		t.Error("Nothing starts the reconcile that forgets the old rejections")
	}
	f.step("", "")
	f.reject("a", 3)
	if wait := f.step("", "WouldQuarantine"); wait != 4*time.Minute {
		t.Errorf("The relapse would last %v", wait)
	}
}

func TestARecordThatCannotBeRemovedIsNotHammered(t *testing.T) {
	f := newFixture(t)
	f.configure(nil)
	f.cache[0].Annotated, f.patchError = true, errors.New("no")
	if wait := f.step("patch", "WriteFailed"); wait != time.Minute {
		t.Errorf("It waits %v", wait)
	}
	f.mustCount(quarantine.StateOverdue, 0)
}

func (f *fixture) annotateNamespace(annotations map[string]string) {
	f.must(f.namespaces.GetStore().Update(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: app.Namespace, Annotations: annotations}}))
}

func TestThePodsOfADisabledNamespaceAreNoEvidence(t *testing.T) {
	f := newFixture(t)
	f.annotateNamespace(map[string]string{guard.AnnotationPrefix + "mode": "disabled"})
	f.reject("a", 5)
	if streaks := f.evidence.Streaks(f.clock); len(streaks) > 0 {
		t.Errorf("The evidence is %v", streaks)
	}
	f.annotateNamespace(map[string]string{guard.AnnotationPrefix + "mode": "dry-run"})
	f.quarantineA()
}
