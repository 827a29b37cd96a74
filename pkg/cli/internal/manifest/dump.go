package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/serving/pkg/apis/serving"
)

var (
	phases         = []corev1.PodPhase{corev1.PodPending, corev1.PodRunning, corev1.PodSucceeded, corev1.PodFailed, corev1.PodUnknown}
	workloadKinds  = []string{"deployment", "replicaset", "revision", "configuration", "service", "inferenceservice"}
	workloadGroups = []string{"", "apps", serving.GroupName, "serving.kserve.io"}

	kindName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9-]*$`)
	// editedField is one that people edit secrets out of, and that a diagnosis can do without.
	editedField = regexp.MustCompile(`\.(?:labels|annotations|volumes|\w+ontainers\.)`)
	// endlessQuantity takes Kubernetes' parser minutes.
	endlessQuantity = regexp.MustCompile(`"[\d.]+[eE]-\d{4,}"`)
)

// Visitor takes the objects of a dump, in order.
type Visitor struct {
	Pod      func(*corev1.Pod)
	Event    func(*corev1.Event)
	Workload func(*Workload)
	// Other takes the kind of any other object.
	Other func(kind string)
}

// Workload is the part of a Deployment, a ReplicaSet, Knative's Revision, Configuration or Service, or
// an InferenceService that tells whether its pods failed.
type Workload struct {
	Kind     string
	Metadata struct {
		Name, Namespace string
		Labels          map[string]string
		OwnerReferences []metav1.OwnerReference
	}
	Spec   struct{ ProgressDeadlineSeconds int32 }
	Status struct {
		LatestCreatedRevisionName string
		Conditions                []Condition
	}
}

// Condition is a workload's.
type Condition struct {
	Type, Reason, Message string
	// Status is text, or a boolean where YAML has it with no quotes.
	Status json.RawMessage
}

// Is reports whether the condition has this type and status.
func (c Condition) Is(kind string, status corev1.ConditionStatus) bool {
	return c.Type == kind && strings.EqualFold(strings.Trim(string(c.Status), `"`), string(status))
}

// ReadDump reads pods, and what else tells how they failed.
func ReadDump(input io.Reader, v Visitor) error {
	text, err := readText(input, maxInput)
	if err != nil {
		return err
	}
	// Text that is copied from a web page has no-break spaces.
	r := reader{text: replace(text, "\u00a0", " "), visit: v.visit}
	return r.read()
}

func (v Visitor) visit(o object) error {
	group, _, _ := strings.Cut(o.APIVersion, "/")
	switch kind := strings.ToLower(strings.TrimSpace(o.Kind)); {
	case kind == "pod", kind == "":
		pod, err := decodePod(o)
		if err != nil {
			return err
		}
		v.Pod(pod)
	case kind == "event":
		event, err := decodeEvent(o.json)
		if err != nil {
			return fmt.Errorf("an Event is not valid: %w", inPlainWords(err))
		}
		v.Event(event)
	case slices.Contains(workloadKinds, kind) && slices.Contains(workloadGroups, group):
		w := Workload{Kind: o.Kind}
		_ = json.Unmarshal(o.json, &w) // It skips what someone has edited, which must not hide the pods.
		v.Workload(&w)
	case kindName.MatchString(kind):
		v.Other(o.Kind)
	default:
		return fmt.Errorf("%w: %.60q is not a kind", errNotObjects, o.Kind)
	}
	return nil
}

// decodePod also takes the excerpts that bug reports have: a pod with no kind, and a status by itself.
func decodePod(o object) (*corev1.Pod, error) {
	if quantity := endlessQuantity.Find(o.json); quantity != nil {
		return nil, fmt.Errorf("%.40s is not a quantity", quantity)
	}
	var parts struct {
		corev1.Pod
		Status json.RawMessage `json:"status"`
	}
	pod, err := &parts.Pod, json.Unmarshal(o.json, &parts)
	if wrongType := new(json.UnmarshalTypeError); errors.As(err, &wrongType) && editedField.MatchString(wrongType.Field) {
		// The decoder has skipped that value, and read the rest.
		err = nil
	}
	if parts.Status == nil && o.Kind == "" {
		parts.Status = o.json
	}
	if err == nil && parts.Status != nil {
		err = json.Unmarshal(parts.Status, &pod.Status)
	}
	hasPhase := slices.Contains(phases, pod.Status.Phase)
	switch {
	case o.Kind == "" && (err != nil || !hasPhase && len(pod.Status.ContainerStatuses)+len(pod.Status.InitContainerStatuses) == 0):
		return nil, fmt.Errorf("%w: an object has no kind", errNotObjects)
	case err != nil:
		return nil, fmt.Errorf("%.253s is not valid: %w", cmp.Or(pod.Name, "a pod"), inPlainWords(err))
	case o.fromYAML && pod.UID != "" && pod.Status.Reason == "" && !hasPhase:
		// Every pod of a cluster has a phase, and without it this one would pass for healthy.
		return nil, fmt.Errorf("%w: pod %.253q has no phase", errCutOff, pod.Name)
	}
	return pod, nil
}

// decodeEvent reads an Event of either API.
func decodeEvent(text []byte) (*corev1.Event, error) {
	var e struct {
		corev1.Event
		Regarding                                         corev1.ObjectReference
		Note                                              string
		DeprecatedFirstTimestamp, DeprecatedLastTimestamp metav1.Time
		DeprecatedCount                                   int32
	}
	err := json.Unmarshal(text, &e)
	e.InvolvedObject, e.Message, e.Count = cmp.Or(e.InvolvedObject, e.Regarding), cmp.Or(e.Message, e.Note), cmp.Or(e.Count, e.DeprecatedCount)
	e.FirstTimestamp, e.LastTimestamp = cmp.Or(e.FirstTimestamp, e.DeprecatedFirstTimestamp), cmp.Or(e.LastTimestamp, e.DeprecatedLastTimestamp)
	return &e.Event, err
}

func inPlainWords(err error) error {
	var wrongType *json.UnmarshalTypeError
	var wrongTime *time.ParseError
	switch {
	case errors.As(err, &wrongType):
		return fmt.Errorf("its %s cannot be a JSON %s", cmp.Or(strings.TrimPrefix(wrongType.Field, "Pod."), "status"), wrongType.Value)
	case errors.As(err, &wrongTime):
		return fmt.Errorf("the time %.40q is not in the form 2025-01-15T10:00:00Z", wrongTime.Value)
	}
	return err
}
