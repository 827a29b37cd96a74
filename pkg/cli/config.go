package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/configmap"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/manifest"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/cli/internal/view"
	"revisionguard.dev/revision-guard/pkg/internal/config"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

type configReport struct {
	Valid bool `json:"valid"`
	// Namespace is set if Settings are that namespace's, and not only the ConfigMap's.
	Namespace string `json:"namespace,omitempty"`
	// Settings is empty for a file with no ConfigMap.
	Settings  []view.Setting `json:"settings"`
	Overrides []override     `json:"overrides,omitempty"`
	Problems  []string       `json:"problems"`

	warnings []string
}

func newConfigCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "config",
		Short:   "Check the guard's settings",
		Example: e.examples("Check a file before it is applied", "config check -f "+guard.ConfigName+".yaml"),
		Args:    cobra.NoArgs,
		// Without this, a misspelt subcommand would pass in CI.
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newConfigCheckCommand(e))
	return cmd
}

type configCheckOptions struct {
	*env
	output     *output
	file       *fileName
	everywhere bool
}

func newConfigCheckCommand(e *env) *cobra.Command {
	o := &configCheckOptions{env: e}
	cmd := &cobra.Command{
		Use:   "check [-f FILE | -n NAMESPACE | -A]",
		Short: "Print the settings and where each comes from, and fail if one is wrong",
		Long: "Print the settings that ConfigMap " + guard.ConfigName + " gives, and those that Namespaces and Knative\n" +
			"Services override. The exit code is 1 for a bad value, an unknown key, or a value for which kubectl\n" +
			"apply would refuse the file.",
		Example: e.examples(
			"Check a ConfigMap, Namespaces or Services before they are applied, with no cluster", "config check -f "+guard.ConfigName+".yaml",
			"Check the ConfigMap in the cluster", "config check",
			"What is in force for one team?", "config check -n shop",
			"Which namespaces and services have settings of their own?", "config check -A"),
	}
	o.output = e.addOutputFlags(cmd)
	addAllNamespacesFlag(cmd, &o.everywhere)
	o.file = fileFlag(cmd, "A file that has the ConfigMap, Namespaces or Knative Services")
	cmd.MarkFlagsMutuallyExclusive("filename", "all-namespaces")
	return e.bind(cmd, o)
}

func (*configCheckOptions) Validate([]string) error { return nil }

func (o *configCheckOptions) Run(ctx context.Context, _ []string) (err error) {
	var r configReport
	if *o.file != "" {
		r, err = o.checkConfigFile()
	} else {
		r, err = o.checkLiveConfig(ctx, o.everywhere)
	}
	if err != nil {
		return err
	}
	for _, warning := range r.warnings {
		o.warn(warning)
	}
	if err := o.output.print(r); err != nil || r.Valid {
		return err
	}
	return errors.New("the configuration has " + view.Count(len(r.Problems), "problem"))
}

func (o *configCheckOptions) checkConfigFile() (configReport, error) {
	var in manifest.Settings
	err := o.file.read(o.In, fmt.Sprintf("kubectl get configmap %s -n %s -o yaml", guard.ConfigName, o.guardNamespace()), func(input io.Reader) (err error) {
		in, err = manifest.ReadSettings(input, guard.ConfigName)
		return err
	})
	if err != nil {
		return configReport{}, err
	}
	if cm := in.ConfigMap; cm != nil && cm.Namespace != "" && cm.Namespace != o.guardNamespace() {
		o.warn(fmt.Sprintf("the ConfigMap is in namespace %s, and the guard reads it only in its own (see --knative-namespace)", cm.Namespace))
	}
	for i := range in.Services {
		in.Services[i].Namespace = cmp.Or(in.Services[i].Namespace, *o.kube.Namespace)
	}
	return checkConfig(in, "", parseAtStart), nil
}

