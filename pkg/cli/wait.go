package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// retryInterval spaces the looks at a cluster that does not answer, and at an InferenceService, which has no watch.
const retryInterval = 2 * time.Second

type waitOptions struct {
	*env
	output          *output
	stable, timeout time.Duration
	allowUntested   bool
}

func newWaitCommand(e *env) *cobra.Command {
	o := &waitOptions{env: e}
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
	cmd.Flags().DurationVar(&o.stable, "stable", 30*time.Second, "How long the revision must be Ready with no counted failure")
	cmd.Flags().DurationVar(&o.timeout, "timeout", 10*time.Minute, "How long to wait in all")
	cmd.Flags().BoolVar(&o.allowUntested, "allow-untested", false, "Pass a revision that has never had a Ready pod, as with initial-scale 0")
	return e.bind(cmd, o)
}

func (o *waitOptions) Validate([]string) error {
	switch {
	case o.stable < 0:
		return errors.New("--stable cannot be negative")
	case o.timeout <= 0:
		return errors.New("--timeout must be above zero")
	}
	return nil
}

func (o *waitOptions) Run(ctx context.Context, args []string) error {
	if o.timeout <= o.stable {
		o.warn(fmt.Sprintf("--timeout %s is no longer than --stable %s, so a new revision cannot pass", o.timeout, o.stable))
	}
	ctx, stop := interruptible(ctx)
	defer stop()
	w := waiter{env: o.env, timeout: o.timeout, gate: diagnosis.Gate{Stable: o.stable, AllowUntested: o.allowUntested}}
	r, err := w.wait(ctx, args[0])
	if err != nil {
		return err
	}
	o.warnSoFar()
	if err := o.output.print(r); err != nil {
		return err
	}
	return r.exit()
}

// waiter is one run of wait.
type waiter struct {
	*env
	timeout time.Duration

	selection cluster.Selection
	gate      diagnosis.Gate
	progress  progress
	// last is the latest look, or nil before the first.
	last *look
}

// look is the gate's verdict on one view, with what it rests on.
type look struct {
	diagnosis.Verdict
	at time.Time
	// revision is nil while there is none to judge. refusal is then Knative's reason, if it has one.
	revision *diagnosis.Revision
	refusal  string
	service  *servingv1.Service
	// awaitsKServe is true while the Service is behind its InferenceService.
	awaitsKServe bool
	guard        cluster.Guard
	// lost is set if the look may be behind the cluster.
	lost error
}

func (w *waiter) wait(ctx context.Context, name string) (waitReport, error) {
	began := time.Now()
	w.progress = progress{out: w.ErrOut}
	timed, cancel := context.WithTimeout(ctx, w.timeout)
	defer cancel()

	err := w.follow(timed, name)
	switch {
	case err == nil:
	case ctx.Err() != nil && w.last == nil:
		return waitReport{}, exitError{"interrupted", exitInterrupted}
	case ctx.Err() != nil:
		w.last.Outcome = outcomeInterrupted
	case timed.Err() != nil && w.last == nil:
		return waitReport{}, fmt.Errorf("the cluster did not answer within the --timeout of %s", w.timeout)
	case timed.Err() != nil && w.last.Obstacle == diagnosis.ObstacleUntested && w.last.lost == nil:
		w.last.Outcome = outcomeUntested
	case timed.Err() != nil:
		w.last.Outcome = outcomeTimeout
	default:
		return waitReport{}, err
	}
	w.noteLimits(w.last)
	return w.report(w.last, time.Since(began)), nil
}

func (w *waiter) follow(ctx context.Context, name string) error {
	namespace, err := w.open()
	if err != nil {
		return err
	}
	selections, err := w.client.FindReleases(ctx, namespace, name)
	if err != nil {
		return err
	}
	if err := w.client.CheckReleaseRights(ctx, namespace); err != nil {
		return err
	}
	if len(selections) > 1 {
		// The predictor may fail while the others are followed. If it has not, it passes again at once.
		selections = append(selections, selections[0])
	}
	for i, selection := range selections {
		if i > 0 {
			w.noteLimits(w.last)
			w.warnSoFar()
			w.last = &look{at: w.last.at}
		}
		w.selection = selection
		if err := w.followSelection(ctx); err != nil || w.last.Outcome != diagnosis.OutcomeStable {
			return err
		}
	}
	return nil
}

