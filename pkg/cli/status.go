package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/utils/ptr"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

const (
	// tick moves a watch's countdowns on. It makes no request.
	tick = time.Second
	// rereadInterval lets old failures go from the plugin's own verdicts, and notices a controller that has ended.
	rereadInterval = time.Minute
	// restFactor times as long as a read took is the pause before the next. That spares a large cluster.
	restFactor = 3
	// maxRead bounds that, after a read that hung.
	maxRead = 2 * time.Second

	clearScreen = "\x1b[H\x1b[2J"
)

type statusOptions struct {
	*env
	selection
	output *output
	watch  bool
}

func newStatusCommand(e *env) *cobra.Command {
	o := &statusOptions{env: e}
	cmd := &cobra.Command{
		Use:   "status [NAME...]",
		Short: "List the revisions that are failing, capped or stopped",
		Long: "List the revisions that are failing, capped or stopped.\n\n" +
			"NAME is a revision, a service, or isvc/NAME. That revision, or the service's newest, is listed even if it is healthy.",
		Example: e.examples(
			"In the current namespace", "status",
			"One service, with the fix", "status model -o wide",
			"One team's, in all namespaces, for a script", "status -A -l team=shop -o json",
			"Follow an incident until Ctrl-C", "status --watch"),
		Args:              cobra.ArbitraryArgs,
		ValidArgsFunction: e.completer(revisionAndServiceNames),
	}
	o.output = e.addOutputFlags(cmd, formatWide, formatName)
	addAllNamespacesFlag(cmd, &o.everywhere)
	o.addSelectorFlag(cmd, "revisions")
	cmd.Flags().BoolVarP(&o.watch, "watch", "w", false, "Keep running, and print each change")
	return e.bind(cmd, o)
}

func (o *statusOptions) Run(ctx context.Context, names []string) error {
	q, err := o.query(o.env, names)
	if err != nil {
		return err
	}
	status, err := o.status(ctx, q)
	switch {
	case err != nil:
		return err
	case !o.watch:
		return o.output.print(status)
	}
	q.IgnoreMissing = true
	w := statusWatch{statusOptions: o, query: q, podsWatched: status.Unjudged, terminal: o.output.forPeople() && printers.AllowsColorOutput(o.Out)}
	return w.run(ctx, status.Namespace)
}

func (o *statusOptions) status(ctx context.Context, q cluster.Query) (view.Status, error) {
	r, err := o.read(ctx, q)
	if err != nil {
		return view.Status{}, err
	}
	o.noteWeakGuard(ctx, r.Guard, r.Namespace)
	r.Revisions = slices.DeleteFunc(r.Revisions, func(rev diagnosis.Revision) bool {
		return !rev.Named && (rev.Replaced || rev.State == guard.StateHealthy)
	})
	o.client.AddQuarantines(ctx, r.Revisions)
	return view.NewStatus(r), nil
}

// noteWeakGuard warns of a guard that steers or stops nothing.
func (o *statusOptions) noteWeakGuard(ctx context.Context, g cluster.Guard, namespace string) {
	note := o.client.Note
	if g.Webhook == guard.WebhookUnreachable {
		note("the API server does not reach the guard's webhook, so no pod is steered or paced. For the fix, whoever runs the cluster can run: "+
			"kubectl -n %s logs -l app.kubernetes.io/name=%s --tail=-1 | grep webhook", o.client.GuardNamespace(ctx), guard.Component)
	}
	var enforcing int
	for name := range g.Namespaces {
		if g.ModeIn(name) == config.Enforce {
			enforcing++
		}
	}
	switch mode := g.ModeIn(namespace); {
	case mode == config.Enforce:
	case mode == config.DryRun && g.Settings.Restrained():
		note("the guard is in dry-run in every namespace, and stops no storm, until the mistake in %s is mended", guard.ConfigName)
	case mode == config.DryRun && g.Namespaces == nil:
		note("the cluster's mode is dry-run, so the guard stops no storm unless a Namespace says enforce")
	case namespace == metav1.NamespaceAll && enforcing > 0:
		note("the cluster's mode is dry-run, so the guard stops storms in only %s", view.Count(enforcing, "namespace"))
	default:
		note("the guard's mode %s is %s, so it stops no storm", cluster.In(namespace), mode)
	}
}

