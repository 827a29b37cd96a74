//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

const (
	metricPrefix = "kn_revision_guard_"
	// revisionPrefix begins the metrics that name revisions.
	revisionPrefix = metricPrefix + "revision_"
)

func TestMetricsTellTheStoryOfAStorm(t *testing.T) {
	s := cluster.Serial(t)
	leader, standby := s.Guard(0), s.Guard(1)
	leader.Restart()
	standby.Start()
	// A counter that began above zero would hide its first increase from rate().
	idle := map[string]float64{
		`holds_total{state="stopped"}`: 0, `holds_total{state="capped"}`: 0, "retries_total": 0, "releases_total": 0, "pods_pruned_total": 0,
		`revisions{state="stopped"}`: 0, `revisions{state="capped"}`: 0, `revisions{state="healthy"}`: 0, "config_valid": 1,
		"quarantines_total": 0, `nodes{state="quarantined"}`: 0, "dry_run_quarantines_total": 0, "revisions_unlisted": 0,
		`rollbacks_total{state="done"}`: 0, `rollbacks_total{state="abandoned"}`: 0, `dry_run_holds_total{action="stop"}`: 0,
	}
	waitMetrics(t, s, leader, idle)

	s.Nodes[1].Cordon()
	capped := established(s.Service("shrinking"), 2, noRetry)
	s.Service("storming").Play(rig.EvictOverLimit(), rig.OutOfCPU())
	stopped := s.Service("storming").Deploy(rig.MinScale(1), rig.Limit(corev1.ResourceEphemeralStorage, "2Mi"),
		rig.Setting("retry-delay", "2s"), rig.Setting("max-retries", "1"), rig.Setting("keep-failed-pods", "1"))
	// Later, the admission of its first pod would be news, and begin a retry of the other.
	stopped.WaitPodsMade(2)
	capped.Play(rig.OutOfCPU())
	capped.Strike(rig.EvictForPressure(), capped.ReadyPods()[0])
	failures := func(cause string) string {
		return fmt.Sprintf("failures_total{cause=%q,k8s_namespace_name=%q}", cause, s.Namespace)
	}
	waitMetrics(t, s, leader, map[string]float64{
		"leader": 1, "retries_total": 1, "releases_total": 0, "hold_latency_seconds_count": 3,
		`holds_total{state="stopped"}`: 2, `holds_total{state="capped"}`: 1,
		`revisions{state="stopped"}`: 1, `revisions{state="capped"}`: 1, `revisions{state="retrying"}`: 0,
		failures("EphemeralStorageExceeded"): 1, failures("NodePressureEvicted"): 1,
	})
	s.Eventually("the dead pods are pruned and counted", func() bool {
		return len(stopped.DeadPods()) == 1 && len(capped.DeadPods()) == 3 && guardSeries(t, leader)["pods_pruned_total"] >= 3
	})
	if strings.Contains(standby.Metrics(), revisionPrefix) {
		t.Error("The standby names revisions too")
	}
	// Every pod that reached a node was rejected, but for the first of one and the first two of the other.
	waitMetrics(t, s, leader, map[string]float64{failures("OutOfCPU"): float64(stopped.PodsBound() - 1 + capped.PodsBound() - 2)})

	s.Heal()
	stopped.Release()
	capped.Release()
	waitMetrics(t, s, leader, map[string]float64{
		"releases_total": 2, `revisions{state="stopped"}`: 0, `revisions{state="capped"}`: 0, `revisions{state="healthy"}`: 2,
	})

	s.SetConfig(map[string]string{"max-failures": "many"})
	waitMetrics(t, s, leader, map[string]float64{"config_valid": 0})
	idle["config_valid"], idle["leader"] = 0, 0
	waitMetrics(t, s, standby, idle)
	if strings.Contains(standby.Metrics(), metricPrefix+"failures_total") {
		t.Error("The standby counts failures, so a sum would count them twice")
	}
	s.SetConfig(map[string]string{"max-failures": "3"})
	waitMetrics(t, s, leader, map[string]float64{"config_valid": 1})

	page := leader.Metrics()
	for line := range strings.Lines(page) {
		// The names of pods, revisions and Deployments all begin with their service's.
		if strings.Contains(line, "shrinking") || strings.Contains(line, "storming") || strings.Contains(line, s.Nodes[0].Name) {
			t.Errorf("A label names a node, or a workload that has recovered: %s", line)
		}
	}
	mustServeQueries(t, page, func(q query) bool { return !strings.Contains(q.Expr, revisionPrefix) })
}

