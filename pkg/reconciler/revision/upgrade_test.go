package revision

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"knative.dev/pkg/system"
	"knative.dev/serving/pkg/apis/autoscaling"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/watch"
)

// releasedHolds are the files of testdata/released, which its README describes.
var releasedHolds = []struct {
	name  string
	state guard.State
	// replicas is the scale once it is taken over, wanted the full one, and fault what new pods met.
	replicas, wanted int32
	fault            guard.Cause
}{
	{"stopped", guard.StateStopped, 0, 1, failure.OutOfCPU},
	{"final", guard.StateStopped, 0, 1, failure.EphemeralStorageExceeded},
	// Its pinned cap becomes a paced one.
	{"capped", guard.StateCapped, 3, 3, failure.OutOfCPU},
	{"retrying", guard.StateRetrying, 1, 1, failure.NeverReady},
	// Its pod has been admitted, which today is enough to go on to its min-scale.
	{"trial", guard.StateRetrying, 3, 3, failure.NeverReady},
}

func TestAHoldOfTheFirstReleaseIsTakenOver(t *testing.T) {
	for _, tc := range releasedHolds {
		// takeOver returns the record as it was found, and checks that nothing of the hold has changed.
		takeOver := func(t *testing.T) (*simulation, *guard.Record) {
			s := upgradeFrom(t, tc.name)
			s.demand(tc.wanted)
			s.failEverywhere(tc.fault)
			found, ready := s.objects.Snapshot(config.Defaults(), s.now).Stored.Hold, s.readyPods()
			if found == nil || found.State != tc.state {
				t.Fatalf("The record is read as %+v", found)
			}
			s.run(5*time.Second, func() {})
			// The waits are shorter than that release's, and a trial passes sooner.
			if diff := cmp.Diff(found, s.record(), cmpopts.IgnoreFields(guard.Record{}, "RetryAt", "TrialPods")); diff != "" {
				t.Fatalf("The record has changed (-found +now):\n%s", diff)
			}
			if stopped := found.State == guard.StateStopped; stopped && (!s.objects.ClassHeld() || !s.failed()) || s.objects.HasOldAnnotations() {
				t.Fatalf("It has %q: %s", s.traces(), s.summary())
			}
			if s.objects.Replicas() != tc.replicas || !s.readyPods().Equal(ready) || found.Held() && s.scheduled > 0 {
				t.Fatalf("%d pods have reached a node: %s", s.scheduled, s.summary())
			}
			return s, found
		}

		t.Run(tc.name+"/released", func(t *testing.T) {
			s, _ := takeOver(t)
			s.heal()
			s.askOnRevision()
			s.mustEndClean(time.Minute)
		})

		t.Run(tc.name+"/retried", func(t *testing.T) {
			s, found := takeOver(t)
			s.failEverywhere(failure.OutOfCPU)
			for i, pod := range s.alive {
				if !pod.Ready && pod.Node != "" {
					s.endPod(i, failure.OutOfCPU)
				}
			}
			s.buryPods()
			heldAgain := s.runUntil(time.Minute, func() bool { return s.record().Held() && s.record().HeldAt.After(found.HeldAt) })
			if found.Held() && found.RetryAt.IsZero() {
				if heldAgain || s.pods > 0 || !strings.Contains(s.message(), releaseCommand) {
					t.Errorf("A final stop has made %d pods, and says %q", s.pods, s.message())
				}
				return
			}
			retries := found.Retries
			if found.Held() {
				retries++
			}
			if record := s.record(); !heldAgain || record.Retries != retries || !carriesOn(record, found) {
				t.Fatalf("The record was %+v, and is %+v", found, record)
			}
			s.heal()
			s.runUntil(5*time.Minute, func() bool { return s.record() == nil })
			s.mustEndClean(time.Minute)
		})
	}
}

// carriesOn reports whether a record has all the failures of an earlier one, and more.
func carriesOn(record, earlier *guard.Record) bool {
	lost := func(was guard.Tally) bool {
		return !slices.ContainsFunc(record.Causes, func(t guard.Tally) bool {
			return t.Cause == was.Cause && t.Node == was.Node && t.First.Equal(was.First) && t.Count >= was.Count
		})
	}
	return record.CountedUntil.After(earlier.CountedUntil) && !slices.ContainsFunc(earlier.Causes, lost)
}

func (s *simulation) failEverywhere(cause guard.Cause) {
	for _, node := range simulatedNodes {
		s.nodeFaults[node] = cause
	}
}

