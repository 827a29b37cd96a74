package cli

import (
	"cmp"
	"errors"
	"io"
	"strconv"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"knative.dev/serving/pkg/apis/serving"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/manifest"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// maxName is the longest name that Kubernetes allows.
const maxName = 253

type explainReport struct {
	Items []explanation `json:"items"`

	pods []dumpedPod
}

type explanation struct {
	Name      string        `json:"name"`
	Namespace string        `json:"namespace"`
	Cause     guard.Cause   `json:"cause"`
	Kind      failure.Kind  `json:"kind"`
	Blame     failure.Blame `json:"blame"`
	Message   string        `json:"message"`
	Hint      string        `json:"hint"`
}

type dumpedPod struct {
	diagnosis.Pod
	// family is shared by the pods of one revision, or of any other one owner.
	family string
}

func (p *plugin) explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain -f FILE",
		Short: "Tell what happened to the pods in a file, with no cluster",
		Long: "Tell what happened to the pods in a file of YAML or JSON, of up to 1 GiB. It needs no cluster.\n\n" +
			"Events in the same file make some causes more precise. Other kinds are passed over.",
		Example: p.examples("A file from a bug report", "explain -f pods.yaml") +
			"\n\n  # The pods of a namespace, with their Events\n  kubectl get pods,events -o json | " + p.name + " explain -f -",
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	output, file := outputFlag(cmd), fileFlag(cmd, "The file of pods")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if *file == "" {
			return usageError(cmd, errors.New("name the file with -f, or pass -f - for standard input"))
		}
		return noArgs(cmd, args)
	}
	cmd.RunE = p.run(func(cmd *cobra.Command, _ []string) error {
		var r explainReport
		err := file.read(cmd, "kubectl get pods -o yaml", func(input io.Reader) (err error) {
			r, err = explain(input)
			return err
		})
		if err != nil {
			return err
		}
		if len(r.Items) == 0 {
			warn(cmd, "there are no pods in the input; to get them, run: kubectl get pods -o yaml")
		}
		return output.print(cmd, r)
	})
	return cmd
}

func explain(input io.Reader) (explainReport, error) {
	var r explainReport
	events := diagnosis.Events{}
	err := manifest.ReadPods(input, func(pod *corev1.Pod) {
		judged := diagnosis.Inspect(pod)
		if completed(pod) && judged.Vague() {
			judged.Failures = nil
		}
		r.pods = append(r.pods, dumpedPod{judged, cmp.Or(pod.Labels[serving.RevisionLabelKey], pod.GenerateName)})
	}, events.Add)
	if err != nil {
		return explainReport{}, err
	}

	r.Items = make([]explanation, len(r.pods))
	for i := range r.pods {
		pod, item := &r.pods[i], &r.Items[i]
		pod.Refine(events)
		item.Name, item.Namespace = failure.Printable(pod.Name, maxName), failure.Printable(pod.Namespace, maxName)
		if tally, failed := pod.Tally(); failed {
			tallies := []guard.Tally{tally}
			item.Cause, item.Kind, item.Blame = tally.Cause, failure.KindOf(tally.Cause), failure.BlameOf(tally.Cause)
			item.Message, item.Hint = failure.Describe(tallies), failure.Hint(tallies)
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
	namespace, family string
	cause             guard.Cause
	stage             diagnosis.Stage
}

type podGroup struct {
	first   explanation
	wait    *diagnosis.Wait
	size    int
	tallies []guard.Tally
}

// groups are in the order of their first pods.
func (r explainReport) groups() (groups []*podGroup) {
	index := map[likeness]*podGroup{}
	for i := range r.pods {
		pod := &r.pods[i]
		key := likeness{namespace: pod.Namespace, family: pod.family, cause: r.Items[i].Cause}
		if key.cause == "" && pod.Wait != nil {
			key.stage = pod.Wait.Stage
		}
		group := index[key]
		if group == nil {
			group = &podGroup{first: r.Items[i], wait: pod.Wait}
			index[key], groups = group, append(groups, group)
		}
		group.size++
		if tally, failed := pod.Tally(); failed {
			group.tallies = append(group.tallies, tally)
		}
	}
	return groups
}

func (r explainReport) draw(page *screen.Page) {
	if len(r.Items) == 0 {
		return
	}
	rows := [][]screen.Cell{screen.Cells("NAMESPACE", "FIRST POD", "PODS", "CAUSE", "BLAME", "WHAT HAPPENED")}
	var fixes [][]screen.Cell
	told := map[string]bool{}
	for _, g := range r.groups() {
		topic, what, hint := string(g.first.Cause), failure.Describe(g.tallies), failure.Hint(g.tallies)
		switch {
		case topic != "":
		case g.wait != nil:
			topic, what, hint = string(g.wait.Stage), "no failure; waiting ("+string(g.wait.Stage)+"): "+g.wait.Detail, g.wait.Hint()
		default:
			what = "no failure"
		}
		row := screen.Cells(g.first.Namespace, g.first.Name, strconv.Itoa(g.size), string(g.first.Cause), string(g.first.Blame), what)
		row[3].Style = screen.Yellow
		rows = append(rows, row)
		if hint != "" && !told[hint] {
			told[hint], fixes = true, append(fixes, screen.Cells(topic+":", hint))
		}
	}
	page.Table("", rows)
	if len(fixes) > 0 {
		page.Heading("What to do")
		page.Table(indent, fixes)
	}
}
