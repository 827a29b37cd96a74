package diagnosis

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
)

// Deed is what the guard does when it enforces.
type Deed string

// The deeds.
const (
	DeedStop       Deed = "stop"
	DeedCap        Deed = "cap"
	DeedRollBack   Deed = "roll-back"
	DeedQuarantine Deed = "quarantine"
)

var deeds = map[policy.Step]Deed{policy.StepWouldStop: DeedStop, policy.StepWouldCap: DeedCap, policy.StepWouldRollBack: DeedRollBack}

// Withheld is a deed that a dry run has kept the guard from.
type Withheld struct {
	Action Deed      `json:"action"`
	Time   time.Time `json:"time"`
	// Node is the one that it would have quarantined.
	Node string `json:"node,omitempty"`
}

// MayBeInDryRun reports whether the revision fails under a mode that is, or may be, dry-run.
func (r *Revision) MayBeInDryRun() bool {
	settings := r.Snapshot.Settings
	return r.State == guard.StateFailing && (settings.Mode == config.DryRun || settings.ModeSource() == config.Assumed)
}

// Would lists what dry runs have withheld from a revision's present trouble. Only the controller has
// seen the pods fail, so this goes by its word: its Events, and the history that outlasts them.
func (r *Revision) Would(events []corev1.Event, quarantines []*Quarantine) (all []Withheld) {
	var latest Withheld
	if r.MayBeInDryRun() {
		for _, a := range r.Actions(events) {
			// A stable pod would have ended a hold. Nothing would have come after a rollback.
			if deed, ok := deeds[policy.Step(a.Reason)]; ok && !a.Time.Before(r.Snapshot.Pods.Stable) && latest.Action != DeedRollBack {
				latest = Withheld{Action: deed, Time: a.Time.UTC().Truncate(time.Second)}
			}
		}
	}
	if latest.Action != "" {
		all = append(all, latest)
	}
	for _, q := range quarantines {
		if q.State == quarantine.StateDryRun {
			all = append(all, Withheld{Action: DeedQuarantine, Time: q.StartedAt, Node: q.Node})
		}
	}
	return all
}
