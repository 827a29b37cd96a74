package diagnosis

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
)

// moveTo words the command that gives one revision the share of all that are unfit. Those lose their
// tags too, since a Route that names a failed revision is frozen, even at 0%.
func (r routing) moveTo(fallback string) (command, unpin string) {
	var targets []servingv1.TrafficTarget
	var untag []string
	var moved int64
	for _, target := range r.route.Spec.Traffic {
		if !r.leadsToUnfit(target) {
			targets = append(targets, target)
			continue
		}
		if moved += ptr.Deref(target.Percent, 0); target.Tag != "" {
			untag = append(untag, target.Tag)
		}
	}
	if moved > 0 {
		targets = append(targets, servingv1.TrafficTarget{RevisionName: fallback, Percent: &moved})
	}
	if r.ofService() {
		// A Service's Route has its name.
		return knCommand(r.route, targets, untag), r.unpin(targets)
	}
	return kubectlCommand(r.route, targets), r.unpin(targets)
}

func (r routing) leadsToUnfit(target servingv1.TrafficTarget) bool {
	if target.RevisionName != "" {
		return r.unfit(target.RevisionName)
	}
	// During a gradual rollout, several revisions stand for the latest.
	return target.ConfigurationName == r.configuration() && slices.ContainsFunc(r.route.Status.Traffic, func(live servingv1.TrafficTarget) bool {
		return ptr.Deref(live.LatestRevision, false) && r.unfit(live.RevisionName)
	})
}

// knCommand gives every share, since kn sets the others to zero, and each once, since it refuses a repeat.
// Without --no-wait it exits with 1 if the newest revision has failed, though the traffic has moved.
func knCommand(service metav1.Object, targets []servingv1.TrafficTarget, untag []string) string {
	var names []string
	percents := map[string]int64{}
	for _, target := range targets {
		name, percent := cmp.Or(target.RevisionName, "@latest"), ptr.Deref(target.Percent, 0)
		if percent > 0 && percents[name] == 0 {
			names = append(names, name)
		}
		percents[name] += percent
	}
	command := fmt.Sprintf("kn service update %s -n %s", service.GetName(), service.GetNamespace())
	for _, tag := range untag {
		command += " --untag " + tag
	}
	for _, name := range names {
		command += fmt.Sprintf(" --traffic %s=%d", name, percents[name])
	}
	return command + " --no-wait"
}

// kubectlCommand is for a Route with no Service, which kn cannot change.
func kubectlCommand(route *servingv1.Route, targets []servingv1.TrafficTarget) string {
	// Names and numbers always marshal.
	traffic, _ := json.Marshal(targets)
	return fmt.Sprintf(`kubectl patch route.serving.knative.dev %s -n %s --type merge -p '{"spec":{"traffic":%s}}'`, route.Name, route.Namespace, traffic)
}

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
