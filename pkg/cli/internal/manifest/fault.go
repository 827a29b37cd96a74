package manifest

import (
	"bytes"
	"fmt"
	"regexp"
)

// maxQuote is how much of a line is quoted: enough to know it by.
const maxQuote = 40

var (
	blankLine = regexp.MustCompile(`^\s*(?:(?:---\s*)?(?:#.*)?)\s*$`)
	// opensObject is how an object or a list of them can begin. Kubernetes has no field with a capital.
	opensObject = regexp.MustCompile(`^\s*(?:\{|\[\s*(?:\{|$)|-\s|["']?[a-z][\w./-]*["']?\s*:\s)`)
)

// lineError is the one form of a refusal for text that cannot be read.
type lineError struct {
	number int
	start  []byte
	err    error
}

func (e *lineError) Error() string {
	return fmt.Sprintf("at line %d, which begins %.*q: %v", e.number, maxQuote, e.start, e.err)
}

func (e *lineError) Unwrap() error { return e.err }

// faultAt blames the line that holds an offset, in a text that begins at firstLine.
func faultAt(text []byte, offset, firstLine int, err error) error {
	start := bytes.LastIndexByte(text[:offset], '\n') + 1
	line, _, _ := bytes.Cut(text[start:], []byte("\n"))
	return &lineError{firstLine + lines(text[:start]), bytes.TrimRight(bytes.TrimLeft(line, " "), "\r"), err}
}

// opening finds the first line that is not blank, a comment or a separator, and reports whether an
// object can begin so. If not, a parser stumbles only on some later line.
func opening(text []byte) (offset int, sound bool) {
	for line := range bytes.Lines(text) {
		if !blankLine.Match(line) {
			return offset, opensObject.Match(line)
		}
		offset += len(line)
	}
	return 0, true
}
