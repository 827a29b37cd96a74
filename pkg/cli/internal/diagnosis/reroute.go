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
