package cli

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

type targets = []servingv1.TrafficTarget

// asLatest is a share of app's latest ready revision, which is the one named.
func asLatest(revision string, percent int64, tag ...string) servingv1.TrafficTarget {
	return servingv1.TrafficTarget{RevisionName: revision, LatestRevision: ptr.To(true), Percent: &percent, Tag: strings.Join(tag, "")}
}

func byName(revision string, percent int64, tag ...string) servingv1.TrafficTarget {
	return servingv1.TrafficTarget{RevisionName: revision, Percent: &percent, Tag: strings.Join(tag, "")}
}

// routeApp adds the Route of the service app, with a spec that asks for what it does.
func (w *world) routeApp(live targets, edits ...func(*servingv1.Route)) {
	route := &servingv1.Route{ObjectMeta: metav1.ObjectMeta{
		Namespace: ns, Name: "app", OwnerReferences: []metav1.OwnerReference{{Kind: "Service", Name: "app", Controller: ptr.To(true)}},
	}}
	route.Status.Traffic = live
	for _, target := range live {
		if target.LatestRevision != nil {
			target.RevisionName, target.ConfigurationName = "", "app"
		}
		route.Spec.Traffic = append(route.Spec.Traffic, target)
	}
	for _, edit := range edits {
		edit(route)
	}
	w.must(w.serving.Tracker().Add(route))
}

var onRoute = annotated(serving.RoutesAnnotationKey, "app")

// readyWith makes a revision that has been Ready, and has so many pods.
func readyWith(pods int32) func(*hold.Objects) {
	return func(o *hold.Objects) {
		o.Autoscaler.Status.MarkScaleTargetInitialized()
		o.Revision.Status.MarkResourcesAvailableTrue()
		o.Revision.Status.MarkContainerHealthyTrue()
		o.Deployment.Spec.Replicas, o.Deployment.Status.ReadyReplicas = &pods, pods
	}
}

// podless is a revision that Serving still calls Ready.
func podless(o *hold.Objects) {
	readyWith(1)(o)
	o.Deployment.Status.ReadyReplicas = 0
	reported(corev1.ConditionFalse, "CrashLoop", "")(o)
}

func rolledBackToApp1(o *hold.Objects) {
	readyWith(0)(o)
	held(guard.StateStopped)(o)
	record, _ := guard.ParseRecord(o.Autoscaler.Annotations[guard.HoldAnnotation], o.Revision.UID)
	record.RetryAt, record.Rollback = time.Time{}, &guard.Rollback{To: "app-1", At: record.HeldAt, State: guard.RollbackDone}
	text, _ := json.Marshal(record)
	o.Autoscaler.Annotations[guard.HoldAnnotation] = string(text)
}

func TestWhyPrintsTheCommandThatMovesTheTraffic(t *testing.T) {
	const update = "Move it: kn service update app -n demo "
	for name, c := range map[string]struct {
		live targets
		edit func(*servingv1.Route)
		want []string
	}{
		"all of it, to a revision that runs": {live: targets{asLatest("app-4", 100)},
			want: []string{"Traffic: 100% to app-4 (no Ready pod) " + update + "--traffic app-1=100 --no-wait Unpin:"}},
		"a split keeps its other shares": {live: targets{asLatest("app-4", 60), byName("app-1", 10, "stable"), byName("app-2", 30)},
			want: []string{"10% to app-1 as stable (2 Ready pods), 30% to app-2 (scaled to zero)", update + "--traffic app-1=70 --traffic app-2=30 --no-wait Unpin:"}},
		"tags that would freeze the Route go": {live: targets{asLatest("app-4", 100, "new"), byName("app-3", 0, "old"), byName("app-2", 0, "kept")},
			want: []string{update + "--untag new --untag old --traffic app-1=100 --no-wait Unpin:"}},
		"a latest that works stays the latest": {live: targets{asLatest("app-1", 50), byName("app-3", 50)},
			want: []string{update + "--traffic @latest=50 --traffic app-1=50 --no-wait Unpin:"}},
		"a move that a tag has frozen": {live: targets{asLatest("app-4", 100)}, edit: func(r *servingv1.Route) {
			r.Spec.Traffic = targets{byName("app-2", 100), byName("app-3", 0, "old")}
			r.Status.MarkRevisionFailed("app-3")
		}, want: []string{"Knative applies no change", update + "--untag old --traffic app-2=100 --no-wait Unpin:"}},
		"a gradual rollout": {live: targets{asLatest("app-2", 90), asLatest("app-4", 10)}, edit: func(r *servingv1.Route) {
			r.Spec.Traffic = targets{{ConfigurationName: "app", Percent: ptr.To[int64](100)}}
		}, want: []string{update + "--traffic app-1=100 --no-wait Unpin:"}},
		"a revision that is gone": {live: targets{byName("app-9", 100)}, want: []string{"app-9 (deleted) " + update + "--traffic app-1=100"}},
		"a Route with no Service": {live: targets{asLatest("app-4", 80), byName("other-1", 20)}, edit: func(r *servingv1.Route) { r.OwnerReferences = nil },
			want: []string{`20% to other-1 Move it: kubectl patch route.serving.knative.dev app -n demo --type merge -p ` +
				`'{"spec":{"traffic":[{"revisionName":"other-1","percent":20},{"revisionName":"app-1","percent":80}]}}'`}},
		"none for a revision that is only idle": {live: targets{byName("app-2", 100)}, want: []string{"100% to app-2 (scaled to zero)", "!Move it"}},
		"nor for a tag alone":                   {live: targets{byName("app-1", 100), byName("app-4", 0, "new")}, want: []string{"!Move it"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.revision("app-1", readyWith(2))
			w.revision("app-2", readyWith(0))
			w.revision("app-3", held(guard.StateStopped))
			w.revision("app-4", podless, onRoute)
			if c.edit == nil {
				c.edit = func(*servingv1.Route) {}
			}
			w.routeApp(c.live, c.edit)
			w.run("why", "app").ok(c.want...)
			w.run("why", "app-2").ok(append(c.want, "!Revision app-4")...)
		})
	}
}

