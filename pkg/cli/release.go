package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

type releaseReport struct {
	Items []cluster.Outcome `json:"items"`

	plugin    string
	namespace string
}

type releaseOptions struct {
	all, force bool
	everywhere *bool
	timeout    time.Duration
}

func (p *plugin) releaseCommand() *cobra.Command {
	var o releaseOptions
	cmd := &cobra.Command{
		Use:   "release (NAME... | --all)",
		Short: "Hand revisions back to their autoscalers",
		Long: "Hand revisions back to their autoscalers with a clean slate, and wait until that is done.\n\n" +
			"If a revision's pods still fail, the guard will hold it again.",
		Example: p.examples(
			"Try a stopped revision again", "release model-00001",
			"Release all that is held in a namespace", "release --all -n serving",
			"Leave nothing of the guard's on any revision, once its controller is gone", "release --all -A --force"),
		Args: func(cmd *cobra.Command, names []string) error {
			if err := o.validate(names); err != nil {
				return usageError(cmd, err)
			}
			return nil
		},
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
			return p.completeRevisions(cmd, args, prefix, false)
		},
	}
	output := outputFlag(cmd)
	o.everywhere = allNamespacesFlag(cmd)
	cmd.Flags().BoolVar(&o.all, "all", false, "Release every revision that the guard holds or is retrying")
	cmd.Flags().BoolVar(&o.force, "force", false, "Do it without the controller, and remove the PodsHealthy condition too")
	cmd.Flags().DurationVar(&o.timeout, "timeout", 30*time.Second, "How long to wait for a release")
	cmd.RunE = p.run(func(cmd *cobra.Command, names []string) error {
		r, err := p.release(cmd.Context(), names, o)
		if err != nil {
			return err
		}
		return errors.Join(output.print(cmd, r), r.err())
	})
	return cmd
}

func (o *releaseOptions) validate(names []string) error {
	switch {
	case o.all == (len(names) > 0):
		return errors.New("give either the names of revisions or --all")
	case *o.everywhere && !o.all:
		return errors.New("-A goes with --all; for a name, give its namespace with -n")
	case o.timeout <= 0:
		return errors.New("--timeout must be above zero")
	}
	return nil
}

func (p *plugin) release(ctx context.Context, names []string, o releaseOptions) (releaseReport, error) {
	namespace, err := p.open()
	if err != nil {
		return releaseReport{}, err
	}
	if *o.everywhere {
		namespace = metav1.NamespaceAll
	}
	var objects []hold.Objects
	if o.all {
		objects, err = p.allToRelease(ctx, namespace, o.force)
	} else {
		objects, err = p.namedToRelease(ctx, namespace, names)
	}
	r := releaseReport{Items: []cluster.Outcome{}, plugin: p.name, namespace: namespace}
	if err != nil || len(objects) == 0 {
		return r, err
	}

	switch liveness, evidence := p.client.Controller(ctx); {
	case o.force:
		if liveness == cluster.Running {
			p.client.Note("the guard's controller is running, so it may report on these revisions or hold them again")
		}
		r.Items = p.client.Force(ctx, objects, !o.all, o.timeout)
	case liveness == cluster.NotRunning && slices.ContainsFunc(objects, p.client.Releasable):
		return r, fmt.Errorf("no Revision Guard controller is running (%s): add --force to release without it", evidence)
	default:
		r.Items = p.client.Release(ctx, objects, o.timeout)
	}
	return r, nil
}

func (p *plugin) allToRelease(ctx context.Context, namespace string, force bool) ([]hold.Objects, error) {
	selection, err := p.client.All(ctx, namespace)
	if err != nil {
		return nil, err
	}
	objects, complete := p.client.Objects(ctx, selection)
	wanted := p.client.Held
	if force {
		if wanted = p.client.Marked; !complete {
			return nil, errors.New("--all --force must read every PodAutoscaler and Deployment, or it could leave a revision held")
		}
	}
	return slices.DeleteFunc(objects, func(o hold.Objects) bool { return !wanted(o) }), nil
}

// namedToRelease checks every name, so that a slip in one releases none.
func (p *plugin) namedToRelease(ctx context.Context, namespace string, names []string) (all []hold.Objects, err error) {
	for _, name := range names {
		selection, err := p.client.Find(ctx, namespace, name)
		if err != nil {
			return nil, err
		}
		objects, _ := p.client.Objects(ctx, selection)
		if selection.Service != "" {
			return nil, p.notARevision(selection.Service, objects)
		}
		if !slices.ContainsFunc(all, func(o hold.Objects) bool { return o.Revision.Name == objects[0].Revision.Name }) {
			all = append(all, objects[0])
		}
	}
	return all, nil
}

func (p *plugin) notARevision(service string, revisions []hold.Objects) error {
	var held []string
	for _, o := range revisions {
		if p.client.Held(o) {
			held = append(held, o.Revision.Name)
		}
	}
	if len(held) == 0 {
		return fmt.Errorf("%s is a service, not a revision, and none of its revisions is held", service)
	}
	return fmt.Errorf("%s is a service, not a revision; run: %s release %s -n %s", service, p.name, strings.Join(held, " "), revisions[0].Revision.Namespace)
}

func (r releaseReport) draw(page *screen.Page) {
	if len(r.Items) == 0 {
		page.Linef("There is nothing to release %s.", cluster.In(r.namespace))
	}
	for _, o := range r.Items {
		name := o.Name
		if r.namespace == metav1.NamespaceAll {
			name = o.Namespace + "/" + name
		}
		page.Line(screen.Cell{Text: "Revision " + name + " "}, r.result(o))
	}
}

func (r releaseReport) result(o cluster.Outcome) screen.Cell {
	switch o.Result {
	case cluster.Released:
		if o.Was != "" {
			return screen.Cell{Text: fmt.Sprintf("was %s, and is released.", o.Was), Style: screen.Green}
		}
		return screen.Cell{Text: "is released.", Style: screen.Green}
	case cluster.HeldAgain:
		return screen.Cell{Text: fmt.Sprintf("was released, failed again and is held; run: %s why %s -n %s", r.plugin, o.Name, o.Namespace), Style: screen.Yellow}
	case cluster.NotHeld:
		return screen.Cell{Text: "is not held: there is nothing to release."}
	case cluster.Cleaned:
		return screen.Cell{Text: "was not held, and now has nothing of the guard's on it."}
	case cluster.Deleted:
		return screen.Cell{Text: "has been deleted."}
	default:
		return screen.Cell{Text: "is not released: " + o.Error, Style: screen.Red}
	}
}

func (r releaseReport) err() error {
	failed := slices.DeleteFunc(slices.Clone(r.Items), func(o cluster.Outcome) bool { return o.Result != cluster.Failed })
	if len(failed) > 0 {
		return fmt.Errorf("could not release %s", count(len(failed), "revision"))
	}
	return nil
}
