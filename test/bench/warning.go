package main

import (
	"fmt"
	"slices"
	"strings"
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
	var figures []string
	warn := func(what, reason string, service *rig.Service, options ...rig.Option) {
		began := time.Now()
		service.Submit(options...).WaitCondition(guard.ConditionPodsHealthy, corev1.ConditionFalse, reason)
		took := time.Since(began)
		times, figures = append(times, took), append(figures, fmt.Sprint(what, " ", seconds(took)))
	}

	warn("unschedulable", "Unschedulable", s.Service("huge"), rig.Requests(corev1.ResourceCPU, "2000"))
	s.Play(rig.ImagePullError())
	warn("image pull", "ImagePullFailed", s.Service("image"))
	s.Service("secret").Play(rig.MissingSecret("token"))
	warn("Secret", "ConfigMissing", s.Service("secret"))
	s.Apply(noPodsQuota)
	s.Eventually("the quota is in force", func() bool {
		return s.Kubectl("get", "resourcequota/no-pods", "--output=jsonpath={.status.used.pods}") != ""
	})
	warn("quota", "PodCreationRefused", s.Service("quota"))

	return []row{{
		measure: "From a new Service to its early warning", target: "5 s",
		guard: strings.Join(figures, ", "), result: metIf(slices.Max(times) <= 5*time.Second),
	}}
}
