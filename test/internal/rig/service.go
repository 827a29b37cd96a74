package rig

import (
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	netv1alpha1 "knative.dev/networking/pkg/apis/networking/v1alpha1"
	"knative.dev/serving/pkg/activator"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
)

// Service is a Knative Service that may not exist yet, so that its faults can be scripted first.
type Service struct {
	Name      string
	s         *Scenario
	revisions int
}

// Service returns the handle for a name.
func (s *Scenario) Service(name string) *Service {
	if s.services[name] == nil {
		s.services[name] = &Service{Name: name, s: s}
	}
	return s.services[name]
}

func newService(name string) *servingv1.Service {
	service := &servingv1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}}
	// Knative looks up no tag under dev.local.
	service.Spec.Template.Spec.Containers = []corev1.Container{{Image: "dev.local/app"}}
	return service
}

// Deploy makes a new revision, on top of the options of those before it. It returns when the
// revision has a Deployment and a PodAutoscaler.
func (v *Service) Deploy(options ...Option) *Revision {
	v.s.t.Helper()
	rev := v.Submit(options...)
	v.s.Eventually(rev.Name+" has a Deployment and a PodAutoscaler", func() bool {
		return rev.PodAutoscaler().Name != "" && rev.Deployment().Name != ""
	})
	return rev
}

// Submit is Deploy without the wait, to start many services at once.
func (v *Service) Submit(options ...Option) *Revision {
	v.s.t.Helper()
	services := v.s.Serving.ServingV1().Services(v.s.Namespace)
	_, err := services.Get(v.s.ctx, v.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		service := newService(v.Name)
		for _, option := range options {
			option(service)
		}
		_, err := services.Create(v.s.ctx, service, metav1.CreateOptions{})
		v.s.Must(err)
		v.revisions = 1
		return v.Revision(1)
	}
	v.s.Must(err)
	v.revisions++
	v.Update(append([]Option{Annotation("example.com/deployment", strconv.Itoa(v.revisions))}, options...)...)
	return v.Revision(v.revisions)
}

// Update edits the Service in ways that make no revision, such as Traffic.
func (v *Service) Update(options ...Option) {
	v.s.t.Helper()
	services := v.s.Serving.ServingV1().Services(v.s.Namespace)
	v.s.Must(modify(v.s.ctx, v.Name, services.Get, services.Update, func(service *servingv1.Service) {
		for _, option := range options {
			option(service)
		}
	}))
}

// Revision returns the handle of the nth revision, from 1. It may not exist yet.
func (v *Service) Revision(n int) *Revision {
	return &Revision{Name: fmt.Sprintf("%s-%05d", v.Name, n), s: v.s, service: v.Name}
}

// Get reads the Service. A missing one is empty.
func (v *Service) Get() *servingv1.Service {
	v.s.t.Helper()
	return read(v.s, func() (*servingv1.Service, error) {
		return v.s.Serving.ServingV1().Services(v.s.Namespace).Get(v.s.ctx, v.Name, metav1.GetOptions{})
	})
}

// LiveTraffic gives the percentages that the ingress was told to use, by revision name. A
// revision with none is left out.
func (v *Service) LiveTraffic() map[string]int {
	v.s.t.Helper()
	ingress := read(v.s, func() (*netv1alpha1.Ingress, error) {
		return v.s.Networking.NetworkingV1alpha1().Ingresses(v.s.Namespace).Get(v.s.ctx, v.Name, metav1.GetOptions{})
	})
	percentages := map[string]int{}
	if len(ingress.Spec.Rules) > 0 {
		for _, split := range ingress.Spec.Rules[0].HTTP.Paths[0].Splits {
			if split.Percent > 0 {
				percentages[split.AppendHeaders[activator.RevisionHeaderName]] += split.Percent
			}
		}
	}
	return percentages
}

// WaitTraffic waits until the ingress sends a revision exactly this percentage.
func (v *Service) WaitTraffic(rev *Revision, percent int) {
	v.s.t.Helper()
	v.s.Eventually(fmt.Sprintf("%s has %d%% of the traffic", rev.Name, percent), func() bool {
		live := v.LiveTraffic()
		return len(live) > 0 && live[rev.Name] == percent
	})
}

func (v *Service) scope(node string) scope {
	return scope{namespace: v.s.Namespace, service: v.Name, node: node}
}

// Play is Scenario.Play for the pods of every revision of this service.
func (v *Service) Play(first Fault, then ...Fault) {
	v.s.play(v.scope(""), first, then)
}

// PlayOn is Play for one node.
func (v *Service) PlayOn(node *Node, first Fault, then ...Fault) {
	v.s.play(v.scope(node.Name), first, then)
}

// Heal ends the faults of the service and of its revisions.
func (v *Service) Heal() {
	v.s.kubelet.heal(v.scope(""))
}
