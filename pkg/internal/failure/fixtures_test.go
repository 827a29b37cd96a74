package failure

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	app = "user-container"

	overLimit = "Pod ephemeral local storage usage exceeds the total limit of containers 2Mi. "
	noCPU     = "Pod was rejected: Node didn't have enough resource: cpu, requested: 1025, used: 1305, capacity: 2000"
	lowDisk   = "The node was low on resource: ephemeral-storage. Threshold quantity: 15Gi, available: 14Gi. " +
		"Container queue-proxy was using 8Ki, request is 0, has larger consumption of ephemeral-storage. " +
		"Container user-container was using 32Ki, request is 0, has larger consumption of ephemeral-storage. "
	shuttingDown = "Pod was terminated in response to imminent node shutdown."
)

// at is a time in seconds from the pod's creation.
func at(seconds int) time.Time {
	return time.Date(2026, 3, 2, 9, 0, 0, 0, time.UTC).Add(time.Duration(seconds) * time.Second)
}

func stamp(seconds int) metav1.Time { return metav1.NewTime(at(seconds)) }

type option func(*corev1.Pod)

// pod is a revision's pod that node-7 has just taken on.
func pod(options ...option) *corev1.Pod {
	p := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: "shop-00001-deployment-6d5f-abcde", UID: "uid-1", CreationTimestamp: stamp(0),
			Labels: map[string]string{"pod-template-hash": "6d5f"},
		},
		Spec: corev1.PodSpec{NodeName: "node-7", Containers: []corev1.Container{{
			Name: app, Image: "example.com/shop:v2",
			Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("128Mi")}},
		}, {Name: queueProxy}}},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, StartTime: new(metav1.Time)},
	}
	*p.Status.StartTime = stamp(1)
	for _, apply := range options {
		apply(p)
	}
	return p
}

func phase(phase corev1.PodPhase) option { return func(p *corev1.Pod) { p.Status.Phase = phase } }

func failed(reason, message string) option {
	return func(p *corev1.Pod) {
		p.Status.Phase, p.Status.Reason, p.Status.Message = corev1.PodFailed, reason, message
	}
}

func withCondition(kind corev1.PodConditionType, status corev1.ConditionStatus, reason, message string, since int) option {
	return func(p *corev1.Pod) {
		p.Status.Conditions = append(p.Status.Conditions, corev1.PodCondition{
			Type: kind, Status: status, Reason: reason, Message: message, LastTransitionTime: stamp(since),
		})
	}
}

func ready(since int) option {
	return withCondition(corev1.PodReady, corev1.ConditionTrue, "", "", since)
}

func unready(since int) option {
	return withCondition(corev1.PodReady, corev1.ConditionFalse, "", "", since)
}

func disrupted(reason, message string, since int) option {
	return withCondition(corev1.DisruptionTarget, corev1.ConditionTrue, reason, message, since)
}

func unplaced(reason, message string) option {
	return func(p *corev1.Pod) {
		p.Spec.NodeName, p.Status.Phase, p.Status.StartTime = "", corev1.PodPending, nil
		withCondition(corev1.PodScheduled, corev1.ConditionFalse, reason, message, 2)(p)
	}
}

func deleted(began int, grace int64) option {
	return func(p *corev1.Pod) {
		deadline := stamp(began + int(grace))
		p.DeletionTimestamp, p.DeletionGracePeriodSeconds = &deadline, &grace
	}
}

func written(subresource string, seconds int) option {
	return func(p *corev1.Pod) {
		when := stamp(seconds)
		p.ManagedFields = append(p.ManagedFields, metav1.ManagedFieldsEntry{Subresource: subresource, Time: &when})
	}
}

func writtenBy(manager string, seconds int) option {
	return func(p *corev1.Pod) {
		written("status", seconds)(p)
		p.ManagedFields[len(p.ManagedFields)-1].Manager = manager
	}
}

var none corev1.ContainerState

func running(since int) corev1.ContainerState {
	return corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: stamp(since)}}
}

func waiting(reason, message string) corev1.ContainerState {
	return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
}

func backOff() corev1.ContainerState { return waiting(reasonBackOff, "back-off 10s") }

// exited is a run of ten seconds.
func exited(reason string, code int32, finished int) corev1.ContainerState {
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		Reason: reason, ExitCode: code, StartedAt: stamp(finished - 10), FinishedAt: stamp(finished),
	}}
}

func saying(message string, state corev1.ContainerState) corev1.ContainerState {
	state.Terminated.Message = message
	return state
}

func startError(message string) corev1.ContainerState {
	state := saying(message, exited("StartError", 128, 20))
	state.Terminated.StartedAt = metav1.Unix(0, 0)
	return state
}

func lost() corev1.ContainerState {
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: reasonLost, ExitCode: 137}}
}

func container(name string, restarts int32, state, last corev1.ContainerState) option {
	return func(p *corev1.Pod) {
		p.Status.ContainerStatuses = append(p.Status.ContainerStatuses,
			corev1.ContainerStatus{Name: name, RestartCount: restarts, State: state, LastTerminationState: last})
	}
}

func initContainer(restarts int32, state, last corev1.ContainerState) option {
	return func(p *corev1.Pod) {
		p.Spec.InitContainers = []corev1.Container{{Name: "setup"}}
		p.Status.InitContainerStatuses = []corev1.ContainerStatus{
			{Name: "setup", RestartCount: restarts, State: state, LastTerminationState: last},
		}
	}
}

func sidecar(restarts int32, state, last corev1.ContainerState) option {
	return func(p *corev1.Pod) {
		initContainer(restarts, state, last)(p)
		always := corev1.ContainerRestartPolicyAlways
		p.Spec.InitContainers[0].RestartPolicy = &always
	}
}

func healthy() *corev1.Pod {
	return pod(ready(5), written("status", 5), initContainer(0, exited("Completed", 0, 2), none),
		container(queueProxy, 0, running(3), none), container(app, 0, running(3), none))
}

var (
	shop     = Pods{Namespace: "retail", Revision: "shop-00001"}
	shopGone = Pods{Namespace: "retail", Revision: "shop-00001", Gone: true}
)
