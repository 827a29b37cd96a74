package rig

import (
	"io"
	"net"
	"net/http"
	"time"

	"knative.dev/networking/pkg/http/header"
	"knative.dev/serving/pkg/autoscaler/metrics"
)

// holdHeader carries the time that a pod takes over a request.
const holdHeader = "Rig-Hold"

// podHandler finds the pod by the address that was dialled. One that is not Ready does not answer.
func (k *kubelet) podHandler(serve func(*simulatedPod, http.ResponseWriter, *http.Request)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		address := request.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
		k.mu.Lock()
		p := k.byIP[address.IP.String()]
		k.mu.Unlock()
		if p == nil || !p.serving.Load() {
			panic(http.ErrAbortHandler)
		}
		serve(p, w, request)
	})
}

// servePodRequest answers the activator's probe as Knative's sidecar, and all else with the pod's name.
func servePodRequest(p *simulatedPod, w http.ResponseWriter, request *http.Request) {
	if request.Header.Get(header.ProbeKey) != "" {
		_, _ = io.WriteString(w, "queue")
		return
	}
	p.requests.Add(1)
	p.inFlight.Add(1)
	defer p.inFlight.Add(-1)
	if hold, err := time.ParseDuration(request.Header.Get(holdHeader)); err == nil {
		time.Sleep(hold)
	}
	if !p.serving.Load() {
		panic(http.ErrAbortHandler)
	}
	_, _ = io.WriteString(w, p.spec.Name)
}

// servePodStats answers the autoscaler's scrape. Every request came through the activator.
func servePodStats(p *simulatedPod, w http.ResponseWriter, _ *http.Request) {
	inFlight, requests := float64(p.inFlight.Load()), float64(p.requests.Swap(0))
	stat := metrics.Stat{
		PodName:                          p.spec.Name,
		AverageConcurrentRequests:        inFlight,
		AverageProxiedConcurrentRequests: inFlight,
		RequestCount:                     requests,
		ProxiedRequestCount:              requests,
		ProcessUptime:                    time.Since(p.spec.CreationTimestamp.Time).Seconds(),
	}
	body, err := stat.Marshal()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", header.ProtobufMIMEType)
	_, _ = w.Write(body)
}
