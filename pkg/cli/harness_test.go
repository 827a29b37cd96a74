package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"
	"knative.dev/pkg/apis"
	"knative.dev/serving/pkg/apis/autoscaling"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
	servingfake "knative.dev/serving/pkg/client/clientset/versioned/fake"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
	"revisionguard.dev/revision-guard/pkg/internal/report"
)

const ns, system = "demo", "knative-serving"

// start is when the failures of a test begin.
var start = time.Now().Add(-5 * time.Minute).UTC().Truncate(time.Second)

// now stands still, so that no failure ages out while a busy machine keeps a test waiting.
func now() time.Time { return start.Add(5 * time.Minute) }

type result struct {
	t              testing.TB
	stdout, stderr string
	err            error
}

func execute(t testing.TB, p *env, stdin string, args ...string) result {
	return executeOn(t, p, strings.NewReader(stdin), args...)
}

func executeOn(t testing.TB, p *env, stdin io.Reader, args ...string) result {
	var stdout, stderr bytes.Buffer
	cmd := newRootCommand(p, args)
	cmd.SetIn(stdin)
	cmd.SetOut(&stdout)
	cmd.SetErr(&stderr)
	err := cmd.Execute()
	return result{t, stdout.String(), stderr.String(), err}
}

// offline runs a command that must need no cluster.
func offline(t testing.TB, stdin string, args ...string) result {
	return execute(t, &env{version: "v1.2.3"}, stdin, append([]string{"kn-revision-guard"}, args...)...)
}

// has wants each part in the output, where any run of spaces matches one. A part that begins
// with ! must be absent.
func (r result) has(parts ...string) result {
	r.t.Helper()
	text := strings.Join(strings.Fields(r.stdout+r.stderr), " ")
	for _, part := range parts {
		if wanted, absent := strings.CutPrefix(part, "!"); strings.Contains(text, wanted) == absent {
			r.t.Errorf("Want %q of:\n%s%s", part, r.stdout, r.stderr)
		}
	}
	return r
}

func (r result) ok(parts ...string) result {
	r.t.Helper()
	if r.err != nil {
		r.t.Errorf("Failed: %v", r.err)
	}
	return r.has(parts...)
}

func (r result) fails(parts ...string) result {
	r.t.Helper()
	if r.err == nil {
		r.t.Errorf("Did not fail:\n%s", r.stdout)
	}
	return r.has(parts...)
}

// world is a fake cluster whose controller holds its Lease and publishes, and does nothing else.
type world struct {
	t       *testing.T
	kube    *kubefake.Clientset
	serving *servingfake.Clientset
	healths *dynamicfake.FakeDynamicClient
	clock   func() time.Time
	// unpublished are the revisions that publish judges, until the controller is silent.
	unpublished []hold.Objects
	silent      bool
	pods        int
	stdin       io.Reader
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{t: t, stdin: strings.NewReader(""), kube: kubefake.NewSimpleClientset(), serving: servingfake.NewSimpleClientset(), healths: newHealths(), clock: now}
	w.answerReviews(true)
	w.add(&coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: system, Name: guard.LeaseName},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: ptr.To("one"), LeaseDurationSeconds: ptr.To[int32](3600), RenewTime: ptr.To(metav1.NewMicroTime(now()))},
	})
	return w
}

func (w *world) answerReviews(allowed bool) {
	w.kube.PrependReactor("create", "selfsubjectaccessreviews", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, &authorizationv1.SelfSubjectAccessReview{Status: authorizationv1.SubjectAccessReviewStatus{Allowed: allowed}}, nil
	})
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) add(o runtime.Object) { w.must(w.kube.Tracker().Add(o)) }

func (w *world) clients() hold.Clients {
	return hold.Clients{Kube: w.kube, Serving: w.serving, Dynamic: w.healths}
}

// live reads a revision's objects again.
func (w *world) live(o hold.Objects) hold.Objects {
	o, err := w.clients().Refresh(w.t.Context(), o)
	w.must(err)
	return o
}

func (w *world) runAs(program string, args ...string) result {
	w.publish()
	w.silent = w.silent || args[0] == "release" || args[0] == "shutdown"
	p := &env{connect: w.connect}
	namespace := ns
	if args[0] == "shutdown" {
		namespace = system
	}
	return executeOn(w.t, p, w.stdin, append([]string{program, args[0], "--kubeconfig", os.DevNull, "-n", namespace}, args[1:]...)...)
}

func (w *world) run(args ...string) result { return w.runAs("kn-revision-guard", args...) }

func (w *world) stopController() {
	w.silent = true
	w.must(w.kube.CoordinationV1().Leases(system).Delete(w.t.Context(), guard.LeaseName, metav1.DeleteOptions{}))
}

func (w *world) forbid(verb string, resources ...string) {
	for _, resource := range resources {
		refuse := func(a clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrs.NewForbidden(a.GetResource().GroupResource(), "", errors.New("no"))
		}
		w.kube.PrependReactor(verb, resource, refuse)
		w.serving.PrependReactor(verb, resource, refuse)
		w.healths.PrependReactor(verb, resource, refuse)
	}
}

// writes lists the resources that were written to.
func (w *world) writes() (resources []string) {
	for _, a := range append(w.serving.Actions(), w.kube.Actions()...) {
		if a.GetVerb() != "get" && a.GetVerb() != "list" && !a.Matches("create", "selfsubjectaccessreviews") {
			resources = append(resources, a.GetResource().Resource)
		}
	}
	return resources
}

