package policy

import (
	"strings"

	"knative.dev/pkg/apis"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// The states of a revision that has no record.
const (
	StateHealthy guard.State = "healthy"
	StateFailing guard.State = "failing"
)

// States lists all that a revision can be in.
func States() []guard.State {
	return []guard.State{StateHealthy, StateFailing, guard.StateCapped, guard.StateStopped, guard.StateRetrying}
}

// State is the one that a verdict puts its revision in.
func (v Verdict) State() guard.State {
	switch {
	case v.Record != nil:
		return v.Record.State
	case v.Health.IsFalse():
		return StateFailing
	default:
		return StateHealthy
	}
}

// HoldSaid returns the state of the hold that a PodsHealthy condition tells of, or "" for none.
// It reads back what Message wrote, for when there is no record to read.
func HoldSaid(c *apis.Condition) guard.State {
	switch {
	case !c.IsFalse():
		return ""
	case strings.HasPrefix(c.Message, stoppedPrefix):
		return guard.StateStopped
	case strings.HasPrefix(c.Message, cappedPrefix):
		return guard.StateCapped
	case strings.Contains(c.Message, retryingSince):
		return guard.StateRetrying
	default:
		return ""
	}
}
