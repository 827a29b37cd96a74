package cli

import (
	"fmt"
	"slices"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/history"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// lastDay sums up a revision's history.
type lastDay struct {
	Failures int64       `json:"failures"`
	Cause    guard.Cause `json:"cause"`
	First    time.Time   `json:"first"`
	Last     time.Time   `json:"last"`
	Message  string      `json:"message"`
}

// lastDayOf returns nil if nothing failed.
func lastDayOf(r *diagnosis.Revision, now time.Time) *lastDay {
	tallies := ledger.Merge(r.FailuresSince(now.Add(-history.Span)))
	if len(tallies) == 0 {
		return nil
	}
	return &lastDay{
		Failures: ledger.Total(tallies), Cause: failure.Lead(tallies), Message: failure.Describe(tallies),
		First: view.ToSecond(slices.MinFunc(tallies, func(a, b guard.Tally) int { return a.First.Compare(b.First) }).First),
		Last:  view.ToSecond(slices.MaxFunc(tallies, func(a, b guard.Tally) int { return a.Last.Compare(b.Last) }).Last),
	}
}

// past is empty unless the last day had more than the failures that count now.
func (s *story) past(plugin string, now time.Time) string {
	day := s.LastDay
	if day == nil || day.Failures <= s.Failures {
		return ""
	}
	return fmt.Sprintf("%s, the last at %s: %s. For all of it, run: %s history %s -n %s --since 24h",
		view.Count(day.Failures, "failure"), view.Moment(day.Last, now), day.Message, plugin, s.Name, s.Namespace)
}
