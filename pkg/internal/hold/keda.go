package hold

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"

	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	"knative.dev/serving/pkg/apis/autoscaling"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// KEDA takes no notice of the class, so a stop also pauses the revision's ScaledObject. Nothing
// watches ScaledObjects: KEDA deletes its HPA during a pause, so that HPA shows when a pause is due.

const (
	pausedReplicasAnnotation = "autoscaling.keda.sh/paused-replicas"
	// pauseAnnotation holds a pauseRecord. It is written and removed in one patch with the pause.
	pauseAnnotation = guard.AnnotationPrefix + "keda-pause"
	pauseVersion    = 1

	scaledObjectKind = "ScaledObject"
)

var scaledObjects = schema.GroupVersionResource{Group: "keda.sh", Version: "v1alpha1", Resource: "scaledobjects"}

type scaledObject struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		ScaleTargetRef struct {
			Name string `json:"name"`
		} `json:"scaleTargetRef"`
	} `json:"spec"`
}

// pauseRecord tells the guard's pause from the owner's.
type pauseRecord struct {
	Version int `json:"version"`
	// Set is the value that the guard wrote, and Before the one that it replaced, if any.
	Set    string  `json:"set"`
	Before *string `json:"before,omitempty"`
}

// ownersPause returns paused-replicas as it would be without the guard. A value that someone has
// set during the hold is the owner's.
func (s *scaledObject) ownersPause() *string {
	current, paused := s.Annotations[pausedReplicasAnnotation]
	var record pauseRecord
	switch err := json.Unmarshal([]byte(s.Annotations[pauseAnnotation]), &record); {
	case !paused:
		return nil
	case err == nil && record.Set == current:
		return record.Before
	}
	return &current
}

// mayUseKEDA is false wherever Knative's own autoscalers are seen at work, so those cost no request.
func (o Objects) mayUseKEDA() bool {
	return o.Autoscaler != nil && withHold(o.Autoscaler.Class(), false) == autoscaling.HPA && o.HPA == nil
}

// pauseKEDA is for a stop that changes no scale, or whose pause someone has removed.
func pauseKEDA(replicas int32) step {
	return func(o *Objects) write {
		if !o.kedaScales || !o.ClassHeld() {
			return nil
		}
		return func(ctx context.Context, c Clients) error { return c.pause(ctx, o, replicas) }
	}
}

func (c Clients) pause(ctx context.Context, o *Objects, replicas int32) error {
	// The held class is what leads a later pass to resumeKEDA.
	if !o.mayUseKEDA() || !o.ClassHeld() {
		return nil
	}
	value := strconv.Itoa(int(replicas))
	// KEDA writes the status all the time, and nothing would show that a changed pause is still due.
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		s, err := c.scaledObject(ctx, o)
		if s == nil || s.Annotations[pausedReplicasAnnotation] == value {
			return err
		}
		record, _ := json.Marshal(pauseRecord{pauseVersion, value, s.ownersPause()}) // Strings always encode.
		return c.annotateScaledObject(ctx, s, &value, ptr.To(string(record)))
	})
	o.kedaScales = o.kedaScales && err != nil
	return err
}

func resumeKEDA(o *Objects) write {
	if !o.mayUseKEDA() {
		return nil
	}
	return func(ctx context.Context, c Clients) error {
		switch s, err := c.scaledObject(ctx, o); {
		case apierrs.IsForbidden(err) && o.kedaScales:
			// A guard that lacks the right has paused nothing, and must still end its holds.
			return nil
		case s == nil || s.Annotations[pauseAnnotation] == "":
			return err
		default:
			return c.annotateScaledObject(ctx, s, s.ownersPause(), nil)
		}
	}
}

// scaledObject returns the one that has the revision's name and scales its Deployment, or nil.
func (c Clients) scaledObject(ctx context.Context, o *Objects) (*scaledObject, error) {
	name := o.Revision.Name
	found, err := c.Dynamic.Resource(scaledObjects).Namespace(o.Revision.Namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrs.IsNotFound(err) || apierrs.IsForbidden(err) && c.lacksKEDA() {
		return nil, nil
	}
	var s scaledObject
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(found.Object, &s)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot read ScaledObject %s: %w", name, err)
	case s.Spec.ScaleTargetRef.Name != DeploymentName(name):
		return nil, nil
	}
	return &s, nil
}

// lacksKEDA is needed because RBAC refuses a request before it is known that there is no such API.
func (c Clients) lacksKEDA() bool {
	_, err := c.Kube.Discovery().ServerResourcesForGroupVersion(scaledObjects.GroupVersion().String())
	return apierrs.IsNotFound(err)
}

// annotateScaledObject removes an annotation whose value is nil.
func (c Clients) annotateScaledObject(ctx context.Context, s *scaledObject, pausedReplicas, record *string) error {
	patch, err := json.Marshal(mergePatch{Metadata: metadataPatch{
		ResourceVersion: s.ResourceVersion,
		Annotations:     map[string]*string{pausedReplicasAnnotation: pausedReplicas, pauseAnnotation: record},
	}})
	if err == nil {
		_, err = c.Dynamic.Resource(scaledObjects).Namespace(s.Namespace).Patch(ctx, s.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	if err != nil {
		return failed("annotate ScaledObject "+s.Name, err)
	}
	return nil
}