func TestMetricsNameTheRevisionsInTrouble(t *testing.T) {
	s := cluster.Parallel(t)
	// With a second node, the dry run would only have steered.
	s.Nodes[1].Cordon()
	idle := s.Service("idle").Deploy()
	capped := established(s.Service("capped"), 2, noRetry)
	down := established(s.Service("down"), 1, noRetry)
	twin := established(s.Service("twin"), 1, rig.Setting("mode", "disabled"))
	dry := established(s.Service("dry"), 1, rig.Setting("mode", "dry-run"))
	bad := newRelease(t, s, "bad")

	capped.Play(rig.OutOfCPU())
	capped.Strike(rig.EvictForPressure(), capped.ReadyPods()[0])
	outage(down)
	for _, unheld := range []*rig.Revision{twin, dry} {
		unheld.Play(rig.OutOfCPU(), append(slices.Repeat([]rig.Fault{rig.OutOfCPU()}, 5), rig.Unadmitted())...)
		unheld.Strike(rig.EvictForPressure())
	}
	spoil(bad.newer, rig.EvictOverLimit())
	bad.waitRolledBack()
	idle.WaitReplicas(0)

	var page string
	var got []string
	defer func() { t.Logf("The series were last:\n%s", strings.Join(got, "\n")) }()
	wait := func(what string, want ...string) {
		s.Eventually(what, func() bool {
			page, got = s.GuardMetrics(), nil
			for _, sample := range parseMetrics(t, page) {
				l := sample.Metric
				if name, ok := strings.CutPrefix(string(l[model.MetricNameLabel]), revisionPrefix); ok && string(l["k8s_namespace_name"]) == s.Namespace && sample.Value > 0 {
					got = append(got, strings.TrimSpace(fmt.Sprintln(l["kn_service_name"], l["kn_revision_name"], l["state"], l["cause"], l["blame"], name, l["action"])))
				}
			}
			slices.Sort(got)
			return slices.Equal(got, want)
		})
	}
	rolledBack := []string{
		"bad bad-00002 stopped EphemeralStorageExceeded workload failures_per_minute",
		"bad bad-00002 stopped EphemeralStorageExceeded workload rolled_back",
		"bad bad-00002 stopped EphemeralStorageExceeded workload trouble",
	}
	wait("just the revisions in trouble have series", append(rolledBack,
		"capped capped-00001 capped OutOfCPU node failures_per_minute",
		"capped capped-00001 capped OutOfCPU node trouble",
		"down down-00001 stopped OutOfCPU node failures_per_minute",
		"down down-00001 stopped OutOfCPU node trouble",
		"down down-00001 stopped OutOfCPU node unavailable_seconds",
		"dry dry-00001 failing OutOfCPU node dry_run stop",
		"dry dry-00001 failing OutOfCPU node failures_per_minute",
		"dry dry-00001 failing OutOfCPU node trouble",
		"dry dry-00001 failing OutOfCPU node unavailable_seconds")...)
	mustServeQueries(t, page, func(q query) bool { return strings.Contains(q.Expr, revisionPrefix) })
	for _, counter := range []string{`rollbacks_total{state="done"}`, `dry_run_holds_total{action="stop"}`} {
		if seriesOf(t, page)[counter] < 1 {
			t.Errorf("%s has not counted", counter)
		}
	}

	s.Heal()
	capped.Release()
	down.Release()
	s.Kubectl("delete", "ksvc", "dry", "--wait=false")
	established(bad.service, 1)
	wait("a release, a deletion and a new deploy end the series")
}

