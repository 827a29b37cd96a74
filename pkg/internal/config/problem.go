package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// maxQuoted is the most bytes of anyone's text that a Problem repeats in one place.
const maxQuoted = 80

// minWord is the shortest text that is not part of a name by mere chance.
const minWord = 4

// Problem is a key or a value that was not accepted.
type Problem struct {
	// Key is the ConfigMap's key or the annotation's whole name. Like Value, it is as it was
	// written: print String, never these.
	Key, Value string
	// Unknown is set if the key is at fault, not the value.
	Unknown bool
	// Advice gives the accepted form, or the nearest known key.
	Advice string
	// Using is the value in force instead, if there is one to name.
	Using string
}

// String is one printable line of bounded length.
func (p Problem) String() string {
	line := fmt.Sprintf("%s: bad value %s: %s", failure.Printable(p.Key, maxQuoted), quote(p.Value), p.Advice)
	if p.Unknown {
		line = fmt.Sprintf("unknown key %s with value %s: %s", quote(p.Key), quote(p.Value), p.Advice)
	}
	if p.Using != "" {
		line += "; using " + failure.Printable(p.Using, maxQuoted)
	}
	return line
}

// Error is String, so that a Problem can be joined or logged as an error.
func (p Problem) Error() string { return p.String() }

func sortProblems(problems []Problem) {
	slices.SortFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Key, b.Key) })
}

// quote keeps a space at either end in sight, since that may be all that is wrong with a key.
func quote(text string) string { return failure.Printable(`"`+text+`"`, maxQuoted) }

func nearestKey(name string) (closest string, edits int) {
	names := make([]string, len(keys))
	for i := range keys {
		names[i] = keys[i].name
	}
	return nearest(strings.TrimPrefix(name, guard.AnnotationPrefix), names)
}

// nearest finds the name with the fewest edits from text, letter case and separators aside. A name
// that contains the text comes first: "Evicted" is fewer edits from Disrupted than from what it means.
func nearest[T ~string](text string, names []T) (closest T, edits int) {
	text = wordSeparators.Replace(fold(text[:min(len(text), maxQuoted)]))
	contained := false
	for i, name := range names {
		plain := wordSeparators.Replace(strings.ToLower(string(name)))
		d, contains := distance(text, plain), len(text) >= minWord && strings.Contains(plain, text)
		if i == 0 || contains && !contained || contains == contained && d < edits {
			closest, edits, contained = name, d, contains
		}
	}
	return closest, edits
}

// distance is Levenshtein's, over bytes.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
