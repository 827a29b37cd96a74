//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"knative.dev/pkg/apis"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

// This is knative/serving#13157: an eviction for a limit of 2Mi, and then rejections.
func TestReportedStormIsStopped(t *testing.T) {
	s := cluster.Parallel(t)
	service := s.Service("model")
	service.Play(rig.EvictOverLimit(), rig.OutOfCPU())
	rev := service.Deploy(rig.Limit(corev1.ResourceEphemeralStorage, "2Mi"), rig.Setting("max-retries", "0"))

	rev.WaitState(guard.StateStopped)
	rev.StaysAtZero(4 * time.Second)
	ready := rev.WaitCondition(apis.ConditionReady, corev1.ConditionFalse, "EphemeralStorageExceeded")
	if !strings.Contains(ready.Message, "2Mi") {
		t.Errorf("The message %q does not name the limit of 2Mi", ready.Message)
	}
}
