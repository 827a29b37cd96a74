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
	"k8s.io/apimachinery/pkg/util/validation"

	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/report"
)

type releaseReport struct {
	Items []cluster.Outcome     `json:"items"`
	Nodes []cluster.NodeOutcome `json:"nodes,omitempty"`
	// OtherGates counts the gates that were opened on pods of no revision in Items.
	OtherGates int `json:"otherGates,omitempty"`

	plugin    string
	namespace string
}

type releaseOptions struct {
	all, force bool
	node       string
	everywhere *bool
	timeout    time.Duration
}

func (p *plugin) releaseCommand() *cobra.Command {
	var o releaseOptions
	cmd := &cobra.Command{
		Use:   "release (NAME... | --all | --node NODE)",
		Short: "Hand revisions back to their autoscalers",
		Long: "Hand revisions back to their autoscalers with a clean slate, and wait until that is done.\n\n" +
			"If a revision's pods still fail, the guard will hold it again.\n" +
			"A revision that was rolled back takes the traffic again once it has a Ready pod.\n\n" +
			"--node lifts a node's quarantine, and releases the revisions that are held because of that node, in all namespaces unless -n names one.",
		Example: p.examples(
			"Try a stopped revision again", "release model-00001",
			"Release all that is held in a namespace", "release --all -n serving",
			"Bring back a repaired node, and what was held because of it", "release --node node-7",
			"Leave nothing of the guard's on any revision, pod or node, once its controller is gone", "release --all -A --force"),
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
	cmd.Flags().StringVar(&o.node, "node", "", "Lift this node's quarantine, and release what is held because of it")
	complete(cmd, "node", p.completeNodes)
	cmd.Flags().BoolVar(&o.force, "force", false, "Do it without the controller, and remove the PodsHealthy condition too. The history stays")
	cmd.Flags().DurationVar(&o.timeout, "timeout", 30*time.Second, "How long to wait for a release")
	cmd.RunE = p.run(func(cmd *cobra.Command, names []string) error {
		r, err := p.release(cmd.Context(), names, o)
		if err != nil && len(r.Items) == 0 {
			return err
		}
		return errors.Join(output.print(cmd, r), r.err(), err)
	})
	return cmd
}

func (o *releaseOptions) validate(names []string) error {
	switch {
	case o.node != "" && (o.all || len(names) > 0):
		return errors.New("--node picks the revisions itself, so give no names and no --all")
	case o.node != "" && len(validation.IsDNS1123Subdomain(o.node)) > 0:
		return fmt.Errorf("%q is not the name of a node", o.node)
	case o.node == "" && o.all == (len(names) > 0):
		return errors.New("give either the names of revisions or --all, or --node")
	case *o.everywhere && len(names) > 0:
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
	if *o.everywhere || o.node != "" && *p.kube.Namespace == "" {
		namespace = metav1.NamespaceAll
	}
	r := releaseReport{Items: []cluster.Outcome{}, plugin: p.name, namespace: namespace}
	// Nodes are lifted first, so that released pods can use them, and even if Knative is gone.
	if o.all && o.force && *o.everywhere {
		if r.Nodes, err = p.client.LiftAll(ctx, o.timeout); err != nil {
			return r, err
		}
	}
	var objects []hold.Objects
	switch {
	case o.node != "":
		objects, err = p.heldBecauseOf(ctx, namespace, o.node)
	case o.all:
		objects, err = p.allToRelease(ctx, namespace, o.force)
	default:
		objects, err = p.namedToRelease(ctx, namespace, names)
	}
	if err == nil && len(objects) > 0 {
		err = p.checkCanRelease(ctx, objects, o.force)
	}
	if err != nil {
		return r, err
	}

	if o.node != "" {
		if r.Nodes = []cluster.NodeOutcome{p.client.Lift(ctx, o.node, o.timeout)}; r.Nodes[0].Result == cluster.Deleted && len(objects) == 0 {
			return r, fmt.Errorf("there is no node named %q, and nothing is held because of one; run: %s nodes", o.node, p.name)
		}
	}
	if o.force {
		r.Items = p.client.Force(ctx, objects, len(names) > 0, o.timeout)
	} else {
		r.Items = p.client.Release(ctx, objects, o.timeout)
	}
	if o.all && o.force {
		r.OtherGates, err = p.client.OpenAllGates(ctx, namespace)
	}
	return r, err
}

func (p *plugin) checkCanRelease(ctx context.Context, objects []hold.Objects, force bool) error {
	switch liveness, evidence := p.client.Controller(ctx); {
	case force && liveness == cluster.Running:
		p.client.Note("the guard's controller is running, so it may report on these revisions or hold them again")
	case !force && liveness == cluster.NotRunning && slices.ContainsFunc(objects, p.client.Releasable):
		advice := "add --force to release without it"
		if !p.client.MayForce(ctx, objects[0].Revision.Namespace) {
			advice = withoutForce
		}
		return fmt.Errorf("no Revision Guard controller is running (%s): %s", evidence, advice)
	}
	return nil
}

func (p *plugin) heldBecauseOf(ctx context.Context, namespace, node string) ([]hold.Objects, error) {
	selection, err := p.client.All(ctx, namespace)
	if err != nil {
		return nil, err
	}
	objects, complete := p.client.Objects(ctx, selection)
	if !complete {
		return nil, errors.New("--node must read the PodAutoscalers and Deployments, to tell what is held because of the node")
	}
	return slices.DeleteFunc(objects, func(o hold.Objects) bool {
		record := o.Snapshot(config.Defaults(), p.client.Now()).Stored.Hold
		// Whoever mends a node has not asked to undo a rollback.
		return !diagnosis.HeldBecauseOf(record, node) || record.RollingBack()
	}), nil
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
	var held, left []string
	for _, o := range revisions {
		if p.client.Held(o) && p.drawsTraffic(o) {
			left = append(left, o.Revision.Name)
		} else if p.client.Held(o) {
			held = append(held, o.Revision.Name)
		}
	}
	if len(held) == 0 && len(left) > 0 {
		return fmt.Errorf("%s is a service, not a revision, and its traffic has left %s. %s", service, strings.Join(left, " and "), report.GoForward)
	}
	if len(held) == 0 {
		return fmt.Errorf("%s is a service, not a revision, and none of its revisions is held", service)
	}
	return fmt.Errorf("%s is a service, not a revision; run: %s release %s -n %s", service, p.name, strings.Join(held, " "), revisions[0].Revision.Namespace)
}

func (p *plugin) drawsTraffic(o hold.Objects) bool {
	r := diagnosis.Diagnose(diagnosis.Subject{Objects: o}, config.Defaults(), p.client.Now())
	return r.DrawsTraffic()
}

func (r releaseReport) draw(page *screen.Page) {
	for _, n := range r.Nodes {
		page.Line(screen.Cell{Text: "Node " + n.Name + " "}, nodeResult(n))
	}
	if r.OtherGates > 0 {
		page.Linef("Opened the gate of %s that had no hold on record.", count(r.OtherGates, "pod"))
	}
	if len(r.Items) == 0 && len(r.Nodes)+r.OtherGates > 0 {
		page.Linef("There is no revision to release %s.", cluster.In(r.namespace))
	} else if len(r.Items) == 0 {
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

func nodeResult(n cluster.NodeOutcome) screen.Cell {
	switch n.Result {
	case cluster.Lifted:
		return screen.Cell{Text: "was quarantined, and its taint is lifted.", Style: screen.Green}
	case cluster.NotQuarantined:
		return screen.Cell{Text: "is not quarantined."}
	case cluster.Cleaned:
		return screen.Cell{Text: "was not quarantined, and now has nothing of the guard's on it."}
	case cluster.Deleted:
		return screen.Cell{Text: "has been deleted."}
	default:
		return screen.Cell{Text: "may still be quarantined: " + n.Error, Style: screen.Red}
	}
}

func (r releaseReport) err() error {
	var left []string
	if failed := slices.DeleteFunc(slices.Clone(r.Nodes), func(n cluster.NodeOutcome) bool { return n.Result != cluster.Failed }); len(failed) > 0 {
		left = append(left, count(len(failed), "node"))
	}
	if failed := slices.DeleteFunc(slices.Clone(r.Items), func(o cluster.Outcome) bool { return o.Result != cluster.Failed }); len(failed) > 0 {
		left = append(left, count(len(failed), "revision"))
	}
	if len(left) > 0 {
		return fmt.Errorf("could not release %s", strings.Join(left, " and "))
	}
	return nil
}
