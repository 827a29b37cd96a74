package cli

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

type statusReport struct {
	Controller cluster.Liveness `json:"controller"`
	// Webhook is empty while no running controller has checked it.
	Webhook guard.WebhookState `json:"webhook,omitempty"`
	Items   []revisionStatus   `json:"items"`

	plugin    string
	namespace string
	// names are all the revisions that were checked.
	names []*servingv1.Revision
	// unjudged is true if any verdict is the plugin's own.
	unjudged bool
	now      time.Time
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
	// Avoiding names the nodes that its new pods are steered from.
	Avoiding []string `json:"avoiding,omitempty"`
	// RolledBackTo is the revision that the guard gave this one's traffic.
	RolledBackTo string               `json:"rolledBackTo,omitempty"`
	Would        []diagnosis.Withheld `json:"would,omitempty"`

	recorded bool
	// bypassed is true while the traffic keeps to an older revision.
	bypassed bool
}

type statusOptions struct {
	*env
	output            *output
	everywhere, watch bool
}

func newStatusCommand(e *env) *cobra.Command {
	o := &statusOptions{env: e}
	cmd := &cobra.Command{
		Use:   "status",
		Short: "List the revisions that are failing, capped or stopped",
		Example: e.examples(
			"In the current namespace", "status",
			"In all namespaces, for a script", "status -A -o json",
			"Follow an incident until Ctrl-C", "status --watch"),
	}
	o.output = e.addOutputFlags(cmd)
	addAllNamespacesFlag(cmd, &o.everywhere)
	cmd.Flags().BoolVarP(&o.watch, "watch", "w", false, "Keep running, and print each change")
	return e.bind(cmd, o)
}

func (*statusOptions) Validate([]string) error { return nil }

func (o *statusOptions) Run(ctx context.Context, _ []string) error {
	selection, err := o.selectAll(ctx, o.everywhere)
	if err != nil {
		return err
	}
	if o.watch {
		return o.watchStatus(ctx, selection)
	}
	r, err := o.status(ctx, selection)
	if err != nil {
		return err
	}
	return o.output.print(r)
}

func (o *statusOptions) status(ctx context.Context, names cluster.Selection) (statusReport, error) {
	g := o.client.Guard(ctx, names.Namespace)
	r := statusReport{Controller: g.Controller, Items: []revisionStatus{}, plugin: o.name, namespace: names.Namespace, names: names.Revisions}
	if g.Controller == cluster.Running {
		r.Webhook = o.checkWebhook(ctx)
	}
	o.noteMode(g, names.Namespace)
	overview, err := o.client.Overview(ctx, g, names)
	if err != nil {
		return r, err
	}

	troubled := slices.DeleteFunc(overview.Revisions, func(rev diagnosis.Revision) bool {
		return rev.Deleted || rev.Replaced || rev.State == guard.StateHealthy
	})
	var causes []guard.Tally
	for i := range troubled {
		causes = append(causes, troubled[i].Causes...)
	}
	quarantines := o.quarantinesBehind(ctx, causes)
	for i := range troubled {
		nodes := diagnosis.BlamedNodes(troubled[i].Causes)
		own := slices.DeleteFunc(slices.Clone(quarantines), func(q *diagnosis.Quarantine) bool { return !slices.Contains(nodes, q.Node) })
		r.Items = append(r.Items, statusOf(&troubled[i], own))
	}
	r.now, r.unjudged = o.client.Now(), overview.Unjudged
	return r, nil
}

// checkWebhook warns if the API server does not reach it.
func (o *statusOptions) checkWebhook(ctx context.Context) guard.WebhookState {
	client := o.client
	state := client.Webhook(ctx)
	if state == guard.WebhookUnreachable {
		client.Note("the API server does not reach the guard's webhook, so no pod is steered or paced. For the fix, whoever runs the cluster can run: "+
			"kubectl -n %s logs -l app.kubernetes.io/name=%s --tail=-1 | grep webhook", client.GuardNamespace(ctx), guard.Component)
	}
	return state
}

// noteMode warns of a guard that stops nothing.
func (o *statusOptions) noteMode(g cluster.Guard, where string) {
	modeIn := func(name string) config.Mode {
		settings := g.Settings
		if namespace := g.Namespaces.Of(name); namespace != nil {
			settings, _ = settings.InNamespace(namespace.Annotations)
		}
		settings, _ = settings.For(name, nil)
		return settings.Mode
	}
	var enforcing int
	for name := range g.Namespaces {
		if modeIn(name) == config.Enforce {
			enforcing++
		}
	}
	switch mode, client := modeIn(where), o.client; {
	case mode == config.Enforce:
	case mode == config.DryRun && g.Settings.Restrained():
		client.Note("the guard is in dry-run in every namespace, and stops no storm, until the mistake in %s is mended", guard.ConfigName)
	case mode == config.DryRun && g.Namespaces == nil:
		client.Note("the cluster's mode is dry-run, so the guard stops no storm unless a Namespace says enforce")
	case where == metav1.NamespaceAll && enforcing > 0:
		client.Note("the cluster's mode is dry-run, so the guard stops storms in only %s", view.Count(enforcing, "namespace"))
	default:
		client.Note("the guard's mode %s is %s, so it stops no storm", cluster.In(where), mode)
	}
}

func statusOf(r *diagnosis.Revision, quarantines []*diagnosis.Quarantine) revisionStatus {
	s := revisionStatus{
		Name: r.Revision.Name, Namespace: r.Revision.Namespace, Service: r.Revision.Labels[serving.ServiceLabelKey],
		State: r.State, Cause: r.Cause, Blame: failure.Blame(r.Blame), Failures: r.Failures, FailuresPerMinute: r.FailuresPerMinute,
		ReadyPods: r.ReadyPods(), Avoiding: r.Avoiding, Would: r.Would(quarantines),
		RolledBackTo: r.RolledBackTo(), bypassed: r.Snapshot.Traffic.Bypassed,
	}
	if r.Deployment != nil {
		s.Replicas = &r.Snapshot.Replicas
	}
	if r.Hold != nil {
		s.Retries, s.RetryAt, s.recorded = r.Hold.Retries, view.ToSecond(r.Hold.RetryAt), true
	}
	return s
}
