//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

const (
	chart   = "charts/revision-guard"
	koImage = "ko://revisionguard.dev/revision-guard/cmd/controller"
)

func TestHelmInstallsUpgradesAndUninstalls(t *testing.T) {
	const namespace = "platform"
	s := reinstallAfterwards(t)
	g := s.Guard(0)
	t.Cleanup(g.Stop)
	mustUninstall(t, s)
	s.AddSystemNamespace(namespace)
	helm := func(args ...string) (string, error) {
		out, err := s.Command(t.Context(), "helm", append(args, "--namespace", namespace)...).CombinedOutput()
		return string(out), err
	}
	mustHelm := func(args ...string) {
		t.Helper()
		if out, err := helm(args...); err != nil {
			t.Fatalf("helm %v: %v\n%s", args, err, out)
		}
	}
	t.Cleanup(func() {
		if t.Failed() {
			s.Kubectl("delete", "clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings,mutatingwebhookconfigurations,crds", "-l", "app.kubernetes.io/name="+guard.Component)
		}
	})

	mustHelm("install", "guard", chart, "--set", "image.repository=dev.local/guard", "--set", "settings.max-failures=2",
		"--set", "nodeQuarantine.enabled=true", "--set", "settings.quarantine-after=1")
	g.UseNamespace(namespace)
	g.Restart()
	s.WaitWebhook()
	bad := s.AddEmptiestNode()
	bad.Play(rig.OutOfCPU())
	established(s.Service("steered"), 1)
	bad.WaitQuarantined()
	rev := stoppedForGood(s.Scenario, "app", rig.MinScale(1))
	plugin(t, s.Scenario, "why", "app").prints("is stopped", "max-failures ConfigMap 2").omits("warning")

	// As if an older chart had installed it.
	const crd = "crd/revisionhealths.revisionguard.dev"
	s.Kubectl("patch", crd, "--type", "json", "-p", `[{"op":"remove","path":"/spec/names/shortNames"}]`)
	mustHelm("upgrade", "guard", chart, "--reset-then-reuse-values", "--set", "image.tag=next", "--set", "settings.max-failures=4",
		"--set", "monitoring.observability.metrics-protocol=prometheus")
	if names := s.Kubectl("get", crd, "-o", "jsonpath={.spec.names.shortNames[*]}"); names != "rh" {
		t.Errorf("The upgrade has not updated the CRD: its short names are %q", names)
	}
	if s.Kubectl("get", "mutatingwebhookconfiguration", guard.WebhookName, "-o", "jsonpath={..caBundle}") == "" {
		t.Error("The upgrade has removed the CA bundle")
	}
	g.Restart()
	s.WaitWebhook()
	plugin(t, s.Scenario, "why", "app").prints("is stopped", "max-failures ConfigMap 4")
	s.Eventually("the upgraded guard exports the hold", func() bool { return strings.Contains(g.Metrics(), `state="stopped"} 1`) })

	s.Heal()
	s.Stop(rig.Webhook)
	log := g.AsKubelet(func() {
		if out, err := helm("uninstall", "guard"); err == nil {
			t.Fatalf("With a revision that cannot be released, helm uninstall succeeds:\n%s", out)
		}
	})
	replicas := s.Kubectl("get", "--namespace", namespace, "deployment", guard.Component, "-o", "jsonpath={.spec.replicas}")
	if !strings.Contains(log, "the guard stays installed") || replicas != "2" {
		t.Errorf("The hook left the controller at %s replicas, and said:\n%s", replicas, log)
	}

	// Until this, Helm refuses to upgrade.
	mustHelm("rollback", "guard", "2")

	s.Start(rig.Webhook)
	g.Restart()
	// The guard finishes the release that the hook had begun.
	rev.WaitReady()
	rev = stoppedForGood(s.Scenario, "later", rig.MinScale(1))
	s.Heal()
	markByHand(s.Scenario, bad)
	log = g.AsKubelet(func() { mustHelm("uninstall", "guard") })
	if !containsAll(log, "later-00001 was stopped, and is released", bad.Name+" was quarantined") || !unmarked(bad) || strings.Contains(log, "warning") {
		t.Errorf("The hook said:\n%s", log)
	}
	mustHaveNoGuard(t, s)
	rev.WaitReady()
	rev.MustServe()
	s.Eventually("no object has a mark of the guard's", func() bool { return len(marksOn(s, writtenKinds)) == 0 })
}

