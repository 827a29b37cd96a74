package revision

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"knative.dev/pkg/apis"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

const (
	olderRevision = "app-00000"
	// reaction is what the controllers of the simulation take, beyond the wait and the start of the pods.
	reaction = 8 * time.Second
	// firstPods is how many may be made before pacing sets in: the rate limit, and the full scale of a
	// roll three times over, for the allowance, the pods on their way and those that then wait.
	firstPods = 10 + 3*(simulatedMaxScale+2)
	// podInterval is the pace from then on.
	podInterval = 2 * time.Second
)

// Each history lets demand, rolls, rollbacks, faults, room and dead webhooks vary for a revision and
// for its twin on stock Knative, at the default settings.
func TestNothingIsWorseThanOnStockKnative(t *testing.T) {
	eachSeed(t, func(t *testing.T, random *rand.Rand) {
		shape := randomShape(random)
		s := newSimulation(t, random, simulationStart, shape, routed)
		s.twin = newSimulation(t, rand.New(rand.NewPCG(random.Uint64(), 0)), simulationStart, shape)
		s.twin.stock, s.twin.world = true, s.world
		s.startTime = pick(random, time.Second, 3*time.Second, 12*time.Second)
		if s.oneIn(4) {
			s.allowRollback()
		}
		if established := s.oneIn(2); established {
			s.run(20*time.Second, func() {})
		}
		c := comparison{simulation: s}
		for range 5 {
			c.changeTheWorld()
			s.run(pick(random, s.upTo(5*time.Second), s.upTo(time.Minute)), c.check)
		}
		s.heal()
		s.webhookBack, s.ownWebhookBack = time.Time{}, time.Time{}
		c.restart()
		s.run(c.allowance()+2*reaction, c.check)
		if !s.record().RollingBack() {
			s.askOnRevision()
			s.room = roomyNodes()
			s.mustEndClean(time.Minute)
		}
	})
}

// Demand rises under a cap, and the emptiest node is the bad one.
func TestOneBadNodeKeepsNoDemandFromTheOthers(t *testing.T) {
	for _, cause := range []guard.Cause{failure.OutOfCPU, failure.NodePressureEvicted, failure.PodFailed} {
		t.Run(string(cause), func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 0))
			s := newSimulation(t, random, simulationStart, scaledTo(3))
			s.twin = newSimulation(t, random, simulationStart, scaledTo(3))
			s.twin.stock, s.twin.world = true, s.world
			s.nodeFaults["n3"] = cause
			s.run(20*time.Second, func() {})
			c := comparison{simulation: s}
			c.restart()
			s.demand(simulatedMaxScale)
			s.run(time.Minute, c.check)
			if got, stock := s.readyPods().Len(), s.twin.readyPods().Len(); got < stock {
				t.Errorf("It has %d Ready pods, and its twin %d", got, stock)
			}
		})
	}
}

// comparison holds a revision against its twin.
type comparison struct {
	*simulation
	// levelAt is when the revision last had as many Ready pods as its twin, or an excuse.
	levelAt time.Time
	// changedAt is when the world last changed, and podsThen how many pods had been made.
	changedAt time.Time
	podsThen  int
}

func (c *comparison) restart() {
	c.levelAt, c.changedAt, c.podsThen = c.now, c.now, c.pods
}

func (c *comparison) changeTheWorld() {
	c.restart()
	if len(c.nodeFaults) == 0 || c.oneIn(3) {
		c.heal()
		c.breakNodes()
		c.spares = pick(c.random, nil, nil, func(pod int) bool { return pod%3 != 0 })
		c.note("the fault is patchy: %t", c.spares != nil)
	}
	switch c.random.IntN(10) {
	case 0, 1:
		c.heal()
	case 2, 3:
		c.demand(1 + c.random.Int32N(simulatedMaxScale))
	case 4:
		// It rolls forward, or back to an earlier template.
		c.template = (c.template + 1 + c.random.IntN(2)) % 3
		c.note("the Deployment rolls to template %d", c.template)
	case 5:
		for _, node := range simulatedNodes {
			c.room[node] = pick(c.random, 0, 2, roomy)
		}
		c.note("the nodes have room for %v", c.room)
	case 6:
		c.webhookBack = c.now.Add(c.upTo(time.Minute))
		c.note("Knative's webhook is down for %v", c.webhookBack.Sub(c.now))
	case 7:
		c.ownWebhookBack = c.now.Add(c.upTo(time.Minute))
		c.note("the guard's webhook is down for %v", c.ownWebhookBack.Sub(c.now))
	case 8:
		pick(c.random, c.restartGuard, c.failOver)()
	}
}

