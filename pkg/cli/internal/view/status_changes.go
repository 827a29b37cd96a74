package view

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	"k8s.io/utils/ptr"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
)

// Following keeps track of the revisions that have left the list, so that a watch can tell of their
// deletion. A deleted Service's verdicts may go before its revisions do.
func (r Status) Following(before Status) Status {
	r.unlisted = slices.DeleteFunc(slices.Concat(before.Items, before.unlisted), func(s RevisionStatus) bool { return r.lists(s) || !r.has(s) })
	return r
}

func (r Status) lists(s RevisionStatus) bool {
	return slices.ContainsFunc(r.Items, func(item RevisionStatus) bool { return item.Name == s.Name && item.Namespace == s.Namespace })
}

func (r Status) has(s RevisionStatus) bool {
	return slices.ContainsFunc(r.existing, func(rev *servingv1.Revision) bool { return rev.Name == s.Name && rev.Namespace == s.Namespace })
}

// StatusChanges is what a watch has found. Before is nil at its start.
type StatusChanges struct {
	Before *Status
	After  Status
	// Selected is true with -l, where a revision that loses a label looks like one that is deleted.
	Selected bool
}

// SameReport is true if a program would learn nothing new.
func (c StatusChanges) SameReport() bool {
	b, a := c.Before, c.After
	return b != nil && b.Controller == a.Controller && b.Webhook == a.Webhook && slices.EqualFunc(b.Items, a.Items, RevisionStatus.same)
}

// None reports whether there is nothing to draw.
func (c StatusChanges) None() bool {
	return c.SameReport() && len(c.Before.unlisted) == len(c.After.unlisted)
}

// same passes over the rate, which changes with the clock, and what no line shows.
func (s RevisionStatus) same(other RevisionStatus) bool {
	s.FailuresPerMinute, s.bypassed, s.fix = other.FailuresPerMinute, other.bypassed, other.fix
	return reflect.DeepEqual(s, other)
}

// Draw adds one dated line for each revision that has changed.
func (c StatusChanges) Draw(page *screen.Page) {
	if c.Before == nil && len(c.After.Items) == 0 {
		c.After.Draw(page)
	}
	line := func(s RevisionStatus, news string) {
		page.Linef("%s %s/%s %s", page.Now.UTC().Format(time.RFC3339), s.Namespace, s.Name, news)
	}
	before := ptr.Deref(c.Before, Status{})
	for _, s := range c.After.Items {
		if !slices.ContainsFunc(before.Items, s.same) {
			line(s, s.sentence(page.Now))
		}
	}
	for _, old := range slices.Concat(before.Items, before.unlisted) {
		switch {
		case c.After.lists(old):
		case !c.After.has(old) && c.Selected:
			line(old, "is deleted, or no longer has the labels")
		case !c.After.has(old):
			line(old, "is deleted")
		case !before.lists(old):
		case old.State == guard.StateHealthy:
			line(old, "is no longer the newest")
		default:
			line(old, "is no longer failing or held")
		}
	}
}

func (s RevisionStatus) sentence(now time.Time) string {
	text := "is " + string(s.State)
	if s.Cause != "" {
		text += ": " + string(s.Cause)
	}
	text += fmt.Sprintf(", %s, %s, %s Ready", Count(s.Failures, "failure"), Rate(s.FailuresPerMinute), s.ready())
	if s.held {
		text += "; next retry " + s.nextRetry(now)
	}
	if len(s.Would) > 0 {
		text += "; dry run, would " + s.would(now)
	}
	return text
}
