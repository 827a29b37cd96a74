package failure

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

func TestFinishedPodGivesOneCause(t *testing.T) {
	const byKubelet = corev1.PodReasonTerminationByKubelet
	ran := container(app, 0, exited("Error", 143, 60), none)
	tests := []struct {
		name   string
		pod    *corev1.Pod
		cause  guard.Cause
		detail string
	}{
		{"over the pod's limit, with lost containers", pod(failed("Evicted", overLimit), container(app, 1, lost(), lost())), EphemeralStorageExceeded, "limit 2Mi"},
		{"over a container's limit", pod(failed("Evicted", `Container user-container exceeded its local ephemeral storage limit "1.5G". `)), EphemeralStorageExceeded, "container user-container, limit 1.5G"},
		{"over a volume's limit", pod(failed("Evicted", `Usage of EmptyDir volume "cache" exceeds the limit "64Mi". `)), EphemeralStorageExceeded, "emptyDir volume cache, limit 64Mi"},
		{"over a limit, told only in the condition", pod(phase(corev1.PodSucceeded), disrupted(byKubelet, overLimit, 60)), EphemeralStorageExceeded, "limit 2Mi"},
		{"a dump with no phase", pod(failed("Evicted", overLimit), phase("")), EphemeralStorageExceeded, "limit 2Mi"},

		{"no CPU", pod(failed("OutOfcpu", noCPU)), OutOfCPU, "requested 1025m, used 1305m of 2000m"},
		{"no CPU, in the old wording", pod(failed("OutOfCPU", "Pod Node didn't have enough resource: cpu, requested: 5, used: 998, capacity: 1000")), OutOfCPU, "requested 5m, used 998m of 1000m"},
		{"no CPU, with no message", pod(failed("OutOfcpu", "")), OutOfCPU, ""},
		{"no memory", pod(failed("OutOfmemory", "resource: memory, requested: 268435456, used: 4000000000, capacity: 4102029312")), OutOfMemory, "requested 256Mi, used 3815Mi of 3912Mi"},
		{"no storage", pod(failed("OutOfephemeral-storage", "requested: 2048, used: 0, capacity: 99999999999999999999")), OutOfEphemeralStorage, "requested 2Ki, used 0 of 99999999999999999999"},
		{"no pod slots", pod(failed("OutOfpods", "requested: 1, used: 110, capacity: 110")), OutOfPods, "requested 1, used 110 of 110"},
		{"no GPU", pod(failed("OutOfnvidia.com/gpu", "requested: 1, used: 0, capacity: 0")), OutOfResource, "nvidia.com/gpu, requested 1, used 0 of 0"},
		{"a resource whose name begins like another's", pod(failed("OutOfcpu.example.com/pinned", "")), OutOfResource, "cpu.example.com/pinned"},

		{"turned away under pressure", pod(failed("Evicted", "Pod was rejected: The node had condition: [DiskPressure MemoryPressure]. ")), NodePressureRejected, "DiskPressure, MemoryPressure"},
		{"turned away by an old node", pod(failed("Evicted", "Pod The node was low on resource: [DiskPressure]. ")), NodePressureRejected, "DiskPressure"},
		{"evicted from a full disk", pod(failed("Evicted", lowDisk), ran), NodePressureEvicted, "low on ephemeral-storage, container user-container used 32Ki and requested 0"},
		{"evicted by an old node", pod(failed("Evicted", "The node was low on resource: memory. Container a was using 900Ki, which exceeds its request of 1Ki. ")), NodePressureEvicted, "low on memory, container a used 900Ki and requested 1Ki"},
		{"evicted, and Succeeded with no reason", pod(phase(corev1.PodSucceeded), disrupted(byKubelet, "The node was low on resource: pids. ", 60)), NodePressureEvicted, "low on pids"},

		{"no device", pod(failed("UnexpectedAdmissionError", "Pod was rejected: Allocate failed.")), NodeAdmissionFailed, "UnexpectedAdmissionError: Allocate failed"},
		{"topology", pod(failed("TopologyAffinityError", "")), NodeAdmissionFailed, "TopologyAffinityError"},
		{"SMT", pod(failed("SMTAlignmentError", "")), NodeAdmissionFailed, "SMTAlignmentError"},
		{"affinity", pod(failed("NodeAffinity", "")), NodeAdmissionFailed, "NodeAffinity"},
		{"ports", pod(failed("NodePorts", "")), NodeAdmissionFailed, "NodePorts"},
		{"a taint", pod(failed("TaintToleration", "")), NodeAdmissionFailed, "TaintToleration"},
		{"no volume slots", pod(failed("VolumeAttachmentLimitExceeded", "")), NodeAdmissionFailed, "VolumeAttachmentLimitExceeded"},
		{"a kubelet that cannot read its Node", pod(failed("InvalidNodeInfo", "")), NodeAdmissionFailed, "InvalidNodeInfo"},
		{"a check that fails for no reason", pod(failed("UnknownReason", "")), NodeAdmissionFailed, "UnknownReason"},
		{"a check that fails in a new way", pod(failed("UnexpectedPredicateFailureType", "")), NodeAdmissionFailed, "UnexpectedPredicateFailureType"},
		{"a wrong OS label", pod(failed("PodOSSelectorNodeLabelDoesNotMatch", "")), NodeAdmissionFailed, "PodOSSelectorNodeLabelDoesNotMatch"},
		{"any of the scheduler's checks, on an old node", pod(failed("MatchNodeSelector", "Pod Predicate MatchNodeSelector failed")), NodeAdmissionFailed, "MatchNodeSelector: Pod Predicate MatchNodeSelector failed"},
		{"any of the scheduler's checks", pod(failed("NodeName", "Pod was rejected: Predicate NodeName failed")), NodeAdmissionFailed, "NodeName: Predicate NodeName failed"},
		{"turned away in a shutdown", pod(failed("NodeShutdown", "Pod was rejected as the node is shutting down."), container(app, 0, lost(), none)), NodeAdmissionFailed, "NodeShutdown: Pod was rejected as the node is shutting down"},
		{"sysctl", pod(failed("SysctlForbidden", `Pod was rejected: forbidden sysctl: "kernel.msgmax" not allowlisted`)), PodSpecRejected, `SysctlForbidden: forbidden sysctl: "kernel.msgmax" not allowlisted`},
		{"AppArmor", pod(failed("AppArmor", "")), PodSpecRejected, "AppArmor"},
		{"OS", pod(failed("PodOSNotSupported", "")), PodSpecRejected, "PodOSNotSupported"},
		{"a feature that the node lacks", pod(failed("SupplementalGroupsPolicyNotSupported", "")), PodSpecRejected, "SupplementalGroupsPolicyNotSupported"},
		{"pod-level resources", pod(failed("PodLevelResourcesNotSupported", "")), PodSpecRejected, "PodLevelResourcesNotSupported"},

		{"a reason nobody has seen", pod(failed("Gremlins", "They got in.")), PodFailed, "Gremlins: They got in"},
		{"an eviction nobody has seen", pod(failed("Evicted", "Too noisy")), PodFailed, "Evicted: Too noisy"},
		{"Succeeded by itself", pod(phase(corev1.PodSucceeded)), PodFailed, "phase Succeeded, with no reason"},
		{"containers are no evidence once it has finished", pod(failed("", ""), container(app, 3, exited("OOMKilled", 137, 60), none)), PodFailed, ""},
		{"a disruption that was called off", pod(failed("", ""), withCondition(corev1.DisruptionTarget, corev1.ConditionFalse, "EvictionByEvictionAPI", "", 9)), PodFailed, ""},

		{"drained", pod(failed("", ""), disrupted("EvictionByEvictionAPI", "", 50)), Disrupted, "drained or evicted through the API"},
		{"preempted by the scheduler", pod(failed("", ""), disrupted("PreemptionByScheduler", "", 50)), Disrupted, "preempted"},
		{"tainted away", pod(failed("", ""), disrupted("DeletionByTaintManager", "", 50)), Disrupted, "removed from a tainted node"},
		{"collected", pod(failed("", ""), disrupted("DeletionByPodGC", "", 50)), Disrupted, "node lost"},
		{"preempted by the kubelet", pod(failed("Preempting", "")), Disrupted, "preempted"},
		{"preempted by the kubelet, with no reason", pod(failed("", ""), disrupted(byKubelet, "Pod was preempted by Kubelet to accommodate a critical pod.", 50)), Disrupted, "preempted"},
		{"Shutdown", pod(failed("Shutdown", "")), Disrupted, "node shutdown"},
		{"Terminated", pod(failed("Terminated", shuttingDown)), Disrupted, "node shutdown"},
		{"NodeShutdown after it ran", pod(failed("NodeShutdown", "Pod was rejected as the node is shutting down."), ran), Disrupted, "node shutdown"},
		{"NodeShutdown in a dump with no containers", pod(failed("NodeShutdown", shuttingDown)), Disrupted, "node shutdown"},
		{"shut down, and Succeeded with no reason", pod(phase(corev1.PodSucceeded), disrupted(byKubelet, shuttingDown, 50)), Disrupted, "node shutdown"},
		{"refused by a spot node that came back", pod(failed("NodeAffinity", ""), container(app, 1, lost(), lost())), Disrupted, "its kubelet restarted and refused it with NodeAffinity"},
		{"refused after a reboot, with its containers wiped", pod(failed("UnexpectedAdmissionError", "no healthy devices"), writtenBy("kubelet", 2280)), Disrupted, "its kubelet restarted and refused it with UnexpectedAdmissionError"},
		{"refused at once, and marked much later", pod(failed("NodeAffinity", ""), writtenBy("kubelet", 2), writtenBy("kube-controller-manager", 2280)), NodeAdmissionFailed, "NodeAffinity"},
		{"NodeLost", pod(failed("NodeLost", "")), Disrupted, "node lost"},

		{"scaled down", pod(failed("", ""), ran, deleted(50, 300)), Disrupted, "deleted"},
		{"scaled down while its container was backing off", pod(failed("", ""), ran, deleted(90, 300)), Disrupted, "deleted"},
		{"scaled down, after the kubelet's final delete", pod(phase(corev1.PodSucceeded), ran, deleted(62, 0)), Disrupted, "deleted"},
		{"evicted while it was being scaled down", pod(failed("Evicted", overLimit), ran, deleted(50, 300)), Disrupted, "deleted"},
		{"evicted, then deleted", pod(failed("Evicted", overLimit), ran, deleted(61, 300)), EphemeralStorageExceeded, "limit 2Mi"},
		{"evicted on a node whose clock is ahead, then pruned", pod(failed("Evicted", overLimit), ran, deleted(30, 0)), EphemeralStorageExceeded, "limit 2Mi"},
		{"an unknown reason, then pruned", pod(failed("Gremlins", ""), deleted(90, 0)), PodFailed, "Gremlins"},
		{"rejected, then swept up by a drain", pod(failed("OutOfcpu", ""), disrupted("EvictionByEvictionAPI", "", 900), deleted(900, 0)), OutOfCPU, ""},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			got := Inspect(test.pod)
			if !got.Finished || len(got.Failures) != 1 {
				t.Fatalf("Inspect() = %+v, want a finished pod with one failure", got)
			}
			if f := got.Failures[0]; f.Cause != test.cause || f.Tally().Detail != test.detail || f.Effect != Ends || f.Node != "node-7" {
				t.Errorf("failure = %+v, want %s (%s) to end it on node-7", f, test.cause, test.detail)
			}
		})
	}
}

