package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/diagnosis"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

type explainOptions struct {
	*env
	output *output
	file   fileName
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
	o.file.addFlag(cmd, "The file of pods")
	o.output = e.addOutputFlags(cmd)
	o.output.addShowOutputFlag(cmd)
	return e.bind(cmd, o)
}

func (o *explainOptions) Validate(args []string) error {
	if o.file == "" || len(args) > 0 {
		return errors.New("name the file with -f, or pass -f - for standard input")
	}
	return nil
}

func (o *explainOptions) Run(context.Context, []string) error {
	const goodCommand = "kubectl get pods -o yaml"
	var findings []diagnosis.Finding
	var otherKinds []string
	err := o.file.read(o.In, goodCommand, func(input io.Reader) (err error) {
		findings, otherKinds, err = diagnosis.ReadDump(input)
		return err
	})
	switch {
	case err != nil:
		return err
	case len(findings) == 0 && len(otherKinds) == 0:
		o.warn("there are no pods in the input; to get them, run: " + goodCommand)
	case len(findings) == 0:
		o.warn(fmt.Sprintf("there are no pods in the input, and no failure in its objects of kind %.250s; to get them, run: %s", strings.Join(otherKinds, ", "), goodCommand))
	}
	r := explainReport{Items: make([]explanation, len(findings))}
	for i := range findings {
		r.Items[i] = explain(&findings[i], o.output.showLogs)
	}
	return o.output.print(r)
}

type explainReport struct {
	Items []explanation `json:"items"`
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
	// Gated is true of a pod that waits at the guard's scheduling gate.
	Gated bool `json:"gated,omitempty"`
	view.LastOutput

	finding *diagnosis.Finding
}

func explain(f *diagnosis.Finding, showOutput bool) explanation {
	name := func(text string) string { return failure.Printable(text, validation.DNS1123SubdomainMaxLength) }
	e := explanation{Name: name(f.Name), Namespace: name(f.Namespace), Object: name(f.Object), Gated: f.Gated() && !f.Deleting, finding: f}
	if tally, failed := f.Tally(); failed {
		e.Cause, e.Kind, e.Blame = tally.Cause, failure.KindOf(tally.Cause), failure.BlameOf(tally)
		e.Message, e.Hint = failure.Describe([]guard.Tally{tally}), failure.Hint([]guard.Tally{tally}, f.Target())
		e.LastOutput = view.NewLastOutput(f.Output, showOutput)
	}
	if f.Object != "" {
		e.Message = f.Verdict.Describe()
	}
	return e
}

func (e *explanation) title() string {
	if e.Object == "" {
		return cmp.Or(e.Name, "-")
	}
	return strings.ToLower(e.Object) + "/" + e.Name
}

// topic is the cause, or what a pod that has not failed waits for.
func (e *explanation) topic() string {
	switch {
	case e.Cause != "":
		return string(e.Cause)
	case e.Gated:
		return "Paced"
	case e.finding.Wait != nil:
		return string(e.finding.Wait.Stage)
	}
	return ""
}

// explainRow is the items that are alike.
type explainRow struct {
	first   *explanation
	pods    int
	tallies []guard.Tally
	// withOutput is the first that has a last output.
	withOutput *explanation
}

// rows are in the order of their first items.
func (r explainReport) rows() (rows []*explainRow) {
	type likeness struct {
		family                 types.NamespacedName
		object, topic, variant string
		failed                 bool
	}
	index := map[likeness]*explainRow{}
	for i := range r.Items {
		item := &r.Items[i]
		tally, failed := item.finding.Tally()
		key := likeness{item.finding.Family, item.Object, item.topic(), tally.Variant, failed}
		if index[key] == nil {
			index[key] = &explainRow{first: item}
			rows = append(rows, index[key])
		}
		row := index[key]
		if item.Object == "" {
			row.pods++
		}
		if failed {
			row.tallies = append(row.tallies, tally)
		}
		if row.withOutput == nil && item.LastOutput != (view.LastOutput{}) {
			row.withOutput = item
		}
	}
	return rows
}

func (row *explainRow) words(plugin string) (what, hint string) {
	switch e, f := row.first, row.first.finding; {
	case e.Object != "":
		return e.Message, e.Hint
	case e.Cause != "":
		return failure.Describe(row.tallies), failure.Hint(row.tallies, f.Target())
	case e.Gated:
		command := plugin + " status -A"
		if f.Revision != "" && f.Namespace != "" {
			command = fmt.Sprintf("%s why %s -n %s", plugin, f.Revision, f.Namespace)
		}
		return "paced by the guard: waiting at the scheduling gate " + guard.SchedulingGate,
			"Earlier pods of the revision failed, so the guard lets new ones start a few at a time. To see why, run: " + command
	case f.Wait != nil:
		return fmt.Sprintf("no failure; waiting (%s): %s", f.Wait.Stage, f.Wait.Detail), f.Wait.Hint()
	}
	return "no failure", ""
}

func (r explainReport) Draw(page *screen.Page) {
	rows := r.rows()
	if len(rows) == 0 {
		return
	}
	table := [][]screen.Cell{screen.Cells("NAMESPACE", "FIRST POD", "PODS", "CAUSE", "BLAME", "WHAT HAPPENED")}
	var fixes view.Block
	given := map[string]bool{"": true}
	for _, row := range rows {
		what, hint := row.words(page.Program)
		cells := screen.Cells(row.first.Namespace, row.first.title(), strconv.Itoa(row.pods), string(row.first.Cause), string(row.first.Blame), what)
		cells[3].Style = screen.Yellow
		table = append(table, cells)
		if !given[hint] {
			given[hint] = true
			fixes.Add(row.first.topic(), hint)
		}
	}
	page.Table("", table)
	if len(fixes) > 0 {
		page.Heading("What to do")
		page.Table(view.Indent, fixes)
	}
	for _, row := range rows {
		if item := row.withOutput; item != nil {
			item.DrawOutput(page, item.title())
		}
	}
}
