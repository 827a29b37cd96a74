package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/serving/pkg/apis/serving"
)

// plainQuantity leaves out long exponents, which take ParseQuantity minutes.
var plainQuantity = regexp.MustCompile(`^[\d.]{1,20}(?:[A-Za-z]{0,2}|[eE]\d{1,2})$`)

// leanPod is the part of a pod that tells how it failed. The rest is not decoded, so it does no
// harm that someone has edited secrets out of it.
type leanPod struct {
	Metadata leanMeta `json:"metadata"`
	Spec     struct {
		NodeName        string                     `json:"nodeName"`
		RestartPolicy   corev1.RestartPolicy       `json:"restartPolicy"`
		SchedulingGates []corev1.PodSchedulingGate `json:"schedulingGates"`
		InitContainers  []leanContainer            `json:"initContainers"`
		Containers      []leanContainer            `json:"containers"`
		Volumes         optional[[]leanVolume]     `json:"volumes"`
		Resources       *ignored                   `json:"resources"`
	} `json:"spec"`
	Status struct {
		corev1.PodStatus
		InitContainerStatuses      []leanStatus `json:"initContainerStatuses"`
		ContainerStatuses          []leanStatus `json:"containerStatuses"`
		EphemeralContainerStatuses ignored      `json:"ephemeralContainerStatuses"`
	} `json:"status"`
}

type leanMeta struct {
	metav1.ObjectMeta
	Labels      map[string]looseText           `json:"labels"`
	Annotations optional[map[string]looseText] `json:"annotations"`
}

type leanContainer struct {
	Name          string                         `json:"name"`
	Image         string                         `json:"image"`
	RestartPolicy *corev1.ContainerRestartPolicy `json:"restartPolicy"`
	Resources     struct {
		Limits struct {
			Memory looseText `json:"memory"`
		} `json:"limits"`
	} `json:"resources"`
	Ports          optional[[]corev1.ContainerPort] `json:"ports"`
	StartupProbe   optional[*corev1.Probe]          `json:"startupProbe"`
	ReadinessProbe optional[*corev1.Probe]          `json:"readinessProbe"`
}

type leanVolume struct {
	Name  string                    `json:"name"`
	Image *corev1.ImageVolumeSource `json:"image"`
}

// optional is a field that only sharpens a diagnosis. As much of it is read as is valid.
type optional[T any] struct{ value T }

func (o *optional[T]) UnmarshalJSON(text []byte) error {
	_ = json.Unmarshal(text, &o.value)
	return nil
}

type leanStatus struct {
	corev1.ContainerStatus
	Resources          ignored `json:"resources"`
	AllocatedResources ignored `json:"allocatedResources"`
}

// ignored is a field whose value does not matter.
type ignored struct{}

func (*ignored) UnmarshalJSON([]byte) error { return nil }

// looseText is a name or a number, with or without its quotes.
type looseText string

func (t *looseText) UnmarshalJSON(text []byte) error {
	*t = looseText(strings.Trim(string(text), `"`))
	return nil
}

func decodePod(text []byte) (*corev1.Pod, error) {
	var lean leanPod
	if err := json.Unmarshal(text, &lean); err != nil {
		return nil, inPlainWords(err)
	}
	pod := &corev1.Pod{
		ObjectMeta: lean.Metadata.ObjectMeta,
		Spec: corev1.PodSpec{
			NodeName: lean.Spec.NodeName, RestartPolicy: lean.Spec.RestartPolicy, SchedulingGates: lean.Spec.SchedulingGates,
			InitContainers: containers(lean.Spec.InitContainers), Containers: containers(lean.Spec.Containers),
		},
		Status: lean.Status.PodStatus,
	}
	pod.Labels, pod.Annotations = texts(lean.Metadata.Labels), texts(lean.Metadata.Annotations.value)
	for _, v := range lean.Spec.Volumes.value {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: v.Name, VolumeSource: corev1.VolumeSource{Image: v.Image}})
	}
	if lean.Spec.Resources != nil {
		pod.Spec.Resources = &corev1.ResourceRequirements{}
	}
	pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses = statuses(lean.Status.InitContainerStatuses), statuses(lean.Status.ContainerStatuses)
	return pod, nil
}

