package rig

import (
	"context"
	"errors"
	"log"
	"net/http/httputil"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	netv1alpha1 "knative.dev/networking/pkg/apis/networking/v1alpha1"
	netinformers "knative.dev/networking/pkg/client/informers/externalversions"
	servinginformers "knative.dev/serving/pkg/client/informers/externalversions"
)

// startStandIns starts what the rig simulates, the nodes and the ingress, and its record of events.
func (r *Rig) startStandIns(ctx context.Context) error {
	kube := informers.NewSharedInformerFactory(r.Kube, 0)
	serving := servinginformers.NewSharedInformerFactory(r.Serving, 0)
	networking := netinformers.NewSharedInformerFactory(r.Networking, 0)
	pods := kube.Core().V1().Pods().Informer()
	r.kubelet = newKubelet(r.Kube, kube.Core().V1().Endpoints().Lister(), r.log)
	r.history = &history{revisions: map[string]*revisionHistory{}}

	// A revision's Service leads to the activator, as it does before a scale to zero.
	toActivator := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.activatorAddress()})
	toActivator.Transport, toActivator.ErrorLog = requestClient.Transport, r.log

	err := errors.Join(
		observe(pods, r.kubelet.observePod),
		observe(pods, r.history.observePod),
		observe(kube.Apps().V1().Deployments().Informer(), r.history.observeDeployment),
		observe(serving.Serving().V1().Revisions().Informer(), r.history.observeRevision),
		observe(networking.Networking().V1alpha1().Ingresses().Informer(), func(ingress *netv1alpha1.Ingress, gone bool) {
			if !gone && !ingress.IsReady() {
				go r.markIngressReady(ctx, ingress.DeepCopy())
			}
		}),
		r.serve(gatewayIP+":80", toActivator),
		r.serve(":8012", r.kubelet.podHandler(servePodRequest)),
		r.serve(":9090", r.kubelet.podHandler(servePodStats)),
	)
	kube.Start(ctx.Done())
	serving.Start(ctx.Done())
	networking.Start(ctx.Done())
	return err
}

// observe calls handle with every version of every object, in order.
func observe[O any](informer cache.SharedIndexInformer, handle func(object O, gone bool)) error {
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { handle(object.(O), false) },
		UpdateFunc: func(_, object any) { handle(object.(O), false) },
		DeleteFunc: func(object any) {
			if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = tombstone.Obj
			}
			handle(object.(O), true)
		},
	})
	return err
}

// markIngressReady is all that Serving needs from an ingress controller.
func (r *Rig) markIngressReady(ctx context.Context, ingress *netv1alpha1.Ingress) {
	balancer := []netv1alpha1.LoadBalancerIngressStatus{{DomainInternal: "ingress." + SystemNamespace + ".svc.cluster.local"}}
	ingress.Status.InitializeConditions()
	ingress.Status.MarkNetworkConfigured()
	ingress.Status.MarkLoadBalancerReady(balancer, balancer)
	ingress.Status.ObservedGeneration = ingress.Generation
	persist(r.log, "mark ingress "+ingress.Name, func() error {
		_, err := r.Networking.NetworkingV1alpha1().Ingresses(ingress.Namespace).UpdateStatus(ctx, ingress, metav1.UpdateOptions{})
		return err
	})
}

// persist repeats a stand-in's write through an outage, until it succeeds or its object has moved on.
func persist(log *log.Logger, what string, write func() error) {
	poll(3*Patience, func() bool {
		err := write()
		if err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
			return true
		}
		log.Printf("%s: %v", what, err)
		return apierrors.IsInvalid(err) || apierrors.IsForbidden(err)
	})
}
