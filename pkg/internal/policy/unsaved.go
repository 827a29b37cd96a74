package policy

import (
	"cmp"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
)

// StoreInterval spaces the attempts to store a record, each of which can keep the next scale write
// waiting.
const StoreInterval = 3 * time.Second

// Unsaved keeps a hold in memory while no record can be stored, as when Knative's webhook is down.
// The zero value is ready to use.
type Unsaved struct {
	record        *guard.Record
	nextStore     time.Time
	handBackAfter time.Time
	// owesWake is true while the guard may have scaled the revision to zero with no record.
	owesWake bool
	// led is true once this replica has decided on the revision as the leader.
	led bool
}

// Holding reports whether there is a hold whose record is only here.
func (u *Unsaved) Holding() bool {
	return u.record != nil
}

// Keep notes a hold that goes ahead without its record.
func (u *Unsaved) Keep(record *guard.Record) {
	u.record, u.owesWake = record, true
}

// Drop notes that the hold is stored, or over.
func (u *Unsaved) Drop() {
	u.record = nil
}

// StandBy notes that another replica leads. What that one leaves behind is not known here.
func (u *Unsaved) StandBy() {
	u.record, u.led = nil, false
}

// StoreFailed notes a failed attempt to store a hold.
func (u *Unsaved) StoreFailed(now time.Time) {
	u.nextStore = now.Add(StoreInterval)
}

// Waiting reports whether it is too soon for another attempt to store the hold.
func (u *Unsaved) Waiting(now time.Time) bool {
	return u.Holding() && now.Before(u.nextStore)
}

// HandBackFailed notes a failed attempt to end a hold. The autoscaler is still away, so the hold
// must go on being kept.
func (u *Unsaved) HandBackFailed(now time.Time) {
	u.handBackAfter = now.Add(StoreInterval)
}

// Newest chooses between the stored record and the one in memory. A write can land for all its
// error, so the stored one may be that one, or the retry that followed it.
func (u *Unsaved) Newest(stored *guard.Record, landed func(*guard.Record) bool) *guard.Record {
	if u.Holding() && stored != nil && (landed(u.record) || stored.RetriedAt.After(u.record.HeldAt)) {
		u.Drop()
	}
	return cmp.Or(u.record, stored)
}

// Amend adds to a snapshot what the objects cannot tell.
func (u *Unsaved) Amend(s Snapshot) Snapshot {
	// A release cannot get through while a record cannot, and must not end that hold meanwhile.
	s.ReleaseAsked = s.ReleaseAsked && !u.Holding()
	s.HandBackAfter = u.handBackAfter
	return s
}

// KeepDead is how many dead pods to keep. For the next leader, the newest is the only sign of this
// hold, and Prune keeps the first before it.
func (u *Unsaved) KeepDead(v Verdict) int {
	if u.Holding() && v.KeepDead != config.KeepAll {
		return max(v.KeepDead, 2)
	}
	return v.KeepDead
}

// WakeDue reports whether a stop that left no trace but its scale may have to be ended now. That
// may be an earlier leader's, of which the only sign is pods that have lately failed when this one
// first looks. Once it is due, it stays so until Woken.
func (u *Unsaved) WakeDue(s Snapshot, v Verdict) bool {
	inherited := !u.led && s.Settings.Mode == config.Enforce && len(s.Pods.Failures) > 0
	u.led, u.owesWake = true, u.owesWake || inherited || s.ReleaseAsked
	return u.owesWake && !v.Record.Held()
}

// Woken notes that the revision is not left at zero by the guard.
func (u *Unsaved) Woken() {
	u.owesWake = false
}
