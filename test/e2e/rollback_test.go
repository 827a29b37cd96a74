//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"knative.dev/pkg/apis"
	"knative.dev/serving/pkg/apis/autoscaling"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

var crashLoop = rig.CrashLoop(rig.Exit{Code: 1})

// release is a service whose second revision has taken the traffic from its first.
type release struct {
	t            *testing.T
	s            *rig.Scenario
	service      *rig.Service
	older, newer *rig.Revision
}

func newRelease(t *testing.T, s *rig.Scenario, name string, options ...rig.Option) release {
	r := release{t: t, s: s, service: s.Service(name)}
	options = append([]rig.Option{rig.Setting("rollback-window", "10m"), rig.Setting("max-restarts", "2")}, options...)
	r.older = established(r.service, 1, options...)
	// Serving calls it unreachable when its pod fails, and only a long window keeps it from going to zero then.
	r.newer = established(r.service, 1, rig.Annotation(autoscaling.WindowAnnotationKey, "1h"))
	r.service.WaitTraffic(r.newer, 100)
	r.newer.WaitActive()
	return r
}

// twinReleases makes the same release under the guard and on stock Knative.
func twinReleases(t *testing.T, s *rig.Scenario, options ...rig.Option) (guarded, stock release) {
	stock = newRelease(t, s, "twin", append(slices.Clone(options), rig.Setting("mode", "disabled"))...)
	return newRelease(t, s, "app", options...), stock
}

// spoil gives a revision's pods a fault, those that run and those to come.
func spoil(rev *rig.Revision, fault rig.Fault) {
	rev.WaitActive()
	rev.Play(fault)
	rev.Strike(fault)
}

func (r release) waitRolledBack() {
	r.t.Helper()
	r.s.Eventually("the rollback is done", func() bool {
		record := r.newer.Record()
		return record.RollingBack() && record.Rollback.State == guard.RollbackDone && record.Rollback.To == r.older.Name
	})
	// A stale write of Serving's can call it Ready, and move the traffic back for a moment.
	r.newer.WaitSettled()
	r.service.WaitTraffic(r.newer, 0)
	r.mustServe()
}

// mustServe sends a request where the Ingress does. A pod that is leaving may still lose one, and one
// that went to a stopped revision is never answered.
func (r release) mustServe() {
	r.t.Helper()
	r.s.Eventually("the older revision answers for the service", func() bool {
		pod, err := r.service.Request(rig.Patience / 4)
		return err == nil && strings.HasPrefix(pod, r.older.Name)
	})
}

func (r release) trafficStays(on *rig.Revision) {
	r.t.Helper()
	r.s.Stays(reactionTime, on.Name+" keeps all the traffic", func() bool { return maps.Equal(r.service.LiveTraffic(), map[string]int{on.Name: 100}) })
}

func (r release) mustNotRollBack(rev *rig.Revision) {
	r.t.Helper()
	r.s.Stays(reactionTime, rev.Name+" is not rolled back", func() bool { return !rev.Record().RollingBack() })
	if r.service.LiveTraffic()[rev.Name] == 0 || slices.ContainsFunc(rev.Events(), func(e corev1.Event) bool { return e.Reason == "RolledBack" }) {
		r.t.Errorf("The traffic is %v", r.service.LiveTraffic())
	}
}

func latest(percent int64) servingv1.TrafficTarget {
	return servingv1.TrafficTarget{LatestRevision: ptr.To(true), Percent: &percent}
}

func named(rev *rig.Revision, percent int64, tag string) servingv1.TrafficTarget {
	return servingv1.TrafficTarget{RevisionName: rev.Name, LatestRevision: ptr.To(false), Percent: &percent, Tag: tag}
}

func (r release) route(targets ...servingv1.TrafficTarget) {
	r.service.Update(func(service *servingv1.Service) { service.Spec.Traffic = targets })
	r.s.Eventually("the Route has taken that in", func() bool { return r.service.Get().IsReady() })
}

