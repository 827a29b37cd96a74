package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
)

type whyOptions struct {
	*env
	selection
	output *output
}

func newWhyCommand(e *env) *cobra.Command {
	o := &whyOptions{env: e}
	cmd := &cobra.Command{
		Use:   "why (NAME... | -l SELECTOR)",
		Short: "Tell what failed in a revision or a service, whose fault it is, and the fix",
		Long: "Tell what failed in a revision or a service, whose fault it is, what the guard did, and the fix.\n\n" +
			"For a service it tells of the newest revision, and of every other that has trouble.",
		Example: e.examples(
			"A service", "why model -n serving",
			"Each component of a KServe InferenceService", "why isvc/model",
			"One revision's cause, for a script", "why model-00001 -o jsonpath='{.items[0].cause}'",
			"A service that has the name of a revision", "why ksvc/model-00001"),
		Args:              cobra.ArbitraryArgs,
		ValidArgsFunction: e.completer(revisionAndServiceNames),
	}
	o.output = e.addOutputFlags(cmd, formatName)
	o.output.addShowOutputFlag(cmd)
	o.addSelectorFlag(cmd, "revisions")
	return e.bind(cmd, o)
}

func (o *whyOptions) Validate(names []string) error {
	if len(names) == 0 && o.labels == nil {
		return errors.New("name a revision or a service")
	}
	return o.selection.Validate(names)
}

func (o *whyOptions) Run(ctx context.Context, names []string) error {
	q, err := o.query(o.env, names)
	if err == nil && len(names) == 0 {
		q.Names, err = o.selected(ctx, q.Namespace)
	}
	if err != nil {
		return err
	}
	r, err := o.read(ctx, q)
	if err != nil {
		return err
	}
	o.client.AddQuarantines(ctx, r.Revisions)
	why := view.NewWhy(r.Guard, o.name, o.now())
	for i := range r.Revisions {
		rev := &r.Revisions[i]
		var misplaced []string
		if rev.Named {
			misplaced = o.client.Misplaced(ctx, q.Namespace, rev.Revision.Labels[serving.ServiceLabelKey])
		}
		why.Add(rev, misplaced, o.output.showLogs)
	}
	return o.output.print(why)
}

// selected names the revisions that -l selects.
func (o *whyOptions) selected(ctx context.Context, namespace string) (names []string, err error) {
	all, err := o.client.Names(ctx, namespace)
	for _, rev := range all.Revisions {
		if o.labels.Matches(labels.Set(rev.Labels)) {
			names = append(names, "revision/"+rev.Name)
		}
	}
	if err == nil && len(names) == 0 {
		err = fmt.Errorf("no revision %s has the labels %s", cluster.In(namespace), o.labels)
	}
	return names, err
}
