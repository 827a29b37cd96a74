package cluster

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/internal/health"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// Objects reads what belongs to the revisions of a selection. complete is false if their
// PodAutoscalers or Deployments could not be read.
func (c *Client) Objects(ctx context.Context, s Selection) (objects []hold.Objects, complete bool) {
	if len(s.Revisions) == 0 {
		return nil, true
	}
	options := metav1.ListOptions{LabelSelector: s.labels}
	autoscalers := map[types.NamespacedName]*autoscalingv1alpha1.PodAutoscaler{}
	errAutoscalers := each(ctx, c.Serving.AutoscalingV1alpha1().PodAutoscalers(s.Namespace).List, options, func(pa *autoscalingv1alpha1.PodAutoscaler) {
		pa.ManagedFields = nil
		autoscalers[types.NamespacedName{Namespace: pa.Namespace, Name: pa.Name}] = pa
	})
	c.without(errAutoscalers, "list PodAutoscalers "+In(s.Namespace), "the hold records are left out, with their counts and retry times")

	deployments := map[types.NamespacedName]*appsv1.Deployment{}
	errDeployments := each(ctx, c.Kube.AppsV1().Deployments(s.Namespace).List, options, func(d *appsv1.Deployment) {
		d.ManagedFields, d.Spec.Template.Spec = nil, corev1.PodSpec{}
		deployments[types.NamespacedName{Namespace: d.Namespace, Name: d.Name}] = d
	})
	c.without(errDeployments, "list Deployments "+In(s.Namespace), "the replicas wanted and any refusal to create pods are left out")

	var routes []*servingv1.Route
	errRoutes := each(ctx, c.Serving.ServingV1().Routes(s.Namespace).List, metav1.ListOptions{}, func(route *servingv1.Route) {
		route.ManagedFields = nil
		routes = append(routes, route)
	})
	c.without(errRoutes, "list Routes "+In(s.Namespace), "there is no telling where the traffic is")

	kin := newRelatives(slices.Concat(s.Revisions, s.siblings), routes)
	for _, rev := range s.Revisions {
		o := kin.of(rev)
		o.Health, _ = health.In(c.Dynamic, rev.Namespace).Get(ctx, rev.Name)
		o.Autoscaler = autoscalers[types.NamespacedName{Namespace: rev.Namespace, Name: rev.Name}]
		o.Deployment = deployments[types.NamespacedName{Namespace: rev.Namespace, Name: hold.DeploymentName(rev.Name)}]
		objects = append(objects, o.Owned())
	}
	return objects, errAutoscalers == nil && errDeployments == nil
}

// Survey reads all that a diagnosis rests on. It reads the Events of pods only in namespaces where
// a pod is curious about them.
func (c *Client) Survey(ctx context.Context, s Selection, curious func(*diagnosis.Pod) bool) []diagnosis.Subject {
	if len(s.Revisions) == 0 {
		return nil
	}
	// Pods come first: one that is pruned before the records are read is counted in them.
	pods := c.pods(ctx, s)
	objects, _ := c.Objects(ctx, s)

	wanted, namespaces := sets.New[types.UID](), sets.New[string]()
	subjects := make([]diagnosis.Subject, len(objects))
	for i, o := range objects {
		subjects[i] = diagnosis.Subject{Objects: o, Pods: pods[podOwner{o.Revision.Namespace, o.Revision.UID}]}
		for j := range subjects[i].Pods {
			if pod := &subjects[i].Pods[j]; curious(pod) {
				wanted.Insert(pod.UID)
				namespaces.Insert(pod.Namespace)
			}
		}
	}

	events := diagnosis.Events{}
	for _, namespace := range sets.List(namespaces) {
		err := c.eachEvent(ctx, namespace, fields.Set{"involvedObject.kind": "Pod"}, func(e *corev1.Event) {
			if wanted.Has(e.InvolvedObject.UID) {
				events.Add(e)
			}
		})
		if c.without(err, "list Events "+In(namespace), "some causes are less precise"); err != nil {
			break
		}
	}
	for i := range subjects {
		for j := range subjects[i].Pods {
			subjects[i].Pods[j].Refine(events)
		}
	}
	return subjects
}

// podOwner has the namespace, since anyone can put another's revision UID in a label.
type podOwner struct {
	namespace string
	revision  types.UID
}

func (c *Client) pods(ctx context.Context, s Selection) map[podOwner][]diagnosis.Pod {
	pods := map[podOwner][]diagnosis.Pod{}
	err := each(ctx, c.Kube.CoreV1().Pods(s.Namespace).List, metav1.ListOptions{LabelSelector: s.labels}, func(pod *corev1.Pod) {
		if ledger.Counts(pod) {
			owner := podOwner{pod.Namespace, types.UID(pod.Labels[serving.RevisionUID])}
			pods[owner] = append(pods[owner], diagnosis.Inspect(pod))
		}
	})
	c.without(err, "list pods "+In(s.Namespace), "only what the guard has recorded is shown")
	return pods
}

// GuardEvents reads the guard's Events on the revisions of a namespace.
func (c *Client) GuardEvents(ctx context.Context, namespace string) (events []corev1.Event) {
	err := c.eachEvent(ctx, namespace, fields.Set{"source": guard.Component}, func(e *corev1.Event) { events = append(events, *e) })
	c.without(err, "list Events "+In(namespace), "only the guard's latest steps are shown")
	return events
}

func (c *Client) eachEvent(ctx context.Context, namespace string, selector fields.Set, visit func(*corev1.Event)) error {
	return each(ctx, c.Kube.CoreV1().Events(namespace).List, metav1.ListOptions{FieldSelector: selector.String()}, visit)
}

// Nodes reads the status of each node, by name. It returns nil if they cannot be read.
func (c *Client) Nodes(ctx context.Context) map[string]diagnosis.NodeStatus {
	statuses := map[string]diagnosis.NodeStatus{}
	err := each(ctx, c.Kube.CoreV1().Nodes().List, metav1.ListOptions{}, func(node *corev1.Node) {
		statuses[node.Name] = diagnosis.StatusOf(node)
	})
	if c.without(err, "list Nodes", "their pressure conditions and cordons are left out"); err != nil {
		return nil
	}
	return statuses
}

// Cordoned names the cordoned nodes.
func (c *Client) Cordoned(ctx context.Context) (names []string) {
	for name, status := range c.Nodes(ctx) {
		if status.Cordoned {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