func (w *waiter) followSelection(ctx context.Context) error {
	return w.client.Follow(ctx, w.selection.Namespace, w.selection.Sources(true), func(_ bool, lost error) (time.Time, error) {
		switch l, err := w.look(ctx); {
		case err != nil && (w.last == nil || ctx.Err() != nil || apierrs.IsForbidden(err) || errors.Is(err, cluster.ErrNoRevisions)):
			return time.Time{}, err
		case err != nil:
			w.last.at, w.last.lost = w.client.Now(), err
		case l.Outcome != "":
			w.last = &l
			return time.Time{}, cluster.ErrSeenEnough
		default:
			w.last, l.lost = &l, lost
			w.noteMode(l.revision)
			w.warnSoFar()
		}
		if w.last.lost != nil || w.last.awaitsKServe {
			w.last.Again = w.last.at.Add(retryInterval)
		}
		return ledger.Earliest(w.last.Again, w.progress.tell(w.stepOf(w.last), w.last.at)), nil
	})
}

// look judges only what was read whole, since a pod that was missed may have failed.
func (w *waiter) look(ctx context.Context) (look, error) {
	w.client.ClearNotes()
	var g cluster.Guard
	var beside sync.WaitGroup
	beside.Go(func() { g = w.client.Guard(ctx, w.selection.Namespace) })
	release, err := w.client.ReadRelease(ctx, w.selection)
	beside.Wait()
	l := look{at: w.client.Now(), service: release.Service, refusal: release.Refusal, awaitsKServe: release.AwaitsKServe, guard: g}
	switch {
	case apierrs.IsNotFound(err):
		l.Outcome = outcomeDeleted
	case err != nil || w.client.Missed() != nil:
		// The error tells what the notes would.
		defer w.client.ClearNotes()
		return l, cmp.Or(err, w.client.Missed())
	case release.Subject == nil:
		w.gate, l.Verdict = w.gate.JudgeMissing(l.refusal != "", l.at)
	default:
		l.revision = &w.client.Diagnose(g, []diagnosis.Subject{*release.Subject})[0]
		w.gate, l.Verdict = w.gate.Judge(l.revision, l.at)
	}
	return l, nil
}

func (w *waiter) noteMode(r *diagnosis.Revision) {
	if r != nil && r.Snapshot.Settings.Mode != config.Enforce {
		w.client.Note("the guard's mode for %s is %s, so it stops no storm", r.Revision.Name, r.Snapshot.Settings.Mode)
	}
}

// noteLimits says what a pass does not show.
func (w *waiter) noteLimits(l *look) {
	if l.Outcome != diagnosis.OutcomeStable {
		return
	}
	if !l.Served {
		w.client.Note("%s was at zero throughout, so no pod of it was seen to run; to test one, send a request during the wait", l.revision.Revision.Name)
	}
	if l.at.Before(l.revision.History.FailingUntil) {
		w.client.Note("%s keeps failing, with good spells between that outlast --stable: %s", l.revision.Revision.Name, failure.Describe(l.revision.Causes))
	}
	if name := l.revision.Revision.Name; l.service != nil && diagnosis.PinnedAway(l.service.Spec.Traffic, name) {
		w.client.Note("%s", diagnosis.NoTraffic(name, diagnosis.UnpinCommand(l.service), true))
	}
	if l.service != nil && !l.service.IsReady() {
		w.client.Note("service %s is not Ready%s, so its traffic may not have moved; run: kubectl describe ksvc %[1]s -n %[3]s",
			l.service.Name, inBrackets(l.service.Status.GetCondition(servingv1.ServiceConditionReady).GetReason()), l.service.Namespace)
	}
}
