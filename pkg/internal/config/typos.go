package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// maxTypo is how many letters a misspelt key and the real one may not have in common. A letter
// dropped or added is one, and a letter changed or two swapped are two.
const maxTypo = 3

// nearestKey returns the key to advise for a name, and whether the name is surely a typo of it.
func nearestKey(name, value string) (key string, isTypo bool) {
	name = strings.TrimPrefix(name, guard.AnnotationPrefix)
	names := make([]string, len(keys))
	for i := range keys {
		names[i] = keys[i].name
	}
	switch key = nearest(name, names); {
	case strings.HasPrefix(name, "_"):
		// This is how a key is commented out, or a note is left.
		return key, false
	case asksNotToEnforce(name, value):
		return modeKey, true
	default:
		return key, key != modeKey && differingLetters(name, key) <= maxTypo
	}
}

// asksNotToEnforce spots a key that plainly means the mode. The names are listed, since "node" and
// "model" are as near to "mode" as its typos are, and "quarantine: dry-run" is about something else.
func asksNotToEnforce(name, value string) bool {
	asMode, _ := parseMode(value)
	word := strings.TrimPrefix(wordSeparators.Replace(fold(name)), "revision")
	switch strings.TrimLeft(strings.TrimPrefix(word, "guard"), ".") {
	case modeKey, "modes", "mod", "mdoe", "moed", "omde", "enforcementmode":
		return asMode != Enforce
	case "dryrun", "dryrunmode", "disable", "disabled":
		return slices.Contains([]string{"true", "yes", "on", "1", "enabled"}, fold(value))
	case "enable", "enabled", "enforce", "enforcement":
		return asMode == DryRun || slices.Contains([]string{"false", "no", "off", "0", "disabled"}, fold(value))
	}
	return false
}

// nearest finds the first name that holds text, or else the one most like it, letter case and separators aside.
func nearest[T ~string](text string, names []T) T {
	if i := slices.IndexFunc(names, func(name T) bool { return strings.Contains(fold(string(name)), fold(text)) }); i >= 0 {
		return names[i]
	}
	likeness := func(name T) float64 { return difflib.NewMatcher(letters(text), letters(string(name))).Ratio() }
	return slices.MaxFunc(names, func(a, b T) int { return cmp.Compare(likeness(a), likeness(b)) })
}

func differingLetters(typed, name string) int {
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
