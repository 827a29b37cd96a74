package quarantine

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func TestEvidenceAfterAnAdmission(t *testing.T) {
	admitted := corev1.PodStatus{Phase: corev1.PodPending, StartTime: &metav1.Time{Time: now}}
	running := corev1.PodStatus{Phase: corev1.PodRunning, StartTime: admitted.StartTime, ContainerStatuses: []corev1.ContainerStatus{
		{Name: "app", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
	}}
	noRoom := corev1.PodStatus{Phase: corev1.PodFailed, Reason: "VolumeAttachmentLimitExceeded"}
	lostGPU := corev1.PodStatus{Phase: corev1.PodFailed, Reason: "UnexpectedAdmissionError", Message: "GPU is lost"}
	for name, tc := range map[string]struct {
		pods [][]corev1.PodStatus
		want int32
	}{
		"volume limits add up, though each pod was admitted": {[][]corev1.PodStatus{{admitted, noRoom}, {admitted, admitted, noRoom}}, 2},
		"a pod that gets its volumes ends the streak":        {[][]corev1.PodStatus{{admitted, noRoom}, {admitted, running}}, 0},
		"a pod that ran is no evidence of a volume limit":    {[][]corev1.PodStatus{{admitted, running, admitted, noRoom}}, 0},
		"a lost GPU counts":             {[][]corev1.PodStatus{{lostGPU}, {lostGPU}}, 2},
		"but not for a pod that ran":    {[][]corev1.PodStatus{{running, lostGPU}}, 0},
		"nor for one that was admitted": {[][]corev1.PodStatus{{admitted, lostGPU}}, 0},
	} {
		w := newWorld()
		for i, states := range tc.pods {
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(rune('a' + i))}}
			w.see(pod, now)
			for _, status := range states {
				pod.Spec.NodeName, pod.Status = "a", status
				w.see(pod, now)
			}
		}
		if got := w.evidence.Streaks(now)["a"].Count; got != tc.want {
			t.Errorf("%s: the streak is %d, want %d", name, got, tc.want)
		}
	}
}
