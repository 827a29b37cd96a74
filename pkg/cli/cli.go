// Package cli is Revision Guard's plugin for kn and kubectl. docs/cli.md is its manual.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/klog/v2"

	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

const (
	knName      = "kn revision guard"
	kubectlName = "kubectl revision guard"

	// completerPrefix begins the name of the program that kubectl asks for a plugin's completions.
	completerPrefix = "kubectl_complete-"

	// The guard is looked for in defaultNamespace, unless the flag, namespaceVariable or the cluster says otherwise.
	defaultNamespace  = "knative-serving"
	namespaceVariable = "REVISION_GUARD_NAMESPACE"

	// maxLine bounds an error or a warning.
	maxLine = 1000
)

// shownFlags are those of kubectl's flags that the help lists. The others work too.
var shownFlags = []string{"namespace", "context", "kubeconfig", "request-timeout", "as"}

// plugin is what the commands share.
type plugin struct {
	// name is how the user calls it.
	name             string
	version          string
	kube             *genericclioptions.ConfigFlags
	knativeNamespace string
	logHTTP          bool
	stderr           func() io.Writer

	// connect is dial, but for tests. client is what it returned, once a command has needed it.
	connect func() (*cluster.Client, error)
	client  *cluster.Client
	// warned are the client's notes that have been printed.
	warned []string
}

// NewCommand returns the plugin, set to run these arguments, of which the first is the program's
// name. With no version, it reports the one in Go's build information.
func NewCommand(args []string, version string) *cobra.Command {
	p := &plugin{version: versionOr(version)}
	p.connect = p.dial
	return p.command(args)
}

func (p *plugin) command(args []string) *cobra.Command {
	program, args := strings.TrimSuffix(strings.ToLower(filepath.Base(args[0])), ".exe"), args[1:]
	if strings.HasPrefix(program, completerPrefix) {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	use := "kn-revision-guard"
	if p.name = knName; strings.HasPrefix(program, "kubectl") {
		use, p.name = "kubectl-revision-guard", kubectlName
	}

	root := &cobra.Command{
		Use:         use,
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: p.name},
		Short:       "Learn why a Knative revision's pods fail, and release what Revision Guard holds",
		Example: p.examples(
			"What is failing anywhere?", "status -A",
			"What happened to this service, and what is the fix?", "why model",
			"What failed overnight?", "history -A",
			"Fail a pipeline unless the release that it has just made is good", "wait model",
			"Try a stopped revision again", "release model-00001"),
		SilenceUsage: true,
	}
	root.SetArgs(args)
	root.SetErr(screen.TextOnly(root.ErrOrStderr()))
	p.stderr = root.ErrOrStderr
	root.SetErrPrefix("error:")
	// client-go logs some errors as well as returning them.
	root.SetContext(klog.NewContext(context.Background(), logr.Discard()))
	root.SetFlagErrorFunc(usageError)

	p.addFlags(root)
	root.AddCommand(p.statusCommand(), p.whyCommand(), p.historyCommand(), p.waitCommand(), p.releaseCommand(), p.nodesCommand(),
		p.explainCommand(), p.configCommand(), p.shutdownCommand(), p.versionCommand())
	return root
}

func (p *plugin) addFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	p.kube = genericclioptions.NewConfigFlags(true)
	p.kube.CacheDir = nil
	p.kube.AddFlags(flags)
	flags.VisitAll(func(f *pflag.Flag) { f.Hidden = !slices.Contains(shownFlags, f.Name) })
	flags.Lookup("namespace").Usage = "The namespace, if not that of the kubeconfig's context"
	flags.Lookup("as").Usage = "A user or service account to impersonate"
	timeout := flags.Lookup("request-timeout")
	timeout.Usage, timeout.DefValue = "How long to wait for each request", cluster.RequestTimeout.String()
	flags.StringVar(&p.knativeNamespace, "knative-namespace", os.Getenv(namespaceVariable),
		"The guard's namespace, if it cannot be found and is not "+defaultNamespace+" (or set "+namespaceVariable+")")

	// kn passes its own global flags on to a plugin.
	flags.BoolVar(&p.logHTTP, "log-http", false, "Print each request to the cluster on standard error")
	flags.String("config", "", "kn's configuration file, which has nothing for this plugin")
	flags.Lookup("config").Hidden = true

	complete(root, "namespace", p.completeNamespaces)
	complete(root, "knative-namespace", p.completeNamespaces)
	complete(root, "context", p.completeContexts)
}

// examples lays out pairs of a comment and the arguments.
func (p *plugin) examples(pairs ...string) string {
	var examples []string
	for pair := range slices.Chunk(pairs, 2) {
		examples = append(examples, fmt.Sprintf("  # %s\n  %s %s", pair[0], p.name, pair[1]))
	}
	return strings.Join(examples, "\n\n")
}

// run makes a command end with its warnings, and then with its error on one line.
func (p *plugin) run(do func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		err := do(cmd, args)
		p.warnSoFar(cmd)
		var coded exitError
		switch {
		case errors.As(err, &coded):
			return exitError{failure.Printable(coded.text, maxLine), coded.code}
		case err != nil:
			return errors.New(failure.Printable(err.Error(), maxLine))
		}
		return nil
	}
}

// exitError ends the program with a code other than 1.
type exitError struct {
	text string
	code int
}

func (e exitError) Error() string { return e.text }

// ExitCode is what main looks for.
func (e exitError) ExitCode() int { return e.code }

// warnSoFar prints the notes that are new. A command that runs for long need not keep them to its end.
func (p *plugin) warnSoFar(cmd *cobra.Command) {
	if p.client == nil {
		return
	}
	for _, note := range p.client.Notes() {
		if !slices.Contains(p.warned, note) {
			warn(cmd, note)
			p.warned = append(p.warned, note)
		}
	}
}

// interruptible ends the context on Ctrl-C, or when a pipeline is cancelled.
func (p *plugin) interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
}

func warn(cmd *cobra.Command, text string) {
	cmd.PrintErrln("warning:", failure.Printable(text, maxLine))
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
}

func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return usageError(cmd, fmt.Errorf("unexpected argument %q", args[0]))
	}
	return nil
}
