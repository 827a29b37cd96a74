// Package watch gives the controller its informers. They keep only what the guard reads, and trim
// their first list a page at a time, so memory never holds all of a cluster's pods in full.
package watch

import (
	"context"
	"maps"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/cache"
	kubeclient "knative.dev/pkg/client/injection/kube/client"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection"
	"knative.dev/pkg/injection/clients/dynamicclient"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
	"knative.dev/serving/pkg/client/clientset/versioned"
	servingclient "knative.dev/serving/pkg/client/injection/client"
	servingfactory "knative.dev/serving/pkg/client/injection/informers/factory"

	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
)

// Informers are those that the guard needs beside the injected one of Revisions.
type Informers struct {
	// Pods holds values of type *Pod.
	Pods cache.SharedIndexInformer
	// Deployments is read with Find.
	Deployments cache.SharedIndexInformer
	HPAs        cache.SharedIndexInformer
	Autoscalers cache.SharedIndexInformer
	Routes      cache.SharedIndexInformer
	Namespaces  cache.SharedIndexInformer
	// Healths holds values of type *v1alpha1.RevisionHealth.
	Healths cache.SharedIndexInformer
	// Nodes holds values of type *Node.
	Nodes cache.SharedIndexInformer
}

type informersKey struct{}

func init() {
	injection.Default.RegisterInformerFactory(func(ctx context.Context) context.Context {
		kube, client := kubeclient.Get(ctx), servingclient.Get(ctx)
		// The factory keeps the first informer that it is given for a type, so this is the one that
		// the generated reconciler gets.
		servingfactory.Get(ctx).InformerFor(&servingv1.Revision{}, func(versioned.Interface, time.Duration) cache.SharedIndexInformer {
			informer := newInformer(ctx, client.ServingV1().Revisions(""), everything, &servingv1.Revision{}, trimRevision)
			// This fails only for an informer that has stopped.
			_ = informer.AddIndexers(RevisionIndexers)
			return informer
		})
		return context.WithValue(ctx, informersKey{}, &Informers{
			Pods:        newInformer(ctx, kube.CoreV1().Pods(""), ofRevisions, &corev1.Pod{}, trimPod),
			Deployments: newInformer(ctx, kube.AppsV1().Deployments(""), ofRevisions, &appsv1.Deployment{}, trimDeployment),
			HPAs:        newInformer(ctx, kube.AutoscalingV2().HorizontalPodAutoscalers(""), ofRevisions, &autoscalingv2.HorizontalPodAutoscaler{}, trimHPA),
			Autoscalers: newInformer(ctx, client.AutoscalingV1alpha1().PodAutoscalers(""), everything, &autoscalingv1alpha1.PodAutoscaler{}, trimAutoscaler),
			Routes:      newInformer(ctx, client.ServingV1().Routes(""), everything, &servingv1.Route{}, trimRoute),
			Namespaces:  newInformer(ctx, kube.CoreV1().Namespaces(), everything, &corev1.Namespace{}, trimNamespace),
			Nodes:       newInformer(ctx, kube.CoreV1().Nodes(), everyNode, &corev1.Node{}, trimNode),
			Healths:     newInformer(ctx, dynamicclient.Get(ctx).Resource(v1alpha1.Resource), everything, &unstructured.Unstructured{}, trimHealth),
		})
	})
	injection.Default.RegisterFilteredInformers(func(ctx context.Context) (context.Context, []controller.Informer) {
		all := Get(ctx)
		return ctx, []controller.Informer{all.Pods, all.Deployments, all.HPAs, all.Autoscalers, all.Routes, all.Namespaces, all.Nodes, all.Healths}
	})
}

// Get returns the informers that injection has set up.
func Get(ctx context.Context) *Informers { return ctx.Value(informersKey{}).(*Informers) }

// OnNamespaceSettings returns a handler that calls changed when a namespace's settings change, and
// for nothing else that happens to it. The first list is no change.
func OnNamespaceSettings(changed func(*corev1.Namespace)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(item any, inFirstList bool) {
			if namespace := item.(*corev1.Namespace); !inFirstList && len(namespace.Annotations)+len(namespace.Labels) > 0 {
				changed(namespace)
			}
		},
		UpdateFunc: func(oldItem, item any) {
			before, after := oldItem.(*corev1.Namespace), item.(*corev1.Namespace)
			if !maps.Equal(before.Annotations, after.Annotations) || !maps.Equal(before.Labels, after.Labels) {
				changed(after)
			}
		},
	}
}
