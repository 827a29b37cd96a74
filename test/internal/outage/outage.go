// Package outage has the faults from which a guarded revision must recover about as fast as one on
// stock Knative. The end-to-end tests check that it does recover, and the bench times that.
package outage

import (
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"knative.dev/serving/pkg/apis/autoscaling"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

const (
	briefFault = 5 * time.Second
	slowStart  = 10 * time.Second
	// WideScale is the end of a large scale-up.
	WideScale = 40
)

// Case is one outage, at the guard's default settings.
type Case struct {
	Name, Title string
	// Begin plays it up to the moment from which the revision is free to recover.
	Begin func(s *rig.Scenario, service *rig.Service, mode rig.Option) *rig.Revision
	// Pods is how many must then turn Ready.
	Pods int
	// SlowPods is true if that takes slow starts, none of which may be cut short.
	SlowPods bool
	// Suspect is how many later pods a cap may remove, for starting on the node that ended the others.
	Suspect int
}

// Cases lists them all.
var Cases = []Case{{
	Name: "deploy", Title: "5 s, during a deploy", Pods: 1,
	Begin: func(s *rig.Scenario, service *rig.Service, mode rig.Option) *rig.Revision {
		return brief(s, func() *rig.Revision { return service.Submit(mode) })
	},
}, {
	Name: "scale-up", Title: "5 s, scaling from 1 to 5", Pods: 5,
	Begin: func(s *rig.Scenario, service *rig.Service, mode rig.Option) *rig.Revision {
		rev := Serving(service, mode)
		return brief(s, func() *rig.Revision { return ScaleUp(rev, 5) })
	},
}, {
	Name: "replacement", Title: "5 s, while the only pod is replaced", Pods: 1,
	Begin: func(s *rig.Scenario, service *rig.Service, mode rig.Option) *rig.Revision {
		rev := Serving(service, mode)
		return brief(s, func() *rig.Revision { rev.Strike(rig.EvictForPressure()); return rev })
	},
}, {
	Name: "deadline", Title: "5 s, with `progress-deadline: 25s`", Pods: 1,
	Begin: func(s *rig.Scenario, service *rig.Service, mode rig.Option) *rig.Revision {
		return brief(s, func() *rig.Revision {
			return service.Submit(mode, rig.Annotation(serving.ProgressDeadlineAnnotationKey, "25s"))
		})
	},
}, {
	Name: "pinned", Title: "5 s, with the traffic pinned elsewhere", Pods: 1,
	Begin: func(s *rig.Scenario, service *rig.Service, mode rig.Option) *rig.Revision {
		service.Update(rig.Traffic(rig.Share{Revision: Serving(service, mode), Percent: 100}))
		return brief(s, func() *rig.Revision { return service.Submit() })
	},
}, {
	Name: "evicted-once", Title: "Three pods are each evicted once; starts take 10 s", Pods: 3, SlowPods: true,
	Begin: func(s *rig.Scenario, service *rig.Service, mode rig.Option) *rig.Revision {
		// An eviction waits for all three, so that none of them is another's replacement.
		s.Play(rig.NeverReady(), rig.NeverReady(), rig.NeverReady(), rig.SlowStart(slowStart))
		rev := service.Submit(mode, rig.MinScale(3), rig.Limit(corev1.ResourceEphemeralStorage, "2Mi"))
		s.Eventually("three pods run", func() bool {
			return len(slices.DeleteFunc(rev.Pods(), func(p corev1.Pod) bool { return p.Status.Phase != corev1.PodRunning })) == 3
		})
		rev.Strike(rig.EvictOverLimit(), rev.Pods()...)
		return rev
	},
}, {
	Name: "unknown", Title: "Three pods end for an unknown reason; starts elsewhere take 10 s", Pods: 4, SlowPods: true, Suspect: 1,
	Begin: func(s *rig.Scenario, service *rig.Service, mode rig.Option) *rig.Revision {
		s.AddNode()
		end := rig.Late(time.Second, rig.SetStatus(func(status *corev1.PodStatus) { status.Phase = corev1.PodFailed }))
		s.AddNode().Play(end, end, end, rig.SlowStart(3*time.Second))
		s.Play(rig.SlowStart(slowStart))
		rev := service.Submit(mode, rig.MinScale(4))
		rev.WaitPodsMade(4)
		return rev
	},
}}

// Serving deploys a revision and waits until its one pod serves.
func Serving(service *rig.Service, options ...rig.Option) *rig.Revision {
	rev := service.Deploy(append(options, rig.MinScale(1))...)
	rev.WaitReady()
	return rev
}

// ScaleUp raises a revision's min-scale, which restarts no pod from Knative 1.21.
func ScaleUp(rev *rig.Revision, replicas int) *rig.Revision {
	rev.Annotate(autoscaling.MinScaleAnnotationKey, strconv.Itoa(replicas))
	return rev
}

// Reject makes nodes reject every pod, calls begin, and returns at the first rejection.
func Reject(s *rig.Scenario, nodes []*rig.Node, begin func() *rig.Revision) *rig.Revision {
	rejections := make(chan time.Time, 1)
	for _, node := range nodes {
		node.Play(rig.Timed(rejections, rig.OutOfCPU()))
	}
	rev := begin()
	s.Eventually("a pod is rejected", func() bool { return len(rejections) > 0 })
	return rev
}

func brief(s *rig.Scenario, begin func() *rig.Revision) *rig.Revision {
	rev := Reject(s, s.Nodes, begin)
	time.Sleep(briefFault)
	s.Heal()
	return rev
}