func TestCoreRollbackOfALoop(t *testing.T) {
	t.Parallel()
	for cause, tc := range map[string]struct {
		fault  rig.Fault
		before func(release)
	}{
		"CrashLoop": {crashLoop, func(r release) { r.older.WaitReplicas(0) }},
		"OOMKilled": {rig.CrashLoop(rig.OOMKill), func(r release) {
			r.service.Update(func(service *servingv1.Service) {
				metav1.SetMetaDataAnnotation(&service.ObjectMeta, serving.RolloutDurationKey, "600s")
			})
			r.s.Eventually("the Route has taken that in", func() bool { return r.service.Get().IsReady() })
		}},
		"EphemeralStorageExceeded": {rig.EvictOverLimit(), func(release) {}},
	} {
		t.Run(cause, func(t *testing.T) {
			s := cluster.Parallel(t)
			r := newRelease(t, s, "app", rig.Limit(corev1.ResourceEphemeralStorage, "2Mi"))
			tc.before(r)
			generation := r.service.Get().Generation
			spoil(r.newer, tc.fault)
			r.waitRolledBack()
			waitFailing(s, r.newer, cause, "Rolled back to "+r.older.Name, "deploy a fix")
			s.Eventually("the Service is told", func() bool {
				ready := r.service.Get().Status.GetCondition(apis.ConditionReady)
				return ready.Reason == "RevisionFailed" && strings.Contains(ready.Message, "Rolled back to "+r.older.Name) &&
					strings.Contains(s.Kubectl("get", "events", "--field-selector", "involvedObject.kind=Service,reason=RolledBack"), r.older.Name)
			})

			plugin(t, s, "status").prints("none: rolled back to "+r.older.Name, r.older.Name+" serves in place of "+r.newer.Name).omits("warning")
			plugin(t, s, "status", "-o", "json").prints(`"rolledBackTo": "` + r.older.Name)
			plugin(t, s, "why", "app").prints("Next: Rolled back to "+r.older.Name, "Traffic: 100% to "+r.older.Name)

			r.service.Update()
			r.trafficStays(r.older)
			if service := r.service.Get(); service.Generation != generation || r.newer.Replicas() != 0 {
				t.Errorf("The Service is at generation %d, not %d, and the failed revision has %d replicas", service.Generation, generation, r.newer.Replicas())
			}
		})
	}
}

func TestCoreRollbackEndsWithTheNextGoodDeploy(t *testing.T) {
	s := cluster.Parallel(t)
	r := newRelease(t, s, "app")
	spoil(r.newer, crashLoop)
	r.waitRolledBack()

	r.service.Revision(3).Play(rig.CrashLoop(rig.OOMKill))
	waitStopped(r.service.Deploy(), "OOMKilled")
	r.trafficStays(r.older)

	// No Route refers to it now, and yet Serving would advance to it.
	s.Eventually("the failed release is in reserve", func() bool { return r.newer.Get().GetRoutingState() == servingv1.RoutingStateReserve })
	r.newer.Play(rig.NeverReady())
	plugin(t, s, "release", r.newer.Name).prints("is released")
	r.trafficStays(r.older)
	r.service.WaitTraffic(r.service.Deploy(), 100)
}

// The rig has no kn, so this makes the change that kn's flags stand for.
func TestWhyTellsHowToMoveTrafficThatIsNotRolledBack(t *testing.T) {
	s := cluster.Parallel(t)
	r := newRelease(t, s, "app", noRetry)
	r.route(latest(100), named(r.newer, 0, "new"))
	plugin(t, s, "why", "app").prints("Traffic: 100% to app-00002 (1 Ready pod)").omits("Move it")
	spoil(r.newer, crashLoop)
	waitRestarts(s, r.newer, 1)
	plugin(t, s, "why", "app").prints("100% to app-00002 (no Ready pod)", "kn service update app -n "+s.Namespace+" --untag new --traffic app-00001=100 ")
	r.service.Update(rig.Traffic(rig.Share{Revision: r.older, Percent: 100}))
	r.service.WaitTraffic(r.older, 100)
	r.mustServe()
}

// A failed mark would freeze the Route, and only a revision that a rollback left must keep one.
func TestStopOfAnOlderRevisionBesideTheLatestLeavesTheRouteFree(t *testing.T) {
	s := cluster.Parallel(t)
	r := newRelease(t, s, "app", noRetry)
	r.older.WaitAtZero()
	r.route(latest(50), named(r.older, 50, ""))
	outage(r.older)
	r.older.WaitState(guard.StateStopped)
	r.older.WaitEvent("Stopped")
	r.older.WaitReplicas(0)
	r.route(latest(100), named(r.older, 0, "old"))
	r.service.WaitTraffic(r.newer, 100)
}

func TestCoreRolledBackRevisionTakesTrafficOnlyOnceReady(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(release){
		"release": func(r release) { r.newer.Release() },
		"force":   func(r release) { plugin(r.t, r.s, "release", r.newer.Name, "--force").prints("is released") },
	} {
		t.Run(name, func(t *testing.T) {
			s := cluster.Parallel(t)
			r := newRelease(t, s, "app")
			spoil(r.newer, crashLoop)
			r.waitRolledBack()

			r.newer.Play(rig.NeverReady())
			end(r)
			r.newer.WaitReplicas(1)
			r.trafficStays(r.older)
			r.newer.Heal()
			r.service.WaitTraffic(r.newer, 100)
			r.newer.MustServe()
		})
	}
}

