package revision

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/system"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/webhook"
)

const peerInterval = 5 * time.Second

// peers looks at the guard's own pods. It is asked only while an earlier release's annotations remain.
type peers struct {
	dependencies

	mu       sync.Mutex
	older    bool
	lookedAt time.Time
}

// anyOlder reports whether a replica of a release with no webhook may still run, as it may after an error.
func (p *peers) anyOlder(ctx context.Context) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now := p.now(); now.Sub(p.lookedAt) >= peerInterval {
		pods, err := p.clients.Kube.CoreV1().Pods(system.Namespace()).List(ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=" + guard.Component})
		p.older, p.lookedAt = err != nil || slices.ContainsFunc(pods.Items, isOlderReplica), now
	}
	return p.older
}

func isOlderReplica(pod corev1.Pod) bool {
	servesWebhook := slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(port corev1.ContainerPort) bool { return port.ContainerPort == webhook.Port })
	})
	return !servesWebhook && pod.Status.Phase != corev1.PodFailed && pod.Status.Phase != corev1.PodSucceeded
}
