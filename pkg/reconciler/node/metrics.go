package node

import (
	"context"
	"errors"
	"sync/atomic"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/quarantine"
)

// nodeCounts has an overdue node as quarantined too.
type nodeCounts map[quarantine.State]int64

// metrics count what the leader does. No attribute names a node.
type metrics struct {
	quarantines, dryRuns metric.Int64Counter
	nodes                atomic.Pointer[nodeCounts]
}

func (m *metrics) register(ctx context.Context) error {
	m.nodes.Store(&nodeCounts{})
	meter := otel.GetMeterProvider().Meter("revisionguard.dev/revision-guard")
	_, errGauge := meter.Int64ObservableGauge("kn.revision_guard.nodes", metric.WithDescription("Nodes by their state of quarantine"),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			for _, state := range quarantine.States() {
				o.Observe((*m.nodes.Load())[state], metric.WithAttributes(attribute.String("state", string(state))))
			}
			return nil
		}))
	var errCounter, errDryRuns error
	m.quarantines, errCounter = meter.Int64Counter("kn.revision_guard.quarantines",
		metric.WithUnit("{quarantine}"), metric.WithDescription("Times that a node was tainted"))
	m.dryRuns, errDryRuns = meter.Int64Counter("kn.revision_guard.dry_run.quarantines",
		metric.WithUnit("{quarantine}"), metric.WithDescription("Times that a dry run would have tainted a node"))
	if err := errors.Join(errGauge, errCounter, errDryRuns); err != nil {
		return err
	}
	// Without a zero before it, a first increase is invisible to rate().
	m.quarantines.Add(ctx, 0)
	m.dryRuns.Add(ctx, 0)
	return nil
}

func (r *reconciler) countNodes(s quarantine.Snapshot, overdue int64) *nodeCounts {
	c := nodeCounts{quarantine.StateOverdue: overdue}
	streaks := r.evidence.Streaks(r.now())
	for _, n := range s.Nodes {
		switch step := streaks[n.Name].Step; {
		case n.Tainted():
			c[quarantine.StateQuarantined]++
		case quarantine.InForce(r.dryRuns[n.Name]):
			c[quarantine.StateDryRun]++
		case n.Open && step.Spares() && s.Settings.Mode != config.Disabled:
			c[step.State()]++
		}
	}
	return &c
}
