package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/utils/ptr"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/apis/guard/v1alpha1"
	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/internal/report"
)

// Status is the result of status.
type Status struct {
	Controller cluster.Liveness   `json:"controller"`
	Webhook    guard.WebhookState `json:"webhook,omitempty"`
	Items      []RevisionStatus   `json:"items"`

	// Namespace and Unjudged are those of the cluster.Reading.
	Namespace string `json:"-"`
	Unjudged  bool   `json:"-"`
	existing  []*servingv1.Revision
	// unlisted has the existing revisions that a watch listed earlier.
	unlisted []RevisionStatus
}

// RevisionStatus is how a revision stands now.
type RevisionStatus struct {
	Row
	FailuresPerMinute float64 `json:"failuresPerMinute"`
	ReadyPods         int32   `json:"readyPods"`
	// Replicas is nil if the Deployment is missing or could not be read.
	Replicas *int32    `json:"replicas,omitempty"`
	Retries  int32     `json:"retries"`
	RetryAt  time.Time `json:"retryAt,omitzero"`
	// Avoiding names the nodes that its new pods are steered from.
	Avoiding []string `json:"avoiding,omitempty"`
	// RolledBackTo is the revision that the guard gave this one's traffic.
	RolledBackTo string               `json:"rolledBackTo,omitempty"`
	Would        []diagnosis.Withheld `json:"would,omitempty"`

	held bool
	// bypassed is true while the traffic keeps to an older revision.
	bypassed bool
	fix      string
}

// NewStatus lists each of the reading's revisions.
func NewStatus(r cluster.Reading) Status {
	s := Status{Controller: r.Controller, Webhook: r.Webhook, Items: []RevisionStatus{}, Namespace: r.Namespace, Unjudged: r.Unjudged, existing: r.Existing}
	for i := range r.Revisions {
		s.Items = append(s.Items, newRevisionStatus(&r.Revisions[i]))
	}
	return s
}

func newRevisionStatus(r *diagnosis.Revision) RevisionStatus {
	s := RevisionStatus{
		Row: newRow(r), FailuresPerMinute: r.FailuresPerMinute, ReadyPods: r.ReadyPods(), Avoiding: r.Avoiding, Would: r.Would(),
		RolledBackTo: r.RolledBackTo(), bypassed: r.Snapshot.Traffic.Bypassed, fix: r.Fix,
	}
	if r.Deployment != nil {
		s.Replicas = ptr.To(r.Snapshot.Replicas)
	}
	if r.Hold != nil {
		s.Retries, s.RetryAt, s.held = r.Hold.Retries, ToSecond(r.Hold.RetryAt), true
	}
	return s
}

// Objects is for -o name.
func (r Status) Objects() []runtime.Object { return revisionRefs(r.Items) }

// Draw is for people.
func (r Status) Draw(page *screen.Page) {
	const wouldHeader = "DRY RUN: WOULD"
	rows := [][]screen.Cell{rowHeader("RATE", "READY", "RETRIES", "NEXT RETRY", wouldHeader, "SERVICE", "AVOIDING", "FIX")}
	for _, s := range r.Items {
		retries := ""
		if s.held {
			retries = fmt.Sprint(s.Retries)
		}
		row := s.cells(screen.Cells(Rate(s.FailuresPerMinute), s.ready(), retries, s.nextRetry(page.Now))...)
		row = append(row, screen.Cell{Text: s.would(page.Now), Style: screen.Red})
		rows = append(rows, append(row, screen.Cells(s.Service, strings.Join(s.Avoiding, ","), s.fix)...))
	}
	dryRun := slices.ContainsFunc(r.Items, func(s RevisionStatus) bool { return len(s.Would) > 0 })
	page.List(rows, screen.Only(r.Namespace == "", "NAMESPACE"), screen.Only(dryRun, wouldHeader), screen.Only(page.Wide, "SERVICE", "AVOIDING", "FIX"))
	if page.NoHeaders {
		return
	}
	if len(r.Items) == 0 {
		page.Linef("Nothing is failing, capped or stopped among %s %s.", Count(len(r.existing), "revision"), cluster.In(r.Namespace))
	}
	first := slices.IndexFunc(r.Items, func(s RevisionStatus) bool { return s.State != guard.StateHealthy })
	if first < 0 {
		return
	}
	page.Line()
	for _, s := range r.Items {
		if s.RolledBackTo != "" && s.bypassed {
			page.Linef("%s serves in place of %s. %s", s.RolledBackTo, s.Name, report.GoForward)
		}
	}
	page.Linef("For the fix, run: %s why %s -n %s", page.Program, r.Items[first].Name, r.Items[first].Namespace)
}

func (s RevisionStatus) ready() string {
	if s.Replicas == nil {
		return fmt.Sprintf("%d/?", s.ReadyPods)
	}
	return fmt.Sprintf("%d/%d", s.ReadyPods, *s.Replicas)
}

func (s RevisionStatus) nextRetry(now time.Time) string {
	switch {
	case !s.held:
		return ""
	case s.State == guard.StateRetrying:
		return "under way"
	case s.RolledBackTo != "":
		return "none: rolled back to " + s.RolledBackTo
	case s.RetryAt.IsZero():
		return "none"
	case s.RetryAt.Before(now):
		return Moment(s.RetryAt, now) + " (due)"
	}
	return fmt.Sprintf("%s (in %s)", Moment(s.RetryAt, now), duration.HumanDuration(s.RetryAt.Sub(now)))
}

func (s RevisionStatus) would(now time.Time) string {
	actions := make([]string, len(s.Would))
	for i, w := range s.Would {
		actions[i] = verb(w.Action) + " " + cmp.Or(w.Node, "at "+Moment(w.Time, now))
	}
	return strings.Join(actions, ", ")
}

func verb(action v1alpha1.Action) string { return strings.ReplaceAll(string(action), "-", " ") }
