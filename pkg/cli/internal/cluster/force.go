package cluster

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	apierrs "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
	"revisionguard.dev/revision-guard/pkg/internal/report"
)

const (
	// settleTime is how long Serving gets to write back a stale copy of what was removed.
	settleTime = time.Second
	// maxErasures ends a fight with whatever puts the marks back. Each may start a small storm.
	maxErasures = 8
	// maxSwept keeps a backlog of dead pods from delaying a release.
	maxSwept = 500

	checkWebhook = "check that the API server and Knative's webhook are up, and run this again"
)

// progress is what one round did for a revision.
type progress uint8

const (
	foundNothing progress = iota
	// waitedForServing is part of a release that an earlier round began. The rules bound how long.
	waitedForServing
	erased
)

// Marked reports whether anything of the guard's is on a revision, but for its history.
func (c *Client) Marked(o hold.Objects) bool {
	return c.Held(o) || c.stored(o).State != "" || o.BadRelease() || o.HasOldAnnotations() || o.Revision.Status.GetCondition(guard.ConditionPodsHealthy) != nil ||
		o.Revision.Status.GetCondition(guard.ConditionHeld) != nil
}

// Force does the controller's part of a release, and leaves only the history: with no controller,
// nobody would keep a verdict or a condition true. Each revision may take the timeout. One that
// Knative has given up on is tried again only if the user has named it.
func (c *Client) Force(ctx context.Context, objects []hold.Objects, options ReleaseOptions) []Outcome {
	outcomes := make([]Outcome, len(objects))
	unsettled, erasures := make([]bool, len(objects)), make([]int, len(objects))
	for i, o := range objects {
		outcomes[i], unsettled[i] = c.outcomeFor(o), true
		outcomes[i].Result = NotHeld
	}
	controller, _ := c.Controller(ctx)
	for unfinished := c.Marked; ; {
		inParallel(len(objects), func(i int) {
			if !unsettled[i] {
				return
			}
			made, err := c.handBack(ctx, objects[i], unfinished, options)
			if made == erased {
				erasures[i]++
			}
			wrote := made != foundNothing
			switch unsettled[i] = wrote && err == nil && erasures[i] < maxErasures; {
			case err != nil:
				outcomes[i].fail(err)
			case erasures[i] == maxErasures:
				outcomes[i].fail(errors.New("something keeps putting the guard's marks back: its controller, or a held class in the service's template"))
			case wrote && (outcomes[i].Was != ""):
				outcomes[i].Result = Released
			case wrote:
				outcomes[i].Result = Cleaned
			}
		})
		if options.DryRun || !slices.Contains(unsettled, true) {
			return outcomes
		}
		if controller == Running {
			// It puts its condition back, and keeps that true.
			unfinished = c.Held
		}
		time.Sleep(settleTime)
	}
}

// handBack tries until its writes rest on objects that were current.
func (c *Client) handBack(ctx context.Context, o hold.Objects, unfinished func(hold.Objects) bool, options ReleaseOptions) (made progress, err error) {
	ctx, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	var setback error
	backoff := wait.Backoff{Duration: pollInterval / 10, Factor: 2, Steps: math.MaxInt, Cap: settleTime}
	err = backoff.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (done bool, err error) {
		if o, err = c.Refresh(ctx, o); err != nil {
			return false, err
		}
		pods := c.pods(ctx, selectOne(o.Revision))[podOwner{o.Revision.Namespace, o.Revision.UID}]
		if !unfinished(o) && !slices.ContainsFunc(pods, func(p diagnosis.Pod) bool { return p.Gated() && !p.Deleting }) {
			return true, nil
		}
		if options.DryRun {
			made = erased
			return true, nil
		}
		attempt, err := c.erase(ctx, &o, pods, options.Named)
		made = max(made, attempt)
		// A hold's writes have a short deadline of their own, which a busy cluster can miss.
		if errors.Is(err, hold.ErrStale) || errors.Is(err, context.DeadlineExceeded) {
			setback = err
			return false, nil
		}
		return true, err
	})
	switch {
	case apierrs.IsInternalError(err):
		return made, fmt.Errorf("%w; %s", err, checkWebhook)
	case err != nil && ctx.Err() != nil && setback != nil:
		return made, fmt.Errorf("gave up after %s: %v; %s", options.Timeout, setback, checkWebhook) //nolint:errorlint // A NotFound within is not the Revision's.
	}
	return made, err
}

// erase makes the writes of a controller in the mode disabled that is asked for a release.
func (c *Client) erase(ctx context.Context, o *hold.Objects, pods []diagnosis.Pod, named bool) (progress, error) {
	now := c.Now()
	s := diagnosis.WithPods(o.Snapshot(config.Defaults(), now), pods, now)
	givenUp := !s.GivenUpAt.IsZero() || s.Stored.Hold != nil && !s.Stored.Hold.GivenUpAt.IsZero()
	// The history tells of a release only if there was something to release.
	s.Settings.Mode, s.ReleaseAsked, s.ReleaseSeen = config.Disabled, named || !givenUp, !s.Stored.Unpaced && len(s.Stored.Avoiding) == 0
	decision := policy.Decide(s, now)
	told := report.New(s, decision, nil, now)
	told.Wait, told.Health = false, nil
	made := erased
	if decision.Scale == policy.KeepScale && !decision.Step.Taken() {
		made = waitedForServing
	}

	// With no such resource there is nothing to keep a history in.
	if err := c.Publish(ctx, o, told); err != nil && (o.Health != nil || !apierrs.IsNotFound(err) && !apierrs.IsForbidden(err)) {
		return made, err
	}
	if err := c.letGo(ctx, o.Revision.Namespace, decision.Pods); err != nil {
		return made, err
	}
	if err := c.Apply(ctx, o, hold.NewPlan(s, decision, told, func() []ledger.DeadPod { return c.deadPods(o, pods) })); err != nil {
		return made, err
	}
	if o.BadRelease() {
		return made, c.WithdrawRelease(ctx, o)
	}
	return made, nil
}

func (c *Client) deadPods(o *hold.Objects, pods []diagnosis.Pod) []ledger.DeadPod {
	var book ledger.Ledger
	for i := range pods {
		book.Observe(&pods[i].Pod, ledger.Sighting{Now: c.Now()})
	}
	dead := book.DeadPods()
	if len(dead) > maxSwept {
		c.Note("revision %s has %d dead pods, and only %d are deleted", o.Revision.Name, len(dead), maxSwept)
	}
	return dead[:min(len(dead), maxSwept)]
}
