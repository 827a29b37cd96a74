package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

const webhookPods = 1000

// webhookCost takes turns, so that whatever else the machine does weighs on both alike.
func (b *bench) webhookCost(t rig.T) []row {
	s := b.guarded(t)
	s.WaitWebhook()
	rev := s.Service("app").Deploy(rig.MinScale(1))
	rev.WaitReady()
	matched := &corev1.Pod{ObjectMeta: rev.WaitReadyPods(1)[0].ObjectMeta, Spec: rev.Deployment().Spec.Template.Spec}
	matched.Name, matched.ResourceVersion, matched.ManagedFields = "", "", nil
	unmatched := matched.DeepCopy()
	delete(unmatched.Labels, serving.RevisionUID)

	create := func(pod *corev1.Pod) time.Duration {
		began := time.Now()
		_, err := s.Kube.CoreV1().Pods(s.Namespace).Create(context.Background(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		s.Must(err)
		return time.Since(began)
	}
	var with, without []time.Duration
	for range webhookPods {
		with, without = append(with, create(matched)), append(without, create(unmatched))
	}
	if !s.WebhookAnswers() {
		t.Fatalf("The webhook has stopped answering")
	}

	figures := func(times []time.Duration) string {
		return fmt.Sprintf("%.1f and %.1f ms", median(times).Seconds()*1000, percentile99(times).Seconds()*1000)
	}
	return []row{{costs, "Creating a pod, median and 99th percentile", figures(with), figures(without)}}
}

func percentile99(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)*99/100]
}
