package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"reflect"
	"slices"
	"time"

	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/utils/ptr"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

const (
	// tick moves countdowns on. It makes no request.
	tick = time.Second
	// rereadInterval lets old failures go from the plugin's own verdicts, and notices a controller that has ended.
	rereadInterval = time.Minute

	// restFactor times as long as a read took is the pause before the next. That spares a large cluster.
	restFactor = 3
	// maxRead bounds that, after a read that hung.
	maxRead = 2 * time.Second

	clearScreen = "\x1b[H\x1b[2J"
)

// statusWatch is status --watch between two looks.
type statusWatch struct {
	*statusOptions
	namespace string
	// terminal is true where the whole table is drawn again, in place of a line for each change.
	terminal bool

	// shown is nil before the first look.
	shown *statusReport
	// readAt is when the cluster was last read, and restUntil when it next may be. stale is true if it has changed since.
	readAt, restUntil time.Time
	stale             bool
	// podsWatched is true once some verdict has been the plugin's own.
	podsWatched, lost bool
}

func (o *statusOptions) watchStatus(ctx context.Context, selection cluster.Selection) error {
	ctx, stop := interruptible(ctx)
	defer stop()
	w := &statusWatch{statusOptions: o, namespace: selection.Namespace, terminal: o.output.forPeople() && printers.AllowsColorOutput(o.Out)}
	for {
		// It ends with no error when the pods have to be watched too.
		err := o.client.Follow(ctx, w.namespace, selection.Sources(w.podsWatched), func(changed bool, lost error) (time.Time, error) {
			return w.look(ctx, changed, lost)
		})
		if ctx.Err() != nil {
			// That is how a watch is meant to end.
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (w *statusWatch) read(ctx context.Context) (statusReport, error) {
	w.client.ClearNotes()
	names, err := w.client.Names(ctx, w.namespace)
	if err != nil {
		return statusReport{}, err
	}
	r, err := w.status(ctx, names)
	return r, cmp.Or(err, w.client.Missed())
}

func (w *statusWatch) look(ctx context.Context, changed bool, lost error) (again time.Time, err error) {
	r, now := ptr.Deref(w.shown, statusReport{}), w.client.Now()
	w.stale = w.stale || changed || w.lost || now.Sub(w.readAt) >= rereadInterval
	if w.stale && !now.Before(w.restUntil) {
		switch fresh, err := w.read(ctx); {
		case ctx.Err() != nil, err != nil && w.shown == nil:
			return time.Time{}, cmp.Or(ctx.Err(), err)
		case err != nil:
			lost = err
		case fresh.unjudged && !w.podsWatched:
			w.podsWatched = true
			return time.Time{}, cluster.ErrSeenEnough
		default:
			r, w.readAt, w.restUntil, w.stale = fresh, now, now.Add((1+restFactor)*min(w.client.Now().Sub(now), maxRead)), false
		}
	}
	r.now = now
	if w.terminal {
		err = w.redraw(r, lost)
	} else {
		err = w.tell(r, lost)
	}
	w.shown, w.lost = &r, lost != nil
	return now.Add(tick), err
}

// sameNews passes over the rate, which changes with the clock, and what no line shows.
func sameNews(a, b revisionStatus) bool {
	a.FailuresPerMinute, a.bypassed = b.FailuresPerMinute, b.bypassed
	return reflect.DeepEqual(a, b)
}

// redraw is for a terminal. The warnings are part of the page, since clearing it would lose them.
func (w *statusWatch) redraw(r statusReport, lost error) error {
	page := screen.NewPage(w.Out)
	page.Linef("As of %s. Ctrl-C ends the watch.", view.Moment(r.now, r.now))
	page.Line()
	r.Draw(page)
	notes := w.client.Notes()
	if w.warned = notes; lost != nil {
		notes = append(notes, lostNote(lost))
	}
	for _, note := range notes {
		page.Line(screen.Cell{Text: "warning: " + failure.Printable(note, maxLine), Style: screen.Yellow})
	}
	if _, err := io.WriteString(w.Out, clearScreen); err != nil {
		return err
	}
	return page.Flush()
}

// tell is for a pipe, which gets only what is new.
func (w *statusWatch) tell(r statusReport, lost error) error {
	switch {
	case lost != nil && !w.lost:
		w.warn(lostNote(lost))
	case lost == nil && w.lost:
		fmt.Fprintln(w.ErrOut, "The watch is back.")
	}
	if lost == nil {
		w.warnSoFar()
	}
	switch {
	case w.shown != nil && r.Controller == w.shown.Controller && r.Webhook == w.shown.Webhook && slices.EqualFunc(r.Items, w.shown.Items, sameNews):
		return nil
	case !w.output.forPeople():
		return w.output.stream(r)
	}
	return w.output.print(statusChanges{w.shown, r})
}

func lostNote(err error) string {
	return err.Error() + "; what is shown may be behind until the watch is back"
}

// statusChanges is one line for each revision that two reports differ on.
type statusChanges struct {
	before *statusReport
	after  statusReport
}

func (c statusChanges) Draw(page *screen.Page) {
	now := c.after.now
	var before []revisionStatus
	if c.before != nil {
		before = c.before.Items
	} else if len(c.after.Items) == 0 {
		c.after.Draw(page)
	}
	line := func(s revisionStatus, news string) {
		page.Linef("%s %s/%s %s", view.ToSecond(now).Format(time.RFC3339), s.Namespace, s.Name, news)
	}
	for _, s := range c.after.Items {
		if !slices.ContainsFunc(before, func(old revisionStatus) bool { return sameNews(old, s) }) {
			line(s, s.sentence(now))
		}
	}
	for _, old := range before {
		switch {
		case slices.ContainsFunc(c.after.Items, func(s revisionStatus) bool { return s.Namespace == old.Namespace && s.Name == old.Name }):
		case slices.ContainsFunc(c.after.names, func(rev *servingv1.Revision) bool { return rev.Namespace == old.Namespace && rev.Name == old.Name }):
			line(old, "is no longer failing or held")
		default:
			line(old, "is deleted")
		}
	}
}

func (s revisionStatus) sentence(now time.Time) string {
	text := "is " + string(s.State)
	if s.Cause != "" {
		text += ": " + string(s.Cause)
	}
	text += fmt.Sprintf(", %s, %s a minute, %s Ready", view.Count(s.Failures, "failure"), s.rate(), s.ready())
	if s.recorded {
		text += "; next retry " + s.nextRetry(now)
	}
	if len(s.Would) > 0 {
		text += "; dry run, would " + s.would(now)
	}
	return text
}
