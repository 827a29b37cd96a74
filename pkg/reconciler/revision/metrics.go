package revision

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"knative.dev/pkg/logging"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
	"revisionguard.dev/revision-guard/pkg/internal/report"
)

const (
	meterName    = "revisionguard.dev/revision-guard"
	metricPrefix = "kn.revision_guard."

	namespaceKey = attribute.Key("k8s.namespace.name")
	causeKey     = attribute.Key("cause")
	stateKey     = attribute.Key("state")
	blameKey     = attribute.Key("blame")
	actionKey    = attribute.Key("action")
	// These are Knative's own names. Only a gauge of troubles may have them, as those are bounded and go away.
	serviceKey  = attribute.Key("kn.service.name")
	revisionKey = attribute.Key("kn.revision.name")
)

func withState[State ~string](s State) metric.MeasurementOption {
	return metric.WithAttributes(stateKey.String(string(s)))
}

func withAction(a v1alpha1.Action) metric.MeasurementOption {
	return metric.WithAttributes(actionKey.String(string(a)))
}

// metrics count what the leader does, so that a sum over the replicas counts nothing twice.
type metrics struct {
	meter                                                          metric.Meter
	failures, holds, retries, releases, rollbacks, dryRuns, pruned metric.Int64Counter
	holdLatency                                                    metric.Float64Histogram
}

func newMetrics(ctx context.Context) *metrics {
	m := &metrics{meter: otel.GetMeterProvider().Meter(meterName)}
	var errs []error
	counter := func(name, unit, description string) metric.Int64Counter {
		c, err := m.meter.Int64Counter(metricPrefix+name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	m.failures = counter("failures", "{failure}", "Pods that ended or were blocked, and container exits")
	m.holds = counter("holds", "{hold}", "Revisions capped or stopped")
	m.retries = counter("retries", "{retry}", "Retries begun")
	m.releases = counter("releases", "{release}", "Holds that ended, by recovery or by a release")
	m.rollbacks = counter("rollbacks", "{rollback}", "Rollbacks that moved the traffic, or were given up")
	m.dryRuns = counter("dry_run.holds", "{hold}", "Storms in which a dry run would have steered, capped, stopped or rolled back a revision")
	m.pruned = counter("pods.pruned", "{pod}", "Dead pods pruned")

	var err error
	m.holdLatency, err = m.meter.Float64Histogram(metricPrefix+"hold.latency",
		metric.WithUnit("s"), metric.WithDescription("Time from the failure that tripped a revision until it is capped, or scaled to zero"),
		metric.WithExplicitBucketBoundaries(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10))
	if err := errors.Join(append(errs, err)...); err != nil {
		logging.FromContext(ctx).Fatalf("Cannot set up metrics: %v", err)
	}

	// Without a zero before it, a first increase is invisible to rate().
	m.holds.Add(ctx, 0, withState(guard.StateCapped))
	m.holds.Add(ctx, 0, withState(guard.StateStopped))
	m.rollbacks.Add(ctx, 0, withState(guard.RollbackDone))
	m.rollbacks.Add(ctx, 0, withState(guard.RollbackAbandoned))
	for _, action := range []v1alpha1.Action{v1alpha1.ActionSteer, v1alpha1.ActionCap, v1alpha1.ActionStop, v1alpha1.ActionRollBack} {
		m.dryRuns.Add(ctx, 0, withAction(action))
	}
	for _, c := range []metric.Int64Counter{m.retries, m.releases, m.pruned} {
		c.Add(ctx, 0)
	}
	return m
}

func (m *metrics) failed(ctx context.Context, namespace string, cause guard.Cause) {
	m.failures.Add(ctx, 1, metric.WithAttributes(namespaceKey.String(namespace), causeKey.String(string(cause))))
}

// count takes in the steps among a decision's Events.
func (m *metrics) count(ctx context.Context, s policy.Snapshot, fresh []report.Event) {
	for _, event := range fresh {
		switch step := policy.Step(event.Reason); step {
		case policy.StepCapped:
			m.holds.Add(ctx, 1, withState(guard.StateCapped))
		case policy.StepStopped:
			m.holds.Add(ctx, 1, withState(guard.StateStopped))
		case policy.StepRolledBack:
			m.rollbacks.Add(ctx, 1, withState(guard.RollbackDone))
		case policy.StepRollbackAbandoned:
			m.rollbacks.Add(ctx, 1, withState(guard.RollbackAbandoned))
		case policy.StepWouldSteer, policy.StepWouldStop, policy.StepWouldCap, policy.StepWouldRollBack:
			m.dryRuns.Add(ctx, 1, withAction(step.Withheld()))
		case policy.StepRetrying:
			m.retries.Add(ctx, 1)
		case policy.StepReleased, policy.StepRecovered:
			if s.Stored.Hold != nil || s.ClassHeld {
				m.releases.Add(ctx, 1)
			}
		default:
		}
	}
}

// observe registers the gauges.
func (m *metrics) observe(all *states, validConfig, leads func() bool) error {
	gauge := func(name, description string, observe func(metric.Int64Observer)) error {
		_, err := m.meter.Int64ObservableGauge(metricPrefix+name, metric.WithDescription(description),
			metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
				observe(o)
				return nil
			}))
		return err
	}
	flag := func(is func() bool) func(metric.Int64Observer) {
		return func(o metric.Int64Observer) {
			if is() {
				o.Observe(1)
			} else {
				o.Observe(0)
			}
		}
	}
	return errors.Join(
		gauge("revisions", "Revisions by state", func(o metric.Int64Observer) {
			counts := map[guard.State]int64{}
			if leads() {
				for _, st := range all.all() {
					counts[cmp.Or(st.shown, guard.StateHealthy)]++
				}
			}
			for _, s := range []guard.State{guard.StateHealthy, guard.StateFailing, guard.StateCapped, guard.StateStopped, guard.StateRetrying} {
				o.Observe(counts[s], withState(s))
			}
		}),
		gauge("config.valid", "1 if the ConfigMap has no bad value and no unknown key", flag(validConfig)),
		gauge("leader", "1 on the replica that leads", flag(leads)),
	)
}