func TestRollbackHappensOnce(t *testing.T) {
	s := cluster.Parallel(t)
	r := newRelease(t, s, "app")
	r.older, r.newer = r.newer, established(r.service, 1)
	r.service.WaitTraffic(r.newer, 100)
	spoil(r.newer, crashLoop)
	r.waitRolledBack()

	spoil(r.older, crashLoop)
	waitRestarts(s, r.older, 3)
	r.mustNotRollBack(r.older)
	r.trafficStays(r.older)
}

func TestRollbackLeavesPinnedTrafficAlone(t *testing.T) {
	s := cluster.Parallel(t)
	r := newRelease(t, s, "app")
	pinned := r.older
	r.older, r.newer = r.newer, established(r.service, 1)
	r.route(latest(70), named(pinned, 30, "stable"), named(r.older, 0, "previous"))
	spoil(r.newer, crashLoop)
	r.waitRolledBack()
	if got := r.service.LiveTraffic(); !maps.Equal(got, map[string]int{r.older.Name: 70, pinned.Name: 30}) {
		t.Errorf("The traffic is %v", got)
	}
}

// The names sort the other way round from the generations.
func TestRollbackWithNoServiceAndChosenNames(t *testing.T) {
	s := cluster.Parallel(t)
	app := s.Service("app")
	deploy := func(name string) *rig.Revision {
		s.Apply(fmt.Sprintf(`{"apiVersion": "serving.knative.dev/v1", "kind": "Configuration", "metadata": {"name": "app"}, "spec": {"template": {
  "metadata": {"name": %q, "annotations": {"revisionguard.dev/rollback-window": "10m", "revisionguard.dev/max-restarts": "2", "autoscaling.knative.dev/min-scale": "1"}},
  "spec": {"containers": [{"image": "dev.local/app"}]}}}}
---
{"apiVersion": "serving.knative.dev/v1", "kind": "Route", "metadata": {"name": "app"}, "spec": {"traffic": [{"configurationName": "app", "percent": 100}]}}`, name))
		rev := app.Revision(0)
		rev.Name = name
		app.WaitTraffic(rev, 100)
		return rev
	}
	oldest := deploy("app-zebra")
	r := release{t: t, s: s, service: app, older: deploy("app-mouse"), newer: deploy("app-ant")}
	r.older.WaitAtZero()
	spoil(r.newer, crashLoop)
	r.waitRolledBack()

	// There is no second rollback, so the owner must act on what why prints.
	spoil(r.older, crashLoop)
	waitRestarts(s, r.older, 1)
	var why struct{ Traffic []struct{ Command string } }
	plugin(t, s, "why", r.older.Name, "-o", "json").decode(&why)
	s.Kubectl(strings.Fields(strings.ReplaceAll(why.Traffic[0].Command, "'", ""))[1:]...)
	app.WaitTraffic(oldest, 100)
}

func TestNoRollback(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		options []rig.Option
		// play is a crash loop past the limit, if it is nil.
		before, play func(*release)
	}{
		"when it is off":   {options: []rig.Option{rig.Setting("rollback-window", "0")}},
		"when disabled":    {options: []rig.Option{rig.Setting("mode", "disabled")}},
		"after the window": {options: []rig.Option{rig.Setting("rollback-window", "1s")}},
		"in a dry run": {options: []rig.Option{rig.Setting("mode", "dry-run")}, play: func(r *release) {
			spoil(r.newer, crashLoop)
			if event := r.newer.WaitEvent("WouldRollBack"); !strings.Contains(event.Message, r.older.Name) {
				r.t.Errorf("The Event says: %s", event.Message)
			}
		}},
		"for a node's fault": {options: []rig.Option{noRetry}, play: func(r *release) {
			outage(r.newer)
			waitStopped(r.newer, "OutOfCPU")
		}},
		"while a pod is Ready": {play: func(r *release) {
			r.newer = established(r.service, 2)
			r.service.WaitTraffic(r.newer, 100)
			r.newer.WaitActive()
			r.newer.Strike(crashLoop, r.newer.WaitReadyPods(2)[0])
			waitRestarts(r.s, r.newer, 3)
		}},
		"to a revision that fails too": {before: func(r *release) {
			r.older.WaitAtZero()
			r.route(latest(100), named(r.older, 0, "previous"))
			r.older.WaitActive()
			r.older.Strike(rig.Crash(1, rig.Exit{Code: 1}))
			r.older.WaitEvent("PodsFailing")
		}, options: []rig.Option{rig.Setting("stable-after", "10m")}},
		"of a revision with a tag": {before: func(r *release) { r.route(latest(100), named(r.newer, 0, "new")) }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRelease(t, cluster.Parallel(t), "app", tc.options...)
			if tc.before != nil {
				tc.before(&r)
			}
			if tc.play != nil {
				tc.play(&r)
			} else {
				spoil(r.newer, crashLoop)
				waitRestarts(r.s, r.newer, 3)
			}
			r.mustNotRollBack(r.newer)
		})
	}
}

