package failure

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// deadlineLead is how much older than its first pod a Deployment may be. Its deadline runs from then.
const deadlineLead = 5 * time.Second

// PastDeadline is the failure of a pod that the progress deadline found not Ready.
func PastDeadline(detail string) Failure {
	return Failure{Cause: NeverReady, Variant: pastDeadline, Effect: Blocks, Detail: Printable(detail, MaxDetail)}
}

// Removal is the deletion of a pod that had never been Ready.
type Removal struct {
	// Before is the pod as it stood, without the exits that its deletion caused.
	Before *corev1.Pod
	// Age is zero if the status does not show for certain that the pod was never Ready.
	Age time.Duration
}

// AtDeadline reports whether the pod had had all of its time. Knative then scales its revision to zero.
func (r Removal) AtDeadline(deadline time.Duration) bool {
	return r.Age > 0 && r.Age >= deadline-deadlineLead
}

// RemovalOf reports false for a pod that has served, or that ended for a reason of its own, such as a drain.
func RemovalOf(p *corev1.Pod) (Removal, bool) {
	if p.DeletionTimestamp == nil || disruption(p) != nil || finished(p) && ending(p).Detail != deletedDetail {
		return Removal{}, false
	}
	before, began := p.DeepCopy(), deletionBegan(p)
	if before.DeletionTimestamp = nil; finished(p) {
		before.Status.Phase = corev1.PodRunning
	}
	for status, isInit := range containerStatuses(before) {
		exit := status.State.Terminated
		switch {
		case exit == nil, isInit && exit.ExitCode == 0:
		case exit.Reason == reasonLost:
			status.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{}}
		case !exit.FinishedAt.Time.Before(began), graceless(p) && status.RestartCount == 0:
			status.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: exit.StartedAt}}
		}
	}
	if _, wasReady, _ := readiness(before); wasReady {
		return Removal{}, false
	}
	removal := Removal{Before: before}
	if condition(p, corev1.PodReady) != nil && !p.CreationTimestamp.IsZero() {
		removal.Age = began.Sub(p.CreationTimestamp.Time)
	}
	return removal, true
}
