package cli

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
)

type statusReport struct {
	Controller cluster.Liveness `json:"controller"`
	// Webhook is empty while no running controller has checked it.
	Webhook guard.WebhookState `json:"webhook,omitempty"`
	Items   []revisionStatus   `json:"items"`

	plugin    string
	namespace string
	checked   int
	now       time.Time
}

type revisionStatus struct {
	Name              string        `json:"name"`
	Namespace         string        `json:"namespace"`
	Service           string        `json:"service,omitempty"`
	State             guard.State   `json:"state"`
	Cause             guard.Cause   `json:"cause,omitempty"`
	Blame             failure.Blame `json:"blame,omitempty"`
	Failures          int64         `json:"failures"`
	FailuresPerMinute float64       `json:"failuresPerMinute"`
	ReadyPods         int32         `json:"readyPods"`
	// Replicas is nil if the Deployment is missing or could not be read.
	Replicas *int32    `json:"replicas,omitempty"`
	Retries  int32     `json:"retries"`
	RetryAt  time.Time `json:"retryAt,omitzero"`
	// RolledBackTo is the revision that the guard gave this one's traffic.
	RolledBackTo string               `json:"rolledBackTo,omitempty"`
	Would        []diagnosis.Withheld `json:"would,omitempty"`

	recorded bool
	// bypassed is true while the traffic keeps to an older revision.
	bypassed bool
}

func (p *plugin) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "List the revisions that are failing, capped or stopped",
		Example: p.examples(
			"In the current namespace", "status",
			"In all namespaces, for a script", "status -A -o json",
			"Follow an incident until Ctrl-C", "status --watch"),
		Args:              noArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	output, everywhere := outputFlag(cmd), allNamespacesFlag(cmd)
	watch := cmd.Flags().BoolP("watch", "w", false, "Keep running, and print each change")
	cmd.RunE = p.run(func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		selection, err := p.selectAll(ctx, *everywhere)
		if err != nil {
			return err
		}
		b := &board{plugin: p, namespace: selection.Namespace}
		b.readGuard(ctx)
		if *watch {
			return b.watch(cmd, selection, *output)
		}
		subjects := p.client.Survey(ctx, selection, (*diagnosis.Pod).Vague)
		troubled := b.troubled(subjects)
		b.readDryRuns(ctx, troubled)
		return output.print(cmd, b.report(troubled, len(subjects)))
	})
	return cmd
}

func allNamespacesFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().BoolP("all-namespaces", "A", false, "Look in all namespaces")
}

// board is what status needs beside the revisions and their objects.
type board struct {
	plugin    *plugin
	namespace string

	controller  cluster.Liveness
	webhook     guard.WebhookState
	settings    config.Settings
	namespaces  cluster.Namespaces
	events      []corev1.Event
	quarantines map[string]*diagnosis.Quarantine
}

func (b *board) readGuard(ctx context.Context) {
	b.controller = b.plugin.checkController(ctx)
	b.webhook = b.checkWebhook(ctx)
	b.settings = b.plugin.clusterSettings(ctx)
	b.namespaces = b.plugin.client.Namespaces(ctx, b.namespace, b.settings)
	b.noteMode()
}

// checkWebhook warns if the API server does not reach it.
func (b *board) checkWebhook(ctx context.Context) guard.WebhookState {
	if b.controller != cluster.Running {
		return ""
	}
	client := b.plugin.client
	state := client.Webhook(ctx)
	if state == guard.WebhookUnreachable {
		client.Note("the API server does not reach the guard's webhook, so no pod is steered or paced. For the fix, run: "+
			"kubectl -n %s logs -l app.kubernetes.io/name=%s --tail=-1 | grep webhook", client.GuardNamespace(ctx), guard.Component)
	}
	return state
}

// noteMode warns of a guard that stops nothing.
func (b *board) noteMode() {
	modeIn := func(name string) config.Mode {
		settings := b.settings
		if namespace := b.namespaces.Of(name); namespace != nil {
			settings, _ = settings.InNamespace(namespace.Annotations)
		}
		settings, _ = settings.For(name, nil)
		return settings.Mode
	}
	var enforcing int
	for name := range b.namespaces {
		if modeIn(name) == config.Enforce {
			enforcing++
		}
	}
	switch mode, client := modeIn(b.namespace), b.plugin.client; {
	case mode == config.Enforce:
	case mode == config.DryRun && b.settings.Restrained():
		client.Note("the guard is in dry-run in every namespace, and stops no storm, until the mistake in %s is mended", guard.ConfigName)
	case mode == config.DryRun && b.namespaces == nil:
		client.Note("the cluster's mode is dry-run, so the guard stops no storm unless a Namespace says enforce")
	case b.namespace == metav1.NamespaceAll && enforcing > 0:
		client.Note("the cluster's mode is dry-run, so the guard stops storms in only %s", count(enforcing, "namespace"))
	default:
		client.Note("the guard's mode %s is %s, so it stops no storm", cluster.In(b.namespace), mode)
	}
}

func (b *board) troubled(subjects []diagnosis.Subject) []diagnosis.Revision {
	all := diagnoseAll(b.namespaces.Fill(subjects), b.settings, b.plugin.client.Now())
	return slices.DeleteFunc(all, func(r diagnosis.Revision) bool { return r.State == policy.StateHealthy })
}

// readDryRuns reads what the controller says that it would have done about these revisions and their nodes.
func (b *board) readDryRuns(ctx context.Context, troubled []diagnosis.Revision) {
	client := b.plugin.client
	var tallies []guard.Tally
	var dry bool
	for i := range troubled {
		tallies, dry = append(tallies, troubled[i].Counted...), dry || troubled[i].MayBeInDryRun()
	}
	if dry {
		b.events = client.GuardEvents(ctx, b.namespace)
	}
	nodes := diagnosis.BlamedNodes(tallies)
	b.quarantines = client.Quarantines(ctx, client.NamedNodes(ctx, nodes[:min(len(nodes), maxRows)]))
}

func (b *board) report(troubled []diagnosis.Revision, checked int) statusReport {
	r := statusReport{
		Controller: b.controller, Webhook: b.webhook, Items: []revisionStatus{},
		plugin: b.plugin.name, namespace: b.namespace, checked: checked, now: b.plugin.client.Now(),
	}
	for i := range troubled {
		rev := &troubled[i]
		var quarantines []*diagnosis.Quarantine
		for _, node := range diagnosis.BlamedNodes(rev.Counted) {
			if q := b.quarantines[node]; q != nil {
				quarantines = append(quarantines, q)
			}
		}
		s := statusOf(rev)
		s.Would = rev.Would(b.events, quarantines)
		r.Items = append(r.Items, s)
	}
	return r
}

func statusOf(r *diagnosis.Revision) revisionStatus {
	s := revisionStatus{
		Name: r.Revision.Name, Namespace: r.Revision.Namespace, Service: r.Revision.Labels[serving.ServiceLabelKey],
		State: r.State, Cause: r.Cause, Failures: diagnosis.Total(r.Counted), FailuresPerMinute: r.FailuresPerMinute, ReadyPods: r.ReadyPods(),
		RolledBackTo: r.RolledBackTo(), bypassed: r.Snapshot.Traffic.Bypassed,
	}
	if r.Cause != "" {
		s.Blame = r.Blame()
	}
	if r.Deployment != nil {
		s.Replicas = &r.Snapshot.Replicas
	}
	if record := r.Snapshot.Record; record != nil {
		s.Retries, s.RetryAt, s.recorded = record.Retries, toSecond(record.RetryAt), true
	}
	return s
}
