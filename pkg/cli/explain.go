package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/manifest"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// maxName is the longest name that Kubernetes allows.
const maxName = 253

type explainReport struct {
	Items []explanation `json:"items"`

	pods []dumpedPod
	// otherKinds are those that told nothing.
	otherKinds sets.Set[string]
}

type explanation struct {
	Name      string        `json:"name"`
	Namespace string        `json:"namespace"`
	Cause     guard.Cause   `json:"cause"`
	Kind      failure.Kind  `json:"kind"`
	Blame     failure.Blame `json:"blame"`
	Message   string        `json:"message"`
	Hint      string        `json:"hint"`
	// Object is the kind of a workload whose conditions tell of the failure. It is empty for a pod.
	Object string `json:"object,omitempty"`
	view.LastOutput
}

func (e *explanation) title() string {
	if e.Object == "" {
		return cmp.Or(e.Name, "-")
	}
	return strings.ToLower(e.Object) + "/" + e.Name
}

type dumpedPod struct {
	diagnosis.Pod
	// family is shared by the pods of one revision, or of any other one owner.
	family   string
	revision string
	// removed is set for a pod that was deleted before it was ever Ready, and gone once that is its story.
	removed *removedPod
	gone    bool
	// object is the kind of a workload that stands for its pods, and verdict what its conditions say.
	object  string
	verdict failure.Verdict
}

type removedPod struct {
	failure.Removal
	// pod is judged as it stood before.
	pod      diagnosis.Pod
	deadline time.Duration
}

func dump(pod *corev1.Pod) dumpedPod {
	dumped := dumpedPod{Pod: diagnosis.Inspect(pod), family: familyOf(pod), revision: pod.Labels[serving.RevisionLabelKey]}
	if completed(pod) && dumped.Vague() {
		dumped.Failures = nil
	}
	if removal, ok := failure.RemovalOf(pod); ok {
		dumped.removed = &removedPod{removal, diagnosis.Inspect(removal.Before), failure.ProgressDeadline(pod)}
	}
	return dumped
}

// target is what the commands of a hint are to look at.
func (p *dumpedPod) target() failure.Pods {
	if p.object != "" {
		return failure.Pods{Namespace: p.Namespace, Revision: p.revision, Gone: true}
	}
	return failure.Pods{Namespace: p.Namespace, Revision: p.revision, Name: p.Name, Gone: p.gone}
}

type explainOptions struct {
	*env
	output *output
	file   *fileName
}

