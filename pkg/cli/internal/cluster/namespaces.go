package cluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/internal/config"
)

// Namespaces are those that were asked for, by name, for the settings in their annotations. The map
// is nil if they could not be read.
type Namespaces map[string]*corev1.Namespace

// Namespaces reads one or all, and notes the mistakes in their settings.
func (c *Client) Namespaces(ctx context.Context, name string, cluster config.Settings) Namespaces {
	all := Namespaces{}
	keep := func(namespace *corev1.Namespace) {
		all[namespace.Name] = namespace
		_, problems := cluster.InNamespace(namespace.Annotations)
		for _, problem := range problems {
			c.Note("Namespace %s: %s", namespace.Name, problem)
		}
	}
	if name == metav1.NamespaceAll {
		err := each(ctx, c.Kube.CoreV1().Namespaces().List, metav1.ListOptions{}, keep)
		if c.without(err, "list Namespaces", "the settings that they can change are unknown"); err != nil {
			return nil
		}
		return all
	}
	if namespace, err := c.Kube.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{}); err == nil {
		keep(namespace)
	} else if !apierrs.IsNotFound(err) {
		c.without(err, "read Namespace "+name, "the settings that it can change are unknown")
		return nil
	}
	return all
}

// Of returns nil if the Namespace could not be read. One that does not exist has no settings.
func (n Namespaces) Of(name string) *corev1.Namespace {
	if n != nil && n[name] == nil {
		return &corev1.Namespace{}
	}
	return n[name]
}

// Misplaced warns of the settings that are on a Service and not on its template.
func (c *Client) Misplaced(ctx context.Context, namespace, name string) []string {
	if name == "" {
		return nil
	}
	service, err := c.Serving.ServingV1().Services(namespace).Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		return config.Misplaced(service.Annotations, service.Spec.Template.Annotations)
	}
	if !apierrs.IsNotFound(err) {
		c.without(err, "read services "+In(namespace), "a setting in the wrong place goes unnoticed")
	}
	return nil
}
