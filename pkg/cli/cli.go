// Package cli is Revision Guard's plugin for kn and kubectl. docs/cli.md is its manual.
//
// Each command is one file with one options type. The commands share env, output and the completer.
// Only shutdown calls another, release. Below them, view words what cluster has read and diagnosis has judged.
package cli

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/klog/v2"

	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
)

const (
	knName      = view.KnName
	kubectlName = "kubectl revision guard"

	// completerPrefix begins the name of the program that kubectl asks for a plugin's completions.
	completerPrefix = "kubectl_complete-"
)

// shownFlags are those of kubectl's flags that the help lists. The others work too.
var shownFlags = []string{"namespace", "context", "kubeconfig", "request-timeout", "as"}

// NewCommand returns the plugin, set to run these arguments, of which the first is the program's
// name. With no version, it reports the one in Go's build information.
func NewCommand(args []string, version string) *cobra.Command {
	e := &env{version: versionOr(version)}
	e.connect = e.dial
	return newRootCommand(e, args)
}

func newRootCommand(e *env, args []string) *cobra.Command {
	program, args := strings.TrimSuffix(strings.ToLower(filepath.Base(args[0])), ".exe"), args[1:]
	if strings.HasPrefix(program, completerPrefix) {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	use := "kn-revision-guard"
	if e.name = knName; strings.HasPrefix(program, "kubectl") {
		use, e.name = "kubectl-revision-guard", kubectlName
	}

	root := &cobra.Command{
		Use:         use,
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: e.name},
		Short:       "Learn why a Knative revision's pods fail, and release what Revision Guard holds",
		Example: e.examples(
			"What is failing anywhere?", "status -A",
			"What happened to this service, and what is the fix?", "why model",
			"What failed overnight?", "history -A",
			"Fail a pipeline unless the release that it has just made is good", "wait model",
			"Try a stopped revision again", "release model-00001"),
		SilenceUsage: true,
	}
	root.SetArgs(args)
	root.SetErr(screen.TextOnly(root.ErrOrStderr()))
	root.SetErrPrefix("error:")
	// client-go logs some errors as well as returning them.
	root.SetContext(klog.NewContext(context.Background(), logr.Discard()))
	root.SetFlagErrorFunc(usageError)
	root.PersistentPreRun = func(cmd *cobra.Command, _ []string) {
		e.In, e.Out, e.ErrOut = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
	}

	addGlobalFlags(e, root)
	root.AddCommand(newStatusCommand(e), newWhyCommand(e), newHistoryCommand(e), newWaitCommand(e), newReleaseCommand(e),
		newNodesCommand(e), newExplainCommand(e), newConfigCommand(e), newShutdownCommand(e), newVersionCommand(e))
	return root
}

func addGlobalFlags(e *env, root *cobra.Command) {
	flags := root.PersistentFlags()
	e.kube = genericclioptions.NewConfigFlags(true)
	e.kube.CacheDir = nil
	e.kube.AddFlags(flags)
	flags.VisitAll(func(f *pflag.Flag) { f.Hidden = !slices.Contains(shownFlags, f.Name) })
	flags.Lookup("namespace").Usage = "The namespace, if not that of the kubeconfig's context"
	flags.Lookup("as").Usage = "A user or service account to impersonate"
	timeout := flags.Lookup("request-timeout")
	timeout.Usage, timeout.DefValue = "How long to wait for each request", cluster.RequestTimeout.String()
	flags.StringVar(&e.knativeNamespace, "knative-namespace", os.Getenv(namespaceVariable),
		"The guard's namespace, if it cannot be found and is not "+defaultNamespace+" (or set "+namespaceVariable+")")

	// kn passes its own global flags on to a plugin.
	flags.BoolVar(&e.logHTTP, "log-http", false, "Print each request to the cluster on standard error")
	flags.String("config", "", "kn's configuration file, which has nothing for this plugin")
	flags.Lookup("config").Hidden = true

	completeFlag(root, "namespace", e.completer(namespaceNames))
	completeFlag(root, "knative-namespace", e.completer(namespaceNames))
	completeFlag(root, "context", e.completeContexts)
}
