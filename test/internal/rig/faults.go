package rig

import (
	"cmp"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Fault is what a node does to one pod. It reports whether the pod then goes on to turn Ready.
type Fault func(*simulatedPod) bool

const (
	// crashAfter is how long a doomed container runs, and crashBackOff how long it then rests.
	// A real kubelet backs off from ten seconds to five minutes.
	crashAfter   = 300 * time.Millisecond
	crashBackOff = time.Second
	// probePeriod is the least that Kubernetes allows. A kill in the second in which a run began
	// could not be told from the one that ended the run before.
	probePeriod = time.Second
)

// Healthy is no fault, for use in a sequence.
func Healthy() Fault {
	return func(*simulatedPod) bool { return true }
}

// Reject refuses the pod at admission. The message gets the kubelet's prefix.
func Reject(reason, message string) Fault {
	return func(p *simulatedPod) bool {
		p.status = corev1.PodStatus{
			Phase: corev1.PodFailed, Reason: reason, Message: "Pod was rejected: " + message,
			// That is all that a pod which has run keeps of its status.
			StartTime: cmp.Or(p.status.StartTime, &metav1.Time{Time: time.Now()}),
		}
		p.write()
		p.event(corev1.EventTypeWarning, "", reason, message)
		return false
	}
}

// OutOfCPU rejects the pod, with its own request, on a node that has 10m of 2000m too little left.
func OutOfCPU() Fault {
	return func(p *simulatedPod) bool {
		var requested int64
		for _, c := range p.spec.Spec.Containers {
			requested += c.Resources.Requests.Cpu().MilliValue()
		}
		return Reject("OutOfcpu", fmt.Sprintf("Node didn't have enough resource: cpu, requested: %d, used: %d, capacity: 2000",
			requested, max(0, 2010-requested)))(p)
	}
}

// DiskPressure rejects the pod as a node with that condition does.
func DiskPressure() Fault {
	return Reject("Evicted", "The node had condition: [DiskPressure]. ")
}

// EvictOverLimit evicts the pod for going over its own ephemeral-storage limit.
func EvictOverLimit() Fault {
	return func(p *simulatedPod) bool {
		if !p.start() {
			return false
		}
		var limit resource.Quantity
		for _, c := range p.spec.Spec.Containers {
			limit.Add(*c.Resources.Limits.StorageEphemeral())
		}
		message := fmt.Sprintf("Pod ephemeral local storage usage exceeds the total limit of containers %s. ", &limit)
		p.setEnded("Evicted", message, exitOnSIGKILL)
		// The kubelet removes the containers before it reads how they ended.
		for i := range p.status.ContainerStatuses {
			c := &p.status.ContainerStatuses[i]
			setState(c, statusUnknown("The container could not be located when the pod was terminated"))
			c.LastTerminationState = statusUnknown("The container could not be located when the pod was deleted.  The container used to be Running")
			c.RestartCount++
		}
		p.event(corev1.EventTypeWarning, "", "Evicted", message)
		p.write()
		return false
	}
}

// EvictAfterServing is EvictOverLimit as a kubelet does it, which measures storage only now and
// then: the pod is Ready and serves for d first. One that is healed meanwhile stays.
func EvictAfterServing(d time.Duration) Fault {
	return ServeThen(d, func(p *simulatedPod) bool { return p.isHealed() || EvictOverLimit()(p) })
}

// EvictForPressure evicts a pod that used 32Ki and requested nothing from a node low on disk.
func EvictForPressure() Fault {
	return func(p *simulatedPod) bool {
		if !p.start() {
			return false
		}
		message := "The node was low on resource: ephemeral-storage. Threshold quantity: 15Gi, available: 15204352Ki. " +
			"Container " + p.userContainer().Name + " was using 32Ki, request is 0, has larger consumption of ephemeral-storage. "
		p.event(corev1.EventTypeWarning, "", "Evicted", message)
		return p.endByKubelet("Evicted", message, exitOnSIGKILL)
	}
}

func shutDown(p *simulatedPod) bool {
	return p.endByKubelet("Terminated", "Pod was terminated in response to imminent node shutdown.", exitOnSIGTERM)
}

func (p *simulatedPod) endByKubelet(reason, message string, exitCode int32) bool {
	p.setEnded(reason, message, exitCode)
	p.setCondition(corev1.DisruptionTarget, corev1.ConditionTrue, corev1.PodReasonTerminationByKubelet, message)
	p.write()
	return false
}

// Exit is how the user's container ends. Reason defaults to the one that suits Code.
type Exit struct {
	Code    int32
	Reason  string
	Message string
	// FailedProbe, "liveness" or "startup", makes the kubelet report that it killed the container.
	FailedProbe string
	// SandboxChanged makes it report that it stopped the container to make a new sandbox.
	SandboxChanged bool
}

// The exits that a kubelet or a kernel causes.
var (
	OOMKill       = Exit{Code: exitOnSIGKILL, Reason: "OOMKilled"}
	LivenessKill  = Exit{Code: exitOnSIGKILL, FailedProbe: "liveness"}
	SandboxChange = Exit{SandboxChanged: true}
)

// Crash ends the user's container so many times, or until healed, and then lets it come up.
func Crash(times int, exit Exit) Fault {
	return func(p *simulatedPod) bool {
		for i := 0; i < times && !p.isHealed(); i++ {
			if !p.start() {
				return false
			}
			c := p.userContainer()
			if (exit.FailedProbe != "" || exit.SandboxChanged) && !p.sleep(time.Until(c.State.Running.StartedAt.Add(probePeriod))) {
				return false
			}
			if exit.FailedProbe != "" {
				p.event(corev1.EventTypeNormal, c.Name, "Killing",
					fmt.Sprintf("Container %s failed %s probe, will be restarted", c.Name, exit.FailedProbe))
			}
			if exit.SandboxChanged {
				p.event(corev1.EventTypeNormal, c.Name, "Killing", "Stopping container "+c.Name)
				p.event(corev1.EventTypeNormal, "", "SandboxChanged", "Pod sandbox changed, it will be killed and re-created.")
			}
			setState(c, exited(c, exit))
			p.setReady(false)
			p.write()
			// The first restart has no back-off.
			if c.RestartCount > 0 {
				c.LastTerminationState = c.State
				setState(c, waiting("CrashLoopBackOff", fmt.Sprintf("back-off %v restarting failed container=%s pod=%s_%s(%s)",
					crashBackOff, c.Name, p.spec.Name, p.spec.Namespace, p.spec.UID)))
				p.write()
			}
			if !p.sleep(crashBackOff) {
				return false
			}
		}
		return true
	}
}

// CrashLoop ends the user's container again and again until healed.
func CrashLoop(exit Exit) Fault {
	return Crash(math.MaxInt, exit)
}

// ImagePullError fails the pull until healed.
func ImagePullError() Fault {
	return func(p *simulatedPod) bool {
		image := p.spec.Spec.Containers[0].Image
		cause := fmt.Sprintf("failed to pull and unpack image %q: failed to resolve reference %[1]q: %[1]s: not found", image)
		return p.wait("ErrImagePull", cause) && p.sleep(crashBackOff) &&
			Waiting("ImagePullBackOff", fmt.Sprintf("Back-off pulling image %q: ErrImagePull: %s", image, cause))(p)
	}
}

// MissingSecret keeps the user's container from being created until healed.
func MissingSecret(name string) Fault {
	return Waiting("CreateContainerConfigError", fmt.Sprintf("secret %q not found", name))
}

// Waiting keeps the user's container waiting until healed.
func Waiting(reason, message string) Fault {
	return func(p *simulatedPod) bool { return p.wait(reason, message) && p.awaitHealing() }
}

// Stuck keeps the pod in ContainerCreating until healed, with a Warning such as FailedMount.
func Stuck(eventReason, eventMessage string) Fault {
	return func(p *simulatedPod) bool {
		if !p.create() {
			return false
		}
		p.event(corev1.EventTypeWarning, "", eventReason, eventMessage)
		return p.awaitHealing()
	}
}

// SlowPull keeps the pod in ContainerCreating for a while.
func SlowPull(d time.Duration) Fault {
	return func(p *simulatedPod) bool {
		if !p.create() {
			return false
		}
		p.event(corev1.EventTypeNormal, p.userContainer().Name, "Pulling", fmt.Sprintf("Pulling image %q", p.userContainer().Image))
		return p.sleep(d)
	}
}

// SlowStart keeps the pod running but not Ready for a while.
func SlowStart(d time.Duration) Fault {
	return func(p *simulatedPod) bool { return p.start() && p.sleep(d) }
}

// Unadmitted keeps the pod bound, with no word from its node, until healed. Unlike a pod that
// runs, it is no survivor on a node that rejects others.
func Unadmitted() Fault {
	return (*simulatedPod).awaitHealing
}

// NeverReady keeps the pod running but not Ready until healed.
func NeverReady() Fault {
	return func(p *simulatedPod) bool {
		if !p.create() {
			return false
		}
		p.setRunning(false)
		p.write()
		return p.awaitHealing()
	}
}

// WrongPort is NeverReady with only Knative's sidecar unready, since that runs the readiness probe.
func WrongPort() Fault {
	return func(p *simulatedPod) bool {
		if !p.create() {
			return false
		}
		p.setRunning(false)
		p.userContainer().Ready = true
		p.write()
		return p.awaitHealing()
	}
}

// ServeThen lets the pod be Ready for a while before another fault.
func ServeThen(d time.Duration, fault Fault) Fault {
	return func(p *simulatedPod) bool { return p.comeUp() && p.sleep(d) && fault(p) }
}

// Every gives a fault to every nth pod, and none to the others. Each Every counts for itself.
func Every(n int, fault Fault) Fault {
	var pods atomic.Int64
	return func(p *simulatedPod) bool { return pods.Add(1)%int64(n) != 0 || fault(p) }
}

// Late keeps the pod Pending for a while before another fault. It slows a storm that a test must
// leave unguarded, which would otherwise take the processor from all the others.
func Late(d time.Duration, fault Fault) Fault {
	return func(p *simulatedPod) bool { return p.sleep(d) && fault(p) }
}

// Then plays a second fault on a pod that the first would have let come up.
func Then(first, second Fault) Fault {
	return func(p *simulatedPod) bool { return first(p) && second(p) }
}

// Timed plays a fault, and first sends the time to began unless that would block.
func Timed(began chan<- time.Time, fault Fault) Fault {
	return func(p *simulatedPod) bool {
		select {
		case began <- time.Now():
		default:
		}
		return fault(p)
	}
}

// Untouched leaves the pod's status as it is, for a pod that was planted with one.
func Untouched() Fault {
	return func(*simulatedPod) bool { return false }
}

// SetStatus writes any status, for a case that no other fault plays. edit gets the current one.
func SetStatus(edit func(*corev1.PodStatus)) Fault {
	return func(p *simulatedPod) bool {
		if !p.create() {
			return false
		}
		edit(&p.status)
		p.write()
		return !podFinished(&p.status) && p.awaitHealing()
	}
}

// start runs the user's container for a moment, not Ready, unless it runs already.
func (p *simulatedPod) start() bool {
	if !p.create() {
		return false
	}
	if p.userContainer().State.Running != nil {
		return true
	}
	p.setRunning(false)
	p.write()
	return p.sleep(crashAfter)
}

func (p *simulatedPod) wait(reason, message string) bool {
	if !p.create() {
		return false
	}
	setState(p.userContainer(), waiting(reason, message))
	p.setReady(false)
	p.write()
	return true
}
