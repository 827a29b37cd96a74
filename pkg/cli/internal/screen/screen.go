// Package screen writes for people. Whatever text it is given stays text: the only escape
// sequences that it writes are its own colours, and those only to a terminal.
package screen

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"k8s.io/cli-runtime/pkg/printers"
)

// Style is the parameter of an ANSI colour sequence.
type Style string

// The styles in use.
const (
	Plain  Style = ""
	Bold   Style = "1"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
)

// Cell is text in a style.
type Cell struct {
	Text  string
	Style Style
}

// Cells makes plain cells.
func Cells(texts ...string) []Cell {
	cells := make([]Cell, len(texts))
	for i, text := range texts {
		cells[i].Text = text
	}
	return cells
}

// Page collects output, so that there is one write and one error to check.
type Page struct {
	// Program is the plugin's name, for the commands that a page suggests.
	Program string
	// Now is the time by the cluster's clock.
	Now time.Time
	// Wide and NoHeaders are kubectl's -o wide and --no-headers.
	Wide, NoHeaders bool

	out    io.Writer
	colour bool
	text   strings.Builder
}

// NewPage returns an empty page that Flush writes to out.
func NewPage(out io.Writer) *Page {
	return &Page{out: out, colour: printers.AllowsColorOutput(out)}
}

// Line adds a line made of these cells, with nothing between them.
func (p *Page) Line(cells ...Cell) {
	for _, cell := range cells {
		p.text.WriteString(p.styled(cell))
	}
	p.text.WriteByte('\n')
}

// Linef adds a plain line.
func (p *Page) Linef(format string, args ...any) {
	p.Line(Cell{Text: fmt.Sprintf(format, args...)})
}

// Heading begins a section.
func (p *Page) Heading(text string) {
	p.Line()
	p.Line(Cell{text, Bold})
}

// Table adds rows in columns, with a dash for each empty cell.
func (p *Page) Table(indent string, rows [][]Cell) {
	columns := printers.GetNewTabWriter(&p.text)
	for _, row := range rows {
		texts := make([]string, len(row))
		for i, cell := range row {
			texts[i] = p.styled(Cell{cmp.Or(cell.Text, "-"), cell.Style})
		}
		fmt.Fprintln(columns, indent+strings.Join(texts, "\t"))
	}
	_ = columns.Flush() // A strings.Builder never fails.
}

// Hidden has the headers of some columns to leave out.
type Hidden []string

// Only hides the columns with these headers unless a condition holds.
func Only(condition bool, headers ...string) Hidden {
	if condition {
		return nil
	}
	return headers
}

// List adds a command's main table, whose first row is the header. With no other row it adds nothing.
func (p *Page) List(rows [][]Cell, hidden ...Hidden) {
	for _, header := range slices.Concat(hidden...) {
		column := slices.Index(rows[0], Cell{Text: header})
		for i := range rows {
			rows[i] = slices.Delete(rows[i], column, column+1)
		}
	}
	if p.NoHeaders || len(rows) == 1 {
		rows = rows[1:]
	}
	p.Table("", rows)
}

// styled gives plain text a sequence too, and all of one length, since tabwriter counts them as text.
func (p *Page) styled(cell Cell) string {
	text := strings.Map(printable, cell.Text)
	if !p.colour {
		return text
	}
	return fmt.Sprintf("\x1b[%02sm%s\x1b[0m", cell.Style, text)
}

// Flush writes the page.
func (p *Page) Flush() error {
	_, err := io.WriteString(p.out, p.text.String())
	p.text.Reset()
	return err
}

func printable(r rune) rune {
	if r == utf8.RuneError || !unicode.IsPrint(r) {
		return '?'
	}
	return r
}

// TextOnly wraps a writer for text that others lay out. It keeps line ends and tabs. Each write
// must be of whole characters.
func TextOnly(out io.Writer) io.Writer { return textOnly{out} }

type textOnly struct{ out io.Writer }

func (t textOnly) Write(text []byte) (int, error) {
	_, err := io.WriteString(t.out, strings.Map(func(r rune) rune {
		if r == '\n' || r == '\t' {
			return r
		}
		return printable(r)
	}, string(text)))
	if err != nil {
		return 0, err
	}
	return len(text), nil
}
