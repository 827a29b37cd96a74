package revision

import (
	"cmp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"knative.dev/serving/pkg/apis/autoscaling"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

const (
	simulatedMaxScale = 8
	// roomy is more pods than a revision has, even in a roll.
	roomy = 100
)

// world is what a revision and its stock twin have in common.
type world struct {
	wanted int32
	// template changes with each roll of the Deployment.
	template   int
	nodeFaults map[string]guard.Cause
	// spares is nil, or tells by its number that a pod escapes its node's fault.
	spares func(pod int) bool
	// room is how many of the revision's pods fit on a node.
	room      map[string]int
	startTime time.Duration
	// These are when Knative's webhook and the guard's are up again.
	webhookBack, ownWebhookBack time.Time
}

// podFacts is what only the cluster knows of a pod.
type podFacts struct {
	template int
	spared   bool
	// nextStep is when it has started, or next restarts.
	nextStep time.Time
}

// runCluster gives each of Kubernetes' and Knative's controllers a turn, which some let pass.
func (s *simulation) runCluster() {
	s.runDeployment()
	for i := range s.alive {
		s.runScheduler(i)
		s.runKubelet(i)
	}
	s.buryPods()
	s.reportReadyReplicas()
	if s.oneIn(2) && !s.now.Before(s.webhookBack) {
		s.runServing()
	}
	if s.oneIn(2) || s.now.Sub(s.autoscaledAt) >= 2*time.Second {
		s.runAutoscaler()
	}
}

func (s *simulation) podsWhere(match func(*watch.Pod) bool) []*watch.Pod {
	return slices.DeleteFunc(slices.Clone(s.alive), func(pod *watch.Pod) bool { return !match(pod) })
}

func (s *simulation) readyPods() sets.Set[types.UID] {
	ready := sets.New[types.UID]()
	for _, pod := range s.alive {
		if pod.Ready {
			ready.Insert(pod.UID)
		}
	}
	return ready
}

// runDeployment rolls as Knative sets it to: a quarter more pods, and none unavailable.
func (s *simulation) runDeployment() {
	want := int(s.objects.Replicas())
	current := func(pod *watch.Pod) bool { return s.facts[pod.UID].template == s.template }
	old := func(pod *watch.Pod) bool { return !current(pod) }
	if s.rolledTo != s.template {
		s.rolledTo, s.oldReplicas = s.template, len(s.podsWhere(old))
	}
	ready := len(s.podsWhere(func(pod *watch.Pod) bool { return pod.Ready && current(pod) }))
	s.oldReplicas = max(0, min(s.oldReplicas, want-ready))
	s.runReplicaSet(old, -1, s.oldReplicas)
	s.runReplicaSet(current, s.template, min(want, want+(want+3)/4-s.oldReplicas))
}

func (s *simulation) runReplicaSet(owns func(*watch.Pod) bool, template, want int) {
	pods := s.podsWhere(owns)
	for range want - len(pods) {
		s.createPod(template)
	}
	// Those with no node go first, and then those that are not Ready.
	slices.SortStableFunc(pods, func(a, b *watch.Pod) int {
		return cmp.Or(b.ReadySince.Compare(a.ReadySince), cmp.Compare(len(b.Node), len(a.Node)))
	})
	for _, pod := range pods[min(want, len(pods)):] {
		s.removePod(pod)
	}
}

// createPod asks either replica, as the webhook's Service would.
func (s *simulation) createPod(template int) {
	pod := s.newPod()
	pod.Node, pod.Created, pod.Needs = "", s.stamp(), quarantine.NeedsOf(&corev1.Pod{})
	if !s.stock && !s.now.Before(s.ownWebhookBack) {
		if treatment := pick(s.random, s.reconciler, s.standby).advise(namespace, revisionName, id.UID); treatment.Gate {
			pod.Placement = &failure.Placement{Gated: true}
		} else if len(treatment.Avoid) > 0 {
			pod.Placement = &failure.Placement{Avoids: treatment.Avoid}
		}
	}
	s.note("%s is made: %+v", pod.Name, pod.Placement)
	s.alive, s.facts[pod.UID] = append(s.alive, pod), podFacts{template: template}
	s.send(podWatch, func(r *reconciler) { r.feed.OnAdd(pod, false) })
}

func (s *simulation) removePod(pod *watch.Pod) {
	same := func(other *watch.Pod) bool { return other == pod }
	s.alive, s.dead = slices.DeleteFunc(s.alive, same), slices.DeleteFunc(s.dead, same)
	s.send(podWatch, func(r *reconciler) { r.feed.OnDelete(pod) })
}

// stamp is the time as Kubernetes stores it.
func (s *simulation) stamp() time.Time { return s.now.Truncate(time.Second) }

func (s *simulation) podsOn(node string) int {
	return len(s.podsWhere(func(pod *watch.Pod) bool { return pod.Node == node }))
}

// runScheduler prefers the emptiest node, which is the one that rejects every pod.
func (s *simulation) runScheduler(i int) {
	pod := s.alive[i]
	if pod.Node != "" || pod.Gated() {
		return
	}
	fit := slices.DeleteFunc(slices.Clone(simulatedNodes), func(node string) bool {
		return s.podsOn(node) >= s.room[node] || pod.Placement != nil && slices.Contains(pod.Placement.Avoids, node)
	})
	switch {
	case len(fit) > 0:
		node := slices.MinFunc(fit, func(a, b string) int { return cmp.Compare(s.podsOn(a), s.podsOn(b)) })
		s.scheduled++
		s.facts[pod.UID] = podFacts{s.facts[pod.UID].template, s.spares != nil && s.spares(s.scheduled), s.now.Add(s.startTime)}
		s.updatePod(i, func(p *watch.Pod) { p.Node, p.Placement, p.Needs, p.Failures = node, nil, nil, nil })
	case !pod.Unschedulable():
		s.note("%s is unschedulable", pod.Name)
		s.updatePod(i, func(p *watch.Pod) {
			p.Failures = []failure.Failure{{Cause: failure.Unschedulable, Effect: failure.Blocks, At: s.stamp()}}
		})
	}
}

func (s *simulation) runKubelet(i int) {
	pod := s.alive[i]
	cause, facts := s.nodeFaults[pod.Node], s.facts[pod.UID]
	if facts.spared {
		cause = ""
	}
	switch {
	case pod.Node == "", pod.Ready, pod.Finished:
	case !pod.Admitted && failure.Rejection(cause):
		s.endPod(i, cause)
	case !pod.Admitted:
		s.updatePod(i, func(p *watch.Pod) { p.Admitted = true })
	case cause == failure.NeverReady, s.now.Before(facts.nextStep):
	case cause == "" || failure.Rejection(cause):
		s.note("%s is Ready on %s", pod.Name, pod.Node)
		s.updatePod(i, func(p *watch.Pod) { p.Ready, p.WasReady, p.ReadySince = true, true, s.stamp() })
	case cause == failure.CrashLoop:
		facts.nextStep = s.now.Add(s.startTime)
		s.facts[pod.UID] = facts
		s.updatePod(i, func(p *watch.Pod) {
			exits := int32(1)
			if len(p.Failures) > 0 {
				exits += p.Failures[0].Exit
			}
			p.FailsRevision = true
			p.Failures = []failure.Failure{{
				Cause: cause, Effect: failure.Restarts, At: s.stamp(), Node: p.Node, Container: "app", Exit: exits, RestartCount: exits - 1,
			}}
		})
	default:
		s.endPod(i, cause)
	}
}

func (s *simulation) updatePod(i int, change func(*watch.Pod)) {
	before, pod := s.alive[i], ptr.To(*s.alive[i])
	change(pod)
	s.alive[i] = pod
	s.send(podWatch, func(r *reconciler) {
		if r.feed.OnUpdate(before, pod); pod.Ready && r == s.reconciler {
			s.shownReady.Insert(pod.UID)
		}
	})
}

func (s *simulation) endPod(i int, cause guard.Cause) {
	s.note("%s ends on %s: %s", s.alive[i].Name, s.alive[i].Node, cause)
	s.updatePod(i, func(p *watch.Pod) {
		p.Finished, p.Admitted, p.Ready, p.WasReady, p.ReadySince = true, false, false, false, time.Time{}
		p.Failures = []failure.Failure{{Cause: cause, Effect: failure.Ends, At: s.stamp(), Node: p.Node}}
	})
}

func (s *simulation) buryPods() {
	s.alive = slices.DeleteFunc(s.alive, func(pod *watch.Pod) bool {
		if pod.Finished {
			s.dead = append(s.dead, pod)
		}
		return pod.Finished
	})
}

func (s *simulation) reportReadyReplicas() {
	ready := s.readyPods()
	if n := int32(ready.Len()); n != s.objects.Deployment.Status.ReadyReplicas {
		rewrite(s, s.objects.Deployment, func(d *appsv1.Deployment) { d.Status.ReadyReplicas = n })
		s.send(deploymentWatch, func(r *reconciler) {
			if r == s.reconciler {
				s.shownReady = s.shownReady.Union(ready)
			}
		})
	}
}

func (s *simulation) failed() bool {
	return s.objects.Revision.Status.GetCondition(servingv1.RevisionConditionContainerHealthy).IsFalse()
}

func (s *simulation) runServing() {
	rev, pa := s.objects.Revision, s.objects.Autoscaler
	switch available := s.objects.Deployment.Status.ReadyReplicas > 0; {
	case s.objects.Replicas() == 0:
	case available && !rev.Status.GetCondition(servingv1.RevisionConditionContainerHealthy).IsTrue():
		rewrite(s, rev, func(rev *servingv1.Revision) {
			rev.Status.MarkContainerHealthyTrue()
			rev.Status.MarkResourcesAvailableTrue()
		})
	case !available && !s.failed() && len(s.alive) > 0 && s.alive[0].FailsRevision:
		rewrite(s, rev, func(rev *servingv1.Revision) { rev.Status.MarkContainerHealthyFalse("ExitCode1", "") })
	}

	have, want := rev.Status.GetCondition(servingv1.RevisionConditionActive), pa.Status.GetCondition(autoscalingv1alpha1.PodAutoscalerConditionReady)
	if want != nil && (have.GetReason() != want.Reason || have.GetMessage() != want.Message) {
		rewrite(s, rev, func(rev *servingv1.Revision) { showActive(rev, pa) })
	}

	class, reachability := cmp.Or(rev.Annotations[autoscaling.ClassAnnotationKey], pa.Class()), autoscalingv1alpha1.ReachabilityReachable
	if s.failed() {
		reachability = autoscalingv1alpha1.ReachabilityUnreachable
	}
	if class != pa.Class() || reachability != pa.Spec.Reachability {
		rewrite(s, pa, func(pa *autoscalingv1alpha1.PodAutoscaler) {
			pa.Annotations[autoscaling.ClassAnnotationKey], pa.Spec.Reachability = class, reachability
		})
	}
}

func (s *simulation) runAutoscaler() {
	pa, hpa, replicas := s.objects.Autoscaler, s.objects.HPA, s.objects.Replicas()
	inCharge := pa.Class() == autoscaling.KPA || pa.Class() == autoscaling.HPA
	want := s.wanted
	s.autoscaledAt = s.now
	switch {
	// An HPA takes no notice of the class, and never leaves zero.
	case hpa != nil && replicas > 0:
		want = min(max(want, *hpa.Spec.MinReplicas), hpa.Spec.MaxReplicas)
	// Nor does an autoscaler that is waiting for a first pod.
	case hpa != nil, !inCharge, replicas == 0 && !pa.Status.IsScaleTargetInitialized():
		want = replicas
	case pa.Status.IsInactive() && s.failed():
		want = 0
	}
	if want != replicas {
		rewrite(s, s.objects.Deployment, func(d *appsv1.Deployment) { d.Spec.Replicas = &want })
		s.note("the autoscaler scales to %d", want)
	}
	atScale := s.objects.Deployment.Status.ReadyReplicas >= s.wanted
	if inCharge && atScale && !pa.Status.IsActive() && !s.now.Before(s.webhookBack) {
		rewrite(s, pa, func(pa *autoscalingv1alpha1.PodAutoscaler) {
			pa.Status.MarkScaleTargetInitialized()
			pa.Status.MarkActive()
		})
	}
}
