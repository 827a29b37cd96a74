package cli

import (
	"context"
	"fmt"
	"io"
	"reflect"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"

	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

const (
	// rereadDelay is how long after a change the board is read again. The controller's word on that
	// change is in by then, and a storm costs one read for all its changes in that time.
	rereadDelay = 3 * time.Second
	// tick moves countdowns on, and lets old failures go. It makes no request.
	tick = time.Second

	clearScreen = "\x1b[H\x1b[2J"
)

// statusWatch is status --watch between two looks.
type statusWatch struct {
	*board
	cmd    *cobra.Command
	output format
	// terminal is true where the whole table is drawn again, in place of a line for each change.
	terminal bool

	// shown is nil before the first look.
	shown *statusReport
	// rereadAt is zero while nothing has changed since the board was read.
	rereadAt time.Time
	lost     bool
}

func (b *board) watch(cmd *cobra.Command, selection cluster.Selection, output format) error {
	ctx, stop := b.plugin.interruptible(cmd.Context())
	defer stop()
	w := &statusWatch{board: b, cmd: cmd, output: output, terminal: output == "" && printers.AllowsColorOutput(cmd.OutOrStdout())}
	err := b.plugin.client.Follow(ctx, selection, func(view cluster.View) (time.Time, error) { return w.look(ctx, view) })
	if ctx.Err() != nil {
		// That is how a watch is meant to end.
		return nil
	}
	return err
}

func (w *statusWatch) look(ctx context.Context, view cluster.View) (again time.Time, err error) {
	now := w.plugin.client.Now()
	due := !w.rereadAt.IsZero() && !now.Before(w.rereadAt) && view.Lost == nil
	if due {
		w.rereadAt = time.Time{}
		if w.terminal {
			w.plugin.client.ClearNotes()
			w.plugin.warned = 0
		}
		w.readGuard(ctx)
	}
	troubled := w.troubled(view.Subjects)
	if due || w.shown == nil {
		w.readDryRuns(ctx, troubled)
	}
	if ctx.Err() != nil {
		return time.Time{}, ctx.Err()
	}

	r := w.report(troubled, len(view.Subjects))
	changed := w.shown == nil || r.Controller != w.shown.Controller || r.Webhook != w.shown.Webhook || !slices.EqualFunc(r.Items, w.shown.Items, sameNews)
	if changed && w.shown != nil && w.rereadAt.IsZero() {
		w.rereadAt = now.Add(rereadDelay)
	}
	if w.terminal {
		err = w.redraw(r, view.Lost)
	} else {
		err = w.tell(r, view, changed)
	}
	if w.shown = &r; len(r.Items) > 0 || !w.rereadAt.IsZero() {
		again = now.Add(tick)
	}
	return again, err
}

// sameNews passes over the rate, which changes with the clock, and what no line shows.
func sameNews(a, b revisionStatus) bool {
	a.FailuresPerMinute, a.bypassed = b.FailuresPerMinute, b.bypassed
	return reflect.DeepEqual(a, b)
}

// redraw is for a terminal. The warnings are part of the page, since clearing it would lose them.
func (w *statusWatch) redraw(r statusReport, lost error) error {
	page := screen.NewPage(w.cmd.OutOrStdout())
	page.Linef("As of %s. Ctrl-C ends the watch.", moment(r.now, r.now))
	page.Line()
	r.draw(page)
	notes := w.plugin.client.Notes()
	if w.plugin.warned = len(notes); lost != nil {
		notes = append(notes, lostNote(lost))
	}
	for _, note := range notes {
		page.Line(screen.Cell{Text: "warning: " + failure.Printable(note, maxLine), Style: screen.Yellow})
	}
	if _, err := io.WriteString(w.cmd.OutOrStdout(), clearScreen); err != nil {
		return err
	}
	return page.Flush()
}

// tell is for a pipe, which gets only what is new.
func (w *statusWatch) tell(r statusReport, view cluster.View, changed bool) error {
	w.plugin.warnSoFar(w.cmd)
	if lost := view.Lost != nil; lost != w.lost {
		if w.lost = lost; lost {
			warn(w.cmd, lostNote(view.Lost))
		} else {
			w.cmd.PrintErrln("The watch is back.")
		}
	}
	switch {
	case !changed:
		return nil
	case w.output != "":
		return w.output.stream(w.cmd, r)
	}
	return w.output.print(w.cmd, statusChanges{w.shown, r, view.Subjects})
}

func lostNote(err error) string {
	return err.Error() + "; what is shown may be behind until the watch is back"
}

// statusChanges is one line for each revision that two reports differ on.
type statusChanges struct {
	before   *statusReport
	after    statusReport
	subjects []diagnosis.Subject
}

func (c statusChanges) draw(page *screen.Page) {
	now := c.after.now
	var before []revisionStatus
	if c.before != nil {
		before = c.before.Items
	} else if len(c.after.Items) == 0 {
		c.after.draw(page)
	}
	line := func(s revisionStatus, news string) {
		page.Linef("%s %s/%s %s", toSecond(now).Format(time.RFC3339), s.Namespace, s.Name, news)
	}
	for _, s := range c.after.Items {
		if !slices.ContainsFunc(before, func(old revisionStatus) bool { return sameNews(old, s) }) {
			line(s, s.sentence(now))
		}
	}
	for _, old := range before {
		switch {
		case slices.ContainsFunc(c.after.Items, func(s revisionStatus) bool { return s.Namespace == old.Namespace && s.Name == old.Name }):
		case slices.ContainsFunc(c.subjects, func(s diagnosis.Subject) bool {
			return s.Revision.Namespace == old.Namespace && s.Revision.Name == old.Name
		}):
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
	text += fmt.Sprintf(", %s, %s a minute, %s Ready", count(s.Failures, "failure"), s.rate(), s.ready())
	if s.recorded {
		text += "; next retry " + s.nextRetry(now)
	}
	if len(s.Would) > 0 {
		text += "; dry run, would " + s.would(now)
	}
	return text
}
