package revision

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"knative.dev/serving/pkg/apis/autoscaling"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

var simulationStart = time.Date(2026, 3, 2, 14, 0, 0, 0, time.UTC)

var seeds = flag.Uint64("seeds", 25, "how many random histories to play")

const (
	releaseCommand = "kn revision guard release " + revisionName + " -n " + namespace
	// patience is how long a guard that is left in peace has to put things right.
	patience = 10 * time.Second
	// longestBackoff outlasts the guard's wait for a controller that undoes its hold.
	longestBackoff = 70 * time.Second
)

// Each history is a random order of failures, heals, lost writes, stale reads, releases, changes of
// mode and restarts. The simulation itself checks at each write that no Ready pod is removed.
func TestRandomHistories(t *testing.T) {
	eachSeed(t, func(t *testing.T, random *rand.Rand) {
		s := randomRevision(t, random)
		s.makeTrouble()
		s.mustHaveAWayOut()
		s.makeTrouble()
		s.mustBeReleasedClean()
	})
}

func eachSeed(t *testing.T, play func(*testing.T, *rand.Rand)) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("To replay: go test ./pkg/reconciler/revision -run '%s$' -seeds %d", t.Name(), seed+1)
				}
			})
			play(t, rand.New(rand.NewPCG(seed, 0)))
		})
	}
}

func randomShape(random *rand.Rand) option {
	replicas, deadline, class := 1+random.Int32N(4), pick[int32](random, 25, 600), pick(random, "", autoscaling.KPA, autoscaling.HPA)
	minScale := pick(random, 0, replicas)
	return func(o *hold.Objects) {
		o.Deployment.Spec.Replicas, o.Deployment.Spec.ProgressDeadlineSeconds = &replicas, &deadline
		o.Autoscaler.Annotations[autoscaling.MinScaleAnnotationKey] = fmt.Sprint(minScale)
		o.Autoscaler.Annotations[autoscaling.MaxScaleAnnotationKey] = fmt.Sprint(simulatedMaxScale)
		if class != "" {
			o.Revision.Annotations[autoscaling.ClassAnnotationKey], o.Autoscaler.Annotations[autoscaling.ClassAnnotationKey] = class, class
		}
		if class == autoscaling.HPA {
			o.HPA = &autoscalingv2.HorizontalPodAutoscaler{Spec: autoscalingv2.HorizontalPodAutoscalerSpec{MinReplicas: ptr.To[int32](1), MaxReplicas: simulatedMaxScale}}
		}
	}
}

func randomRevision(t *testing.T, random *rand.Rand) *simulation {
	s := newSimulation(t, random, simulationStart, randomShape(random))
	// With a long delay, no retry can make up for a release that was lost.
	s.config["retry-delay"] = pick(random, "2s", "2s", "1h")
	s.config["max-retry-delay"] = "1h"
	s.config["max-retries"] = pick(random, "auto", "auto", "0", "2")
	s.config["stable-after"] = pick(random, "5s", "30s")
	s.loadConfig()
	if established := s.oneIn(2); established {
		s.run(10*time.Second, func() {})
	}
	return s
}

func (s *simulation) breakNodes() {
	cause := pick(s.random, failure.OutOfCPU, failure.OutOfCPU, failure.NodePressureEvicted,
		failure.EphemeralStorageExceeded, failure.PodFailed, failure.CrashLoop, failure.NeverReady)
	sound := s.random.IntN(len(simulatedNodes))
	if cause == failure.EphemeralStorageExceeded {
		// A pod's own limit is the same on every node.
		sound = 0
	}
	for _, node := range simulatedNodes[sound:] {
		s.nodeFaults[node] = cause
	}
	if evicts := !s.oneIn(3); evicts {
		if s.evictFromBadNodes(); s.twin != nil {
			s.twin.evictFromBadNodes()
		}
	}
	s.note("the nodes fail: %v", s.nodeFaults)
}

func (s *simulation) evictFromBadNodes() {
	for i, pod := range s.alive {
		if pod.Ready && s.nodeFaults[pod.Node] != "" {
			s.endPod(i, failure.NodePressureEvicted)
		}
	}
	s.buryPods()
}

func (s *simulation) heal() {
	s.note("the nodes heal")
	clear(s.nodeFaults)
}

