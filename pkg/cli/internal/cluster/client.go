// Package cluster is all that the plugin asks of the API server. What a user may not read, and can
// do without, becomes a note instead of an error.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
	"knative.dev/serving/pkg/client/clientset/versioned"

	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

const (
	// RequestTimeout applies to each request for which the user has set none.
	RequestTimeout = 15 * time.Second

	qps, burst = 300, 600
	// clockSlack is the error in an HTTP date: its rounding, and the answer's way here.
	clockSlack = 3 * time.Second
)

// Client reaches one cluster.
type Client struct {
	hold.Clients
	// Metadata lists names and labels. Watcher is the same with no timeout, which a watch outlasts.
	Metadata, Watcher metadata.Interface
	// KnativeNamespace is where the guard is taken to be. With Search, GuardNamespace may correct it.
	KnativeNamespace string
	Search           bool
	searched         sync.Once
	// Clock is this machine's.
	Clock func() time.Time

	// skew is how far the API server's clock is ahead of this one.
	skew  atomic.Int64
	mu    sync.Mutex
	notes []string
	// missed is the first read that failed for another reason than a missing right.
	missed error
}

// New makes a client, and no request. If log is not nil, it gets a line for each request.
func New(config *rest.Config, knativeNamespace string, log io.Writer) (*Client, error) {
	c := &Client{KnativeNamespace: knativeNamespace, Clock: time.Now}
	config = rest.CopyConfig(config)
	config.QPS, config.Burst, config.WarningHandler = qps, burst, rest.NoWarnings{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return transport{next, &c.skew, log} })
	untimed := rest.CopyConfig(config)
	config.Timeout, untimed.Timeout = cmp.Or(config.Timeout, RequestTimeout), 0

	var errs [5]error
	c.Kube, errs[0] = kubernetes.NewForConfig(config)
	c.Serving, errs[1] = versioned.NewForConfig(config)
	c.Dynamic, errs[2] = dynamic.NewForConfig(config)
	c.Metadata, errs[3] = metadata.NewForConfig(config)
	c.Watcher, errs[4] = metadata.NewForConfig(untimed)
	return c, cmp.Or(errs[:]...)
}

// Now is the time by the cluster's clock. A laptop's can be far enough off to make a running
// controller look dead.
func (c *Client) Now() time.Time {
	if skew := time.Duration(c.skew.Load()); skew.Abs() > clockSlack {
		return c.Clock().Add(skew)
	}
	return c.Clock()
}

// transport reads the cluster's clock, and logs. It logs no header or body, which hold credentials
// and what containers wrote.
type transport struct {
	next http.RoundTripper
	skew *atomic.Int64
	log  io.Writer
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	outcome := fmt.Sprint(err)
	if err == nil {
		outcome = response.Status
		if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
			t.skew.Store(int64(time.Until(date)))
		}
	}
	if t.log != nil {
		fmt.Fprintln(t.log, "http:", request.Method, request.URL.RequestURI(), outcome)
	}
	return response, err
}

// WrappedRoundTripper lets client-go cancel a request.
func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }

// Note records something that the user should know, once.
func (c *Client) Note(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if note := fmt.Sprintf(format, args...); !slices.Contains(c.notes, note) {
		c.notes = append(c.notes, note)
	}
}

// Notes returns them in order.
func (c *Client) Notes() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.notes)
}

// ClearNotes drops them, before what they tell of is read again.
func (c *Client) ClearNotes() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.notes, c.missed = nil, nil
}

// Missed returns the error of a read that may work next time, if any has failed since ClearNotes.
func (c *Client) Missed() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.missed
}

// without notes a read that failed, and what is missing for it.
func (c *Client) without(err error, action, loss string) {
	switch {
	case err == nil:
	case apierrs.IsForbidden(err):
		c.Note("you may not %s, so %s", action, loss)
	default:
		c.Note("%v, so %s", failed(action, err), loss)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.missed = cmp.Or(c.missed, failed(action, err))
	}
}

// failed words the error of a request.
func failed(action string, err error) error {
	var request *url.Error
	var timeout net.Error
	switch {
	case apierrs.IsUnauthorized(err):
		return errors.New("the cluster does not accept your credentials: log in again, or check --context")
	case apierrs.IsForbidden(err):
		return fmt.Errorf("you may not %s: %w", action, err)
	case errors.As(err, &timeout) && timeout.Timeout():
		return fmt.Errorf("cannot %s: the cluster%s did not answer in time (see --request-timeout)", action, hostIn(err))
	case errors.As(err, &request):
		return fmt.Errorf("cannot reach the cluster%s (%w): check --context and --kubeconfig", hostIn(err), request.Err)
	}
	return fmt.Errorf("cannot %s: %w", action, err)
}

func hostIn(err error) string {
	var request *url.Error
	if errors.As(err, &request) {
		if address, err := url.Parse(request.URL); err == nil {
			return " at " + address.Host
		}
	}
	return ""
}

// each lists in pages, and keeps no page alive for the sake of one item.
func each[Item, List runtime.Object](ctx context.Context, list func(context.Context, metav1.ListOptions) (List, error), options metav1.ListOptions, visit func(Item)) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return list(ctx, options)
	})
	pages.PageBufferSize = 1
	return pages.EachListItemWithAlloc(ctx, options, func(item runtime.Object) error {
		typed, ok := item.(Item)
		if !ok {
			return fmt.Errorf("a list holds a %T", item)
		}
		visit(typed)
		return nil
	})
}

// In words a namespace, where the empty one is all of them.
func In(namespace string) string {
	if namespace == metav1.NamespaceAll {
		return "across namespaces"
	}
	return "in namespace " + namespace
}
