//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

func TestAlertsOfAStormReachItsTeam(t *testing.T) {
	t.Parallel()
	for name, team := range map[string]struct {
		// namespace is the one that the example routes to this receiver.
		namespace, path, message string
		port                     int
	}{
		"Slack":     {`"shop"`, "/slack", `"channel":"#shop-alerts"`, 19090},
		"a webhook": {`"search|`, "/search", `"service":"checkout"`, 19092},
	} {
		t.Run(name, func(t *testing.T) {
			s, dir, received := cluster.Parallel(t), t.TempDir(), &inbox{byPath: map[string][]string{}}
			receiver := httptest.NewServer(received)
			t.Cleanup(receiver.Close)

			example := strings.NewReplacer(
				team.namespace, team.namespace[:1]+s.Namespace+team.namespace[len(team.namespace)-1:],
				"group_wait: 30s", "group_wait: 1s",
				"/etc/alertmanager/secrets/slack/url", writeFile(t, dir, "slack", receiver.URL+"/slack"),
			).Replace(checkoutFile(t, "config/monitoring/alertmanager/alertmanager.yaml"))
			example = regexp.MustCompile(`https://(\w+)\.example\.com/alerts`).ReplaceAllString(example, receiver.URL+"/$1")
			alertmanager := fmt.Sprint("127.0.0.1:", team.port)
			serve(t, alertmanagerCommand(t, "--config.file", writeFile(t, dir, "alertmanager.yaml", example),
				"--storage.path", filepath.Join(dir, "alerts"), "--web.listen-address", alertmanager, "--cluster.listen-address="))

			// The Prometheus Operator gives each series the namespace of the guard's own pod.
			prometheus := fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
alerting: {alertmanagers: [{static_configs: [{targets: [%q]}]}]}
scrape_configs: [{job_name: guard, static_configs: [{targets: [%q], labels: {namespace: knative-serving}}]}]`,
				writeFile(t, dir, "rules.yaml", alertRules(t)), alertmanager, s.GuardMetricsAddress())
			serve(t, s.Command(t.Context(), "prometheus", "--config.file", writeFile(t, dir, "prometheus.yaml", prometheus),
				"--storage.tsdb.path", filepath.Join(dir, "series"), "--web.listen-address", fmt.Sprint("127.0.0.1:", team.port+1), "--rules.alert.resend-delay=2s"))

			established(s.Service("bystander"), 1)
			s.Service("checkout").Play(rig.EvictOverLimit())
			s.Service("checkout").Deploy(rig.MinScale(1), rig.Limit(corev1.ResourceEphemeralStorage, "2Mi"), rig.Setting("max-retries", "0"))

			s.Eventually("the team gets a message", func() bool { return len(received.at(team.path)) > 0 })
			message := received.at(team.path)[0]
			t.Logf("The message is: %s", message)
			if !containsAll(message, team.message, s.Namespace+"/checkout", "EphemeralStorageExceeded", "why checkout-00001 -n "+s.Namespace) || strings.Contains(message, "bystander") {
				t.Error("It does not name just that service, its cause and the next step")
			}
			if slices.ContainsFunc(received.at("/platform"), func(m string) bool { return strings.Contains(m, `"`+s.Namespace+`"`) }) {
				t.Error("The platform team got it too")
			}
		})
	}
}

func TestAlertsAndDashboardPassPromtool(t *testing.T) {
	t.Parallel()
	panels := ruleGroup{Name: "dashboard"}
	variables := strings.NewReplacer("$namespace", ".*")
	for i, q := range dashboardQueries(t) {
		panels.Rules = append(panels.Rules, query{Record: fmt.Sprint("panel", i), Expr: variables.Replace(q.Expr)})
	}
	panelRules, err := json.Marshal(ruleFile{[]ruleGroup{panels}})
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	promtool(t, "", "check", "rules", writeFile(t, dir, "rules.yaml", alertRules(t)), writeFile(t, dir, "panels.yaml", string(panelRules)))
	promtool(t, "", "test", "rules", writeFile(t, dir, "tests.yaml", checkoutFile(t, "test/e2e/testdata/alerts_test.yaml")))
}

// inbox stands in for Slack and for webhooks.
type inbox struct {
	mu     sync.Mutex
	byPath map[string][]string
}

func (i *inbox) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	i.mu.Lock()
	defer i.mu.Unlock()
	i.byPath[r.URL.Path] = append(i.byPath[r.URL.Path], string(body))
	fmt.Fprint(w, "ok")
}

func (i *inbox) at(path string) []string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Clone(i.byPath[path])
}

// alertmanagerCommand gives Debian's build the templates that it reads from /usr/share, in a mount
// namespace of its own. The maker's build has them built in.
func alertmanagerCommand(t *testing.T, args ...string) *exec.Cmd {
	const script = `if [ -d "$0-share" ]; then mount --bind "$0-share" /usr/share || exit; fi; exec "$0" "$@"`
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-c", script, cluster.Tool("alertmanager")}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	return cmd
}

// serve runs a command of the test's context until the test ends, and shows its log after a failure.
func serve(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	var log bytes.Buffer
	cmd.Stdout, cmd.Stderr = &log, &log
	if err := cmd.Start(); err != nil {
		t.Fatalf("%v: make test-packaging fetches it", err)
	}
	t.Cleanup(func() {
		_ = cmd.Wait() // It was killed.
		if t.Failed() {
			t.Logf("%s logged:\n%s", cmd, &log)
		}
	})
}

func writeFile(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
