// Package config reads the guard's settings from its ConfigMap, and from the annotations of a
// namespace and a revision. It is pure, and never fails: what it cannot accept it reports as a Problem.
package config

import (
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// Mode says how much the guard may do.
type Mode string

// The modes, from the strongest to the weakest.
const (
	Enforce  Mode = "enforce"
	DryRun   Mode = "dry-run"
	Disabled Mode = "disabled"
)

func (m Mode) weakerThan(other Mode) bool {
	return m != other && (m == Disabled || other == Enforce)
}

// Rate is a number of failures in a period. A Count of 0 is no limit.
type Rate struct {
	Count int
	Per   time.Duration
}

const (
	// AutoRetries is the MaxRetries that retries a new revision until its progress deadline.
	AutoRetries = -1
	// KeepAll is the KeepFailedPods that never prunes.
	KeepAll = -1
)

// Settings is a complete and valid set of settings. Copies share the map and the set, so neither
// may be changed.
type Settings struct {
	Mode           Mode
	MaxFailures    int
	MaxRestarts    int
	MaxFailureRate Rate
	FailureWindow  time.Duration
	StableAfter    time.Duration
	RetryDelay     time.Duration
	MaxRetryDelay  time.Duration
	MaxRetries     int
	KeepFailedPods int
	// ReviveWindow is 0 for no retry past a progress deadline.
	ReviveWindow time.Duration
	// RollbackWindow is 0 for no rollback.
	RollbackWindow time.Duration
	// CauseKinds holds the kinds that were set. Kind also knows the others.
	CauseKinds         map[guard.Cause]failure.Kind
	ExcludedNamespaces sets.Set[string]
	Quarantine         Quarantine

	// sources is in the order of keys.
	sources [keyCount]Source
	// restrained is set while a mistake keeps the guard from enforcing, even in a namespace that asks to.
	restrained bool
}

// Quarantine is the settings for bad nodes.
type Quarantine struct {
	Mode     Mode
	After    int
	Duration time.Duration
	MaxNodes intstr.IntOrString
}

// Defaults returns the settings of an empty ConfigMap.
func Defaults() Settings {
	return Settings{
		Mode:           Enforce,
		MaxFailures:    3,
		MaxRestarts:    5,
		MaxFailureRate: Rate{Count: 10, Per: time.Minute},
		FailureWindow:  30 * time.Minute,
		StableAfter:    30 * time.Second,
		RetryDelay:     2 * time.Second,
		MaxRetryDelay:  2 * time.Minute,
		MaxRetries:     AutoRetries,
		ReviveWindow:   time.Hour,
		KeepFailedPods: 3,
		Quarantine:     Quarantine{Mode: DryRun, After: 3, Duration: 2 * time.Minute, MaxNodes: intstr.FromString("10%")},
	}
}

// Kind returns the kind of a cause under these settings.
func (s Settings) Kind(c guard.Cause) failure.Kind {
	if kind, ok := s.CauseKinds[c]; ok {
		return kind
	}
	return failure.KindOf(c)
}

// QuarantineInForce returns the settings for bad nodes with the cluster's mode, if that is the weaker.
func (s Settings) QuarantineInForce() Quarantine {
	if s.Mode.weakerThan(s.Quarantine.Mode) {
		s.Quarantine.Mode = s.Mode
	}
	return s.Quarantine
}

// Budget returns how many of a cluster's nodes may be quarantined at once. A percentage is rounded
// down, but only 0% allows none.
func (q Quarantine) Budget(nodes int) int {
	// parseMaxNodes has refused what this would.
	roundedDown, _ := intstr.GetScaledValueFromIntOrPercent(&q.MaxNodes, nodes, false)
	roundedUp, _ := intstr.GetScaledValueFromIntOrPercent(&q.MaxNodes, nodes, true)
	return max(roundedDown, min(roundedUp, 1))
}
