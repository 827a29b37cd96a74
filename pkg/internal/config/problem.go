package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// maxQuoted is the most bytes of anyone's text that a Problem repeats in one place.
const maxQuoted = 80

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

	// keeps is the key, if any, that is left with its last good, inherited or default value.
	keeps string
	// weakens is set if the mistake makes a dry run.
	weakens bool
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

// quote keeps a space at either end in sight, since that may be all that is wrong with a key.
func quote(text string) string { return failure.Printable(`"`+text+`"`, maxQuoted) }

func nearestKey(name string) string {
	names := make([]string, len(keys))
	for i := range keys {
		names[i] = keys[i].name
	}
	return nearest(strings.TrimPrefix(name, guard.AnnotationPrefix), names)
}

// nearest finds the name most like text, letter case and separators aside.
func nearest[T ~string](text string, names []T) T {
	typed := letters(text)
	likeness := func(name T) float64 { return difflib.NewMatcher(typed, letters(string(name))).Ratio() }
	return slices.MaxFunc(names, func(a, b T) int { return cmp.Compare(likeness(a), likeness(b)) })
}

// slip counts the letters that two names do not have in common, letter case and separators aside.
func slip(typed, name string) int {
	a, b := letters(typed), letters(name)
	differing := len(a) + len(b)
	for _, match := range difflib.NewMatcher(a, b).GetMatchingBlocks() {
		differing -= 2 * match.Size
	}
	return differing
}

func letters(word string) []string {
	return strings.Split(wordSeparators.Replace(fold(word[:min(len(word), maxQuoted)])), "")
}
