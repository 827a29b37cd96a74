package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/test/internal/rig"
)

const (
	// maxFailures is the guard's default.
	maxFailures = 3
	// refill is longer than a controller of kube-controller-manager takes to get back its burst
	// of 30 requests, at 20 a second. A storm that starts throttled is easier to stop.
	refill = 2 * time.Second
	// calm is how long a stopped storm must make no pod before it is counted.
	calm = time.Second

	manyStorms, wideScale = 50, 20

	oneStormLabel    = "Pods made by one storm, worst of 10 runs"
	wideStormLabel   = "Pods made at `min-scale: 20`, worst of 5 runs"
	fiftyStormsLabel = "Pods made by 50 storms at once"
)

type storm struct {
	pods int
	stop time.Duration
}

func podCounts(storms []storm) []int { return each(storms, func(s storm) int { return s.pods }) }

func (b *bench) oneStorm(t rig.T) []row {
	storms := playStorms(t, b.guarded(t), 10, rig.MinScale(1))
	stop := median(each(storms, func(s storm) time.Duration { return s.stop }))
	return []row{
		{ending, oneStormLabel, fmt.Sprint(slices.Max(podCounts(storms))), ""},
		{ending, "From the third failure to the stop, median", milliseconds(stop), ""},
	}
}

func (b *bench) wideStorm(t rig.T) []row {
	most := slices.Max(podCounts(playStorms(t, b.guarded(t), 5, rig.MinScale(wideScale))))
	return []row{{ending, wideStormLabel, fmt.Sprint(most), ""}}
}

func playStorms(t rig.T, s *rig.SerialScenario, runs int, options ...rig.Option) []storm {
	storms := make([]storm, runs)
	for i := range storms {
		rev, failures := startStorm(s, fmt.Sprint("storm-", i), options...)
		storms[i].stop = awaitStop(s, rev.Name, nthFailure(s, failures, maxFailures))
		storms[i].pods = podsUntilStopped(s, rev)[0]
		t.Logf("  %d pods, stopped in %s", storms[i].pods, milliseconds(storms[i].stop))
		removeServices(s)
	}
	return storms
}

// startStorm also gives the times at which the nodes begin to report the first maxFailures failures.
func startStorm(s *rig.SerialScenario, name string, options ...rig.Option) (*rig.Revision, chan time.Time) {
	time.Sleep(refill)
	failures := make(chan time.Time, maxFailures)
	service := s.Service(name)
	service.Play(rig.Timed(failures, rig.OutOfCPU()))
	return service.Submit(options...), failures
}

func nthFailure(s *rig.SerialScenario, failures chan time.Time, n int) (at time.Time) {
	for range n {
		select {
		case at = <-failures:
		case <-time.After(rig.Patience):
			s.Must(fmt.Errorf("fewer than %d pods failed in %v", n, rig.Patience))
		}
	}
	return at
}

// podsUntilStopped gives the pods that each revision made before it came to rest at zero. One that
// has rested, and is retried while others have yet to, keeps the count that it had then.
func podsUntilStopped(s *rig.SerialScenario, revisions ...*rig.Revision) []int {
	pods, rested := make([]int, len(revisions)), make([]bool, len(revisions))
	changed, listed := time.Now(), time.Time{}
	s.Within(2*rig.Patience, "the storms have ended", func() bool {
		var resting map[string]bool
		if time.Since(listed) > calm {
			resting, listed = restingRevisions(s), time.Now()
		}
		made, retried := each(revisions, (*rig.Revision).PodsMade), retriedRevisions(s)
		for i, rev := range revisions {
			if made[i] != pods[i] && (!rested[i] || !retried[rev.Name]) {
				pods[i], changed = made[i], time.Now()
			}
			rested[i] = rested[i] || resting[rev.Name]
		}
		return time.Since(changed) > calm && !slices.Contains(rested, false)
	})
	return pods
}

func retriedRevisions(s *rig.SerialScenario) map[string]bool {
	retried := map[string]bool{}
	for _, c := range s.GuardWrites() {
		if c.Resource == v1alpha1.Resource.Resource && bytes.Contains(c.Body, []byte(guard.StateRetrying)) {
			retried[c.Name] = true
		}
	}
	return retried
}

