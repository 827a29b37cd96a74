package rig

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/serving/pkg/activator"
	sksnames "knative.dev/serving/pkg/reconciler/serverlessservice/resources/names"
)

const (
	// A stream's worker sends at most streamLength requests, each held for streamHold by its pod.
	streamLength   = 1000
	streamHold     = 250 * time.Millisecond
	streamDuration = 5 * time.Minute
	// remindAfter is how long a request waits before the activator is reminded of its revision.
	remindAfter = 10 * time.Second
)

// requestClient takes no proxy from the environment.
var requestClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}

func (r *Rig) activatorAddress() string {
	return r.programs[Activator].host.ip + ":8012"
}

// Request sends one request through the activator, and returns the name of the pod that answered.
func (r *Revision) Request(timeout time.Duration) (pod string, err error) {
	return r.request(timeout, 0)
}

// Request sends one request to the revision that the ingress gives the largest share.
func (v *Service) Request(timeout time.Duration) (pod string, err error) {
	v.s.t.Helper()
	live, rev := v.LiveTraffic(), &Revision{s: v.s, service: v.Name}
	for name, percent := range live {
		if percent > live[rev.Name] {
			rev.Name = name
		}
	}
	return rev.Request(timeout)
}

// MustServe fails the test unless a request is answered, from zero if need be.
func (r *Revision) MustServe() {
	r.s.t.Helper()
	_, err := r.Request(Patience)
	r.s.Must(err)
}

// WaitServing sends requests until one is answered, since a pod that is leaving may lose one.
func (r *Revision) WaitServing() {
	r.s.t.Helper()
	r.s.Eventually(r.Name+" serves", func() bool { _, err := r.Request(Patience / 4); return err == nil })
}

func (r *Revision) request(timeout, hold time.Duration) (string, error) {
	ctx, cancel := context.WithTimeout(r.s.ctx, timeout)
	defer cancel()
	defer time.AfterFunc(remindAfter, func() { r.remindActivator(ctx) }).Stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+r.s.activatorAddress(), nil)
	if err != nil {
		return "", err
	}
	request.Header.Set(activator.RevisionHeaderNamespace, r.s.Namespace)
	request.Header.Set(activator.RevisionHeaderName, r.Name)
	request.Header.Set(holdHeader, hold.String())
	response, err := requestClient.Do(request)
	if err != nil {
		return "", fmt.Errorf("request to %s: %w", r.Name, err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("request to %s: %s: %s", r.Name, response.Status, body)
	}
	return string(body), err
}

// remindActivator touches the revision's Endpoints. Knative's activator drops their event if its
// cache lacks the Revision, and then holds all requests until the next one.
func (r *Revision) remindActivator(ctx context.Context) {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"touched":%q}}}`, time.Now().Format(time.RFC3339))
	// If this fails, so does the request that needed it.
	_, _ = r.s.Kube.CoreV1().Endpoints(r.s.Namespace).Patch(ctx, sksnames.PrivateService(r.Name), types.MergePatchType, patch, metav1.PatchOptions{})
}

// Stream is a steady load on a revision.
type Stream struct {
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu     sync.Mutex
	served int
	lost   []error
}

// Stream keeps so many requests in flight until Stop, the end of the test, or a few minutes.
// A request is lost if it fails, or has no answer within timeout.
func (r *Revision) Stream(concurrency int, timeout time.Duration) *Stream {
	ctx, cancel := context.WithTimeout(r.s.ctx, streamDuration)
	stream := &Stream{cancel: cancel}
	r.s.t.Cleanup(cancel)
	for range concurrency {
		stream.workers.Go(func() {
			for i := 0; i < streamLength && ctx.Err() == nil; i++ {
				_, err := r.request(timeout, streamHold)
				stream.count(err)
				if err != nil {
					time.Sleep(streamHold)
				}
			}
		})
	}
	return stream
}

func (s *Stream) count(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.lost = append(s.lost, err)
	} else {
		s.served++
	}
}

// Stop waits for the requests in flight, and gives the outcome of all.
func (s *Stream) Stop() (served int, lost []error) {
	s.cancel()
	s.workers.Wait()
	return s.served, s.lost
}
