package failure

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func checkLine(t *testing.T, line string, limit int) {
	t.Helper()
	if len(line) > limit || !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) {
		t.Errorf("%q is not a printable line of at most %d bytes", line, limit)
	}
}

func TestPrintable(t *testing.T) {
	tests := []struct {
		text  string
		limit int
		want  string
	}{
		{"größe 日本", 20, "größe 日本"},
		{" a\r\n\tb\u2028c ", 20, "a b c"},
		{"\x1b[31mred\u009b\x00\x7f", 20, "?[31mred???"},
		{"a\u202eb\u2066c\u200b", 20, "a?b?c?"},
		{"a\xffb", 20, "a?b"},
		{"exactly  \n", 7, "exactly"},
		{"one too many", 11, "one too..."},
		{"日本語です", 8, "日..."},
		{"abcdef", 2, "ab"},
		{"abc", -1, ""},
	}
	for _, test := range tests {
		if got := Printable(test.text, test.limit); got != test.want {
			t.Errorf("Printable(%q, %d) = %q, want %q", test.text, test.limit, got, test.want)
		}
	}
}

func FuzzPrintable(f *testing.F) {
	f.Add("a \x1b]0;x\a 日本\xff", uint8(9))
	f.Fuzz(func(t *testing.T, text string, limit uint8) {
		line := Printable(text, int(limit))
		checkLine(t, line, int(limit))
		if again := Printable(line, int(limit)); again != line {
			t.Errorf("a second pass made %q of %q", again, line)
		}
	})
}
