package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

const (
	// mostPods is Kubernetes' own limit. The stub makes that 5,000 nodes and 15,000 revisions.
	mostPods = 150_000
	manyPods = 20_000

	failingAtLimits = 100
)

func (b *bench) atTheLimits(t rig.T) []row {
	s := b.still(t)
	v := b.originals.serving.renamed(s, namespaceMark, serviceMark, uidMark)
	// The guard keeps more of a revision once it has seen one of its pods wait for a node.
	waiting := v.Live.DeepCopy()
	waiting.Spec.NodeName, waiting.Status = "", corev1.PodStatus{Phase: corev1.PodPending}
	pods := append(slices.Repeat([]*corev1.Pod{v.Live}, podsPerRevision-1), waiting)
	st := newStub(s, v, cloudNode(s), pods)
	s.InterceptAll(func(rig.Call) rig.Verdict { return rig.Verdict{Serve: st.serve} })

	st.pods = manyPods
	many := startGuard(t, s, manyPods/podsPerRevision)
	s.Guard(0).Stop()
	st.pods = mostPods
	most := startGuard(t, s, mostPods/podsPerRevision)
	others := requestsSince(t, s, most.ready)

	objects, fail := b.failing(s, 0, failingAtLimits)
	s.Plant(objects...)
	dead := fail()
	s.Plant(dead...)
	defer s.Uproot(slices.Concat(objects, dead)...)
	s.Eventually("the guard has stopped those that fail", func() bool { return stoppedRevisions(s) == failingAtLimits })
	peak, err := peakResident(s.Guard(0).PID())
	s.Must(err)
	took, podLists := timeStatus(t, s, st)

	return []row{
		{costs, "Peak memory: 2,000 revisions, 20,000 pods, 666 nodes", many.peak.String(), ""},
		{costs, "Peak memory: 15,000 revisions, 150,000 pods, 5,000 nodes", peak.String(), ""},
		{costs, "Start-up at that size", fmt.Sprintf("%s (CPU: %s)", seconds(most.wall), seconds(most.processor)), ""},
		{costs, "API requests after that start-up", fmt.Sprint(others), ""},
		{costs, "`status -A` at that size, with 100 failing revisions", fmt.Sprintf("%s, %d pod lists", seconds(took), podLists), ""},
	}
}

// timeStatus gives the plugin a port of its own, behind which are the stub and the API server.
func timeStatus(t rig.T, s *rig.SerialScenario, st *stub) (took time.Duration, podLists int32) {
	apiServer, err := url.Parse(s.RESTConfig.Host)
	s.Must(err)
	proxy := httputil.NewSingleHostReverseProxy(apiServer)
	proxy.Transport, err = rest.TransportFor(s.RESTConfig)
	s.Must(err)
	var lists atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if path.Base(request.URL.Path) == "pods" {
			lists.Add(1)
		}
		if !st.serve(w, request) {
			proxy.ServeHTTP(w, request)
		}
	}))
	defer server.Close()

	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	times := make([]time.Duration, 3)
	for i := range times {
		cmd, began := s.Command(ctx, "kn-revision-guard", "status", "-A", "--server", server.URL), time.Now()
		out, err := cmd.CombinedOutput()
		times[i] = time.Since(began)
		if shown := strings.Count(string(out), "OutOfCPU"); err != nil || shown < failingAtLimits {
			t.Errorf("status -A shows %d failing revisions (error: %v):\n%.2000s", shown, err, out)
			break
		}
		t.Logf("  status -A: %s, with %s of processor time", seconds(times[i]), seconds(cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()))
	}
	return median(times), lists.Load()
}
