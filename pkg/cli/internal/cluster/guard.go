package cluster

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/internal/config"
)

// leaseSlack allows for a standby's taking over, and for clocks.
const leaseSlack = 5 * time.Second

// Liveness says whether a controller is running.
type Liveness string

// The answers.
const (
	Running    Liveness = "running"
	NotRunning Liveness = "not-running"
	Unknown    Liveness = "unknown"
)

// Guard is what bears on every revision's verdict.
type Guard struct {
	Controller Liveness
	// Settings are the cluster's. They are marked as assumed unless SettingsRead.
	Settings     config.Settings
	SettingsRead bool
	Namespaces   Namespaces
	// MayForce is true if no controller runs, and the user can release without one.
	MayForce bool
}

// Guard reads it for a namespace, or for all, and warns if no controller runs.
func (c *Client) Guard(ctx context.Context, namespace string) (g Guard) {
	var evidence string
	if g.Controller, evidence = c.Controller(ctx); g.Controller == NotRunning {
		c.Note("no Revision Guard controller is running (%s): no storm will be stopped, and no hold retried or released", evidence)
		g.MayForce = c.MayForce(ctx, namespace)
	}
	if g.Settings, g.SettingsRead = c.Settings(ctx); !g.SettingsRead {
		g.Settings = g.Settings.Unread(config.FromConfigMap)
	}
	g.Namespaces = c.Namespaces(ctx, namespace, g.Settings)
	return g
}

// Diagnose gives each subject its verdict. Where there is no telling whether a controller runs, one
// that is published stands.
func (c *Client) Diagnose(g Guard, subjects []diagnosis.Subject) []diagnosis.Revision {
	revisions := make([]diagnosis.Revision, len(subjects))
	for i, s := range subjects {
		s.Namespace = g.Namespaces.Of(s.Revision.Namespace)
		s.Watched = s.Watched && (g.Controller == Running || g.Controller == Unknown && s.Health != nil)
		revisions[i] = diagnosis.Diagnose(s, g.Settings, c.Now())
		if settings := &revisions[i].Snapshot.Settings; !g.SettingsRead {
			// The ConfigMap's mode may be weaker than an annotation's.
			*settings = settings.Unread(config.FromConfigMap)
		}
	}
	return revisions
}

// GuardNamespace returns the namespace of the guard's Deployment, ConfigMap and Lease. With Search it
// asks the guard's ClusterRoleBinding, if the user may read that.
func (c *Client) GuardNamespace(ctx context.Context) string {
	c.searched.Do(func() {
		if c.Search {
			c.KnativeNamespace = cmp.Or(c.BoundNamespace(ctx), c.KnativeNamespace)
		}
	})
	return c.KnativeNamespace
}

// BoundNamespace is where the guard's ClusterRoleBinding says that it runs, or "" if that cannot be read.
func (c *Client) BoundNamespace(ctx context.Context) string {
	binding, err := c.Kube.RbacV1().ClusterRoleBindings().Get(ctx, guard.Component, metav1.GetOptions{})
	if err != nil || len(binding.Subjects) == 0 {
		return ""
	}
	return binding.Subjects[0].Namespace
}

// Controller reads the guard's Lease. For NotRunning it also gives the evidence.
func (c *Client) Controller(ctx context.Context) (Liveness, string) {
	lease, err := c.Kube.CoordinationV1().Leases(c.GuardNamespace(ctx)).Get(ctx, guard.LeaseName, metav1.GetOptions{})
	switch {
	case apierrs.IsNotFound(err):
		return NotRunning, fmt.Sprintf("it has no Lease %s; see --knative-namespace", In(c.KnativeNamespace))
	case err != nil:
		c.without(err, "read the guard's Lease "+In(c.KnativeNamespace), "there is no telling whether its controller runs")
		return Unknown, ""
	case ptr.Deref(lease.Spec.HolderIdentity, "") == "" || lease.Spec.RenewTime == nil:
		return NotRunning, "nobody holds its Lease"
	}
	renewed := lease.Spec.RenewTime.Time
	if life := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second; c.Now().Sub(renewed) > life+leaseSlack {
		return NotRunning, "its Lease was last renewed at " + renewed.UTC().Format(time.RFC3339)
	}
	return Running, ""
}

// Webhook reads what the leader has noted on its Lease. It is empty if that is not known.
func (c *Client) Webhook(ctx context.Context) guard.WebhookState {
	lease, err := c.Kube.CoordinationV1().Leases(c.GuardNamespace(ctx)).Get(ctx, guard.LeaseName, metav1.GetOptions{})
	if err != nil {
		// Controller tells of a Lease that cannot be read.
		return ""
	}
	return guard.WebhookState(lease.Annotations[guard.WebhookAnnotation])
}

// ConfigMap reads the guard's ConfigMap.
func (c *Client) ConfigMap(ctx context.Context) (*corev1.ConfigMap, error) {
	cm, err := c.Kube.CoreV1().ConfigMaps(c.GuardNamespace(ctx)).Get(ctx, guard.ConfigName, metav1.GetOptions{})
	switch {
	case apierrs.IsNotFound(err):
		return nil, fmt.Errorf("there is no ConfigMap %s %s: install the guard, or see --knative-namespace", guard.ConfigName, In(c.KnativeNamespace))
	case err != nil:
		return nil, failed("read ConfigMap "+guard.ConfigName+" "+In(c.KnativeNamespace), err)
	}
	return cm, nil
}

// Settings returns the cluster's settings. If they cannot be read it returns the defaults, and false.
func (c *Client) Settings(ctx context.Context) (config.Settings, bool) {
	cm, err := c.Kube.CoreV1().ConfigMaps(c.GuardNamespace(ctx)).Get(ctx, guard.ConfigName, metav1.GetOptions{})
	switch {
	case apierrs.IsNotFound(err):
		// The guard may be in another namespace, or still have the settings of a deleted ConfigMap.
		return config.Defaults(), false
	case err != nil:
		c.without(err, "read ConfigMap "+guard.ConfigName+" "+In(c.KnativeNamespace), "its mode and limits are unknown")
		return config.Defaults(), false
	}
	settings, problems := config.ParseLive(cm.Data)
	for _, problem := range problems {
		c.Note("%s: %s", guard.ConfigName, problem)
	}
	return settings, true
}