// checkLiveConfig goes by -n alone, and not by the kubeconfig's namespace: with no flag, an admin
// asks about the ConfigMap.
func (o *configCheckOptions) checkLiveConfig(ctx context.Context, everywhere bool) (configReport, error) {
	if _, err := o.open(); err != nil {
		return configReport{}, err
	}
	cm, err := o.client.ConfigMap(ctx)
	if err != nil {
		return configReport{}, err
	}
	in, namespace := manifest.Settings{ConfigMap: cm}, *o.kube.Namespace
	if everywhere {
		namespace = metav1.NamespaceAll
	}
	if everywhere || namespace != "" {
		if in.Namespaces, in.Services, err = o.client.Overriders(ctx, namespace); err != nil {
			return configReport{}, err
		}
	}
	return checkConfig(in, namespace, config.ParseLive), nil
}

// parser reads a ConfigMap's data.
type parser func(data map[string]string) (config.Settings, []config.Problem)

func parseAtStart(data map[string]string) (config.Settings, []config.Problem) {
	return config.Parse(data, nil)
}

// onlyInExample lists the settings that someone has changed in the example block, to no effect.
func onlyInExample(data map[string]string) (changed []config.Entry) {
	example := map[string]string{}
	for line := range strings.Lines(data[configmap.ExampleKey]) {
		if key, value, ok := strings.Cut(line, ":"); ok {
			example[strings.TrimSpace(key)] = strings.Trim(strings.TrimSpace(value), `"'`)
		}
	}
	shown, _ := parseAtStart(example)
	actual, _ := parseAtStart(data)
	unchanged, inForce := config.Defaults().Entries(), actual.Entries()
	for i, entry := range shown.Entries() {
		if entry.Source == config.FromConfigMap && entry.Value != unchanged[i].Value && entry.Value != inForce[i].Value {
			changed = append(changed, entry)
		}
	}
	return changed
}

// checkConfig reports the settings of the namespace in focus, if the input has it, or else the ConfigMap's.
func checkConfig(in manifest.Settings, focus string, parse parser) configReport {
	r := configReport{Settings: []view.Setting{}, Problems: []string{}}
	for _, refusal := range in.Refusals {
		r.Problems = append(r.Problems, failure.Printable(refusal, maxLine))
	}
	cluster := config.Defaults()
	if in.ConfigMap != nil {
		cluster = r.addConfigMap(in.ConfigMap, parse)
	}
	r.addOverrides(cluster, in, focus)
	r.Valid = len(r.Problems) == 0
	return r
}

func (r *configReport) addConfigMap(cm *corev1.ConfigMap, parse parser) config.Settings {
	settings, problems := parse(cm.Data)
	r.Settings = view.Settings(settings)
	for _, entry := range onlyInExample(cm.Data) {
		r.warnings = append(r.warnings,
			fmt.Sprintf("%s is %s only in %s, which is documentation: a setting goes directly under data", entry.Key, entry.Value, configmap.ExampleKey))
	}
	for _, key := range slices.Sorted(maps.Keys(cm.BinaryData)) {
		r.Problems = append(r.Problems, failure.Printable(key, maxName)+": the guard does not read binaryData; move it to data")
	}
	for _, problem := range problems {
		r.Problems = append(r.Problems, problem.String())
	}
	return settings
}

func (r configReport) Draw(page *screen.Page) {
	switch {
	case len(r.Settings) > 0 && r.Namespace != "":
		page.Linef("In namespace %s:", r.Namespace)
		view.DrawSettings(page, "", r.Settings)
	case len(r.Settings) > 0:
		view.DrawSettings(page, "", r.Settings)
	case len(r.Overrides) > 0:
		page.Linef("The file has no ConfigMap, so this is only what it asks for. The cluster may have a weaker mode.")
	default:
		page.Linef("The file has no setting.")
	}
	for _, o := range r.Overrides {
		page.Heading(o.title())
		view.DrawSettings(page, view.Indent, o.Settings)
	}
	if !r.Valid {
		page.Heading("Problems")
	}
	for _, problem := range r.Problems {
		page.Line(screen.Cell{Text: view.Indent + problem, Style: screen.Red})
	}
}
