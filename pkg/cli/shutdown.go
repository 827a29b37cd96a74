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
	"k8s.io/utils/ptr"

	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
)

func (p *plugin) shutdownCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "shutdown",
		Short: "Stop the controller and release everything, before an uninstall",
		Long: "Scale the guard's controller to zero, wait for it to end, and then do as release --all -A --force does.\n\n" +
			"If anything cannot be released, the controller is started again. helm uninstall and make uninstall run this.",
		Example:           p.examples("Make it safe to delete the guard's manifests", "shutdown"),
		Args:              noArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	output := outputFlag(cmd)
	timeout := cmd.Flags().Duration("timeout", time.Minute, "How long to wait for the controller to end, and for each release")
	cmd.RunE = p.run(func(cmd *cobra.Command, _ []string) error {
		if *timeout <= 0 {
			return usageError(cmd, errors.New("--timeout must be above zero"))
		}
		if _, err := p.open(); err != nil {
			return err
		}
		// An interrupt must not leave the cluster unguarded.
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		// In the wrong namespace it would find no controller to stop, and that one would hold again.
		if bound, given := p.client.BoundNamespace(ctx), p.client.GuardNamespace(ctx); bound != "" && bound != given {
			return fmt.Errorf("the guard is in namespace %s, not %s: correct --knative-namespace or %s", bound, given, namespaceVariable)
		}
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
	if err != nil && !cluster.IsNoKnative(err) {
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
