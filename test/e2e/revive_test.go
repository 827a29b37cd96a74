//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"knative.dev/pkg/apis"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

const gpu = "nvidia.com/gpu"

var (
	// Knative gives up half a minute after the deadline.
	shortDeadline = rig.Annotation(serving.ProgressDeadlineAnnotationKey, "5s")
	registryDown  = rig.Waiting("ErrImagePull", `failed to resolve reference "dev.local/app": unexpected status from HEAD request: 503 Service Unavailable`)
)

// waitGivenUp returns once Knative has scaled the revision to zero.
func waitGivenUp(s *rig.Scenario, rev *rig.Revision) {
	s.Eventually("Knative has given up on "+rev.Name, func() bool {
		replicas := rev.History().Replicas
		return len(replicas) > 1 && slices.Contains(replicas[1:], 0)
	})
}

// mustHaveLostItsCause shows what stock Knative makes of a revision that it has given up on.
func mustHaveLostItsCause(s *rig.Scenario, twin *rig.Revision) {
	waitGivenUp(s, twin)
	s.Eventually(twin.Name+" says only that its initial scale was never achieved", func() bool {
		return strings.Contains(twin.Condition(apis.ConditionReady).Message, "Initial scale was never achieved")
	})
}

func TestCoreAFirstDeployIsRevived(t *testing.T) {
	t.Parallel()
	for cause, tc := range map[string]struct {
		fault   rig.Fault
		options []rig.Option
		mend    func(*rig.Scenario)
	}{
		"ImagePullFailed": {registryDown, nil, (*rig.Scenario).Heal},
		"Unschedulable":   {rig.Healthy(), []rig.Option{rig.Limit(gpu, "1")}, func(s *rig.Scenario) { s.AddNode().SetAllocatable(gpu, "4") }},
	} {
		t.Run(cause, func(t *testing.T) {
			s := cluster.Parallel(t)
			s.Play(tc.fault)
			options := append([]rig.Option{shortDeadline, rig.MinScale(2)}, tc.options...)
			rev := s.Service("app").Submit(options...)
			twin := s.Service("twin").Submit(append(slices.Clone(options), rig.Setting("mode", "disabled"))...)
			waitGivenUp(s, twin)
			s.Eventually("it is on trial", func() bool { r := rev.Record(); return r != nil && r.Retries > 0 && rev.Replicas() == 1 })
			waitFailing(s, rev, cause, "1 pod ", "Knative gave up at")
			rev.WaitCondition(apis.ConditionReady, corev1.ConditionFalse, cause)
			made := rev.PodsMade()
			if cause == "ImagePullFailed" {
				// A new pod pulls at once, while the kubelet's back-off reaches five minutes.
				rev.WaitPodsMade(made + 2)
			}
			s.Stays(reactionTime, "it asks for one pod", func() bool { return rev.Replicas() == 1 })

			tc.mend(s)
			rev.WaitReadyPods(2)
			rev.WaitReady()
			rev.MustServe()
			if twin.Replicas() > 0 || twin.Get().IsReady() {
				t.Errorf("Stock Knative has tried again: %+v", twin.History())
			}
		})
	}
}

func TestAFailedUpdateIsTriedOnlyOnRequest(t *testing.T) {
	s := cluster.Parallel(t)
	service := s.Service("app")
	first := established(service, 1)
	service.Revision(2).Play(registryDown)
	s.Service("twin").Play(registryDown)
	twin := s.Service("twin").Submit(shortDeadline, rig.Setting("mode", "disabled"))
	second := service.Deploy(shortDeadline, rig.MinScale(3))
	if message := waitStopped(second, "ImagePullFailed"); !containsAll(message, "registry", "No retry is planned") {
		t.Errorf("The message is: %s", message)
	}
	mustHaveLostItsCause(s, twin)
	second.Play(rig.Healthy(), rig.NeverReady())
	second.StaysAtZero(reactionTime)

	plugin(t, s, "release", second.Name).prints("released")
	second.WaitReadyPods(1)
	second.WaitReplicas(3)
	s.Stays(reactionTime, "one pod of three takes no traffic", func() bool { return !s.KnativeAtLeast("1.21") || service.LiveTraffic()[first.Name] == 100 })
	second.Heal()
	service.WaitTraffic(second, 100)
}

func TestAWeakerModeTriesNoFailedUpdate(t *testing.T) {
	s := cluster.Parallel(t)
	service := s.Service("app")
	first := established(service, 1)
	service.Revision(2).Play(registryDown)
	second := service.Deploy(shortDeadline, rig.MinScale(2))
	stock := s.Service("twin")
	established(stock, 1, rig.Setting("mode", "disabled"))
	stock.Revision(2).Play(registryDown)
	twin := stock.Deploy(shortDeadline, rig.MinScale(2))
	waitStopped(second, "ImagePullFailed")
	waitGivenUp(s, twin)
	// A pod that is still there would turn Ready.
	s.Eventually("the pods of both are gone", func() bool { return len(second.Pods())+len(twin.Pods()) == 0 })
	second.Heal()
	twin.Heal()

	s.Kubectl("annotate", "namespace", s.Namespace, guard.AnnotationPrefix+"mode=dry-run")
	second.WaitState(rig.NotHeld)
	s.Stays(2*reactionTime, "it is as Knative left its twin", func() bool {
		return second.Replicas() == 0 && service.LiveTraffic()[first.Name] == 100 && twin.Replicas() == 0 && stock.LiveTraffic()[twin.Name] == 0
	})

	plugin(t, s, "release", second.Name).prints("released")
	service.WaitTraffic(second, 100)
}

