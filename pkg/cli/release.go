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
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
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
	*env
	output                 *output
	all, force, everywhere bool
	node                   string
	timeout                time.Duration
}

func newReleaseCommand(e *env) *cobra.Command {
	o := &releaseOptions{env: e}
	cmd := &cobra.Command{
		Use:   "release (NAME... | --all | --node NODE)",
		Short: "Hand revisions back to their autoscalers",
		Long: "Hand revisions back to their autoscalers with a clean slate, and wait until that is done.\n\n" +
			"If a revision's pods still fail, the guard will hold it again.\n" +
			"A revision that was rolled back takes the traffic again once it has a Ready pod.\n\n" +
			"--node lifts a node's quarantine, and releases the revisions that are held because of that node, in all namespaces unless -n names one.",
		Example: e.examples(
			"Try a stopped revision again", "release model-00001",
			"Release all that is held in a namespace", "release --all -n serving",
			"Bring back a repaired node, and what was held because of it", "release --node node-7",
			"Leave nothing of the guard's on any revision, pod or node, once its controller is gone", "release --all -A --force"),
		Args:              cobra.ArbitraryArgs,
		ValidArgsFunction: e.completer(revisionNames),
	}
	o.output = e.addOutputFlags(cmd)
	addAllNamespacesFlag(cmd, &o.everywhere)
	cmd.Flags().BoolVar(&o.all, "all", false, "Release every revision that the guard holds or is retrying")
	cmd.Flags().StringVar(&o.node, "node", "", "Lift this node's quarantine, and release what is held because of it")
	completeFlag(cmd, "node", e.completer(nodeNames))
	cmd.Flags().BoolVar(&o.force, "force", false, "Do it without the controller, and remove the PodsHealthy condition too. The history stays")
	cmd.Flags().DurationVar(&o.timeout, "timeout", 30*time.Second, "How long to wait for a release")
	return e.bind(cmd, o)
}

func (o *releaseOptions) Run(ctx context.Context, names []string) error {
	r, err := o.release(ctx, names)
	if err != nil && len(r.Items) == 0 {
		return err
	}
	return errors.Join(o.output.print(r), r.err(), err)
}

func (o *releaseOptions) Validate(names []string) error {
	switch {
	case o.node != "" && (o.all || len(names) > 0):
		return errors.New("--node picks the revisions itself, so give no names and no --all")
	case o.node != "" && len(validation.IsDNS1123Subdomain(o.node)) > 0:
		return fmt.Errorf("%q is not the name of a node", o.node)
	case o.node == "" && o.all == (len(names) > 0):
		return errors.New("give either the names of revisions or --all, or --node")
	case o.everywhere && len(names) > 0:
		return errors.New("-A goes with --all; for a name, give its namespace with -n")
	case o.timeout <= 0:
		return errors.New("--timeout must be above zero")
	}
	return nil
}

func (o *releaseOptions) release(ctx context.Context, names []string) (releaseReport, error) {
	namespace, err := o.open()
	if err != nil {
		return releaseReport{}, err
	}
	if o.everywhere || o.node != "" && *o.kube.Namespace == "" {
		namespace = metav1.NamespaceAll
	}
	r := releaseReport{Items: []cluster.Outcome{}, plugin: o.name, namespace: namespace}
	// Nodes are lifted first, so that released pods can use them, and even if Knative is gone.
	if o.all && o.force && o.everywhere {
		if r.Nodes, err = o.client.LiftAll(ctx, o.timeout); err != nil {
			return r, err
		}
	}
	var objects []hold.Objects
	switch {
	case o.node != "":
		objects, err = o.heldBecauseOf(ctx, namespace, o.node)
	case o.all:
		objects, err = o.allToRelease(ctx, namespace, o.force)
	default:
		objects, err = o.namedToRelease(ctx, namespace, names)
	}
	if err == nil && len(objects) > 0 {
		err = o.checkCanRelease(ctx, objects, o.force)
	}
	if err != nil {
		return r, err
	}

	if o.node != "" {
		if r.Nodes = []cluster.NodeOutcome{o.client.Lift(ctx, o.node, o.timeout)}; r.Nodes[0].Result == cluster.Deleted && len(objects) == 0 {
			return r, fmt.Errorf("there is no node named %q, and nothing is held because of one; run: %s nodes", o.node, o.name)
		}
	}
	if o.force {
		r.Items = o.client.Force(ctx, objects, len(names) > 0, o.timeout)
	} else {
		r.Items = o.client.Release(ctx, objects, o.timeout)
	}
	if o.all && o.force {
		r.OtherGates, err = o.client.OpenAllGates(ctx, namespace)
	}
	return r, err
}

