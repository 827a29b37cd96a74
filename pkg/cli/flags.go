package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/history"
)

func addAllNamespacesFlag(cmd *cobra.Command, everywhere *bool) {
	cmd.Flags().BoolVarP(everywhere, "all-namespaces", "A", false, "Look in all namespaces")
}

// selection is -A and -l, which choose what a command reports on unless it is given names.
type selection struct {
	everywhere bool
	labels     labels.Selector
}

func (s *selection) addSelectorFlag(cmd *cobra.Command, of string) {
	cmd.Flags().FuncP("selector", "l", "Only the "+of+" whose labels match this `selector`, such as team=shop", func(text string) (err error) {
		s.labels, err = labels.Parse(text)
		return err
	})
}

// Validate refuses what kubectl refuses.
func (s *selection) Validate(names []string) error {
	switch {
	case len(names) > 0 && s.labels != nil:
		return errors.New("give either names or -l")
	case len(names) > 0 && s.everywhere:
		return errors.New("a name needs its namespace: give -n in place of -A")
	}
	return nil
}

// query connects, and asks for the revisions that are named or selected.
func (s *selection) query(e *env, names []string) (cluster.Query, error) {
	namespace, err := e.open()
	return cluster.Query{Namespace: namespace, Everywhere: s.everywhere, Names: names, Labels: s.labels}, err
}

// read points to the history of a revision that is deleted.
func (e *env) read(ctx context.Context, q cluster.Query) (cluster.Reading, error) {
	r, err := e.client.Read(ctx, q)
	if deleted := (cluster.DeletedError{}); errors.As(err, &deleted) {
		err = fmt.Errorf("%w; run: %s history %s -n %s", err, e.name, deleted.Name, q.Namespace)
	}
	return r, err
}

// durationFlag is the value of every flag that takes a duration.
type durationFlag struct {
	value *time.Duration
	least time.Duration
}

func (f durationFlag) String() string { return config.FormatDuration(*f.value) }
func (durationFlag) Type() string     { return "duration" }

func (f durationFlag) Set(text string) (err error) {
	if *f.value, err = config.ParseDuration(text); err == nil && *f.value < f.least {
		return fmt.Errorf("want %s or more, such as 30m or 12h", f.least)
	}
	return err
}

func addTimeoutFlag(cmd *cobra.Command, timeout *time.Duration, usage string) {
	cmd.Flags().Var(durationFlag{timeout, time.Millisecond}, "timeout", usage)
}

func addSinceFlag(cmd *cobra.Command, since *time.Duration) {
	cmd.Flags().Var(durationFlag{since, time.Second}, "since", "How far back to look, up to 24h")
	completeFlag(cmd, "since", cobra.FixedCompletions([]string{"10m", "1h", "12h", "24h"}, cobra.ShellCompDirectiveNoFileComp))
}

// kept cuts --since to what the guard keeps, and says so.
func (e *env) kept(since time.Duration) time.Duration {
	if since > history.Span {
		e.client.Note("the guard keeps %s of history, so that is all that is shown; for more, use its metrics in Prometheus", config.FormatDuration(history.Span))
	}
	return min(since, history.Span)
}

// nodeName also takes what -o name prints.
func nodeName(typed string) string {
	return strings.TrimPrefix(strings.TrimPrefix(typed, "node/"), "nodes/")
}
