package manifest

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/runes"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var kindName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9-]*$`)

var phases = []corev1.PodPhase{corev1.PodPending, corev1.PodRunning, corev1.PodSucceeded, corev1.PodFailed, corev1.PodUnknown}

// ReadPods passes on each Pod and each Event of the input, in order, and passes over other kinds.
func ReadPods(input io.Reader, onPod func(*corev1.Pod), onEvent func(*corev1.Event)) error {
	count := 0
	// Text that is copied from a web page has no-break spaces.
	spaces := runes.Map(func(r rune) rune {
		if r == '\u00a0' {
			return ' '
		}
		return r
	})
	return read(input, spaces, func(o object) error {
		switch strings.ToLower(strings.TrimSpace(o.kind)) {
		case "event":
			event, err := decodeEvent(o.json)
			if err != nil {
				return fmt.Errorf("an Event in it is not valid: %w", err)
			}
			onEvent(event)
		case "pod", "":
			count++
			pod, err := decodePod(o.json)
			if o.kind == "" && err == nil && !isPodStatus(&pod.Status) {
				// It may be a status by itself, as jq .status prints it.
				pod, err = decodePod(fmt.Appendf(nil, `{"status":%s}`, o.json))
			}
			switch {
			case o.kind == "" && (err != nil || !isPodStatus(&pod.Status)):
				return fmt.Errorf("%w, or is cut off: an object has no kind", errNotObjects)
			case err != nil && o.atEnd:
				return fmt.Errorf("pod number %d is not valid, or is cut off: %w", count, err)
			case err != nil:
				return fmt.Errorf("pod number %d is not valid: %w", count, err)
			case o.atEnd && unfinished(pod), o.openEnded && lostStartTime(pod):
				return fmt.Errorf("%w: its last pod has no complete status", errCutOff)
			}
			onPod(pod)
		default:
			if o.atEnd && cutShort(o.kind, "Pod") {
				return errCutOff
			}
			if !kindName.MatchString(o.kind) {
				return fmt.Errorf("%w: %.60q is not a kind", errNotObjects, o.kind)
			}
		}
		return nil
	})
}

// isPodStatus recognises the excerpt of a pod that a bug report often has.
func isPodStatus(s *corev1.PodStatus) bool {
	return slices.Contains(phases, s.Phase) || len(s.ContainerStatuses)+len(s.InitContainerStatuses) > 0
}

// unfinished reports whether a pod lacks what kubectl writes last. It writes keys in the order of
// the alphabet, so a status ends with phase, qosClass, reason and startTime.
func unfinished(pod *corev1.Pod) bool {
	s := &pod.Status
	switch {
	case s.Phase != "":
		lostReason := s.Message != "" && s.Reason == "" && lostStartTime(pod)
		return lostReason || !slices.Contains(phases, s.Phase)
	case s.Reason != "":
		return false
	}
	// A manifest that was never applied has no status, and an excerpt may have nothing else.
	applied := pod.UID != "" || !pod.CreationTimestamp.IsZero()
	return applied || len(pod.Spec.Containers) == 0 && !isPodStatus(s)
}

// lostStartTime reports whether a cluster's pod has a status from its kubelet, but for the last key.
// That alone is no proof of a cut, since people also trim a pod by hand.
func lostStartTime(pod *corev1.Pod) bool {
	s := &pod.Status
	fromKubelet := s.Phase == corev1.PodFailed && s.Message != "" || len(s.ContainerStatuses) > 0
	return fromKubelet && s.StartTime == nil && (pod.UID != "" || pod.ResourceVersion != "")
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
