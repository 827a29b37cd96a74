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
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/report"
)

// dryRunValues are kubectl's. Client and server both read the cluster, and write nothing.
var dryRunValues = []string{"none", "client", "server"}

type releaseOptions struct {
	*env
	cluster.ReleaseOptions
	selection
	output       *output
	all, force   bool
	node, dryRun string
}

func newReleaseCommand(e *env) *cobra.Command {
	o := &releaseOptions{env: e, ReleaseOptions: cluster.ReleaseOptions{Timeout: 30 * time.Second}}
	cmd := &cobra.Command{
		Use:   "release (NAME... | --all | -l SELECTOR | --node NODE)",
		Short: "Hand revisions back to their autoscalers",
		Long: "Hand revisions back to their autoscalers with a clean slate, and wait until that is done.\n\n" +
			"If a revision's pods still fail, the guard will hold it again.\n" +
			"A revision that was rolled back takes the traffic again once it has a Ready pod.\n\n" +
			"--node lifts a node's quarantine, and releases the revisions that are held because of that node, in all namespaces unless -n names one.",
		Example: e.examples(
			"Try a stopped revision again", "release model-00001",
			"Release all that is held in a namespace", "release --all -n serving",
			"See what a release of one service's revisions would do", "release -l serving.knative.dev/service=model --dry-run",
			"Bring back a repaired node, and what was held because of it", "release --node node-7",
			"Leave nothing of the guard's on any revision, pod or node, once its controller is gone", "release --all -A --force"),
		Args:              cobra.ArbitraryArgs,
		ValidArgsFunction: e.completer(revisionNames),
	}
	o.output = e.addOutputFlags(cmd, formatName)
	addAllNamespacesFlag(cmd, &o.everywhere)
	cmd.Flags().BoolVar(&o.all, "all", false, "Release every revision that the guard holds or is retrying")
	o.addSelectorFlag(cmd, "revisions")
	cmd.Flags().StringVar(&o.dryRun, "dry-run", "none", "Print what would be released, and change nothing. client and server do the same")
	cmd.Flags().Lookup("dry-run").NoOptDefVal = "client"
	completeFlag(cmd, "dry-run", cobra.FixedCompletions(dryRunValues, cobra.ShellCompDirectiveNoFileComp))
	cmd.Flags().StringVar(&o.node, "node", "", "Lift this node's quarantine, and release what is held because of it")
	completeFlag(cmd, "node", e.completer(nodeNames))
	cmd.Flags().BoolVar(&o.force, "force", false, "Do it without the controller, and remove the PodsHealthy condition too. The history stays")
	addTimeoutFlag(cmd, &o.Timeout, "How long to wait for a release")
	return e.bind(cmd, o)
}

func (o *releaseOptions) Validate(names []string) error {
	o.DryRun, o.Named = o.dryRun != "none", len(names) > 0
	if name := nodeName(o.node); name != "" {
		o.node = name
	}
	switch {
	case !slices.Contains(dryRunValues, o.dryRun):
		return fmt.Errorf("--dry-run is %q: want %s", o.dryRun, strings.Join(dryRunValues, ", "))
	case o.node != "" && (o.all || o.Named):
		return errors.New("--node picks the revisions itself, so give no names and no --all")
	case o.node != "" && len(validation.IsDNS1123Subdomain(o.node)) > 0:
		return fmt.Errorf("%q is not the name of a node", o.node)
	case o.node == "" && o.Named == (o.all || o.labels != nil):
		return errors.New("give either the names of revisions or --all, -l or --node")
	case o.labels != nil && o.labels.Empty():
		// A script's variable may be unset.
		return errors.New("-l is empty; to release everything, give --all")
	}
	return o.selection.Validate(names)
}

func (o *releaseOptions) Run(ctx context.Context, names []string) error {
	r, err := o.release(ctx, names)
	if err != nil && len(r.Items) == 0 {
		return err
	}
	return errors.Join(o.output.print(r), r.Err(), err)
}

