package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/printers"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
)

type shutdownOptions struct {
	*env
	output  *output
	timeout time.Duration
	yes     bool
}

func newShutdownCommand(e *env) *cobra.Command {
	o := &shutdownOptions{env: e, timeout: time.Minute}
	cmd := &cobra.Command{
		Use:   "shutdown",
		Short: "Stop the controller and release everything, before an uninstall",
		Long: "Scale the guard's controller to zero, wait for it to end, and then do as release --all -A --force does.\n\n" +
			"It acts on the whole cluster, so on a terminal it asks first, and it refuses a -n that is not the guard's namespace.\n" +
			"If anything cannot be released, the controller is started again. helm uninstall and make uninstall run this.",
		Example: e.examples("Make it safe to delete the guard's manifests", "shutdown"),
	}
	o.output = e.addOutputFlags(cmd)
	addTimeoutFlag(cmd, &o.timeout, "How long to wait for the controller to end, and for each release")
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "Do not ask first")
	return e.bind(cmd, o)
}

func (*shutdownOptions) Validate([]string) error { return nil }

func (o *shutdownOptions) Run(ctx context.Context, _ []string) error {
	if _, err := o.open(); err != nil {
		return err
	}
	if err := o.checkNamespace(ctx); err != nil {
		return err
	}
	if !o.yes && !o.confirmed() {
		return errors.New("nothing was changed, and the guard is not shut down")
	}
	// An interrupt must not leave the cluster unguarded.
	ctx, stop := interruptible(ctx)
	defer stop()
	replicas, err := o.client.ControllerReplicas(ctx)
	if err != nil {
		return err
	}
	r, err := o.shutDown(ctx)
	if err != nil && replicas > 0 {
		err = o.startAgain(context.WithoutCancel(ctx), replicas, err)
	}
	if err != nil && len(r.Items)+len(r.Nodes) == 0 {
		return err
	}
	return errors.Join(o.output.print(r), err)
}

// checkNamespace goes by -n alone: the kubeconfig's namespace says nothing of what the user means.
func (o *shutdownOptions) checkNamespace(ctx context.Context) error {
	own := o.client.GuardNamespace(ctx)
	// In the wrong namespace it would find no controller to stop, and that one would hold again.
	if bound := o.client.BoundNamespace(ctx); bound != "" && bound != own {
		return fmt.Errorf("the guard is in namespace %s, not %s: correct --knative-namespace or %s", bound, own, namespaceVariable)
	}
	if given := *o.kube.Namespace; given != "" && given != own {
		return fmt.Errorf("shutdown stops the guard for the whole cluster, and %s is not the guard's namespace (%s; see --knative-namespace). "+
			"To turn the guard off in %[1]s alone, run: kubectl annotate --overwrite namespace %[1]s %[3]smode=disabled", given, own, guard.AnnotationPrefix)
	}
	return nil
}

// confirmed asks a person at a terminal. With no terminal there is nobody to ask, and it is a yes.
func (o *shutdownOptions) confirmed() bool {
	if !printers.IsTerminal(o.In) {
		return true
	}
	where := "this cluster"
	if restConfig, err := o.kube.ToRESTConfig(); err == nil {
		where = "the cluster at " + restConfig.Host
	}
	fmt.Fprint(o.ErrOut, "This stops Revision Guard in every namespace of "+where+", and releases all that it holds.\n"+
		"Storms can start again, and a revision that was rolled back can take its traffic again.\nShut it down? [y/N] ")
	answer, err := bufio.NewReader(o.In).ReadString('\n')
	return err == nil && slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer)))
}

// shutDown needs nothing of the ConfigMap, which a GitOps tool would put back.
func (o *shutdownOptions) shutDown(ctx context.Context) (view.Release, error) {
	if err := o.client.ScaleController(ctx, 0); err != nil {
		return view.Release{}, err
	}
	waiting, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	if err := o.client.AwaitControllerEnd(waiting); err != nil {
		return view.Release{}, err
	}

	everything := releaseOptions{env: o.env, ReleaseOptions: cluster.ReleaseOptions{Timeout: o.timeout}, all: true, force: true, selection: selection{everywhere: true}}
	r, err := everything.release(ctx, nil)
	if cluster.IsNoKnative(err) {
		// A gate can outlast Knative.
		r.OtherGates, err = o.client.OpenAllGates(ctx, metav1.NamespaceAll, nil, everything.ReleaseOptions)
	}
	if err != nil {
		return r, err
	}
	if err := errors.Join(r.Err(), o.client.StaysDown(ctx)); err != nil {
		return r, err
	}
	o.client.DeleteLease(ctx)
	return r, nil
}

func (o *shutdownOptions) startAgain(ctx context.Context, replicas int32, cause error) error {
	if err := o.client.ScaleController(ctx, replicas); err != nil {
		return fmt.Errorf("%w; the controller may be left at zero replicas: %w", cause, err)
	}
	return fmt.Errorf("%w; the guard stays installed, and its controller is started again", cause)
}
