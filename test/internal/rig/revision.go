package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/apis"
	"knative.dev/pkg/kmeta"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
)

// Revision is a handle. Its reads are live, and give an empty object for a missing one.
type Revision struct {
	Name    string
	s       *Scenario
	service string
}

// Get reads the Revision.
func (r *Revision) Get() *servingv1.Revision {
	r.s.t.Helper()
	return read(r.s, func() (*servingv1.Revision, error) {
		return r.s.Serving.ServingV1().Revisions(r.s.Namespace).Get(r.s.ctx, r.Name, metav1.GetOptions{})
	})
}

// PodAutoscaler reads the revision's PodAutoscaler.
func (r *Revision) PodAutoscaler() *autoscalingv1alpha1.PodAutoscaler {
	r.s.t.Helper()
	return read(r.s, func() (*autoscalingv1alpha1.PodAutoscaler, error) {
		return r.s.Serving.AutoscalingV1alpha1().PodAutoscalers(r.s.Namespace).Get(r.s.ctx, r.Name, metav1.GetOptions{})
	})
}

// DeploymentName names the revision's Deployment.
func (r *Revision) DeploymentName() string {
	return kmeta.ChildName(r.Name, "-deployment")
}

// Deployment reads the revision's Deployment.
func (r *Revision) Deployment() *appsv1.Deployment {
	r.s.t.Helper()
	return read(r.s, func() (*appsv1.Deployment, error) {
		return r.s.Kube.AppsV1().Deployments(r.s.Namespace).Get(r.s.ctx, r.DeploymentName(), metav1.GetOptions{})
	})
}

// Replicas is the Deployment's spec.replicas, or -1 if there is no Deployment.
func (r *Revision) Replicas() int {
	r.s.t.Helper()
	if replicas := r.Deployment().Spec.Replicas; replicas != nil {
		return int(*replicas)
	}
	return -1
}

// Pods lists the revision's pods, dead ones included.
func (r *Revision) Pods() []corev1.Pod {
	r.s.t.Helper()
	return r.s.pods(metav1.ListOptions{LabelSelector: serving.RevisionLabelKey + "=" + r.Name})
}

// ReadyPods lists the pods that are Ready and not being deleted.
func (r *Revision) ReadyPods() []corev1.Pod {
	r.s.t.Helper()
	return slices.DeleteFunc(r.Pods(), func(pod corev1.Pod) bool { return !podReady(&pod.Status) || pod.DeletionTimestamp != nil })
}

// DeadPods lists the pods that have finished and are not being deleted.
func (r *Revision) DeadPods() []corev1.Pod {
	r.s.t.Helper()
	return slices.DeleteFunc(r.Pods(), func(pod corev1.Pod) bool { return !podFinished(&pod.Status) || pod.DeletionTimestamp != nil })
}

// GatedPods lists the pods that have a scheduling gate and are not being deleted.
func (r *Revision) GatedPods() []corev1.Pod {
	r.s.t.Helper()
	return slices.DeleteFunc(r.Pods(), func(pod corev1.Pod) bool { return !podGated(pod) || pod.DeletionTimestamp != nil })
}

// Events lists the Events about the Revision, Knative's included.
func (r *Revision) Events() []corev1.Event {
	r.s.t.Helper()
	return read(r.s, func() (*corev1.EventList, error) {
		return r.s.Kube.CoreV1().Events(r.s.Namespace).List(r.s.ctx,
			metav1.ListOptions{FieldSelector: "involvedObject.kind=Revision,involvedObject.name=" + r.Name})
	}).Items
}

// Condition reads one condition. A missing one is empty.
func (r *Revision) Condition(conditionType apis.ConditionType) apis.Condition {
	r.s.t.Helper()
	if condition := r.Get().Status.GetCondition(conditionType); condition != nil {
		return *condition
	}
	return apis.Condition{}
}

// Health reads the RevisionHealth, or returns nil if there is none.
func (r *Revision) Health() *v1alpha1.RevisionHealth {
	r.s.t.Helper()
	api := v1alpha1.Resource
	text, err := r.s.Kube.Discovery().RESTClient().Get().
		AbsPath("apis", api.Group, api.Version, "namespaces", r.s.Namespace, api.Resource, r.Name).DoRaw(context.Background())
	if apierrs.IsNotFound(err) {
		return nil
	}
	r.s.Must(err)
	var health v1alpha1.RevisionHealth
	r.s.Must(json.Unmarshal(text, &health))
	return &health
}