func newExplainCommand(e *env) *cobra.Command {
	o := &explainOptions{env: e}
	cmd := &cobra.Command{
		Use:   "explain -f FILE",
		Short: "Tell what happened to the pods in a file, with no cluster",
		Long: "Tell what happened to the pods in a file of YAML or JSON, of up to 1 GiB. It needs no cluster.\n\n" +
			"Events in the same file make some causes more precise, and show which pods are stuck. Where no\n" +
			"pod tells, the conditions of a Revision, Service or Deployment do. Other kinds are passed over.",
		Example: e.examples("A file from a bug report", "explain -f pods.yaml") +
			"\n\n  # The pods of a namespace, with their Events\n  kubectl get pods,revisions,deployments,events -o json | " + e.name + " explain -f -",
		Args:              cobra.ArbitraryArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	o.output, o.file = e.addOutputFlags(cmd), fileFlag(cmd, "The file of pods")
	o.output.addShowOutputFlag(cmd)
	return e.bind(cmd, o)
}

func (o *explainOptions) Validate(args []string) error {
	if *o.file == "" || len(args) > 0 {
		return errors.New("name the file with -f, or pass -f - for standard input")
	}
	return nil
}

func (o *explainOptions) Run(_ context.Context, _ []string) error {
	var r explainReport
	err := o.file.read(o.In, "kubectl get pods -o yaml", func(input io.Reader) (err error) {
		r, err = explain(input, o.output.showLogs)
		return err
	})
	if err != nil {
		return err
	}
	if len(r.Items) == 0 {
		o.warn(r.nothingFound() + "; to get them, run: kubectl get pods -o yaml")
	}
	return o.output.print(r)
}

func (r explainReport) nothingFound() string {
	if len(r.otherKinds) == 0 {
		return "there are no pods in the input"
	}
	return "there are no pods in the input, and no failure in its objects of kind " + failure.Printable(strings.Join(sets.List(r.otherKinds), ", "), maxName)
}

func explain(input io.Reader, showOutput bool) (explainReport, error) {
	r := explainReport{otherKinds: sets.New[string]()}
	events, refusals, deadlines := diagnosis.Events{}, newRefusalEvents(), map[types.NamespacedName]time.Duration{}
	err := manifest.ReadDump(input, manifest.Visitor{
		Pod: func(pod *corev1.Pod) {
			refusals.addPod(pod)
			r.pods = append(r.pods, dump(pod))
		},
		Event: func(e *corev1.Event) {
			r.otherKinds.Insert("Event")
			events.Add(e)
			refusals.addEvent(e)
		},
		Workload: func(w *manifest.Workload) {
			r.otherKinds.Insert(w.Kind)
			refusals.workloads[types.NamespacedName{Namespace: w.Namespace, Name: w.Name}] = true
			if w.ProgressDeadline > 0 {
				deadlines[types.NamespacedName{Namespace: w.Namespace, Name: w.Revision}] = w.ProgressDeadline
			}
			if v, failed := verdictOf(w); failed {
				r.pods = append(r.pods, missingPods(w, v))
			}
		},
		Other: func(kind string) { r.otherKinds.Insert(kind) },
	})
	if err != nil {
		return explainReport{}, err
	}
	r.pods = withVerdicts(append(r.pods, refusals.open()...), events, deadlines)

	r.Items = make([]explanation, len(r.pods))
	for i := range r.pods {
		pod, item := &r.pods[i], &r.Items[i]
		item.Name, item.Namespace = failure.Printable(pod.Name, maxName), failure.Printable(pod.Namespace, maxName)
		item.Object = failure.Printable(pod.object, maxName)
		if tally, failed := pod.Tally(); failed {
			tallies := []guard.Tally{tally}
			item.Cause, item.Kind, item.Blame = tally.Cause, failure.KindOf(tally.Cause), failure.BlameOf(tally)
			item.Message, item.Hint = failure.Describe(tallies), failure.Hint(tallies, pod.target())
			if pod.object != "" {
				item.Message = pod.verdict.Describe()
			}
			item.LastOutput = view.NewLastOutput(pod.Output, showOutput)
		}
	}
	return r, nil
}

// completed spots a pod that was meant to end, such as a Job's. A revision has none, but a dump may.
func completed(pod *corev1.Pod) bool {
	policy := pod.Spec.RestartPolicy
	return pod.Status.Phase == corev1.PodSucceeded && (policy == corev1.RestartPolicyNever || policy == corev1.RestartPolicyOnFailure)
}

// likeness is what the pods of one row share.
type likeness struct {
	namespace, family, object string
	cause                     guard.Cause
	variant                   string
	stage                     diagnosis.Stage
}

type podGroup struct {
	first   explanation
	target  failure.Pods
	wait    *diagnosis.Wait
	size    int
	tallies []guard.Tally
	// output is the first that any of its pods has, and outputOf names that pod.
	output   view.LastOutput
	outputOf string
}

// groups are in the order of their first pods.
func (r explainReport) groups() (groups []*podGroup) {
	index := map[likeness]*podGroup{}
	for i := range r.pods {
		pod := &r.pods[i]
		key := likeness{namespace: pod.Namespace, family: pod.family, object: pod.object, cause: r.Items[i].Cause}
		tally, failed := pod.Tally()
		if key.variant = tally.Variant; !failed && pod.Wait != nil {
			key.stage = pod.Wait.Stage
		}
		group := index[key]
		if group == nil {
			group = &podGroup{first: r.Items[i], target: pod.target(), wait: pod.Wait}
			index[key], groups = group, append(groups, group)
		}
		group.size++
		if group.output == (view.LastOutput{}) {
			group.output, group.outputOf = r.Items[i].LastOutput, r.Items[i].title()
		}
		if failed {
			group.tallies = append(group.tallies, tally)
		}
	}
	return groups
}

func (r explainReport) Draw(page *screen.Page) {
	if len(r.Items) == 0 {
		return
	}
	rows := [][]screen.Cell{screen.Cells("NAMESPACE", "FIRST POD", "PODS", "CAUSE", "BLAME", "WHAT HAPPENED")}
	var fixes [][]screen.Cell
	told := map[string]bool{}
	groups := r.groups()
	for _, g := range groups {
		topic, what, hint := string(g.first.Cause), failure.Describe(g.tallies), failure.Hint(g.tallies, g.target)
		switch {
		case g.first.Object != "":
			what = g.first.Message
		case topic != "":
		case g.wait != nil:
			topic, what, hint = string(g.wait.Stage), "no failure; waiting ("+string(g.wait.Stage)+"): "+g.wait.Detail, g.wait.Hint()
		default:
			what = "no failure"
		}
		size := g.size
		if g.first.Object != "" {
			size = 0
		}
		row := screen.Cells(g.first.Namespace, g.first.title(), strconv.Itoa(size), string(g.first.Cause), string(g.first.Blame), what)
		row[3].Style = screen.Yellow
		rows = append(rows, row)
		if hint != "" && !told[hint] {
			told[hint], fixes = true, append(fixes, screen.Cells(topic+":", hint))
		}
	}
	page.Table("", rows)
	if len(fixes) > 0 {
		page.Heading("What to do")
		page.Table(view.Indent, fixes)
	}
	for _, g := range groups {
		g.output.DrawOutput(page, g.outputOf)
	}
}
