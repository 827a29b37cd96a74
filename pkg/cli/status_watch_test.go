package cli

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"

	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
)

// watchOutput is what a running watch prints.
type watchOutput struct {
	t     *testing.T
	lines *bufio.Scanner
}

func (o watchOutput) next() string {
	o.lines.Scan()
	return o.lines.Text()
}

func (o watchOutput) nextEndsIn(text string) {
	o.t.Helper()
	if line := o.next(); !strings.HasSuffix(line, text) {
		o.t.Fatalf("Got %q, want it to end in %q", line, text)
	}
}

// watchStatus runs status --watch until the test ends.
func (w *world) watchStatus(args ...string) watchOutput {
	p := &env{connect: w.connect}
	cmd := newRootCommand(p, append([]string{"kn-revision-guard", "status", "-w", "--kubeconfig", os.DevNull, "-n", ns}, args...))
	reader, writer := io.Pipe()
	cmd.SetOut(writer)
	cmd.SetErr(io.Discard)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	ended := make(chan error, 1)
	go func() { ended <- errors.Join(cmd.ExecuteContext(ctx), writer.Close()) }()
	w.t.Cleanup(func() {
		cancel()
		if rest, _ := io.ReadAll(reader); len(rest) > 0 {
			w.t.Errorf("It also printed: %s", rest)
		}
		w.must(<-ended)
	})
	return watchOutput{w.t, bufio.NewScanner(reader)}
}

func TestStatusWatchPrintsALineForEachChange(t *testing.T) {
	w := newWorld(t)
	w.stopController()
	w.revision("app-1")
	out := w.watchStatus()
	out.nextEndsIn("Nothing is failing, capped or stopped among 1 revision in namespace demo.")
	pod := w.pod("app-1", 0, "node-1", crashed(1, time.Minute, ""))
	out.nextEndsIn(now().Format(time.RFC3339) + " demo/app-1 is failing: CrashLoop, 1 failure, 0.25/min, 0/1 Ready")
	w.must(w.kube.CoreV1().Pods(ns).Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))
	out.nextEndsIn("demo/app-1 is no longer failing or held")
	w.pod("app-1", 0, "node-1", rejected)
	out.nextEndsIn("OutOfCPU, 1 failure, 0.2/min, 0/1 Ready")
	w.must(w.serving.ServingV1().Revisions(ns).Delete(t.Context(), "app-1", metav1.DeleteOptions{}))
	out.nextEndsIn("demo/app-1 is deleted")
}

// Kubernetes deletes a Service's Revisions and RevisionHealths in any order.
func TestStatusWatchTellsOfADeletionAfterTheVerdictHasGone(t *testing.T) {
	w := newWorld(t)
	w.revision("app-1", publishes(failingOn("node-7")))
	w.revision("other-1")
	out := w.watchStatus()
	out.nextEndsIn("demo/app-1 is failing: OutOfCPU, 77 failures, 6.5/min, 0/1 Ready")
	w.must(w.healths.Resource(v1alpha1.Resource).Namespace(ns).Delete(t.Context(), "app-1", metav1.DeleteOptions{}))
	out.nextEndsIn("demo/app-1 is no longer failing or held")
	for _, name := range []string{"other-1", "app-1"} {
		w.must(w.serving.ServingV1().Revisions(ns).Delete(t.Context(), name, metav1.DeleteOptions{}))
	}
	out.nextEndsIn("demo/app-1 is deleted")
}

func TestStatusWatchPrintsEachReportOnOneLineOfJSON(t *testing.T) {
	w := newWorld(t)
	o := w.revision("app-1")
	out := w.watchStatus("-o", "json")
	if line := out.next(); line != `{"controller":"running","items":[]}` {
		t.Errorf("It begins with %s", line)
	}
	w.store(o.Revision, v1alpha1.Status{RevisionUID: o.Revision.UID, Verdict: failingOn("node-7").Verdict})
	var r view.Status
	if w.must(json.Unmarshal([]byte(out.next()), &r)); len(r.Items) != 1 || r.Items[0].Cause != "OutOfCPU" {
		t.Errorf("It goes on with %+v", r)
	}
	if w.requests("watch", "pods")+w.requests("list", "pods") > 0 {
		t.Error("It reads pods, though a controller judges them")
	}
}

func TestStatusWatchReadsAgainOnlyAfterAChange(t *testing.T) {
	for name, terminal := range map[string]bool{"pipe": false, "terminal": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.clusterMode("dry-run")
			client, _ := w.connect()
			e := &env{client: client}
			watch := &statusWatch{statusOptions: &statusOptions{env: e, output: &output{env: e}}, query: cluster.Query{Namespace: ns}, terminal: terminal}
			look := func(changed bool, lost error) (result, int) {
				var out bytes.Buffer
				e.Out, e.ErrOut = &out, &out
				before := len(w.kube.Actions())
				_, err := watch.look(t.Context(), changed, lost)
				return result{t: t, stdout: out.String(), err: err}, len(w.kube.Actions()) - before
			}
			first, _ := look(true, nil)
			if first.ok("Nothing is failing", "is dry-run"); strings.HasPrefix(first.stdout, clearScreen) != terminal {
				t.Errorf("It prints %q", first.stdout)
			}

			w.revision("app-1", publishes(failingOn("node-7")))
			if quiet, requests := look(false, nil); requests > 0 || (quiet.stdout != "") != terminal {
				t.Errorf("With no change it makes %d requests, and prints %q", requests, quiet.stdout)
			}
			failing, _ := look(true, nil)
			failing.ok("OutOfCPU")

			lost, _ := look(true, errors.New("cannot reach the cluster"))
			lost.ok("warning: cannot reach the cluster; what is shown may be behind")
			back, _ := look(true, nil)
			back.ok("!cannot reach")
		})
	}
}

func TestFollowOutlastsABrokenWatch(t *testing.T) {
	w := newWorld(t)
	first := watch.NewRaceFreeFake()
	var attempts atomic.Int32
	w.healths.PrependWatchReactor("*", func(clienttesting.Action) (bool, watch.Interface, error) {
		switch attempts.Add(1) {
		case 1:
			return true, first, nil
		case 2:
			return true, nil, errors.New("gone away")
		}
		return false, nil, nil
	})
	client, _ := w.connect()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	w.must(client.Follow(ctx, ns, cluster.Selection{}.Sources(false), func(_ bool, lost error) (time.Time, error) {
		if first.Stop(); lost == nil && attempts.Load() > 2 {
			return time.Time{}, cluster.ErrSeenEnough
		}
		return time.Time{}, nil
	}))
}
