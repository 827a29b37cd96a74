package view

import (
	"revisionguard.dev/revision-guard/pkg/cli/internal/screen"
	"revisionguard.dev/revision-guard/pkg/internal/config"
)

// Setting is one key's value, and where that comes from.
type Setting struct {
	Key    string        `json:"key"`
	Value  string        `json:"value"`
	Source config.Source `json:"source"`
}

// Settings lists them all. It gives no value that is only assumed.
func Settings(settings config.Settings) (all []Setting) {
	for _, entry := range settings.Entries() {
		if entry.Source == config.Assumed {
			entry.Value = "unknown"
		}
		all = append(all, Setting(entry))
	}
	return all
}

// DrawSettings adds their table.
func DrawSettings(page *screen.Page, indent string, settings []Setting) {
	rows := [][]screen.Cell{screen.Cells("KEY", "FROM", "VALUE")}
	for _, s := range settings {
		if s.Source == config.Assumed {
			s.Source = "-"
		}
		rows = append(rows, screen.Cells(s.Key, string(s.Source), s.Value))
	}
	page.Table(indent, rows)
}