func texts(loose map[string]looseText) map[string]string {
	all := make(map[string]string, len(loose))
	for key, value := range loose {
		all[key] = string(value)
	}
	return all
}

// Workload is an object that makes pods, and whose conditions say whether that failed.
type Workload struct {
	Kind, Namespace, Name string
	// Revision is the one that it is, belongs to or made last. It is empty if that is not known.
	Revision string
	// Deployment is the owner of a ReplicaSet.
	Deployment string
	// ProgressDeadline is a Deployment's, or zero.
	ProgressDeadline time.Duration
	Conditions       []Condition
}

// Condition is a workload's. Its status is in lower case, since YAML reads False without quotes as false.
type Condition struct {
	Type, Status, Reason, Message string
}

// decodeWorkload never fails, so that one that someone has edited does not hide the pods beside it.
// It reports false for another API's object of the same kind.
func decodeWorkload(o object) (*Workload, bool) {
	var lean struct {
		APIVersion string
		Metadata   struct {
			Name, Namespace string
			Labels          map[string]string
			OwnerReferences []metav1.OwnerReference
		}
		Spec   struct{ ProgressDeadlineSeconds int32 }
		Status struct {
			LatestCreatedRevisionName string
			Conditions                []struct {
				Type, Reason, Message string
				Status                looseText
			}
		}
	}
	_ = json.Unmarshal(o.json, &lean) // It skips a value of the wrong type, and reads the rest.
	w := &Workload{
		Kind: o.kind, Namespace: lean.Metadata.Namespace, Name: lean.Metadata.Name,
		Revision:         cmp.Or(lean.Metadata.Labels[serving.RevisionLabelKey], lean.Status.LatestCreatedRevisionName),
		ProgressDeadline: time.Duration(lean.Spec.ProgressDeadlineSeconds) * time.Second,
	}
	if strings.EqualFold(o.kind, "Revision") {
		w.Revision = w.Name
	}
	for _, owner := range lean.Metadata.OwnerReferences {
		if owner.Kind == "Deployment" {
			w.Deployment = owner.Name
		}
	}
	for _, c := range lean.Status.Conditions {
		w.Conditions = append(w.Conditions, Condition{c.Type, strings.ToLower(string(c.Status)), c.Reason, c.Message})
	}
	group, _, _ := strings.Cut(lean.APIVersion, "/")
	return w, slices.Contains([]string{"", "apps", "extensions", serving.GroupName, "serving.kserve.io"}, group)
}

func containers(lean []leanContainer) []corev1.Container {
	all := make([]corev1.Container, len(lean))
	for i, c := range lean {
		all[i] = corev1.Container{
			Name: c.Name, Image: c.Image, RestartPolicy: c.RestartPolicy,
			Ports: c.Ports.value, StartupProbe: c.StartupProbe.value, ReadinessProbe: c.ReadinessProbe.value,
		}
		if memory := string(c.Resources.Limits.Memory); plainQuantity.MatchString(memory) {
			if limit, err := resource.ParseQuantity(memory); err == nil {
				all[i].Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: limit}
			}
		}
	}
	return all
}

func statuses(lean []leanStatus) []corev1.ContainerStatus {
	all := make([]corev1.ContainerStatus, len(lean))
	for i := range lean {
		all[i] = lean[i].ContainerStatus
	}
	return all
}

// embeddedType is how encoding/json's errors name the structs that leanPod embeds.
var embeddedType = regexp.MustCompile(`\.[A-Z]\w*`)

func inPlainWords(err error) error {
	var wrongType *json.UnmarshalTypeError
	var wrongTime *time.ParseError
	switch {
	case errors.As(err, &wrongType):
		return fmt.Errorf("%s cannot be a JSON %s", embeddedType.ReplaceAllString(wrongType.Field, ""), wrongType.Value)
	case errors.As(err, &wrongTime):
		return fmt.Errorf("the time %.40q is not in the form 2025-01-15T10:00:00Z", wrongTime.Value)
	}
	return err
}
