package view

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"
	"knative.dev/pkg/apis"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/history"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

// stageCauses has the cause that the guard gives a pod which has waited too long at a stage.
var stageCauses = map[diagnosis.Stage]guard.Cause{
	diagnosis.StageVolume: failure.VolumeUnavailable, diagnosis.StageSandbox: failure.SandboxFailed,
	diagnosis.StageNeverReady: failure.NeverReady, diagnosis.StageNotReady: failure.ReadinessLost,
}

// Why is the result of why.
type Why struct {
	Controller cluster.Liveness `json:"controller"`
	Items      []*Story         `json:"items"`
	// Traffic has the Routes that lead to the revisions' Configurations.
	Traffic []diagnosis.Traffic `json:"traffic"`

	// hidden are a service's older revisions that have nothing wrong.
	hidden []*Story
	guard  cluster.Guard
	plugin string
	now    time.Time
}

// Story is all that why tells of one revision.
type Story struct {
	RevisionStatus
	Message     string                  `json:"message,omitempty"`
	Hint        string                  `json:"hint,omitempty"`
	Next        string                  `json:"next,omitempty"`
	Timeline    []TimelineEntry         `json:"timeline"`
	Actions     []guard.Action          `json:"actions"`
	Waiting     []WaitingPods           `json:"waiting"`
	Settings    []Setting               `json:"settings"`
	Problems    []string                `json:"problems"`
	Quarantines []*diagnosis.Quarantine `json:"quarantines,omitempty"`
	LastDay     *LastDay                `json:"lastDay,omitempty"`
	// GatedPods wait at the guard's scheduling gate.
	GatedPods int `json:"gatedPods"`
	// Debug says how to look into it, where a stop has removed its pods.
	Debug string `json:"debug,omitempty"`
	LastOutput

	revision *diagnosis.Revision
}

// WaitingPods are those at one stage.
type WaitingPods struct {
	Stage diagnosis.Stage `json:"stage"`
	Count int             `json:"count"`
	// Pod, Node, Since and Detail are those of the pod that has waited longest.
	Pod    string    `json:"pod"`
	Node   string    `json:"node,omitempty"`
	Since  time.Time `json:"since"`
	Detail string    `json:"detail"`
	Hint   string    `json:"hint"`
}

// LastDay sums up a revision's history.
type LastDay struct {
	Failures int64       `json:"failures"`
	Cause    guard.Cause `json:"cause"`
	First    time.Time   `json:"first"`
	Last     time.Time   `json:"last"`
	Message  string      `json:"message"`
}

// NewWhy has no revision yet.
func NewWhy(g cluster.Guard, plugin string, now time.Time) *Why {
	return &Why{Controller: g.Controller, Traffic: []diagnosis.Traffic{}, guard: g, plugin: plugin, now: now}
}

// Add tells of a revision if it is named or has trouble. problems are those of its Service.
func (w *Why) Add(r *diagnosis.Revision, problems []string, showOutput bool) {
	s := &Story{
		RevisionStatus: newRevisionStatus(r),
		Message:        strings.ReplaceAll(r.Message, KnName, w.plugin),
		Hint:           r.Fix,
		Next:           Next(r, w.guard, w.plugin),
		Debug:          debugAdvice(r, w.guard, w.plugin),
		Timeline:       timelineOf(r.Causes, r.Uncounted()),
		Actions:        r.ActionsSince(time.Time{}),
		Waiting:        waitingOf(r.Pods),
		Settings:       Settings(r.Snapshot.Settings),
		Problems:       append([]string{}, problems...),
		Quarantines:    r.Quarantines,
		LastDay:        lastDayOf(r, w.now),
		GatedPods:      r.GatedPods(),
		revision:       r,
	}
	if !r.Named && s.State == guard.StateHealthy && len(s.Waiting) == 0 {
		w.hidden = append(w.hidden, s)
		return
	}
	for _, warning := range r.Snapshot.Warnings {
		s.Problems = append(s.Problems, warning.Message)
	}
	message, hint, output := KnativeVerdict(r)
	if s.Message == "" && message != "" {
		s.Message, s.Hint = message, hint
	}
	if s.Message != "" {
		s.LastOutput = NewLastOutput(cmp.Or(r.Snapshot.Pods.Output, output), showOutput)
	}
	for _, t := range r.Traffic {
		if !slices.ContainsFunc(w.Traffic, func(known diagnosis.Traffic) bool { return reflect.DeepEqual(known, t) }) {
			w.Traffic = append(w.Traffic, t)
		}
	}
	w.Items = append(w.Items, s)
}

