package view

import (
	"fmt"
	"strings"

	"knative.dev/pkg/apis"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/report"
)

// KnativeVerdict has no message unless the revision's Ready condition names a cause.
func KnativeVerdict(r *diagnosis.Revision) (message, hint string, output *failure.Output) {
	ready := r.Revision.Status.GetCondition(apis.ConditionReady)
	if !ready.IsFalse() {
		return "", "", nil
	}
	verdict, pods := failure.InspectCondition(r.Revision.Name, ready.Reason, ready.Message), r.PodsLeft()
	if !verdict.Explained() {
		return "", "", verdict.Output
	}
	pods.Gone = len(r.Pods) == 0
	return verdict.Describe(), verdict.Hint(pods), verdict.Output
}

// TemplateOf says where an annotation for the next revision goes.
func TemplateOf(r *diagnosis.Revision) string {
	if diagnosis.OfKServe(r.Revision) {
		return "the InferenceService"
	}
	return "the template"
}

// WithoutForce is the advice for one who may not release a revision with no controller.
const WithoutForce = "ask whoever runs the cluster to start it, or deploy a new revision. You lack the rights to release one without the controller"

// Next is the verdict's, unless the user must know something else first.
func Next(r *diagnosis.Revision, g cluster.Guard, plugin string) string {
	switch mode, controller := r.Snapshot.Settings.Mode, g.Controller; {
	case r.State == guard.StateHealthy && r.Snapshot.Traffic.Bypassed && r.Snapshot.Failed:
		return "The traffic stays with an older revision until this one has a Ready pod"
	case r.State == guard.StateHealthy:
		return ""
	case r.State != guard.StateFailing && controller == cluster.NotRunning && r.DrawsTraffic():
		return "Nothing, while no controller runs. " + report.GoForward
	case r.State != guard.StateFailing && controller == cluster.NotRunning && !g.MayForce:
		return "Nothing, while no controller runs: " + WithoutForce
	case r.State != guard.StateFailing && controller == cluster.NotRunning:
		return fmt.Sprintf("Nothing, while no controller runs. To hand it back, run: %s release %s -n %s --force", plugin, r.Revision.Name, r.Revision.Namespace)
	case r.Snapshot.ReleaseAsked:
		return "A release has been asked for"
	case r.RolledBackTo() != "" && !r.Snapshot.Traffic.Bypassed && !r.Snapshot.Newest:
		return "Nothing: it was rolled back to " + r.RolledBackTo() + ", and a newer revision has been deployed since"
	case controller == cluster.NotRunning:
		return "Kubernetes keeps trying, and no controller runs to stop it"
	case r.State != guard.StateFailing, r.Next != "":
		return strings.ReplaceAll(r.Next, KnName, plugin)
	case mode != config.Enforce && r.Snapshot.Settings.ModeSource() != config.Assumed:
		return "Kubernetes keeps trying. The guard will not hold it, since its mode is " + string(mode)
	}
	return "Kubernetes keeps trying. The guard is not holding it"
}

// debugAdvice says how to look into a revision whose pods a stop has removed.
func debugAdvice(r *diagnosis.Revision, g cluster.Guard, plugin string) string {
	keepPods := "the annotation " + guard.AnnotationPrefix + "mode=dry-run on " + TemplateOf(r)
	name, namespace := r.Revision.Name, r.Revision.Namespace
	switch {
	case !r.PodsLeft().Gone:
		return ""
	case r.DrawsTraffic():
		return fmt.Sprintf("For the last output of a container that crashed, run: kubectl describe revision %s -n %s. "+
			"To get a pod that takes no traffic, deploy the image under another service's name, with %s", name, namespace, keepPods)
	case g.Controller == cluster.NotRunning:
		// A plain release needs the controller.
		return "To get a pod and keep it, deploy with " + keepPods
	}
	return fmt.Sprintf("To get a pod back until the next stop, run: %s release %s -n %s. To keep one, deploy with %s", plugin, name, namespace, keepPods)
}

// otherHints returns the fix for each cause behind the lead.
func otherHints(r *diagnosis.Revision) (hints []string) {
	for rest, lead := r.Causes, r.Cause; ; lead = failure.Lead(rest) {
		if rest = ledger.Where(rest, func(t guard.Tally) bool { return t.Cause != lead }); len(rest) == 0 {
			return hints
		}
		hints = append(hints, failure.Hint(rest, r.PodsLeft()))
	}
}
