//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

func TestPluginTellsOfAStormWhosePodsAreGone(t *testing.T) {
	s := cluster.Parallel(t)
	service := s.Service("model")
	service.Play(rig.EvictOverLimit(), rig.OutOfCPU())
	rev := service.Deploy(rig.Limit(corev1.ResourceEphemeralStorage, "2Mi"), rig.Setting("max-retries", "0"), rig.Setting("keep-failed-pods", "0"))
	waitStopped(rev, "EphemeralStorageExceeded")
	s.Eventually("all pods are pruned", func() bool { return len(rev.Pods()) == 0 })
	rev.WaitEvent("Stopped")

	plugin(t, s, "status").prints("model-00001 stopped EphemeralStorageExceeded workload", "0/0 0 none").omits("warning")
	plugin(t, s, "status", "-A").prints(s.Namespace + " model-00001 stopped")
	for _, name := range []string{"model", "model-00001"} {
		plugin(t, s, "why", name).prints("is stopped: EphemeralStorageExceeded", "1 pod was evicted", "Raise resources.limits.ephemeral-storage above 2Mi",
			"OutOfCPU "+s.Namespace, "Stopped Scaled to zero", "No retry is planned", "max-retries annotation 0").omits("max-restarts")
	}
	s.Eventually("status counts each pod once", func() bool {
		var status struct {
			Controller string
			Items      []struct{ Failures int }
		}
		plugin(t, s, "status", "-o", "json").decode(&status)
		// The stop may have deleted the last pod before it failed.
		past := rev.History()
		return status.Controller == "running" && len(status.Items) == 1 &&
			status.Items[0].Failures <= past.PodsMade && status.Items[0].Failures >= past.PodsMade-len(past.LivePodsDeleted)
	})

	plugin(t, s, "why", "nosuch").failsInOneLine(`no revision or service named "nosuch"`)
	plugin(t, s, "release", "model").failsInOneLine("is a service", "release model-00001")
	plugin(t, s, "release", "model-00001", "--dry-run").prints("is stopped, and would be released")
	service.Heal()
	plugin(t, s, "release", "model-00001").prints("was stopped, and is released")
	rev.WaitReady()
	rev.MustServe()
	plugin(t, s, "status").prints("Nothing is failing")
	plugin(t, s, "release", "model-00001").prints("is not held")
}

func TestPluginExplainsWhatTheGuardLeavesAlone(t *testing.T) {
	const secret = "hunter2"
	s := cluster.Parallel(t)
	for name, fault := range map[string]rig.Fault{
		"volume":  rig.Stuck("FailedMount", `MountVolume.SetUp failed for volume "models" : secret "models" not found`),
		"sandbox": rig.Stuck("FailedCreatePodSandBox", "Failed to create pod sandbox: no IP addresses available in range set"),
		"unready": rig.NeverReady(),
		"crash":   rig.CrashLoop(rig.Exit{Code: 1, Message: "password " + secret + " \x1b[2J"}),
		"probe":   rig.CrashLoop(rig.LivenessKill),
	} {
		s.Service(name).Play(fault)
		s.Service(name).Submit(rig.Setting("max-restarts", "0"))
	}
	for name, parts := range map[string][]string{
		"volume":  {"is failing: VolumeUnavailable", "Volume for", `secret "models" not found`},
		"sandbox": {"Sandbox for", "no IP addresses available", "network plugin"},
		"unready": {"NeverReady for", "$PORT"},
		"crash":   {"is failing: CrashLoop", "exit code 1"},
		"probe":   {"is failing: ProbeFailed"},
	} {
		s.Service(name).Revision(1).WaitPodsMade(1)
		s.Eventually("why explains "+name, func() bool {
			return containsAll(plugin(t, s, "why", name).prints().omits(secret).stdout, parts...)
		})
	}
	s.Eventually("Serving quotes the container", func() bool {
		return strings.Contains(s.Service("crash").Revision(1).Condition("ContainerHealthy").Message, secret)
	})
	plugin(t, s, "why", "crash").prints().omits(secret)
	plugin(t, s, "why", "crash", "-o", "yaml").prints().omits(secret)

	for _, format := range []string{"yaml", "json"} {
		explain := s.Command(t.Context(), pluginTool, "explain", "-f", "-")
		explain.Stdin = strings.NewReader(s.Kubectl("get", "pods,events,revisions", "-o", format))
		runPlugin(t, explain).prints("CrashLoop", "ProbeFailed", "VolumeUnavailable").omits(secret)
	}
	for format, cause := range map[string]string{"describe": `line 1, which begins "Name:`, "get": `line 1, which begins "NAME`} {
		explain := s.Command(t.Context(), pluginTool, "explain", "-f", "-")
		explain.Stdin = strings.NewReader(s.Kubectl(format, "pods"))
		runPlugin(t, explain).failsInOneLine(cause, "kubectl get pods -o yaml")
	}
}

