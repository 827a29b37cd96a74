package cli

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/config"
)

type historyOptions struct {
	*env
	selection
	output *output
	since  time.Duration
}

func newHistoryCommand(e *env) *cobra.Command {
	o := &historyOptions{env: e, since: 12 * time.Hour}
	cmd := &cobra.Command{
		Use:   "history [NAME...]",
		Short: "Tell what has failed in the last day, how often and where, and what the guard did",
		Long: "Tell what has failed, how often, on which nodes, and what the guard did, though it has recovered since.\n\n" +
			"NAME is a revision, a service, or isvc/NAME. The guard keeps a day of history for each revision, also after that is deleted.\n" +
			"After a dry run, it tells what the guard would have done, and what then recovered unaided.",
		Example: e.examples(
			"What failed overnight, anywhere?", "history -A",
			"One service's last hour", "history model --since 1h",
			"The whole day, for a script", "history --since 24h -o json"),
		Args:              cobra.ArbitraryArgs,
		ValidArgsFunction: e.completer(revisionAndServiceNames),
	}
	o.output = e.addOutputFlags(cmd, formatWide, formatName)
	addAllNamespacesFlag(cmd, &o.everywhere)
	o.addSelectorFlag(cmd, "revisions")
	addSinceFlag(cmd, &o.since)
	return e.bind(cmd, o)
}

func (o *historyOptions) Run(ctx context.Context, names []string) error {
	q, err := o.query(o.env, names)
	if err != nil {
		return err
	}
	q.Deleted = true
	r, err := o.read(ctx, q)
	if err != nil {
		return err
	}
	disabled := slices.DeleteFunc(slices.Clone(r.Revisions), func(rev diagnosis.Revision) bool {
		return rev.Deleted || rev.Snapshot.Settings.Mode != config.Disabled
	})
	if len(disabled) > 0 {
		o.client.Note("the guard is disabled for %s, and adds nothing to the history there", view.Count(len(disabled), "revision"))
	}
	return o.output.print(view.NewHistory(r, len(names) > 0, o.kept(o.since), o.now()))
}
