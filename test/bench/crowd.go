package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

const (
	crowdSize, writesTarget = 1000, 50
	tenantStorms            = 9
	// tenantPause is the time between the other tenant's storms.
	tenantPause = time.Second
)

// tenantStorm is how one storm ended.
type tenantStorm struct {
	// gate and stop are the times from the Nth failure.
	gate, stop time.Duration
}

func (b *bench) crowd(t rig.T) []row {
	tenant, s := b.still(t), b.still(t)
	objects, fail := b.failing(s, 0, crowdSize)
	s.Plant(objects...)
	defer s.Uproot(objects...)
	awaitPlanted(s)
	s.Guard(0).Restart()
	s.WaitWebhook()
	awaitRevisions(s, crowdSize)
	alone := b.playTenant(tenant, "alone-")

	dead, began := fail(), time.Now()
	s.Plant(dead...)
	defer s.Uproot(dead...)
	beside := b.playTenant(tenant, "beside-")
	stopped, watched := stoppedRevisions(s), time.Since(began)
	s.Guard(0).Stop()
	if stopped == 0 || stopped == crowdSize {
		t.Fatalf("The guard has stopped %d of the crowd, so it was not at work on them meanwhile", stopped)
	}

	var writes []time.Time
	for _, c := range s.AllGuardCalls() {
		if c.IsWrite() && c.Time.After(began) {
			writes = append(writes, c.Time)
		}
	}
	busiest := busiestSecond(writes)
	compare := func(measure string, of func(tenantStorm) time.Duration) row {
		with, without := each(beside, of), each(alone, of)
		return row{
			measure: measure, target: "as alone, taken as within 2 times",
			guard: fmt.Sprintf("%s, against %s alone (most: %s and %s)",
				milliseconds(median(with)), milliseconds(median(without)), milliseconds(slices.Max(with)), milliseconds(slices.Max(without))),
			result: metIf(median(with) <= 2*median(without)),
		}
	}
	return []row{
		{
			measure: "Writes in the busiest second, with 1,000 revisions failing at once", target: fmt.Sprint(writesTarget),
			guard:  fmt.Sprintf("%d (%d in %s, with %d revisions stopped)", busiest, len(writes), seconds(watched), stopped),
			result: metIf(busiest <= writesTarget),
		},
		compare("Another tenant's storm meanwhile: from the Nth failure until a new pod is gated, median of 9", func(s tenantStorm) time.Duration { return s.gate }),
		compare("And until the scale write", func(s tenantStorm) time.Duration { return s.stop }),
	}
}

// playTenant plays one storm after another, and removes each revision once it is stopped.
func (b *bench) playTenant(s *rig.SerialScenario, prefix string) []tenantStorm {
	storms := make([]tenantStorm, tenantStorms)
	for i := range storms {
		v := b.originals.starting.clone(s, fmt.Sprint(prefix, i))
		planted := v.objects()
		s.Plant(planted...)
		time.Sleep(tenantPause)
		var last time.Time
		for n := range maxFailures {
			time.Sleep(stormPace)
			last = time.Now()
			pod := copies(v.deadAt(last), n, 1)
			s.Plant(pod...)
			planted = append(planted, pod...)
		}
		storms[i] = tenantStorm{awaitGate(s, v).Sub(last), awaitStop(s, v.Revision.Name, last)}
		s.Uproot(planted...)
	}
	return storms
}

// awaitGate asks for pods as a ReplicaSet would, in a dry run, and returns when the first came back gated.
func awaitGate(s *rig.SerialScenario, v *service) time.Time {
	const mostAsked = 500
	pod := &corev1.Pod{ObjectMeta: v.Dead.ObjectMeta, Spec: v.Deployment.Spec.Template.Spec}
	pod.Name, pod.UID, pod.ManagedFields = "", "", nil
	for range mostAsked {
		made, err := s.Kube.CoreV1().Pods(s.Namespace).Create(context.Background(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		s.Must(err)
		if slices.Contains(made.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: guard.SchedulingGate}) {
			return time.Now()
		}
	}
	s.Must(fmt.Errorf("none of %d pods of %s was gated", mostAsked, v.Revision.Name))
	return time.Time{}
}

// busiestSecond counts the most times that any one second holds, wherever it begins.
func busiestSecond(times []time.Time) (most int) {
	slices.SortFunc(times, time.Time.Compare)
	first := 0
	for i, at := range times {
		for at.Sub(times[first]) >= time.Second {
			first++
		}
		most = max(most, i-first+1)
	}
	return most
}