func TestPluginFindsTheBadNodeThroughKubectl(t *testing.T) {
	s := cluster.Parallel(t)
	bad, cordoned := s.Nodes[0], s.Nodes[1]
	cordoned.Cordon()
	stoppedForGood(s, "first")
	stoppedForGood(s, "second")
	bad.SetCondition(corev1.NodeMemoryPressure, corev1.ConditionTrue)

	kubectl := func(args ...string) pluginRun {
		t.Helper()
		return runPlugin(t, s.Command(t.Context(), "kubectl", append([]string{"revision", "guard"}, args...)...))
	}
	kubectl("nodes", "-n", s.Namespace).prints(bad.Name+" Ready,MemoryPressure no", cordoned.Name+" Ready for ", bad.Name+" is the only node to blame")
	var nodes struct {
		Items []struct {
			Name      string
			Revisions int
		}
	}
	kubectl("nodes", "-n", s.Namespace, "-o", "json").decode(&nodes)
	if first := nodes.Items[0]; first.Name != bad.Name || first.Revisions != 2 {
		t.Errorf("The first node is %+v, want %s with 2 revisions", first, bad.Name)
	}
	kubectl("--help").prints("kubectl revision guard status -A").omits("kn revision")
	kubectl("why", "first", "-n", s.Namespace).prints("run: kubectl revision guard release first-00001").omits("kn revision")
	kubectl("config", "check").prints("mode")
	kubectl("config", "check", "-f", "config/config-revision-guard.yaml").prints("max-failures default 3")

	links := t.TempDir()
	s.Must(os.Symlink(s.Tool(pluginTool), filepath.Join(links, "kubectl_complete-revision-guard")))
	tab := s.Command(t.Context(), "kubectl", "__complete", "revision", "guard", "release", "-n", s.Namespace, "s")
	tab.Env = append(tab.Env, "PATH="+links+":"+filepath.Dir(s.Tool(pluginTool)))
	runPlugin(t, tab).prints("second-00001 :4").omits("first")

	s.Heal()
	bad.SetCondition(corev1.NodeMemoryPressure, corev1.ConditionFalse)
	kubectl("release", "--all", "-n", s.Namespace).prints("first-00001 was stopped, and is released", "second-00001 was stopped, and is released")
}

func TestPluginTakesWhatAKubectlUserTypes(t *testing.T) {
	s := cluster.Parallel(t)
	s.Nodes[1].Cordon()
	bad := s.Nodes[0].Name
	stoppedForGood(s, "cart", func(ksvc *servingv1.Service) { ksvc.Spec.Template.Labels = map[string]string{"team": "shop"} })
	stoppedForGood(s, "model")
	exactly := func(want string, args ...string) {
		t.Helper()
		if r := plugin(t, s, args...).prints(); r.stdout != want {
			r.fatalf(fmt.Sprintf("want %q", want))
		}
	}
	file := func(text string) string {
		name := filepath.Join(t.TempDir(), "template")
		s.Must(os.WriteFile(name, []byte(text), 0o600))
		return name
	}

	const cart, model = "revision.serving.knative.dev/cart-00001", "revision.serving.knative.dev/model-00001"
	exactly(cart+"\n"+model+"\n", "status", "-o", "name")
	exactly("node/"+bad+"\n", "nodes", bad, "-o", "name")
	if got := s.Kubectl("get", cart, model, "node/"+bad, "-o", "name"); !containsAll(got, cart, model, bad) {
		t.Errorf("kubectl finds only %s", got)
	}
	for _, command := range []string{"status", "why", "history"} {
		exactly(cart+"\n", command, "-l", "team=shop", "-o", "name")
		exactly("model-00001 OutOfCPU", command, model, "-o", "jsonpath={.items[*].name} {.items[*].cause}")
	}
	exactly("stopped", "status", "cart", "-o", "go-template={{range .items}}{{.state}}{{end}}")
	exactly("stopped", "status", "cart", "-o", "go-template-file="+file("{{range .items}}{{.state}}{{end}}"))
	exactly("2", "nodes", "node/"+bad, "-o", "jsonpath-file="+file("{.items[0].revisions}"))
	exactly("", "nodes", "--selector", "no=such", "--no-headers")

	t.Log("\n" + plugin(t, s, "status", "-o", "wide").prints("SERVICE AVOIDING FIX", "/min", "disagree about free CPU").stdout)
	t.Log("\n" + plugin(t, s, "history", "cart", "-o", "wide").prints("SERVICE NODES", " on "+bad).stdout)
	t.Log("\n" + plugin(t, s, "nodes", "-o", "wide", "-l", corev1.LabelHostname+"="+bad).prints("TO BLAME QUARANTINE", bad+" Ready").omits(s.Nodes[1].Name).stdout)
	t.Log("\n" + plugin(t, s, "why", cart).prints("max-retries annotation 0").omits("max-restarts").stdout)
	plugin(t, s, "status", "--no-headers").prints("cart-00001 stopped").omits("STATE").omits("For the fix")

	s.Heal()
	plugin(t, s, "release", cart, model).prints("cart-00001 was stopped, and is released", "model-00001 was stopped, and is released")
	s.Service("cart").Revision(1).WaitReady()
	s.Eventually("status lists what is named, though it is healthy", func() bool {
		return strings.Contains(plugin(t, s, "status", "cart", "--no-headers").prints().stdout, "healthy")
	})
}

