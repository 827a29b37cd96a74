// Package diagnosis puts the controller's judgement together for one look at a revision, where the
// controller has a history. It is pure: no client, no clock.
package diagnosis

import (
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/history"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
	"revisionguard.dev/revision-guard/pkg/internal/report"
)

// Subject is a revision with all that could be read of it.
type Subject struct {
	hold.Objects
	Pods []Pod
}

// Revision is what a Subject comes to.
type Revision struct {
	Subject
	State guard.State
	// Cause is empty if the revision is healthy.
	Cause    guard.Cause
	Snapshot policy.Snapshot
	// Causes are the failures that the guard reports.
	Causes []guard.Tally
	// Counted also has those that a hold's record has yet to take in.
	Counted []guard.Tally
	// Uncounted are the other failures that pods still show: benign, cleared or out of the window.
	Uncounted []guard.Tally
	// Problems are the annotations that the guard ignores, and why.
	Problems []string
	// LastDay is its history, with the failures that have yet to be stored.
	LastDay           guard.History
	FailuresPerMinute float64

	// decision is the one that the objects stand under, not the controller's next.
	decision policy.Decision
	now      time.Time
}

// Diagnose judges a revision under the cluster's settings.
func Diagnose(subject Subject, cluster config.Settings, now time.Time) Revision {
	r := Revision{Subject: subject, Snapshot: subject.Snapshot(cluster, now)}
	if subject.Namespace == nil {
		r.Snapshot.Settings = r.Snapshot.Settings.Unread(config.FromNamespace)
	}
	for _, warning := range r.Snapshot.Warnings {
		r.Problems = append(r.Problems, warning.Message)
	}
	record, reported := r.Snapshot.Stored.Hold, r.Snapshot.Reported
	r.State = subject.HoldState(record)
	r.Snapshot = withPods(r.Snapshot, subject.Pods, now)
	r.decision = policy.Decision{Record: record}
	r.Causes = report.Judge(r.Snapshot, r.decision, now).Causes
	r.now = now
	r.LastDay, r.FailuresPerMinute = report.History(r.Snapshot, now), report.FailuresPerMinute(r.Snapshot, now)
	if record == nil && reported.IsFalse() && len(r.Causes) == 0 {
		// The condition tells of a revision that fails slowly up to a minute before its history does.
		recent := history.Since(r.LastDay.Failures, now.Add(-r.Snapshot.Settings.FailureWindow))
		r.Causes = ledger.Merge(slices.DeleteFunc(recent, func(t guard.Tally) bool { return string(t.Cause) != reported.Reason }))
	}
	r.Counted = r.Causes
	if record.Held() {
		r.Counted = ledger.Merge(record.Causes, r.Snapshot.Pods.Failures)
	}
	r.Uncounted = uncounted(subject.Pods, r.Counted)

	r.Cause = failure.Lead(r.Causes)
	if record == nil && reported.IsFalse() && (r.Cause == "" || r.State != "") {
		// The pods that the guard counted may be gone.
		r.Cause, _ = failure.ParseCause(reported.Reason)
	}
	switch {
	case r.State != "":
	case r.Cause != "":
		r.State = guard.StateFailing
	default:
		r.State = guard.StateHealthy
	}
	return r
}

func withPods(s policy.Snapshot, pods []Pod, now time.Time) policy.Snapshot {
	var book ledger.Ledger
	since := s.AccountedUntil()
	for i := range pods {
		pod := pods[i].Pod
		// Only a pod's last exit has a date. This keeps the ledger from counting the earlier ones anew.
		pod.WasReady = pod.WasReady || pod.Created.Before(since)
		if young := !pod.Created.Before(since) && now.Sub(pod.Created) < s.Settings.FailureWindow; young && !pod.Finished {
			// All its exits count. The ledger takes them in only from a pod that has yet to serve.
			starting := pod
			starting.Ready, starting.WasReady = false, false
			book.Observe(&starting, ledger.Sighting{Now: now})
		}
		book.Observe(&pod, ledger.Sighting{Now: now})
	}
	return s.WithPods(&book, now)
}

func uncounted(pods []Pod, counted []guard.Tally) []guard.Tally {
	var all []guard.Tally
	for i := range pods {
		if tally, ok := pods[i].Tally(); ok {
			all = append(all, tally)
		}
	}
	return slices.DeleteFunc(ledger.Merge(all), func(t guard.Tally) bool {
		return slices.ContainsFunc(counted, func(c guard.Tally) bool { return c.Cause == t.Cause && (c.Node == t.Node || c.Node == "") })
	})
}

// Message is what the guard would say of the revision as it stands.
func (r *Revision) Message() v1alpha1.Verdict {
	return report.Judge(r.Snapshot, r.decision, r.now)
}

// Blame says who must act on the revision's cause.
func (r *Revision) Blame() failure.Blame {
	if failure.Lead(r.Causes) == r.Cause {
		return failure.LeadBlame(r.Causes)
	}
	return failure.BlameOf(guard.Tally{Cause: r.Cause})
}

// ReadyPods counts the pods that can serve.
func (r *Revision) ReadyPods() (n int32) {
	for _, pod := range r.Snapshot.Pods.Live {
		if pod.Ready {
			n++
		}
	}
	if r.Deployment == nil {
		// Serving's own count is for those who may read nothing else.
		return max(n, ptr.Deref(r.Revision.Status.ActualReplicas, 0))
	}
	return max(n, r.Snapshot.ReadyReplicas)
}

// RolledBackTo names the revision to which the guard has moved this one's traffic, or is "".
func (r *Revision) RolledBackTo() string {
	if record := r.Snapshot.Stored.Hold; record.RollingBack() && record.Rollback.State == guard.RollbackDone {
		return record.Rollback.To
	}
	return ""
}

// Total adds up tallies.
func Total(tallies []guard.Tally) (n int64) {
	for _, t := range tallies {
		n += int64(t.Count)
	}
	return n
}

// PodsLeft says whether a hint may send the user to a pod.
func (r *Revision) PodsLeft() failure.Presence {
	return report.PodsLeft(r.Snapshot, r.Snapshot.Stored.Hold)
}

// Line is the verdict in one line.
func (r *Revision) Line() string { return report.Line(r.Message()) }

// FailsSlowly reports whether its pods keep failing between good spells.
func (r *Revision) FailsSlowly() bool { return r.now.Before(r.Snapshot.Stored.History.FailingUntil) }
