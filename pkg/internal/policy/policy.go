// Package policy decides what should be true of a revision. It is pure: no client, no clock.
// The rules that its comments number are those of docs/how-it-works.md.
package policy

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/apis"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// Snapshot is all that a decision rests on.
type Snapshot struct {
	Revision types.NamespacedName
	UID      types.UID
	Settings config.Settings
	// Pods has no failure that Record has already counted.
	Pods ledger.Summary
	// Record is nil if there is none, or none that is valid.
	Record *guard.Record
	// Reported is the revision's PodsHealthy condition, if it has one.
	Reported *apis.Condition
	// WasReported is true if it had one before. Serving can erase it, by writing a stale status.
	WasReported bool

	// Replicas and ReadyReplicas are the Deployment's.
	Replicas, ReadyReplicas int32
	ProgressDeadline        time.Duration
	// Refused is set while the Deployment cannot create pods.
	Refused *failure.Failure
	// LookingUpSince is when a look-up of Events began that is still under way, or zero.
	LookingUpSince time.Time
	// Cordoned names the cluster's cordoned nodes, where they have been looked up.
	Cordoned []string

	// Rolling is true while the Deployment reports pods of an older template.
	Rolling bool
	// Initialized is the PodAutoscaler's ScaleTargetInitialized.
	Initialized bool
	// MinScale is the revision's own min-scale, or 0. Knative ignores it while Unreachable.
	MinScale    int32
	Unreachable bool
	// Reserve is true when no Route needs the revision, as has been so from ReserveSince.
	Reserve      bool
	ReserveSince time.Time
	// HandBackAfter keeps a hold up after a failed attempt to end it.
	HandBackAfter time.Time
	// SharesRoute is true while a Route names the revision beside another.
	SharesRoute bool
	// Failed is true while ContainerHealthy is False, whoever made it so.
	Failed bool
	// ClassHeld is true until a hand-back has ended.
	ClassHeld bool
	// Leftover is true while anything of a hold remains, apart from its record.
	Leftover bool
	// ReleaseAsked is true while the revision has the release annotation.
	ReleaseAsked bool
	// SlateCleaned is true once the release under way has cleared the failures before it.
	SlateCleaned bool
	// Contested is true while something else keeps undoing the hold.
	Contested bool
	// BackingOff is true while it is too soon to replace a record that something keeps erasing.
	BackingOff bool
}

// Verdict is what should be true.
type Verdict struct {
	// Record is what should be stored. Unless it is Held or on Trial, the autoscaler should be in charge.
	Record *guard.Record
	// Replicas is the scale for a held revision. It is above the record's while lowering it could
	// remove a Ready pod.
	Replicas int32
	// Trial is true while a retry runs one pod without the autoscaler.
	Trial bool
	Mark  Mark
	// Health is the PodsHealthy condition, or nil for none.
	Health *apis.Condition
	Step   Step
	// CleanSlate is true if no failure so far should count again.
	CleanSlate bool
	// KeepDead is how many dead pods to keep, or config.KeepAll.
	KeepDead int
	// Recheck is when the passing of time alone may change the verdict, or zero.
	Recheck time.Time
}

// Mark says what to do about the revision's readiness.
type Mark uint8

const (
	// MarkLeave leaves it as it is.
	MarkLeave Mark = iota
	// MarkFail marks the revision failed, with the reason and message of Health.
	MarkFail
	// MarkLift takes that mark off.
	MarkLift
)

// Step is the news in a verdict. Its value is the reason of the Event that tells it.
type Step string

// Steps that change the record.
const (
	StepStopped   Step = "Stopped"
	StepCapped    Step = "Capped"
	StepRetrying  Step = "Retrying"
	StepReleased  Step = "Released"
	StepRecovered Step = "Recovered"
)

// Steps that the guard would take and does not. They last as long as the storm.
const (
	StepWouldStop      Step = "WouldStop"
	StepWouldCap       Step = "WouldCap"
	StepStormContinues Step = "StormContinues"
)

// Decide applies the rules.
func Decide(s Snapshot, now time.Time) Verdict {
	var v Verdict
	switch {
	case s.ReleaseAsked && s.Record != nil, s.Record == nil && (s.ReleaseAsked || s.ClassHeld) && !s.SlateCleaned:
		v = Verdict{Step: StepReleased, CleanSlate: true}
	case s.Record == nil && s.Settings.Mode == config.Enforce && tripped(s, now):
		// This comes before the rest of a release, which may be stuck behind Knative's webhook.
		v = take(s, now)
	case s.Record == nil && (s.ReleaseAsked || s.Leftover):
		v = Verdict{Step: StepReleased}
	case s.Settings.Mode != config.Enforce:
		v = watchOnly(s)
	case s.Record.Held():
		v = continueHold(s, now)
	case s.Record != nil:
		v = followRetry(s, now)
	}

	if v.Record.Held() {
		v.Replicas = safeReplicas(s, v.Record.Replicas)
	}
	if until := trialEnd(s, v.Record); now.Before(until) {
		v.Trial = true
		v.recheckBy(until)
	}
	v.Mark = mark(s, v)
	v.KeepDead = config.KeepAll
	if s.Settings.Mode == config.Enforce {
		v.KeepDead = s.Settings.KeepFailedPods
	}
	report(s, &v, now)
	if v.Record != nil || len(s.Pods.Failures) > 0 {
		v.recheckBy(s.Pods.Changes)
	}
	return v
}

func (v *Verdict) recheckBy(t time.Time) {
	v.Recheck = ledger.Earliest(v.Recheck, t)
}

// watchOnly releases what is held and, in a dry run, finds what enforcing would have done.
func watchOnly(s Snapshot) Verdict {
	if s.Record != nil {
		return Verdict{Step: StepReleased, CleanSlate: true}
	}
	if s.Settings.Mode == config.DryRun {
		if at := limitReached(s); !at.IsZero() && s.Replicas > 0 {
			switch take(s, at).Step {
			case StepStopped:
				return Verdict{Step: StepWouldStop}
			case StepCapped:
				return Verdict{Step: StepWouldCap}
			default:
			}
		}
	}
	return Verdict{}
}

// mark is the last part of rule 4. A failed revision freezes every Route that names it, and that
// must not block a rollback.
func mark(s Snapshot, v Verdict) Mark {
	switch {
	case v.Record == nil && s.Record == nil && !s.Leftover:
		return MarkLeave
	case v.Record == nil, s.established() && s.SharesRoute:
		return MarkLift
	case v.Record.State == guard.StateStopped && v.Replicas == 0:
		return MarkFail
	default:
		return MarkLeave
	}
}
