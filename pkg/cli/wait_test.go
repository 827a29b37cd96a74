package cli

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"
	"knative.dev/pkg/apis"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

// deployed adds the service app, whose newest revision is app-1.
func (w *world) deployed(edits ...func(*hold.Objects)) hold.Objects {
	meta := metav1.ObjectMeta{Namespace: ns, Name: "app"}
	service, config := &servingv1.Service{ObjectMeta: meta}, &servingv1.Configuration{ObjectMeta: meta}
	service.Status.LatestCreatedRevisionName, config.Status.LatestCreatedRevisionName = "app-1", "app-1"
	w.must(errors.Join(w.serving.Tracker().Add(service), w.serving.Tracker().Add(config)))
	return w.revision("app-1", append(edits, func(o *hold.Objects) { o.Revision.Labels[serving.ConfigurationGenerationLabelKey] = "0" })...)
}

func readyAtZero(o *hold.Objects) {
	*o.Deployment.Spec.Replicas = 0
	o.Revision.Status.Conditions = []apis.Condition{{
		Type: apis.ConditionReady, Status: corev1.ConditionTrue, LastTransitionTime: apis.VolatileTime{Inner: metav1.NewTime(start)},
	}}
}

func stoppedForGood(o *hold.Objects) {
	held(guard.StateStopped)(o)
	record, _ := guard.ParseRecord(o.Autoscaler.Annotations[guard.HoldAnnotation], o.Revision.UID)
	record.RetryAt = time.Time{}
	text, _ := json.Marshal(record)
	o.Autoscaler.Annotations[guard.HoldAnnotation] = string(text)
}

func (r result) exits(code int, parts ...string) result {
	r.t.Helper()
	var coded interface{ ExitCode() int }
	if !errors.As(r.err, &coded) || coded.ExitCode() != code {
		r.t.Errorf("Got %v, want exit code %d", r.err, code)
	}
	return r.has(parts...)
}

// waitInVain gives a busy machine more time, until the first look fits within the timeout.
func (w *world) waitInVain(args ...string) (r result) {
	for _, timeout := range []string{"1s", "5s", "25s"} {
		if r = w.run(append([]string{"wait", "app", "--timeout", timeout}, args...)...); r.stdout != "" {
			break
		}
	}
	return r
}

func TestWaitDoesNotPassARevisionThatHasNeverRun(t *testing.T) {
	w := newWorld(t)
	w.deployed(readyAtZero)
	w.waitInVain().exits(3, "cannot pass until a request starts a pod", "Fix: Send it a request", "--allow-untested", "error: revision app-1 is untested")
	w.waitInVain("-o", "json").exits(3, `"result": "untested"`, `"sawReadyPod": false`, "!stableSince")
}

func TestWaitSaysWhatAPassDoesNotShow(t *testing.T) {
	w := newWorld(t)
	w.deployed(readyAtZero, annotated(guard.AnnotationPrefix+"mode", "dry-run"))
	w.run("wait", "app", "--allow-untested").ok("Revision app-1 in namespace demo is stable", "no pod of it was seen to run", "service app is not Ready")
	w.run("wait", "revision/app-1", "--allow-untested", "-o", "json").ok(`"result": "stable"`, `"service": "app"`, `"sawReadyPod": false`, "!service app is not Ready")
}

func TestWaitGoesByTheHistoryOfPodsThatAreGone(t *testing.T) {
	w := newWorld(t)
	w.deployed(readyAtZero, func(o *hold.Objects) {
		text, _ := json.Marshal(guard.History{
			Version: 1, RevisionUID: "app-1", CountedUntil: now(), FailingUntil: now().Add(time.Hour),
			Failures: []guard.Tally{bout("OOMKilled", "node-1", 4, 0, 4*time.Minute)},
		})
		o.Autoscaler.Annotations[guard.HistoryAnnotation] = string(text)
	})
	w.waitInVain().exits(3, "OOMKilled", "cannot pass until a request starts a pod")
	w.pod("app-1", 0, "node-1", corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}})
	w.run("wait", "app").ok("no counted failure for 59s", "app-1 keeps failing")
}

func TestWaitFailsWithTheCauseAndTheFix(t *testing.T) {
	w := newWorld(t)
	w.deployed(stoppedForGood)
	w.run("wait", "app").exits(2, "app-1 in namespace demo was stopped for good: OutOfCPU", "What: node-7 rejected 40 pods", "Fix: The scheduler and the kubelet",
		"Next: No retry is planned", "error: revision app-1 was stopped for good: OutOfCPU")

	w.run("wait", "app", "-o", "jsonpath={.result} for {.cause}").exits(2, "stopped for OutOfCPU")

	var got view.WaitResult
	w.must(json.Unmarshal([]byte(w.run("wait", "app", "-o", "json").exits(2).stdout), &got))
	if got.Result != "stopped" || got.Revision != "app-1" || got.Cause != "OutOfCPU" || got.Blame != "node" || got.Failures != 40 || got.Hint == "" {
		t.Errorf("Got %+v", got)
	}
}

