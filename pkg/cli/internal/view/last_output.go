package view

import (
	"strings"

	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// LastOutput is the part of a result that has what a container wrote last.
type LastOutput struct {
	Text string `json:"lastOutput,omitempty"`

	container string
	withheld  bool
}

// NewLastOutput keeps the text only if it is to be shown.
func NewLastOutput(output *failure.Output, shown bool) LastOutput {
	switch {
	case output == nil || output.Text == "":
		return LastOutput{}
	case !shown:
		return LastOutput{withheld: true}
	}
	return LastOutput{Text: output.Text, container: output.Container}
}

// DrawOutput marks each line, so that none can pass for the plugin's own. of names the pod or revision.
func (o LastOutput) DrawOutput(page *screen.Page, of string) {
	if o.withheld {
		page.Line()
		page.Linef("To see the last output of %s, add --show-output", of)
	}
	if o.Text == "" {
		return
	}
	if o.container != "" {
		of = "container " + o.container + " in " + of
	}
	page.Heading("Last output of " + of)
	for line := range strings.SplitSeq(o.Text, "\n") {
		page.Linef("%s| %s", Indent, line)
	}
}
