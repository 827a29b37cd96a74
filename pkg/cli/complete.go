package cli

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// completionTimeout is short, since the user's shell is frozen meanwhile.
const completionTimeout = 3 * time.Second

// lister finds names to offer. An error leaves none, which is all that a shell can show.
type lister func(ctx context.Context, client *cluster.Client, namespace string) []string

// completer offers the names that a lister finds in the cluster.
func (e *env) completer(list lister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		namespace, err := e.open()
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return offer(list(ctx, e.client, namespace), args, prefix)
	}
}

func (e *env) completeContexts(_ *cobra.Command, _ []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	raw, _ := e.kube.ToRawKubeConfigLoader().RawConfig()
	return offer(slices.Collect(maps.Keys(raw.Contexts)), nil, prefix)
}

// offer leaves out the names that the user has given.
func offer(names, given []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	names = slices.DeleteFunc(names, func(name string) bool {
		return name == "" || !strings.HasPrefix(name, prefix) || slices.Contains(given, name) || failure.Printable(name, maxLine) != name
	})
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}

func completeFlag(cmd *cobra.Command, flag string, with cobra.CompletionFunc) {
	// It fails only for a flag that does not exist, which any test would show.
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, with))
}

func revisionNames(ctx context.Context, client *cluster.Client, namespace string) (names []string) {
	selection, _ := client.Names(ctx, namespace)
	for _, rev := range selection.Revisions {
		names = append(names, rev.Name)
	}
	return names
}

func revisionAndServiceNames(ctx context.Context, client *cluster.Client, namespace string) (names []string) {
	selection, _ := client.Names(ctx, namespace)
	for _, rev := range selection.Revisions {
		names = append(names, rev.Name, rev.Labels[serving.ServiceLabelKey])
	}
	return names
}

func nodeNames(ctx context.Context, client *cluster.Client, _ string) []string {
	return slices.Collect(maps.Keys(client.Nodes(ctx)))
}

func namespaceNames(ctx context.Context, client *cluster.Client, _ string) (names []string) {
	if list, err := client.Kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{}); err == nil {
		for i := range list.Items {
			names = append(names, list.Items[i].Name)
		}
	}
	return names
}
