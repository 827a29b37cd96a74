package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/internal/config"
)

// Namespaces are those that were asked for, by name, for the settings in their annotations. The map
// is nil if they could not be read.
type Namespaces map[string]*corev1.Namespace

// namespaces reads one or all.
func (c *Client) namespaces(ctx context.Context, name string) Namespaces {
	all := Namespaces{}
	if name == metav1.NamespaceAll {
		err := each(ctx, c.Kube.CoreV1().Namespaces().List, metav1.ListOptions{}, func(n *corev1.Namespace) { all[n.Name] = n })
		if c.without(err, "list Namespaces", "the settings that they can change are unknown"); err != nil {
			return nil
		}
	} else if namespace, err := c.Kube.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{}); err == nil {
		all[name] = namespace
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

// Overriders reads a Namespace, or all of them, and the Knative Services there, which are the objects
// whose annotations override the ConfigMap. What cannot be read is left out, with a note.
func (c *Client) Overriders(ctx context.Context, name string) (namespaces []*corev1.Namespace, services []*servingv1.Service, err error) {
	all := c.namespaces(ctx, name)
	if name != metav1.NamespaceAll && all != nil && all[name] == nil {
		return nil, nil, fmt.Errorf("there is no namespace %s", name)
	}
	namespaces = slices.SortedFunc(maps.Values(all), func(a, b *corev1.Namespace) int { return cmp.Compare(a.Name, b.Name) })
	err = each(ctx, c.Serving.ServingV1().Services(name).List, metav1.ListOptions{}, func(s *servingv1.Service) { services = append(services, s) })
	c.without(err, "list Knative Services "+In(name), "their settings are left out")
	return namespaces, services, nil
}