// makeTrouble plays for up to a minute.
func (s *simulation) makeTrouble() {
	s.setMode("enforce")
	s.breakNodes()
	s.spares = pick(s.random, nil, func(int) bool { return s.oneIn(4) })
	s.run(s.upTo(time.Minute), func() {
		s.disturbGuard()
		switch s.random.IntN(200) {
		case 0, 1, 2, 3, 4, 5:
			s.breakNodes()
		case 6, 7, 8:
			s.heal()
		case 9, 10, 11:
			s.demand(1 + s.random.Int32N(simulatedMaxScale))
		case 12:
			s.askOnRevision()
		case 13:
			s.askOnAutoscaler()
		case 14:
			s.weakenMode()
		case 15, 16, 17, 18, 19:
			s.setMode("enforce")
		case 20, 21:
			s.template++
			s.note("the Deployment rolls")
		}
	})
}

// disturbGuard leaves the workload alone.
func (s *simulation) disturbGuard() {
	s.troubled = true
	switch s.random.IntN(100) {
	case 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14:
		i, lag := s.random.IntN(watchCount), pick(s.random, 0, s.upTo(4*time.Second))
		s.watches[i].lag = lag
		s.note("the watch of %s lags by %v", watchNames[i], lag)
	case 15, 16:
		s.webhookBack = s.now.Add(s.upTo(10 * time.Second))
		s.note("Knative's webhook is down for %v", s.webhookBack.Sub(s.now))
	case 17:
		s.readsBack = s.now.Add(s.upTo(3 * time.Second))
		s.note("reads fail for %v", s.readsBack.Sub(s.now))
	case 18:
		s.restartGuard()
	case 19:
		s.failOver()
	case 26:
		s.ownWebhookBack = s.now.Add(s.upTo(10 * time.Second))
		s.note("the guard's webhook is down for %v", s.ownWebhookBack.Sub(s.now))
	case 20:
		s.deniedUntil = s.now.Add(s.upTo(20 * time.Second))
		s.note("a policy denies records for %v", s.deniedUntil.Sub(s.now))
	case 21, 22, 23, 24, 25:
		if earlier := s.earlierStatus; earlier != nil && s.now.Sub(s.earlierStatusOverwritten) < time.Second {
			rewrite(s, s.objects.Revision, func(rev *servingv1.Revision) { rev.Status = *earlier.DeepCopy() })
			s.note("Serving writes a stale status")
		}
	}
}

func (s *simulation) calm() {
	s.note("the guard is left in peace")
	s.troubled, s.webhookBack, s.readsBack, s.deniedUntil = false, time.Time{}, time.Time{}, time.Time{}
	s.catchUp()
}

func (s *simulation) upTo(d time.Duration) time.Duration {
	return simulatedTick * time.Duration(1+s.random.Int64N(int64(d/simulatedTick)))
}

func (s *simulation) setMode(mode string) {
	if s.config["mode"] != mode {
		s.config["mode"] = mode
		s.loadConfig()
	}
}

func (s *simulation) weakenMode() { s.setMode(pick(s.random, "dry-run", "disabled")) }

// A user's request passes through Knative's webhook, so it shows that the webhook is back.
func (s *simulation) askOnRevision() {
	s.note("a release is asked for on the Revision")
	s.webhookBack = time.Time{}
	rewrite(s, s.objects.Revision, func(rev *servingv1.Revision) {
		metav1.SetMetaDataAnnotation(&rev.ObjectMeta, guard.ReleaseAnnotation, guard.ReleaseNow)
	})
}

func (s *simulation) askOnAutoscaler() {
	s.note("a release is asked for on the PodAutoscaler")
	s.webhookBack = time.Time{}
	rewrite(s, s.objects.Autoscaler, func(pa *autoscalingv1alpha1.PodAutoscaler) { pa.Annotations[guard.HoldAnnotation] = "released" })
}

// mustHaveAWayOut lets the nodes' faults last, or not.
func (s *simulation) mustHaveAWayOut() {
	if s.calm(); s.oneIn(2) {
		s.heal()
	}
	lastOpen := s.now
	s.run(2*longestBackoff, func() {
		backedOff := s.now.Sub(s.states.get(id).undos.until) < patience
		switch why := s.deadEnd(); {
		case why == "":
			lastOpen = s.now
		case s.now.Sub(lastOpen) > longestBackoff, s.now.Sub(lastOpen) > patience && !backedOff:
			s.t.Fatalf("There is no way out since %v: %s. %s", lastOpen.Sub(s.began), why, s.summary())
		}
	})
}