func TestWaitTakesMaxRestartsFromTheNamespace(t *testing.T) {
	w := newWorld(t)
	w.stopController()
	w.add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: ns, Annotations: map[string]string{guard.AnnotationPrefix + "max-restarts": "2"}}})
	w.deployed(func(o *hold.Objects) {
		o.Revision.Status.MarkContainerHealthyFalse("ExitCode1", "Container failed with: hunter2")
	})
	w.pod("app-1", 0, "node-1", crashed(3, time.Minute, "hunter2"))
	w.run("wait", "app", "--timeout", "1m").exits(2, "past max-restarts (2): CrashLoop", "exited 3 times", "no Revision Guard controller is running", "!hunter2")
}

func TestWaitTimesOutWithWhereItStood(t *testing.T) {
	w := newWorld(t)
	w.deployed(held(guard.StateStopped))
	r := w.waitInVain().exits(3, "did not prove stable within", "s: OutOfCPU", "Next: Retry 3 at", "so a new revision cannot pass")
	if strings.Count(r.stderr, "app-1 is stopped") != 1 {
		t.Errorf("Want one line of progress, got:\n%s", r.stderr)
	}
}

func TestWaitDoesNotTakeAStalledWatchForCalm(t *testing.T) {
	w := newWorld(t)
	o := w.deployed(readyAtZero, func(o *hold.Objects) { o.Revision.Status.Conditions[0].LastTransitionTime.Inner.Time = now() })
	for _, fake := range []*clienttesting.Fake{&w.kube.Fake, &w.serving.Fake, &w.healths.Fake} {
		fake.PrependWatchReactor("*", func(clienttesting.Action) (bool, watch.Interface, error) { return true, watch.NewFake(), nil })
	}
	var late atomic.Int64
	w.clock = func() time.Time { return now().Add(time.Duration(late.Load())) }
	cmd := newRootCommand(&env{connect: w.connect}, []string{"kn-revision-guard", "wait", "app", "--kubeconfig", os.DevNull, "-n", ns, "--stable", "1s", "--allow-untested"})
	ctx, interrupt := context.WithCancel(cmd.Context())
	defer interrupt()
	cmd.SetOut(io.Discard)
	cmd.SetErr(onWrite(func(text string) {
		if strings.Contains(text, "It passes at") {
			w.store(o.Revision, v1alpha1.Status{RevisionUID: o.Revision.UID, Verdict: failingOn("node-7").Verdict})
			w.pod("app-1", 5*time.Minute, "node-7", rejected)
			late.Store(int64(time.Second))
		} else if strings.Contains(text, "since it last failed") {
			interrupt()
		}
	}))
	result{t: t, err: cmd.ExecuteContext(ctx)}.exits(130)
}

type onWrite func(string)

func (f onWrite) Write(text []byte) (int, error) {
	f(string(text))
	return len(text), nil
}

func TestWaitRefusesWhatItCannotJudge(t *testing.T) {
	w := newWorld(t)
	w.deployed(readyAtZero)
	w.run("wait").fails("accepts 1 arg(s), received 0")
	w.run("wait", "nosuch").fails(`no revision or service named "nosuch"`)
	w.run("wait", "nosuch", "--stable", "0", "--timeout", "10 min").fails(`no revision or service named "nosuch"`)
	w.run("wait", "app", "--stable", "-1s").fails("--stable", "want a duration")
	w.run("wait", "app", "--timeout", "0").fails("--timeout", "want 1ms or more")
	w.run("wait", "app", "--timeout", "10").fails("--timeout", "with a unit")
	for _, kind := range []string{"PodAutoscalers", "Deployments", "pods"} {
		w.forbid("list", strings.ToLower(kind))
		w.run("wait", "app").fails("error: you may not list "+kind+" in namespace demo", "!is stable")
	}
}

func TestProgressTellsNewsAtOnceAndCountsSeldom(t *testing.T) {
	var out strings.Builder
	p := progress{out: &out}
	for i, s := range []view.Step{{Topic: "a", Text: "1"}, {Topic: "a", Text: "2"}, {Topic: "b", Text: "3"}, {Topic: "b", Text: "4"}} {
		p.print(s, start.Add(time.Duration(i)*time.Second))
	}
	last := view.Step{Topic: "b", Text: "5"}
	due := p.print(last, start.Add(4*time.Second))
	p.print(last, p.print(last, due))
	var told string
	for line := range strings.Lines(out.String()) {
		told += strings.Fields(line)[1]
	}
	if told != "1355" {
		t.Errorf("Got:\n%s", &out)
	}
}