func TestWhyMovesTheTrafficOnlyToARevisionThatWorks(t *testing.T) {
	w := newWorld(t)
	w.revision("app-11", podless, onRoute)
	w.revision("app-12")
	w.routeApp(targets{asLatest("app-11", 100)})
	w.run("why", "app").ok("No other revision works", "!deploy a fix", "!kn service")
	w.revision("app-10", readyWith(1), reported(corev1.ConditionFalse, "CrashLoop", ""))
	w.run("why", "app").ok("--traffic app-10=100")
	w.revision("app-8", readyWith(0))
	w.revision("app-9", readyWith(0))
	w.run("why", "app", "-o", "json").ok(`"traffic": [ { "route": "app", "frozen": false, "targets": [ { "revision": "app-11", "percent": 100, "readyPods": 0, "down": true } ], ` +
		`"command": "kn service update app -n demo --traffic app-9=100 --no-wait", ` +
		`"unpin": "kn service update app -n demo --traffic @latest=100 --no-wait" } ]`)
	w.forbid("list", "routes")
	w.run("why", "app").ok("you may not list Routes", "!Traffic:")
}

func TestStatusAndWhyTellOfARollback(t *testing.T) {
	const forward = "To go forward, deploy a fix. Releasing it would send the traffic back to it"
	w := newWorld(t)
	w.revision("app-1", readyWith(1), onRoute)
	w.revision("app-2", rolledBackToApp1, onRoute)
	w.routeApp(targets{asLatest("app-1", 100)})
	w.run("status").ok("none: rolled back to app-1", "app-1 serves in place of app-2. "+forward)
	w.run("status", "-o", "json").ok(`"rolledBackTo": "app-1"`)
	w.run("why", "app").ok("Next: Rolled back to app-1", forward, "Traffic: 100% to app-1 (1 Ready pod)", "!Move it")

	w.revision("app-3", readyWith(1), onRoute)
	w.run("status").ok("none: rolled back to app-1", "!serves in place")
	w.run("why", "app-2").ok("Next: Nothing: it was rolled back to app-1")
}

func TestNoAdviceSendsTheTrafficBackToABrokenRelease(t *testing.T) {
	for name, arrange := range map[string]func(*hold.Objects){
		"it was rolled back": rolledBackToApp1,
		"it was released after that, and stopped for good": func(o *hold.Objects) { readyWith(0)(o); stoppedForGood(o) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.revision("app-1", readyWith(1), onRoute)
			w.revision("app-2", arrange, onRoute, annotated(guard.AnnotationPrefix+"keep-failed-pods", "0"))
			w.routeApp(targets{asLatest("app-1", 100)})
			const noRelease, warned = "!guard release", "would send the traffic back"
			for range 2 {
				w.run("why", "app").ok(noRelease, warned, "kubectl describe revision app-2 -n demo", "under another service's name")
				w.run("why", "app", "-o", "json").ok(noRelease)
				w.run("status").ok(noRelease)
				w.run("history", "app").ok(noRelease)
				w.run("wait", "revision/app-2").exits(2, noRelease, warned)
				w.run("release", "app").fails(noRelease, warned)
				// The second round has no controller.
				_ = w.kube.CoordinationV1().Leases(system).Delete(t.Context(), guard.LeaseName, metav1.DeleteOptions{})
			}
		})
	}
}

