package hold

import (
	"context"
	"maps"
	"time"

	apierrs "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/internal/health"
	"revisionguard.dev/revision-guard/pkg/internal/report"
)

// ownsHealth is false for one that an earlier revision of the same name has left.
func (o Objects) ownsHealth() bool {
	return o.Health != nil && o.Health.Status.RevisionUID == o.Revision.UID
}

// stored returns what belongs to the revision. Of an earlier one of its name, that is the history.
func (o Objects) stored() (s v1alpha1.Status) {
	if o.ownsHealth() {
		return o.Health.Status
	}
	if o.Health != nil {
		s.History = o.Health.Status.History
		s.History.FailingUntil = time.Time{}
	}
	return s
}

// Publish writes or deletes the RevisionHealth, as a report says. It fails with ErrStale if that is
// no longer the one in o, whose Revision is nil once it is deleted.
func (c Clients) Publish(ctx context.Context, o *Objects, r report.Report) error {
	switch {
	case r.Expired:
		if err := health.In(c.Dynamic, o.Health.Namespace).Delete(ctx, o.Health); err != nil && !apierrs.IsNotFound(err) {
			return failed("delete RevisionHealth "+o.Health.Name, err)
		}
		o.Health = nil
	case r.Publish != nil:
		want := &v1alpha1.RevisionHealth{Status: *r.Publish}
		if o.Health != nil {
			want.ObjectMeta = o.Health.ObjectMeta
		}
		if o.Revision != nil && !o.ownsHealth() {
			adopt(want, o.Revision)
		}
		saved, err := health.In(c.Dynamic, want.Namespace).Save(ctx, want)
		if err != nil {
			return failed("write RevisionHealth "+want.Name, err)
		}
		o.Health = saved
	}
	return nil
}

// adopt makes the Configuration the owner, so that the history outlasts the revision.
func adopt(h *v1alpha1.RevisionHealth, rev *servingv1.Revision) {
	h.Namespace, h.Name = rev.Namespace, rev.Name
	h.Labels = map[string]string{serving.RevisionLabelKey: rev.Name, serving.RevisionUID: string(rev.UID)}
	maps.Copy(h.Labels, rev.Labels)
	// It would not be kept up to date.
	delete(h.Labels, serving.RoutingStateLabelKey)

	owner := metav1.GetControllerOf(rev)
	if owner == nil {
		owner = metav1.NewControllerRef(rev, rev.GetGroupVersionKind())
	}
	h.OwnerReferences = []metav1.OwnerReference{{APIVersion: owner.APIVersion, Kind: owner.Kind, Name: owner.Name, UID: owner.UID}}
}
