package cli

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
)

// quarantinesBehind tells what became of the nodes that are to blame for some failures.
func (e *env) quarantinesBehind(ctx context.Context, failures []guard.Tally) (all []*diagnosis.Quarantine) {
	names := diagnosis.BlamedNodes(failures)
	names = names[:min(len(names), maxRows)]
	quarantines := e.client.Quarantines(ctx, e.client.NamedNodes(ctx, names))
	for _, name := range names {
		if q := quarantines[name]; q != nil {
			all = append(all, q)
		}
	}
	return all
}

// describeQuarantine is one sentence, with no full stop.
func describeQuarantine(q *diagnosis.Quarantine, plugin string, now time.Time) string {
	switch q.State {
	case quarantine.StateQuarantined:
		return fmt.Sprintf("%s was taken out until %s, so new pods go to other nodes", q.Node, view.Moment(q.ExpiresAt, now))
	case quarantine.StateOverdue:
		return fmt.Sprintf("%s was taken out, and its taint is overdue. Run %s release --force --node %s to lift it", q.Node, plugin, q.Node)
	case quarantine.StateDryRun:
		return fmt.Sprintf("%s would be taken out until %s, but node quarantine is in dry-run", q.Node, view.Moment(q.ExpiresAt, now))
	case quarantine.StateOverBudget:
		return q.Node + " was not taken out: more nodes reject pods than max-quarantined-nodes allows, so the nodes may not be the cause"
	default:
		return q.Node + " was not taken out: it is the last node that fits the pods"
	}
}

func (r nodesReport) drawQuarantines(page *screen.Page) {
	rows := [][]screen.Cell{screen.Cells("NODE", "QUARANTINE", "SINCE", "UNTIL", "REJECTIONS", "RELAPSES", "CAUSE")}
	examples := map[quarantine.State]*diagnosis.Quarantine{}
	for _, n := range r.Items {
		q := n.Quarantine
		if q == nil {
			continue
		}
		state := screen.Cell{Text: string(q.State), Style: screen.Yellow}
		if q.Tainted() {
			state.Style = screen.Red
		}
		rows = append(rows, append([]screen.Cell{{Text: q.Node}, state}, screen.Cells(view.Moment(q.StartedAt, r.now), view.Moment(q.ExpiresAt, r.now),
			strconv.Itoa(int(q.Rejections)), strconv.Itoa(int(q.Relapses)), string(q.Cause))...))
		if examples[q.State] == nil {
			examples[q.State] = q
		}
	}
	if len(examples) == 0 {
		return
	}
	page.Table("", rows)
	page.Line()
	for _, state := range quarantine.States() {
		if q := examples[state]; q != nil {
			page.Linef("%s.", describeQuarantine(q, r.plugin, r.now))
		}
	}
}
