// Package screen writes for people. Whatever text it is given stays text: the only escape
// sequences that it writes are its own colours, and those only to a terminal.
package screen

import (
	"fmt"
	"io"
	"strings"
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

const columnGap = 3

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
		p.add(cell)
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
	var widths []int
	for _, row := range rows {
		for i, cell := range row {
			if i == len(widths) {
				widths = append(widths, 1)
			}
			widths[i] = max(widths[i], utf8.RuneCountInString(cell.Text))
		}
	}
	for _, row := range rows {
		p.text.WriteString(indent)
		for i, cell := range row {
			if cell.Text == "" {
				cell.Text = "-"
			}
			p.add(cell)
			if i < len(row)-1 {
				p.text.WriteString(strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell.Text)+columnGap))
			}
		}
		p.text.WriteByte('\n')
	}
}

func (p *Page) add(cell Cell) {
	text := strings.Map(printable, cell.Text)
	if p.colour && cell.Style != Plain {
		text = "\x1b[" + string(cell.Style) + "m" + text + "\x1b[0m"
	}
	p.text.WriteString(text)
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
