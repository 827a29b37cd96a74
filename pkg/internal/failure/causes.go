package failure

import (
	"slices"
	"strings"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// The causes. Their names are public: condition reasons, metric labels and ConfigMap values.
const (
	EphemeralStorageExceeded guard.Cause = "EphemeralStorageExceeded"
	OutOfCPU                 guard.Cause = "OutOfCPU"
	OutOfMemory              guard.Cause = "OutOfMemory"
	OutOfEphemeralStorage    guard.Cause = "OutOfEphemeralStorage"
	OutOfPods                guard.Cause = "OutOfPods"
	OutOfResource            guard.Cause = "OutOfResource"
	NodePressureRejected     guard.Cause = "NodePressureRejected"
	NodeAdmissionFailed      guard.Cause = "NodeAdmissionFailed"
	PodSpecRejected          guard.Cause = "PodSpecRejected"
	NodePressureEvicted      guard.Cause = "NodePressureEvicted"
	PodFailed                guard.Cause = "PodFailed"
	Disrupted                guard.Cause = "Disrupted"
	OOMKilled                guard.Cause = "OOMKilled"
	CrashLoop                guard.Cause = "CrashLoop"
	ContainerCannotRun       guard.Cause = "ContainerCannotRun"
	ProbeFailed              guard.Cause = "ProbeFailed"
	HookFailed               guard.Cause = "HookFailed"
	InotifyExhausted         guard.Cause = "InotifyExhausted"
	ImagePullFailed          guard.Cause = "ImagePullFailed"
	ConfigMissing            guard.Cause = "ConfigMissing"
	Unschedulable            guard.Cause = "Unschedulable"
	NodesCordoned            guard.Cause = "NodesCordoned"
	PodCreationRefused       guard.Cause = "PodCreationRefused"
	VolumeUnavailable        guard.Cause = "VolumeUnavailable"
	SandboxFailed            guard.Cause = "SandboxFailed"
	NeverReady               guard.Cause = "NeverReady"
	ReadinessLost            guard.Cause = "ReadinessLost"
)

// row is what is known about a cause. Its blame and hint are for a failure that fits none of its variants.
type row struct {
	cause  guard.Cause
	kind   Kind
	blame  Blame
	effect Effect
	// vague is set where a pod's Events may name a more precise cause.
	vague bool
	// meaning explains the cause in docs/causes.md.
	meaning string
	// fact and hint are what a user reads. phrases.go lists their placeholders.
	fact, hint string
}

var table = []row{{
	cause: EphemeralStorageExceeded, kind: Permanent, blame: BlameWorkload, effect: Ends,
	meaning: "The kubelet evicted the pod for writing more than its own limit allows. Logs, the containers' writable layers and `emptyDir` volumes all count. Every replacement has the same limit. Stock Knative reports this as `ExitCode137`.",
	fact:    "{pods were} evicted for using more than {allowance}",
	hint:    "Raise {storage limit} and redeploy{defaults}",
}, {
	cause: OutOfCPU, kind: Permanent, blame: BlameNode, effect: Ends,
	meaning: "The scheduler chose a node, and its kubelet rejected the pod with `OutOfcpu`. The scheduler still sees room there, so it sends the replacement to the same node.",
	fact:    "{nodes} rejected {pods}{span} for lack of CPU{detail}",
	hint:    "The scheduler and the kubelet on {node} disagree about free CPU{node detail}. Look there for static pods or pods that are still stopping, or cordon the node",
}, {
	cause: OutOfMemory, kind: Permanent, blame: BlameNode, effect: Ends,
	meaning: "The kubelet rejected the pod with `OutOfmemory`: its memory request did not fit. The pod never ran; for a container that ran out of memory, see `OOMKilled`.",
	fact:    "{nodes} rejected {pods}{span} for lack of memory{detail}",
	hint:    "The scheduler and the kubelet on {node} disagree about free memory{node detail}. Look there for static pods or pods that are still stopping, or cordon the node",
}, {
	cause: OutOfEphemeralStorage, kind: Permanent, blame: BlameNode, effect: Ends,
	meaning: "The kubelet rejected the pod with `OutOfephemeral-storage`: its storage request did not fit.",
	fact:    "{nodes} rejected {pods}{span} for lack of ephemeral storage{detail}",
	hint:    "The scheduler and the kubelet on {node} disagree about free ephemeral storage{node detail}. Check the node's allocatable storage, or cordon it",
}, {
	cause: OutOfPods, kind: Permanent, blame: BlameNode, effect: Ends,
	meaning: "The kubelet rejected the pod with `OutOfpods`: it already runs as many pods as it may.",
	fact:    "{nodes} rejected {pods}{span} for lack of pod slots{detail}",
	hint:    "The kubelet on {node} is at its maxPods{node detail}, though the scheduler sees room. Look there for static pods or pods that are still stopping, or cordon the node",
}, {
	cause: OutOfResource, kind: Permanent, blame: BlameNode, effect: Ends,
	meaning: "The kubelet rejected the pod for lack of any other resource, as with `OutOfnvidia.com/gpu`.",
	fact:    "{nodes} rejected {pods}{span} for lack of a resource{detail}",
	hint:    "The kubelet on {node} has less of a resource than the scheduler thinks{node detail}. Check the device plugin that provides it, or cordon the node",
}, {
	cause: NodePressureRejected, kind: Permanent, blame: BlameNode, effect: Ends,
	meaning: "The kubelet turned the pod away because the node is short of disk, memory or process IDs. The pod says `Evicted`, though it never started.",
	fact:    "{nodes} rejected {pods}{span} while under pressure{detail}",
	hint:    "Relieve the pressure on {node}{node detail}, or cordon it. If pods keep landing there, look for a toleration of its pressure taint",
}, {
	cause: NodeAdmissionFailed, kind: Permanent, blame: BlameNode, effect: Ends,
	meaning: "The kubelet could not admit the pod, for a reason such as `UnexpectedAdmissionError`, `TopologyAffinityError`, `SMTAlignmentError`, `NodeAffinity`, `NodePorts`, `TaintToleration`, `VolumeAttachmentLimitExceeded`, or `NodeShutdown` for a pod that never started.",
	fact:    "{nodes} could not admit {pods}{span}{detail}",
	hint:    "Read the kubelet's log on {node} and check its device plugins, CPU and topology policies, labels and taints, or whether it is stuck in a shutdown. Cordon it meanwhile",
}, {
	cause: PodSpecRejected, kind: Permanent, blame: BlameWorkload, effect: Ends,
	meaning: "The pod asks for something that the kubelet does not allow: `SysctlForbidden`, `AppArmor`, `PodOSNotSupported`, or a feature that it lacks, as with `PodFeatureUnsupported`.",
	fact:    "{pods were} rejected for a setting that the kubelet does not allow{detail}",
	hint:    "Remove the sysctl, AppArmor profile, OS or feature that the kubelet refuses and redeploy, or select nodes that allow it",
}, {
	cause: NodePressureEvicted, kind: Transient, blame: BlameNode, effect: Ends,
	meaning: "The node ran short of a resource, and the kubelet evicted the pod to get some back. The pod broke no limit of its own.",
	fact:    "{nodes} ran short and evicted {pods}{detail}",
	hint:    "When a node runs short, a pod with no request goes first, however little it used. Set {request} and find what fills {node}{thresholds}",
}, {
	cause: PodFailed, kind: Permanent, blame: BlameUnknown, effect: Ends, vague: true,
	meaning: "The pod finished for any other reason, or for none. A Deployment's pod never ends by itself, so phase `Succeeded` is a failure too: an evicted pod whose containers exit with 0 can end so.",
	fact:    "{pods} ended unexpectedly{on nodes}{detail}",
	hint:    "Read the kubelet's log on {node}, and the pod's Events{with events}",
}, {
	cause: Disrupted, kind: Benign, blame: BlameNone, effect: Ends,
	meaning: "The pod was drained, preempted, lost with its node, stopped by a node's shutdown, refused by a kubelet that restarted after it had run, or ended after its deletion began, as in a scale-down.",
	fact:    "{pods were} stopped by the cluster{detail}",
	hint:    "Nothing needs fixing: drains, preemptions, node shutdowns and scale-downs end pods in normal operation",
}, {
	cause: OOMKilled, kind: Permanent, blame: BlameWorkload, effect: Restarts,
	meaning: "The kernel killed a container for its use of memory. The limit of Knative's `queue-proxy` and of any other [injected container](#injected-containers) is set apart.",
	fact:    "{containers} ran out of memory {times}{detail}",
	hint:    "Raise {memory limit} and redeploy, or lower containerConcurrency so that a pod serves fewer requests at once",
}, {
	cause: CrashLoop, kind: Permanent, blame: BlameUnknown, effect: Restarts, vague: true,
	meaning: "A container exited for any other reason, even with code 0, or an init container failed. The program may be broken, or something that it needs may be down.",
	fact:    "{containers} exited {times}{detail}",
	hint:    "The pod's status does not say why the program exited. {read output}",
}, {
	cause: ContainerCannotRun, kind: Permanent, blame: BlameUnknown, effect: Restarts, vague: true,
	meaning: "The runtime could not create or start a container (`StartError`, `ContainerCannotRun`, `RunContainerError`, `CreateContainerError`, `PreCreateHookError`, `PreStartHookError`), `runAsNonRoot` refused its user, or the kernel could not execute its command. It is only shown until the container has restarted.",
	fact:    "{containers} failed to start {times}{detail}",
	hint:    "Check the container's command, mounts and user. If they are right, check the runtime and drivers on {node}. Read the runtime's error{with events}",
}, {
	cause: ProbeFailed, kind: Permanent, blame: BlameUnknown, effect: Restarts,
	meaning: "The kubelet restarted a container that failed its liveness or startup probe. Only an Event tells this from a crash, so it shows as `CrashLoop` if the Event is lost.",
	fact:    "{containers} failed a probe and had to restart {times}{detail}",
	hint:    "A container that is starved of CPU or memory fails its probes: raise its requests (resources.requests) or the probe's timeoutSeconds. If it is killed while it still loads, give it a startupProbe or a longer initialDelaySeconds",
}, {
	cause: HookFailed, kind: Permanent, blame: BlameWorkload, effect: Restarts,
	meaning: "A container's `postStart` hook failed, and the kubelet killed the container. The status says so only for a moment, so it shows as `CrashLoop` if the Event is lost.",
	fact:    "{containers} failed a postStart hook {times}{detail}",
	hint:    "Correct or remove the container's lifecycle.postStart hook. It runs as soon as the container starts, so it must not count on the program being up; the kubelet's log on {node} has its output",
}, {
	cause: InotifyExhausted, kind: Permanent, blame: BlameNode, effect: Restarts,
	meaning: "The node has no inotify watches or instances left. Programs report this as \"no space left on device\" or \"too many open files\".",
	fact:    "{containers} failed {times}{on nodes} for lack of inotify watches or instances{detail}",
	hint:    "Raise the sysctl fs.inotify.max_user_watches (often 8192; try 1048576) or fs.inotify.max_user_instances on {nodes}. The disk is not full",
}, {
	cause: ImagePullFailed, kind: Transient, blame: BlameWorkload, effect: Blocks,
	meaning: "The kubelet cannot get an image, for a reason such as `ErrImagePull`, `ImagePullBackOff`, `InvalidImageName`, `ErrImageNeverPull` or `SignatureValidationFailed`. It keeps trying, so a registry's outage passes by itself.",
	fact:    "{pods} cannot pull an image{detail}",
	hint:    "Check {image}, the imagePullSecrets, and that the node can reach the registry. Read the registry's answer{with events}",
}, {
	cause: ConfigMissing, kind: Transient, blame: BlameWorkload, effect: Blocks,
	meaning: "The kubelet cannot build a container's configuration (`CreateContainerConfigError`), mostly because a Secret, a ConfigMap or one of their keys is missing.",
	fact:    "{pods} cannot start for lack of configuration{detail}",
	hint:    "Create the missing Secret, ConfigMap or key in the revision's namespace, and the pod starts by itself; or correct the reference and redeploy",
}, {
	cause: Unschedulable, kind: Transient, blame: BlameCluster, effect: Blocks,
	meaning: "No node fits the pod. The guard leaves it Pending, since that is what makes a cluster autoscaler add a node.",
	fact:    "{pods} cannot be scheduled{detail}",
	hint:    "Add nodes or wait for the cluster autoscaler, or lower the revision's requests and check its node selector, affinity and tolerations",
}, {
	cause: NodesCordoned, kind: Transient, blame: BlameCluster, effect: Blocks,
	meaning: "No node fits the pod, and some are cordoned: often by a drain that never finished. The message keeps the scheduler's whole tally, since the other nodes may be full.",
	fact:    "{pods} cannot be scheduled while nodes are cordoned{detail}",
	hint:    uncordon + listCordoned,
}, {
	cause: PodCreationRefused, kind: Transient, blame: BlameCluster, effect: Blocks,
	meaning: "The API server refuses to create the pods, and the Deployment says `ReplicaFailure=True`. `explain` also gives this cause to a Deployment whose ReplicaSet is refused.",
	fact:    "the API server refuses to create pods{detail}",
	hint:    "Raise the namespace's ResourceQuota, or change the revision to satisfy the LimitRange or admission policy that refuses its pods",
}, {
	cause: VolumeUnavailable, kind: Transient, blame: BlameUnknown, effect: Blocks,
	meaning: "The pod has no container yet, and its Events say that a volume cannot be attached or mounted.",
	fact:    "{pods} cannot mount a volume{detail}",
	hint:    "Check that no other node holds the volume, and that its CSI driver runs on {node}. Check its claim{with claims}",
}, {
	cause: SandboxFailed, kind: Transient, blame: BlameNode, effect: Blocks,
	meaning: "The pod's Events say that the node cannot give it a sandbox or a network, or that its sandbox keeps dying, which restarts its containers.",
	fact:    "{pods} cannot get a sandbox{on nodes}{detail}",
	hint:    "Check the container runtime and the network plugin (CNI) on {node}, and cordon the node if that lasts",
}, {
	cause: NeverReady, kind: Transient, blame: BlameWorkload, effect: Blocks,
	meaning: "The pod's containers have run for half of the revision's progress deadline, on top of what their startup probes and initial delays allow, and the pod has never been Ready. `explain` also gives this cause where the progress deadline has passed.",
	fact:    "{pods have} started but not turned Ready{detail}",
	hint:    "Check the port and path of the container's readinessProbe, and what it depends on. If it is still loading, give it a startupProbe or a longer serving.knative.dev/progress-deadline",
}, {
	cause: ReadinessLost, kind: Transient, blame: BlameUnknown, effect: Blocks,
	meaning: "The revision's pods have been Ready, and none has been for 30 seconds, though no container has exited and their nodes are Ready. The program may have hung, or something that its readiness probe checks may be down.",
	fact:    "{pods have} stopped being Ready without exiting{on nodes}",
	hint:    "If the program has hung, give it a livenessProbe, so that the kubelet restarts it. Otherwise check what its readinessProbe depends on, and read the probe's last error{with events}",
}}

// positionOf finds a cause's row, or returns -1.
func positionOf(c guard.Cause) int {
	return slices.IndexFunc(table, func(r row) bool { return r.cause == c })
}

// rowOf takes a cause that it does not know, as from a newer release's record, for PodFailed.
func rowOf(c guard.Cause) *row {
	if i := positionOf(c); i >= 0 {
		return &table[i]
	}
	return rowOf(PodFailed)
}

// Causes lists every cause, in the order of docs/causes.md.
func Causes() []guard.Cause {
	causes := make([]guard.Cause, len(table))
	for i := range table {
		causes[i] = table[i].cause
	}
	return causes
}

// ParseCause finds a cause by its name, in any letter case.
func ParseCause(s string) (guard.Cause, bool) {
	for i := range table {
		if strings.EqualFold(strings.TrimSpace(s), string(table[i].cause)) {
			return table[i].cause, true
		}
	}
	return "", false
}

// Known reports whether c is exactly the name of a cause.
func Known(c guard.Cause) bool { return positionOf(c) >= 0 }

// KindOf returns a cause's default kind.
func KindOf(c guard.Cause) Kind { return rowOf(c).kind }

// EffectOf returns a cause's usual effect. A single Failure of any cause may be Blocks.
func EffectOf(c guard.Cause) Effect { return rowOf(c).effect }

// EffectOfTally is EffectOf, but for the one variant that has its own.
func EffectOfTally(t guard.Tally) Effect {
	if t.Variant == sandboxChanged {
		return Restarts
	}
	return EffectOf(t.Cause)
}

// Rejection reports whether a cause is a node's refusal to admit a pod, which says nothing of the
// pods that it has admitted.
func Rejection(c guard.Cause) bool {
	return rowOf(c).blame == BlameNode && EffectOf(c) == Ends && c != NodePressureEvicted
}
