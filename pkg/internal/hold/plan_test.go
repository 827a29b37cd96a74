package hold

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"
	"knative.dev/pkg/apis"
	"knative.dev/pkg/kmeta"
	"knative.dev/serving/pkg/apis/autoscaling"
	autoscalingv1alpha1 "knative.dev/serving/pkg/apis/autoscaling/v1alpha1"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
	servingfake "knative.dev/serving/pkg/client/clientset/versioned/fake"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
	"revisionguard.dev/revision-guard/pkg/internal/report"
)

const (
	autoscalerPatch       = "podautoscalers"
	autoscalerStatusPatch = "podautoscalers/status"
	revisionPatch         = "revisions"
	revisionStatusPatch   = "revisions/status"
	scalePatch            = "deployments/scale"
	podDeletion           = "pods"
)

var heldAt = time.Date(2026, 3, 2, 14, 0, 0, 0, time.UTC)

func recordOf(state guard.State, replicas int32) *guard.Record {
	return &guard.Record{
		Version: guard.RecordVersion, RevisionUID: "uid", State: state, Replicas: replicas, HeldAt: heldAt, CountedUntil: heldAt,
		Causes: []guard.Tally{{Cause: failure.OutOfCPU, Node: "n1", Count: 3, First: heldAt, Last: heldAt}},
	}
}

// freeRevision has three replicas and an HPA, and names its class, so that every step has work to do.
func freeRevision() Objects {
	meta := func(name string, uid types.UID, owner kmeta.OwnerRefable) metav1.ObjectMeta {
		m := metav1.ObjectMeta{Namespace: "demo", Name: name, UID: uid, Annotations: annotations{autoscaling.ClassAnnotationKey: autoscaling.HPA}}
		if owner != nil {
			m.OwnerReferences = []metav1.OwnerReference{*kmeta.NewControllerRef(owner)}
		}
		return m
	}
	rev := &servingv1.Revision{ObjectMeta: meta("app", "uid", nil)}
	rev.Status.InitializeConditions()
	pa := &autoscalingv1alpha1.PodAutoscaler{ObjectMeta: meta("app", "pa", rev)}
	pa.Status.InitializeConditions()
	return Objects{
		Revision: rev, Autoscaler: pa,
		Deployment: &appsv1.Deployment{ObjectMeta: meta(DeploymentName("app"), "deployment", rev), Spec: appsv1.DeploymentSpec{Replicas: ptr.To[int32](3)}},
		HPA:        &autoscalingv2.HorizontalPodAutoscaler{ObjectMeta: meta("app", "hpa", pa), Spec: autoscalingv2.HorizontalPodAutoscalerSpec{MaxReplicas: 9}},
	}
}

// fakeCluster notes the writes that land. refuse may fail one.
type fakeCluster struct {
	Clients
	objects Objects
	writes  []string
	refuse  func(write string) error
}

func newFakeCluster(t *testing.T, history ...policy.Decision) *fakeCluster {
	t.Helper()
	o := freeRevision()
	kube, serving := kubefake.NewSimpleClientset(o.Deployment, o.HPA), servingfake.NewSimpleClientset(o.Revision, o.Autoscaler)
	c := &fakeCluster{Clients: Clients{Kube: kube, Serving: serving, Dynamic: dynamicfake.NewSimpleDynamicClient(runtime.NewScheme())}, objects: o}
	for _, fake := range []*clienttesting.Fake{&kube.Fake, &serving.Fake} {
		fake.PrependReactor("*", "*", func(a clienttesting.Action) (bool, runtime.Object, error) {
			if a.GetVerb() == "get" {
				return false, nil, nil
			}
			write := strings.TrimSuffix(a.GetResource().Resource+"/"+a.GetSubresource(), "/")
			if c.refuse != nil {
				if err := c.refuse(write); err != nil {
					return true, nil, err
				}
			}
			c.writes = append(c.writes, write)
			return false, nil, nil
		})
	}
	for _, d := range history {
		if err := c.carryOut(t.Context(), d); err != nil {
			t.Fatal(err)
		}
	}
	c.writes = nil
	return c
}

// carryOut starts from the cluster's objects, as a new leader would.
func (c *fakeCluster) carryOut(ctx context.Context, d policy.Decision) (err error) {
	if c.objects, err = c.Refresh(ctx, c.objects); err != nil {
		return err
	}
	dead := func() []ledger.DeadPod {
		if slices.Contains(c.writes, podDeletion) {
			return nil
		}
		return []ledger.DeadPod{{PodID: ledger.PodID{Name: "dead"}}}
	}
	return c.Apply(ctx, &c.objects, NewPlan(c.objects.Snapshot(config.Defaults(), heldAt), d, report.Report{Health: podsFailing}, dead))
}

var (
	podsFailing = &apis.Condition{Type: guard.ConditionPodsHealthy, Status: corev1.ConditionFalse, Reason: string(failure.OutOfCPU), Message: "no CPU"}

	toStop  = policy.Decision{Record: recordOf(guard.StateStopped, 0), Scale: policy.ScaleToZero, Mark: policy.MarkFail}
	toCap   = policy.Decision{Record: recordOf(guard.StateCapped, 2)}
	toTry   = policy.Decision{Record: recordOf(guard.StateRetrying, 0), Scale: policy.KeepScale, Replicas: 1}
	toRetry = policy.Decision{Record: toTry.Record, Scale: policy.HandBack, Replicas: 3}
	toFree  = policy.Decision{Scale: policy.HandBack, Replicas: 1, Mark: policy.MarkLift}
)

