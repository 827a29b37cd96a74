package policy

import (
	"cmp"
	"time"
)

// servingPatience bounds the wait for a Serving that is down, or for a revision that stays unreachable,
// as one with no traffic does.
const servingPatience = 10 * time.Second

// Scale says who sets the revision's.
type Scale uint8

const (
	// LeaveScale writes neither the scale nor the class. It is the rule.
	LeaveScale Scale = iota
	// ScaleToZero takes the revision from its autoscaler, and stops it.
	ScaleToZero
	// KeepScale gives a revision that was stopped some pods, while its autoscaler is still kept away.
	KeepScale
	// HandBack does so too, and then gives the revision back. With no replicas it only gives it back.
	HandBack
)

// Mark says what to do about the revision's readiness.
type Mark uint8

const (
	// MarkLeave leaves it as it is.
	MarkLeave Mark = iota
	// MarkFail marks the revision failed, with the cause as the reason.
	MarkFail
	// MarkLift takes that mark off.
	MarkLift
)

// decideScale lowers no scale but for a stop.
func decideScale(s Snapshot, d *Decision, now time.Time) (Scale, int32) {
	phase := PhaseOf(d.Record)
	leavesStop := s.ClassHeld || PhaseOf(s.Stored.Hold) == Stopped
	askedToTryAgain := s.ReleaseAsked && (s.Marked || !s.GivenUpAt.IsZero())
	switch {
	case staysGivenUp(s):
		return HandBack, 0
	case phase == Stopped && s.BackingOff:
		return LeaveScale, 0
	case phase == Stopped:
		return ScaleToZero, 0
	case phase == Free && s.ClassHeld && now.Before(reachableBy(s, d, now)):
		d.recheckBy(reachableBy(s, d, now))
		return KeepScale, max(1, s.Replicas)
	case phase == Free && (leavesStop || askedToTryAgain):
		return HandBack, max(1, s.Replicas)
	case phase == Free && s.Marked:
		// A mark alone is a stale copy that Serving has written back, and asks for no pod.
		return HandBack, 0
	case !leavesStop:
		return LeaveScale, 0
	case phase == Trial && d.Record.Replicas == 0:
		return KeepScale, max(1, s.Replicas)
	case phase == Capped && s.OlderReplica:
		// That replica has pinned the cap, and may yet lead again.
		return LeaveScale, 0
	}

	// Knative ignores the min-scale of a failed revision until Serving sees a Ready pod. It would take
	// a new one's first for its full scale, and move the traffic from a revision that can carry it.
	full, deadline := fullScale(s, d), d.Record.RetriedAt.Add(s.ProgressDeadline)
	minScaleIgnored := s.Failed || s.Unreachable
	if full > 1 && !s.initialized() && minScaleIgnored && now.Before(deadline) {
		d.recheckBy(deadline)
		return KeepScale, max(full, s.Replicas)
	}
	return HandBack, max(1, full, s.Replicas)
}

// reachableBy returns until when a release waits for Serving to see that the mark is lifted, or zero.
// Before that, the first pod makes it unreachable, and the autoscaler would ignore its min-scale.
func reachableBy(s Snapshot, d *Decision, now time.Time) time.Time {
	switch {
	case !s.Unreachable && !s.Behind, s.Traffic.Bypassed, s.Reserve && !s.Newest:
		return time.Time{}
	case d.Step.Taken():
		return now.Add(servingPatience)
	case len(s.Pods.Failures) > 0:
		// It has failed anew, so Serving may be right to mark it.
		return time.Time{}
	case s.AccountedUntil().After(now.Add(servingPatience)):
		// A clock that is far ahead of this one dated the release.
		return time.Time{}
	default:
		return s.AccountedUntil().Add(servingPatience)
	}
}

// fullScale is what the revision must have whatever its load. A new one wanted its initial scale.
func fullScale(s Snapshot, d *Decision) int32 {
	switch wanted := d.Record.Wanted; {
	case s.Reserve:
		return 0
	case s.initialized():
		return s.MinScale
	default:
		return max(s.MinScale, min(wanted, cmp.Or(s.MaxScale, wanted)))
	}
}

// decideMark spares an established revision that shares a Route. A failed revision freezes every Route
// that names it, and that must not keep its owner from moving the traffic.
func decideMark(s Snapshot, d Decision) Mark {
	nothingToUndo := s.Stored.Hold == nil && d.Scale == LeaveScale
	wouldFreezeRoute := s.Established() && s.SharesRoute && !s.Traffic.Bypassed && !d.Record.RollingBack()
	switch {
	case d.Record == nil && (s.Traffic.Bypassed || nothingToUndo):
		return MarkLeave
	case d.Record == nil, staysGivenUp(s), wouldFreezeRoute:
		return MarkLift
	case PhaseOf(d.Record) == Stopped:
		return MarkFail
	default:
		return MarkLeave
	}
}