// Record reads the hold record, or returns nil if there is none.
func (r *Revision) Record() *guard.Record {
	r.s.t.Helper()
	if health := r.Health(); health != nil {
		return health.Status.Hold
	}
	return nil
}

// NotHeld is the State of a revision with no record.
const NotHeld guard.State = ""

// State is that of the Record, or NotHeld.
func (r *Revision) State() guard.State {
	r.s.t.Helper()
	if record := r.Record(); record != nil {
		return record.State
	}
	return NotHeld
}

// History gives the revision's past.
func (r *Revision) History() History {
	return r.s.history.of(r.s.Namespace, r.Name)
}

// PodsMade counts every pod that the revision ever had.
func (r *Revision) PodsMade() int {
	return r.History().PodsMade
}

// PodsBound counts those of PodsMade that reached a node.
func (r *Revision) PodsBound() int {
	return r.History().PodsBound
}

// WaitCondition waits for a condition and returns it. An empty reason matches any.
func (r *Revision) WaitCondition(conditionType apis.ConditionType, status corev1.ConditionStatus, reason string) apis.Condition {
	r.s.t.Helper()
	var condition apis.Condition
	r.s.Eventually(fmt.Sprintf("%s has %s=%s %s", r.Name, conditionType, status, reason), func() bool {
		condition = r.Condition(conditionType)
		return condition.Status == status && (reason == "" || condition.Reason == reason)
	})
	return condition
}

// WaitReady waits for Ready=True.
func (r *Revision) WaitReady() {
	r.s.t.Helper()
	r.WaitCondition(apis.ConditionReady, corev1.ConditionTrue, "")
}

// WaitState waits for a hold state, or NotHeld, and returns the record.
func (r *Revision) WaitState(state guard.State) *guard.Record {
	r.s.t.Helper()
	var record *guard.Record
	r.s.Eventually(fmt.Sprintf("the hold state of %s is %q", r.Name, state), func() bool {
		if record = r.Record(); record == nil {
			return state == NotHeld
		}
		return record.State == state
	})
	return record
}

// WaitReplicas waits until the Deployment wants so many pods.
func (r *Revision) WaitReplicas(replicas int) {
	r.s.t.Helper()
	r.s.Eventually(fmt.Sprintf("%s wants %d replicas", r.Name, replicas), func() bool { return r.Replicas() == replicas })
}

// WaitReadyPods waits for exactly so many ReadyPods, and returns them.
func (r *Revision) WaitReadyPods(count int) []corev1.Pod {
	r.s.t.Helper()
	var pods []corev1.Pod
	r.s.Eventually(fmt.Sprintf("%s has %d Ready pods", r.Name, count), func() bool {
		pods = r.ReadyPods()
		return len(pods) == count
	})
	return pods
}

// WaitActive waits until the revision has a Ready pod that its autoscaler means to keep. One that is
// Ready may yet be scaled to zero, whatever its min-scale, while Serving has not seen that a Route needs it.
func (r *Revision) WaitActive() {
	r.s.t.Helper()
	r.s.Eventually(r.Name+" is active", func() bool {
		pa := r.PodAutoscaler()
		keeps := pa.Spec.Reachability != autoscalingv1alpha1.ReachabilityUnreachable && pa.Status.IsActive()
		return keeps && r.Replicas() > 0 && len(r.ReadyPods()) > 0
	})
}

// WaitPodsMade waits until PodsMade is at least count.
func (r *Revision) WaitPodsMade(count int) {
	r.s.t.Helper()
	r.s.Eventually(fmt.Sprintf("%s has made %d pods", r.Name, count), func() bool { return r.PodsMade() >= count })
}

// WaitEvent waits for an Event about the Revision, and returns it.
func (r *Revision) WaitEvent(reason string) corev1.Event {
	r.s.t.Helper()
	var found []corev1.Event
	r.s.Eventually(fmt.Sprintf("%s has the Event %s", r.Name, reason), func() bool {
		found = slices.DeleteFunc(r.Events(), func(event corev1.Event) bool { return event.Reason != reason })
		return len(found) > 0
	})
	return found[len(found)-1]
}

// settleTime outlasts the writes that Knative has in flight at a take, which can undo its scale or its mark.
const settleTime = 3 * time.Second

