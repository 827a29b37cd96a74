package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/internal/hold"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
	"revisionguard.dev/revision-guard/pkg/internal/pacing"
	"revisionguard.dev/revision-guard/pkg/internal/policy"
)

// OpenAllGates lets go of every pod that waits at the guard's gate, whatever its labels and its owner
// have become. It returns how many there were, which in a dry run leaves out those of the revisions
// that would have been released before.
func (c *Client) OpenAllGates(ctx context.Context, namespace string, released []hold.Objects, options ReleaseOptions) (int, error) {
	var gated []*corev1.Pod
	unplaced := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", "").String()}
	err := each(ctx, c.Kube.CoreV1().Pods(namespace).List, unplaced, func(pod *corev1.Pod) {
		if pacing.Gated(pod) && pod.DeletionTimestamp == nil {
			gated = append(gated, pod)
		}
	})
	if err != nil {
		return 0, failed("list pods "+In(namespace), err)
	}
	if options.DryRun {
		return len(slices.DeleteFunc(gated, func(pod *corev1.Pod) bool {
			return slices.ContainsFunc(released, func(o hold.Objects) bool { return pod.Labels[serving.RevisionUID] == string(o.Revision.UID) })
		})), nil
	}
	errs := make([]error, len(gated))
	inParallel(len(gated), func(i int) {
		pod := gated[i]
		errs[i] = c.letGo(ctx, pod.Namespace, policy.Pods{Open: []ledger.PodID{{Name: pod.Name, UID: pod.UID}}})
	})
	return len(gated), cmp.Or(errs...)
}

// letGo deletes the gated pods that it may not open, as the controller does. They come back with no gate.
func (c *Client) letGo(ctx context.Context, namespace string, pods policy.Pods) error {
	opened := map[ledger.PodID]bool{}
	err := c.ApplyToPods(ctx, namespace, pods, func(pod ledger.PodID) { opened[pod] = true })
	if errors.Is(err, hold.ErrPatchDenied) {
		closed := slices.DeleteFunc(slices.Clone(pods.Open), func(pod ledger.PodID) bool { return opened[pod] })
		return c.ApplyToPods(ctx, namespace, policy.Pods{Delete: closed}, nil)
	}
	return err
}