var plans = map[string]struct {
	history  []policy.Decision
	decision policy.Decision
	want     []string
}{
	"a stop holds the classes before it scales, and marks only at zero": {
		decision: toStop,
		want:     []string{revisionPatch, autoscalerPatch, scalePatch, revisionStatusPatch, autoscalerStatusPatch},
	},
	"a cap writes neither the scale nor a class": {decision: toCap, want: []string{revisionStatusPatch}},
	"a trial deletes the dead pods before its own, and keeps the classes": {
		history: []policy.Decision{toStop}, decision: toTry,
		want: []string{podDeletion, scalePatch, autoscalerStatusPatch, revisionStatusPatch},
	},
	"a failed trial scales first": {
		history: []policy.Decision{toStop, toTry}, decision: toStop,
		want: []string{scalePatch, revisionStatusPatch, autoscalerStatusPatch},
	},
	"a trial that has passed scales before it gives the classes back": {
		history: []policy.Decision{toStop, toTry}, decision: toRetry,
		want: []string{scalePatch, revisionPatch, autoscalerPatch},
	},
	"a release gives the classes back last": {
		history: []policy.Decision{toStop}, decision: toFree,
		want: []string{podDeletion, scalePatch, autoscalerStatusPatch, revisionStatusPatch, revisionPatch, autoscalerPatch},
	},
}

func TestTheOrderOfWrites(t *testing.T) {
	for name, tc := range plans {
		t.Run(name, func(t *testing.T) {
			c := newFakeCluster(t, tc.history...)
			// The second time, there is nothing to write.
			err := errors.Join(c.carryOut(t.Context(), tc.decision), c.carryOut(t.Context(), tc.decision))
			if diff := cmp.Diff(tc.want, c.writes); err != nil || diff != "" {
				t.Errorf("error %v, writes (-want +got):\n%s", err, diff)
			}
		})
	}
}

func TestAGuardMayDieBetweenAnyTwoWrites(t *testing.T) {
	for name, tc := range plans {
		t.Run(name, func(t *testing.T) {
			for done := 1; done < len(tc.want); done++ {
				c := newFakeCluster(t, tc.history...)
				c.refuse = func(string) error {
					if len(c.writes) >= done {
						return errors.New("the guard is dead")
					}
					return nil
				}
				if err := c.carryOut(t.Context(), tc.decision); err == nil {
					t.Fatalf("After %q, the plan hides the error", c.writes)
				}
				if tc.decision.Record == nil && !c.objects.ClassHeld() {
					t.Errorf("After %q, nothing shows the next guard that there is work to do", c.writes)
				}
				c.refuse = nil
				if err := c.carryOut(t.Context(), tc.decision); err != nil || !slices.Equal(c.writes, tc.want) {
					t.Errorf("With a death after write %d, the error is %v and the writes are %q", done, err, c.writes)
				}
			}
		})
	}
}

func TestWhatFollowsAFailedWrite(t *testing.T) {
	down := apierrs.NewInternalError(errors.New("failed calling webhook"))
	conflict := apierrs.NewConflict(schema.GroupResource{}, "app", errors.New("it has changed"))
	for name, tc := range map[string]struct {
		history  []policy.Decision
		decision policy.Decision
		refused  string
		with     error
		want     []string
	}{
		"a stop that cannot hold the class leaves the scale, and tells the cause": {
			decision: toStop, refused: revisionPatch, with: down, want: []string{revisionStatusPatch},
		},
		"but not on stale objects": {decision: toStop, refused: revisionPatch, with: conflict},
		"a trial's pod needs nothing of Knative's webhook": {
			history: []policy.Decision{toStop}, decision: toTry, refused: autoscalerStatusPatch, with: down,
			want: []string{podDeletion, scalePatch, revisionStatusPatch},
		},
		"a release keeps the classes while the mark stands": {
			history: []policy.Decision{toStop}, decision: toFree, refused: revisionStatusPatch, with: down,
			want: []string{podDeletion, scalePatch, autoscalerStatusPatch},
		},
	} {
		c := newFakeCluster(t, tc.history...)
		c.refuse = func(write string) error {
			if write == tc.refused {
				return tc.with
			}
			return nil
		}
		err := c.carryOut(t.Context(), tc.decision)
		if !errors.Is(err, tc.with) || errors.Is(err, ErrStale) != apierrs.IsConflict(tc.with) || !slices.Equal(c.writes, tc.want) {
			t.Errorf("%s: the error is %v, and the writes are %q", name, err, c.writes)
		}
	}
}

func TestARequestForAReleaseIsRemovedLast(t *testing.T) {
	for want, ask := range map[string]func(Clients, context.Context, *Objects) error{
		revisionPatch: Clients.AskRelease, autoscalerPatch: Clients.AskReleaseOnAutoscaler,
	} {
		c := newFakeCluster(t, toStop)
		if err := ask(c.Clients, t.Context(), &c.objects); err != nil {
			t.Fatal(err)
		}
		c.refuse = func(write string) error {
			if !c.objects.ReleaseAsked() {
				t.Errorf("The request is gone before the write to %s", write)
			}
			return nil
		}
		err := c.carryOut(t.Context(), toFree)
		if o := c.objects; err != nil || o.ReleaseAsked() || o.ClassHeld() || o.HasOldAnnotations() || c.writes[len(c.writes)-1] != want {
			t.Errorf("The error is %v, and the writes are %q", err, c.writes)
		}
	}
}
