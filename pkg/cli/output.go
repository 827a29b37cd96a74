package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/printers"

	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
)

// Every command takes JSON, YAML and kubectl's templates. It asks for the others.
const (
	formatJSON = "json"
	formatYAML = "yaml"
	// formatName needs a result that is a namer.
	formatName = "name"
	// formatWide is for a command that draws a screen.Page.List. It comes with --no-headers.
	formatWide = "wide"
)

// answer is a command's result. Its JSON is a public API.
type answer interface {
	Draw(*screen.Page)
}

// namer is an answer for -o name.
type namer interface {
	Objects() []runtime.Object
}

// output is --output and the flags that go with it.
type output struct {
	env       *env
	format    string
	noHeaders bool
	// showLogs is --show-output.
	showLogs bool
	// printer is nil if the output is for people.
	printer printers.ResourcePrinter
}

// addOutputFlags also checks them, before the command runs.
func (e *env) addOutputFlags(cmd *cobra.Command, more ...string) *output {
	o, templates := &output{env: e}, genericclioptions.NewKubeTemplatePrintFlags()
	formats := slices.Concat([]string{formatJSON, formatYAML}, more, []string{"jsonpath=", "jsonpath-file=", "go-template=", "go-template-file="})
	flags := cmd.Flags()
	flags.StringVarP(&o.format, "output", "o", "", "Print "+strings.Join(formats, ", "))
	completeFlag(cmd, "output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
	if slices.Contains(more, formatWide) {
		flags.BoolVar(&o.noHeaders, "no-headers", false, "Print only the rows of the table")
	}
	templates.AddFlags(cmd)
	flags.Lookup("template").Hidden, flags.Lookup("allow-missing-template-keys").Hidden = true, true

	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		err := o.choosePrinter(formats, templates)
		if genericclioptions.IsNoCompatiblePrinterError(err) {
			err = fmt.Errorf("%q is no output format of this command: want %s", o.format, strings.Join(formats, ", "))
		}
		if show := flags.Lookup("show-output"); show != nil && !show.Changed {
			o.showLogs = o.forPeople() && printers.IsTerminal(e.Out)
		}
		return usageError(cmd, err)
	}
	return o
}

// addShowOutputFlag is for a command that can show what containers wrote. That can hold secrets, so
// unless asked it goes only to a person at a terminal, and never to a pipeline's log.
func (o *output) addShowOutputFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&o.showLogs, "show-output", false,
		"Show a failed container's last output, which may hold secrets. A terminal gets it by default; JSON and YAML do not")
}

func (o *output) choosePrinter(formats []string, templates *genericclioptions.KubeTemplatePrintFlags) (err error) {
	if o.format == "" && *templates.TemplateArgument != "" {
		o.format = "go-template"
	}
	if lower := strings.ToLower(o.format); slices.Contains(formats, lower) {
		o.format = lower
	} else if o.format != "" {
		o.printer, err = templates.ToPrinter(o.format)
		return err
	}
	switch o.format {
	case "", formatWide:
	case formatName:
		o.printer = &printers.NamePrinter{}
	case formatJSON:
		o.printer = &printers.JSONPrinter{}
	case formatYAML:
		o.printer = &printers.YAMLPrinter{}
	default:
		return errors.New("the template after " + o.format + " is empty")
	}
	return nil
}

func (o *output) forPeople() bool { return o.printer == nil }

func (o *output) newPage() *screen.Page {
	page := screen.NewPage(o.env.Out)
	page.Program, page.Now, page.Wide, page.NoHeaders = o.env.name, o.env.now(), o.format == formatWide, o.noHeaders
	return page
}

func (o *output) print(r answer) error {
	if o.forPeople() {
		page := o.newPage()
		r.Draw(page)
		return page.Flush()
	}
	objects, err := o.objects(r)
	if err != nil {
		return err
	}
	// A template that fails prints nothing. One that works can unquote what a terminal would act on.
	var text bytes.Buffer
	for _, object := range objects {
		if err := o.printer.PrintObj(object, &text); err != nil {
			return err
		}
	}
	_, err = text.WriteTo(screen.TextOnly(o.env.Out))
	return err
}

// stream prints one of many results. JSON takes one line for each.
func (o *output) stream(r answer) error {
	if o.format == formatJSON {
		return encode(o.env.Out, r)
	}
	return o.print(r)
}

// objects gives a result, which has no kind, the form that the printer takes.
func (o *output) objects(r answer) ([]runtime.Object, error) {
	if named, ok := r.(namer); ok && o.format == formatName {
		return named.Objects(), nil
	}
	var text bytes.Buffer
	if err := encode(&text, r); err != nil {
		return nil, err
	}
	if o.format == formatJSON || o.format == formatYAML {
		return []runtime.Object{&runtime.Unknown{Raw: bytes.TrimSpace(text.Bytes())}}, nil
	}
	var fields unstructured.Unstructured
	return []runtime.Object{&fields}, utiljson.Unmarshal(text.Bytes(), &fields.Object)
}

func encode(out io.Writer, r answer) error {
	// JSON escapes only some of the characters that a terminal acts on.
	encoder := json.NewEncoder(screen.TextOnly(out))
	encoder.SetEscapeHTML(false)
	return encoder.Encode(r)
}