// objectsIn returns each document as indented JSON, by kind and name.
func objectsIn(t *testing.T, manifests string) map[string]string {
	t.Helper()
	objects := map[string]string{}
	for _, document := range regexp.MustCompile(`(?m)^---$`).Split(manifests, -1) {
		var head metav1.PartialObjectMetadata
		must(t, yaml.Unmarshal([]byte(document), &head))
		compact, err := yaml.YAMLToJSON([]byte(document))
		must(t, err)
		indented, err := json.MarshalIndent(json.RawMessage(compact), "", " ")
		must(t, err)
		if head.Kind != "" {
			objects[head.Kind+"/"+head.Name] = string(indented)
		}
	}
	return objects
}

// configWith returns the objects of a folder, after pairs of replacements in their text.
func configWith(t *testing.T, folder string, replacements ...string) map[string]string {
	t.Helper()
	var documents []string
	paths, err := filepath.Glob(filepath.Join(cluster.Root, folder, "*.yaml"))
	must(t, err)
	for _, path := range paths {
		documents = append(documents, checkoutFile(t, filepath.Join(folder, filepath.Base(path))))
	}
	return objectsIn(t, strings.NewReplacer(replacements...).Replace(strings.Join(documents, "---\n")))
}

func renderChart(t *testing.T, values string) (string, error) {
	cmd := cluster.Command(t.Context(), "helm", "template", "guard", chart, "--namespace", "platform", "--set", "image.repository=dev.local/guard", "-f", "-")
	var stderr strings.Builder
	cmd.Stdin, cmd.Stderr = strings.NewReader(values), &stderr
	out, err := cmd.Output()
	if err != nil {
		return stderr.String(), err
	}
	return string(out), nil
}

func TestChartAndKustomizationsAgreeWithConfig(t *testing.T) {
	t.Parallel()
	want := configWith(t, "config", koImage, "dev.local/guard:devel", "namespace: knative-serving", "namespace: platform")

	rendered, err := renderChart(t, "")
	if err != nil {
		t.Fatal(rendered)
	}
	got := objectsIn(t, rendered)
	delete(got, "Job/revision-guard-uninstall")
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-config +chart):\n%s", diff)
	}

	overlay := t.TempDir()
	base, err := filepath.Rel(overlay, cluster.Root)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(overlay, "kustomization.yaml"),
		[]byte("{namespace: platform, resources: ["+base+"], images: [{name: '"+koImage+"', newName: dev.local/guard, newTag: devel}]}"), 0o600))
	for folder, want := range map[string]map[string]string{overlay: want, "config/monitoring": configWith(t, "config/monitoring"), rig.QuarantineAddOn: configWith(t, rig.QuarantineAddOn)} {
		got := objectsIn(t, outputOf(t, cluster.Command(t.Context(), "kubectl", "kustomize", folder)))
		for name := range got {
			// Kustomize takes these kinds for namespaced ones. The API server drops their namespace.
			if strings.HasPrefix(name, "ValidatingAdmissionPolicy") {
				got[name] = strings.Replace(got[name], ",\n  \"namespace\": \"platform\"", "", 1)
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("(-config +%s):\n%s", folder, diff)
		}
	}
}

