package main

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

const noPodsQuota = `apiVersion: v1
kind: ResourceQuota
metadata: {name: no-pods}
spec: {hard: {pods: "0"}}`

// earlyWarning times from the creation of the Service, so Knative's own start is included.
func (b *bench) earlyWarning(t rig.T) []row {
	s := b.guarded(t)
	var times []time.Duration
	warn := func(reason string, service *rig.Service, options ...rig.Option) {
		began := time.Now()
		service.Submit(options...).WaitCondition(guard.ConditionPodsHealthy, corev1.ConditionFalse, reason)
		times = append(times, time.Since(began))
	}

	warn("Unschedulable", s.Service("huge"), rig.Requests(corev1.ResourceCPU, "2000"))
	s.Play(rig.ImagePullError())
	warn("ImagePullFailed", s.Service("image"))
	s.Service("secret").Play(rig.MissingSecret("token"))
	warn("ConfigMissing", s.Service("secret"))
	s.Apply(noPodsQuota)
	s.Eventually("the quota is in force", func() bool {
		return s.Kubectl("get", "resourcequota/no-pods", "--output=jsonpath={.status.used.pods}") != ""
	})
	warn("PodCreationRefused", s.Service("quota"))

	return []row{{stayingUp, "Time to name what blocks a deploy, worst of 4 causes", seconds(slices.Max(times)), ""}}
}
