package rig

import (
	"context"
	"errors"
	"log"
	"net"
	"net/http/httputil"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	netv1alpha1 "knative.dev/networking/pkg/apis/networking/v1alpha1"
)

// startStandIns starts what the rig simulates, the nodes and the network, and its record of events.
func (r *Rig) startStandIns(ctx context.Context) error {
	r.kubelet = newKubelet(r.Kube, r.log)
	r.history = &history{revisions: map[string]*revisionHistory{}}
	r.webhook = &webhookService{rig: r, connections: map[net.Conn]bool{}, listeners: map[string]net.Listener{}}

	// A revision's Service leads to the activator, as it does before a scale to zero.
	toActivator := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.activatorAddress()})
	toActivator.Transport, toActivator.ErrorLog = requestClient.Transport, r.log

	return errors.Join(
		r.serve(gatewayIP+":80", toActivator),
		r.serve(":8012", r.kubelet.podHandler(servePodRequest)),
		r.serve(":9090", r.kubelet.podHandler(servePodStats)),
		r.startWatches(ctx),
	)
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
