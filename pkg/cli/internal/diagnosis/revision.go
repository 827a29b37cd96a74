// Package diagnosis puts a revision's verdict beside what its objects and pods show. It is pure: no
// client, no clock.
package diagnosis

import (
	"cmp"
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

// StateDeleted is that of a revision of which only the history is left.
const StateDeleted guard.State = "deleted"

// Subject is a revision with all that was read of it.
type Subject struct {
	hold.Objects
	Pods []Pod
	// Watched is true if a controller runs, and what it has published could be read.
	Watched bool
	// Deleted is true if the Revision only stands in for one, with the name and labels of its RevisionHealth.
	Deleted bool
}

// Revision is a Subject with its verdict.
type Revision struct {
	Subject
	v1alpha1.Status
	// Published is false if the verdict is the plugin's own.
	Published bool
	// Snapshot says what the objects and the pods show at this moment.
	Snapshot policy.Snapshot

	// Named is true of a revision that the user named, and of the newest of a service that they named.
	// Only those have their Traffic.
	Named   bool
	Traffic []Traffic
	// Quarantines are those of the nodes to blame, where they have been read.
	Quarantines []*Quarantine
}

// Diagnose takes the controller's verdict. Where there is none, it makes one with the controller's code.
func Diagnose(subject Subject, cluster config.Settings, now time.Time) Revision {
	s := WithPods(subject.Snapshot(cluster, now), subject.Pods, now)
	if subject.Namespace == nil {
		s.Settings = s.Settings.Unread(config.FromNamespace)
	}
	r := Revision{Subject: subject, Status: s.Stored, Snapshot: s, Published: subject.Watched && judgedByController(s)}
	switch {
	case subject.Deleted:
		r.Status = v1alpha1.Status{Verdict: v1alpha1.Verdict{State: StateDeleted, DryRun: subject.Health.Status.DryRun}, History: s.Stored.History}
	case r.Published:
		r.State = cmp.Or(r.State, guard.StateHealthy)
	default:
		r.judge(now)
	}
	return r
}

// judgedByController takes silence for health, unless the Revision tells of a controller that publishes nothing.
func judgedByController(s policy.Snapshot) bool {
	neverFailed := s.Stored.RevisionUID == "" && s.Stored.Hold == nil && !s.Reported.IsFalse()
	return s.Settings.Mode != config.Disabled && (s.Stored.State != "" || neverFailed)
}

func (r *Revision) judge(now time.Time) {
	s := r.Snapshot
	r.Verdict, r.History = report.Judge(s, policy.Decision{Record: r.Hold, Pods: policy.Pods{Unpaced: r.Unpaced}}, now), report.History(s, now)
	held := r.HoldState(r.Hold)
	if c := s.Reported; r.Hold == nil && c.IsFalse() && (r.Cause == "" || held != "") {
		// The condition is all that can be read of the failures that the guard counted.
		r.Cause, _ = failure.ParseCause(c.Reason)
		r.State, r.Blame = guard.StateFailing, string(failure.BlameOf(guard.Tally{Cause: r.Cause}))
		r.Message, r.Fix = failure.Printable(c.Message, MaxMessage), failure.Hint([]guard.Tally{{Cause: r.Cause, Count: 1}}, r.PodsLeft())
	}
	r.State = cmp.Or(held, r.State)
}

// MaxMessage has room for the guard's longest.
const MaxMessage = 4000

// WithPods fills in a snapshot from one look at the pods, as if the guard had seen them fail.
func WithPods(s policy.Snapshot, pods []Pod, now time.Time) policy.Snapshot {
	var book ledger.Ledger
	since := s.AccountedUntil()
	for i := range pods {
		pod := pods[i].Pod
		// Only a pod's last exit has a date. This keeps the ledger from counting the earlier ones anew.
		pod.WasReady = pod.WasReady || pod.Created.Before(since)
		// The restart count rises when the next run begins, and that run may be good.
		pod.Failures = slices.Clone(pod.Failures)
		for j, f := range pod.Failures {
			pod.Failures[j].RestartCount = max(0, f.Exit-1)
		}
		if young := !pod.Created.Before(since) && now.Sub(pod.Created) < s.Settings.FailureWindow; young && !pod.Finished {
			// All its exits count. The ledger takes them in only from a pod that has yet to serve.
			starting := pod
			starting.Ready, starting.WasReady = false, false
			book.Observe(&starting, ledger.Sighting{Now: now})
		}
		book.Observe(&pod, ledger.Sighting{Now: now})
	}

	// In the mode disabled, the ledger would keep nothing for the history.
	settings := s.Settings
	s.Settings.Mode = config.DryRun
	s = s.WithPods(&book, now)
	s.Settings, s.Pods.EndWitnessed = settings, ledger.Last(s.Pods.Failures)
	for i := range s.Pods.Crashes {
		s.Pods.Crashes[i].Witnessed = s.Pods.EndWitnessed
	}
	return s
}

// Uncounted returns the failures that pods show beside the verdict's: benign, cleared or out of the window.
func (r *Revision) Uncounted() []guard.Tally {
	var all []guard.Tally
	for i := range r.Pods {
		if tally, ok := r.Pods[i].Tally(); ok {
			all = append(all, tally)
		}
	}
	return slices.DeleteFunc(ledger.Merge(all), func(t guard.Tally) bool {
		return slices.ContainsFunc(r.Causes, func(c guard.Tally) bool { return c.Cause == t.Cause && (c.Node == t.Node || c.Node == "") })
	})
}

// FailuresSince returns those of the history, oldest first.
func (r *Revision) FailuresSince(since time.Time) []guard.Tally {
	return history.Since(r.History.Failures, since)
}

// ActionsSince returns what the guard did, oldest first.
func (r *Revision) ActionsSince(since time.Time) []guard.Action {
	actions := []guard.Action{}
	for _, a := range r.History.Actions {
		if a.Time = a.Time.UTC().Truncate(time.Second); !a.Time.Before(since) {
			actions = append(actions, a)
		}
	}
	return actions
}

// ReadyPods counts the pods that can serve.
func (r *Revision) ReadyPods() int32 {
	if r.Deployment == nil {
		// Serving's own count is for those who may read nothing else.
		return max(r.Snapshot.ReadyPods(), ptr.Deref(r.Revision.Status.ActualReplicas, 0))
	}
	return max(r.Snapshot.ReadyPods(), r.Snapshot.ReadyReplicas)
}

// GatedPods counts those that wait at the guard's gate.
func (r *Revision) GatedPods() int {
	return len(slices.DeleteFunc(slices.Clone(r.Snapshot.Pods.Live), func(p ledger.LivePod) bool { return !p.Gated }))
}

// RolledBackTo names the revision to which the guard has moved this one's traffic, or is "".
func (r *Revision) RolledBackTo() string {
	if r.Hold.RollingBack() && r.Hold.Rollback.State == guard.RollbackDone {
		return r.Hold.Rollback.To
	}
	return ""
}

// DrawsTraffic reports whether the traffic has left a revision that failed, and could return if it
// were released: one Ready pod is enough for Knative. No advice may release such a revision.
func (r *Revision) DrawsTraffic() bool {
	return r.Hold.RollingBack() || r.Snapshot.Traffic.Bypassed
}

// PodsLeft says whether a hint may send the user to a pod.
func (r *Revision) PodsLeft() failure.Pods {
	return report.PodsLeft(r.Snapshot, r.Hold)
}
