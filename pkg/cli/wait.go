package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"
	apierrs "k8s.io/apimachinery/pkg/api/errors"

	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

const (
	// retryInterval spaces the looks at a cluster that does not answer, and at an InferenceService, which has no watch.
	retryInterval = 2 * time.Second
	// detailInterval spaces the lines of progress that only bring a count up to date.
	detailInterval = 5 * time.Second
	// heartbeat repeats the last line, since some pipelines end a job that prints nothing.
	heartbeat = time.Minute
)

// The exit codes of wait, beside 0 and 1.
const (
	exitFailed      = 2
	exitTimeout     = 3
	exitInterrupted = 130
)

type waitOptions struct {
	*env
	output  *output
	timeout time.Duration
	gate    diagnosis.Gate

	// last is the latest look, or nil before the first.
	last *view.Rollout
}

func newWaitCommand(e *env) *cobra.Command {
	o := &waitOptions{env: e, timeout: 10 * time.Minute, gate: diagnosis.Gate{Stable: 30 * time.Second}}
	cmd := &cobra.Command{
		Use:   "wait NAME",
		Short: "Wait until a service's newest revision proves good or bad, for a pipeline",
		Long: "Follow a service's newest revision until it has been Ready with no counted failure for --stable.\n" +
			"A revision that has never had a Ready pod is untested, so it waits for one.\n" +
			"It waits through the guard's retries. Progress goes to standard error, and the result to standard output.\n\n" +
			"Exit codes:\n" +
			"  0    The revision is stable\n" +
			"  1    It could not be judged: a wrong name or flag, a missing right, or no cluster\n" +
			"  2    It failed: a final stop, a rollback, a crash loop past max-restarts, or Knative gave up\n" +
			"  3    The timeout came first, or the revision is still untested by then\n" +
			"  130  The wait was interrupted\n\n" +
			"kn turns each of these but 0 into 1. To keep them, run kn-revision-guard or kubectl revision guard.",
		Example: e.examples(
			"Right after kubectl apply, or kn service update --no-wait", "wait model",
			"Ask for two quiet minutes, and give the result to a script", "wait model --stable 2m --timeout 15m -o json",
			"Each component of a KServe InferenceService", "wait isvc/model",
			"One revision, even if a newer one appears", "wait revision/model-00007"),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: e.completer(revisionAndServiceNames),
	}
	o.output = e.addOutputFlags(cmd)
	cmd.Flags().Var(durationFlag{value: &o.gate.Stable}, "stable", "How long the revision must be Ready with no counted failure")
	addTimeoutFlag(cmd, &o.timeout, "How long to wait in all")
	cmd.Flags().BoolVar(&o.gate.AllowUntested, "allow-untested", false, "Pass a revision that has never had a Ready pod, as with initial-scale 0")
	return e.bind(cmd, o)
}

func (*waitOptions) Validate([]string) error { return nil }

func (o *waitOptions) Run(ctx context.Context, args []string) error {
	if o.timeout <= o.gate.Stable {
		o.warn(fmt.Sprintf("--timeout %s is no longer than --stable %s, so a new revision cannot pass", o.timeout, o.gate.Stable))
	}
	began := time.Now()
	ctx, stop := interruptible(ctx)
	defer stop()
	timed, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()

	code := exitFailed
	switch err := o.followAll(timed, args[0]); {
	case err == nil:
	case timed.Err() == nil:
		return err
	case o.last == nil && ctx.Err() != nil:
		return exitError{"interrupted", exitInterrupted}
	case o.last == nil:
		return fmt.Errorf("the cluster did not answer within the --timeout of %s", o.timeout)
	case ctx.Err() != nil:
		o.last.Outcome, code = diagnosis.OutcomeInterrupted, exitInterrupted
	case o.last.Obstacle == diagnosis.ObstacleUntested && o.last.Lost == nil:
		o.last.Outcome, code = diagnosis.OutcomeUntested, exitTimeout
	default:
		o.last.Outcome, code = diagnosis.OutcomeTimeout, exitTimeout
	}
	result := view.NewWaitResult(o.last, o.name, o.timeout, time.Since(began))
	if err := o.output.print(result); err != nil || result.Result == diagnosis.OutcomeStable {
		return err
	}
	// The log gets the headline too, in case a script has taken the result.
	return exitError{result.Headline(), code}
}

