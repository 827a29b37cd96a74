package policy

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// take is rule 4: it holds a tripped revision at its survivors.
func take(s Snapshot, now time.Time) Verdict {
	record := counted(s)
	replicas := min(survivors(s, record), s.Replicas)
	if s.rollingWithReadyPods() || s.BackingOff {
		return Verdict{Record: s.Record, Step: StepStormContinues}
	}
	record.HeldAt = now.UTC()
	return holdAt(s, record, replicas, now)
}

// continueHold keeps up a hold until the revision recovers or its retry is due.
func continueHold(s Snapshot, now time.Time) Verdict {
	record := counted(s)
	if !s.Pods.Stable.Before(record.CountedUntil) {
		return Verdict{Step: StepRecovered}
	}
	clearBackoff(record, s.Pods.Stable)

	replicas := record.Replicas
	if slices.ContainsFunc(s.Pods.Failures, endsPods) && !s.rollingWithReadyPods() {
		replicas = min(replicas, survivors(s, record))
	}
	// If the ReplicaSet has yet to act on the hold, this saves a pod that has turned Ready since.
	replicas = max(replicas, s.readyPods())

	v := holdAt(s, record, replicas, now)
	due := !record.RetryAt.IsZero() && !now.Before(record.RetryAt)
	switch {
	case now.Before(s.HandBackAfter):
		v.recheckBy(s.HandBackAfter)
	// A cap keeps a revision in reserve from scaling down. But that can take minutes, so one that
	// has tripped since it went into reserve waits out its delay. ReserveSince is in whole seconds.
	case s.Reserve && replicas > 0 && (due || record.HeldAt.Before(s.ReserveSince.Add(time.Second))):
		return Verdict{Step: StepReleased, CleanSlate: true}
	case due:
		return retry(s, record, now)
	}
	// A storm that the hold cannot end must not cost a write for each pod.
	if next := s.Record.CountedUntil.Add(reportInterval); len(s.Pods.Failures) > 0 && replicas == s.Record.Replicas && now.Before(next) {
		v.Record = s.Record
		v.recheckBy(next)
	}
	return v
}

func holdAt(s Snapshot, record *guard.Record, replicas int32, now time.Time) Verdict {
	record.Replicas = replicas
	record.State = guard.StateCapped
	v := Verdict{Record: record, Step: StepCapped}
	if replicas == 0 {
		record.State, v.Step = guard.StateStopped, StepStopped
	}
	if s.Record != nil && s.Record.State == record.State {
		v.Step = ""
	}
	if record.RetryAt = nextRetry(s, record); record.RetryAt.After(now) {
		v.Recheck = record.RetryAt
	}
	return v
}

// survivors counts the pods that are or were Ready and, when a node is to blame, those starting
// on other nodes. A node that only rejects pods may just be full, so those that it has admitted count too.
func survivors(s Snapshot, record *guard.Record) int32 {
	blamed, failsAdmitted := sets.New[string](), sets.New[string]()
	for _, t := range sinceRetry(record) {
		if failure.BlameOf(t.Cause) == failure.BlameNode {
			blamed.Insert(t.Node)
		}
		if !failure.Rejection(t.Cause) {
			failsAdmitted.Insert(t.Node)
		}
	}
	return s.countPods(func(p ledger.LivePod) bool {
		switch {
		case p.Ready || p.WasReady:
			return true
		case blamed.Has(p.Node):
			return p.Admitted && !failsAdmitted.Has(p.Node)
		default:
			return blamed.Len() > 0 && p.Node != ""
		}
	})
}

// safeReplicas is the scale nearest to want that removes no Ready pod. It asks the Deployment as
// well as the pods, since either watch can fall behind.
func safeReplicas(s Snapshot, want int32) int32 {
	if s.rollingWithReadyPods() {
		return max(want, s.Replicas)
	}
	return max(want, min(max(s.readyPods(), s.ReadyReplicas), s.Replicas))
}

// rollingWithReadyPods is when no scale-down is safe: a Deployment shares one out among its
// ReplicaSets, whether or not their pods are Ready.
func (s Snapshot) rollingWithReadyPods() bool {
	return s.rolling() && (s.readyPods() > 0 || s.ReadyReplicas > 0)
}

func (s Snapshot) rolling() bool {
	return s.Rolling || slices.ContainsFunc(s.Pods.Live, func(p ledger.LivePod) bool {
		return p.Template != s.Pods.Live[0].Template
	})
}

func endsPods(t guard.Tally) bool {
	return failure.EffectOf(t.Cause) == failure.Ends
}
