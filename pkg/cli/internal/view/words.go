// Package view holds the plugin's results, and words them for people. Their JSON is a public API.
// It makes no request.
package view

import (
	"fmt"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
)

const (
	// KnName is the plugin's name under kn, and in the controller's messages.
	KnName = "kn revision guard"
	// Indent sets off what belongs to a heading.
	Indent = "  "
)

// Moment writes a time as the guard's messages do, with its date unless that is today's.
func Moment(t, now time.Time) string {
	switch t = t.UTC(); {
	case t.IsZero():
		return ""
	case t.Format(time.DateOnly) == now.UTC().Format(time.DateOnly):
		return t.Format("15:04:05Z")
	}
	return t.Format(time.RFC3339)
}

// ToSecond is the form of times in JSON.
func ToSecond(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }

// Count writes a number with its noun.
func Count[N int | int32 | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Rate writes failures a minute.
func Rate(perMinute float64) string { return strconv.FormatFloat(perMinute, 'f', -1, 64) + "/min" }

// StateCell gives a state its colour.
func StateCell(state guard.State) screen.Cell {
	style := screen.Yellow
	switch state {
	case guard.StateStopped:
		style = screen.Red
	case guard.StateHealthy:
		style = screen.Green
	default:
	}
	return screen.Cell{Text: string(state), Style: style}
}

// RevisionRef is a revision for -o name.
func RevisionRef(name string) runtime.Object {
	return ref(servingv1.SchemeGroupVersion.String(), "Revision", name)
}

// NodeRef is a node for -o name.
func NodeRef(name string) runtime.Object { return ref("v1", "Node", name) }

func ref(apiVersion, kind, name string) runtime.Object {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: apiVersion, Kind: kind}, ObjectMeta: metav1.ObjectMeta{Name: name}}
}
