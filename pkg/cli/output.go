package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
)

// format is the value of --output. The empty one is for people.
type format string

const formatJSON, formatYAML format = "json", "yaml"

func outputFlag(cmd *cobra.Command) *format {
	var f format
	cmd.Flags().VarP(&f, "output", "o", "Print json or yaml")
	complete(cmd, "output", cobra.FixedCompletions([]string{string(formatJSON), string(formatYAML)}, cobra.ShellCompDirectiveNoFileComp))
	return &f
}

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	if *f = format(strings.ToLower(value)); *f != formatJSON && *f != formatYAML {
		return errors.New("want json or yaml")
	}
	return nil
}

// answer is a command's result. Its JSON is a public API.
type answer interface {
	draw(*screen.Page)
}

func (f *format) print(cmd *cobra.Command, r answer) error {
	if *f == "" {
		page := screen.NewPage(cmd.OutOrStdout())
		r.draw(page)
		return page.Flush()
	}
	return f.encode(cmd, r, "  ")
}

// stream prints one of many reports: a line of JSON, or a YAML document.
func (f *format) stream(cmd *cobra.Command, r answer) error {
	if *f == formatYAML {
		if _, err := fmt.Fprintln(cmd.OutOrStdout(), "---"); err != nil {
			return err
		}
	}
	return f.encode(cmd, r, "")
}

func (f *format) encode(cmd *cobra.Command, r answer, indent string) error {
	// JSON escapes only some of the characters that a terminal acts on.
	var buffer bytes.Buffer
	encoder := json.NewEncoder(screen.TextOnly(&buffer))
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(r)
	text := buffer.Bytes()
	if err == nil && *f == formatYAML {
		text, err = yaml.JSONToYAML(text)
	}
	if err == nil {
		_, err = cmd.OutOrStdout().Write(text)
	}
	return err
}

func stateCell(state guard.State) screen.Cell {
	style := screen.Yellow
	switch state {
	case guard.StateStopped:
		style = screen.Red
	case guard.StateHealthy:
		style = screen.Green
	default:
	}
	return screen.Cell{Text: string(state), Style: style}
}

// moment writes a time as the guard's messages do, with its date unless that is today's.
func moment(t, now time.Time) string {
	switch t = t.UTC(); {
	case t.IsZero():
		return ""
	case t.Format(time.DateOnly) == now.UTC().Format(time.DateOnly):
		return t.Format("15:04:05Z")
	}
	return t.Format(time.RFC3339)
}

// toSecond is the form of times in JSON.
func toSecond(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }

func count[N int | int32 | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
