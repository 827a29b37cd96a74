// Package policy decides what to do with a revision's pods and its scale. It is pure: no client, no
// clock. Treat is for the webhook, and Decide for the reconciler.
package policy

import "revisionguard.dev/revision-guard/pkg/apis/guard"

// Phase is where a revision is in the lifecycle. Decide has one function for each, and
// docs/how-it-works.md the table of changes between them.
type Phase string

const (
	// Free has no hold. Its pods may be failing, and steered.
	Free Phase = "Free"
	// Capped has pods that work. Its new pods wait at a gate.
	Capped Phase = "Capped"
	// Stopped has no pod that works, and is kept at zero.
	Stopped Phase = "Stopped"
	// Trial is a retry whose pods have yet to pass or fail.
	Trial Phase = "Trial"
	// Retrying has passed its trial, and has yet to recover.
	Retrying Phase = "Retrying"
)

// PhaseOf goes by the record alone, which may be nil.
func PhaseOf(record *guard.Record) Phase {
	switch {
	case record == nil:
		return Free
	case record.State == guard.StateCapped:
		return Capped
	case record.State == guard.StateStopped:
		return Stopped
	case record.TrialPods > 0:
		return Trial
	default:
		return Retrying
	}
}

// Step is the news in a decision. Its value is the reason of the Event that tells it.
type Step string

// Steps that change the record.
const (
	StepStopped   Step = "Stopped"
	StepCapped    Step = "Capped"
	StepRetrying  Step = "Retrying"
	StepReleased  Step = "Released"
	StepRecovered Step = "Recovered"

	StepRolledBack        Step = "RolledBack"
	StepRollbackAbandoned Step = "RollbackAbandoned"
)

// Steps that the guard would take and does not. They last as long as the storm.
const (
	StepWouldSteer     Step = "WouldSteer"
	StepWouldCap       Step = "WouldCap"
	StepWouldStop      Step = "WouldStop"
	StepWouldRollBack  Step = "WouldRollBack"
	StepStormContinues Step = "StormContinues"
)

// Taken reports whether the step changes the record.
func (s Step) Taken() bool {
	return s != "" && s != StepStormContinues && s.Withheld() == ""
}
