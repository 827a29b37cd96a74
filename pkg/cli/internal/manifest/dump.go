package manifest

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var kindName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9-]*$`)

var phases = []corev1.PodPhase{corev1.PodPending, corev1.PodRunning, corev1.PodSucceeded, corev1.PodFailed, corev1.PodUnknown}

// Visitor takes the objects of a dump, in order.
type Visitor struct {
	Pod   func(*corev1.Pod)
	Event func(*corev1.Event)
	// Workload takes a Deployment, a ReplicaSet, Knative's Revision, Configuration or Service, or an InferenceService.
	Workload func(*Workload)
	// Other takes the kind of any other object.
	Other func(kind string)
}

// ReadDump reads pods, and what else tells how they failed.
func ReadDump(input io.Reader, v Visitor) error {
	text, err := openText(input, MaxInput)
	if err != nil {
		return err
	}
	pods := 0
	objects := walker{visit: func(o object) error {
		switch strings.ToLower(strings.TrimSpace(o.kind)) {
		case "pod", "":
			pods++
			pod, err := podOf(o, pods)
			if err != nil {
				return err
			}
			v.Pod(pod)
		case "event":
			event, err := decodeEvent(o.json)
			if err != nil {
				return fmt.Errorf("an Event in it is not valid: %w", err)
			}
			v.Event(event)
		case "deployment", "replicaset", "revision", "configuration", "service", "inferenceservice":
			if w, ok := decodeWorkload(o); ok {
				v.Workload(w)
			} else {
				v.Other(o.kind)
			}
		default:
			if !kindName.MatchString(o.kind) {
				return fmt.Errorf("%w: %.60q is not a kind", errNotObjects, o.kind)
			}
			v.Other(o.kind)
		}
		return nil
	}}
	// Text that is copied from a web page has no-break spaces.
	return objects.file(transform.NewReader(text, runes.Map(func(r rune) rune {
		if r == '\u00a0' {
			return ' '
		}
		return r
	})))
}

func podOf(o object, number int) (*corev1.Pod, error) {
	pod, err := decodePod(o.json)
	if o.kind == "" && err == nil && !isPodStatus(&pod.Status) {
		// It may be a status by itself, as jq .status prints it.
		pod, err = decodePod(fmt.Appendf(nil, `{"status":%s}`, o.json))
	}
	switch {
	case o.kind == "" && (err != nil || !isPodStatus(&pod.Status)):
		return nil, fmt.Errorf("%w: an object has no kind", errNotObjects)
	case err != nil:
		return nil, fmt.Errorf("pod number %d is not valid: %w", number, err)
	case o.wholeYAML && pod.UID != "" && pod.Status.Reason == "" && !slices.Contains(phases, pod.Status.Phase):
		// Every pod of a cluster has a phase, and without it this one would pass for healthy.
		return nil, fmt.Errorf("%w: pod number %d has no phase", errCutOff, number)
	}
	return pod, nil
}

// isPodStatus recognises the excerpt of a pod that a bug report often has.
func isPodStatus(s *corev1.PodStatus) bool {
	return slices.Contains(phases, s.Phase) || len(s.ContainerStatuses)+len(s.InitContainerStatuses) > 0
}

// decodeEvent reads an Event of either API.
func decodeEvent(text []byte) (*corev1.Event, error) {
	var event corev1.Event
	if err := json.Unmarshal(text, &event); err != nil || event.InvolvedObject.Name != "" {
		return &event, err
	}
	var e eventsv1.Event
	if err := json.Unmarshal(text, &e); err != nil {
		return nil, err
	}
	return &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: e.Namespace, CreationTimestamp: e.CreationTimestamp},
		InvolvedObject: e.Regarding, Reason: e.Reason, Message: e.Note, EventTime: e.EventTime, Series: event.Series,
		FirstTimestamp: e.DeprecatedFirstTimestamp, LastTimestamp: e.DeprecatedLastTimestamp, Count: e.DeprecatedCount,
	}, nil
}
