package cli

import (
	"context"
	"errors"
	"fmt"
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

// period is the value of --since.
type period time.Duration

func addSinceFlag(cmd *cobra.Command, since *period) {
	cmd.Flags().Var(since, "since", "How far back to look, up to 24h")
	completeFlag(cmd, "since", cobra.FixedCompletions([]string{"10m", "1h", "12h", "24h"}, cobra.ShellCompDirectiveNoFileComp))
}

func (p *period) String() string { return config.FormatDuration(time.Duration(*p)) }
func (*period) Type() string     { return "duration" }

func (p *period) Set(text string) error {
	d, err := config.ParseDuration(text)
	*p = period(d)
	return err
}

// kept cuts the period to what the guard keeps, and says so.
func (p *period) kept(client *cluster.Client) time.Duration {
	if time.Duration(*p) > history.Span {
		client.Note("the guard keeps %s of history, so that is all that is shown; for more, use its metrics in Prometheus", config.FormatDuration(history.Span))
	}
	return min(time.Duration(*p), history.Span)
}
