package failure

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestNodeRejected(t *testing.T) {
	const allocate = "Pod was rejected: Allocate failed due to "
	tests := []struct {
		name string
		pod  *corev1.Pod
		want bool
	}{
		{"no CPU", pod(failed("OutOfcpu", noCPU)), true},
		{"no GPU", pod(failed("OutOfnvidia.com/gpu", "")), true},
		{"under pressure", pod(failed("Evicted", "Pod was rejected: The node had condition: [DiskPressure]. ")), true},
		{"stale labels", pod(failed("NodeAffinity", "")), true},
		{"stuck in a shutdown", pod(failed("NodeShutdown", "Pod was rejected as the node is shutting down.")), true},
		{"broken devices", pod(failed("UnexpectedAdmissionError", allocate+"no healthy devices present; cannot allocate unhealthy devices nvidia.com/gpu")), true},
		{"a lost GPU", pod(failed("UnexpectedAdmissionError", allocate+"rpc error: code = Unknown desc = device 2: GPU is lost")), true},
		{"a plugin that does not answer", pod(failed("UnexpectedAdmissionError", allocate+"rpc error: code = Unavailable desc = transport is closing")), true},
		{"a plugin that hangs", pod(failed("UnexpectedAdmissionError", allocate+"rpc error: code = DeadlineExceeded desc = context deadline exceeded")), true},
		{"a plugin that is gone", pod(failed("UnexpectedAdmissionError", allocate+"unknown Device Plugin example.com/tpu")), true},
		{"a plugin that cannot choose, in any words", pod(failed("UnexpectedAdmissionError", allocate+"device plugin GetPreferredAllocation rpc failed with err: oops")), true},
		{"no room for a volume, after a long wait", pod(failed("VolumeAttachmentLimitExceeded", ""), writtenBy("kubelet", 400)), true},

		{"a plugin's answer to the request", pod(failed("UnexpectedAdmissionError", allocate+"rpc error: code = Unknown desc = container nvml asks for 3 halves")), false},
		{"a size that a plugin calls invalid", pod(failed("UnexpectedAdmissionError", allocate+"device plugin GetPreferredAllocation rpc failed with err: rpc error: code = InvalidArgument desc = 3")), false},
		{"too many shared GPUs", pod(failed("UnexpectedAdmissionError", allocate+"rpc error: request for 'nvidia.com/gpu: 2' too large: maximum request size for shared resources is 1")), false},
		{"too many whole CPUs", pod(failed("UnexpectedAdmissionError", allocate+"not enough cpus available to satisfy request")), false},
		{"a container named like a reason", pod(failed("UnexpectedAdmissionError", allocate+`container "nodeaffinity" asks for too much`)), false},
		{"half a core", pod(failed("SMTAlignmentError", "")), false},
		{"more than one NUMA node has", pod(failed("TopologyAffinityError", "")), false},
		{"its own OS label", pod(failed("PodOSSelectorNodeLabelDoesNotMatch", "")), false},
		{"a sysctl", pod(failed("SysctlForbidden", "")), false},
		{"evicted", pod(failed("Evicted", lowDisk)), false},
		{"rejected after it ran", pod(failed("OutOfcpu", noCPU), container(app, 0, exited("Error", 143, 60), none)), false},
		{"what a container says of its node", pod(container(app, 1, backOff(), saying("inotify watch limit reached", exited("Error", 1, 20)))), false},
	}
	for _, test := range tests {
		if got := Inspect(test.pod).Failures[0].NodeRejected; got != test.want {
			t.Errorf("%s: NodeRejected() = %t", test.name, got)
		}
	}
}

func TestAnEventIsNoEvidenceAgainstANode(t *testing.T) {
	f := Refine(Inspect(pod(failed("", ""))).Failures[0], []corev1.Event{event("OutOfcpu", noCPU, "", 1)})
	if f.Cause != OutOfCPU || f.NodeRejected {
		t.Errorf("Refine() = %+v, want OutOfCPU that is no evidence", f)
	}
}

func TestALateEventDoesNotMakeAVolumeLimitARestart(t *testing.T) {
	f := Refine(first(failed("VolumeAttachmentLimitExceeded", "")), []corev1.Event{event("VolumeAttachmentLimitExceeded", "", "", 400)})
	if f.Cause != NodeAdmissionFailed {
		t.Errorf("Refine() = %+v", f)
	}
}