// observeTroubles registers the gauges that name revisions. A series ends with its last observation.
func (m *metrics) observeTroubles(all *states, leads func() bool) error {
	var errs []error
	var gauges []metric.Observable
	gauge := func(name, unit, description string) metric.Float64Observable {
		g, err := m.meter.Float64ObservableGauge(metricPrefix+name, metric.WithUnit(unit), metric.WithDescription(description))
		gauges, errs = append(gauges, g), append(errs, err)
		return g
	}
	inTrouble := gauge("revision.trouble", "", "1 for a revision that is failing, held, or has traffic and no Ready pod")
	rate := gauge("revision.failures_per_minute", "", "The recent rate of a revision's failures")
	outage := gauge("revision.unavailable", "s", "How long a revision has had traffic and no Ready pod")
	dryRun := gauge("revision.dry_run", "", "1 while only a dry run keeps the guard from this action")
	rolledBack := gauge("revision.rolled_back", "", "1 for a revision whose traffic was moved to an older one")
	unlisted := gauge("revisions.unlisted", "", "Revisions in trouble that have no series, because too many are")

	_, err := m.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		var troubles []*trouble
		for _, st := range all.all() {
			if st.trouble != nil && leads() {
				troubles = append(troubles, st.trouble)
			}
		}
		listed, now := toList(troubles, maxListed), time.Now()
		o.ObserveFloat64(unlisted, float64(len(troubles)-len(listed)))
		for _, t := range listed {
			labels := metric.WithAttributes(
				namespaceKey.String(t.snapshot.Revision.Namespace), serviceKey.String(t.service), revisionKey.String(t.snapshot.Revision.Name),
				stateKey.String(string(t.state)), causeKey.String(string(t.cause)), blameKey.String(t.blame))
			o.ObserveFloat64(inTrouble, 1, labels)
			o.ObserveFloat64(rate, report.FailuresPerMinute(t.snapshot, now), labels)
			if !t.unavailableSince.IsZero() {
				o.ObserveFloat64(outage, now.Sub(t.unavailableSince).Seconds(), labels)
			}
			if t.dryRunAction != "" {
				o.ObserveFloat64(dryRun, 1, labels, withAction(t.dryRunAction))
			}
			if t.rolledBack {
				o.ObserveFloat64(rolledBack, 1, labels)
			}
		}
		return nil
	}, gauges...)
	return errors.Join(append(errs, err)...)
}
