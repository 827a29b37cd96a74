package policy

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// take holds a tripped revision at its survivors.
func take(s Snapshot, now time.Time) Decision {
	if s.rollingWithReadyPods() {
		d := Decision{Phase: Retrying, Step: StepStormContinues, Record: s.Record}
		if s.Record == nil {
			d.Phase = Free
		}
		return d
	}
	record := counted(s)
	if record.HeldAt = now.UTC(); !s.ClassHeld || record.Wanted == 0 {
		record.Wanted = s.Replicas
	}
	return holdAt(s, record, min(survivors(s, record), s.Replicas), now)
}

// whileHeld keeps up a hold until the revision recovers or its retry is due.
func whileHeld(s Snapshot, l Local, now time.Time) Decision {
	record := counted(s)
	if !s.Pods.Stable.Before(record.CountedUntil) {
		return Decision{Phase: Releasing, Step: StepRecovered}
	}
	clearBackoff(record, s.Pods.Stable)

	replicas := record.Replicas
	if slices.ContainsFunc(s.Pods.Failures, endsPods) && !s.rollingWithReadyPods() {
		replicas = min(replicas, survivors(s, record))
	}
	// If the ReplicaSet has yet to act on the hold, this saves a pod that has turned Ready since.
	ready := s.readyPods()
	if s.rolling() {
		// The rest are surge pods, and each replica more would bring more of them.
		ready = min(ready, s.Replicas)
	}
	replicas = withinDemand(s, record, max(replicas, ready))

	d := holdAt(s, record, replicas, now)
	due := !record.RetryAt.IsZero() && !now.Before(record.RetryAt)
	nextCount := s.Record.CountedUntil.Add(reportInterval)
	switch {
	case s.JustStored:
		// The scale comes before any more records.
		d.Record, d.Step, d.Recheck = s.Record, "", now
	case record.RollingBack():
		followRollback(s, &d, now)
	case l.Backoff.Refusals > 0 && l.Backoff.waiting(now):
		// The hold may have just failed to end, and must be kept up meanwhile.
		d.recheckBy(l.Backoff.Until)
	// A cap keeps a revision in reserve from scaling down. But that can take minutes, so one that
	// has tripped since it went into reserve waits out its delay. ReserveSince is in whole seconds.
	case s.Reserve && replicas > 0 && (due || record.HeldAt.Before(s.ReserveSince.Add(time.Second))):
		return Decision{Phase: Releasing, Step: StepReleased}
	case due:
		return beginTrial(s, record, now)
	case len(s.Pods.Failures) > 0 && replicas == s.Record.Replicas && now.Before(nextCount):
		// A storm that the hold cannot end must not cost a write for each pod.
		d.Record = s.Record
		d.recheckBy(nextCount)
	case replicas == s.Record.Replicas && s.writeWouldFailRevision():
		d.Record = s.Record
	}
	return d
}

func holdAt(s Snapshot, record *guard.Record, replicas int32, now time.Time) Decision {
	record.Replicas, record.State = replicas, guard.StateCapped
	d := Decision{Phase: Held, Step: StepCapped, Record: record, Replicas: safeReplicas(s, replicas)}
	if replicas == 0 {
		record.State, d.Step = guard.StateStopped, StepStopped
	} else if record.RollingBack() {
		// A pod is Ready after all.
		record.Rollback = nil
	}
	if s.Record != nil && s.Record.State == record.State {
		d.Step = ""
	}
	if record.RetryAt = nextRetry(s, record); record.RetryAt.After(now) {
		d.Recheck = record.RetryAt
	}
	return d
}

// survivors counts the pods that are or were Ready, and those starting where no pod has ended. A
// node that only rejects pods may just be full, so those that it has admitted count too.
func survivors(s Snapshot, record *guard.Record) int32 {
	bad, failsAdmitted := sets.New[string](), sets.New[string]()
	for _, t := range sinceRetry(record) {
		if endsPods(t) || failure.BlameOf(t) == failure.BlameNode {
			bad.Insert(t.Node)
		}
		if !failure.Rejection(t.Cause) {
			failsAdmitted.Insert(t.Node)
		}
	}
	return s.countPods(func(p ledger.LivePod) bool {
		switch {
		case p.Ready || p.WasReady:
			return true
		case failsAdmitted.Has(p.Node):
			return false
		case bad.Has(p.Node):
			return p.Admitted
		default:
			return bad.Len() > 0 && p.Node != ""
		}
	})
}

// withinDemand lowers a scale to what the Deployment wanted and to max-scale, where those are known.
func withinDemand(s Snapshot, record *guard.Record, replicas int32) int32 {
	return min(replicas, cmp.Or(record.Wanted, replicas), cmp.Or(s.MaxScale, replicas))
}

// safeReplicas is the scale nearest to want that removes no Ready pod. It asks the Deployment as
// well as the pods, since either watch can fall behind.
func safeReplicas(s Snapshot, want int32) int32 {
	if s.rollingWithReadyPods() {
		return max(want, s.Replicas)
	}
	return max(want, min(max(s.readyPods(), s.ReadyReplicas), s.Replicas))
}

func endsPods(t guard.Tally) bool {
	return failure.EffectOf(t.Cause) == failure.Ends
}