// upgradeFrom starts today's guard a second after the last change of a captured record.
func upgradeFrom(t *testing.T, name string) *simulation {
	text, err := os.ReadFile("testdata/released/" + name + ".jsonl")
	if err != nil {
		t.Fatal(err)
	}
	var o hold.Objects
	var route *servingv1.Route
	var pods []*corev1.Pod
	decode := func(text string) {
		pods = nil
		for line := range strings.Lines(text) {
			var meta metav1.TypeMeta
			err := json.Unmarshal([]byte(line), &meta)
			if meta.Kind == "Pod" {
				pods = append(pods, &corev1.Pod{})
				err = json.Unmarshal([]byte(line), pods[len(pods)-1])
			} else if err == nil {
				err = json.Unmarshal([]byte(line), map[string]any{
					"Revision": &o.Revision, "PodAutoscaler": &o.Autoscaler, "Deployment": &o.Deployment, "Route": &route,
				}[meta.Kind])
			}
			if err != nil {
				t.Fatal(err)
			}
		}
	}
	decode(string(text))
	record, err := guard.ParseRecord(o.Autoscaler.Annotations[guard.HoldAnnotation], o.Revision.UID)
	if err != nil {
		t.Fatal(err)
	}
	// Only names change, to the fixture's.
	decode(strings.NewReplacer(
		record.Causes[0].Node, simulatedNodes[0], o.Revision.Namespace, namespace, o.Revision.Name, revisionName, string(o.Revision.UID), string(id.UID),
	).Replace(string(text)))

	now := slices.MaxFunc([]time.Time{record.HeldAt, record.CountedUntil, record.RetriedAt}, time.Time.Compare).Add(time.Second)
	s := newSimulation(t, rand.New(rand.NewPCG(1, 0)), now, func(fresh *hold.Objects) { *fresh = o })
	for _, pod := range pods {
		s.alive = append(s.alive, watch.NewPod(failure.Inspect(pod), watch.Owner{Namespace: namespace, Revision: revisionName, RevisionUID: id.UID}))
	}
	s.buryPods()
	s.route = route
	s.restartGuard()
	return s
}

// The files are those of pkg/apis/guard/testdata, which an earlier release stored in annotations.
func TestAnnotationsMoveWholeAndStayWhileAnOlderReplicaIsLeft(t *testing.T) {
	const golden, goldenUID = "../../apis/guard/testdata/", "7c1f6f0e-52a4-4c0b-9d58-0b1f6c3a9e11"
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return strings.ReplaceAll(string(text), goldenUID, string(id.UID))
	}
	records, err := filepath.Glob(golden + "record-*.json")
	if err != nil || len(records) == 0 {
		t.Fatal("There are no records: ", err)
	}
	for _, path := range records {
		t.Run(filepath.Base(path), func(t *testing.T) {
			recordText, historyText := read(path), read(golden+"history-v1.json")
			var record guard.Record
			var history guard.History
			if err := errors.Join(json.Unmarshal([]byte(recordText), &record), json.Unmarshal([]byte(historyText), &history)); err != nil {
				t.Fatal(err)
			}
			// With so long a delay, no retry changes the record.
			f := newFixture(t, routed, annotated(guard.AnnotationPrefix+"retry-delay", "1h"), func(o *hold.Objects) {
				o.Autoscaler.Annotations[guard.HoldAnnotation], o.Autoscaler.Annotations[guard.HistoryAnnotation] = recordText, historyText
				o.Autoscaler.Annotations[autoscaling.ClassAnnotationKey] += guard.HeldClassSuffix
				o.Deployment.Spec.Replicas = ptr.To(record.Replicas + record.TrialPods)
			})
			f.now = history.CountedUntil.Add(time.Second)
			f.serve(int(record.Replicas))
			for range record.TrialPods {
				f.feed.OnAdd(f.newPod(), false)
			}
			older := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: system.Namespace(), Name: "old", Labels: map[string]string{"app.kubernetes.io/name": guard.Component}}}
			f.must(f.kube.Tracker().Add(older))
			if record.RollingBack() && record.Rollback.State == guard.RollbackMoving {
				// No Route has the revision any more.
				record.Rollback.State = guard.RollbackDone
			}
			record.TrialPods = min(record.TrialPods, 1)

			check := func(annotated bool) {
				t.Helper()
				f.addNode(f.reconciler, "node-3")
				f.pass(peerInterval+time.Second, map[string]int{})
				stored := f.health.Status.History
				stored.Actions = stored.Actions[:min(len(stored.Actions), len(history.Actions))]
				diff := cmp.Diff(history, stored, cmpopts.IgnoreFields(guard.History{}, "CountedUntil", "FailingUntil")) +
					cmp.Diff(&record, f.record(), cmpopts.IgnoreFields(guard.Record{}, "RetryAt"))
				if diff != "" {
					t.Errorf("(-annotated +stored):\n%s", diff)
				}
				has := f.live().Autoscaler.Annotations
				if (has[guard.HoldAnnotation] == recordText) != annotated || (has[guard.HistoryAnnotation] == historyText) != annotated {
					t.Errorf("With an older replica: %t, the annotations are %v", annotated, has)
				}
			}
			check(true)
			f.must(f.kube.CoreV1().Pods(older.Namespace).Delete(f.ctx, older.Name, metav1.DeleteOptions{}))
			check(false)
			f.restart()
			f.serve(int(record.Replicas))
			check(false)
		})
	}
}