// revision adds one of the service that its name begins with.
func (w *world) revision(name string, edits ...func(*hold.Objects)) hold.Objects {
	service, generation, _ := strings.Cut(name, "-")
	meta := func(objectName string) metav1.ObjectMeta {
		return metav1.ObjectMeta{
			Namespace: ns, Name: objectName, UID: types.UID(objectName), Annotations: map[string]string{"made": "here"},
			Labels: map[string]string{
				serving.RevisionUID: name, serving.ServiceLabelKey: service,
				serving.ConfigurationLabelKey: service, serving.ConfigurationGenerationLabelKey: generation,
			},
			OwnerReferences: []metav1.OwnerReference{{UID: types.UID(name), Controller: ptr.To(true)}},
		}
	}
	o := hold.Objects{
		Revision:   &servingv1.Revision{ObjectMeta: meta(name)},
		Autoscaler: &autoscalingv1alpha1.PodAutoscaler{ObjectMeta: meta(name)},
		Deployment: &appsv1.Deployment{ObjectMeta: meta(hold.DeploymentName(name)), Spec: appsv1.DeploymentSpec{Replicas: ptr.To[int32](1)}},
	}
	o.Revision.Status.InitializeConditions()
	o.Autoscaler.Annotations[autoscaling.ClassAnnotationKey] = autoscaling.KPA
	for _, edit := range edits {
		edit(&o)
	}
	w.must(errors.Join(w.serving.Tracker().Add(o.Revision), w.serving.Tracker().Add(o.Autoscaler), w.kube.Tracker().Add(o.Deployment)))
	if o.Health != nil {
		w.store(o.Revision, o.Health.Status)
	} else {
		w.unpublished = append(w.unpublished, o)
	}
	return o
}

// held gives a revision a hold for 40 rejections, with the controller's own words on it.
func held(state guard.State) func(*hold.Objects) {
	return func(o *hold.Objects) {
		record := &guard.Record{
			Version: 1, RevisionUID: o.Revision.Name, State: state, HeldAt: start.Add(time.Minute), CountedUntil: start.Add(time.Minute),
			Retries: 2, RetriedAt: start.Add(30 * time.Second), RetryAt: start.Add(time.Hour),
			Causes: []guard.Tally{{Cause: failure.OutOfCPU, Node: "node-7", Count: 40, Detail: "requested 1025m, used 1305m of 2000m", First: start, Last: start.Add(time.Minute)}},
		}
		if state == guard.StateCapped {
			record.Replicas = 2
		}
		text, _ := json.Marshal(record)
		o.Autoscaler.Annotations[guard.HoldAnnotation] = string(text)
		stored(time.Minute, record.Causes)(o)
		o.Deployment.Spec.Replicas = &record.Replicas
		if record.Held() {
			o.Autoscaler.Annotations[autoscaling.ClassAnnotationKey] += guard.HeldClassSuffix
		}
		message := report.Line(report.Judge(o.Snapshot(config.Defaults(), start), policy.Decision{Record: record}, start))
		o.Revision.Status.Conditions = append(o.Revision.Status.Conditions, apis.Condition{
			Type: guard.ConditionHeld, Status: corev1.ConditionTrue, Severity: apis.ConditionSeverityInfo,
			Reason: strings.ToUpper(string(state[:1])) + string(state[1:]),
		})
		reported(corev1.ConditionFalse, "OutOfCPU", message)(o)
		if state == guard.StateStopped {
			o.Revision.Status.MarkContainerHealthyFalse("OutOfCPU", message)
		}
	}
}

func (w *world) pod(revision string, at time.Duration, node string, status corev1.PodStatus) *corev1.Pod {
	w.pods++
	name := fmt.Sprint(revision, "-pod", w.pods)
	service, _, _ := strings.Cut(revision, "-")
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: ns, Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(start.Add(at)),
			Labels:          map[string]string{serving.RevisionUID: revision, serving.ServiceLabelKey: service, serving.ConfigurationLabelKey: service},
			OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Controller: ptr.To(true)}},
		},
		Spec: corev1.PodSpec{NodeName: node}, Status: status,
	}
	w.add(pod)
	return pod
}

func (w *world) event(kind, name string, at time.Duration, source, reason, message string) {
	w.add(&corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: ns, Name: fmt.Sprint(name, reason, at)},
		InvolvedObject: corev1.ObjectReference{Kind: kind, Namespace: ns, Name: name, UID: types.UID(name)},
		Source:         corev1.EventSource{Component: source}, Reason: reason, Message: message, LastTimestamp: metav1.NewTime(start.Add(at)),
	})
}

var rejected = corev1.PodStatus{Phase: corev1.PodFailed, Reason: "OutOfcpu"}

func reported(status corev1.ConditionStatus, reason, message string) func(*hold.Objects) {
	return func(o *hold.Objects) {
		o.Revision.Status.Conditions = append(o.Revision.Status.Conditions, apis.Condition{
			Type: guard.ConditionPodsHealthy, Status: status, Reason: reason, Message: message, Severity: apis.ConditionSeverityWarning,
			LastTransitionTime: apis.VolatileTime{Inner: metav1.NewTime(start.Add(time.Minute))},
		})
	}
}

func annotated(key, value string) func(*hold.Objects) {
	return func(o *hold.Objects) { o.Revision.Annotations[key] = value }
}