func (o *releaseOptions) release(ctx context.Context, names []string) (r view.Release, err error) {
	r = view.Release{Items: []cluster.Outcome{}, DryRun: o.DryRun}
	if r.Namespace, err = o.open(); err != nil {
		return r, err
	}
	if o.everywhere || o.node != "" && *o.kube.Namespace == "" {
		r.Namespace = metav1.NamespaceAll
	}
	// A selector picks revisions, and so no node and no pod of another revision.
	everything := o.all && o.force && o.labels == nil
	// Nodes are lifted first, so that released pods can use them, and even if Knative is gone.
	if everything && o.everywhere {
		if r.Nodes, err = o.client.LiftAll(ctx, o.ReleaseOptions); err != nil {
			return r, err
		}
	}
	var objects []hold.Objects
	if o.Named {
		objects, err = o.named(ctx, r.Namespace, names)
	} else {
		objects, err = o.selected(ctx, r.Namespace)
	}
	if err == nil && len(objects) > 0 {
		err = o.checkController(ctx, objects)
	}
	if err != nil {
		return r, err
	}

	if o.node != "" {
		if r.Nodes = []cluster.NodeOutcome{o.client.Lift(ctx, o.node, o.ReleaseOptions)}; r.Nodes[0].Result == cluster.Deleted && len(objects) == 0 {
			return r, fmt.Errorf("there is no node named %q, and nothing is held because of one; run: %s nodes", o.node, o.name)
		}
	}
	if o.force {
		r.Items = o.client.Force(ctx, objects, o.ReleaseOptions)
	} else {
		r.Items = o.client.Release(ctx, objects, o.ReleaseOptions)
	}
	if everything {
		r.OtherGates, err = o.client.OpenAllGates(ctx, r.Namespace, objects, o.ReleaseOptions)
	}
	return r, err
}

func (o *releaseOptions) checkController(ctx context.Context, objects []hold.Objects) error {
	switch liveness, evidence := o.client.Controller(ctx); {
	case o.force && liveness == cluster.Running:
		o.client.Note("the guard's controller is running, so it may report on these revisions or hold them again")
	case !o.force && liveness == cluster.NotRunning && slices.ContainsFunc(objects, o.client.Releasable):
		advice := "add --force to release without it"
		if !o.client.MayForce(ctx, objects[0].Revision.Namespace) {
			advice = view.WithoutForce
		}
		return fmt.Errorf("no Revision Guard controller is running (%s): %s", evidence, advice)
	}
	return nil
}

// selected picks the revisions for --all, -l and --node.
func (o *releaseOptions) selected(ctx context.Context, namespace string) ([]hold.Objects, error) {
	selection, err := o.client.All(ctx, namespace)
	if err != nil {
		return nil, err
	}
	objects, complete := o.client.Objects(ctx, selection)
	wanted := o.client.Held
	switch {
	case !complete && (o.force || o.node != ""):
		return nil, errors.New("--force and --node must read every PodAutoscaler and Deployment, or they could leave a revision held")
	case o.node != "":
		wanted = func(r hold.Objects) bool { return o.client.HeldBecauseOf(r, o.node) }
	case o.force:
		wanted = o.client.Marked
	}
	return slices.DeleteFunc(objects, func(r hold.Objects) bool {
		return !wanted(r) || o.labels != nil && !o.labels.Matches(labels.Set(r.Revision.Labels))
	}), nil
}

// named checks every name, so that a slip in one releases none.
func (o *releaseOptions) named(ctx context.Context, namespace string, names []string) (all []hold.Objects, err error) {
	for _, name := range names {
		if _, ok := cluster.InferenceServiceName(name); ok {
			return nil, fmt.Errorf("%s is not a revision; to list its revisions, run: %s status %[1]s -n %[3]s", name, o.name, namespace)
		}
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
