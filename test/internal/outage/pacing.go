package outage

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"knative.dev/serving/pkg/apis/autoscaling"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

const (
	// Hiccup is how long a node rejects pods while the others are full.
	Hiccup = 2 * time.Second
	// LongFault is long enough for the wait between retries to grow with its age.
	LongFault = 150 * time.Second
	// ShortDeadline is a progress deadline that outlasts five retries.
	ShortDeadline = 50 * time.Second
	// ShortLife is how long each pod serves before it is evicted.
	ShortLife = 6 * time.Second
)

// BadNode is a case in which one node of three rejects every pod, for good.
type BadNode struct {
	Name, Title string
	// Begin plays it up to the first rejection.
	Begin func(s *rig.Scenario, options ...rig.Option) *rig.Revision
	// Pods is how many the revision then wants.
	Pods int
}

// BadNodes lists them all.
var BadNodes = []BadNode{{
	Name: "deploy", Title: "One bad node: a deploy", Pods: 1,
	Begin: deployOnBadNode,
}, {
	Name: "replacement", Title: "One bad node: the only pod is replaced", Pods: 1,
	Begin: func(s *rig.Scenario, options ...rig.Option) *rig.Revision {
		rev := Serving(s.Service("app"), options...)
		return Reject(s, []*rig.Node{s.AddEmptiestNode()}, func() *rig.Revision { rev.Strike(rig.EvictForPressure()); return rev })
	},
}, {
	Name: "demand", Title: "One bad node: a deploy that grows to 20", Pods: 20,
	Begin: func(s *rig.Scenario, options ...rig.Option) *rig.Revision {
		return ScaleUp(deployOnBadNode(s, options...), 20)
	},
}, {
	Name: "scale-up", Title: "One bad node: scaling from 1 to 40", Pods: WideScale,
	Begin: func(s *rig.Scenario, options ...rig.Option) *rig.Revision {
		rev := Serving(s.Service("app"), options...)
		return Reject(s, []*rig.Node{s.AddNode()}, func() *rig.Revision { return ScaleUp(rev, WideScale) })
	},
}}

func deployOnBadNode(s *rig.Scenario, options ...rig.Option) *rig.Revision {
	return Reject(s, []*rig.Node{s.AddEmptiestNode()}, func() *rig.Revision {
		return s.Service("app").Submit(append(options, rig.MinScale(1))...)
	})
}

// HiccupBesideFullNodes deploys to the one node with room, and returns once that has healed.
func HiccupBesideFullNodes(s *rig.Scenario, options ...rig.Option) *rig.Revision {
	// Each of the others has room for one pod, and has it.
	for _, node := range s.Nodes {
		node.SetAllocatable(corev1.ResourcePods, "1")
	}
	s.Service("filler").Deploy(rig.MinScale(len(s.Nodes))).WaitReadyPods(len(s.Nodes))
	rev := Reject(s, []*rig.Node{s.AddNode()}, func() *rig.Revision { return s.Service("app").Submit(append(options, rig.MinScale(1))...) })
	time.Sleep(Hiccup)
	s.Heal()
	return rev
}

// PatchyScaleUp rejects every third pod of a scale-up.
func PatchyScaleUp(s *rig.Scenario, replicas int, options ...rig.Option) *rig.Revision {
	s.AddNode()
	rev := Serving(s.Service("app"), options...)
	rev.Play(rig.Every(3, rig.OutOfCPU()))
	return ScaleUp(rev, replicas)
}

// RejectedScaleUp makes every node reject the scale-up of a revision that serves.
func RejectedScaleUp(s *rig.Scenario, replicas int, options ...rig.Option) *rig.Revision {
	s.AddNode()
	rev := Serving(s.Service("app"), options...)
	return Reject(s, s.Nodes, func() *rig.Revision { return ScaleUp(rev, replicas) })
}

// RejectedRoll makes every node reject the new pods of a rolling Deployment.
func RejectedRoll(s *rig.Scenario, replicas int, options ...rig.Option) *rig.Revision {
	rev := s.Service("app").Deploy(append(options, rig.MinScale(replicas))...)
	rev.WaitReadyPods(replicas)
	return Reject(s, s.Nodes, func() *rig.Revision { rev.Annotate("example.com/roll", "1"); return rev })
}

// Rolled reports whether a roll is over.
func Rolled(rev *rig.Revision) bool {
	d := rev.Deployment()
	wanted := int32(rev.Replicas())
	return d.Status.ObservedGeneration == d.Generation && d.Status.UpdatedReplicas == wanted && d.Status.Replicas == wanted && d.Status.ReadyReplicas == wanted
}

// RejectedReplacement makes every node reject the replacement of a revision's only pod.
func RejectedReplacement(s *rig.Scenario, options ...rig.Option) *rig.Revision {
	rev := Serving(s.Service("app"), options...)
	return Reject(s, s.Nodes, func() *rig.Revision { rev.Strike(rig.EvictForPressure()); return rev })
}

// HealBeforeDeadline rejects a first deploy's pods until three seconds before its progress deadline.
func HealBeforeDeadline(s *rig.Scenario, options ...rig.Option) *rig.Revision {
	rev := Reject(s, s.Nodes, func() *rig.Revision {
		return s.Service("app").Submit(append(options, rig.Annotation(serving.ProgressDeadlineAnnotationKey, ShortDeadline.String()))...)
	})
	time.Sleep(ShortDeadline - 3*time.Second)
	s.Heal()
	return rev
}

// ShortLives evicts each pod once it has served for ShortLife.
func ShortLives(s *rig.Scenario, options ...rig.Option) *rig.Revision {
	s.Play(rig.EvictAfterServing(ShortLife))
	return Serving(s.Service("app"), append(options, rig.Limit(corev1.ResourceEphemeralStorage, "2Mi"))...)
}

// HPA is the option of the other class, which needs a max-scale.
func HPA() []rig.Option {
	return []rig.Option{rig.Class(autoscaling.HPA), rig.MaxScale(WideScale)}
}