// allowance is one wait, and the start of the retry's pod and then of the rest. A patchy fault may
// take the first retry's one pod.
func (c *comparison) allowance() time.Duration {
	wait := max(10*time.Second, c.now.Sub(c.began)/10)
	if c.spares != nil && len(c.nodeFaults) > 0 {
		wait = 2*wait + c.startTime
	}
	return wait + 2*c.startTime + reaction
}

func (c *comparison) check() {
	due, record := c.twin.readyPods().Len(), c.record()
	if c.now.Before(c.webhookBack) && c.objects.ClassHeld() {
		// Only that webhook lets the class go back, so a stop can give no more than its one pod.
		due = min(due, 1)
	}
	stoppedForGood := record.Held() && record.RetryAt.IsZero()
	if c.readyPods().Len() >= due || stoppedForGood || !c.couldGainAPod() {
		c.levelAt = c.now
	}
	if c.now.Sub(c.levelAt) > c.allowance() {
		c.t.Fatalf("Since %v it is behind its twin, which has %d Ready pods: %s", c.levelAt.Sub(c.began), due, c.summary())
	}
	// Until the guard finds its webhook up again, a revision with working pods storms as on stock Knative.
	if c.now.Before(c.ownWebhookBack) || c.ownWebhookDown {
		c.changedAt, c.podsThen = c.now, c.pods
	}
	if made, took := c.pods-c.podsThen, c.now.Sub(c.changedAt); made > firstPods+int(took/podInterval) {
		c.t.Fatalf("It has made %d pods in %v: %s", made, took, c.summary())
	}
	if record.RollingBack() && c.now.Sub(ledger.Latest(record.Rollback.At, c.webhookBack, c.changedAt)) > reaction && c.trafficAt() != olderRevision {
		c.t.Fatalf("The rollback leaves the traffic with a stopped revision: %s", c.summary())
	}
}

// couldGainAPod is false where the twin owes its lead to pods that it had before a fault. That is so
// if no sound node has room, or if the pods that are wanted are stuck on a bad one or cannot be
// steered from it.
func (c *comparison) couldGainAPod() bool {
	sound := func(node string) bool {
		cause := c.nodeFaults[node]
		return cause == "" || c.spares != nil && failure.Rejection(cause)
	}
	fresh := func(pod *watch.Pod) bool { return pod.Ready && pod.Created.After(c.changedAt) }
	heldBack := c.record() != nil && len(c.podsWhere(func(pod *watch.Pod) bool { return pod.Node != "" })) < int(c.wanted)
	for _, cause := range c.nodeFaults {
		steerable := failure.BlameOf(guard.Tally{Cause: cause}) == failure.BlameNode && !c.now.Before(c.ownWebhookBack)
		if !steerable && (!heldBack || len(c.twin.podsWhere(fresh)) <= len(c.podsWhere(fresh))) {
			return false
		}
	}
	return slices.ContainsFunc(simulatedNodes, func(node string) bool { return sound(node) && c.podsOn(node) < c.room[node] })
}

// allowRollback gives the revision the traffic of a Route, and an older revision that could take it.
func (s *simulation) allowRollback() {
	s.config["rollback-window"] = "10m"
	s.older = &servingv1.Revision{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: olderRevision, Labels: map[string]string{serving.ConfigurationLabelKey: "app", serving.ConfigurationGenerationLabelKey: "0"},
	}}
	s.older.Status.Conditions = []apis.Condition{{Type: servingv1.RevisionConditionReady, Status: corev1.ConditionTrue}}
	s.moveTraffic(revisionName)
	s.restartGuard()
}

func (s *simulation) moveTraffic(to string) {
	route := &servingv1.Route{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "app"}}
	route.Spec.Traffic = []servingv1.TrafficTarget{{ConfigurationName: "app", LatestRevision: ptr.To(true)}}
	route.Status.Traffic = []servingv1.TrafficTarget{{RevisionName: to, LatestRevision: ptr.To(true), Percent: ptr.To[int64](100)}}
	s.route = route
	s.send(revisionWatch, func(r *reconciler) {
		s.must(r.informers.Routes.GetStore().Update(watch.Trim(route)))
		r.enqueue(id.NamespacedName, 0)
	})
}

func (s *simulation) trafficAt() string { return s.route.Status.Traffic[0].RevisionName }
