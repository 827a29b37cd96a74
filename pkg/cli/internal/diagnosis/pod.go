package diagnosis

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// maxPodEvents bounds the work for one pod, however often a file repeats it and its Events.
const maxPodEvents = 100

// Pod is what is kept of a pod. Only its Output holds what a container wrote.
type Pod struct {
	failure.Pod
	Namespace string
	// Wait is set for a pod that is not Ready, though its status shows no failure.
	Wait *Wait

	progressDeadline time.Duration
}

// Inspect judges a pod by its status.
func Inspect(p *corev1.Pod) Pod {
	pod := Pod{Pod: failure.Inspect(p), Namespace: p.Namespace, progressDeadline: failure.ProgressDeadline(p)}
	pod.Wait = waitOf(p, &pod.Pod)
	return pod
}

// Vague reports whether the pod's Events may name a cause, or a more precise one.
func (p *Pod) Vague() bool {
	return slices.ContainsFunc(p.Failures, failure.Failure.Vague) || p.Preparing()
}

// Refine takes in what the pod's Events add.
func (p *Pod) Refine(all Events) {
	events := p.events(all)
	for i := range p.Failures {
		p.Failures[i] = failure.Refine(p.Failures[i], events)
	}
	if stuck, _ := p.Stuck(events); stuck.Cause != "" {
		p.Failures, p.Start = []failure.Failure{stuck}, nil
		if p.Wait != nil {
			p.Wait.stuckOn(stuck)
		}
	}
}

// JudgeReadiness finds a pod that is never Ready, where there is no clock but that of its Events.
func (p *Pod) JudgeReadiness(all Events) {
	if f, ok := p.NeverReady(p.progressDeadline); ok && failure.StillProbing(p.events(all), f.At) {
		p.Failures, p.Start = []failure.Failure{f}, nil
	}
}

func (p *Pod) events(all Events) []corev1.Event {
	return slices.DeleteFunc(slices.Clone(all[types.NamespacedName{Namespace: p.Namespace, Name: p.Name}]), func(e corev1.Event) bool {
		uid := e.InvolvedObject.UID
		return uid != "" && p.UID != "" && uid != p.UID
	})
}

// Tally counts the pod's most telling failure: once, or for a container that restarts, its exits.
func (p *Pod) Tally() (guard.Tally, bool) {
	if len(p.Failures) == 0 {
		return guard.Tally{}, false
	}
	tally := p.Failures[0].Tally()
	tally.Count = max(1, p.Failures[0].Exit)
	return tally, true
}

// Events are those of pods, by pod.
type Events map[types.NamespacedName][]corev1.Event

// Add keeps an Event if it is about a pod.
func (all Events) Add(e *corev1.Event) {
	about := e.InvolvedObject
	if about.Kind != "Pod" {
		return
	}
	key := types.NamespacedName{Namespace: about.Namespace, Name: about.Name}
	if key.Namespace == "" {
		key.Namespace = e.Namespace
	}
	kept := *e
	kept.ManagedFields = nil
	all[key] = append(all[key][max(0, len(all[key])+1-maxPodEvents):], kept)
}
