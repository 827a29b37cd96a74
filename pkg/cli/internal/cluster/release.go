package cluster

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"knative.dev/serving/pkg/apis/autoscaling"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/health"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

const (
	pollInterval = 250 * time.Millisecond
	// workers is how many requests are made at once.
	workers = 16
)

// ReleaseOptions say how to release.
type ReleaseOptions struct {
	// Named is true if the user has named the revisions.
	Named bool
	// DryRun gives the results that a release would have, and writes nothing.
	DryRun  bool
	Timeout time.Duration
}

// Result is what became of a release.
type Result string

// The results.
const (
	Released Result = "released"
	// HeldAgain is a revision that was released, and failed again before that was seen.
	HeldAgain Result = "held-again"
	NotHeld   Result = "not-held"
	// Cleaned is a revision that was not held, and had the guard's condition or annotation removed.
	Cleaned Result = "cleaned"
	Deleted Result = "deleted"
	Failed  Result = "failed"
)

// Outcome is the result for one revision.
type Outcome struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	// Was is the state of its hold before, if it had one.
	Was    guard.State `json:"was,omitempty"`
	Result Result      `json:"result"`
	Error  string      `json:"error,omitempty"`
}

func (c *Client) outcomeFor(o hold.Objects) Outcome {
	return Outcome{Name: o.Revision.Name, Namespace: o.Revision.Namespace, Was: c.holdState(o)}
}

func (o *Outcome) fail(err error) {
	if o.Result = Deleted; !apierrs.IsNotFound(err) {
		o.Result, o.Error = Failed, err.Error()
	}
}

// Held reports whether the controller has anything to hand back: a record, a held class or a mark.
func (c *Client) Held(o hold.Objects) bool {
	return c.holdState(o) != "" || o.ReleaseAsked()
}

// Releasable also takes in a revision with no hold whose pods are steered, or can no longer be, and one that
// Knative has given up on. That is for one that the user has named.
func (c *Client) Releasable(o hold.Objects) bool {
	stored := c.stored(o)
	return c.Held(o) || stored.Unpaced || len(stored.Avoiding) > 0 || !o.GivenUpAt().IsZero()
}

// HeldBecauseOf leaves out a rollback: whoever mends a node has not asked to undo one.
func (c *Client) HeldBecauseOf(o hold.Objects, node string) bool {
	record := c.stored(o).Hold
	return diagnosis.HeldBecauseOf(record, node) && !record.RollingBack()
}

// stored is what the guard has stored of a revision, in this release's way or an earlier one's.
func (c *Client) stored(o hold.Objects) v1alpha1.Status {
	return o.Snapshot(config.Defaults(), c.Now()).Stored
}

func (c *Client) holdState(o hold.Objects) guard.State {
	return o.HoldState(c.stored(o).Hold)
}

// Release asks the controller to release each revision, and waits for it to do so.
func (c *Client) Release(ctx context.Context, objects []hold.Objects, options ReleaseOptions) []Outcome {
	outcomes := make([]Outcome, len(objects))
	inParallel(len(objects), func(i int) {
		if outcomes[i] = c.outcomeFor(objects[i]); !c.Releasable(objects[i]) {
			outcomes[i].Result = NotHeld
		} else if options.DryRun {
			outcomes[i].Result = Released
		} else if err := c.ask(ctx, objects[i]); err != nil {
			outcomes[i].fail(err)
		}
	})

	waiting, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	inParallel(len(objects), func(i int) {
		outcome := &outcomes[i]
		if outcome.Result != "" {
			return
		}
		// Each gets one read, however late, and a read that fails is tried again.
		var lastErr error
		_ = wait.PollUntilContextCancel(waiting, pollInterval, true, func(context.Context) (bool, error) {
			outcome.Result, lastErr = c.progress(ctx, objects[i])
			return outcome.Result != "" || apierrs.IsNotFound(lastErr), nil
		})
		if outcome.Result == "" {
			outcome.fail(cmp.Or(lastErr, fmt.Errorf("the controller has not released it after %s; the request stands, and --force needs no controller", options.Timeout)))
		}
	})
	return outcomes
}