func (o *releaseOptions) checkCanRelease(ctx context.Context, objects []hold.Objects, force bool) error {
	switch liveness, evidence := o.client.Controller(ctx); {
	case force && liveness == cluster.Running:
		o.client.Note("the guard's controller is running, so it may report on these revisions or hold them again")
	case !force && liveness == cluster.NotRunning && slices.ContainsFunc(objects, o.client.Releasable):
		advice := "add --force to release without it"
		if !o.client.MayForce(ctx, objects[0].Revision.Namespace) {
			advice = view.WithoutForce
		}
		return fmt.Errorf("no Revision Guard controller is running (%s): %s", evidence, advice)
	}
	return nil
}

func (o *releaseOptions) heldBecauseOf(ctx context.Context, namespace, node string) ([]hold.Objects, error) {
	selection, err := o.client.All(ctx, namespace)
	if err != nil {
		return nil, err
	}
	objects, complete := o.client.Objects(ctx, selection)
	if !complete {
		return nil, errors.New("--node must read the PodAutoscalers and Deployments, to tell what is held because of the node")
	}
	return slices.DeleteFunc(objects, func(held hold.Objects) bool {
		record := held.Snapshot(config.Defaults(), o.client.Now()).Stored.Hold
		// Whoever mends a node has not asked to undo a rollback.
		return !diagnosis.HeldBecauseOf(record, node) || record.RollingBack()
	}), nil
}

func (o *releaseOptions) allToRelease(ctx context.Context, namespace string, force bool) ([]hold.Objects, error) {
	selection, err := o.client.All(ctx, namespace)
	if err != nil {
		return nil, err
	}
	objects, complete := o.client.Objects(ctx, selection)
	wanted := o.client.Held
	if force {
		if wanted = o.client.Marked; !complete {
			return nil, errors.New("--all --force must read every PodAutoscaler and Deployment, or it could leave a revision held")
		}
	}
	return slices.DeleteFunc(objects, func(o hold.Objects) bool { return !wanted(o) }), nil
}

// namedToRelease checks every name, so that a slip in one releases none.
func (o *releaseOptions) namedToRelease(ctx context.Context, namespace string, names []string) (all []hold.Objects, err error) {
	for _, name := range names {
		selection, err := o.client.Find(ctx, namespace, name)
		if err != nil {
			return nil, err
		}
		objects, _ := o.client.Objects(ctx, selection)
		if selection.Service != "" {
			return nil, o.notARevision(selection.Service, objects)
		}
		if !slices.ContainsFunc(all, func(o hold.Objects) bool { return o.Revision.Name == objects[0].Revision.Name }) {
			all = append(all, objects[0])
		}
	}
	return all, nil
}

func (o *releaseOptions) notARevision(service string, revisions []hold.Objects) error {
	var held, left []string
	for _, r := range revisions {
		if o.client.Held(r) && o.drawsTraffic(r) {
			left = append(left, r.Revision.Name)
		} else if o.client.Held(r) {
			held = append(held, r.Revision.Name)
		}
	}
	if len(held) == 0 && len(left) > 0 {
		return fmt.Errorf("%s is a service, not a revision, and its traffic has left %s. %s", service, strings.Join(left, " and "), report.GoForward)
	}
	if len(held) == 0 {
		return fmt.Errorf("%s is a service, not a revision, and none of its revisions is held", service)
	}
	return fmt.Errorf("%s is a service, not a revision; run: %s release %s -n %s", service, o.name, strings.Join(held, " "), revisions[0].Revision.Namespace)
}

func (o *releaseOptions) drawsTraffic(objects hold.Objects) bool {
	r := diagnosis.Diagnose(diagnosis.Subject{Objects: objects}, config.Defaults(), o.client.Now())
	return r.DrawsTraffic()
}

func (r releaseReport) Draw(page *screen.Page) {
	for _, n := range r.Nodes {
		page.Line(screen.Cell{Text: "Node " + n.Name + " "}, nodeResult(n))
	}
	if r.OtherGates > 0 {
		page.Linef("Opened the gate of %s that had no hold on record.", view.Count(r.OtherGates, "pod"))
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
		left = append(left, view.Count(len(failed), "node"))
	}
	if failed := slices.DeleteFunc(slices.Clone(r.Items), func(o cluster.Outcome) bool { return o.Result != cluster.Failed }); len(failed) > 0 {
		left = append(left, view.Count(len(failed), "revision"))
	}
	if len(left) > 0 {
		return fmt.Errorf("could not release %s", strings.Join(left, " and "))
	}
	return nil
}
