package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/health"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

// configurationsPerList keeps a label selector short enough for a URL.
const configurationsPerList = 50

// Overview is what there is to tell of a namespace, or of all.
type Overview struct {
	// Revisions are in the order of namespace and name. Those that have never failed may be left out.
	Revisions []diagnosis.Revision
	// Unjudged is true if any verdict is the plugin's own, and so changes with the pods.
	Unjudged bool
}

// Names selects the revisions of a namespace, or of all, and reads only their metadata.
func (c *Client) Names(ctx context.Context, namespace string) (Selection, error) {
	s := Selection{Namespace: namespace, labels: serving.RevisionUID}
	err := each(ctx, c.Metadata.Resource(revisionResource).Namespace(namespace).List, metav1.ListOptions{Limit: namesPerPage}, func(rev *metav1.PartialObjectMetadata) {
		if rev.ManagedFields = nil; rev.DeletionTimestamp == nil {
			s.Revisions = append(s.Revisions, &servingv1.Revision{ObjectMeta: rev.ObjectMeta})
		}
	})
	return s, revisionsFailed(namespace, err)
}

// namesPerPage is large, since each page costs a round trip and metadata is small.
const namesPerPage = 5000

// Overview reads the verdicts of what Names has selected, and the histories of deleted revisions. It
// reads pods only for revisions that no controller judges.
func (c *Client) Overview(ctx context.Context, g Guard, names Selection) (Overview, error) {
	healths, read := c.healths(ctx, names)
	var subjects []diagnosis.Subject
	if read && g.Controller == Running {
		subjects = c.published(ctx, g, names, healths)
	} else if all, err := c.All(ctx, names.Namespace); err == nil {
		subjects = c.Survey(ctx, all)
	} else {
		return Overview{}, err
	}
	o := Overview{Revisions: c.Diagnose(g, append(subjects, leftOf(names, healths)...))}
	slices.SortFunc(o.Revisions, func(a, b diagnosis.Revision) int { return byName(a.Revision, b.Revision) })
	o.Unjudged = !read || g.Controller != Running || slices.ContainsFunc(o.Revisions, func(r diagnosis.Revision) bool { return !r.Published && !r.Deleted })
	return o, nil
}

// published reads no more of a revision than its verdict needs: the Deployment of one in trouble, and the
// whole family of one that is disabled or rolled back.
func (c *Client) published(ctx context.Context, g Guard, names Selection, healths healths) (subjects []diagnosis.Subject) {
	inFull, families := map[types.UID]family{}, map[family][]string{}
	for _, rev := range names.Revisions {
		o := hold.Objects{Revision: rev, Health: healths[nameOf(rev)], Namespace: g.Namespaces.Of(rev.Namespace)}
		settings, _ := o.Settings(g.Settings)
		if disabled := settings.Mode == config.Disabled; disabled || o.Health != nil && o.Health.Status.Hold.RollingBack() {
			key := family{rev.Namespace, disabled}
			inFull[rev.UID], families[key] = key, append(families[key], rev.Labels[serving.ConfigurationLabelKey])
		} else if o.Health != nil {
			subjects = append(subjects, diagnosis.Subject{Objects: o, Watched: true})
		}
	}
	inParallel(len(subjects), func(i int) {
		if o := &subjects[i].Objects; cmp.Or(o.Health.Status.State, guard.StateHealthy) != guard.StateHealthy {
			c.addDeployment(ctx, o)
		}
	})
	for key, configurations := range families {
		for some := range slices.Chunk(sets.List(sets.New(configurations...)), configurationsPerList) {
			s := Selection{Namespace: key.namespace, labels: fmt.Sprintf("%s in (%s)", serving.ConfigurationLabelKey, strings.Join(some, ","))}
			revisions, err := c.listRevisions(ctx, s.Namespace, s.labels)
			c.without(err, "list revisions "+In(s.Namespace), "some are left out")
			for _, rev := range revisions {
				if inFull[rev.UID] == key {
					s.Revisions = append(s.Revisions, rev)
				} else {
					s.siblings = append(s.siblings, rev)
				}
			}
			subjects = append(subjects, c.survey(ctx, s, key.disabled)...)
		}
	}
	return subjects
}

type family struct {
	namespace string
	disabled  bool
}

func (c *Client) addDeployment(ctx context.Context, o *hold.Objects) {
	rev := o.Revision
	if d, err := c.Kube.AppsV1().Deployments(rev.Namespace).Get(ctx, hold.DeploymentName(rev.Name), metav1.GetOptions{}); err == nil {
		o.Deployment = d
		*o = o.Owned()
	} else if !apierrs.IsNotFound(err) {
		c.without(err, "read Deployments "+In(rev.Namespace), "the counts of pods are left out")
	}
}

// Deleted returns what is left of the deleted revisions that a name stands for, as in Find.
func (c *Client) Deleted(ctx context.Context, existing Selection, namespace, target string) []diagnosis.Subject {
	kinds, name, _ := parseTarget(target)
	healths, _ := c.healths(ctx, Selection{Namespace: namespace})
	return slices.DeleteFunc(leftOf(existing, healths), func(s diagnosis.Subject) bool {
		asRevision := slices.Contains(kinds, kindRevision) && existing.Service == "" && s.Revision.Name == name
		asService := slices.Contains(kinds, kindService) && (existing.Service != "" || len(existing.Revisions) == 0) && s.Revision.Labels[serving.ServiceLabelKey] == name
		return !asRevision && !asService
	})
}

// leftOf makes a subject of each RevisionHealth that belongs to no revision of a selection.
func leftOf(existing Selection, all healths) (subjects []diagnosis.Subject) {
	left := maps.Clone(all)
	for _, rev := range existing.Revisions {
		delete(left, nameOf(rev))
	}
	for _, h := range left {
		rev := &servingv1.Revision{ObjectMeta: metav1.ObjectMeta{Namespace: h.Namespace, Name: h.Name, Labels: h.Labels}}
		subjects = append(subjects, diagnosis.Subject{Objects: hold.Objects{Revision: rev, Health: h}, Deleted: true})
	}
	slices.SortFunc(subjects, func(a, b diagnosis.Subject) int { return byName(a.Revision, b.Revision) })
	return subjects
}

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

func nameOf(o metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: o.GetNamespace(), Name: o.GetName()}
}
