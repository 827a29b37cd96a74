package cli

import (
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"

	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// showOutputFlag adds --show-output, and returns whether a run shows what containers wrote. That can
// hold secrets, so unless asked it goes only to a person at a terminal, and never to a pipeline's log.
func showOutputFlag(cmd *cobra.Command, f *format) (shown func() bool) {
	const name = "show-output"
	show := cmd.Flags().Bool(name, false, "Show a failed container's last output, which may hold secrets. A terminal gets it by default; JSON and YAML do not")
	return func() bool {
		if cmd.Flags().Changed(name) {
			return *show
		}
		return *f == "" && printers.IsTerminal(cmd.OutOrStdout())
	}
}

// lastOutput is the part of a report that has what a container wrote last.
type lastOutput struct {
	LastOutput string `json:"lastOutput,omitempty"`

	container string
	withheld  bool
}

func lastOutputOf(output *failure.Output, shown bool) lastOutput {
	switch {
	case output == nil || output.Text == "":
		return lastOutput{}
	case !shown:
		return lastOutput{withheld: true}
	}
	return lastOutput{LastOutput: output.Text, container: output.Container}
}

// drawOutput marks each line, so that none can pass for the plugin's own. of names the pod or revision.
func (o lastOutput) drawOutput(page *screen.Page, of string) {
	if o.withheld {
		page.Line()
		page.Linef("To see the last output of %s, add --show-output", of)
	}
	if o.LastOutput == "" {
		return
	}
	if o.container != "" {
		of = "container " + o.container + " in " + of
	}
	page.Heading("Last output of " + of)
	for line := range strings.SplitSeq(o.LastOutput, "\n") {
		page.Linef("%s| %s", indent, line)
	}
}
