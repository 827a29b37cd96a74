package diagnosis

import (
	"slices"
	"strconv"
	"strings"

	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"
)

// Knative does not export these.
const (
	// reasonUnreconciled is on an object whose reconcile failed, though it claims to have seen the new generation.
	reasonUnreconciled = "NewObservedGenFailure"
	// reasonOutOfDate is on a Service whose Configuration has yet to see its new generation.
	reasonOutOfDate = "OutOfDate"
	// creationFailed tells a Configuration's own message from one that quotes a container, with the same reason.
	creationFailed = "Revision creation failed"
)

// Newest returns the revision of a Service's present template. It returns nil until each object on
// the way there has caught up, since each names the previous revision until then. refusal is set if
// Knative cannot make the revision.
func Newest(service *servingv1.Service, config *servingv1.Configuration, revisions []*servingv1.Revision) (newest *servingv1.Revision, refusal string) {
	status := service.Status
	passedOn := status.GetCondition(servingv1.ServiceConditionConfigurationsReady)
	switch {
	case status.ObservedGeneration != service.Generation:
		return nil, ""
	case passedOn.IsFalse() && (passedOn.Reason == servingv1.ReasonNotOwned || strings.HasPrefix(passedOn.Message, creationFailed)):
		return nil, passedOn.Message
	case status.GetCondition(servingv1.ServiceConditionReady).GetReason() == reasonUnreconciled,
		passedOn.GetReason() == reasonOutOfDate, passedOn.GetReason() == reasonUnreconciled,
		config == nil, config.Status.ObservedGeneration != config.Generation,
		config.Status.LatestCreatedRevisionName != status.LatestCreatedRevisionName:
		return nil, ""
	}
	i := slices.IndexFunc(revisions, func(rev *servingv1.Revision) bool {
		if rev.Name != status.LatestCreatedRevisionName {
			return false
		} else if chosen := service.Spec.Template.Name; chosen != "" {
			// A template that names its revision may go back to one of an earlier generation.
			return rev.Name == chosen
		}
		return rev.Labels[serving.ConfigurationGenerationLabelKey] == strconv.FormatInt(config.Generation, 10)
	})
	if i < 0 {
		return nil, ""
	}
	return revisions[i], ""
}
