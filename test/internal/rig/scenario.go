package rig

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// poolLabel names the namespace whose pods a node takes.
const poolLabel = "rig.revisionguard.dev/pool"

// Scenario is one test's part of the rig: a namespace, and nodes that take only its pods.
// Its methods, and those of the handles that it returns, fail the test on any error.
type Scenario struct {
	*Rig
	Namespace string
	// Nodes has two at the start.
	Nodes []*Node

	t            T
	ctx          context.Context //nolint:containedctx // It spares every call of a test one argument.
	services     map[string]*Service
	allowDenials bool
	described    bool
	waitedInVain string
}

// Parallel starts a scenario that runs beside others. It must touch nothing that they share.
func (r *Rig) Parallel(t *testing.T) *Scenario {
	t.Helper()
	t.Parallel()
	s := r.newScenario(t)
	t.Cleanup(func() {
		// A dead guard does no harm, and would pass every test of that.
		if g := r.guards[0]; r.options.StartGuard && !g.latest().alive() {
			t.Errorf("The guard has exited. Its log ends:\n%s", lastLines(g.log(), 40))
		}
	})
	return s
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

func (r *Rig) newScenario(t T) *Scenario {
	t.Helper()
	name := notInName.ReplaceAllString(strings.ToLower(strings.TrimPrefix(t.Name(), "Test")), "-")
	s := &Scenario{
		Rig:       r,
		Namespace: fmt.Sprintf("%s-%d", strings.Trim(name[:min(len(name), 24)], "-"), r.scenarios.Add(1)),
		t:         t,
		ctx:       context.Background(),
		services:  map[string]*Service{},
	}
	_, err := r.Kube.CoreV1().Namespaces().Create(s.ctx, &corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: s.Namespace, Annotations: poolAnnotation(s.Namespace)},
	}, metav1.CreateOptions{})
	s.Must(err)
	t.Cleanup(s.cleanUp)

	// A pod made before Kubernetes adds this account would be refused.
	_, err = r.Kube.CoreV1().ServiceAccounts(s.Namespace).Create(s.ctx, &corev1.ServiceAccount{
		ObjectMeta: metav1.ObjectMeta{Name: "default"},
	}, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		s.Must(err)
	}
	s.AddNode()
	s.AddNode()
	return s
}

func poolAnnotation(namespace string) map[string]string {
	return map[string]string{"scheduler.alpha.kubernetes.io/node-selector": poolLabel + "=" + namespace}
}

func (s *Scenario) cleanUp() {
	s.proxy.intercept(s.Namespace, nil)
	s.checkRights(s.GuardCalls())
	if s.t.Failed() && !s.described {
		s.t.Logf("%s", s.Describe())
	}

	// The namespace stays, since deleting one costs hundreds of requests. Its revisions must not
	// reach into the next test.
	all, none := metav1.ListOptions{}, metav1.DeleteOptions{}
	serving := s.Serving.ServingV1()
	s.Must(errors.Join(
		serving.Services(s.Namespace).DeleteCollection(s.ctx, none, all),
		serving.Configurations(s.Namespace).DeleteCollection(s.ctx, none, all),
		serving.Revisions(s.Namespace).DeleteCollection(s.ctx, none, all),
		s.Kube.CoreV1().Nodes().DeleteCollection(s.ctx, none, metav1.ListOptions{LabelSelector: poolLabel + "=" + s.Namespace}),
	))
	s.Heal()
}

// checkRights makes a right that config/ lacks fail a test, even where the guard copes without it.
func (s *Scenario) checkRights(calls []Call) {
	if i := slices.IndexFunc(calls, func(c Call) bool { return c.Denied }); i >= 0 && !s.allowDenials {
		s.t.Errorf("The guard lacks the right to %s", calls[i])
	}
}

// Play scripts the faults of all new pods that have no narrower script. The nth pod gets the nth
// fault, and every pod after those the last. It replaces, and so heals, the script before it.
func (s *Scenario) Play(first Fault, then ...Fault) {
	s.play(scope{namespace: s.Namespace}, first, then)
}

func (s *Scenario) play(where scope, first Fault, then []Fault) {
	s.kubelet.play(where, append([]Fault{first}, then...))
}

// Heal ends every fault of the scenario.
func (s *Scenario) Heal() {
	s.kubelet.heal(scope{namespace: s.Namespace})
}

// Kubectl runs kubectl in the scenario's namespace, from the checkout's root, and returns its output.
func (s *Scenario) Kubectl(args ...string) string {
	s.t.Helper()
	out, err := s.kubectl(s.ctx, nil, append([]string{"--namespace", s.Namespace}, args...)...)
	s.Must(err)
	return out
}

// Apply applies YAML in the scenario's namespace.
func (s *Scenario) Apply(manifests string) {
	s.t.Helper()
	_, err := s.kubectl(s.ctx, []byte(manifests), "apply", "--validate=false", "--namespace", s.Namespace, "-f", "-")
	s.Must(err)
}

// KubeconfigFor returns a kubeconfig file for an existing ServiceAccount.
func (s *Scenario) KubeconfigFor(namespace, serviceAccount string) string {
	s.t.Helper()
	path, err := s.serviceAccountKubeconfig(s.ctx, apiServerAddress, namespace, serviceAccount)
	s.Must(err)
	return path
}

// GuardCalls lists the guard's requests in this namespace, oldest first.
func (s *Scenario) GuardCalls() []Call {
	return s.proxy.callsWhere(func(c *Call) bool { return c.Namespace == s.Namespace })
}

// GuardWrites lists those of GuardCalls that are not reads, Events included.
func (s *Scenario) GuardWrites() []Call {
	return slices.DeleteFunc(s.GuardCalls(), func(c Call) bool { return !c.IsWrite() })
}

// Intercept lets decide rule on each of the guard's requests in this namespace, until the test ends
// or it is called again. nil lets all pass. decide runs on other goroutines, maybe several at once.
func (s *Scenario) Intercept(decide func(Call) Verdict) {
	s.proxy.intercept(s.Namespace, decide)
}

// GuardLog returns all that every replica of the guard has logged since the rig started.
func (s *Scenario) GuardLog() string {
	s.t.Helper()
	var all strings.Builder
	for _, g := range s.guards {
		text, err := g.wholeLog()
		s.Must(err)
		all.WriteString(text)
	}
	return all.String()
}

// GuardMetrics returns the metrics of replica 0, in Prometheus' text format.
func (s *Scenario) GuardMetrics() string {
	s.t.Helper()
	return (&Guard{s, s.guards[0]}).Metrics()
}

func (s *Scenario) pods(options metav1.ListOptions) []corev1.Pod {
	s.t.Helper()
	return read(s, func() (*corev1.PodList, error) { return s.Kube.CoreV1().Pods(s.Namespace).List(s.ctx, options) }).Items
}

func (s *Scenario) strike(where scope, fault Fault, pods []corev1.Pod) {
	s.t.Helper()
	// No node has a gated pod, and none may ever get it.
	if pods = slices.DeleteFunc(slices.Clone(pods), podGated); len(pods) == 0 {
		s.t.Fatalf("There is no pod to strike")
	}
	for _, pod := range pods {
		s.Eventually("pod "+pod.Name+" is on a node", func() bool { return s.kubelet.has(pod) })
	}
	s.Must(s.kubelet.strike(where, fault, pods))
}
