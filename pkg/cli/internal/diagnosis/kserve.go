package diagnosis

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/internal/hold"
)

// KServe puts these labels on each of its Services, and so on their Routes and revisions.
const (
	InferenceServiceLabel = "serving.kserve.io/inferenceservice"
	ComponentLabel        = "component"
)

// Component is a part of an InferenceService. Each has a Knative Service.
type Component string

// The components.
const (
	Predictor   Component = "predictor"
	Transformer Component = "transformer"
	Explainer   Component = "explainer"
)

// sameSecondGrace is for a status and a change of the same second, of which either may be the later.
const sameSecondGrace = 5 * time.Second

// InferenceService is what the plugin reads of one.
type InferenceService struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Predictor   *ComponentSpec `json:"predictor"`
		Transformer *ComponentSpec `json:"transformer"`
		Explainer   *ComponentSpec `json:"explainer"`
	} `json:"spec"`
	Status struct {
		DeploymentMode string `json:"deploymentMode"`
		Components     map[Component]struct {
			LatestRolledoutRevision string `json:"latestRolledoutRevision"`
		} `json:"components"`
		ModelStatus struct {
			TransitionStatus string `json:"transitionStatus"`
			LastFailureInfo  struct {
				Message string `json:"message"`
			} `json:"lastFailureInfo"`
		} `json:"modelStatus"`
	} `json:"status"`
}

// ComponentSpec is what the plugin reads of one.
type ComponentSpec struct {
	CanaryTrafficPercent *int64 `json:"canaryTrafficPercent"`
}

func (i *InferenceService) spec(c Component) *ComponentSpec {
	return map[Component]*ComponentSpec{Predictor: i.Spec.Predictor, Transformer: i.Spec.Transformer, Explainer: i.Spec.Explainer}[c]
}

// Components lists those that it has. KServe refuses one with no predictor.
func (i *InferenceService) Components() []Component {
	return append([]Component{Predictor}, slices.DeleteFunc([]Component{Transformer, Explainer}, func(c Component) bool { return i.spec(c) == nil })...)
}

// UsesKnative is also true while KServe has yet to choose a mode.
func (i *InferenceService) UsesKnative() bool {
	return slices.Contains([]string{"", "Knative", "Serverless"}, i.Status.DeploymentMode)
}

// Observed reports whether KServe has acted on the last change. It writes the status after the
// Services, and only over the version that it read. observedGeneration cannot tell: KServe copies
// that from a Service.
func (i *InferenceService) Observed(now time.Time) bool {
	var changed, answered time.Time
	for _, write := range i.ManagedFields {
		if write.Time == nil || write.FieldsV1 == nil {
			continue
		}
		has := func(field string) bool { return bytes.Contains(write.FieldsV1.Raw, []byte(`"f:`+field+`"`)) }
		if write.Subresource == "status" {
			answered = latest(now, answered, write.Time.Time)
		} else if has("spec") || has("labels") || has("annotations") {
			changed = latest(now, changed, write.Time.Time)
		}
	}
	return answered.After(changed) || answered.Equal(changed) && now.Sub(changed) >= sameSecondGrace
}

// Refusal is KServe's reason for leaving the Services as they are, or "".
func (i *InferenceService) Refusal() string {
	if model := i.Status.ModelStatus; model.TransitionStatus == "InvalidSpec" {
		return "KServe refuses the InferenceService: " + cmp.Or(model.LastFailureInfo.Message, model.TransitionStatus)
	}
	return ""
}

// Routed reports whether a component's Service gives the latest revision the share that is asked for.
// A patch that only removes canaryTrafficPercent leaves no time for Observed to go by.
func (i *InferenceService) Routed(c Component, service *servingv1.Service) bool {
	spec := i.spec(c)
	if spec == nil || i.Status.Components[c].LatestRolledoutRevision == "" {
		return true
	}
	return latestShare(service.Spec.Traffic) == ptr.Deref(spec.CanaryTrafficPercent, 100)
}

// OfKServe reports whether KServe would undo a change to the object's Service.
func OfKServe(o metav1.Object) bool { return o.GetLabels()[InferenceServiceLabel] != "" }

// canaryCommand sets the latest revision's share. With null, KServe gives it all.
func canaryCommand(o metav1.Object, percent string) string {
	component := Predictor
	if labelled := Component(o.GetLabels()[ComponentLabel]); labelled == Transformer || labelled == Explainer {
		component = labelled
	}
	return fmt.Sprintf(`kubectl patch inferenceservice %s -n %s --type merge -p '{"spec":{"%s":{"canaryTrafficPercent":%s}}}'`,
		o.GetLabels()[InferenceServiceLabel], o.GetNamespace(), component, percent)
}

// moveWithKServe returns no command if neither of the two revisions that KServe can route to works.
func (r routing) moveWithKServe() (command, unpin string) {
	var newestReady, previous *Revision
	for _, live := range r.route.Status.Traffic {
		if ptr.Deref(live.LatestRevision, false) {
			newestReady = newerOf(newestReady, r.find(live.RevisionName))
		}
	}
	if newestReady == nil {
		return "", ""
	} else if !r.unfit(newestReady.Revision.Name) {
		return canaryCommand(r.route, "null"), ""
	}
	if i := slices.IndexFunc(r.route.Spec.Traffic, func(t servingv1.TrafficTarget) bool {
		return t.RevisionName != "" && t.RevisionName != newestReady.Revision.Name
	}); i >= 0 {
		previous = r.find(r.route.Spec.Traffic[i].RevisionName)
	} else if newestReady == r.newest() {
		// KServe goes back from a finished rollout only until another revision is made.
		for i := range r.family {
			if rev := &r.family[i]; rev != newestReady && !rev.Snapshot.InitializedAt.IsZero() {
				previous = newerOf(previous, rev)
			}
		}
	}
	if previous == nil || r.unfit(previous.Revision.Name) {
		return "", ""
	}
	return canaryCommand(r.route, "0"), canaryCommand(r.route, "null")
}

// newerOf takes nil for the oldest.
func newerOf(a, b *Revision) *Revision {
	if a == nil || b != nil && hold.Generation(b.Revision) > hold.Generation(a.Revision) {
		return b
	}
	return a
}