// Settled reports whether the revision has for a while had no pod made or bound, and kept its replicas and readiness.
func (r *Revision) Settled() bool {
	return time.Since(r.s.history.lastChange(r.s.Namespace, r.Name)) > settleTime
}

// WaitSettled waits until Settled.
func (r *Revision) WaitSettled() {
	r.s.t.Helper()
	r.s.Eventually(r.Name+" has settled", r.Settled)
}

// WaitAtZero waits until the ReplicaSets have acted on zero replicas, and History has them.
func (r *Revision) WaitAtZero() {
	r.s.t.Helper()
	r.s.Eventually(r.Name+" has come to rest at zero replicas", r.atZero)
}

func (r *Revision) atZero() bool {
	r.s.t.Helper()
	if seen := r.History().Replicas; len(seen) == 0 || seen[len(seen)-1] != 0 {
		return false
	}
	sets := read(r.s, func() (*appsv1.ReplicaSetList, error) {
		return r.s.Kube.AppsV1().ReplicaSets(r.s.Namespace).List(r.s.ctx,
			metav1.ListOptions{LabelSelector: serving.RevisionLabelKey + "=" + r.Name})
	})
	return r.Replicas() == 0 && !slices.ContainsFunc(sets.Items, func(set appsv1.ReplicaSet) bool {
		return *set.Spec.Replicas > 0 || set.Status.Replicas > 0 || set.Status.ObservedGeneration < set.Generation
	})
}

// StaysAtZero waits until the revision has settled at zero replicas. It then fails the test if,
// during d, the replicas change or a pod is made.
func (r *Revision) StaysAtZero(d time.Duration) {
	r.s.t.Helper()
	r.s.Eventually(r.Name+" has settled at zero replicas", func() bool { return r.Settled() && r.atZero() })
	before := r.History()
	r.s.Stays(d, r.Name+" stays at zero replicas and makes no pod", func() bool {
		now := r.History()
		return now.PodsMade == before.PodsMade && slices.Equal(now.Replicas, before.Replicas)
	})
}

// Scale sets the Deployment's replicas, as kubectl scale does.
func (r *Revision) Scale(replicas int) {
	r.s.t.Helper()
	_, err := r.s.Kube.AppsV1().Deployments(r.s.Namespace).Patch(r.s.ctx, r.DeploymentName(), types.MergePatchType,
		fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas), metav1.PatchOptions{}, "scale")
	r.s.Must(err)
}

// Annotate sets an annotation of the Revision itself.
func (r *Revision) Annotate(key, value string) {
	r.s.t.Helper()
	revisions := r.s.Serving.ServingV1().Revisions(r.s.Namespace)
	r.s.Must(modify(r.s.ctx, r.Name, revisions.Get, revisions.Update, func(revision *servingv1.Revision) {
		metav1.SetMetaDataAnnotation(&revision.ObjectMeta, key, value)
	}))
}

// SetStatus overwrites the Revision's status.
func (r *Revision) SetStatus(status servingv1.RevisionStatus) {
	r.s.t.Helper()
	revisions := r.s.Serving.ServingV1().Revisions(r.s.Namespace)
	r.s.Must(modify(r.s.ctx, r.Name, revisions.Get, revisions.UpdateStatus, func(revision *servingv1.Revision) {
		revision.Status = status
	}))
}

// Release asks for a release, and waits until the guard has removed the annotation.
func (r *Revision) Release() {
	r.s.t.Helper()
	r.Annotate(guard.ReleaseAnnotation, guard.ReleaseNow)
	r.s.Eventually("the guard has released "+r.Name, func() bool { return r.Get().Annotations[guard.ReleaseAnnotation] == "" })
}

func (r *Revision) scope(node string) scope {
	return scope{namespace: r.s.Namespace, service: r.service, revision: r.Name, node: node}
}

// Play is Scenario.Play for this revision's pods.
func (r *Revision) Play(first Fault, then ...Fault) {
	r.s.play(r.scope(""), first, then)
}

// Strike hits these pods at once or, if none is given, all ReadyPods. It passes over gated
// pods, and does not wait for the effect.
func (r *Revision) Strike(fault Fault, pods ...corev1.Pod) {
	r.s.t.Helper()
	if len(pods) == 0 {
		pods = r.ReadyPods()
	}
	r.s.strike(r.scope(""), fault, pods)
}

// Heal ends the faults that were given to this revision, but not those of its service or a node.
func (r *Revision) Heal() {
	r.s.kubelet.heal(r.scope(""))
}
