package diagnosis

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
)

// Share sums the percentages of the targets that name a revision.
func Share(targets []servingv1.TrafficTarget, revision string) (percent int64) {
	for _, target := range targets {
		if target.RevisionName == revision {
			percent += ptr.Deref(target.Percent, 0)
		}
	}
	return percent
}

// latestShare is what a spec gives to whichever revision is the latest.
func latestShare(spec []servingv1.TrafficTarget) int64 { return Share(spec, "") }

// PinnedAway reports whether a spec gives the newest revision no traffic, even once it is Ready.
func PinnedAway(spec []servingv1.TrafficTarget, newest string) bool {
	return len(spec) > 0 && latestShare(spec)+Share(spec, newest) == 0
}

// UnpinCommand sends all of a Service's traffic to its latest revision. It also takes the Service's Route.
func UnpinCommand(service metav1.Object) string {
	if OfKServe(service) {
		return canaryCommand(service, "null")
	}
	return knCommand(service, []servingv1.TrafficTarget{{Percent: ptr.To[int64](100)}}, nil)
}

// unpin leaves the shares of other Configurations, which only a Route with no Service has.
func (r routing) unpin(spec []servingv1.TrafficTarget) string {
	if r.ofService() {
		return UnpinCommand(r.route)
	}
	own := int64(100)
	others := slices.DeleteFunc(slices.Clone(spec), func(t servingv1.TrafficTarget) bool {
		return r.find(t.RevisionName) != nil || t.ConfigurationName == r.configuration()
	})
	for _, target := range others {
		own -= ptr.Deref(target.Percent, 0)
	}
	if own == 0 {
		return ""
	}
	return kubectlCommand(r.route, append(others, servingv1.TrafficTarget{ConfigurationName: r.configuration(), Percent: &own}))
}

func (r routing) newest() (newest *Revision) {
	for i := range r.family {
		newest = newerOf(newest, &r.family[i])
	}
	return newest
}

// NoTraffic words the fact and the command for a newest revision that the traffic is pinned away from.
func NoTraffic(newest, command string, works bool) string {
	when := "Once the newest revision works"
	if works {
		when = "To send it the traffic"
	}
	return fmt.Sprintf("%s is the newest revision, and gets no traffic, since that is pinned to others. %s, run: %s", newest, when, command)
}
