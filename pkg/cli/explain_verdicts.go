package cli

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/manifest"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// verdictTypes are the conditions that tell of a failure when they are False, the most precise first.
var verdictTypes = []string{
	string(guard.ConditionPodsHealthy), "ContainerHealthy", "ResourcesAvailable", "Progressing",
	"ConfigurationsReady", "PredictorConfigurationReady", "TransformerConfigurationReady", "PredictorReady", "Ready",
}

// byKnownName has the kinds in the order in which people know a failure by their names.
var byKnownName = []string{"Revision", "Deployment", "ReplicaSet", "Service", "Configuration", "InferenceService"}

// verdictOf reads a workload's most telling condition.
func verdictOf(w *manifest.Workload) (failure.Verdict, bool) {
	var verdicts []failure.Verdict
	for _, c := range w.Conditions {
		if c.Type == "ReplicaFailure" && c.Status == "true" && c.Reason != "FailedDelete" {
			return failure.Verdict{Failure: failure.Refusal(w.Name, c.Message, time.Time{})}, true
		}
	}
	for _, kind := range append(slices.Clone(verdictTypes), "Active") {
		for _, c := range w.Conditions {
			// A revision is also inactive for want of traffic.
			if c.Type == kind && c.Status == "false" && (kind != "Active" || c.Reason == "TimedOut") {
				verdicts = append(verdicts, failure.InspectCondition(w.Name, c.Reason, c.Message))
			}
		}
	}
	if len(verdicts) == 0 {
		return failure.Verdict{}, false
	}
	best := slices.MinFunc(verdicts, func(a, b failure.Verdict) int { return vagueness(a) - vagueness(b) })
	for _, v := range verdicts {
		best.Output = cmp.Or(best.Output, v.Output)
	}
	return best, true
}

func vagueness(v failure.Verdict) int {
	switch {
	case !v.Explained():
		return 2
	case v.PastDeadline():
		return 1
	}
	return 0
}

// missingPods stands for the pods of a workload that has failed.
func missingPods(w *manifest.Workload, v failure.Verdict) dumpedPod {
	pod := diagnosis.Pod{Pod: failure.Pod{Name: w.Name, Failures: []failure.Failure{v.Failure}, Output: v.Output}, Namespace: w.Namespace}
	revision := cmp.Or(v.Revision, w.Revision)
	return dumpedPod{Pod: pod, revision: revision, family: cmp.Or(revision, w.Deployment, w.Name), object: w.Kind, verdict: v}
}

// familyOf is a pod's revision, or else its Deployment or other owner.
func familyOf(pod *corev1.Pod) string {
	owner := strings.TrimSuffix(pod.GenerateName, "-")
	for _, ref := range pod.OwnerReferences {
		if owner = ref.Name; ref.Kind == "ReplicaSet" {
			owner = owner[:max(0, strings.LastIndex(owner, "-"))]
		}
	}
	return cmp.Or(pod.Labels[serving.RevisionLabelKey], owner)
}

func (p *dumpedPod) familyKey() types.NamespacedName {
	return types.NamespacedName{Namespace: p.Namespace, Name: p.family}
}

// bestVerdicts picks one for each family: the objects above a pod repeat each other.
func bestVerdicts(pods []dumpedPod) map[types.NamespacedName]*dumpedPod {
	best := map[types.NamespacedName]*dumpedPod{}
	for i := range pods {
		p := &pods[i]
		if known := best[p.familyKey()]; p.object != "" && (known == nil || cmp.Or(
			vagueness(p.verdict)-vagueness(known.verdict),
			slices.Index(byKnownName, p.object)-slices.Index(byKnownName, known.object)) < 0) {
			best[p.familyKey()] = p
		}
	}
	return best
}

// judge takes in a pod's Events, and whether the progress deadline has passed over it. verdict is
// that of its family, or nil. deadline is its Deployment's, or zero.
func (p *dumpedPod) judge(events diagnosis.Events, verdict *dumpedPod, deadline time.Duration) {
	failed := verdict != nil && verdict.verdict.Explained()
	overdue := failed && verdict.verdict.PastDeadline()
	if removed := p.removed; removed != nil {
		atDeadline := p.revision != "" && removed.AtDeadline(cmp.Or(deadline, removed.deadline))
		if overdue = overdue || atDeadline; overdue || failed && len(removed.pod.Failures) > 0 {
			p.Pod, p.gone = removed.pod, true
		}
	}
	p.Refine(events)
	if p.JudgeReadiness(events); overdue && p.Wait != nil && !p.WasReady && (len(p.Failures) == 0 || p.gone && p.Failures[0].Cause == failure.NeverReady) {
		p.Failures = []failure.Failure{failure.PastDeadline(p.Wait.Detail)}
	}
}

// withVerdicts judges the pods, and keeps the workloads that tell what no pod does.
func withVerdicts(pods []dumpedPod, events diagnosis.Events, deadlines map[types.NamespacedName]time.Duration) (kept []dumpedPod) {
	best, told := bestVerdicts(pods), map[types.NamespacedName]bool{}
	for i := range pods {
		if p := &pods[i]; p.object == "" {
			key := p.familyKey()
			p.judge(events, best[key], deadlines[key])
			told[key] = told[key] || len(p.Failures) > 0 && failure.KindOf(p.Failures[0].Cause) != failure.Benign
		}
	}
	for i := range pods {
		// A refusal is about other pods than those that exist.
		if p := &pods[i]; p.object == "" || best[p.familyKey()] == p && (!told[p.familyKey()] || p.verdict.Cause == failure.PodCreationRefused) {
			kept = append(kept, *p)
		}
	}
	return kept
}
