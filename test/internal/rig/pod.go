package rig

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/utils/ptr"
)

const (
	// admissionDelay passes between a pod's binding and its first status, a rejection included.
	// It stands for the kubelet's admission and its read of the pod before each status write.
	admissionDelay = 20 * time.Millisecond
	// startDelay is the time that a sandbox and its containers take to start.
	startDelay = 300 * time.Millisecond
)

// simulatedPod is one pod on a simulated node. Only its own goroutine touches the status.
type simulatedPod struct {
	kubelet *kubelet
	spec    *corev1.Pod
	ip      string

	status, written corev1.PodStatus
	// healed and interrupted belong to the fault that is playing.
	healed, interrupted <-chan struct{}

	deleted       <-chan struct{}
	beginDeletion func()
	gone          atomic.Bool

	serving  atomic.Bool
	inFlight atomic.Int32
	requests atomic.Int32

	mu      sync.Mutex
	pending []cue
	wake    chan struct{}
}

func newSimulatedPod(k *kubelet, pod *corev1.Pod, ip string) *simulatedPod {
	deleted := make(chan struct{})
	return &simulatedPod{
		kubelet:       k,
		spec:          pod,
		ip:            ip,
		deleted:       deleted,
		beginDeletion: sync.OnceFunc(func() { close(deleted) }),
		wake:          make(chan struct{}),
	}
}

// live plays faults, and in between keeps the pod Ready, until the pod is deleted.
func (p *simulatedPod) live(first cue) {
	time.Sleep(admissionDelay)
	for next, ok := first, true; ok; next, ok = p.awaitCue() {
		if podFinished(&p.status) {
			continue
		}
		p.mu.Lock()
		p.healed, p.interrupted = next.healed, p.wake
		p.mu.Unlock()
		if next.fault(p) {
			p.comeUp()
		}
	}
	p.terminate()
}

func (p *simulatedPod) interrupt(next cue) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pending = append(p.pending, next)
	if len(p.pending) == 1 {
		close(p.wake)
	}
}

func (p *simulatedPod) awaitCue() (cue, bool) {
	select {
	case <-p.deleted:
		return cue{}, false
	case <-p.wake:
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	next := p.pending[0]
	if p.pending = p.pending[1:]; len(p.pending) == 0 {
		p.wake = make(chan struct{})
	}
	return next, true
}

// sleep reports false if the pod was deleted or struck by another fault first.
func (p *simulatedPod) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-p.deleted:
	case <-p.interrupted:
	}
	return false
}

// awaitHealing is a sleep for as long as the fault lasts.
func (p *simulatedPod) awaitHealing() bool {
	select {
	case <-p.healed:
		return true
	case <-p.deleted:
	case <-p.interrupted:
	}
	return false
}

func (p *simulatedPod) isHealed() bool {
	select {
	case <-p.healed:
		return true
	default:
		return false
	}
}

// create reports a pod that is new to the node as being created, and waits for its sandbox.
func (p *simulatedPod) create() bool {
	if p.status.Phase != "" {
		return true
	}
	p.setCreating()
	p.write()
	return p.sleep(startDelay)
}

func (p *simulatedPod) comeUp() bool {
	if !p.create() {
		return false
	}
	p.setRunning(true)
	p.write()
	return true
}

// terminate ends a deleted pod as a kubelet does: a last status, then the final deletion.
func (p *simulatedPod) terminate() {
	p.drain()
	if !podFinished(&p.status) {
		p.setEnded("", "", exitOnSIGTERM)
		p.write()
	}
	if p.gone.Load() {
		return
	}
	options := metav1.DeleteOptions{GracePeriodSeconds: ptr.To[int64](0), Preconditions: metav1.NewUIDPreconditions(string(p.spec.UID))}
	persist(p.kubelet.log, "delete pod "+p.spec.Name, func() error {
		return p.kubelet.client.CoreV1().Pods(p.spec.Namespace).Delete(context.Background(), p.spec.Name, options)
	})
}

// write patches the status, which leaves the conditions of the scheduler and the eviction API alone.
func (p *simulatedPod) write() {
	p.serving.Store(podReady(&p.status))
	before, beforeErr := json.Marshal(corev1.Pod{Status: p.written})
	after, afterErr := json.Marshal(corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: p.spec.UID}, Status: p.status})
	patch, err := strategicpatch.CreateTwoWayMergePatch(before, after, corev1.Pod{})
	if err := errors.Join(beforeErr, afterErr, err); err != nil {
		panic(err)
	}
	persist(p.kubelet.log, "write the status of pod "+p.spec.Name, func() error {
		_, err := p.kubelet.client.CoreV1().Pods(p.spec.Namespace).Patch(context.Background(), p.spec.Name,
			types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
		return err
	})
	p.written = *p.status.DeepCopy()
}

// event reports a kubelet's Event about the pod or, unless container is empty, one container.
func (p *simulatedPod) event(eventType, container, reason, message string) {
	now := metav1.Now()
	event := &corev1.Event{
		ObjectMeta:          metav1.ObjectMeta{GenerateName: p.spec.Name + "."},
		InvolvedObject:      corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: p.spec.Namespace, Name: p.spec.Name, UID: p.spec.UID},
		Type:                eventType,
		Reason:              reason,
		Message:             message,
		Source:              corev1.EventSource{Component: "kubelet", Host: p.spec.Spec.NodeName},
		ReportingController: "kubelet",
		ReportingInstance:   p.spec.Spec.NodeName,
		FirstTimestamp:      now,
		LastTimestamp:       now,
		Count:               1,
	}
	if container != "" {
		event.InvolvedObject.FieldPath = "spec.containers{" + container + "}"
	}
	persist(p.kubelet.log, "report an Event of pod "+p.spec.Name, func() error {
		_, err := p.kubelet.client.CoreV1().Events(p.spec.Namespace).Create(context.Background(), event, metav1.CreateOptions{})
		return err
	})
}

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
