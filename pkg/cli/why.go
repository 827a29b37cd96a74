package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"knative.dev/pkg/apis"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/cluster"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
	"revisionguard.dev/revision-guard/pkg/internal/ledger"
)

type whyReport struct {
	Controller cluster.Liveness `json:"controller"`
	Items      []story          `json:"items"`
	// Traffic has the Routes that lead to the revision's Configuration.
	Traffic []diagnosis.Traffic `json:"traffic"`

	// untold counts a service's older revisions that have nothing wrong.
	untold int
	// untoldFailed counts those of them that failed in the last day.
	untoldFailed int
	now          time.Time
	// target is the name that the user gave.
	plugin, target string
}

// story is all that is told of one revision.
type story struct {
	revisionStatus
	Message     string                  `json:"message,omitempty"`
	Hint        string                  `json:"hint,omitempty"`
	Next        string                  `json:"next,omitempty"`
	Timeline    []timelineEntry         `json:"timeline"`
	Actions     []guard.Action          `json:"actions"`
	Waiting     []waitingPods           `json:"waiting"`
	Settings    []view.Setting          `json:"settings"`
	Problems    []string                `json:"problems"`
	Quarantines []*diagnosis.Quarantine `json:"quarantines,omitempty"`
	LastDay     *lastDay                `json:"lastDay,omitempty"`

	// GatedPods wait at the guard's scheduling gate.
	GatedPods int `json:"gatedPods"`

	// Debug says how to look into it, where a stop has removed its pods.
	Debug string `json:"debug,omitempty"`

	view.LastOutput

	// traffic is told with a service's first story.
	traffic []diagnosis.Traffic
	// otherHints are the fixes for the causes behind the lead.
	otherHints []string
	// ready is Serving's verdict. Its message is not shown whole: it can quote what a container wrote.
	ready *apis.Condition
}

type timelineEntry struct {
	guard.Tally
	Counted bool `json:"counted"`
}

type waitingPods struct {
	Stage diagnosis.Stage `json:"stage"`
	Count int             `json:"count"`
	// Pod, Node, Since and Detail are those of the pod that has waited longest.
	Pod    string    `json:"pod"`
	Node   string    `json:"node,omitempty"`
	Since  time.Time `json:"since"`
	Detail string    `json:"detail"`
	Hint   string    `json:"hint"`
}

type whyOptions struct {
	*env
	output *output
}

func newWhyCommand(e *env) *cobra.Command {
	o := &whyOptions{env: e}
	cmd := &cobra.Command{
		Use:   "why NAME",
		Short: "Tell what failed in a revision or a service, whose fault it is, and the fix",
		Long: "Tell what failed in a revision or a service, whose fault it is, what the guard did, and the fix.\n\n" +
			"For a service it tells of the newest revision, and of every other that has trouble.",
		Example: e.examples(
			"A service", "why model -n serving",
			"Each component of a KServe InferenceService", "why isvc/model",
			"One revision, for a script", "why model-00001 -o json",
			"A service that has the name of a revision", "why ksvc/model-00001"),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: e.completer(revisionAndServiceNames),
	}
	o.output = e.addOutputFlags(cmd)
	o.output.addShowOutputFlag(cmd)
	return e.bind(cmd, o)
}

func (*whyOptions) Validate([]string) error { return nil }

func (o *whyOptions) Run(ctx context.Context, args []string) error {
	r, err := o.why(ctx, args[0], o.output.showLogs)
	if err != nil {
		return err
	}
	return o.output.print(r)
}

func (o *whyOptions) why(ctx context.Context, name string, showOutput bool) (whyReport, error) {
	namespace, err := o.open()
	if err != nil {
		return whyReport{}, err
	}
	targets, err := o.client.Expand(ctx, namespace, name)
	if err != nil {
		return whyReport{}, err
	}
	r := whyReport{Traffic: []diagnosis.Traffic{}, plugin: o.name, target: name}
	for _, target := range targets {
		if err := o.addStories(ctx, &r, namespace, target, showOutput); err != nil {
			return whyReport{}, err
		}
	}
	r.now = o.client.Now()
	return r, nil
}

// addStories adds those of one revision or service.
func (o *whyOptions) addStories(ctx context.Context, r *whyReport, namespace, name string, showOutput bool) error {
	selection, err := o.client.Find(ctx, namespace, name)
	if errors.As(err, new(cluster.NoRevisionError)) {
		if deleted := o.client.Deleted(ctx, selection, namespace, name); len(deleted) > 0 {
			err = fmt.Errorf("revision %s is deleted; run: %s history %s -n %s", deleted[len(deleted)-1].Revision.Name, o.name, name, namespace)
		}
	}
	if err != nil {
		return err
	}
	slices.SortFunc(selection.Revisions, func(a, b *servingv1.Revision) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(b.Name, a.Name))
	})

	g := o.client.Guard(ctx, namespace)
	r.Controller = g.Controller
	// The traffic may be with a sibling, or could go to one. The selected revisions come first.
	family := o.client.Diagnose(g, o.client.Survey(ctx, selection.Family()))
	revisions := family[:len(selection.Revisions)]
	traffic := diagnosis.TrafficOf(family)
	r.Traffic = append(r.Traffic, traffic...)
	for i := range revisions {
		rev := &revisions[i]
		if !rev.Published && rev.Cause == failure.NodesCordoned {
			if cordoned := o.client.Cordoned(ctx); len(cordoned) > 0 {
				rev.Fix += ". " + failure.CordonedNodes(cordoned)
			}
		}
		s := o.storyOf(rev, g)
		s.addLastWords(rev, showOutput)
		if i == 0 {
			s.traffic, s.Problems = traffic, append(s.Problems, o.client.Misplaced(ctx, namespace, s.Service)...)
		}
		if i > 0 && s.State == guard.StateHealthy && len(s.Waiting) == 0 {
			if r.untold++; s.LastDay != nil {
				r.untoldFailed++
			}
		} else {
			s.Quarantines = o.quarantinesBehind(ctx, slices.Concat(rev.Causes, rev.Uncounted()))
			s.Would = rev.Would(s.Quarantines)
			r.Items = append(r.Items, s)
		}
	}
	return nil
}