// mustServeQueries checks a page of metrics with promtool, against the manual, and against the
// chosen queries of the alerts and the dashboard.
func mustServeQueries(t *testing.T, page string, chosen func(query) bool) {
	t.Helper()
	var ours strings.Builder
	for line := range strings.Lines(page) {
		if strings.Contains(line, metricPrefix) {
			ours.WriteString(line)
		}
	}
	promtool(t, ours.String(), "check", "metrics")

	exposed := parseMetrics(t, page)
	for _, q := range slices.Concat(alertQueries(t), dashboardQueries(t)) {
		if chosen(q) {
			q.mustFind(t, exposed)
		}
	}
	manual := checkoutFile(t, "docs/metrics.md")
	for _, match := range regexp.MustCompile(`(?m)^# TYPE (\S+)`).FindAllStringSubmatch(ours.String(), -1) {
		if !strings.Contains(manual, "`"+match[1]+"`") {
			t.Errorf("docs/metrics.md does not list %s", match[1])
		}
	}
}

func TestMetricsPodMonitorFindsTheGuard(t *testing.T) {
	var monitor struct {
		Metadata metav1.ObjectMeta
		Spec     struct {
			Selector            metav1.LabelSelector
			PodMetricsEndpoints []struct{ Port string }
		}
	}
	if err := yaml.Unmarshal([]byte(checkoutFile(t, "config/monitoring/podmonitor.yaml")), &monitor); err != nil {
		t.Fatal(err)
	}
	deployment, err := cluster.Kube.AppsV1().Deployments(monitor.Metadata.Namespace).Get(t.Context(), guard.Component, metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	pod := deployment.Spec.Template
	if selector := monitor.Spec.Selector.MatchLabels; len(selector) == 0 || !labels.SelectorFromSet(selector).Matches(labels.Set(pod.Labels)) {
		t.Errorf("The selector %v does not pick the pods with %v", selector, pod.Labels)
	}
	want := corev1.ContainerPort{Name: monitor.Spec.PodMetricsEndpoints[0].Port, ContainerPort: 9090, Protocol: corev1.ProtocolTCP}
	if ports := pod.Spec.Containers[0].Ports; !slices.Contains(ports, want) {
		t.Errorf("The ports are %v, want %v among them", ports, want)
	}
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := cluster.Command(t.Context(), "promtool", args...)
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, out)
	}
}

func parseMetrics(t *testing.T, page string) (samples model.Vector) {
	t.Helper()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(page))
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		more, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, family)
		if err != nil {
			t.Fatal(err)
		}
		samples = append(samples, more...)
	}
	return samples
}

// guardSeries gives the guard's own series, named without their prefix and OpenTelemetry's labels.
func guardSeries(t *testing.T, g *rig.Guard) map[string]float64 {
	t.Helper()
	return seriesOf(t, g.Metrics())
}

func seriesOf(t *testing.T, page string) map[string]float64 {
	t.Helper()
	values := map[string]float64{}
	for _, sample := range parseMetrics(t, page) {
		for label := range sample.Metric {
			if strings.HasPrefix(string(label), "otel_") {
				delete(sample.Metric, label)
			}
		}
		if name, ok := strings.CutPrefix(strings.ReplaceAll(sample.Metric.String(), " ", ""), metricPrefix); ok {
			values[name] = float64(sample.Value)
		}
	}
	return values
}

func waitMetrics(t *testing.T, s *rig.SerialScenario, g *rig.Guard, want map[string]float64) {
	t.Helper()
	var diff string
	defer func() {
		if diff != "" {
			t.Logf("The metrics (-want +got):\n%s", diff)
		}
	}()
	s.Eventually("the metrics have their values", func() bool {
		got := guardSeries(t, g)
		for name := range got {
			if _, ok := want[name]; !ok {
				delete(got, name)
			}
		}
		diff = cmp.Diff(want, got)
		return diff == ""
	})
}