// followAll follows a service or a revision, or each component of an InferenceService in turn.
func (o *waitOptions) followAll(ctx context.Context, name string) error {
	namespace, err := o.open()
	if err != nil {
		return err
	}
	selections, err := o.client.FindReleases(ctx, namespace, name)
	if err != nil {
		return err
	}
	if err := o.client.CheckReleaseRights(ctx, namespace); err != nil {
		return err
	}
	if len(selections) > 1 {
		// The predictor may fail while the others are followed. If it has not, it passes again at once.
		selections = append(selections, selections[0])
	}
	lines := progress{out: o.ErrOut}
	for i, selection := range selections {
		if i > 0 {
			o.last = &view.Rollout{Selection: selection}
		}
		if err := o.follow(ctx, selection, &lines); err != nil || o.last.Outcome != diagnosis.OutcomeStable {
			return err
		}
	}
	return nil
}

func (o *waitOptions) follow(ctx context.Context, selection cluster.Selection, lines *progress) error {
	return o.client.Follow(ctx, selection.Namespace, selection.Sources(true), func(_ bool, lost error) (time.Time, error) {
		switch rollout, err := o.look(ctx, selection); {
		case err == nil:
			o.last = rollout
			for _, warning := range rollout.Warnings() {
				o.client.Note("%s", warning)
			}
			if o.warnSoFar(); rollout.Outcome != "" {
				return time.Time{}, cluster.ErrSeenEnough
			}
			rollout.Lost = lost
		case o.last == nil, ctx.Err() != nil, apierrs.IsForbidden(err), errors.Is(err, cluster.ErrNoRevisions):
			return time.Time{}, err
		default:
			o.last.At, o.last.Lost = o.client.Now(), err
		}
		if o.last.Lost != nil || o.last.AwaitsKServe {
			o.last.Again = o.last.At.Add(retryInterval)
		}
		return ledger.Earliest(o.last.Again, lines.print(o.last.Step(), o.last.At)), nil
	})
}

// look judges only what was read whole, since a pod that was missed may have failed.
func (o *waitOptions) look(ctx context.Context, selection cluster.Selection) (r *view.Rollout, err error) {
	o.client.ClearNotes()
	r = &view.Rollout{Selection: selection}
	var beside sync.WaitGroup
	beside.Go(func() { r.Guard = o.client.Guard(ctx, selection.Namespace) })
	r.Release, err = o.client.ReadRelease(ctx, selection)
	beside.Wait()
	switch r.At = o.client.Now(); {
	case apierrs.IsNotFound(err):
		r.Outcome = diagnosis.OutcomeDeleted
	case err != nil || o.client.Missed() != nil:
		// The error tells what the notes would.
		defer o.client.ClearNotes()
		return nil, cmp.Or(err, o.client.Missed())
	case r.Subject == nil:
		o.gate, r.Verdict = o.gate.JudgeMissing(r.Refusal != "", r.At)
	default:
		r.Revision = &o.client.Diagnose(r.Guard, []diagnosis.Subject{*r.Subject})[0]
		o.gate, r.Verdict = o.gate.Judge(r.Revision, r.At)
	}
	return r, nil
}

// progress prints a line for each step. It never redraws one, since its reader is mostly a log.
type progress struct {
	out    io.Writer
	last   view.Step
	lastAt time.Time
}

// print returns when it next has something to print, if nothing changes.
func (p *progress) print(s view.Step, now time.Time) time.Time {
	pause := heartbeat
	if s.Text != p.last.Text {
		pause = detailInterval
	}
	if due := p.lastAt.Add(pause); s.Topic == p.last.Topic && now.Before(due) {
		return due
	}
	p.last, p.lastAt = s, now
	fmt.Fprintln(p.out, view.Moment(now, now), failure.Printable(s.Text, maxLine))
	return now.Add(heartbeat)
}
