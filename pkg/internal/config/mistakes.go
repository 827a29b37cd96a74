package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

// A bad value or an unknown key is ignored, and the key keeps its last good, inherited or default
// value. The exception is a mistake that leaves in doubt where the guard may act at all: that makes a
// dry run, with or without a last good value, so that no restart changes whether the guard enforces.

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
	keeps        string
	forcesDryRun bool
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

// quote keeps a space at either end in sight, since that may be all that is wrong with a key.
func quote(text string) string { return failure.Printable(`"`+text+`"`, maxQuoted) }

// badValue reports a value of a key that cannot be read. name is the key as it was written.
func badValue(key, name, value string, err error) Problem {
	return Problem{Key: name, Value: value, Advice: err.Error(), keeps: key, forcesDryRun: key == modeKey || key == excludedKey}
}

// unknownKey reports a name in data that is not among keys. The real ones there have this prefix.
func unknownKey(name, prefix string, data map[string]string) Problem {
	key, isTypo := nearestKey(name[len(prefix):], data[name])
	p := Problem{Key: name, Value: data[name], Unknown: true, Advice: "the nearest is " + prefix + key, forcesDryRun: isTypo && key == modeKey}
	if _, alsoSet := data[prefix+key]; isTypo && !alsoSet {
		p.keeps = key
	}
	return p
}

func unknownAnnotation(name string, annotations map[string]string) Problem {
	typed := name[len(guard.AnnotationPrefix):]
	p := Problem{Key: name, Value: annotations[name], Unknown: true}
	switch key, isTypo := nearestKey(typed, p.Value); {
	case strings.Contains(fold(typed), "release"):
		p.Advice = "to release a revision, annotate it with " + guard.ReleaseAnnotation + "=" + guard.ReleaseNow
	case isTypo && key == excludedKey:
		p.Advice = "only the ConfigMap can exclude namespaces; here, set " + guard.AnnotationPrefix + modeKey + " to disabled"
	case keys[indexOf(key)].clusterOnly:
		p.Advice = "only the ConfigMap can set " + key
	default:
		return unknownKey(name, guard.AnnotationPrefix, annotations)
	}
	return p
}

// resolve weakens the mode if a problem calls for that, has each say what is in force, and sorts them.
func (s *Settings) resolve(problems []Problem) {
	if slices.ContainsFunc(problems, func(p Problem) bool { return p.forcesDryRun }) {
		if s.restrained = true; s.Mode == Enforce {
			s.Mode, s.sources[modeIndex] = DryRun, fromFallback
		}
	}
	for i := range problems {
		switch p := &problems[i]; {
		case p.forcesDryRun:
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

// Misplaced warns of each setting among a Service's own annotations, where it has no effect. One
// that the template has too is passed over, since kn's --annotation writes both.
func Misplaced(service, template map[string]string) []string {
	return misplaced(service, template, "on the Service's own metadata", "in spec.template.metadata.annotations")
}

// AsLabels warns of each setting that is a label of a Namespace, and not its annotation.
func AsLabels(labels, annotations map[string]string) []string {
	return misplaced(labels, annotations, "as a label", "as an annotation")
}

func misplaced(ignored, read map[string]string, wrongPlace, rightPlace string) (warnings []string) {
	for _, name := range slices.Sorted(maps.Keys(ignored)) {
		value := ignored[name]
		if inForce, ok := read[name]; !IsOverride(name) || ok && inForce == value {
			continue
		}
		typed := name[len(guard.AnnotationPrefix):]
		key, isTypo := nearestKey(typed, value)
		if key != typed && !isTypo {
			continue
		}
		advice := "set " + guard.AnnotationPrefix + key + " " + rightPlace
		if keys[indexOf(key)].clusterOnly {
			advice = "only the ConfigMap can set " + key
		}
		warnings = append(warnings, fmt.Sprintf("%s: %s has no effect %s: %s", failure.Printable(name, maxQuoted), quote(value), wrongPlace, advice))
	}
	return warnings
}
