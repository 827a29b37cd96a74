package report

import (
	"time"

	"knative.dev/pkg/apis"

	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
)

// firstReportDelay lets a moment's trouble pass, such as a pod that waits for a new node's first status.
const firstReportDelay = time.Second

// Report is what to tell of a decision.
type Report struct {
	// Verdict is empty in the mode disabled.
	Verdict v1alpha1.Verdict
	// Publish is set when it is time to write the RevisionHealth, and Expired when it is time to delete it.
	Publish *v1alpha1.Status
	Expired bool
	// Health is the Revision's PodsHealthy condition, or nil for none.
	Health *apis.Condition
	// MarkMessage goes with policy.MarkFail. It alone quotes what a container wrote. It is empty if a
	// mark that stands may quote more than this replica knows.
	MarkMessage string
	// Wait is true while the Revision and its PodAutoscaler are best not written to.
	Wait bool
	// Events have not been sent yet. Sent is what to pass next time, once they have.
	Events, Sent []Event
	// Recheck is when the passing of time alone may change the report, or zero.
	Recheck time.Time
}

// New makes the report of a decision.
func New(s policy.Snapshot, d policy.Decision, sent []Event, now time.Time) (r Report) {
	if s.Settings.Mode != config.Disabled {
		r.Verdict = Judge(s, d, now)
	}
	r.Health = r.condition(s, d, now)
	r.Events, r.Sent = dedupe(s, r.events(s, d), sent)
	r.publish(s, d, now)
	if r.Wait = onlyReports(s, d) && writeWouldFailRevision(s); r.Wait {
		r.Health = s.Reported
	}
	if d.Mark == policy.MarkFail {
		r.MarkMessage = markMessage(s, r.Verdict)
	}
	return r
}

func onlyReports(s policy.Snapshot, d policy.Decision) bool {
	keepsScale := d.Scale == policy.LeaveScale || d.Scale == policy.KeepScale && d.Replicas == s.Replicas
	return keepsScale && d.Step != policy.StepReleased
}

// isDue reports whether a time has come, and sees to a recheck if it has not.
func (r *Report) isDue(t, now time.Time) bool {
	if now.Before(t) {
		r.Recheck = ledger.Earliest(r.Recheck, t)
	}
	return !now.Before(t)
}
