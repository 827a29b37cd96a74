package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
)

// namesPerPage is large, since each page costs a round trip and metadata is small.
const namesPerPage = 5000

var errNoKnative = errors.New("this cluster has no Knative Serving (it does not serve " + servingv1.SchemeGroupVersion.String() + "): check --context")

// NoRevisionError is that of a name that stands for none.
type NoRevisionError struct{ error }

// Selection is some revisions, and how to list what belongs to them.
type Selection struct {
	Revisions []*servingv1.Revision
	// Namespace is empty for all.
	Namespace string
	// Service is set if a service was named.
	Service string
	// InferenceService is set if that was named. Service is then that of one component.
	InferenceService string
	component        diagnosis.Component
	// labels selects their pods, Deployments and PodAutoscalers.
	labels string
	// siblings are the other revisions of a named revision's Configuration.
	siblings []*servingv1.Revision
}

// withFamily widens the selection of one revision to all of its Configuration. It leaves others as they are.
func (s Selection) withFamily() Selection {
	if len(s.siblings) == 0 {
		return s
	}
	return Selection{Revisions: slices.Concat(s.Revisions, s.siblings), Namespace: s.Namespace, labels: sameConfiguration(s.Revisions[0])}
}

func sameConfiguration(rev *servingv1.Revision) string {
	return serving.ConfigurationLabelKey + "=" + rev.Labels[serving.ConfigurationLabelKey]
}

// Everything stands for all the revisions of a namespace, or of all, and has read none.
func Everything(namespace string) Selection {
	return Selection{Namespace: namespace, labels: serving.RevisionUID}
}

// All selects the revisions of a namespace, or of all.
func (c *Client) All(ctx context.Context, namespace string) (Selection, error) {
	revisions, err := c.listRevisions(ctx, namespace, "")
	return Selection{Revisions: revisions, Namespace: namespace, labels: serving.RevisionUID}, err
}

// Names selects the revisions of a namespace, or of all, and reads only their metadata.
func (c *Client) Names(ctx context.Context, namespace string) (Selection, error) {
	s := Everything(namespace)
	err := each(ctx, c.Metadata.Resource(revisionResource).Namespace(namespace).List, metav1.ListOptions{Limit: namesPerPage}, func(rev *metav1.PartialObjectMetadata) {
		if rev.ManagedFields = nil; rev.DeletionTimestamp == nil {
			s.Revisions = append(s.Revisions, &servingv1.Revision{ObjectMeta: rev.ObjectMeta})
		}
	})
	return s, revisionsFailed(namespace, err)
}

// Find selects a revision or, if there is none of that name, a service's revisions. As with
// kubectl, the name may begin with its type.
func (c *Client) Find(ctx context.Context, namespace, target string) (Selection, error) {
	kinds, name, err := parseTarget(target)
	if err != nil {
		return Selection{}, err
	}
	missing := NoRevisionError{fmt.Errorf("there is no %s named %q %s", strings.Join(kinds, " or "), name, In(namespace))}
	if len(validation.IsDNS1123Subdomain(name)) > 0 || len(validation.IsValidLabelValue(name)) > 0 {
		return Selection{}, missing
	}

	if slices.Contains(kinds, kindRevision) {
		rev, err := c.Serving.ServingV1().Revisions(namespace).Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			return c.withSiblings(ctx, rev)
		} else if !apierrs.IsNotFound(err) {
			return Selection{}, failed("read revisions "+In(namespace), err)
		}
	}
	// This also tells a missing revision from a missing API.
	labels := serving.ServiceLabelKey + "=" + name
	revisions, err := c.listRevisions(ctx, namespace, labels)
	switch {
	case err != nil:
		return Selection{}, err
	case !slices.Contains(kinds, kindService):
		return Selection{}, missing
	case len(revisions) > 0:
		return Selection{Revisions: revisions, Namespace: namespace, Service: name, labels: labels}, nil
	}
	if _, err := c.Serving.ServingV1().Services(namespace).Get(ctx, name, metav1.GetOptions{}); err == nil {
		return Selection{}, NoRevisionError{fmt.Errorf("service %s has no revision, and so no pods; run: kubectl describe ksvc %[1]s -n %s", name, namespace)}
	}
	return Selection{}, missing
}

func selectOne(rev *servingv1.Revision) Selection {
	return Selection{Revisions: []*servingv1.Revision{rev}, Namespace: rev.Namespace, labels: serving.RevisionUID + "=" + string(rev.UID)}
}

func (c *Client) withSiblings(ctx context.Context, rev *servingv1.Revision) (Selection, error) {
	family, err := c.listRevisions(ctx, rev.Namespace, sameConfiguration(rev))
	s := selectOne(rev)
	s.siblings = others(family, rev)
	return s, err
}

const kindRevision, kindService = "revision", "service"

func parseTarget(target string) (kinds []string, name string, err error) {
	kind, name, typed := strings.Cut(target, "/")
	if !typed {
		return []string{kindRevision, kindService}, target, nil
	}
	switch strings.TrimSuffix(strings.ToLower(kind), "."+serving.GroupName) {
	case "revision", "revisions", "rev":
		return []string{kindRevision}, name, nil
	case "service", "services", "ksvc", "kservice":
		return []string{kindService}, name, nil
	}
	return nil, "", fmt.Errorf("%q is not a name: give NAME, revision/NAME, ksvc/NAME or isvc/NAME, and the namespace with -n", target)
}

// listRevisions returns them by namespace and name.
func (c *Client) listRevisions(ctx context.Context, namespace, labels string) (revisions []*servingv1.Revision, err error) {
	err = each(ctx, c.Serving.ServingV1().Revisions(namespace).List, metav1.ListOptions{LabelSelector: labels}, func(rev *servingv1.Revision) {
		rev.ManagedFields, rev.Spec = nil, servingv1.RevisionSpec{}
		if rev.DeletionTimestamp == nil {
			revisions = append(revisions, rev)
		}
	})
	slices.SortFunc(revisions, byName)
	return revisions, revisionsFailed(namespace, err)
}

func revisionsFailed(namespace string, err error) error {
	switch {
	case apierrs.IsNotFound(err):
		return errNoKnative
	case err != nil:
		return failed("list revisions "+In(namespace), err)
	}
	return nil
}

func byName(a, b *servingv1.Revision) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}