func TestCorePluginReleasesACapWithoutRestartingPods(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]rig.Option{"annotated": {rig.MinScale(1)}, "bare": nil} {
		t.Run(name, func(t *testing.T) {
			s := cluster.Parallel(t)
			service := s.Service("app")
			service.Play(rig.Healthy(), rig.OutOfCPU())
			rev := service.Deploy(append(options, rig.Setting("retry-delay", "10m"), rig.Setting("max-retry-delay", "10m"), func(ksvc *servingv1.Service) {
				ksvc.Spec.Template.Spec.ContainerConcurrency = new(int64)
				*ksvc.Spec.Template.Spec.ContainerConcurrency = 1
			})...)
			// With no min-scale, the first pod is scaled away unless the load comes at once.
			rev.WaitReadyPods(1)
			rev.Stream(4, rig.Patience)
			rev.WaitState(guard.StateCapped)
			plugin(t, s, "status").prints("app-00001 capped OutOfCPU node", "(in ")
			s.Eventually("why counts the pods at the gate", func() bool {
				return strings.Contains(plugin(t, s, "why", "app").stdout, "waiting at the guard's scheduling gate")
			})

			service.Heal()
			before := rev.Deployment().Spec.Template.Annotations
			plugin(t, s, "release", "app-00001").prints("was capped, and is released")
			s.Eventually("it scales up", func() bool { return len(rev.ReadyPods()) > 1 })
			if d := rev.Deployment(); d.Annotations["deployment.kubernetes.io/revision"] != "1" {
				t.Errorf("The Deployment has rolled, from %v to %v", before, d.Spec.Template.Annotations)
			}
		})
	}
}

func TestPluginServesAUserOfOneNamespace(t *testing.T) {
	s := cluster.Parallel(t)
	rev := stoppedForGood(s, "app")
	s.Kubectl("create", "serviceaccount", "tenant")
	s.Kubectl("create", "role", "tenant", "--verb=get,list,patch", "--resource=revisions.serving.knative.dev,pods")
	s.Kubectl("create", "rolebinding", "tenant", "--role=tenant", "--serviceaccount="+s.Namespace+":tenant")
	kubeconfig := s.KubeconfigFor(s.Namespace, "tenant")
	tenant := func(args ...string) pluginRun {
		t.Helper()
		return plugin(t, s, append(args, "--kubeconfig", kubeconfig)...)
	}
	s.Eventually("the role is in force", func() bool { return tenant("status").code == 0 })

	tenant("status", "-A").prints("app-00001 stopped OutOfCPU").
		warns("may not list revisions across namespaces", "may not list RevisionHealths")
	tenant("why", "app").prints("is stopped: OutOfCPU", "disagree about free CPU", "value is unknown mode, max-failures, ", "max-retries annotation 0").
		warns("may not list RevisionHealths", "may not read Namespace")
	tenant("nodes", "-A").prints("OutOfCPU").warns("may not list Nodes")
	tenant("config", "check").prints("mode default enforce")
	s.Heal()
	tenant("release", "app-00001").prints("was stopped, and is released")
	rev.WaitReady()
}

