package diagnosis

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
)

// counts reports whether a failure is an event that the guard counts.
func (r *Revision) counts(f failure.Failure) bool {
	return f.Effect != failure.Blocks && r.Snapshot.Settings.Kind(f.Cause) != failure.Benign
}

// occurrences lets new failures be told by which they are, since their times come from the nodes' clocks.
func (r *Revision) occurrences() sets.Set[occurrence] {
	all := sets.New[occurrence]()
	for i := range r.Pods {
		for _, f := range r.Pods[i].Failures {
			if r.counts(f) {
				all.Insert(occurrenceOf(&r.Pods[i], f))
			}
		}
	}
	return all
}

// latestCauses keeps those of an earlier look if their pods are gone, but not a block that has ended.
func (r *Revision) latestCauses(before []guard.Tally) []guard.Tally {
	if len(r.Causes) == 0 {
		if down := r.downAfterExit(); len(down) > 0 {
			return down
		}
		return slices.DeleteFunc(slices.Clone(before), func(t guard.Tally) bool {
			return failure.EffectOf(t.Cause) == failure.Blocks && len(r.Snapshot.Pods.Live) > 0
		})
	}
	return r.Causes
}

func (r *Revision) hasReadyPod() bool {
	return r.Snapshot.ReadyPods() > 0
}

func (r *Revision) lostReadiness() bool {
	return slices.ContainsFunc(r.Pods, func(p Pod) bool { return p.Wait != nil && p.Wait.Stage == StageNotReady })
}

// failsNow is true while a pod is blocked, or is down after an exit. The kubelet's back-off grows to
// five minutes, and that silence is no recovery.
func (r *Revision) failsNow() bool {
	s := r.Snapshot
	return len(s.Pods.Blocked) > 0 || s.Refused != nil && s.Settings.Kind(s.Refused.Cause) != failure.Benign || len(r.downAfterExit()) > 0
}

// downAfterExit also counts the pods whose exits the guard has cleared, as it does when another pod proves stable.
func (r *Revision) downAfterExit() (down []guard.Tally) {
	for i := range r.Pods {
		if p := &r.Pods[i]; !p.Ready && !p.Finished && slices.ContainsFunc(p.Failures, r.counts) {
			tally, _ := p.Tally()
			down = append(down, tally)
		}
	}
	return ledger.Merge(down)
}

// crashLoops lets a pod be that is up again after its restarts, until it exits once more.
func (r *Revision) crashLoops(failedAnew bool) bool {
	// The stop has removed the pods, and only max-restarts stops a revision none of whose pods ended.
	if r.Hold.Held() && !slices.ContainsFunc(r.Hold.Causes, func(t guard.Tally) bool { return failure.EffectOf(t.Cause) != failure.Restarts }) {
		return true
	}
	return policy.CrashLoops(r.Snapshot) && (failedAnew || len(r.downAfterExit()) > 0)
}

// storms is true of a revision that the guard would stop for good for its own fault, and does not.
func (r *Revision) storms(now time.Time) bool {
	if r.Blame != string(failure.BlameWorkload) || failure.EffectOf(r.Cause) != failure.Ends {
		return false
	}
	if r.Published {
		d := r.standingDryRun()
		return d != nil && d.Action == v1alpha1.ActionStop && d.ForGood
	}
	s := r.Snapshot
	s.Settings.Mode = config.DryRun
	d := policy.Decide(s, now)
	return d.Step == policy.StepWouldStop && d.ForGood
}

// givenUp is true if Knative has failed the revision, and no pod is to come that could change that.
// It also fails one for a single exit or a pod that waits for a node, and takes that back.
func (r *Revision) givenUp() bool {
	overdue := r.Deployment != nil && slices.ContainsFunc(r.Deployment.Status.Conditions, func(c appsv1.DeploymentCondition) bool {
		return c.Reason == servingv1.ReasonProgressDeadlineExceeded
	})
	return r.Revision.IsFailed() && (r.Snapshot.Replicas == 0 || overdue ||
		r.Revision.Status.GetCondition(servingv1.RevisionConditionReady).Reason == servingv1.ReasonProgressDeadlineExceeded)
}
