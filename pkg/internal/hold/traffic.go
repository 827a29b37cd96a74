package hold

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/utils/ptr"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/internal/policy"
)

// RouteNames returns the Routes that refer to a revision, as Serving has noted them on it.
func RouteNames(rev *servingv1.Revision) []string {
	return strings.FieldsFunc(rev.Annotations[serving.RoutesAnnotationKey], func(r rune) bool { return r == ',' })
}

func (o Objects) configuration() string {
	return o.Revision.Labels[serving.ConfigurationLabelKey]
}

// follows reports whether a target goes to the latest ready revision of this one's Configuration.
func (o Objects) follows(target servingv1.TrafficTarget) bool {
	return target.RevisionName == "" && target.ConfigurationName == o.configuration()
}

func (o Objects) names(target servingv1.TrafficTarget) bool {
	return target.RevisionName == o.Revision.Name
}

// sharedBy reports whether a Route splits its traffic between the revision and another target. That may
// be the revision again, by name beside latest: KServe's rollback waits for that split to show in the status.
func (o Objects) sharedBy(route *servingv1.Route) bool {
	isLatest := slices.ContainsFunc(latestTargets(route), o.names)
	own := func(target servingv1.TrafficTarget) bool { return o.names(target) || isLatest && o.follows(target) }
	other := func(target servingv1.TrafficTarget) bool { return !own(target) }
	pinned := func(target servingv1.TrafficTarget) bool { return o.names(target) && ptr.Deref(target.Percent, 0) > 0 }
	has := func(is func(servingv1.TrafficTarget) bool) bool { return slices.ContainsFunc(route.Spec.Traffic, is) }
	return has(own) && has(other) || has(pinned) && has(o.follows)
}

// latestTargets are the revisions that a Route takes for a latest ready one. A gradual rollout has several.
func latestTargets(route *servingv1.Route) []servingv1.TrafficTarget {
	return slices.DeleteFunc(slices.Clone(route.Status.Traffic), func(target servingv1.TrafficTarget) bool {
		return target.LatestRevision == nil || !*target.LatestRevision
	})
}

func (o Objects) followers() []*servingv1.Route {
	return slices.DeleteFunc(slices.Clone(o.Routes), func(route *servingv1.Route) bool {
		return len(route.Status.Traffic) == 0 || !slices.ContainsFunc(route.Spec.Traffic, o.follows)
	})
}

func (o Objects) traffic() (t policy.Traffic) {
	followers, newer := o.followers(), o.Newer()
	// Serving never goes back from a newer revision that has taken over.
	overtaken := slices.ContainsFunc(newer, ready)
	for _, route := range followers {
		latest := latestTargets(route)
		toSibling := func(target servingv1.TrafficTarget) bool { return o.hasSibling(target.RevisionName) }
		toNewer := func(target servingv1.TrafficTarget) bool { return hasRevision(newer, target.RevisionName) }
		overtaken = overtaken || slices.ContainsFunc(latest, toNewer)
		here := slices.ContainsFunc(latest, o.names)
		t.Latest = t.Latest || here
		t.Lost = t.Lost || len(latest) > 0 && !here && !slices.ContainsFunc(latest, toSibling)
		t.Frozen = t.Frozen || route.Status.GetCondition(servingv1.RouteConditionAllTrafficAssigned).IsFalse()
	}
	t.Bypassed = !t.Latest && !overtaken && (len(followers) > 0 || o.mayHaveUnseenFollower()) &&
		(o.Autoscaler == nil || o.Autoscaler.Status.IsScaleTargetInitialized())
	return t
}

// mayHaveUnseenFollower reports whether an older revision has a Route that is not among Routes, and
// that could advance to this one. Either it could not be read, or it no longer refers to this
// revision: of those that it does not serve, a Route refers only to the newest.
func (o Objects) mayHaveUnseenFollower() bool {
	own := RouteNames(o.Revision)
	dropped := len(own) == 0 && len(o.Newer()) > 0
	unseen := func(name string) bool {
		return dropped || slices.Contains(own, name) && !slices.ContainsFunc(o.Routes, func(route *servingv1.Route) bool { return route.Name == name })
	}
	return slices.ContainsFunc(o.Siblings, func(other *servingv1.Revision) bool {
		return !o.olderThan(other) && slices.ContainsFunc(RouteNames(other), unseen)
	})
}

// Fallback returns the newest older revision that is Ready, since Serving would advance to that from
// any other. It returns nil if a Route would be frozen, as it is by naming a revision that is not
// Ready. find gives a revision of this namespace, or nil.
func (o Objects) Fallback(find func(name string) *servingv1.Revision) (fallback *servingv1.Revision) {
	for _, route := range o.Routes {
		for _, target := range route.Spec.Traffic {
			if target.RevisionName != "" && (o.names(target) || !ready(find(target.RevisionName))) {
				return nil
			}
		}
	}
	for _, other := range o.Siblings {
		if ready(other) && !o.olderThan(other) && (fallback == nil || ByGeneration(other, fallback) > 0) {
			fallback = other
		}
	}
	return fallback
}

func (o Objects) hasSibling(name string) bool {
	return hasRevision(o.Siblings, name)
}

func hasRevision(revisions []*servingv1.Revision, name string) bool {
	return slices.ContainsFunc(revisions, func(rev *servingv1.Revision) bool { return rev.Name == name })
}

// Newer returns the siblings that were made after the revision.
func (o Objects) Newer() []*servingv1.Revision {
	return slices.DeleteFunc(slices.Clone(o.Siblings), func(other *servingv1.Revision) bool { return !o.olderThan(other) })
}

func (o Objects) olderThan(other *servingv1.Revision) bool {
	return ByGeneration(other, o.Revision) > 0
}

// ByGeneration orders the revisions of a Configuration, as their names need not.
func ByGeneration(a, b *servingv1.Revision) int {
	return cmp.Compare(Generation(a), Generation(b))
}

// Generation is that of the Configuration when it made the revision.
func Generation(rev *servingv1.Revision) int32 {
	return number(rev.Labels[serving.ConfigurationGenerationLabelKey])
}

func ready(rev *servingv1.Revision) bool {
	return rev != nil && rev.Status.GetCondition(servingv1.RevisionConditionReady).IsTrue()
}
