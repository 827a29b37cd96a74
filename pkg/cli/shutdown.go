package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
)

func (p *plugin) shutdownCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "shutdown",
		Short: "Stop the controller and release everything, before an uninstall",
		Long: "Scale the guard's controller to zero, wait for it to end, and then do as release --all -A --force does.\n\n" +
			"It acts on the whole cluster, so on a terminal it asks first, and it refuses a -n that is not the guard's namespace.\n" +
			"If anything cannot be released, the controller is started again. helm uninstall and make uninstall run this.",
		Example:           p.examples("Make it safe to delete the guard's manifests", "shutdown"),
		Args:              noArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	output := outputFlag(cmd)
	timeout := cmd.Flags().Duration("timeout", time.Minute, "How long to wait for the controller to end, and for each release")
	yes := cmd.Flags().BoolP("yes", "y", false, "Do not ask first")
	cmd.RunE = p.run(func(cmd *cobra.Command, _ []string) error {
		if *timeout <= 0 {
			return usageError(cmd, errors.New("--timeout must be above zero"))
		}
		if _, err := p.open(); err != nil {
			return err
		}
		if err := p.checkShutdownNamespace(cmd.Context()); err != nil {
			return err
		}
		if !*yes && !confirmed(cmd, p.shutdownQuestion()) {
			return errors.New("nothing was changed, and the guard is not shut down")
		}
		// An interrupt must not leave the cluster unguarded.
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		replicas, err := p.client.ControllerReplicas(ctx)
		if err != nil {
			return err
		}
		r, err := p.shutDown(ctx, *timeout)
		if err != nil && replicas > 0 {
			err = p.startAgain(cmd.Context(), replicas, err)
		}
		if err != nil && len(r.Items)+len(r.Nodes) == 0 {
			return err
		}
		return errors.Join(output.print(cmd, r), err)
	})
	return cmd
}

// checkShutdownNamespace goes by -n alone: the kubeconfig's namespace says nothing of what the user means.
func (p *plugin) checkShutdownNamespace(ctx context.Context) error {
	own := p.client.GuardNamespace(ctx)
	// In the wrong namespace it would find no controller to stop, and that one would hold again.
	if bound := p.client.BoundNamespace(ctx); bound != "" && bound != own {
		return fmt.Errorf("the guard is in namespace %s, not %s: correct --knative-namespace or %s", bound, own, namespaceVariable)
	}
	if given := *p.kube.Namespace; given != "" && given != own {
		return fmt.Errorf("shutdown stops the guard for the whole cluster, and %s is not the guard's namespace (%s; see --knative-namespace). "+
			"To turn the guard off in %[1]s alone, run: kubectl annotate --overwrite namespace %[1]s %[3]smode=disabled", given, own, guard.AnnotationPrefix)
	}
	return nil
}

func (p *plugin) shutdownQuestion() string {
	where := "this cluster"
	if restConfig, err := p.kube.ToRESTConfig(); err == nil {
		where = "the cluster at " + restConfig.Host
	}
	return "This stops Revision Guard in every namespace of " + where + ", and releases all that it holds.\n" +
		"Storms can start again, and a revision that was rolled back can take its traffic again.\nShut it down?"
}

// shutDown needs nothing of the ConfigMap, which a GitOps tool would put back.
func (p *plugin) shutDown(ctx context.Context, timeout time.Duration) (releaseReport, error) {
	if err := p.client.ScaleController(ctx, 0); err != nil {
		return releaseReport{}, err
	}
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := p.client.AwaitControllerEnd(waiting); err != nil {
		return releaseReport{}, err
	}

	r, err := p.release(ctx, nil, releaseOptions{all: true, force: true, everywhere: ptr.To(true), timeout: timeout})
	if cluster.IsNoKnative(err) {
		// A gate can outlast Knative.
		r.OtherGates, err = p.client.OpenAllGates(ctx, metav1.NamespaceAll)
	}
	if err != nil {
		return r, err
	}
	if err := errors.Join(r.err(), p.client.StaysDown(ctx)); err != nil {
		return r, err
	}
	p.client.DeleteLease(ctx)
	return r, nil
}

func (p *plugin) startAgain(ctx context.Context, replicas int32, cause error) error {
	if err := p.client.ScaleController(ctx, replicas); err != nil {
		return fmt.Errorf("%w; the controller may be left at zero replicas: %w", cause, err)
	}
	return fmt.Errorf("%w; the guard stays installed, and its controller is started again", cause)
}
