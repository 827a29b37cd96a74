package rig

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/serving/pkg/apis/autoscaling"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// describedItems bounds each list in a description.
const describedItems = 12

// Describe gives the state of the scenario. A failed test prints it. What matters most comes last,
// since a CI system may show only the end.
func (s *Scenario) Describe() string {
	var b strings.Builder
	s.describeGuard(&b)
	s.describeRevisions(&b)
	if s.waitedInVain != "" {
		fmt.Fprintf(&b, "The test gave up waiting until %s\n", s.waitedInVain)
	}
	return b.String()
}

func (s *Scenario) describeGuard(b *strings.Builder) {
	b.WriteString("The guard's last log lines about this namespace:\n")
	var lines []string
	for line := range strings.Lines(s.GuardLog()) {
		if strings.Contains(line, s.Namespace+"/") {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	for _, line := range lastItems(lines) {
		fmt.Fprintf(b, "  %.600s\n", line)
	}
	b.WriteString("The guard's last writes:\n")
	for _, call := range lastItems(s.GuardWrites()) {
		fmt.Fprintf(b, "  %s %s\n", call.Time.Format("15:04:05.000"), call)
	}
}

func (s *Scenario) describeRevisions(b *strings.Builder) {
	fmt.Fprintf(b, "State of namespace %s:\n", s.Namespace)
	revisions, err := s.Serving.ServingV1().Revisions(s.Namespace).List(s.ctx, metav1.ListOptions{})
	if err != nil {
		fmt.Fprintln(b, err)
		return
	}
	for _, revision := range lastItems(revisions.Items) {
		rev := &Revision{s: s, Name: revision.Name}
		pa := rev.PodAutoscaler()
		fmt.Fprintf(b, "Revision %s (%s, %s): %d replicas, class %s\n",
			rev.Name, revision.GetRoutingState(), pa.Spec.Reachability, rev.Replicas(), pa.Annotations[autoscaling.ClassAnnotationKey])
		for _, pod := range lastItems(rev.Pods()) {
			fmt.Fprintf(b, "  pod %s\n", describePod(&pod))
		}
		for _, c := range revision.Status.Conditions {
			fmt.Fprintf(b, "  %s=%s %s %s\n", c.Type, c.Status, c.Reason, c.Message)
		}
		fmt.Fprintf(b, "  record: %.1000s\n  history: %+v\n", pa.Annotations[guard.HoldAnnotation], rev.History())
	}
}

func describePod(pod *corev1.Pod) string {
	text := fmt.Sprintf("%s on %q: %s %s ready=%t deleting=%t", pod.Name, pod.Spec.NodeName,
		pod.Status.Phase, pod.Status.Reason, podReady(&pod.Status), pod.DeletionTimestamp != nil)
	if containers := pod.Status.ContainerStatuses; len(containers) > 0 {
		text += fmt.Sprint(" restarts=", containers[0].RestartCount)
	}
	for _, gate := range pod.Spec.SchedulingGates {
		text += " gate=" + gate.Name
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			text += " " + c.Message
		}
	}
	return text
}

func lastItems[E any](items []E) []E {
	return items[max(0, len(items)-describedItems):]
}
