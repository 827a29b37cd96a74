package cli

import (
	"context"

	"github.com/spf13/cobra"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
)

func addAllNamespacesFlag(cmd *cobra.Command, everywhere *bool) {
	cmd.Flags().BoolVarP(everywhere, "all-namespaces", "A", false, "Look in all namespaces")
}

// selectAll reads only names and labels. It falls back to the user's own namespace if the others are out of reach.
func (e *env) selectAll(ctx context.Context, everywhere bool) (cluster.Selection, error) {
	namespace, err := e.open()
	if err != nil {
		return cluster.Selection{}, err
	}
	if !everywhere {
		return e.client.Names(ctx, namespace)
	}
	selection, err := e.client.Names(ctx, metav1.NamespaceAll)
	if apierrs.IsForbidden(err) {
		if selection, err = e.client.Names(ctx, namespace); err == nil {
			e.client.Note("you may not list revisions across namespaces, so all but namespace %s are left out", namespace)
		}
	}
	return selection, err
}
