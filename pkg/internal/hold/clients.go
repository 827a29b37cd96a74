package hold

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
	networkingclient "knative.dev/networking/pkg/client/clientset/versioned"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	"knative.dev/pkg/kmeta"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
	"knative.dev/serving/pkg/client/clientset/versioned"

	"revisionguard.dev/revision-guard/pkg/internal/health"
)

// ErrStale is the error of a write that rested on objects which have changed since.
var ErrStale = errors.New("the objects have changed")

// Clients reach the cluster.
type Clients struct {
	Kube    kubernetes.Interface
	Serving versioned.Interface
	// Dynamic reaches RevisionHealths and KEDA.
	Dynamic dynamic.Interface
	// Networking is only for a rollback.
	Networking networkingclient.Interface
}

// DeploymentName is the name that Serving gives a revision's Deployment. The PodAutoscaler and
// the HPA have the revision's own.
func DeploymentName(revision string) string {
	return kmeta.ChildName(revision, "-deployment")
}

// Refresh reads the Revision, its RevisionHealth, its PodAutoscaler and its Deployment from the API
// server. Caches lag one another, and a stale record would stop a revision that has just been
// released. If the Revision is gone, the error is NotFound.
func (c Clients) Refresh(ctx context.Context, o Objects) (Objects, error) {
	namespace, name, uid := o.Revision.Namespace, o.Revision.Name, o.Revision.UID
	reads, ctx := errgroup.WithContext(ctx)
	reads.Go(func() (err error) {
		o.Revision, err = c.Serving.ServingV1().Revisions(namespace).Get(ctx, name, metav1.GetOptions{})
		if err == nil && (o.Revision.UID != uid || o.Revision.DeletionTimestamp != nil) {
			return apierrs.NewNotFound(servingv1.Resource("revisions"), name)
		}
		return err
	})
	reads.Go(func() (err error) {
		o.Autoscaler, err = ifFound(c.Serving.AutoscalingV1alpha1().PodAutoscalers(namespace).Get(ctx, name, metav1.GetOptions{}))
		return err
	})
	reads.Go(func() (err error) {
		o.Deployment, err = ifFound(c.Kube.AppsV1().Deployments(namespace).Get(ctx, DeploymentName(name), metav1.GetOptions{}))
		return err
	})
	reads.Go(func() (err error) {
		o.Health, err = ifFound(health.In(c.Dynamic, namespace).Get(ctx, name))
		return err
	})
	if err := reads.Wait(); err != nil {
		return Objects{}, fmt.Errorf("cannot read revision %s: %w", name, err)
	}
	return o.Owned(), nil
}

func ifFound[T any](object *T, err error) (*T, error) {
	if apierrs.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}

func failed(action string, err error) error {
	if apierrs.IsConflict(err) || apierrs.IsNotFound(err) || apierrs.IsAlreadyExists(err) {
		return fmt.Errorf("cannot %s: %w: %w", action, ErrStale, err)
	}
	return fmt.Errorf("cannot %s: %w", action, err)
}

// operation is a step of a JSON patch.
type operation struct {
	Op    string  `json:"op"`
	Path  string  `json:"path"`
	Value *string `json:"value"`
}

func annotationPath(key string) string {
	return "/metadata/annotations/" + strings.ReplaceAll(key, "/", "~1")
}

func set(annotation, value string) operation {
	return operation{Op: "add", Path: annotationPath(annotation), Value: &value}
}

func remove(annotation string) operation {
	return operation{Op: "remove", Path: annotationPath(annotation)}
}

// failedTest tells a JSON patch's failed test from a denial, which has the same status. An admission
// policy gives causes, and the API server words a webhook's denial itself.
func failedTest(err error) bool {
	var status *apierrs.StatusError
	if !apierrs.IsInvalid(err) || !errors.As(err, &status) {
		return false
	}
	details := status.ErrStatus.Details
	return (details == nil || len(details.Causes) == 0) && !strings.HasPrefix(status.ErrStatus.Message, "admission webhook")
}

// patchAutoscaler changes annotations. It names no resourceVersion, since the autoscaler writes all the time.
func (c Clients) patchAutoscaler(ctx context.Context, o *Objects, changes ...operation) error {
	pa := o.Autoscaler
	sameObject := operation{Op: "test", Path: "/metadata/uid", Value: ptr.To(string(pa.UID))}
	patch, err := json.Marshal(append([]operation{sameObject}, changes...))
	if err != nil {
		return err
	}
	patched, err := c.Serving.AutoscalingV1alpha1().PodAutoscalers(pa.Namespace).Patch(ctx, pa.Name, types.JSONPatchType, patch, metav1.PatchOptions{})
	if failedTest(err) {
		err = fmt.Errorf("%w: %w", ErrStale, err)
	}
	if err != nil {
		return failed("annotate PodAutoscaler "+pa.Name, err)
	}
	o.Autoscaler = patched
	return nil
}

type mergePatch struct {
	Metadata metadataPatch `json:"metadata"`
	Status   *statusPatch  `json:"status,omitempty"`
}

type metadataPatch struct {
	UID             types.UID          `json:"uid,omitempty"`
	ResourceVersion string             `json:"resourceVersion,omitempty"`
	Annotations     map[string]*string `json:"annotations,omitempty"`
}

type statusPatch struct {
	Conditions   duckv1.Conditions `json:"conditions"`
	DesiredScale *int32            `json:"desiredScale,omitempty"`
	ActualScale  *int32            `json:"actualScale,omitempty"`
}

// annotateRevision sets an annotation, or removes it if value is nil.
func (c Clients) annotateRevision(ctx context.Context, o *Objects, key string, value *string) error {
	return c.patchRevision(ctx, o, mergePatch{Metadata: metadataPatch{UID: o.Revision.UID, Annotations: map[string]*string{key: value}}})
}

func (c Clients) patchRevisionStatus(ctx context.Context, o *Objects, status statusPatch) error {
	return c.patchRevision(ctx, o, mergePatch{metadataPatch{ResourceVersion: o.Revision.ResourceVersion}, &status}, "status")
}

func (c Clients) patchRevision(ctx context.Context, o *Objects, change mergePatch, subresource ...string) error {
	patch, err := json.Marshal(change)
	if err != nil {
		return err
	}
	rev := o.Revision
	patched, err := c.Serving.ServingV1().Revisions(rev.Namespace).Patch(ctx, rev.Name, types.MergePatchType, patch, metav1.PatchOptions{}, subresource...)
	if err != nil {
		return failed("update Revision "+rev.Name, err)
	}
	o.Revision = patched
	return nil
}

func (c Clients) patchAutoscalerStatus(ctx context.Context, o *Objects, status statusPatch) error {
	pa := o.Autoscaler
	patch, err := json.Marshal(mergePatch{metadataPatch{ResourceVersion: pa.ResourceVersion}, &status})
	if err != nil {
		return err
	}
	patched, err := c.Serving.AutoscalingV1alpha1().PodAutoscalers(pa.Namespace).Patch(ctx, pa.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	if err != nil {
		return failed("update the status of PodAutoscaler "+pa.Name, err)
	}
	o.Autoscaler = patched
	return nil
}
