package hold

import (
	"context"
	"strings"

	"knative.dev/serving/pkg/apis/autoscaling"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

func isHeld(class string) bool {
	return strings.HasSuffix(class, guard.HeldClassSuffix)
}

// withHold returns a class with or without the suffix, however often it had it.
func withHold(class string, held bool) string {
	for isHeld(class) {
		class = strings.TrimSuffix(class, guard.HeldClassSuffix)
	}
	if held {
		return class + guard.HeldClassSuffix
	}
	return class
}

// ClassHeld reports whether a held class keeps the autoscaler away, or will once Serving copies it.
func (o Objects) ClassHeld() bool {
	if class, ok := o.copiedClass(); ok && isHeld(class) {
		return true
	}
	return o.autoscalerHeld()
}

func (o Objects) autoscalerHeld() bool {
	return o.Autoscaler != nil && isHeld(o.Autoscaler.Class())
}

// copiedClass returns the Revision's own class, if Serving keeps copying it to the PodAutoscaler.
// It does from 1.21, which is also when it stopped putting the class in the pod template. Before
// that, changing the Revision's class would restart its pods.
func (o Objects) copiedClass() (string, bool) {
	class, ok := o.Revision.Annotations[autoscaling.ClassAnnotationKey]
	if !ok || o.Deployment == nil {
		// Without the Deployment there is no telling, but only 1.21 gets a held class from us.
		return class, isHeld(class)
	}
	_, inTemplate := o.Deployment.Spec.Template.Annotations[autoscaling.ClassAnnotationKey]
	return class, !inTemplate
}

func revisionClass(held bool) step {
	return func(o *Objects) write {
		class, ok := o.copiedClass()
		if !ok || isHeld(class) == held {
			return nil
		}
		return func(ctx context.Context, c Clients) error {
			want := withHold(class, held)
			return c.annotateRevision(ctx, o, autoscaling.ClassAnnotationKey, &want)
		}
	}
}

func holdAutoscalerClass(o *Objects) write {
	if o.Autoscaler == nil || o.autoscalerHeld() {
		return nil
	}
	return func(ctx context.Context, c Clients) error {
		return c.patchAutoscaler(ctx, o, set(autoscaling.ClassAnnotationKey, withHold(o.Autoscaler.Class(), true)))
	}
}

func restoreAutoscalerClass(o *Objects) write {
	if !o.autoscalerHeld() {
		return nil
	}
	return func(ctx context.Context, c Clients) error {
		changes := []operation{set(autoscaling.ClassAnnotationKey, withHold(o.Autoscaler.Class(), false))}
		// Knative's webhook gives an empty metric to a PodAutoscaler that is created with a held class,
		// and refuses that with the real class. Once it is removed, the webhook fills in the right one.
		if metric, ok := o.Autoscaler.Annotations[autoscaling.MetricAnnotationKey]; ok && metric == "" {
			changes = append(changes, remove(autoscaling.MetricAnnotationKey))
		}
		return c.patchAutoscaler(ctx, o, changes...)
	}
}