func TestAFirstDeployThatAQuotaRefusesIsRevived(t *testing.T) {
	s := cluster.Parallel(t)
	s.Kubectl("create", "quota", "none", "--hard=pods=0")
	rev := s.Service("app").Submit(shortDeadline, rig.MinScale(1))
	twin := s.Service("twin").Submit(shortDeadline, rig.MinScale(1), rig.Setting("mode", "disabled"))
	waitGivenUp(s, twin)
	s.Eventually("it asks again", func() bool { r := rev.Record(); return r != nil && r.Retries > 1 })

	s.Kubectl("delete", "quota", "none")
	rev.WaitReady()
	rev.MustServe()
	if twin.Replicas() > 0 || twin.Get().IsReady() {
		t.Errorf("Stock Knative has tried again: %+v", twin.History())
	}
}

func TestAReplacedRevisionLeavesStatusAndKeepsItsCause(t *testing.T) {
	s := cluster.Parallel(t)
	service := s.Service("app")
	service.Revision(1).Play(rig.MissingSecret("db"))
	first := service.Deploy(shortDeadline)
	s.Service("twin").Play(rig.MissingSecret("db"))
	twin := s.Service("twin").Submit(shortDeadline, rig.Setting("mode", "disabled"))
	if message := waitStopped(first, "ConfigMissing"); !strings.Contains(message, "No retry is planned") {
		t.Errorf("The workload's own fault is retried: %s", message)
	}
	plugin(t, s, "status").prints(first.Name)
	mustHaveLostItsCause(s, twin)

	service.WaitTraffic(service.Deploy(), 100)
	s.Eventually("it is replaced", func() bool { return first.Health().Status.Replaced })
	plugin(t, s, "status").omits(first.Name)
	plugin(t, s, "history", first.Name).prints("ConfigMissing")
	waitFailing(s, first, "ConfigMissing")
}

func TestAFailedStartFromZeroStandsUntilAPodIsReady(t *testing.T) {
	s := cluster.Parallel(t)
	rev, twin := s.Service("app").Deploy(shortDeadline), s.Service("twin").Deploy(shortDeadline, rig.Setting("mode", "disabled"))
	for _, r := range []*rig.Revision{rev, twin} {
		r.WaitReady()
		r.WaitAtZero()
		r.Play(registryDown)
		made := r.PodsMade()
		s.Eventually("a request starts a pod", func() bool {
			_, _ = r.Request(time.Second)
			return r.PodsMade() > made
		})
	}
	waitFailing(s, rev, "ImagePullFailed")
	rev.WaitAtZero()
	// Stock Knative keeps no sign of it.
	twin.WaitAtZero()
	twin.WaitReady()
	s.Stays(reactionTime, "it is failing", func() bool {
		return rev.Health().Status.State == guard.StateFailing && rev.Condition(guard.ConditionPodsHealthy).Reason == "ImagePullFailed"
	})

	rev.Heal()
	rev.MustServe()
	rev.WaitCondition(guard.ConditionPodsHealthy, corev1.ConditionTrue, "")
}

func TestOnlyWhatFailedUnderTheGuardIsRevived(t *testing.T) {
	s := cluster.Serial(t)
	s.Guard(0).Stop()
	s.Play(rig.EvictForPressure(), registryDown)
	before := s.Service("before").Submit(shortDeadline)
	waitGivenUp(s.Scenario, before)

	s.Guard(0).Start()
	under := s.Service("under").Submit(shortDeadline, rig.Setting("revive-window", "0"))
	waitStopped(under, "ImagePullFailed")
	s.Heal()
	s.Guard(0).Restart()
	// Serving can write a stale status over a mark that is new.
	s.Eventually("it has settled, marked failed", func() bool {
		return under.Settled() && under.Condition(apis.ConditionReady).Reason == "ImagePullFailed"
	})
	s.Stays(reactionTime, "neither is tried, and the cause stands", func() bool {
		return before.Replicas() == 0 && before.Record() == nil && under.Replicas() == 0 &&
			under.Condition(apis.ConditionReady).Reason == "ImagePullFailed" && under.Condition(guard.ConditionPodsHealthy).Reason == "ImagePullFailed"
	})

	plugin(t, s.Scenario, "release", before.Name).prints("released")
	before.WaitReady()
}