// ask makes the request. Before Knative 1.21 the annotation restarts a revision's pods, so where
// it may, the request goes on the PodAutoscaler instead.
func (c *Client) ask(ctx context.Context, o hold.Objects) error {
	if o.ReleaseAsked() {
		return nil
	}
	restarts, sure := annotationRestartsPods(o)
	if restarts && c.holdState(o) != guard.StateStopped {
		if o.Autoscaler != nil {
			if err := c.AskReleaseOnAutoscaler(ctx, &o); !apierrs.IsForbidden(err) {
				return err
			}
		}
		if sure {
			return fmt.Errorf("this Knative is older than 1.21, so a release would restart its pods unless you may patch PodAutoscalers; "+
				"to accept that, run: kubectl annotate revision %s -n %s %s=%s", o.Revision.Name, o.Revision.Namespace, guard.ReleaseAnnotation, guard.ReleaseNow)
		}
		c.Note("if this Knative is older than 1.21, the release restarts the pods of %s, since you may not patch PodAutoscalers", o.Revision.Name)
	}
	return c.AskRelease(ctx, &o)
}

// annotationRestartsPods looks at whether Serving copies autoscaling annotations into the pod
// template, as it did before 1.21. For a revision with none there is no telling.
func annotationRestartsPods(o hold.Objects) (restarts, sure bool) {
	if o.Deployment == nil {
		return true, false
	}
	for key := range o.Revision.Annotations {
		if strings.HasPrefix(key, autoscaling.GroupName+"/") && key != guard.ReleaseAnnotation {
			_, copied := o.Deployment.Spec.Template.Annotations[key]
			return copied, true
		}
	}
	return true, false
}

// progress returns no result while the release is under way.
func (c *Client) progress(ctx context.Context, before hold.Objects) (Result, error) {
	namespace, name := before.Revision.Namespace, before.Revision.Name
	now := hold.Objects{Deployment: before.Deployment, Routes: before.Routes, Siblings: before.Siblings}
	var err error
	if now.Revision, err = c.Serving.ServingV1().Revisions(namespace).Get(ctx, name, metav1.GetOptions{}); err != nil {
		return "", failed("read revision "+name, err)
	}
	switch {
	case now.Revision.UID != before.Revision.UID:
		return Deleted, nil
	case now.ReleaseAsked():
		return "", nil
	case before.Autoscaler == nil:
		// Removing the annotation is the controller's last step.
		return Released, nil
	}
	if pa, err := c.Serving.AutoscalingV1alpha1().PodAutoscalers(namespace).Get(ctx, name, metav1.GetOptions{}); err == nil {
		now.Autoscaler = pa
	} else if !apierrs.IsNotFound(err) {
		return "", failed("read PodAutoscaler "+name, err)
	}

	// The controller ends the hold before it takes the request off, so this is a new one.
	if now.ReleaseAsked() {
		return "", nil
	}
	if now.Health, err = health.In(c.Dynamic, namespace).Get(ctx, name); err != nil && !apierrs.IsNotFound(err) && !apierrs.IsForbidden(err) {
		return "", failed("read RevisionHealth "+name, err)
	}
	if c.stored(now).Hold != nil {
		return HeldAgain, nil
	}
	if c.Held(now) {
		return "", nil
	}
	return Released, nil
}

func inParallel(n int, do func(i int)) {
	var group errgroup.Group
	group.SetLimit(workers)
	for i := range n {
		group.Go(func() error {
			do(i)
			return nil
		})
	}
	_ = group.Wait() // None returns an error.
}

// together makes some requests at once, so that a slow cluster costs one wait for all.
func together(requests ...func()) {
	inParallel(len(requests), func(i int) { requests[i]() })
}
