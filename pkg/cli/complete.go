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

	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// completionTimeout is short, since the user's shell is frozen meanwhile.
const completionTimeout = 3 * time.Second

func complete(cmd *cobra.Command, flag string, with cobra.CompletionFunc) {
	// It fails only for a flag that does not exist, which any test would show.
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, with))
}

// completeRevisions offers the revisions that are not named yet and, if asked, their services.
func (p *plugin) completeRevisions(cmd *cobra.Command, named []string, prefix string, services bool) ([]cobra.Completion, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	// An error leaves nothing to offer, which is all that a shell can show.
	selection, _ := p.selectAll(ctx, false)
	var names []string
	for _, rev := range selection.Revisions {
		names = append(names, rev.Name)
		if services {
			names = append(names, rev.Labels[serving.ServiceLabelKey])
		}
	}
	return offer(slices.DeleteFunc(names, func(name string) bool { return slices.Contains(named, name) }), prefix)
}

func (p *plugin) completeNamespaces(cmd *cobra.Command, _ []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	var names []string
	if client, err := p.connect(); err == nil {
		if list, err := client.Kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{}); err == nil {
			for i := range list.Items {
				names = append(names, list.Items[i].Name)
			}
		}
	}
	return offer(names, prefix)
}

func (p *plugin) completeContexts(_ *cobra.Command, _ []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	raw, _ := p.kube.ToRawKubeConfigLoader().RawConfig()
	return offer(slices.Collect(maps.Keys(raw.Contexts)), prefix)
}

func offer(names []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	names = slices.DeleteFunc(names, func(name string) bool {
		return name == "" || !strings.HasPrefix(name, prefix) || failure.Printable(name, maxLine) != name
	})
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}
