package cli

import (
	"runtime/debug"

	"github.com/spf13/cobra"

	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
)

type versionReport struct {
	Version string `json:"version"`
}

func (r versionReport) draw(page *screen.Page) { page.Linef("kn-revision-guard %s", r.Version) }

func (p *plugin) versionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "version",
		Short:             "Print the plugin's version",
		Example:           p.examples("Print it for a script", "version -o json"),
		Args:              noArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	output := outputFlag(cmd)
	cmd.RunE = p.run(func(cmd *cobra.Command, _ []string) error { return output.print(cmd, versionReport{p.version}) })
	return cmd
}

func versionOr(linked string) string {
	if linked != "" {
		return linked
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
