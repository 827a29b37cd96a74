package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
)

var errNoCluster = errors.New("no cluster is configured: set KUBECONFIG, or pass --kubeconfig or --context")

func (p *plugin) dial() (*cluster.Client, error) {
	restConfig, err := p.kube.ToRESTConfig()
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	// With nothing to go by, client-go falls back to a port on this machine.
	if restConfig.Host == clientcmd.ClusterDefaults.Server && *p.kube.APIServer == "" && *p.kube.Context == "" {
		if raw, err := p.kube.ToRawKubeConfigLoader().RawConfig(); err == nil && raw.CurrentContext == "" {
			return nil, errNoCluster
		}
	}
	restConfig.UserAgent = "kn-revision-guard/" + p.version
	if p.logHTTP {
		restConfig.Wrap(func(next http.RoundTripper) http.RoundTripper { return requestLogger{next, p.stderr()} })
	}
	client, err := cluster.New(restConfig, p.guardNamespace())
	if err == nil {
		client.Search = p.knativeNamespace == ""
	}
	return client, err
}

// guardNamespace is where the guard is, as far as can be told with no cluster.
func (p *plugin) guardNamespace() string {
	return cmp.Or(p.knativeNamespace, defaultNamespace)
}

// requestLogger leaves out headers and bodies, which hold credentials and what containers wrote.
type requestLogger struct {
	next http.RoundTripper
	out  io.Writer
}

func (l requestLogger) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := l.next.RoundTrip(request)
	outcome := fmt.Sprint(err)
	if err == nil {
		outcome = response.Status
	}
	fmt.Fprintln(l.out, "http:", request.Method, request.URL.RequestURI(), outcome)
	return response, err
}

// WrappedRoundTripper lets client-go cancel a request.
func (l requestLogger) WrappedRoundTripper() http.RoundTripper { return l.next }

// open connects, and returns the namespace to work in.
func (p *plugin) open() (namespace string, err error) {
	if p.client, err = p.connect(); err != nil {
		return "", err
	}
	namespace, _, err = p.kube.ToRawKubeConfigLoader().Namespace()
	return namespace, err
}

// selectAll reads only names and labels. It falls back to the user's own namespace if the others are out of reach.
func (p *plugin) selectAll(ctx context.Context, everywhere bool) (cluster.Selection, error) {
	namespace, err := p.open()
	if err != nil {
		return cluster.Selection{}, err
	}
	if !everywhere {
		return p.client.Names(ctx, namespace)
	}
	selection, err := p.client.Names(ctx, metav1.NamespaceAll)
	if apierrs.IsForbidden(err) {
		if selection, err = p.client.Names(ctx, namespace); err == nil {
			p.client.Note("you may not list revisions across namespaces, so all but namespace %s are left out", namespace)
		}
	}
	return selection, err
}