func TestAPodThatIsStuckOnABadNodeIsMoved(t *testing.T) {
	s := cluster.Parallel(t)
	bad := s.AddEmptiestNode()
	bad.Play(rig.Stuck("FailedCreatePodSandBox", "Failed to create pod sandbox: failed to assign an IP address to container"))
	twin := s.Service("twin").Deploy(rig.MinScale(1), rig.Setting("mode", "disabled"))
	rev := s.Service("app").Deploy(rig.MinScale(1))
	waitFailing(s, rev, "SandboxFailed", bad.Name)
	rev.WaitReady()
	if history := rev.History(); history.PodsMade != 2 || rev.ReadyPods()[0].Spec.NodeName == bad.Name {
		t.Errorf("The history is %+v", history)
	}
	if history := twin.History(); history.PodsMade != 1 || twin.Get().IsReady() {
		t.Errorf("The twin's is %+v", history)
	}
}

func TestAReleaseThatHangsIsReportedAndRolledBack(t *testing.T) {
	s := cluster.Parallel(t)
	r, twin := twinReleases(t, s)
	reported, shedding := established(s.Service("reported"), 1), established(s.Service("shedding"), 2)
	shedding.Strike(rig.NeverReady(), shedding.ReadyPods()[0])
	for _, rev := range []*rig.Revision{twin.newer, reported, r.newer} {
		rev.Strike(rig.NeverReady())
	}

	r.waitRolledBack()
	waitFailing(s, r.newer, "ReadinessLost", "Rolled back to "+r.older.Name)
	waitFailing(s, reported, "ReadinessLost", "livenessProbe")
	plugin(t, s, "status").prints(reported.Name, "ReadinessLost").omits(shedding.Name)
	twin.trafficStays(twin.newer)
	if reported.Record() != nil || reported.PodsMade() != 1 || shedding.Health() != nil {
		t.Errorf("One has %+v, and the other %+v", reported.Health(), shedding.Health())
	}

	reported.Heal()
	reported.WaitCondition(guard.ConditionPodsHealthy, corev1.ConditionTrue, "")
}

func TestRollbackOfPodsThatAreBlockedOrServeForAWhile(t *testing.T) {
	t.Parallel()
	for cause, begin := range map[string]func(release){
		"ConfigMissing": func(r release) {
			r.newer.Play(rig.MissingSecret("db"))
			r.s.Kubectl("delete", "pod", "--wait=false", r.newer.ReadyPods()[0].Name)
		},
		"EphemeralStorageExceeded": func(r release) {
			r.newer.Play(rig.Then(rig.SlowStart(2*time.Second), rig.EvictAfterServing(4*time.Second)))
			r.newer.Strike(rig.EvictOverLimit())
		},
	} {
		t.Run(cause, func(t *testing.T) {
			s := cluster.Parallel(t)
			r, twin := twinReleases(t, s, rig.Limit(corev1.ResourceEphemeralStorage, "2Mi"), rig.Setting("stable-after", "2s"))
			begin(twin)
			begin(r)
			r.waitRolledBack()
			waitFailing(s, r.newer, cause, "Rolled back to "+r.older.Name)
			twin.trafficStays(twin.newer)
		})
	}
}

func TestARollbackOutlastsTheDeletionOfTheDeployment(t *testing.T) {
	s := cluster.Parallel(t)
	r, twin := twinReleases(t, s)
	spoil(twin.newer, crashLoop)
	spoil(r.newer, crashLoop)
	r.waitRolledBack()
	// For so long, the guard still counts the traffic as on its way.
	time.Sleep(time.Until(r.newer.Record().Rollback.At.Add(31 * time.Second)))

	deleted := r.newer.Deployment().UID
	s.Kubectl("delete", "deployment", twin.newer.DeploymentName(), r.newer.DeploymentName())
	s.Eventually("Serving has made it again", func() bool { uid := r.newer.Deployment().UID; return uid != "" && uid != deleted })
	r.newer.WaitAtZero()
	r.newer.WaitSettled()
	r.waitRolledBack()
	r.trafficStays(r.older)
	twin.trafficStays(twin.newer)
	if slices.ContainsFunc(r.newer.Events(), func(e corev1.Event) bool { return e.Reason == "RollbackAbandoned" }) {
		t.Error("The rollback was given up")
	}
}

func TestARollbackIsUndoneIfTheOlderRevisionCannotStart(t *testing.T) {
	s := cluster.Parallel(t)
	r, twin := twinReleases(t, s)
	for _, side := range []release{twin, r} {
		side.older.WaitAtZero()
		side.older.Play(crashLoop)
		spoil(side.newer, crashLoop)
	}
	if told := r.newer.WaitEvent("RollbackAbandoned"); !strings.Contains(told.Message, "failing too") {
		t.Errorf("The message is: %s", told.Message)
	}

	r.newer.Heal()
	twin.newer.Heal()
	for _, side := range []release{r, twin} {
		side.service.WaitTraffic(side.newer, 100)
		side.newer.MustServe()
	}
}
