package rig

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"sync"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// WebhookRoute says where the API server's calls of the guard's webhook go.
type WebhookRoute int

const (
	// ToReadyReplicas is what a Service does.
	ToReadyReplicas WebhookRoute = iota
	// Unreachable ends each connection at once.
	Unreachable
	// Hung accepts each connection and never answers, as behind a firewall that drops packets.
	Hung
	toFirstReplica
)

// ToReplica leads to replica 0 or 1, ready or not.
func ToReplica(replica int) WebhookRoute {
	return toFirstReplica + WebhookRoute(replica)
}

// webhookService plays kube-proxy for the Service of the guard's webhook, in whichever namespace it is.
type webhookService struct {
	rig *Rig

	mu          sync.Mutex
	route       WebhookRoute
	connections map[net.Conn]bool
	listeners   map[string]net.Listener
}

// follow listens at a Service's cluster IP for as long as it exists. Only the informer calls it.
func (w *webhookService) follow(ctx context.Context, service *corev1.Service, gone bool) error {
	if old := w.listeners[service.Namespace]; old != nil {
		_ = old.Close()
	}
	if gone {
		return nil
	}
	if err := runIP("route replace local " + service.Spec.ClusterIP + " dev lo"); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(service.Spec.ClusterIP, strconv.Itoa(int(service.Spec.Ports[0].Port))))
	if err != nil {
		return err
	}
	w.listeners[service.Namespace] = listener
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go w.forward(ctx, service, client)
		}
	}()
	return nil
}

func (w *webhookService) forward(ctx context.Context, service *corev1.Service, client net.Conn) {
	w.mu.Lock()
	route := w.route
	w.connections[client] = true
	w.mu.Unlock()
	defer func() {
		_ = client.Close()
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.connections, client)
	}()

	// However a copy ends, one side has gone.
	if route == Hung {
		_, _ = io.Copy(io.Discard, client)
	} else if server, err := w.dial(ctx, service, route); err == nil {
		go func() {
			_, _ = io.Copy(server, client)
			_ = server.Close()
		}()
		_, _ = io.Copy(client, server)
	}
}

func (w *webhookService) dial(ctx context.Context, service *corev1.Service, route WebhookRoute) (net.Conn, error) {
	for _, i := range rand.Perm(len(w.rig.guards)) {
		g := w.rig.guards[i]
		address := g.endpointOf(service)
		if address != "" && (route == ToReplica(i) || route == ToReadyReplicas && g.ready(ctx)) {
			if server, err := net.Dial("tcp", address); err == nil {
				return server, nil
			}
		}
	}
	return nil, errors.New("no endpoint")
}

// endpointOf is the address at which a Service reaches the replica's latest run, or "" if it does not.
func (g *replica) endpointOf(service *corev1.Service) string {
	pod := g.pod.Load()
	if pod == nil || pod.Namespace != service.Namespace || !labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(pod.Labels)) {
		return ""
	}
	for _, port := range pod.Spec.Containers[0].Ports {
		if port.Name == service.Spec.Ports[0].TargetPort.String() {
			return net.JoinHostPort(g.host.ip, strconv.Itoa(int(port.ContainerPort)))
		}
	}
	return ""
}

// ready is a readiness probe that does not wait for a frozen replica.
func (g *replica) ready(ctx context.Context) bool {
	if g.frozen.Load() {
		return false
	}
	status, _, _ := probe(ctx, g.readyURL)
	return status == http.StatusOK
}

func (w *webhookService) setRoute(route WebhookRoute) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.route = route
	for connection := range w.connections {
		_ = connection.Close()
	}
}

// RouteWebhook changes where the guard's webhook is reached until the test ends, and cuts the API
// server's open connections to it.
func (s *SerialScenario) RouteWebhook(route WebhookRoute) {
	s.webhook.setRoute(route)
}

// WebhookAnswers reports whether one call from the API server gets an answer from the guard's webhook.
func (s *Scenario) WebhookAnswers() bool {
	const name = guard.WebhookName + "-probe"
	lease, err := s.Kube.CoordinationV1().Leases(s.Namespace).Create(s.ctx, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{serving.RevisionUID: name}},
	}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err == nil && lease.Spec.HolderIdentity != nil
}

// WaitWebhook waits until WebhookAnswers. After an install, a replica must lead for that.
func (s *Scenario) WaitWebhook() {
	s.t.Helper()
	s.Eventually("the API server reaches the guard's webhook", s.WebhookAnswers)
}