// restingRevisions are those whose ReplicaSet has acted on zero replicas.
func restingRevisions(s *rig.SerialScenario) map[string]bool {
	resting := map[string]bool{}
	for _, set := range replicaSets(s) {
		resting[set.Labels[serving.RevisionLabelKey]] = *set.Spec.Replicas == 0 && set.Status.ObservedGeneration == set.Generation
	}
	return resting
}

func replicaSets(s *rig.SerialScenario) []appsv1.ReplicaSet {
	sets, err := s.Kube.AppsV1().ReplicaSets(s.Namespace).List(context.Background(), metav1.ListOptions{})
	s.Must(err)
	return sets.Items
}

// removeServices deletes the pods itself, which the garbage collector would do at 20 a second.
func removeServices(s *rig.SerialScenario) {
	ctx, now, all := context.Background(), *metav1.NewDeleteOptions(0), metav1.ListOptions{}
	s.Must(s.Serving.ServingV1().Services(s.Namespace).DeleteCollection(ctx, now, all))
	s.Eventually("the ReplicaSets are gone", func() bool { return len(replicaSets(s)) == 0 })
	s.Must(s.Kube.CoreV1().Pods(s.Namespace).DeleteCollection(ctx, now, all))
}

func submitStorms(s *rig.SerialScenario, count int, options ...rig.Option) []*rig.Revision {
	time.Sleep(refill)
	s.Play(rig.OutOfCPU())
	revisions := make([]*rig.Revision, count)
	for i := range revisions {
		revisions[i] = s.Service(fmt.Sprintf("storm-%d-of-%d", i, count)).Submit(options...)
	}
	return revisions
}

func sum(values []int) (total int) {
	for _, value := range values {
		total += value
	}
	return total
}

func (b *bench) fiftyStorms(t rig.T) []row {
	s := b.guarded(t)
	// In such a crowd, a retry after 2 s can begin before its revision is seen to rest.
	pods := podsUntilStopped(s, submitStorms(s, manyStorms, rig.MinScale(1), rig.Setting("retry-delay", "30s"))...)
	t.Logf("  pods: %v", pods)
	return []row{{ending, fiftyStormsLabel, fmt.Sprint(sum(pods)), ""}}
}

// stockStorms never end, so each is counted for a set time from its first pod.
func (b *bench) stockStorms(t rig.T) []row {
	for _, c := range []struct {
		label            string
		storms, minScale int
		watched          time.Duration
	}{
		{oneStormLabel, 1, 1, time.Minute},
		{wideStormLabel, 1, wideScale, 20 * time.Second},
		{fiftyStormsLabel, manyStorms, 1, time.Minute},
	} {
		err := rig.Run(t.Name(), func(t rig.T) {
			s := b.scenario(t)
			firstPod := make(chan time.Time, 1)
			for _, node := range s.Nodes {
				node.Play(rig.Timed(firstPod, rig.OutOfCPU()))
			}
			revisions := submitStorms(s, c.storms, rig.MinScale(c.minScale))
			time.Sleep(time.Until(nthFailure(s, firstPod, 1).Add(c.watched)))
			b.stock[c.label] = fmt.Sprintf("%d in %.0f s", sum(each(revisions, (*rig.Revision).PodsMade)), c.watched.Seconds())
		})
		if err != nil {
			t.Fatalf("%v", err)
		}
	}
	return nil
}

// awaitStop returns the time from a failure to the revision's scale write.
func awaitStop(s *rig.SerialScenario, revision string, failure time.Time) (took time.Duration) {
	s.Eventually("the guard scales "+revision, func() bool {
		return slices.ContainsFunc(s.GuardWrites(), func(c rig.Call) bool {
			took = c.Time.Sub(failure)
			return c.Resource == "deployments/scale" && strings.HasPrefix(c.Name, revision) && c.Status == http.StatusOK && took > 0
		})
	})
	return took
}
