package failure

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

const ellipsis = "..."

// Printable makes s one line of valid UTF-8, of at most limit bytes, that is safe on a terminal.
// Each run of white space becomes one space, anything else that does not print becomes "?", and a
// cut ends in "...". The result shares no memory with s.
func Printable(s string, limit int) string {
	if limit <= 0 {
		return ""
	}
	line := make([]byte, 0, min(len(s), limit))
	gap := false
	for _, r := range s {
		if unicode.IsSpace(r) {
			gap = len(line) > 0
			continue
		}
		if gap {
			line, gap = append(line, ' '), false
		}
		if r == utf8.RuneError || !unicode.IsPrint(r) {
			r = '?'
		}
		if line = utf8.AppendRune(line, r); len(line) > limit {
			return cut(line, limit)
		}
	}
	return string(line)
}

// cut shortens a line that is longer than limit.
func cut(line []byte, limit int) string {
	mark := ellipsis
	if limit <= len(mark) {
		mark = ""
	}
	end := limit - len(mark)
	for end > 0 && !utf8.RuneStart(line[end]) {
		end--
	}
	return strings.TrimRight(string(line[:end]), " ") + mark
}