// statusWatch is status --watch between two looks.
type statusWatch struct {
	*statusOptions
	query cluster.Query
	// terminal is true where the whole table is drawn again, in place of a line for each change.
	terminal bool

	// shown is nil before the first look.
	shown *view.Status
	// readAt is when the cluster was last read, and restUntil when it next may be. stale is true if it has changed since.
	readAt, restUntil time.Time
	stale             bool
	// podsWatched is true once some verdict has been the plugin's own.
	podsWatched, lost bool
}

func (w *statusWatch) run(ctx context.Context, namespace string) (err error) {
	ctx, stop := interruptible(ctx)
	defer stop()
	for err == nil {
		// It ends with no error when the pods have to be watched too.
		err = w.client.Follow(ctx, namespace, cluster.Everything(namespace).Sources(w.podsWatched), func(changed bool, lost error) (time.Time, error) {
			return w.look(ctx, changed, lost)
		})
	}
	if ctx.Err() != nil {
		// That is how a watch is meant to end.
		return nil
	}
	return err
}

func (w *statusWatch) look(ctx context.Context, changed bool, lost error) (again time.Time, err error) {
	status, now := ptr.Deref(w.shown, view.Status{}), w.now()
	w.stale = w.stale || changed || w.lost || now.Sub(w.readAt) >= rereadInterval
	if w.stale && !now.Before(w.restUntil) {
		w.client.ClearNotes()
		fresh, err := w.status(ctx, w.query)
		switch err = cmp.Or(ctx.Err(), err, w.client.Missed()); {
		case err != nil && (w.shown == nil || ctx.Err() != nil):
			return time.Time{}, err
		case err != nil:
			lost = err
		case fresh.Unjudged && !w.podsWatched:
			w.podsWatched = true
			return time.Time{}, cluster.ErrSeenEnough
		default:
			status, w.readAt, w.restUntil, w.stale = fresh.Following(status), now, now.Add((1+restFactor)*min(w.now().Sub(now), maxRead)), false
		}
	}
	if lost != nil {
		lost = fmt.Errorf("%w; what is shown may be behind until the watch is back", lost)
	}
	if w.terminal {
		err = w.redraw(status, lost)
	} else {
		err = w.printChanges(status, lost)
	}
	w.shown, w.lost = &status, lost != nil
	return now.Add(tick), err
}

// redraw is for a terminal. The warnings are part of the page, since clearing it would lose them.
func (w *statusWatch) redraw(status view.Status, lost error) error {
	page := w.output.newPage()
	page.Linef("As of %s. Ctrl-C ends the watch.", view.Moment(page.Now, page.Now))
	page.Line()
	status.Draw(page)
	notes := w.client.Notes()
	if w.warned = notes; lost != nil {
		notes = append(notes, lost.Error())
	}
	for _, note := range notes {
		page.Line(screen.Cell{Text: "warning: " + failure.Printable(note, maxLine), Style: screen.Yellow})
	}
	if _, err := io.WriteString(w.Out, clearScreen); err != nil {
		return err
	}
	return page.Flush()
}

// printChanges is for a pipe, which gets only what is new.
func (w *statusWatch) printChanges(status view.Status, lost error) error {
	switch {
	case lost != nil && !w.lost:
		w.warn(lost.Error())
	case lost == nil && w.lost:
		fmt.Fprintln(w.ErrOut, "The watch is back.")
	}
	if lost == nil {
		w.warnSoFar()
	}
	switch changes := (view.StatusChanges{Before: w.shown, After: status, Selected: w.labels != nil}); {
	case w.output.forPeople() && !changes.None():
		return w.output.print(changes)
	case !changes.SameReport():
		return w.output.stream(status)
	}
	return nil
}
