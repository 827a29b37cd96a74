package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// everywhere stands for all namespaces, and for none, in proxy.deciders.
const everywhere = "*"

// proxy stands between the guard and the API server. It adds no credentials of its own.
type proxy struct {
	transport         http.RoundTripper
	log               *log.Logger
	apiServerStarting atomic.Bool

	mu       sync.Mutex
	calls    []*Call
	deciders map[string]func(Call) Verdict
	watches  map[*Call]context.CancelFunc
	// configSent has all that each replica was sent of ConfigMaps.
	configSent [guardReplicas][]byte
}

func (r *Rig) newProxy() (*proxy, error) {
	config := rest.AnonymousClientConfig(r.RESTConfig)
	config.DisableCompression = true
	transport, err := rest.TransportFor(config)
	return &proxy{
		transport: transport,
		log:       r.log,
		deciders:  map[string]func(Call) Verdict{},
		watches:   map[*Call]context.CancelFunc{},
	}, err
}

// listen opens a port for one replica, and returns its address.
func (p *proxy) listen(replica int, certPath, keyPath string) (string, error) {
	listener, err := net.Listen("tcp", gatewayIP+":0")
	if err != nil {
		return "", err
	}
	server := &http.Server{
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) { p.serve(replica, w, request) }),
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          p.log,
	}
	go func() { p.log.Print(server.ServeTLS(listener, certPath, keyPath)) }()
	return listener.Addr().String(), nil
}

func (p *proxy) serve(replica int, w http.ResponseWriter, request *http.Request) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	request.Body = io.NopCloser(bytes.NewReader(body))
	ctx, cancel := context.WithCancel(request.Context())
	defer cancel()

	call := newCall(replica, request, body)
	decide := p.begin(call, cancel)
	defer p.locked(func() { delete(p.watches, call) })
	var verdict Verdict
	if decide != nil {
		verdict = decide(*call)
	}
	time.Sleep(verdict.Delay)
	if verdict.Status != 0 {
		p.locked(func() { call.Status = verdict.Status })
		refuse(w, call, verdict.Status)
		return
	}
	if verdict.Serve != nil && verdict.Serve(w, request) {
		p.locked(func() { call.Status = http.StatusOK })
		return
	}

	if call.Resource == "configmaps" {
		request.Header.Del("Accept-Encoding")
	}
	(&httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "https", Host: apiServerAddress}) },
		Transport:     p.transport,
		FlushInterval: -1,
		ErrorLog:      p.log,
		ModifyResponse: func(response *http.Response) error {
			err := p.inspect(call, response)
			if verdict.After != nil {
				verdict.After()
			}
			return err
		},
		// To the guard, an API server that is down must not look like one that answers 502.
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}).ServeHTTP(w, request.WithContext(ctx))
}

func (p *proxy) locked(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}

// begin records a call, and returns who rules on it.
func (p *proxy) begin(call *Call, cancel context.CancelFunc) func(Call) Verdict {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls = append(p.calls, call)
	if call.Watch {
		p.watches[call] = cancel
	}
	if decide := p.deciders[call.Namespace]; decide != nil {
		return decide
	}
	return p.deciders[everywhere]
}

func (p *proxy) inspect(call *Call, response *http.Response) error {
	denied := false
	if response.StatusCode == http.StatusForbidden {
		// A namespace that is being deleted answers 403 too, and so does RBAC while it starts.
		body, err := io.ReadAll(response.Body)
		if err != nil {
			return err
		}
		response.Body = readCloser{bytes.NewReader(body), response.Body}
		denied = bytes.Contains(body, []byte(" cannot ")) && !p.apiServerStarting.Load()
	} else if call.Resource == "configmaps" {
		response.Body = readCloser{io.TeeReader(response.Body, configTap{p, call.Replica}), response.Body}
	}
	p.locked(func() { call.Status, call.Denied = response.StatusCode, denied })
	return nil
}

type readCloser struct {
	io.Reader
	io.Closer
}

type configTap struct {
	proxy   *proxy
	replica int
}

func (t configTap) Write(data []byte) (int, error) {
	t.proxy.locked(func() { t.proxy.configSent[t.replica] = append(t.proxy.configSent[t.replica], data...) })
	return len(data), nil
}

func (p *proxy) sentConfig(replica int, marker string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return bytes.Contains(p.configSent[replica], []byte(marker))
}

func refuse(w http.ResponseWriter, call *Call, code int) {
	status := apierrors.NewGenericServerResponse(code, call.Method, schema.GroupResource{Resource: call.Resource},
		call.Name, "refused by the rig", 0, false).Status()
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	if code == http.StatusConflict {
		status.Reason = metav1.StatusReasonConflict
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(status) // The guard may have been killed.
}

func (p *proxy) intercept(namespace string, decide func(Call) Verdict) {
	p.locked(func() { p.deciders[namespace] = decide })
}

func (p *proxy) dropWatches() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, cancel := range p.watches {
		cancel()
	}
}

func (p *proxy) callsWhere(keep func(*Call) bool) []Call {
	p.mu.Lock()
	defer p.mu.Unlock()
	var calls []Call
	for _, call := range p.calls {
		if keep(call) {
			calls = append(calls, *call)
		}
	}
	return calls
}