func TestChartValues(t *testing.T) {
	t.Parallel()
	const pod, hook, settings = "Deployment/revision-guard", "Job/revision-guard-uninstall", "ConfigMap/" + guard.ConfigName
	rendered, err := renderChart(t, `
namespace: elsewhere
image: {tag: v2, pullPolicy: Always}
imagePullSecrets: [{name: registry}]
settings: {mode: dry-run, max-failures: 1000000, max-retries: 0, excluded-namespaces: [a, b]}
nodeQuarantine: {enabled: true}
replicas: 3
resources: {limits: {memory: 2Gi}}
priorityClassName: high
tolerations: [{key: system, operator: Exists}]
nodeSelector: {pool: system}
rbac: {aggregate: false, publicRead: false}
monitoring: {podMonitor: true, alerts: true, dashboard: true, labels: {release: prometheus}}
`)
	if err != nil {
		t.Fatal(rendered)
	}
	objects := objectsIn(t, rendered)
	placement := []string{`"dev.local/guard:v2"`, `"Always"`, `"registry"`, `"2Gi"`, `"192Mi"`, `"high"`, `"key": "system"`, guard.QuarantineTaint, `"pool": "system"`}
	for name, parts := range map[string][]string{
		pod:      append([]string{`"replicas": 3`, "config-revision-guard-observability", "checksum/"}, placement...),
		hook:     placement,
		settings: {`"mode": "dry-run"`, `"max-failures": "1000000"`, `"max-retries": "0"`, `"excluded-namespaces": "a, b"`, `"node-quarantine": "enforce"`},

		"ClusterRoleBinding/revision-guard-node-quarantine": {"ServiceAccount"},
		"ConfigMap/config-revision-guard-observability":     {`"metrics-protocol": "prometheus"`},
		"ConfigMap/revision-guard-dashboard":                {"kn_revision_guard_failures_total"},
		"PodMonitor/revision-guard":                         {`"release": "prometheus"`},
		"PrometheusRule/revision-guard":                     {`"release": "prometheus"`, "-n elsewhere"},
	} {
		if !containsAll(objects[name], append(parts, `"namespace": "elsewhere"`)...) {
			t.Errorf("Want %q in %s:\n%s", parts, name, objects[name])
		}
	}
	for _, unwanted := range []string{"knative-serving", "platform", "system:authenticated", "aggregate-to"} {
		if strings.Contains(rendered, unwanted) {
			t.Errorf("The manifests still have %q", unwanted)
		}
	}

	for values, want := range map[string]string{
		"settings: {mode: off}":        "dry-run",
		"settings: {max-failure: 3}":   `unknown key "max-failure"`,
		"settings: {max-failures: {}}": "max-failures",
		"toleration: []":               "toleration",
		"replicas: 0":                  "replicas",
		"image: {digest: abc}":         "digest",
		"monitoring: {podMonitor: true, observability: {metrics-protocol: grpc}}": "needs the metrics-protocol prometheus",
	} {
		if out, err := renderChart(t, values); err == nil || !strings.Contains(out, want) {
			t.Errorf("With %s, got %v and %.300s; want a refusal that says %q", values, err, out, want)
		}
	}
}

// documentedOverlay writes the overlay of docs/install.md, with the add-on beside its base.
func documentedOverlay(t *testing.T) (folder string) {
	t.Helper()
	const base = "  - ../revision-guard/config\n"
	text := regexp.MustCompile("(?s)# kustomization.yaml\n.*?\n```").FindString(checkoutFile(t, "docs/install.md"))
	text = strings.Replace(strings.TrimSuffix(text, "```"), base, base+"  - ../revision-guard/"+rig.QuarantineAddOn+"\n", 1)
	folder = filepath.Join(t.TempDir(), "overlay")
	must(t, os.Mkdir(folder, 0o700))
	must(t, os.Symlink(cluster.Root, filepath.Join(folder, "../revision-guard")))
	must(t, os.WriteFile(filepath.Join(folder, "kustomization.yaml"), []byte(text), 0o600))
	return folder
}

