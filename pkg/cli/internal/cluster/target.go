package cluster

import (
	"context"
	"slices"

	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
)

// FindReleases selects what to follow after a deploy. Only an InferenceService has more than one.
func (c *Client) FindReleases(ctx context.Context, namespace, target string) ([]Selection, error) {
	if name, ok := InferenceServiceName(target); ok {
		return c.findComponents(ctx, namespace, name)
	}
	s, err := c.findRelease(ctx, namespace, target)
	return []Selection{s}, err
}

// findRelease, unlike Find, prefers a service to a revision of the same name, and takes a service that
// has no revision yet.
func (c *Client) findRelease(ctx context.Context, namespace, target string) (Selection, error) {
	kinds, name, err := parseTarget(target)
	if err != nil {
		return Selection{}, err
	}
	if slices.Contains(kinds, kindService) && len(validation.IsDNS1035Label(name)) == 0 {
		_, err := c.Serving.ServingV1().Services(namespace).Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			return Selection{Namespace: namespace, Service: name, labels: serving.ServiceLabelKey + "=" + name}, nil
		} else if !apierrs.IsNotFound(err) {
			return Selection{}, failed("read services "+In(namespace), err)
		}
	}
	return c.Find(ctx, namespace, target)
}

// CheckReleaseRights fails if ReadRelease would leave out something that a verdict rests on.
func (c *Client) CheckReleaseRights(ctx context.Context, namespace string) error {
	one := metav1.ListOptions{Limit: 1}
	var errs [3]error
	together(
		func() { _, errs[0] = c.Kube.CoreV1().Pods(namespace).List(ctx, one) },
		func() { _, errs[1] = c.Kube.AppsV1().Deployments(namespace).List(ctx, one) },
		func() { _, errs[2] = c.Serving.AutoscalingV1alpha1().PodAutoscalers(namespace).List(ctx, one) },
	)
	for i, kind := range []string{"pods", "Deployments", "PodAutoscalers"} {
		if errs[i] != nil {
			return failed("list "+kind+" "+In(namespace), errs[i])
		}
	}
	return nil
}

// Release is one that FindReleases has selected, at one moment.
type Release struct {
	// Subject is nil while there is no revision to judge. Refusal is then Knative's reason, if it has one.
	Subject *diagnosis.Subject
	Refusal string
	// Service is nil unless one was selected.
	Service *servingv1.Service
	// AwaitsKServe is true while the Service is behind its InferenceService. Refusal is then KServe's.
	AwaitsKServe bool
}

// ReadRelease fails with NotFound once the service, or the revision that was named, is deleted.
func (c *Client) ReadRelease(ctx context.Context, s Selection) (Release, error) {
	if s.InferenceService != "" {
		return c.readComponent(ctx, s)
	}
	return c.readKnative(ctx, s)
}

func (c *Client) readKnative(ctx context.Context, s Selection) (r Release, err error) {
	knative, gone := c.Serving.ServingV1(), apierrs.NewNotFound(serviceResource.GroupResource(), s.Service)
	var config *servingv1.Configuration
	labels := s.labels
	if s.Service == "" {
		labels = sameConfiguration(s.Revisions[0])
	} else {
		if r.Service, err = knative.Services(s.Namespace).Get(ctx, s.Service, metav1.GetOptions{}); err != nil {
			return Release{}, failed("read services "+In(s.Namespace), err)
		} else if r.Service.DeletionTimestamp != nil {
			return Release{}, gone
		}
		if config, err = knative.Configurations(s.Namespace).Get(ctx, s.Service, metav1.GetOptions{}); apierrs.IsNotFound(err) {
			config = nil
		} else if err != nil {
			return Release{}, failed("read configurations "+In(s.Namespace), err)
		}
	}
	family, err := c.listRevisions(ctx, s.Namespace, labels)
	if err != nil {
		return Release{}, err
	}

	var rev *servingv1.Revision
	if s.Service != "" {
		rev, r.Refusal = diagnosis.Newest(r.Service, config, family)
	} else if i := slices.IndexFunc(family, func(rev *servingv1.Revision) bool { return rev.UID == s.Revisions[0].UID }); i >= 0 {
		rev = family[i]
	} else {
		return Release{}, gone
	}
	if rev != nil {
		one := selectOne(rev)
		one.siblings = others(family, rev)
		r.Subject = &c.Survey(ctx, one)[0]
	}
	return r, nil
}