func (o *whyOptions) storyOf(r *diagnosis.Revision, g cluster.Guard) story {
	s := story{
		revisionStatus: statusOf(r, nil),
		Message:        strings.ReplaceAll(r.Message, knName, o.name),
		Hint:           r.Fix,
		Next:           view.Next(r, g, o.name),
		Debug:          o.debugAdvice(r, g.Controller),
		Timeline:       timelineOf(r.Causes, r.Uncounted()),
		Actions:        r.ActionsSince(time.Time{}),
		Waiting:        waitingOf(r.Pods),
		GatedPods:      r.GatedPods(),
		Settings:       view.Settings(r.Snapshot.Settings),
		LastDay:        lastDayOf(r, o.client.Now()),
		Problems:       []string{},
		otherHints:     otherHints(r),
		ready:          r.Revision.Status.GetCondition(apis.ConditionReady),
	}
	for _, warning := range r.Snapshot.Warnings {
		s.Problems = append(s.Problems, warning.Message)
	}
	return s
}

// addLastWords adds what a container wrote last, and Knative's own verdict where the guard has none.
func (s *story) addLastWords(r *diagnosis.Revision, showOutput bool) {
	message, hint, output := view.KnativeVerdict(r)
	if s.Message == "" && message != "" {
		s.Message, s.Hint = message, hint
	}
	if s.Message != "" {
		s.LastOutput = view.NewLastOutput(cmp.Or(r.Snapshot.Pods.Output, output), showOutput)
	}
}

// debugAdvice says how to look into a revision whose pods a stop has removed.
func (o *whyOptions) debugAdvice(r *diagnosis.Revision, controller cluster.Liveness) string {
	keepPods := "the annotation " + guard.AnnotationPrefix + "mode=dry-run on " + view.TemplateOf(r)
	name, namespace := r.Revision.Name, r.Revision.Namespace
	switch {
	case !r.PodsLeft().Gone:
		return ""
	case r.DrawsTraffic():
		return fmt.Sprintf("For the last output of a container that crashed, run: kubectl describe revision %s -n %s. "+
			"To get a pod that takes no traffic, deploy the image under another service's name, with %s", name, namespace, keepPods)
	case controller == cluster.NotRunning:
		// A plain release needs the controller.
		return "To get a pod and keep it, deploy with " + keepPods
	}
	return fmt.Sprintf("To get a pod back until the next stop, run: %s release %s -n %s. To keep one, deploy with %s", o.name, name, namespace, keepPods)
}

// otherHints returns the fix for each cause behind the lead.
func otherHints(r *diagnosis.Revision) (hints []string) {
	for rest, told := r.Causes, r.Cause; ; told = failure.Lead(rest) {
		if rest = ledger.Where(rest, func(t guard.Tally) bool { return t.Cause != told }); len(rest) == 0 {
			return hints
		}
		hints = append(hints, failure.Hint(rest, r.PodsLeft()))
	}
}

func timelineOf(counted, uncounted []guard.Tally) []timelineEntry {
	timeline := []timelineEntry{}
	for i, t := range slices.Concat(counted, uncounted) {
		t.First, t.Last = view.ToSecond(t.First), view.ToSecond(t.Last)
		timeline = append(timeline, timelineEntry{Tally: t, Counted: i < len(counted)})
	}
	slices.SortStableFunc(timeline, func(a, b timelineEntry) int { return cmp.Or(a.First.Compare(b.First), a.Last.Compare(b.Last)) })
	return timeline
}

// waitingOf groups the pods that wait by what they wait for.
func waitingOf(pods []diagnosis.Pod) []waitingPods {
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod diagnosis.Pod) bool { return pod.Wait == nil })
	slices.SortStableFunc(pods, func(a, b diagnosis.Pod) int { return a.Wait.Since.Compare(b.Wait.Since) })
	groups := []waitingPods{}
	for _, pod := range pods {
		wait := pod.Wait
		if i := slices.IndexFunc(groups, func(g waitingPods) bool { return g.Stage == wait.Stage }); i >= 0 {
			groups[i].Count++
			continue
		}
		groups = append(groups, waitingPods{
			Stage: wait.Stage, Count: 1, Pod: pod.Name, Node: pod.Node, Since: view.ToSecond(wait.Since), Detail: wait.Detail, Hint: wait.Hint(),
		})
	}
	return groups
}
