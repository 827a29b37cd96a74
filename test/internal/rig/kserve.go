package rig

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/ptr"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
)

var inferenceServices = schema.GroupVersionResource{Group: "serving.kserve.io", Version: "v1beta1", Resource: "inferenceservices"}

const inferenceServiceCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: inferenceservices.serving.kserve.io}
spec:
  group: serving.kserve.io
  scope: Namespaced
  names: {kind: InferenceService, plural: inferenceservices, singular: inferenceservice, shortNames: [isvc]}
  versions:
  - name: v1beta1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
`

// InferenceService is one with only a predictor. KServe does not run here: Reconcile is a stand-in for
// the steps of its controller that write the Service's annotations and traffic.
type InferenceService struct {
	Name      string
	Predictor *Service
	s         *Scenario
	client    dynamic.ResourceInterface
}

type inferenceService struct {
	Metadata struct {
		ResourceVersion string            `json:"resourceVersion"`
		Annotations     map[string]string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Predictor struct {
			CanaryTrafficPercent *int64 `json:"canaryTrafficPercent,omitempty"`
		} `json:"predictor"`
	} `json:"spec"`
	Status struct {
		// ObservedGeneration is the Service's, as in KServe.
		ObservedGeneration int64 `json:"observedGeneration"`
		Components         struct {
			Predictor rollouts `json:"predictor"`
		} `json:"components"`
	} `json:"status"`
}

type rollouts struct {
	Latest   string `json:"latestRolledoutRevision,omitempty"`
	Previous string `json:"previousRolledoutRevision,omitempty"`
}

// InferenceService creates one, with annotations in the form KEY=VALUE. Only one test at a time may
// use it, since it installs the CRD.
func (s *Scenario) InferenceService(name string, annotations ...string) *InferenceService {
	s.t.Helper()
	s.Apply(inferenceServiceCRD)
	s.Eventually("InferenceServices are served", func() bool {
		_, err := s.kubectl(s.ctx, nil, "get", "inferenceservice", "--namespace", s.Namespace)
		return err == nil
	})
	s.Apply(fmt.Sprintf("apiVersion: serving.kserve.io/v1beta1\nkind: InferenceService\nmetadata: {name: %s}\nspec: {predictor: {}}", name))
	s.Kubectl(append([]string{"annotate", "inferenceservice", name}, annotations...)...)
	client, err := dynamic.NewForConfig(s.RESTConfig)
	s.Must(err)
	return &InferenceService{Name: name, Predictor: s.Service(name + "-predictor"), s: s, client: client.Resource(inferenceServices).Namespace(s.Namespace)}
}

// ReconcileUntil lets the stand-in run until something holds. It does nothing at other times.
func (i *InferenceService) ReconcileUntil(what string, holds func() bool) {
	i.s.t.Helper()
	i.s.Eventually(what, func() bool {
		done := holds()
		i.reconcile()
		return done
	})
}

// WaitTraffic lets the stand-in run until a revision has all the traffic, and the stand-in has seen that.
func (i *InferenceService) WaitTraffic(rev *Revision) {
	i.s.t.Helper()
	i.ReconcileUntil(rev.Name+" has all the traffic", func() bool {
		service := i.Predictor.Get()
		return service.IsReady() && share(service.Status.Traffic, rev.Name) == 100 && i.Predictor.LiveTraffic()[rev.Name] == 100
	})
}

func (i *InferenceService) reconcile() {
	s, client := i.s, i.client
	s.t.Helper()
	object, err := client.Get(s.ctx, i.Name, metav1.GetOptions{})
	s.Must(err)
	text, err := object.MarshalJSON()
	s.Must(err)
	var isvc inferenceService
	s.Must(json.Unmarshal(text, &isvc))

	labels := map[string]string{"serving.kserve.io/inferenceservice": i.Name, "component": "predictor"}
	annotations := maps.Clone(isvc.Metadata.Annotations)
	delete(annotations, "kubectl.kubernetes.io/last-applied-configuration")
	done := &isvc.Status.Components.Predictor
	overwrite := func(service *servingv1.Service) {
		service.Labels, service.Spec.Template.Labels, service.Spec.Template.Annotations = labels, labels, annotations
		service.Spec.Traffic = done.traffic(isvc.Spec.Predictor.CanaryTrafficPercent)
	}
	if i.Predictor.Get().Name == "" {
		i.Predictor.Submit(overwrite)
	} else {
		i.Predictor.Update(overwrite)
	}

	status := i.Predictor.Get().Status
	done.note(status)
	isvc.Status.ObservedGeneration = status.ObservedGeneration
	text, err = json.Marshal(isvc)
	s.Must(err)
	if _, err = client.Patch(s.ctx, i.Name, types.MergePatchType, text, metav1.PatchOptions{}, "status"); !apierrors.IsConflict(err) {
		s.Must(err)
	}
}

// traffic gives what a canary does not get to the last revision that had it all, which may be the latest.
func (r *rollouts) traffic(canary *int64) []servingv1.TrafficTarget {
	if canary == nil || *canary == 100 || r.Latest == "" {
		return []servingv1.TrafficTarget{{LatestRevision: ptr.To(true), Percent: ptr.To[int64](100)}}
	}
	return []servingv1.TrafficTarget{
		{LatestRevision: ptr.To(true), Percent: canary},
		{LatestRevision: ptr.To(false), Percent: ptr.To(100 - *canary), RevisionName: r.Latest, Tag: "prev"},
	}
}

// note goes one rollout back once the status shows the traffic split over the newest revision alone.
func (r *rollouts) note(status servingv1.ServiceStatus) {
	ready := status.LatestReadyRevisionName
	i := slices.IndexFunc(status.Traffic, func(t servingv1.TrafficTarget) bool {
		return t.RevisionName == ready && ptr.Deref(t.LatestRevision, false)
	})
	if i < 0 {
		return
	}
	switch whole := ptr.Deref(status.Traffic[i].Percent, 0) == 100; {
	case whole && r.Latest != ready:
		r.Previous, r.Latest = r.Latest, ready
	case !whole && r.Latest == ready && ready == status.LatestCreatedRevisionName && share(status.Traffic, ready) == 100 && r.Previous != "":
		r.Latest = r.Previous
	}
}

func share(traffic []servingv1.TrafficTarget, revision string) (percent int64) {
	for _, target := range traffic {
		if target.RevisionName == revision {
			percent += ptr.Deref(target.Percent, 0)
		}
	}
	return percent
}
