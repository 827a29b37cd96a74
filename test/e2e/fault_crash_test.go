//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"knative.dev/serving/pkg/apis/autoscaling"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

// crashKinds are the kinds of revision whose holds take different writes.
var crashKinds = []crashKind{
	{name: "capped", capped: true, options: []rig.Option{
		rig.Class(autoscaling.HPA), rig.MinScale(2), rig.Annotation(autoscaling.InitialScaleAnnotationKey, "2"),
	}},
	{name: "default"},
	{name: "explicit", options: []rig.Option{rig.Class(autoscaling.KPA)}},
}

type crashKind struct {
	name    string
	capped  bool
	options []rig.Option
}

// submit starts a revision that storms. A capped one must serve first, and waits for beginStorm.
func (k crashKind) submit(t *testing.T, s *rig.Scenario, name string, script []rig.Fault, options ...rig.Option) faultSubject {
	t.Helper()
	if k.capped {
		script = faultScriptHealthy
	}
	f := newFaultSubject(t, s, name, script, slices.Concat(k.options, options)...)
	f.capped = k.capped
	return f
}

// crashPoint is the moment before a phase's write to a resource, after so many others to it.
type crashPoint struct {
	resource string
	after    int
}

// crashWalker is a revision for which the guard is dead from one point of each phase.
type crashWalker struct {
	faultSubject
	kind crashKind
	// dieAt has no entry for a phase that is to run to its end.
	dieAt map[string]crashPoint
}

// crashWalk takes many revisions through a take, a release and a retry together. Once a revision
// is at its point, none of its writes arrives any more, so a single kill is at a different point
// for each.
type crashWalk struct {
	t       *testing.T
	s       *rig.SerialScenario
	walkers []crashWalker
	// seen has the points that each kind has passed in each phase.
	seen map[string]map[string][]crashPoint

	mu    sync.Mutex
	phase string
	began time.Time
	dead  map[string]bool
	// killed ends the writes that never arrive.
	killed chan struct{}
}

const crashKeptPods = 2

// crashScript fails so many pods at once, and then one now and then: many such storms are left unguarded.
func crashScript(atOnce int) []rig.Fault {
	return append(slices.Repeat([]rig.Fault{rig.OutOfCPU()}, atOnce), rig.Late(3*time.Second, rig.OutOfCPU()))
}

// trip fails as many pods as it takes to hold a revision that serves.
func (f crashWalker) trip() {
	f.beginStorm(crashScript(f.freeState().Replicas + 1))
}

func TestGuardDiesBetweenAnyTwoWrites(t *testing.T) {
	s := cluster.Serial(t)
	s.SetConfig(map[string]string{"max-failures": "2", "keep-failed-pods": fmt.Sprint(crashKeptPods), "stable-after": "1s"})

	clean := &crashWalk{t: t, s: s}
	clean.run(func(crashKind) []map[string]crashPoint { return []map[string]crashPoint{nil} })
	for _, f := range clean.walkers {
		s.Kubectl("delete", "ksvc", f.service.Name, "--wait=false")
	}

	walk := &crashWalk{t: t, s: s}
	walk.run(func(kind crashKind) (plans []map[string]crashPoint) {
		for phase, points := range clean.seen[kind.name] {
			t.Logf("%s, %s: %v", kind.name, phase, points)
			for i, point := range points {
				if i == len(plans) {
					plans = append(plans, map[string]crashPoint{})
				}
				plans[i][phase] = point
			}
		}
		return plans
	})
}

func (w *crashWalk) run(plansFor func(crashKind) []map[string]crashPoint) {
	w.seen = map[string]map[string][]crashPoint{}
	w.s.SetConfig(map[string]string{"retry-delay": "1h", "max-retry-delay": "1h"})
	for _, kind := range crashKinds {
		w.seen[kind.name] = map[string][]crashPoint{}
		for i, plan := range plansFor(kind) {
			service := w.s.Service(fmt.Sprint(kind.name, "-", i))
			if plan == nil {
				service = w.s.Service(kind.name + "-clean")
			}
			// The interceptor must know a revision before it exists.
			f := faultSubject{Revision: service.Revision(1), t: w.t, s: w.s.Scenario, service: service, capped: kind.capped}
			w.walkers = append(w.walkers, crashWalker{f, kind, plan})
		}
	}

	w.walk("take", faultSubject.heldState, func() {
		for _, f := range w.walkers {
			f.kind.submit(w.t, f.s, f.service.Name, crashScript(2))
		}
		for _, f := range w.walkers {
			if f.capped {
				f.WaitReady()
				f.trip()
			}
		}
	})

	w.calmDown()
	w.walk("release", faultSubject.freeState, func() {
		w.each(func(f crashWalker) { f.Annotate(guard.ReleaseAnnotation, guard.ReleaseNow) })
	})
	w.each(crashWalker.MustServe)

	w.each(crashWalker.trip)
	w.each(crashWalker.waitHeld)
	w.calmDown()
	w.walk("retry", faultSubject.freeState, func() { w.s.SetConfig(map[string]string{"retry-delay": "1s"}) })
	w.each(crashWalker.MustServe)
}

func (w *crashWalk) each(do func(crashWalker)) {
	for _, f := range w.walkers {
		do(f)
	}
}

