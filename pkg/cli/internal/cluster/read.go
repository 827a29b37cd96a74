package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

// configurationsPerList keeps a label selector short enough for a URL.
const configurationsPerList = 50

// Query says which revisions to read.
type Query struct {
	Namespace string
	// Everywhere asks for all namespaces. A user who may not list those gets Namespace.
	Everywhere bool
	// Names are as Find takes them, or isvc/NAME. With none, Labels selects.
	Names  []string
	Labels labels.Selector
	// Deleted also asks for the revisions of which only the history is left.
	Deleted bool
	// IgnoreMissing passes over a name that stands for no revision.
	IgnoreMissing bool
}

// Reading is the answer to a Query.
type Reading struct {
	Guard
	// Namespace is where it looked, or empty for all.
	Namespace string
	// Revisions are in the order of the names, the newest first, or else of namespace and name. Unless
	// named, one that has never failed may be left out.
	Revisions []diagnosis.Revision
	// Existing has the metadata of each selected revision that is not deleted.
	Existing []*servingv1.Revision
	// Unjudged is true if any verdict is the plugin's own, and so changes with the pods.
	Unjudged bool
}

// DeletedError is that of a name whose revisions are all deleted.
type DeletedError struct{ Name, Revision string }

func (e DeletedError) Error() string { return "revision " + e.Revision + " is deleted" }

// Read is how the commands that only report read revisions. It takes the verdicts that the controller
// has published. It reads pods only for revisions that are named, or that no controller judges.
func (c *Client) Read(ctx context.Context, q Query) (r Reading, err error) {
	if len(q.Names) > 0 {
		r, err = c.readNamed(ctx, q)
	} else {
		r, err = c.readAll(ctx, q)
	}
	r.Unjudged = r.Unjudged || r.Controller != Running ||
		slices.ContainsFunc(r.Revisions, func(rev diagnosis.Revision) bool { return !rev.Published && !rev.Deleted })
	return r, err
}

func (c *Client) readNamed(ctx context.Context, q Query) (Reading, error) {
	r := Reading{Namespace: q.Namespace}
	readGuard := sync.OnceFunc(func() { r.Guard = c.Guard(ctx, q.Namespace) })
	targets, err := c.expand(ctx, q)
	if err != nil {
		return r, err
	}
	for _, target := range targets {
		s, deleted, err := c.findOrDeleted(ctx, q, target)
		if err != nil {
			return r, err
		}
		readGuard()
		slices.SortFunc(s.Revisions, func(a, b *servingv1.Revision) int {
			return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), byName(b, a))
		})
		// The traffic may be with a sibling, or could go to one.
		family := c.Diagnose(r.Guard, c.Survey(ctx, s.withFamily()))
		if len(family) > 0 {
			family[0].Named, family[0].Traffic = true, diagnosis.TrafficOf(family)
		}
		for _, rev := range slices.Concat(family[:len(s.Revisions)], c.Diagnose(r.Guard, deleted)) {
			if i := slices.IndexFunc(r.Revisions, func(known diagnosis.Revision) bool { return known.Revision.Name == rev.Revision.Name }); i < 0 {
				r.Revisions = append(r.Revisions, rev)
			} else if rev.Named {
				r.Revisions[i] = rev
			}
		}
	}
	for i := range r.Revisions {
		if !r.Revisions[i].Deleted {
			r.Existing = append(r.Existing, r.Revisions[i].Revision)
		}
	}
	return r, nil
}

// findOrDeleted is Find, with what is left of the deleted revisions that the name stands for.
func (c *Client) findOrDeleted(ctx context.Context, q Query, target string) (Selection, []diagnosis.Subject, error) {
	s, err := c.Find(ctx, q.Namespace, target)
	switch missing := errors.As(err, new(NoRevisionError)); {
	case missing && q.IgnoreMissing:
		return s, nil, nil
	case !missing && (err != nil || !q.Deleted):
		return s, nil, err
	}
	kinds, name, _ := parseTarget(target)
	published, _ := c.healths(ctx, Selection{Namespace: q.Namespace})
	deleted := slices.DeleteFunc(published.deleted(s.Revisions), func(d diagnosis.Subject) bool {
		asRevision := slices.Contains(kinds, kindRevision) && s.Service == "" && d.Revision.Name == name
		asService := slices.Contains(kinds, kindService) && (s.Service != "" || len(s.Revisions) == 0) && d.Revision.Labels[serving.ServiceLabelKey] == name
		return !asRevision && !asService
	})
	switch {
	case len(deleted) == 0:
		return s, nil, err
	case !q.Deleted:
		return s, nil, DeletedError{target, deleted[len(deleted)-1].Revision.Name}
	}
	return s, deleted, nil
}

func (c *Client) readAll(ctx context.Context, q Query) (Reading, error) {
	s, err := c.namesIn(ctx, q)
	if err != nil {
		return Reading{}, err
	}
	r := Reading{Guard: c.Guard(ctx, s.Namespace), Namespace: s.Namespace}
	published, read := c.healths(ctx, s)
	var subjects []diagnosis.Subject
	if q.Deleted {
		subjects = published.deleted(s.Revisions)
	}
	unwanted := func(rev *servingv1.Revision) bool {
		return q.Labels != nil && !q.Labels.Matches(labels.Set(rev.Labels))
	}
	r.Existing, r.Unjudged = slices.DeleteFunc(s.Revisions, unwanted), !read
	if read && r.Controller == Running {
		subjects = append(subjects, c.published(ctx, r.Guard, r.Existing, published)...)
	} else if all, err := c.All(ctx, s.Namespace); err == nil {
		subjects = append(subjects, c.Survey(ctx, all)...)
	} else {
		return Reading{}, err
	}
	subjects = slices.DeleteFunc(subjects, func(s diagnosis.Subject) bool { return unwanted(s.Revision) })
	slices.SortFunc(subjects, func(a, b diagnosis.Subject) int { return byName(a.Revision, b.Revision) })
	r.Revisions = c.Diagnose(r.Guard, subjects)
	return r, nil
}

func (c *Client) namesIn(ctx context.Context, q Query) (Selection, error) {
	if !q.Everywhere {
		return c.Names(ctx, q.Namespace)
	}
	s, err := c.Names(ctx, metav1.NamespaceAll)
	if apierrs.IsForbidden(err) {
		if s, err = c.Names(ctx, q.Namespace); err == nil {
			c.Note("you may not list revisions across namespaces, so all but namespace %s are left out", q.Namespace)
		}
	}
	return s, err
}

// published reads no more of a revision than its verdict needs: the Deployment of one in trouble, and the
// whole family of one that is disabled or rolled back.
func (c *Client) published(ctx context.Context, g Guard, revisions []*servingv1.Revision, healths healths) (subjects []diagnosis.Subject) {
	inFull, families := map[types.UID]batch{}, map[batch][]string{}
	for _, rev := range revisions {
		o := hold.Objects{Revision: rev, Health: healths[nameOf(rev)], Namespace: g.Namespaces.Of(rev.Namespace)}
		settings, _ := o.Settings(g.Settings)
		if disabled := settings.Mode == config.Disabled; disabled || o.Health != nil && o.Health.Status.Hold.RollingBack() {
			key := batch{rev.Namespace, disabled}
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
			relatives, err := c.listRevisions(ctx, s.Namespace, s.labels)
			c.without(err, "list revisions "+In(s.Namespace), "some are left out")
			for _, rev := range relatives {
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

// batch is the revisions of a namespace that are read in one way.
type batch struct {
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
