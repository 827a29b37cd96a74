package hold

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/pacing"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
)

// ErrPatchDenied is the error of a gate that RBAC or an admission policy keeps the guard from opening.
var ErrPatchDenied = errors.New("the patch is denied")

// ApplyToPods deletes pods and opens gates, each until a write fails. It calls opened for each gate.
func (c Clients) ApplyToPods(ctx context.Context, namespace string, pods policy.Pods, opened func(ledger.PodID)) error {
	return errors.Join(c.deleteUnready(ctx, namespace, slices.Concat(pods.Delete, pods.Abandon)), c.openGates(ctx, namespace, pods, opened))
}

func (c Clients) deleteUnready(ctx context.Context, namespace string, pods []ledger.PodID) error {
	for _, pod := range pods {
		if c.hasTurnedReady(ctx, namespace, pod) {
			continue
		}
		if err := c.DeletePod(ctx, namespace, pod); err != nil {
			return err
		}
	}
	return nil
}

func (c Clients) openGates(ctx context.Context, namespace string, pods policy.Pods, opened func(ledger.PodID)) error {
	for _, pod := range pods.Open {
		switch err := c.openGate(ctx, namespace, pod, pods.Avoid); {
		case apierrs.IsNotFound(err):
		case apierrs.IsForbidden(err), apierrs.IsInvalid(err), apierrs.IsBadRequest(err):
			return fmt.Errorf("cannot open the gate of pod %s: %w: %w", pod.Name, ErrPatchDenied, err)
		case err != nil:
			return failed("open the gate of pod "+pod.Name, err)
		default:
			opened(pod)
		}
	}
	return nil
}

// hasTurnedReady asks the API server, since the watch may be behind.
func (c Clients) hasTurnedReady(ctx context.Context, namespace string, id ledger.PodID) bool {
	pod, err := c.Kube.CoreV1().Pods(namespace).Get(ctx, id.Name, metav1.GetOptions{})
	return err == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

type gatePatch struct {
	Metadata metadataPatch `json:"metadata"`
	Spec     struct {
		Gates    []gateRemoval    `json:"schedulingGates"`
		Affinity *corev1.Affinity `json:"affinity,omitempty"`
	} `json:"spec"`
}

type gateRemoval struct {
	Name      string `json:"name"`
	Directive string `json:"$patch"`
}

// openGate steers in the same write, since Kubernetes lets only a gated pod's affinity change.
func (c Clients) openGate(ctx context.Context, namespace string, id ledger.PodID, avoid []string) error {
	pods := c.Kube.CoreV1().Pods(namespace)
	var change gatePatch
	change.Spec.Gates = []gateRemoval{{guard.SchedulingGate, "delete"}}
	if len(avoid) > 0 {
		pod, err := pods.Get(ctx, id.Name, metav1.GetOptions{})
		if err != nil || !pacing.Gated(pod) {
			return err
		}
		// The owner of another gate may be narrowing the affinity too.
		change.Metadata.ResourceVersion = pod.ResourceVersion
		change.Spec.Affinity = &corev1.Affinity{NodeAffinity: pacing.Steer(pod.Spec.Affinity, avoid).NodeAffinity}
	}
	patch, err := json.Marshal(change)
	if err == nil {
		_, err = pods.Patch(ctx, id.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}

// deleteDead comes before a stopped revision's first pod, or Serving would read a dead one and report
// its exit code.
func deleteDead(dead func() []ledger.DeadPod) step {
	return func(o *Objects) write {
		if !o.atZero() {
			return nil
		}
		return func(ctx context.Context, c Clients) error {
			for _, pod := range dead() {
				// A pod that cannot be deleted costs a misleading reason, which is no cause to stay stopped.
				if c.DeletePod(ctx, o.Revision.Namespace, pod.PodID) != nil {
					break
				}
			}
			return nil
		}
	}
}

// DeletePod never deletes another of the same name.
func (c Clients) DeletePod(ctx context.Context, namespace string, pod ledger.PodID) error {
	err := c.Kube.CoreV1().Pods(namespace).Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID)))
	if err == nil || apierrs.IsNotFound(err) || apierrs.IsConflict(err) {
		return nil
	}
	return failed("delete pod "+pod.Name, err)
}
