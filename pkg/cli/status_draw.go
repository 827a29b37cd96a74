package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/report"
)

func (r statusReport) Draw(page *screen.Page) {
	if len(r.Items) == 0 {
		page.Linef("Nothing is failing, capped or stopped among %s %s.", view.Count(len(r.names), "revision"), cluster.In(r.namespace))
		return
	}
	rows := [][]screen.Cell{screen.Cells("NAMESPACE", "NAME", "STATE", "CAUSE", "BLAME", "FAILURES", "PER MIN", "READY", "RETRIES", "NEXT RETRY", "DRY RUN: WOULD")}
	for _, s := range r.Items {
		row := append(screen.Cells(s.Namespace, s.Name), view.StateCell(s.State))
		row = append(row, screen.Cells(string(s.Cause), string(s.Blame), strconv.FormatInt(s.Failures, 10), s.rate(), s.ready(), s.retries(), s.nextRetry(r.now))...)
		rows = append(rows, append(row, screen.Cell{Text: s.would(r.now), Style: screen.Red}))
	}
	dryRun := slices.ContainsFunc(r.Items, func(s revisionStatus) bool { return len(s.Would) > 0 })
	for i := range rows {
		if r.namespace != "" {
			rows[i] = rows[i][1:]
		}
		if !dryRun {
			rows[i] = rows[i][:len(rows[i])-1]
		}
	}
	page.Table("", rows)
	page.Line()
	for _, s := range r.Items {
		if s.RolledBackTo != "" && s.bypassed {
			page.Linef("%s serves in place of %s. %s", s.RolledBackTo, s.Name, report.GoForward)
		}
	}
	page.Linef("For the fix, run: %s why %s -n %s", r.plugin, r.Items[0].Name, r.Items[0].Namespace)
}

func (s revisionStatus) rate() string {
	return strconv.FormatFloat(s.FailuresPerMinute, 'f', -1, 64)
}

func (s revisionStatus) ready() string {
	if s.Replicas == nil {
		return fmt.Sprintf("%d/?", s.ReadyPods)
	}
	return fmt.Sprintf("%d/%d", s.ReadyPods, *s.Replicas)
}

func (s revisionStatus) retries() string {
	if !s.recorded {
		return ""
	}
	return strconv.Itoa(int(s.Retries))
}

func (s revisionStatus) nextRetry(now time.Time) string {
	switch {
	case !s.recorded:
		return ""
	case s.State == guard.StateRetrying:
		return "under way"
	case s.RolledBackTo != "":
		return "none: rolled back to " + s.RolledBackTo
	case s.RetryAt.IsZero():
		return "none"
	case s.RetryAt.Before(now):
		return view.Moment(s.RetryAt, now) + " (due)"
	}
	return fmt.Sprintf("%s (in %s)", view.Moment(s.RetryAt, now), duration.HumanDuration(s.RetryAt.Sub(now)))
}

func (s revisionStatus) would(now time.Time) string {
	deeds := make([]string, len(s.Would))
	for i, w := range s.Would {
		if deeds[i] = strings.ReplaceAll(string(w.Action), "-", " "); w.Node != "" {
			deeds[i] += " " + w.Node
		} else {
			deeds[i] += " at " + view.Moment(w.Time, now)
		}
	}
	return strings.Join(deeds, ", ")
}