func TestStatusTellsAStormFromARestartInADryRun(t *testing.T) {
	s := cluster.Parallel(t)
	s.Kubectl("annotate", "namespace", s.Namespace, guard.AnnotationPrefix+"mode=dry-run")
	r := newRelease(t, s, "release")
	restarted := established(s.Service("restart"), 1, rig.Setting("stable-after", "10m"))
	s.Service("restart").Update(func(service *servingv1.Service) { service.Annotations[guard.AnnotationPrefix+"max-restarts"] = "9" })

	var changes lockedBuffer
	watch := s.Command(t.Context(), pluginTool, "status", "--watch", "-n", s.Namespace)
	watch.Stdout = &changes
	s.Must(watch.Start())
	defer func() {
		if t.Failed() {
			t.Logf("The watch printed:\n%s", changes.String())
		}
	}()
	s.Eventually("the watch has begun", func() bool { return strings.Contains(changes.String(), "Nothing is failing") })

	restarted.Strike(rig.Crash(1, rig.Exit{Code: 1}))
	spoil(r.newer, crashLoop)
	s.Service("storm").Play(rig.Late(time.Second, rig.EvictOverLimit()))
	storm := s.Service("storm").Deploy(rig.Limit(corev1.ResourceEphemeralStorage, "2Mi"))
	s.Eventually("the watch tells what would be done", func() bool { return containsAll(changes.String(), "would stop at", "would roll back at") })

	var status struct {
		Items []struct {
			Name              string
			FailuresPerMinute float64
			Would             []struct{ Action string }
		}
	}
	plugin(t, s, "status", "-o", "json").decode(&status)
	got := map[string]string{}
	for _, item := range status.Items {
		if got[item.Name] = ""; len(item.Would) > 0 {
			got[item.Name] = item.Would[0].Action
		}
		if item.FailuresPerMinute <= 0 {
			t.Errorf("%s has no rate", item.Name)
		}
	}
	if want := map[string]string{r.newer.Name: "roll-back", restarted.Name: "", storm.Name: "stop"}; !maps.Equal(got, want) {
		t.Errorf("The guard would do %v, want %v", got, want)
	}
	plugin(t, s, "why", "restart").prints("mode namespace dry-run", "stable-after annotation 10m", "has no effect on the Service's own metadata")

	s.Kubectl("delete", "ksvc", "storm")
	s.Eventually("the watch tells of that", func() bool { return strings.Contains(changes.String(), storm.Name+" is deleted") })
	s.Must(watch.Process.Signal(os.Interrupt))
	if err := watch.Wait(); err != nil || strings.Contains(changes.String(), "\x1b") {
		t.Errorf("An interrupt gives %v, or the output has escape codes", err)
	}
}

func TestWhyNamesTheNodesThatNewPodsAvoid(t *testing.T) {
	s := cluster.Parallel(t)
	service, bad := s.Service("app"), s.AddEmptiestNode()
	service.PlayOn(bad, rig.OutOfCPU())
	service.Play(rig.NeverReady())
	service.Submit(rig.MinScale(3))
	s.Eventually("why names the node", func() bool { return strings.Contains(plugin(t, s, "why", "app").stdout, "New pods avoid "+bad.Name) })
	plugin(t, s, "status", "-o", "json", "--log-http").prints(`"avoiding": [ "` + bad.Name).omits("/pods")
}

