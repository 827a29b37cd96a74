package diagnosis

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

const (
	// eventLag is how far an Event's time may be from the record's time for the same step.
	eventLag = 3 * time.Second
	// maxWriteTime is how long after a step's time in the history its Event can be made.
	maxWriteTime = 30 * time.Second
)

// Action is something that the guard did or said.
type Action = guard.Action

// Actions lists what the guard did to a revision, oldest first. The history outlasts Events, but is
// written once a minute. So Events add what it lacks, and the record the latest hold and retry.
func (r *Revision) Actions(events []corev1.Event) []Action {
	actions := append([]Action{}, r.Snapshot.Stored.History.Actions...)
	for i := range actions {
		actions[i].Time = actions[i].Time.UTC().Truncate(time.Second)
	}
	actions = append(actions, r.unstored(events)...)
	slices.SortStableFunc(actions, func(a, b Action) int { return a.Time.Compare(b.Time) })
	return actions
}

// unstored leaves out of the guard's Events as much as the history has. Either can count several steps as one.
func (r *Revision) unstored(all []corev1.Event) (actions []Action) {
	var events []*corev1.Event
	for i := range all {
		if e := &all[i]; e.InvolvedObject.UID == r.Revision.UID && e.Source.Component == guard.Component {
			events = append(events, e)
		}
	}
	slices.SortStableFunc(events, func(a, b *corev1.Event) int { return failure.LastSeen(a).Compare(failure.LastSeen(b)) })

	stored := r.Snapshot.Stored.History.Actions
	matched := make([]int32, len(stored))
	for _, e := range events {
		last, count := failure.LastSeen(e).UTC(), max(1, e.Count)
		first := ledger.Earliest(e.FirstTimestamp.Time, last)
		for i, a := range stored {
			// One that stands for several has the time of the last.
			if a.Reason == e.Reason && a.Time.After(first.Add(-maxWriteTime)) && (a.Count > 1 || a.Time.Before(last.Add(time.Second))) {
				n := min(count, a.Count-matched[i])
				count, matched[i] = count-n, matched[i]+n
			}
		}
		if count > 0 {
			detail := failure.Printable(cmp.Or(e.Annotations[guard.SummaryAnnotation], e.Message), failure.MaxDetail)
			actions = append(actions, Action{Time: last, Reason: e.Reason, Count: count, Detail: detail})
		}
	}
	return actions
}