// calmDown ends the faults and waits out the pruner, so that every hand-back has the same pods to delete.
func (w *crashWalk) calmDown() {
	w.s.Heal()
	w.each(func(f crashWalker) {
		w.s.Eventually(f.Name+" is pruned", func() bool { return len(f.DeadPods()) <= crashKeptPods })
	})
}

// walk plays one phase, kills the guard once every revision is at its point, and checks the outcome.
func (w *crashWalk) walk(phase string, want func(faultSubject) faultState, begin func()) {
	killed := make(chan struct{})
	endWrites := sync.OnceFunc(func() { close(killed) })
	defer endWrites()
	w.mu.Lock()
	w.phase, w.began, w.dead, w.killed = phase, time.Now(), map[string]bool{}, killed
	w.mu.Unlock()
	w.s.Intercept(w.decide)
	begin()

	deaths := 0
	for _, f := range w.walkers {
		point, planned := f.dieAt[phase]
		if !planned {
			continue
		}
		w.s.Eventually(fmt.Sprintf("the %s of %s comes to %v, or ends", phase, f.Name, point), func() bool {
			// Knative can make a repeated write needless, or needed. A first one must come.
			return w.isDead(f) || f.reached(want(f.faultSubject)) == "" && point.after > 0
		})
		if w.isDead(f) {
			deaths++
		} else {
			w.t.Logf("The %s of %s did not need the write %v", phase, f.Name, point)
		}
	}
	if deaths > 0 {
		w.s.Guard(0).Kill()
		endWrites()
		w.s.Intercept(nil)
		w.s.Guard(0).Restart()
		w.t.Logf("The guard died at %d points of a %s, %v after its start", deaths, phase, time.Since(w.began).Round(time.Second))
	}
	for _, f := range w.walkers {
		f.waitFor("through its "+phase, want(f.faultSubject))
		if f.dieAt == nil {
			// A cap's state is complete before its conditions are written.
			w.s.Eventually("the "+phase+" of "+f.Name+" has made two writes", func() bool { return len(f.passed(phase, w.began)) >= 2 })
		}
		w.seen[f.kind.name][phase] = f.passed(phase, w.began)
	}
	w.s.Intercept(nil)
}

func (w *crashWalk) isDead(f crashWalker) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.dead[f.Name]
}

func (w *crashWalk) decide(c rig.Call) rig.Verdict {
	i := slices.IndexFunc(w.walkers, func(f crashWalker) bool { return f.owns(c) })
	if i < 0 || !c.IsWrite() {
		return rig.Verdict{}
	}
	f := w.walkers[i]
	w.mu.Lock()
	if point, planned := f.dieAt[w.phase]; planned && !w.dead[f.Name] && c.Resource == point.resource {
		passed := f.passed(w.phase, w.began)
		w.dead[f.Name] = nextCrashPoint(passed, c) == point && (len(passed) > 0 || beginsPhase(w.phase, c))
	}
	dead, killed := w.dead[f.Name], w.killed
	w.mu.Unlock()
	if !dead {
		return rig.Verdict{}
	}
	<-killed
	return rig.Verdict{Status: http.StatusServiceUnavailable}
}

// passed lists the points of the writes that have landed in a phase, which begins with its record.
func (f crashWalker) passed(phase string, since time.Time) (points []crashPoint) {
	for _, c := range f.writes(since) {
		pruning := phase == "take" && c.Resource == "pods"
		landed := c.Status == http.StatusOK || c.Status == http.StatusCreated
		if landed && !pruning && (len(points) > 0 || beginsPhase(phase, c)) {
			points = append(points, nextCrashPoint(points, c))
		}
	}
	return points
}

// beginsPhase is false for the writes that only tell of the failures before a take.
func beginsPhase(phase string, c rig.Call) bool {
	return storesHold(c) || phase == "release" && c.Resource == v1alpha1.Resource.Resource
}

func nextCrashPoint(passed []crashPoint, c rig.Call) crashPoint {
	next := crashPoint{resource: c.Resource}
	for _, point := range passed {
		if point.resource == c.Resource {
			next.after++
		}
	}
	return next
}

// The guard lives on here, and takes each write that has landed for one that failed.
func TestEveryAnswerToAWriteIsLost(t *testing.T) {
	s := cluster.Parallel(t)
	var subjects []faultSubject
	s.Intercept(func(c rig.Call) rig.Verdict {
		// The pruner and the Events serve every test, and an error would slow them for all.
		if !c.IsWrite() || c.Method == http.MethodDelete || c.Resource == "events" {
			return rig.Verdict{}
		}
		return rig.Verdict{After: func() { panic(http.ErrAbortHandler) }}
	})
	for _, kind := range crashKinds {
		subjects = append(subjects, kind.submit(t, s, kind.name, faultScriptStorm, rig.Setting("max-retries", "1"),
			rig.Setting("retry-delay", "2s"), rig.Setting("max-retry-delay", "1h")))
	}
	for _, f := range subjects {
		if f.capped {
			f.WaitReady()
			f.beginStorm(faultScriptStorm)
		}
	}
	for _, f := range subjects {
		s.Eventually(f.Name+" is retried", func() bool { record := f.Record(); return record != nil && record.Retries > 0 })
		if f.capped {
			// It is retried for ever, so no state lasts.
			s.Eventually(f.Name+" is capped again", func() bool { return f.Record().Held() && len(f.GatedPods()) == 1 })
		} else {
			f.waitHeld()
		}
		f.mustHaveAWayOut()
	}
}