func TestPluginForcesAReleaseWithNoController(t *testing.T) {
	s := cluster.Serial(t)
	recovered := s.Service("recovered")
	recovered.Play(rig.OutOfCPU(), rig.NeverReady())
	revisions := []*rig.Revision{
		recovered.Deploy(rig.MinScale(1)),
		stoppedForGood(s.Scenario, "plain"),
		stoppedForGood(s.Scenario, "classed", rig.Class("kpa.autoscaling.knative.dev")),
	}
	revisions[0].WaitCondition(guard.ConditionPodsHealthy, corev1.ConditionFalse, "OutOfCPU")
	capped := cappedWithGatedPods(s.Scenario, "capped")
	revisions = append(revisions, capped)
	s.Guard(0).Stop()
	s.Heal()
	revisions[1].Annotate(guard.ReleaseAnnotation, guard.ReleaseNow)

	s.Eventually("status warns", func() bool {
		return strings.Contains(plugin(t, s.Scenario, "status").prints("plain-00001 stopped").stderr, "no Revision Guard controller is running")
	})
	plugin(t, s.Scenario, "why", "plain").prints("release plain-00001 -n " + s.Namespace + " --force")
	plugin(t, s.Scenario, "release", "plain-00001").failsInOneLine("no Revision Guard controller", "--force")
	plugin(t, s.Scenario, "release", "--all", "-A", "--force", "--dry-run=server").prints("plain-00001 is stopped, and would be released", "recovered-00001 is not held")
	plugin(t, s.Scenario, "release", "-l", "serving.knative.dev/service=classed", "--force").prints("classed-00001 was stopped, and is released").omits("plain-00001")
	plugin(t, s.Scenario, "release", "--all", "-A", "--force").prints(
		"plain-00001 was stopped, and is released", "recovered-00001 was not held", "capped-00001 was capped")
	capped.WaitReadyPods(3)

	for _, rev := range revisions {
		rev.WaitReady()
		rev.MustServe()
	}
	left := s.Kubectl("get", "revisions,podautoscalers,deployments", "-o", "yaml")
	for _, mark := range []string{guard.HoldAnnotation, guard.ReleaseAnnotation, guard.HeldClassSuffix, string(guard.ConditionPodsHealthy), "OutOfCPU", "Revision Guard"} {
		if strings.Contains(left, mark) {
			t.Errorf("%q is left in:\n%s", mark, left)
		}
	}
	plugin(t, s.Scenario, "release", "--all", "--force").prints("nothing to release")
}

func TestPluginSaysWhatIsMissingInOneLine(t *testing.T) {
	t.Parallel()
	bare, closed := httptest.NewServer(http.NotFoundHandler()), httptest.NewServer(http.NotFoundHandler())
	defer bare.Close()
	closed.Close()
	for server, want := range map[string]string{bare.URL: "has no Knative Serving", closed.URL: "cannot reach the cluster at 127.0.0.1"} {
		kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
		text := fmt.Sprintf("{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}", server)
		if err := os.WriteFile(kubeconfig, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		for _, args := range [][]string{{"status"}, {"why", "app"}, {"nodes"}, {"release", "app-00001"}, {"release", "--all", "--force"}} {
			runPlugin(t, cluster.Command(t.Context(), pluginTool, append(args, "--kubeconfig", kubeconfig)...)).failsInOneLine(want)
		}
	}
}

func TestPluginInstallsFromACopyOfTheTree(t *testing.T) {
	t.Parallel()
	tree, bin := t.TempDir(), t.TempDir()
	copyTree := exec.CommandContext(t.Context(), "cp", "-r", "go.mod", "go.sum", "cmd", "pkg", tree)
	copyTree.Dir = cluster.Root
	runPlugin(t, copyTree).prints()
	if mod, err := os.ReadFile(filepath.Join(tree, "go.mod")); err != nil || strings.Contains(string(mod), "\nreplace") {
		t.Fatalf("go install refuses a go.mod with a replace (error: %v)", err)
	}

	// These settings share the build cache of the rig's own build.
	install := exec.CommandContext(t.Context(), "go", "install", "-trimpath", "-ldflags", "-s -X main.version=v9.8.7", "./cmd/"+pluginTool)
	install.Dir, install.Env = tree, append(os.Environ(), "GOBIN="+bin, "CGO_ENABLED=0", "GOPROXY=off")
	runPlugin(t, install).prints()
	if err := os.RemoveAll(tree); err != nil {
		t.Fatal(err)
	}

	for want, args := range map[string][]string{"v9.8.7": {"version"}, "max-failures": {"config", "check", "--kubeconfig", cluster.Kubeconfig}} {
		installed := exec.CommandContext(t.Context(), filepath.Join(bin, pluginTool), args...)
		installed.Dir, installed.Env = bin, []string{}
		runPlugin(t, installed).prints(want)
	}
}

func TestNoAdviceUndoesARollback(t *testing.T) {
	s := cluster.Parallel(t)
	r := newRelease(t, s, "app")
	spoil(r.newer, rig.CrashLoop(rig.Exit{Code: 1, Message: "panic: no model"}))
	r.waitRolledBack()

	plugin(t, s, "why", "app").prints("Debug:", "run: kubectl describe revision "+r.newer.Name).omits("guard release")
	for _, command := range [][]string{{"why", "app", "-o", "json"}, {"status"}, {"history", "app"}, {"wait", "app"}, {"release", "app"}} {
		plugin(t, s, command...).omits("guard release")
	}
	s.Eventually("the command that is advised shows the last output", func() bool {
		return strings.Contains(strings.Join(strings.Fields(s.Kubectl("describe", "revision", r.newer.Name)), " "), "panic: no model")
	})
}
