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

	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// Objects reads what belongs to the revisions of a selection. complete is false if their
// PodAutoscalers or Deployments could not be read.
func (c *Client) Objects(ctx context.Context, s Selection) (objects []hold.Objects, complete bool) {
	if len(s.Revisions) == 0 {
		return nil, true
	}
	objects, complete, _ = c.objects(ctx, s)
	return objects, complete
}

// objects also reports whether the RevisionHealths could be read.
func (c *Client) objects(ctx context.Context, s Selection) (objects []hold.Objects, complete, healthsRead bool) {
	options := metav1.ListOptions{LabelSelector: s.labels}
	autoscalers := map[types.NamespacedName]*autoscalingv1alpha1.PodAutoscaler{}
	deployments := map[types.NamespacedName]*appsv1.Deployment{}
	routes := map[types.NamespacedName]*servingv1.Route{}
	var published healths
	var errAutoscalers, errDeployments, errRoutes error
	together(func() {
		published, healthsRead = c.healths(ctx, s)
	}, func() {
		errAutoscalers = each(ctx, c.Serving.AutoscalingV1alpha1().PodAutoscalers(s.Namespace).List, options, func(pa *autoscalingv1alpha1.PodAutoscaler) {
			autoscalers[nameOf(pa)], pa.ManagedFields = pa, nil
		})
	}, func() {
		errDeployments = each(ctx, c.Kube.AppsV1().Deployments(s.Namespace).List, options, func(d *appsv1.Deployment) {
			deployments[nameOf(d)], d.ManagedFields, d.Spec.Template.Spec = d, nil, corev1.PodSpec{}
		})
	}, func() {
		errRoutes = each(ctx, c.Serving.ServingV1().Routes(s.Namespace).List, metav1.ListOptions{}, func(route *servingv1.Route) {
			routes[nameOf(route)], route.ManagedFields = route, nil
		})
	})
	c.without(errAutoscalers, "list PodAutoscalers "+In(s.Namespace), "a held class goes unnoticed")
	c.without(errDeployments, "list Deployments "+In(s.Namespace), "the replicas wanted and any refusal to create pods are left out")
	c.without(errRoutes, "list Routes "+In(s.Namespace), "there is no telling where the traffic is")

	// The siblings and the Routes tell whether lifting a revision's failed mark would send it the traffic.
	families := map[types.NamespacedName][]*servingv1.Revision{}
	for _, rev := range slices.Concat(s.Revisions, s.siblings) {
		if key := beside(rev, rev.Labels[serving.ConfigurationLabelKey]); key.Name != "" {
			families[key] = append(families[key], rev)
		}
	}
	for _, rev := range s.Revisions {
		o := hold.Objects{
			Revision: rev, Health: published[nameOf(rev)], Autoscaler: autoscalers[nameOf(rev)], Deployment: deployments[beside(rev, hold.DeploymentName(rev.Name))],
			Siblings: others(families[beside(rev, rev.Labels[serving.ConfigurationLabelKey])], rev),
		}
		for _, name := range hold.RouteNames(rev) {
			if route := routes[beside(rev, name)]; route != nil {
				o.Routes = append(o.Routes, route)
			}
		}
		objects = append(objects, o.Owned())
	}
	return objects, errAutoscalers == nil && errDeployments == nil, healthsRead
}

// Survey reads all that belongs to the revisions of a selection, with their pods.
func (c *Client) Survey(ctx context.Context, s Selection) []diagnosis.Subject {
	return c.survey(ctx, s, true)
}

// survey reads the Events of pods only in namespaces where they may name a cause.
func (c *Client) survey(ctx context.Context, s Selection, withPods bool) []diagnosis.Subject {
	if len(s.Revisions) == 0 {
		return nil
	}
	// Pods come first: one that is pruned before the verdicts are read is counted in them.
	var pods map[podOwner][]diagnosis.Pod
	if withPods {
		pods = c.pods(ctx, s)
	}
	objects, _, read := c.objects(ctx, s)

	wanted, namespaces := sets.New[types.UID](), sets.New[string]()
	subjects := make([]diagnosis.Subject, len(objects))
	for i, o := range objects {
		subjects[i] = diagnosis.Subject{Objects: o, Pods: pods[podOwner{o.Revision.Namespace, o.Revision.UID}], Watched: read}
		for j := range subjects[i].Pods {
			if pod := &subjects[i].Pods[j]; pod.Vague() {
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

func (c *Client) eachEvent(ctx context.Context, namespace string, selector fields.Set, visit func(*corev1.Event)) error {
	return each(ctx, c.Kube.CoreV1().Events(namespace).List, metav1.ListOptions{FieldSelector: selector.String()}, visit)
}

func nameOf(o metav1.Object) types.NamespacedName { return beside(o, o.GetName()) }

// beside names an object in another's namespace.
func beside(o metav1.Object, name string) types.NamespacedName {
	return types.NamespacedName{Namespace: o.GetNamespace(), Name: name}
}

func others(family []*servingv1.Revision, rev *servingv1.Revision) []*servingv1.Revision {
	return slices.DeleteFunc(slices.Clone(family), func(other *servingv1.Revision) bool { return other.Name == rev.Name })
}
