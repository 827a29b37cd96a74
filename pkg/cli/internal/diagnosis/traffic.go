package diagnosis

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

// Traffic is where one Route sends its requests.
type Traffic struct {
	Route string `json:"route"`
	// Frozen is true while Knative applies no change to the Route, as when it names a failed revision.
	Frozen  bool     `json:"frozen"`
	Targets []Target `json:"targets"`
	// Command moves the traffic to revisions that work. It is empty if there is no need, or no such revision.
	Command string `json:"command,omitempty"`
	// Unpin sends the traffic to the latest revision. It is set if the traffic is pinned, or Command pins it.
	Unpin string `json:"unpin,omitempty"`
	// Advice is for people: what to do where there is no Command, or after it.
	Advice string `json:"-"`
}

// Target is one revision's share of a Route.
type Target struct {
	Revision string `json:"revision"`
	Percent  int64  `json:"percent"`
	Tag      string `json:"tag,omitempty"`
	// ReadyPods is nil for a revision that is gone, or that belongs to another Configuration.
	ReadyPods *int32 `json:"readyPods,omitempty"`
	// Down is true for a revision with no Ready pod, unless it has only scaled to zero.
	Down bool `json:"down"`
}

// Failing reports whether requests go to a revision that is down.
func (t Traffic) Failing() bool {
	return slices.ContainsFunc(t.Targets, func(target Target) bool { return target.Down && target.Percent > 0 })
}

// TrafficOf tells of each Route that refers to one of a Configuration's revisions.
func TrafficOf(family []Revision) []Traffic {
	all := []Traffic{}
	for i := range family {
		for _, route := range family[i].Routes {
			if !slices.ContainsFunc(all, func(t Traffic) bool { return t.Route == route.Name }) {
				all = append(all, routing{route, family}.traffic())
			}
		}
	}
	slices.SortFunc(all, func(a, b Traffic) int { return cmp.Compare(a.Route, b.Route) })
	return all
}

// routing is a Route beside the revisions of one Configuration.
type routing struct {
	route  *servingv1.Route
	family []Revision
}

func (r routing) traffic() Traffic {
	t := Traffic{Route: r.route.Name, Targets: []Target{}, Frozen: r.route.Status.GetCondition(servingv1.RouteConditionAllTrafficAssigned).IsFalse()}
	for _, live := range r.route.Status.Traffic {
		target := Target{Revision: live.RevisionName, Percent: ptr.Deref(live.Percent, 0), Tag: live.Tag, Down: r.down(live.RevisionName)}
		if rev := r.find(live.RevisionName); rev != nil {
			target.ReadyPods = ptr.To(rev.ReadyPods())
		}
		t.Targets = append(t.Targets, target)
	}
	switch fallback, newest := r.fallback(), r.newest().Revision.Name; {
	case t.Failing() && fallback == nil:
		t.Advice = "No other revision works, so the traffic stays until the cause is fixed"
	case t.Failing() && OfKServe(r.route):
		if t.Command, t.Unpin = r.moveWithKServe(); t.Command == "" {
			t.Advice = "KServe cannot route to " + fallback.Revision.Name + ", which works. To go back, apply the InferenceService as it was then"
		}
	case t.Failing():
		t.Command, t.Unpin = r.moveTo(fallback.Revision.Name)
	case PinnedAway(r.route.Spec.Traffic, newest):
		if t.Unpin = r.unpin(r.route.Spec.Traffic); t.Unpin != "" {
			t.Advice = NoTraffic(newest, t.Unpin, !r.unfit(newest))
		}
	}
	if t.Command != "" && t.Unpin != "" {
		t.Advice = "That pins the traffic, so a later deploy does not get it. Once the newest revision works, run: " + t.Unpin
	}
	return t
}

func (r routing) find(name string) *Revision {
	if i := slices.IndexFunc(r.family, func(rev Revision) bool { return rev.Revision.Name == name }); i >= 0 {
		return &r.family[i]
	}
	return nil
}

func (r routing) ofService() bool {
	owner := metav1.GetControllerOf(r.route)
	return owner != nil && owner.Kind == "Service"
}

func (r routing) configuration() string {
	return r.family[0].Revision.Labels[serving.ConfigurationLabelKey]
}

func (r routing) down(name string) bool {
	rev := r.find(name)
	if rev == nil {
		// A Service routes only to its own revisions, so this one is gone.
		return r.ofService()
	}
	idle := rev.State == guard.StateHealthy && !rev.Snapshot.NotReady && rev.Snapshot.Replicas == 0
	return rev.ReadyPods() == 0 && !idle
}

// unfit is true of a revision that cannot serve, or would freeze a Route that named it.
func (r routing) unfit(name string) bool {
	rev := r.find(name)
	return r.down(name) || rev != nil && !rev.Revision.Status.GetCondition(servingv1.RevisionConditionReady).IsTrue()
}

// fallback is the best revision to take the traffic, or nil: one with no failure before one with some,
// one that runs before one at zero, and then the newest.
func (r routing) fallback() *Revision {
	fit := slices.DeleteFunc(slices.Clone(r.family), func(rev Revision) bool { return r.unfit(rev.Revision.Name) })
	if len(fit) == 0 {
		return nil
	}
	rank := func(rev Revision) int32 {
		if rev.State != guard.StateHealthy {
			return 0
		}
		return 1 + min(rev.ReadyPods(), 1)
	}
	return ptr.To(slices.MaxFunc(fit, func(a, b Revision) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(hold.Generation(a.Revision), hold.Generation(b.Revision)))
	}))
}