type ruleFile struct {
	Groups []ruleGroup `json:"groups"`
}

type ruleGroup struct {
	Name  string  `json:"name"`
	Rules []query `json:"rules"`
}

// query is a rule, or a target of a dashboard's panel.
type query struct {
	Record       string `json:"record"`
	Expr         string `json:"expr"`
	LegendFormat string `json:"legendFormat,omitempty"`
}

// alertRules cuts the rule file out of the PrometheusRule, as docs/roll-out.md says to.
func alertRules(t *testing.T) string {
	t.Helper()
	_, spec, _ := strings.Cut(checkoutFile(t, "config/monitoring/alerts.yaml"), "\nspec:\n")
	return spec
}

func alertQueries(t *testing.T) []query {
	t.Helper()
	var file ruleFile
	if err := yaml.Unmarshal([]byte(alertRules(t)), &file); err != nil || len(file.Groups) != 1 {
		t.Fatalf("The alerts have %d groups, %v; want one", len(file.Groups), err)
	}
	return file.Groups[0].Rules
}

func dashboardQueries(t *testing.T) (queries []query) {
	t.Helper()
	var dashboard struct {
		Panels     []struct{ Targets []query }
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	if err := json.Unmarshal([]byte(checkoutFile(t, "config/monitoring/grafana/dashboard.json")), &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatalf("The dashboard has %d panels, %v", len(dashboard.Panels), err)
	}
	for _, panel := range dashboard.Panels {
		queries = append(queries, panel.Targets...)
	}
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, query{Expr: labelValuesCall.ReplaceAllString(variable.Query, "sum by ($2) ($1)")})
		}
	}
	return queries
}

var (
	labelValuesCall = regexp.MustCompile(`label_values\((\w+), (\w+)\)`)
	metricSelector  = regexp.MustCompile(`(kn_revision_guard_\w+)(?:\{(.*?)\})?`)
	labelMatcher    = regexp.MustCompile(`(\w+)(=|!=|=~|!~)"(.*?)"`)
	groupingLabels  = regexp.MustCompile(`by \((.*?)\)|\{\{(\w+)\}\}`)
)

// mustFind fails the test unless each of the query's selectors has a series with the labels that it uses.
func (q query) mustFind(t *testing.T, exposed model.Vector) {
	t.Helper()
	grouping := map[string]string{}
	for _, match := range groupingLabels.FindAllStringSubmatch(q.Expr+q.LegendFormat, -1) {
		for label := range strings.SplitSeq(match[1]+match[2], ", ") {
			grouping[label] = ""
		}
	}
	selectors := metricSelector.FindAllStringSubmatch(q.Expr, -1)
	if len(selectors) == 0 {
		t.Errorf("%q reads no metric of the guard", q.Expr)
	}
	for _, selector := range selectors {
		// An empty value stands for any.
		want := map[string]string{model.MetricNameLabel: selector[1]}
		maps.Copy(want, grouping)
		for _, matcher := range labelMatcher.FindAllStringSubmatch(selector[2], -1) {
			if want[matcher[1]] = matcher[3]; strings.HasSuffix(matcher[2], "~") {
				want[matcher[1]] = ""
			}
		}
		if !slices.ContainsFunc(exposed, func(sample *model.Sample) bool { return hasLabels(sample.Metric, want) }) {
			t.Errorf("The guard exposes no series with %q, which %q needs", want, q.Expr)
		}
	}
}

func hasLabels(series model.Metric, want map[string]string) bool {
	for label, value := range want {
		if got, ok := series[model.LabelName(label)]; !ok || value != "" && value != string(got) {
			return false
		}
	}
	return true
}