func TestKustomizeInstallsTheDocumentedOverlay(t *testing.T) {
	const namespace = "revision-guard"
	s := reinstallAfterwards(t)
	g := s.Guard(0)
	t.Cleanup(g.Stop)
	mustUninstall(t, s)
	s.AddSystemNamespace(namespace)
	applied := s.Kubectl("apply", "--namespace", namespace, "-k", documentedOverlay(t))
	if !regexp.MustCompile(`(?s)policybinding\S*/revision-guard-pods .*clusterrolebinding\S*/revision-guard `).MatchString(applied) {
		t.Errorf("The rights came before their policy:\n%s", applied)
	}
	g.UseNamespace(namespace)
	g.Restart()
	s.WaitWebhook()
	plugin(t, s.Scenario, "config", "check").prints("mode ConfigMap dry-run")

	// The add-on's right has moved with the ServiceAccount, or the dry run could not lift this.
	markByHand(s.Scenario, s.Nodes[0])
	s.Nodes[0].WaitLifted()

	out, err := runScript(t, "hack/uninstall.sh", "REVISION_GUARD_NAMESPACE="+rig.SystemNamespace)
	if err == nil || !strings.Contains(out, "guard is in "+namespace) {
		t.Errorf("Told the wrong namespace, the script gives %v; want a refusal", err)
	}
	mustUninstall(t, s)
	mustHaveNoGuard(t, s)
}

func TestTheOldestKubernetesIsTheSameEverywhere(t *testing.T) {
	t.Parallel()
	floor := regexp.MustCompile(`KUBERNETES_MIN_VERSION\s+value: v(\d+\.\d+)\.0`).FindStringSubmatch(checkoutFile(t, "config/controller.yaml"))
	if floor == nil {
		t.Fatal("The controller sets no floor, so it has the library's, which is above Knative 1.19's")
	}
	for path, want := range map[string]string{chart + "/Chart.yaml": ">=" + floor[1] + ".0-0", "docs/install.md": "| Kubernetes | " + floor[1] + " or later"} {
		if !strings.Contains(checkoutFile(t, path), want) {
			t.Errorf("%s lacks %q", path, want)
		}
	}
}

func TestTeamsUseThePluginWithTheUsualRoles(t *testing.T) {
	s := cluster.Parallel(t)
	rev := stoppedForGood(s, "app")
	// These are the rules that the guard adds, without those that Kubernetes and Knative give anyway.
	as := func(roles ...string) func(args ...string) pluginRun {
		account := roles[len(roles)-1]
		s.Kubectl("create", "serviceaccount", account)
		for _, role := range roles {
			s.Kubectl("create", "rolebinding", account+"."+role, "--clusterrole", role, "--serviceaccount", s.Namespace+":"+account)
		}
		kubeconfig := s.KubeconfigFor(s.Namespace, account)
		return func(args ...string) pluginRun { return plugin(t, s, append(args, "--kubeconfig", kubeconfig)...) }
	}
	viewer, editor := as("revision-guard-view"), as("revision-guard-view", "revision-guard-edit")
	s.Eventually("the roles are in force", func() bool { return editor("status").code == 0 })

	viewer("status").prints("app-00001 stopped").omits("warning")
	viewer("why", "app", "-o", "json").prints(`"key": "mode", "value": "enforce", "source": "default"`).omits("warning")
	viewer("config", "check").prints("mode default enforce").omits("warning")
	if r := viewer("release", rev.Name); r.code == 0 {
		r.fatalf("want a refusal")
	}
	s.Heal()
	editor("release", rev.Name).prints("was stopped, and is released").omits("warning")

	for _, resource := range []string{"configmaps/config-logging", "configmaps", "leases"} {
		if s.Command(t.Context(), "kubectl", "get", resource, "--namespace", rig.SystemNamespace, "--as", "someone").Run() == nil {
			t.Errorf("Anyone may get %s", resource)
		}
	}
	for ours, usual := range map[string]string{"revision-guard-view": "view", "revision-guard-edit": "edit"} {
		for _, rule := range rulesOf(t, ours) {
			if !slices.ContainsFunc(rulesOf(t, usual), func(r rbacv1.PolicyRule) bool { return cmp.Equal(r, rule) }) {
				t.Errorf("The ClusterRole %s lacks %v", usual, rule)
			}
		}
	}
}

func rulesOf(t *testing.T, clusterRole string) []rbacv1.PolicyRule {
	t.Helper()
	role, err := cluster.Kube.RbacV1().ClusterRoles().Get(t.Context(), clusterRole, metav1.GetOptions{})
	must(t, err)
	return role.Rules
}
