package rig

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/ptr"
)

const (
	exitOnSIGKILL = 137
	exitOnSIGTERM = 143
)

func podFinished(status *corev1.PodStatus) bool {
	return status.Phase == corev1.PodFailed || status.Phase == corev1.PodSucceeded
}

func podReady(status *corev1.PodStatus) bool {
	return slices.ContainsFunc(status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func podGated(pod corev1.Pod) bool {
	return len(pod.Spec.SchedulingGates) > 0
}

// userContainer is the one that faults hit. Knative puts it first.
func (p *simulatedPod) userContainer() *corev1.ContainerStatus {
	return &p.status.ContainerStatuses[0]
}

func (p *simulatedPod) setCreating() {
	now := metav1.Now()
	p.status = corev1.PodStatus{Phase: corev1.PodPending, StartTime: &now, HostIP: gatewayIP}
	for _, c := range p.spec.Spec.InitContainers {
		p.status.InitContainerStatuses = append(p.status.InitContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, Ready: true,
			State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: now, FinishedAt: now}},
		})
	}
	for _, c := range p.spec.Spec.Containers {
		p.status.ContainerStatuses = append(p.status.ContainerStatuses, corev1.ContainerStatus{Name: c.Name, Image: c.Image})
	}
	for i := range p.status.ContainerStatuses {
		setState(&p.status.ContainerStatuses[i], waiting("ContainerCreating", ""))
	}
	p.setCondition(corev1.PodInitialized, corev1.ConditionTrue, "", "")
	p.setReady(false)
}

// setRunning starts every container that is not running. One that has run before is restarted.
func (p *simulatedPod) setRunning(ready bool) {
	p.status.Phase, p.status.PodIP = corev1.PodRunning, p.ip
	for i := range p.status.ContainerStatuses {
		c := &p.status.ContainerStatuses[i]
		if c.State.Running != nil {
			continue
		}
		if c.State.Terminated != nil {
			c.LastTerminationState = c.State
		}
		if c.LastTerminationState.Terminated != nil {
			c.RestartCount++
		}
		c.ContainerID = fmt.Sprintf("containerd://%s-%s-%d", p.spec.UID, c.Name, c.RestartCount)
		setState(c, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}})
	}
	p.setReady(ready)
}

// setEnded finishes the pod. Its user container exits with exitCode, and the sidecar cleanly.
func (p *simulatedPod) setEnded(reason, message string, exitCode int32) {
	if p.status.Phase == "" {
		p.setCreating()
	}
	p.status.Phase, p.status.Reason, p.status.Message = corev1.PodFailed, reason, message
	for i := range p.status.ContainerStatuses {
		switch c := &p.status.ContainerStatuses[i]; {
		case c.State.Running != nil && i == 0:
			setState(c, exited(c, Exit{Code: exitCode}))
		case c.State.Running != nil:
			setState(c, exited(c, Exit{}))
		case c.State.Waiting != nil:
			setState(c, statusUnknown("The container could not be located when the pod was terminated"))
		}
	}
	p.setCondition(corev1.PodReady, corev1.ConditionFalse, "PodFailed", "")
	p.setCondition(corev1.ContainersReady, corev1.ConditionFalse, "PodFailed", "")
}

// setReady covers all containers, since Knative's sidecar is ready only when the user's is.
func (p *simulatedPod) setReady(ready bool) {
	names := make([]string, 0, len(p.status.ContainerStatuses))
	for i := range p.status.ContainerStatuses {
		p.status.ContainerStatuses[i].Ready = ready
		names = append(names, p.status.ContainerStatuses[i].Name)
	}
	for _, conditionType := range []corev1.PodConditionType{corev1.PodReady, corev1.ContainersReady} {
		if ready {
			p.setCondition(conditionType, corev1.ConditionTrue, "", "")
		} else {
			p.setCondition(conditionType, corev1.ConditionFalse, "ContainersNotReady", fmt.Sprint("containers with unready status: ", names))
		}
	}
}

func (p *simulatedPod) setCondition(conditionType corev1.PodConditionType, status corev1.ConditionStatus, reason, message string) {
	next := corev1.PodCondition{Type: conditionType, Status: status, Reason: reason, Message: message, LastTransitionTime: metav1.Now()}
	for i, old := range p.status.Conditions {
		if old.Type == conditionType {
			if old.Status == status {
				next.LastTransitionTime = old.LastTransitionTime
			}
			p.status.Conditions[i] = next
			return
		}
	}
	p.status.Conditions = append(p.status.Conditions, next)
}

func setState(c *corev1.ContainerStatus, state corev1.ContainerState) {
	c.State, c.Ready, c.Started = state, false, ptr.Bool(state.Running != nil)
}

func waiting(reason, message string) corev1.ContainerState {
	return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
}

func exited(running *corev1.ContainerStatus, exit Exit) corev1.ContainerState {
	reason := exit.Reason
	switch {
	case reason != "":
	case exit.Code == 0:
		reason = "Completed"
	default:
		reason = "Error"
	}
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode:    exit.Code,
		Reason:      reason,
		Message:     exit.Message,
		ContainerID: running.ContainerID,
		StartedAt:   running.State.Running.StartedAt,
		FinishedAt:  metav1.Now(),
	}}
}

// statusUnknown has no times, as the kubelet's has none.
func statusUnknown(message string) corev1.ContainerState {
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: exitOnSIGKILL, Reason: "ContainerStatusUnknown", Message: message,
	}}
}

// loseContainers leaves no trace of how the containers ended, as a runtime that keeps its state in memory does.
func (p *simulatedPod) loseContainers() {
	p.serving.Store(false)
	for i := range p.status.ContainerStatuses {
		if c := &p.status.ContainerStatuses[i]; c.ContainerID != "" {
			c.RestartCount++
			c.LastTerminationState = corev1.ContainerState{}
			setState(c, waiting("ContainerCreating", ""))
		}
	}
}
