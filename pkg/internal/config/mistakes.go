package config

import (
	"cmp"
	"slices"
	"strings"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// A bad value or an unknown key is ignored, and the key keeps its last good, inherited or default
// value. The exception is a mistake that leaves in doubt where the guard may act at all: that makes a
// dry run, with or without a last good value, so that no restart changes whether the guard enforces.

// maxSlip is how many letters a misspelt key and the real one may not have in common. A letter
// dropped or added is one, and a letter changed or two swapped are two.
const maxSlip = 3

// badValue reports a value of keys[i] that cannot be read. name is the key as it was written.
func badValue(i int, name, value string, err error) Problem {
	return Problem{Key: name, Value: value, Advice: err.Error(), keeps: keys[i].name, weakens: i == modeIndex || keys[i].name == excludedKey}
}

// unknownKey reports a key that is not among keys. The real ones are in set, with this prefix.
func unknownKey(name, typed, prefix string, set map[string]string) Problem {
	meant, advised := meantBy(typed, set[name])
	p := Problem{Key: name, Value: set[name], Unknown: true, Advice: "the nearest is " + prefix + advised, weakens: meant == modeIndex}
	if _, alsoSet := set[prefix+advised]; meant >= 0 && !alsoSet {
		p.keeps = advised
	}
	return p
}

// meantBy returns the place of the key that an unknown one is a slip for, or -1, and the key to advise.
func meantBy(name, value string) (meant int, advised string) {
	name = strings.TrimPrefix(name, guard.AnnotationPrefix)
	advised = nearestKey(name)
	switch {
	case strings.HasPrefix(name, "_"):
		// This is how a key is commented out, or a note is left.
		return -1, advised
	case asksNotToEnforce(name, value):
		return modeIndex, modeKey
	case advised != modeKey && slip(name, advised) <= maxSlip:
		return indexOf(advised), advised
	}
	return -1, advised
}

// asksNotToEnforce spots a key that plainly means the mode. The names are listed, since "node" and
// "model" are as near to "mode" as its slips are, and "quarantine: dry-run" is about something else.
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

func (s *Settings) keep(i int, last *Settings) {
	keys[i].copy(s, last)
	if s.sources[i] = last.sources[i]; s.sources[i] == FromConfigMap {
		s.sources[i] = fromLastGood
	}
}

// settle weakens the mode if a problem calls for that, has each say what is in force, and sorts them.
func (s *Settings) settle(problems []Problem) {
	if slices.ContainsFunc(problems, func(p Problem) bool { return p.weakens }) {
		if s.restrained = true; s.Mode == Enforce {
			s.Mode, s.sources[modeIndex] = DryRun, fromFallback
		}
	}
	for i := range problems {
		switch p := &problems[i]; {
		case p.weakens:
			p.Using = modeKey + " " + string(s.Mode)
		case p.keeps != "" && p.Unknown:
			p.Using = p.keeps + " " + s.valueOf(p.keeps)
		case p.keeps != "":
			p.Using = s.valueOf(p.keeps)
		}
	}
	slices.SortFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Key, b.Key) })
}

func (s *Settings) valueOf(name string) string { return cmp.Or(keys[indexOf(name)].format(s), "none") }

// Restrained reports whether a mistake keeps the guard from enforcing, even in a namespace that asks to.
func (s Settings) Restrained() bool { return s.restrained }