func TestRollbackToARevisionThatIsDeleted(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"before the move", "after it"} {
		t.Run(when, func(t *testing.T) {
			s := cluster.Parallel(t)
			r := newRelease(t, s, "app")
			if when == "before the move" {
				s.Intercept(func(c rig.Call) rig.Verdict {
					if c.Resource == "configurations/status" {
						return rig.Verdict{Status: http.StatusServiceUnavailable}
					}
					return rig.Verdict{}
				})
			}
			spoil(r.newer, crashLoop)
			if r.newer.WaitState(guard.StateStopped); when == "after it" {
				r.waitRolledBack()
			}
			r.newer.Heal()
			s.Kubectl("delete", "revision", r.older.Name)
			s.Intercept(nil)

			r.newer.WaitEvent("RollbackAbandoned")
			r.service.WaitTraffic(r.newer, 100)
			r.newer.WaitReady()
			r.newer.MustServe()
		})
	}
}

// Each service's writes stop arriving at another point, so one kill falls between any two.
func TestRollbackSurvivesKillsAndRestarts(t *testing.T) {
	s := cluster.Serial(t)
	points := []string{"podautoscalers", "deployments/scale", "revisions/status", "podautoscalers/status", "configurations/status", "ingresses"}
	releases, dead := make([]release, len(points)), make([]atomic.Bool, len(points))
	for i := range points {
		service := s.Service(fmt.Sprint("app", i))
		releases[i] = release{t: t, s: s.Scenario, service: service}
		releases[i].older = service.Submit(rig.MinScale(1), rig.Setting("rollback-window", "10m"), rig.Setting("max-restarts", "2"))
	}
	for i, r := range releases {
		r.older.WaitReady()
		releases[i].newer = r.service.Submit()
	}
	killed := make(chan struct{})
	s.Intercept(func(c rig.Call) rig.Verdict {
		i := slices.IndexFunc(releases, func(r release) bool { return strings.HasPrefix(c.Name, r.service.Name) })
		if i < 0 || !c.IsWrite() || c.Resource == "events" {
			return rig.Verdict{}
		}
		// A report can come before the stop.
		if c.Resource == points[i] && (c.Resource != "revisions/status" || strings.Contains(string(c.Body), "Rolling back")) {
			dead[i].Store(true)
		}
		if !dead[i].Load() {
			return rig.Verdict{}
		}
		select {
		case <-killed:
		case <-time.After(rig.Patience):
		}
		return rig.Verdict{Status: http.StatusServiceUnavailable}
	})
	for _, r := range releases {
		r.service.WaitTraffic(r.newer, 100)
	}
	for _, r := range releases {
		spoil(r.newer, crashLoop)
	}
	for i, point := range points {
		s.Eventually("a rollback has come to "+point, dead[i].Load)
	}
	s.Guard(0).Kill()
	close(killed)
	s.Intercept(nil)
	// A move gets 30 s, and the time with no leader must not count.
	time.Sleep(31 * time.Second)
	s.Guard(0).Restart()
	for _, r := range releases {
		r.waitRolledBack()
	}

	s.Restart(rig.Controller)
	established(s.Service("witness"), 1)
	for _, r := range releases {
		r.newer.Play(rig.NeverReady())
	}
	s.SetConfig(map[string]string{"mode": "disabled"})
	for _, r := range releases {
		r.newer.WaitState(rig.NotHeld)
		r.newer.WaitReplicas(1)
	}
	s.Stays(reactionTime, "the traffic stays with the older revisions", func() bool {
		return !slices.ContainsFunc(releases, func(r release) bool {
			ready := r.newer.Condition(apis.ConditionReady)
			return r.service.LiveTraffic()[r.older.Name] != 100 || !ready.IsFalse()
		})
	})
}