func TestFailureIsDatedByWhenItHappened(t *testing.T) {
	evicted := failed("Evicted", overLimit)
	exit := func(seconds int) option { return container(app, 0, exited("Error", 137, seconds), none) }
	tests := []struct {
		name string
		pod  *corev1.Pod
		want int
	}{
		{"a rejected pod has only its start", pod(failed("OutOfcpu", noCPU)), 1},
		{"with no time at all, its creation", pod(evicted, func(p *corev1.Pod) { p.Status.StartTime = nil }), 0},
		{"the last container's exit", pod(evicted, unready(58), exit(60)), 60},
		{"lost containers leave the Ready condition", pod(evicted, unready(70), container(app, 1, lost(), lost())), 70},
		{"a pod that was never Ready has the end of its sandbox", pod(evicted, unready(1), withCondition(corev1.PodReadyToStartContainers, corev1.ConditionFalse, "", "", 80)), 80},
		{"a later drain does not move it", pod(evicted, exit(60), disrupted("EvictionByEvictionAPI", "", 900), written("status", 900)), 60},
		{"a slow clock is bounded by the creation", pod(evicted, exit(-500), func(p *corev1.Pod) { *p.Status.StartTime = stamp(-600) }), 0},
		{"a fast clock is bounded by the last status write", pod(evicted, exit(4000), written("status", 2), written("status", 61), written("", 900)), 61},
		{"so is a restart", pod(exit(4000), written("status", 61)), 61},
		{"a start error is not from 1970", pod(container(app, 1, backOff(), startError(""))), 20},
		{"an exit that was collected is dated by the restart", pod(container(app, 2, running(44), none)), 44},
		{"a block, by when the pod stopped being Ready", pod(unready(7), container(app, 0, waiting("ErrImagePull", ""), none)), 7},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			if got := Inspect(test.pod).Failures[0].At; !got.Equal(at(test.want)) {
				t.Errorf("At = %v, want %v", got, at(test.want))
			}
		})
	}
}