// deadEnd says why the revision is kept from its pods with nothing to come, or returns "".
func (s *simulation) deadEnd() string {
	deadline := time.Duration(*s.objects.Deployment.Spec.ProgressDeadlineSeconds) * time.Second
	switch record := s.record(); {
	case record.Held() && record.RetryAt.IsZero() && !strings.Contains(s.message(), releaseCommand):
		return fmt.Sprintf("no retry is planned, and the message is %q", s.message())
	case record.Held() && !record.RetryAt.IsZero() && s.now.After(record.RetryAt):
		return "its retry is overdue"
	case record.Held():
		return ""
	case policy.PhaseOf(record) != policy.Trial && slices.ContainsFunc(s.alive, func(pod *watch.Pod) bool { return pod.Gated() }):
		return "a pod is gated with no hold and no trial"
	case s.objects.Replicas() == 0:
		return "it is at zero with no hold"
	case s.objects.ClassHeld() && (record == nil || s.now.After(record.RetriedAt.Add(deadline))):
		return "its class is held with no hold and no trial"
	default:
		return ""
	}
}

func (s *simulation) message() string {
	return s.objects.Revision.Status.GetCondition(guard.ConditionPodsHealthy).GetMessage()
}

// mustBeReleasedClean heals the nodes first, since a failure that the guard hears of later may
// rightly begin a new hold.
func (s *simulation) mustBeReleasedClean() {
	s.heal()
	s.catchUp()
	asked, underWay := !s.oneIn(3), s.objects.ReleaseAsked()
	if asked {
		pick(s.random, s.askOnRevision, s.askOnAutoscaler)()
	} else {
		s.weakenMode()
	}
	s.run(s.upTo(5*time.Second), s.disturbGuard)
	s.calm()
	if asked && underWay {
		// A request during a release is part of that one. What failed between the two can begin a new hold.
		if !s.runUntil(patience, func() bool { return !s.objects.ReleaseAsked() }) {
			s.t.Fatalf("The release does not end. %s", s.summary())
		}
		s.askOnRevision()
	}
	healthyWithin := time.Minute
	// A dry run goes on reporting a revision that had no hold to release.
	if !asked {
		healthyWithin += config.Defaults().FailureWindow
	}
	s.mustEndClean(healthyWithin)
}

func (s *simulation) mustEndClean(healthyWithin time.Duration) {
	s.t.Helper()
	if !s.runUntil(patience, func() bool { return len(s.traces()) == 0 }) {
		s.t.Fatalf("The hold has left %q. %s", s.traces(), s.summary())
	}
	whole := func() bool {
		c := s.objects.Revision.Status.GetCondition(guard.ConditionPodsHealthy)
		return len(s.traces()) == 0 && s.readyPods().Len() == int(s.wanted) && !s.failed() && (c == nil || c.IsTrue())
	}
	if !s.runUntil(healthyWithin, whole) {
		s.t.Fatalf("The revision wants %d pods and does not recover: %s, %q, %q", s.wanted, s.summary(), s.traces(), s.message())
	}
}

// traces lists what there is of a hold. It reads the objects for itself, and not through hold.
func (s *simulation) traces() (found []string) {
	rev, pa := s.objects.Revision, s.objects.Autoscaler
	for _, trace := range []struct {
		name  string
		found bool
	}{
		{"a record", s.record() != nil},
		{"the hold annotation", pa.Annotations[guard.HoldAnnotation] != ""},
		{"a gated pod", slices.ContainsFunc(s.alive, func(pod *watch.Pod) bool { return pod.Gated() })},
		{"the request for a release", rev.Annotations[guard.ReleaseAnnotation] != ""},
		{"the Revision's class", strings.HasSuffix(rev.Annotations[autoscaling.ClassAnnotationKey], guard.HeldClassSuffix)},
		{"the PodAutoscaler's class", strings.HasSuffix(pa.Class(), guard.HeldClassSuffix)},
		{"an inactive PodAutoscaler", pa.Status.IsInactive()},
		{"a scale of zero", s.objects.Replicas() == 0},
		{"the Held condition", rev.Status.GetCondition(guard.ConditionHeld) != nil},
		{"the failed mark", failure.Known(guard.Cause(rev.Status.GetCondition(servingv1.RevisionConditionContainerHealthy).GetReason()))},
	} {
		if trace.found {
			found = append(found, trace.name)
		}
	}
	return found
}
