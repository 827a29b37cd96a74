package diagnosis

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
	"revisionguard.dev/revision-guard/pkg/internal/report"
)

// ActionQuarantine is taken against a node, and so is in no revision's status.
const ActionQuarantine v1alpha1.Action = "quarantine"

// Withheld is an action that a dry run has kept the guard from.
type Withheld struct {
	Action v1alpha1.Action `json:"action"`
	Time   time.Time       `json:"time"`
	// Node is the one that it would have quarantined.
	Node string `json:"node,omitempty"`
}

// Would lists what dry runs have withheld from a revision's present trouble.
func (r *Revision) Would() (all []Withheld) {
	settings := r.Snapshot.Settings
	if d := r.standingDryRun(); d != nil && (settings.Mode == config.DryRun || settings.ModeSource() == config.Assumed) {
		all = append(all, Withheld{Action: d.Action, Time: d.Time.UTC()})
	}
	for _, q := range r.Quarantines {
		if q.State == quarantine.StateDryRun {
			all = append(all, Withheld{Action: ActionQuarantine, Time: q.StartedAt, Node: q.Node})
		}
	}
	return all
}

func (r *Revision) standingDryRun() *v1alpha1.DryRun {
	if r.DryRun == nil || r.DryRun.RecoveredAt != nil || r.State != guard.StateFailing {
		return nil
	}
	return r.DryRun
}

// DryRunSince sums up a period's dry run, or returns nil. It has the strongest action. A recovery is told
// only after a stop for good, since that is the harm that enforcing would have done.
func (r *Revision) DryRunSince(since time.Time) *v1alpha1.DryRun {
	var sum v1alpha1.DryRun
	add := func(action v1alpha1.Action, at time.Time) {
		if action.StrongerThan(sum.Action) {
			sum.Action, sum.Time.Time = action, at
		}
	}
	// The status has the latest trouble, even if that began before the period.
	if d := r.DryRun; d != nil && (!d.Time.Time.Before(since) || r.standingDryRun() != nil || d.RecoveredAt != nil && d.RecoveredAt.After(since)) {
		if add(d.Action, d.Time.Time); d.ForGood {
			sum.ForGood, sum.RecoveredAt = true, d.RecoveredAt
		}
	}
	for _, a := range r.ActionsSince(since) {
		add(policy.Step(a.Reason).Withheld(), a.Time)
		if a.Reason == report.ReasonRecoveredUnaided && sum.RecoveredAt == nil {
			add(v1alpha1.ActionStop, a.Time)
			sum.ForGood, sum.RecoveredAt = true, &metav1.Time{Time: a.Time}
		}
	}
	if sum.Action == "" {
		return nil
	}
	sum.ForGood = sum.ForGood || sum.Action == v1alpha1.ActionRollBack
	return &sum
}
