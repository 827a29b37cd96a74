package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/tools/clientcmd"

	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

const (
	// The guard is looked for in defaultNamespace, unless the flag, namespaceVariable or the cluster says otherwise.
	defaultNamespace  = "knative-serving"
	namespaceVariable = "REVISION_GUARD_NAMESPACE"

	// maxLine bounds an error or a warning.
	maxLine = 1000
)

var errNoCluster = errors.New("no cluster is configured: set KUBECONFIG, or pass --kubeconfig or --context")

// env is what the commands share: the streams, the global flags and the connection.
type env struct {
	genericiooptions.IOStreams
	// name is how the user calls the plugin.
	name             string
	version          string
	kube             *genericclioptions.ConfigFlags
	knativeNamespace string
	logHTTP          bool

	// connect is dial, but for tests. client is what it returned, once a command has called open.
	connect func() (*cluster.Client, error)
	client  *cluster.Client
	// warned are the client's notes that have been printed.
	warned []string
}

// open connects, and returns the namespace to work in.
func (e *env) open() (namespace string, err error) {
	if e.client, err = e.connect(); err != nil {
		return "", err
	}
	namespace, _, err = e.kube.ToRawKubeConfigLoader().Namespace()
	return namespace, err
}

func (e *env) dial() (*cluster.Client, error) {
	restConfig, err := e.kube.ToRESTConfig()
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	// With nothing to go by, client-go falls back to a port on this machine.
	if restConfig.Host == clientcmd.ClusterDefaults.Server && *e.kube.APIServer == "" && *e.kube.Context == "" {
		if raw, err := e.kube.ToRawKubeConfigLoader().RawConfig(); err == nil && raw.CurrentContext == "" {
			return nil, errNoCluster
		}
	}
	restConfig.UserAgent = "kn-revision-guard/" + e.version
	var log io.Writer
	if e.logHTTP {
		log = e.ErrOut
	}
	client, err := cluster.New(restConfig, e.guardNamespace(), log)
	if err == nil {
		client.Search = e.knativeNamespace == ""
	}
	return client, err
}

// guardNamespace is where the guard is, as far as can be told with no cluster.
func (e *env) guardNamespace() string {
	return cmp.Or(e.knativeNamespace, defaultNamespace)
}

// now is by the cluster's clock, once there is a connection.
func (e *env) now() time.Time {
	if e.client == nil {
		return time.Now()
	}
	return e.client.Now()
}

func (e *env) warn(text string) {
	fmt.Fprintln(e.ErrOut, "warning:", failure.Printable(text, maxLine))
}

// warnSoFar prints the notes that are new. A command that runs for long need not keep them to its end.
func (e *env) warnSoFar() {
	if e.client == nil {
		return
	}
	for _, note := range e.client.Notes() {
		if !slices.Contains(e.warned, note) {
			e.warn(note)
			e.warned = append(e.warned, note)
		}
	}
}

// examples lays out pairs of a comment and the arguments.
func (e *env) examples(pairs ...string) string {
	var examples []string
	for pair := range slices.Chunk(pairs, 2) {
		examples = append(examples, fmt.Sprintf("  # %s\n  %s %s", pair[0], e.name, pair[1]))
	}
	return strings.Join(examples, "\n\n")
}