func TestReleasingANodeUndoesNoRollback(t *testing.T) {
	w := newWorld(t)
	w.stopController()
	w.add(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-7"}})
	w.revision("app-2", rolledBackToApp1)
	w.revision("other-1", held(guard.StateStopped))
	w.run("release", "--node", "node-7", "--force").ok("other-1 was stopped, and is released", "!app-2")
}

func TestForceLiftsTheMarkUnlessThatWouldDrawTheTraffic(t *testing.T) {
	stopped := func(o *hold.Objects) { readyWith(0)(o); held(guard.StateStopped)(o) }
	rolledBack := func(w *world) hold.Objects {
		w.revision("app-1", readyWith(1), onRoute)
		w.routeApp(targets{asLatest("app-1", 100)})
		return w.revision("app-2", rolledBackToApp1, onRoute)
	}
	for name, c := range map[string]struct {
		arrange func(*world) hold.Objects
		stays   bool
	}{
		"it has the traffic": {arrange: func(w *world) hold.Objects {
			w.revision("app-1", readyWith(1), onRoute)
			w.routeApp(targets{asLatest("app-2", 100), byName("app-1", 0, "old")})
			return w.revision("app-2", stopped, onRoute)
		}},
		"the traffic is pinned": {arrange: func(w *world) hold.Objects {
			w.revision("app-1", readyWith(1), onRoute)
			w.routeApp(targets{byName("app-1", 100)})
			return w.revision("app-2", stopped)
		}},
		"a newer revision is the latest": {arrange: func(w *world) hold.Objects {
			w.revision("app-3", stopped, onRoute)
			w.routeApp(targets{asLatest("app-3", 50), byName("app-2", 50)})
			return w.revision("app-2", stopped, onRoute)
		}},
		"a fix has taken over": {arrange: func(w *world) hold.Objects {
			w.revision("app-1", readyWith(1), onRoute)
			w.revision("app-3", readyWith(1), onRoute)
			w.routeApp(targets{asLatest("app-3", 100), byName("app-1", 0, "old")})
			return w.revision("app-2", rolledBackToApp1)
		}},
		"it was rolled back": {rolledBack, true},
		"and the Routes cannot be read": {func(w *world) hold.Objects {
			w.forbid("list", "routes")
			return rolledBack(w)
		}, true},
		"and the next deploy has failed too": {func(w *world) hold.Objects {
			w.revision("app-1", readyWith(1), onRoute)
			w.revision("app-3", held(guard.StateStopped), onRoute)
			w.routeApp(targets{asLatest("app-1", 100)})
			return w.revision("app-2", rolledBackToApp1)
		}, true},
	} {
		for _, command := range [][]string{{"release", "app-2", "--force"}, {"shutdown"}} {
			t.Run(name+"/"+command[0], func(t *testing.T) {
				w := newWorld(t)
				w.stopController()
				o := c.arrange(w)
				w.run(command...).ok("app-2 was stopped, and is released")
				o = w.live(o)
				if failed := o.Revision.Status.GetCondition(servingv1.RevisionConditionReady).IsFalse(); failed != c.stays || o.ClassHeld() || o.Replicas() != 1 {
					t.Errorf("It is marked failed: %t, held: %t, and at %d replicas", failed, o.ClassHeld(), o.Replicas())
				}
			})
		}
	}
}

func TestWhyAndWaitSayThatTheNewestRevisionGetsNoTraffic(t *testing.T) {
	const unpin = ", run: kn service update app -n demo --traffic @latest=100 --no-wait"
	w := newWorld(t)
	w.deployed(readyAtZero)
	w.revision("app-0", readyWith(1), onRoute, func(o *hold.Objects) { o.Revision.Labels[serving.ConfigurationGenerationLabelKey] = "-1" })
	w.routeApp(targets{byName("app-0", 100)})
	w.run("why", "app").ok("Unpin: app-1 is the newest revision, and gets no traffic", "To send it the traffic"+unpin)

	services := w.serving.ServingV1().Services(ns)
	route := func(spec, live targets) {
		service, err := services.Get(t.Context(), "app", metav1.GetOptions{})
		w.must(err)
		service.Spec.Traffic, service.Status.Traffic = spec, live
		_, err = services.Update(t.Context(), service, metav1.UpdateOptions{})
		w.must(err)
	}
	route(targets{byName("app-0", 100)}, targets{byName("app-0", 100)})
	w.run("wait", "app", "--allow-untested", "-o", "json").ok(`"trafficPercent": 0`, "warning: app-1 is the newest revision, and gets no traffic", unpin)
	route(targets{byName("app-0", 90), asLatest("", 10)}, targets{byName("app-0", 90), asLatest("app-1", 10)})
	w.run("wait", "app", "--allow-untested", "-o", "json").ok(`"trafficPercent": 10`, "!gets no traffic")

	w.revision("app-2", held(guard.StateStopped))
	w.run("why", "app").ok("Once the newest revision works" + unpin)
}

func TestForceIsAdvisedOnlyToThoseWhoMayUseIt(t *testing.T) {
	w := newWorld(t)
	w.stopController()
	w.deployed(stoppedForGood, annotated(guard.AnnotationPrefix+"keep-failed-pods", "0"))
	w.run("why", "app").ok("release app-1 -n demo --force", "!until the next stop")
	w.run("wait", "app").exits(2, "release app-1 -n demo --force")
	w.answerReviews(false)
	const ask = "ask whoever runs the cluster"
	w.run("why", "app").ok(ask, "!guard release")
	w.run("wait", "app").exits(2, ask, "!guard release")
	w.run("release", "app-1").fails(ask, "!--force")
}
