package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/history"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

type historyReport struct {
	Controller cluster.Liveness `json:"controller"`
	Since      time.Time        `json:"since"`
	// Items have the most failures first.
	Items []revisionHistory `json:"items"`
	// DryRuns has the namespaces in which a dry run kept the guard from something.
	DryRuns []dryRunSum `json:"dryRuns,omitempty"`

	plugin, namespace string
	// named is true if the user asked for one service or revision.
	named   bool
	checked int
	span    period
	now     time.Time
}

type revisionHistory struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	Service   string `json:"service,omitempty"`
	// State is the present one. The rest is of the period.
	State    guard.State      `json:"state"`
	Cause    guard.Cause      `json:"cause,omitempty"`
	Blame    failure.Blame    `json:"blame,omitempty"`
	Failures int64            `json:"failures"`
	Timeline []timelineEntry  `json:"timeline"`
	Actions  []guard.Action   `json:"actions"`
	DryRun   *v1alpha1.DryRun `json:"dryRun,omitempty"`

	tallies []guard.Tally
}

type historyOptions struct {
	*env
	output     *output
	everywhere bool
	since      *period
}

func newHistoryCommand(e *env) *cobra.Command {
	o := &historyOptions{env: e}
	cmd := &cobra.Command{
		Use:   "history [NAME]",
		Short: "Tell what has failed in the last day, how often and where, and what the guard did",
		Long: "Tell what has failed, how often, on which nodes, and what the guard did, though it has recovered since.\n\n" +
			"NAME is a revision, a service, or isvc/NAME. The guard keeps a day of history for each revision, also after that is deleted.\n" +
			"After a dry run, it tells what the guard would have done, and what then recovered unaided.",
		Example: e.examples(
			"What failed overnight, anywhere?", "history -A",
			"One service's last hour", "history model --since 1h",
			"The whole day, for a script", "history --since 24h -o json"),
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: e.completer(revisionAndServiceNames),
	}
	o.output, o.since = e.addOutputFlags(cmd), sinceFlag(cmd, 12*time.Hour)
	addAllNamespacesFlag(cmd, &o.everywhere)
	return e.bind(cmd, o)
}

func (o *historyOptions) Validate(args []string) error {
	if len(args) > 0 && o.everywhere {
		return errors.New("a name needs its namespace: give -n in place of -A")
	}
	return nil
}

func (o *historyOptions) Run(ctx context.Context, args []string) error {
	r := historyReport{Items: []revisionHistory{}, plugin: o.name, named: len(args) > 0}
	revisions, err := o.readHistories(ctx, &r, args, o.everywhere)
	if err != nil {
		return err
	}
	r.span, r.now = o.kept(*o.since), o.client.Now()
	r.Since = view.ToSecond(r.span.before(r.now))
	for i := range revisions {
		if h := historyOf(&revisions[i], r.Since); h.Failures > 0 || len(h.Actions) > 0 || h.DryRun != nil {
			r.Items = append(r.Items, h)
		}
	}
	slices.SortStableFunc(r.Items, func(a, b revisionHistory) int { return cmp.Compare(b.Failures, a.Failures) })
	r.DryRuns = sumDryRuns(r.Items)
	o.noteGaps(revisions)
	return o.output.print(r)
}

// readHistories reads all revisions if there is no name, and notes in the report where it looked.
func (o *historyOptions) readHistories(ctx context.Context, r *historyReport, names []string, everywhere bool) ([]diagnosis.Revision, error) {
	if len(names) == 0 {
		selection, err := o.selectAll(ctx, everywhere)
		if err != nil {
			return nil, err
		}
		g := o.client.Guard(ctx, selection.Namespace)
		r.Controller, r.namespace, r.checked = g.Controller, selection.Namespace, len(selection.Revisions)
		overview, err := o.client.Overview(ctx, g, selection)
		return overview.Revisions, err
	}
	namespace, err := o.open()
	if err != nil {
		return nil, err
	}
	targets, err := o.client.Expand(ctx, namespace, names[0])
	if err != nil {
		return nil, err
	}
	var subjects []diagnosis.Subject
	for _, target := range targets {
		selection, err := o.client.Find(ctx, namespace, target)
		if err != nil && !errors.As(err, new(cluster.NoRevisionError)) {
			return nil, err
		}
		deleted := o.client.Deleted(ctx, selection, namespace, target)
		if err != nil && len(deleted) == 0 {
			return nil, err
		}
		subjects = slices.Concat(subjects, o.client.Survey(ctx, selection), deleted)
	}
	g := o.client.Guard(ctx, namespace)
	r.Controller, r.namespace, r.checked = g.Controller, namespace, len(subjects)
	return o.client.Diagnose(g, subjects), nil
}

// noteGaps warns of what the histories lack.
func (o *historyOptions) noteGaps(revisions []diagnosis.Revision) {
	disabled := 0
	for i := range revisions {
		rev := &revisions[i]
		if rev.Snapshot.Settings.Mode == config.Disabled && !rev.Deleted {
			disabled++
		}
		for _, w := range rev.Snapshot.Warnings {
			if strings.HasPrefix(w.Message, guard.HistoryAnnotation) {
				o.client.Note("%s %s: %s", rev.Revision.Name, cluster.In(rev.Revision.Namespace), w.Message)
			}
		}
	}
	if disabled > 0 {
		o.client.Note("the guard is disabled for %s, and adds nothing to the history there", view.Count(disabled, "revision"))
	}
}

func historyOf(r *diagnosis.Revision, since time.Time) revisionHistory {
	tallies := r.FailuresSince(since)
	h := revisionHistory{
		Name: r.Revision.Name, Namespace: r.Revision.Namespace, Service: r.Revision.Labels[serving.ServiceLabelKey], State: r.State,
		Failures: ledger.Total(tallies), Timeline: timelineOf(tallies, nil), Actions: r.ActionsSince(since), DryRun: r.DryRunSince(since), tallies: tallies,
	}
	if len(tallies) > 0 {
		h.Cause, h.Blame = failure.Lead(tallies), failure.LeadBlame(tallies)
	}
	return h
}

// period is the value of --since.
type period time.Duration

func sinceFlag(cmd *cobra.Command, byDefault time.Duration) *period {
	since := period(byDefault)
	cmd.Flags().Var(&since, "since", "How far back to look, up to 24h")
	completeFlag(cmd, "since", cobra.FixedCompletions([]string{"10m", "1h", "12h", "24h"}, cobra.ShellCompDirectiveNoFileComp))
	return &since
}

// String leaves out the units that are zero, as in 12h.
func (p period) String() string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(time.Duration(p).String())
}

func (*period) Type() string { return "duration" }

// Set also takes whole days, which Go's durations lack.
func (p *period) Set(value string) error {
	d, err := time.ParseDuration(value)
	if days, ok := strings.CutSuffix(value, "d"); ok {
		var n uint64
		n, err = strconv.ParseUint(days, 10, 16)
		d = time.Duration(n) * 24 * time.Hour
	}
	if err != nil || d < time.Second {
		return errors.New("want a duration of a second or more, such as 30m or 12h")
	}
	*p = period(d)
	return nil
}

func (p period) before(now time.Time) time.Time { return now.Add(-time.Duration(p)) }

// kept cuts a period to what the guard keeps, and says so.
func (e *env) kept(asked period) period {
	kept := min(asked, period(history.Span))
	if kept < asked {
		e.client.Note("the guard keeps %s of history, so that is all that is shown; for more, use its metrics in Prometheus", kept)
	}
	return kept
}
