// Package watch gives the controller its informers. They keep only what the guard reads, and trim
// their first list a page at a time, so memory never holds all of a cluster's pods in full.
package watch

import (
	"context"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	kubeclient "knative.dev/pkg/client/injection/kube/client"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection"
	"knative.dev/pkg/injection/clients/dynamicclient"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	"knative.dev/serving/pkg/apis/serving"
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
		client := servingclient.Get(ctx)
		// The factory keeps the first informer that it is given for a type, so this is the one that
		// the generated reconciler gets.
		servingfactory.Get(ctx).InformerFor(&servingv1.Revision{}, func(versioned.Interface, time.Duration) cache.SharedIndexInformer {
			informer := newInformer(ctx, client.ServingV1().Revisions(""), "", &servingv1.Revision{}, trimRevision)
			// This fails only for an informer that has stopped.
			_ = informer.AddIndexers(RevisionIndexers)
			return informer
		})
		return context.WithValue(ctx, informersKey{}, newInformers(ctx, kubeclient.Get(ctx), client, dynamicclient.Get(ctx)))
	})
	injection.Default.RegisterFilteredInformers(func(ctx context.Context) (context.Context, []controller.Informer) {
		all := Get(ctx)
		return ctx, []controller.Informer{all.Pods, all.Deployments, all.HPAs, all.Autoscalers, all.Routes, all.Namespaces, all.Nodes, all.Healths}
	})
}

func newInformers(ctx context.Context, kube kubernetes.Interface, client versioned.Interface, untyped dynamic.Interface) *Informers {
	const ofRevisions = serving.RevisionUID
	return &Informers{
		Pods:        newInformer(ctx, kube.CoreV1().Pods(""), ofRevisions, &corev1.Pod{}, trimPod),
		Deployments: newInformer(ctx, kube.AppsV1().Deployments(""), ofRevisions, &appsv1.Deployment{}, trimDeployment),
		HPAs:        newInformer(ctx, kube.AutoscalingV2().HorizontalPodAutoscalers(""), ofRevisions, &autoscalingv2.HorizontalPodAutoscaler{}, trimHPA),
		Autoscalers: newInformer(ctx, client.AutoscalingV1alpha1().PodAutoscalers(""), "", &autoscalingv1alpha1.PodAutoscaler{}, trimAutoscaler),
		Routes:      newInformer(ctx, client.ServingV1().Routes(""), "", &servingv1.Route{}, trimRoute),
		Namespaces:  newInformer(ctx, kube.CoreV1().Namespaces(), "", &corev1.Namespace{}, trimNamespace),
		Nodes:       newInformer(ctx, nodeClient{kube.CoreV1().Nodes()}, "", &corev1.Node{}, trimNode),
		Healths:     newInformer(ctx, untyped.Resource(v1alpha1.Resource), "", &unstructured.Unstructured{}, trimHealth),
	}
}

// Get returns the informers that injection has set up.
func Get(ctx context.Context) *Informers {
	informers, ok := ctx.Value(informersKey{}).(*Informers)
	if !ok {
		panic("the context has no informers: it must come from injection")
	}
	return informers
}

// Find returns an object from an informer's cache, or nil.
func Find[T runtime.Object](informer cache.SharedIndexInformer, namespace, name string) T {
	// An in-memory store never fails.
	item, _, _ := informer.GetStore().GetByKey(namespace + "/" + name)
	if d, ok := item.(*deployment); ok {
		item = d.expand()
	}
	object, _ := item.(T)
	return object
}
