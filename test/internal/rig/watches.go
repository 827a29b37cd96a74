package rig

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	netv1alpha1 "knative.dev/networking/pkg/apis/networking/v1alpha1"
	netinformers "knative.dev/networking/pkg/client/informers/externalversions"
	servinginformers "knative.dev/serving/pkg/client/informers/externalversions"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// watches are the informers that feed the stand-ins.
type watches struct {
	stopped chan struct{}
	// shutDown waits for the handlers of one factory each.
	shutDown []func()
	synced   []cache.InformerSynced
}

// startWatches returns when the stand-ins have seen all that exists.
func (r *Rig) startWatches(ctx context.Context) error {
	kube := informers.NewSharedInformerFactory(r.Kube, 0)
	webhook := informers.NewSharedInformerFactoryWithOptions(r.Kube, 0, informers.WithTweakListOptions(func(options *metav1.ListOptions) {
		options.FieldSelector = "metadata.name=" + guard.WebhookName
	}))
	serving := servinginformers.NewSharedInformerFactory(r.Serving, 0)
	networking := netinformers.NewSharedInformerFactory(r.Networking, 0)
	pods, endpoints := kube.Core().V1().Pods().Informer(), kube.Core().V1().Endpoints()
	r.kubelet.useEndpoints(endpoints.Lister())

	w := &watches{
		stopped:  make(chan struct{}),
		shutDown: []func(){kube.Shutdown, webhook.Shutdown, serving.Shutdown, networking.Shutdown},
		synced:   []cache.InformerSynced{endpoints.Informer().HasSynced},
	}
	r.watches = w
	if err := errors.Join(
		observe(w, pods, r.kubelet.observePod),
		observe(w, pods, r.history.observePod),
		observe(w, kube.Apps().V1().Deployments().Informer(), r.history.observeDeployment),
		observe(w, serving.Serving().V1().Revisions().Informer(), r.history.observeRevision),
		observe(w, networking.Networking().V1alpha1().Ingresses().Informer(), func(ingress *netv1alpha1.Ingress, gone bool) {
			if !gone && !ingress.IsReady() {
				go r.markIngressReady(ctx, ingress.DeepCopy())
			}
		}),
		observe(w, webhook.Core().V1().Services().Informer(), func(service *corev1.Service, gone bool) {
			if err := r.webhook.follow(ctx, service, gone); err != nil {
				r.log.Printf("serve the webhook's Service: %v", err)
			}
		}),
	); err != nil {
		return err
	}
	kube.Start(w.stopped)
	webhook.Start(w.stopped)
	serving.Start(w.stopped)
	networking.Start(w.stopped)

	patient, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	if !cache.WaitForCacheSync(patient.Done(), w.synced...) {
		return errors.New("the caches of the stand-ins did not fill")
	}
	return nil
}

func (w *watches) stop() {
	close(w.stopped)
	for _, shutDown := range w.shutDown {
		shutDown()
	}
}

// observe calls handle with every version of every object, in order.
func observe[O any](w *watches, informer cache.SharedIndexInformer, handle func(object O, gone bool)) error {
	handler, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { handle(object.(O), false) },
		UpdateFunc: func(_, object any) { handle(object.(O), false) },
		DeleteFunc: func(object any) {
			if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = tombstone.Obj
			}
			handle(object.(O), true)
		},
	})
	if err == nil {
		w.synced = append(w.synced, handler.HasSynced)
	}
	return err
}
