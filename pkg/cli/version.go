package cli

import (
	"context"
	"runtime/debug"

	"github.com/spf13/cobra"

	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
)

type versionOptions struct {
	*env
	output *output
}

func newVersionCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the plugin's version",
		Example: e.examples("Print it for a script", "version -o jsonpath='{.version}'"),
	}
	return e.bind(cmd, &versionOptions{env: e, output: e.addOutputFlags(cmd)})
}

func (*versionOptions) Validate([]string) error { return nil }

func (o *versionOptions) Run(context.Context, []string) error {
	return o.output.print(versionReport{o.version})
}

type versionReport struct {
	Version string `json:"version"`
}

func (r versionReport) Draw(page *screen.Page) { page.Linef("kn-revision-guard %s", r.Version) }

func versionOr(linked string) string {
	if linked != "" {
		return linked
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
