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
	crowdSize    = 1000
	tenantStorms = 9
	// tenantPause is the time between the other tenant's storms.
	tenantPause = time.Second
)

// tenantStorm is how one storm ended.
type tenantStorm struct {
	// gate and stop are the times from the failure that reaches the limit.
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
	stopped := stoppedRevisions(s)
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
	compare := func(label string, of func(tenantStorm) time.Duration) row {
		return row{costs, label, fmt.Sprintf("%s (alone: %s)", milliseconds(median(each(beside, of))), milliseconds(median(each(alone, of)))), ""}
	}
	return []row{
		{costs, "Most writes in a second, as 1,000 revisions fail", fmt.Sprint(busiestSecond(writes)), ""},
		compare("Time to gate another namespace's storm meanwhile", func(s tenantStorm) time.Duration { return s.gate }),
		compare("Time to stop that storm", func(s tenantStorm) time.Duration { return s.stop }),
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
