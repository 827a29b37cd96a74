package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"knative.dev/serving/pkg/apis/autoscaling"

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
	// Webhook is empty while no running controller has checked it.
	Webhook guard.WebhookState
	// Settings are the cluster's. They are marked as assumed unless SettingsRead.
	Settings     config.Settings
	SettingsRead bool
	Namespaces   Namespaces
	// MayForce is true if no controller runs, and the user can release without one.
	MayForce bool
}

// Guard reads it for a namespace, or for all, and warns if no controller runs.
func (c *Client) Guard(ctx context.Context, namespace string) Guard {
	g, evidence := c.readLease(ctx)
	if g.Controller == NotRunning {
		c.Note("no Revision Guard controller is running (%s): no storm will be stopped, and no hold retried or released", evidence)
		g.MayForce = c.MayForce(ctx, namespace)
	}
	g.Settings, g.SettingsRead = c.settings(ctx)
	g.Namespaces = c.namespaces(ctx, namespace)
	for _, name := range slices.Sorted(maps.Keys(g.Namespaces)) {
		_, problems := g.Settings.InNamespace(g.Namespaces[name].Annotations)
		for _, problem := range problems {
			c.Note("Namespace %s: %s", name, problem)
		}
	}
	return g
}

// ModeIn is the mode of a namespace's revisions, unless their own annotations weaken it.
func (g Guard) ModeIn(name string) config.Mode {
	settings := g.Settings
	if namespace := g.Namespaces.Of(name); namespace != nil {
		settings, _ = settings.InNamespace(namespace.Annotations)
	}
	settings, _ = settings.For(name, nil)
	return settings.Mode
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
	g, evidence := c.readLease(ctx)
	return g.Controller, evidence
}

func (c *Client) readLease(ctx context.Context) (g Guard, evidence string) {
	lease, err := c.Kube.CoordinationV1().Leases(c.GuardNamespace(ctx)).Get(ctx, guard.LeaseName, metav1.GetOptions{})
	switch {
	case apierrs.IsNotFound(err):
		return Guard{Controller: NotRunning}, fmt.Sprintf("it has no Lease %s; see --knative-namespace", In(c.KnativeNamespace))
	case err != nil:
		c.without(err, "read the guard's Lease "+In(c.KnativeNamespace), "there is no telling whether its controller runs")
		return Guard{Controller: Unknown}, ""
	case ptr.Deref(lease.Spec.HolderIdentity, "") == "" || lease.Spec.RenewTime == nil:
		return Guard{Controller: NotRunning}, "nobody holds its Lease"
	}
	renewed := lease.Spec.RenewTime.Time
	if life := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second; c.Now().Sub(renewed) > life+leaseSlack {
		return Guard{Controller: NotRunning}, "its Lease was last renewed at " + renewed.UTC().Format(time.RFC3339)
	}
	return Guard{Controller: Running, Webhook: guard.WebhookState(lease.Annotations[guard.WebhookAnnotation])}, ""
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

// settings are only assumed if the ConfigMap cannot be read.
func (c *Client) settings(ctx context.Context) (settings config.Settings, read bool) {
	cm, err := c.Kube.CoreV1().ConfigMaps(c.GuardNamespace(ctx)).Get(ctx, guard.ConfigName, metav1.GetOptions{})
	if err != nil {
		// If it is missing, the guard may be in another namespace, or still have the settings of a deleted one.
		if !apierrs.IsNotFound(err) {
			c.without(err, "read ConfigMap "+guard.ConfigName+" "+In(c.KnativeNamespace), "its mode and limits are unknown")
		}
		return config.Defaults().Unread(config.FromConfigMap), false
	}
	settings, problems := config.ParseLive(cm.Data)
	for _, problem := range problems {
		c.Note("%s: %s", guard.ConfigName, problem)
	}
	return settings, true
}

// MayForce asks for the right that release --force needs and the role edit lacks. It is true if there is no telling.
func (c *Client) MayForce(ctx context.Context, namespace string) bool {
	review, err := c.Kube.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
			Namespace: namespace, Verb: "patch", Group: autoscaling.InternalGroupName, Resource: "podautoscalers",
		}},
	}, metav1.CreateOptions{})
	return err != nil || review.Status.Allowed
}