// waitingOf groups the pods that wait by what they wait for.
func waitingOf(pods []diagnosis.Pod) []WaitingPods {
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod diagnosis.Pod) bool { return pod.Wait == nil })
	slices.SortStableFunc(pods, func(a, b diagnosis.Pod) int { return a.Wait.Since.Compare(b.Wait.Since) })
	groups := []WaitingPods{}
	for _, pod := range pods {
		wait := pod.Wait
		if i := slices.IndexFunc(groups, func(g WaitingPods) bool { return g.Stage == wait.Stage }); i >= 0 {
			groups[i].Count++
			continue
		}
		groups = append(groups, WaitingPods{
			Stage: wait.Stage, Count: 1, Pod: pod.Name, Node: pod.Node, Since: ToSecond(wait.Since), Detail: wait.Detail, Hint: wait.Hint(),
		})
	}
	return groups
}

// lastDayOf returns nil if nothing failed.
func lastDayOf(r *diagnosis.Revision, now time.Time) *LastDay {
	tallies := ledger.Merge(r.FailuresSince(now.Add(-history.Span)))
	if len(tallies) == 0 {
		return nil
	}
	return &LastDay{
		Failures: ledger.Total(tallies), Cause: failure.Lead(tallies), Message: failure.Describe(tallies),
		First: ToSecond(ledger.First(tallies)), Last: ToSecond(ledger.Last(tallies)),
	}
}

// Objects is for -o name.
func (w *Why) Objects() []runtime.Object { return revisionRefs(w.Items) }

// Draw is for people.
func (w *Why) Draw(page *screen.Page) {
	for i, s := range w.Items {
		if i > 0 {
			page.Line()
		}
		page.Line(s.headline()...)
		s.block(page).Draw(page)
		s.DrawOutput(page, s.Name)
		drawPast(page, s.Timeline, s.Actions)
		s.drawWaiting(page)
		s.drawSettings(page)
	}
	if len(w.hidden) > 0 {
		page.Line()
		page.Linef("Not shown: %s with nothing failing.", Count(len(w.hidden), "older revision"))
	}
	services := sets.New[string]()
	failed := slices.DeleteFunc(slices.Clone(w.hidden), func(s *Story) bool { return s.LastDay == nil })
	for _, s := range failed {
		services.Insert(s.Service)
	}
	if len(failed) > 0 {
		page.Linef("%d of them had failures in the last day: run %s history %s -n %s --since 24h",
			len(failed), page.Program, strings.Join(sets.List(services), " "), failed[0].Namespace)
	}
}

// knativeReady is Serving's verdict. Its message is not shown whole: it can quote what a container wrote.
func (s *Story) knativeReady() *apis.Condition {
	return s.revision.Revision.Status.GetCondition(apis.ConditionReady)
}

func (s *Story) headline() []screen.Cell {
	var rest string
	switch {
	case s.State == guard.StateHealthy && (len(s.Waiting) > 0 || !s.knativeReady().IsTrue()):
		return []screen.Cell{s.title(), {Text: "has no failure that the guard counts", Style: screen.Yellow}}
	case s.State == guard.StateHealthy && s.LastDay != nil:
		rest = " now, but had failures in the last day: " + string(s.LastDay.Cause)
	case s.Cause != "":
		rest = ": " + string(s.Cause)
	}
	return []screen.Cell{s.title(), {Text: "is "}, StateCell(s.State), {Text: rest}}
}

