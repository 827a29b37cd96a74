package rig

import (
	"time"

	"k8s.io/utils/ptr"
)

const (
	// SidecarDrain is how long Knative's sidecar takes to stop on a real node, even if it never served.
	SidecarDrain = 30 * time.Second
	// drainDelay is how long a deleted pod goes on serving after it has left the Endpoints.
	drainDelay = 2 * time.Second
)

// SetDrain keeps each pod that is deleted from now on for d, or for its grace period if that is
// shorter, and the scheduler counts its resources meanwhile. A pod that has finished or has no
// container yet still goes at once.
func (s *Scenario) SetDrain(d time.Duration) {
	s.kubelet.mu.Lock()
	defer s.kubelet.mu.Unlock()
	s.kubelet.drains[s.Namespace] = d
}

// drain takes the time that a deleted pod's containers need to stop.
func (p *simulatedPod) drain() {
	stopped := time.Now().Add(p.leastDrain())
	if p.serving.Load() {
		poll(SidecarDrain, func() bool { return !p.kubelet.isEndpoint(p) })
		time.Sleep(drainDelay)
	}
	time.Sleep(time.Until(stopped))
}

func (p *simulatedPod) leastDrain() time.Duration {
	if len(p.status.ContainerStatuses) == 0 || podFinished(&p.status) {
		return 0
	}
	// Once the user's container is past this, the sidecar runs, whatever becomes of the other.
	if w := p.userContainer().State.Waiting; w != nil && w.Reason == "ContainerCreating" {
		return 0
	}
	p.kubelet.mu.Lock()
	defer p.kubelet.mu.Unlock()
	grace := time.Duration(ptr.Deref(p.spec.Spec.TerminationGracePeriodSeconds, 0)) * time.Second
	return min(p.kubelet.drains[p.spec.Namespace], grace)
}
