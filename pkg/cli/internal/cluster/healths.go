package cluster

import (
	"context"
	"maps"
	"slices"
	"strings"

	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/internal/health"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

type healths map[types.NamespacedName]*v1alpha1.RevisionHealth

// healths reads what the controller has published of a selection, and reports whether it could.
func (c *Client) healths(ctx context.Context, s Selection) (healths, bool) {
	all, options := healths{}, metav1.ListOptions{}
	if !strings.HasPrefix(s.labels, serving.RevisionUID) {
		// An earlier revision of the same name has left its history under another UID.
		options.LabelSelector = s.labels
	} else if s.labels != serving.RevisionUID {
		options.FieldSelector = named(s.Revisions[0].Name)
	}
	err := each(ctx, c.Dynamic.Resource(v1alpha1.Resource).Namespace(s.Namespace).List, options, func(item *unstructured.Unstructured) {
		if h, err := health.Decode(item); err == nil {
			all[nameOf(h)] = h
		} else {
			c.Note("%v", err)
		}
	})
	switch {
	case len(s.Revisions) == 0 && (apierrs.IsNotFound(err) || apierrs.IsForbidden(err)):
		// With no revision, there is no verdict to miss.
	case apierrs.IsNotFound(err):
		c.Note("this cluster has no resource RevisionHealth, so the guard is older than this plugin or is not installed")
	default:
		c.without(err, "list RevisionHealths "+In(s.Namespace), "the guard's own counts, retry times and history are left out")
	}
	return all, err == nil
}

// deleted makes a subject of each RevisionHealth that belongs to none of these revisions.
func (all healths) deleted(existing []*servingv1.Revision) (subjects []diagnosis.Subject) {
	left := maps.Clone(all)
	for _, rev := range existing {
		delete(left, nameOf(rev))
	}
	for _, h := range left {
		rev := &servingv1.Revision{ObjectMeta: metav1.ObjectMeta{Namespace: h.Namespace, Name: h.Name, Labels: h.Labels}}
		subjects = append(subjects, diagnosis.Subject{Objects: hold.Objects{Revision: rev, Health: h}, Deleted: true})
	}
	slices.SortFunc(subjects, func(a, b diagnosis.Subject) int { return byName(a.Revision, b.Revision) })
	return subjects
}