func (s *Story) block(page *screen.Page) Block {
	block := NewBlock(s.Message, s.Blame, s.Hint)
	for _, hint := range otherHints(s.revision) {
		block.Add("Also", hint)
	}
	for _, q := range s.Quarantines {
		block.Add("Node", describeQuarantine(page, q))
	}
	if len(s.Would) > 0 {
		block.Add("Dry run", "The guard would "+s.would(page.Now))
	}
	if s.FailuresPerMinute > 0 {
		block.Add("Rate", Rate(s.FailuresPerMinute))
	}
	if day := s.LastDay; day != nil && day.Failures > s.Failures {
		block.Add("Last day", fmt.Sprintf("%s, the last at %s: %s. For all of it, run: %s history %s -n %s --since 24h",
			Count(day.Failures, "failure"), Moment(day.Last, page.Now), day.Message, page.Program, s.Name, s.Namespace))
	}
	block.Add("Next", s.Next)
	block.Add("Debug", s.Debug)
	if s.GatedPods > 0 {
		block.Add("Gated", Count(s.GatedPods, "new pod")+" waiting at the guard's scheduling gate, on no node")
	}
	block.Add("Now", s.ready()+" pods Ready; "+s.describeKnativeReady())
	block.addTraffic(s.revision.Traffic)
	return block
}

func (s *Story) describeKnativeReady() string {
	ready := s.knativeReady()
	if ready == nil {
		return "Knative has not judged the revision yet"
	}
	text := "Knative says Ready=" + string(ready.Status)
	if ready.Reason != "" {
		text += " (" + ready.Reason + ")"
	}
	if s.State == guard.StateHealthy && ready.IsFalse() {
		text += fmt.Sprintf("; for its message, run: kubectl describe revision %s -n %s", s.Name, s.Namespace)
	}
	return text
}

func (s *Story) drawWaiting(page *screen.Page) {
	if len(s.Waiting) > 0 {
		page.Heading("Pods that wait")
	}
	for _, w := range s.Waiting {
		who := w.Pod
		if w.Node != "" {
			who += " on " + w.Node
		}
		if w.Count > 1 {
			who += fmt.Sprintf(" and %d more", w.Count-1)
		}
		page.Line(screen.Cell{Text: Indent + string(w.Stage), Style: screen.Yellow},
			screen.Cell{Text: fmt.Sprintf(" for %s: %s", duration.HumanDuration(page.Now.Sub(w.Since)), who)})
		if slices.ContainsFunc(s.revision.Causes, func(t guard.Tally) bool { return t.Cause == stageCauses[w.Stage] }) {
			// The verdict has given the fix.
			w.Hint = ""
		}
		page.Table(Indent+Indent, NewBlock(w.Detail, "", w.Hint))
	}
}

func (s *Story) drawSettings(page *screen.Page) {
	defaults := Settings(config.Defaults())
	var changed []Setting
	var unknown []string
	for _, own := range s.Settings {
		if own.Source == config.Assumed {
			unknown = append(unknown, own.Key)
		} else if !slices.ContainsFunc(defaults, func(d Setting) bool { return d.Key == own.Key && d.Value == own.Value }) {
			changed = append(changed, own)
		}
	}
	if len(changed) > 0 {
		page.Heading("Settings that differ from the default")
		DrawSettings(page, Indent, changed)
	}
	if len(unknown) > 0 {
		page.Heading("Settings whose value is unknown")
		page.Linef("%s%s", Indent, strings.Join(unknown, ", "))
	}
	if len(s.Problems) > 0 {
		page.Heading("Problems")
	}
	for _, problem := range s.Problems {
		page.Line(screen.Cell{Text: Indent + problem, Style: screen.Yellow})
	}
}
