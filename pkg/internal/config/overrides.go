package config

import (
	"maps"
	"slices"
	"strings"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// records are what the guard itself writes under its prefix. They are no settings, and no mistakes.
// "quarantine" is not among them: it is written only on Nodes, and elsewhere is a typo for a setting.
var records = []string{"hold", "history", "keda-pause", "summary"}

// InNamespace returns the settings of a namespace, given the cluster's and the Namespace's
// annotations. For then gives those of a revision in it.
func (s Settings) InNamespace(annotations map[string]string) (Settings, []Problem) {
	return s.overriddenBy(FromNamespace, annotations)
}

// For returns the settings of one revision, given its namespace's name and its own annotations.
// With no annotation of ours, For allocates nothing.
func (s Settings) For(namespace string, annotations map[string]string) (Settings, []Problem) {
	s, problems := s.overriddenBy(FromTemplate, annotations)
	if s.ExcludedNamespaces.Has(namespace) {
		s.Mode, s.sources[modeIndex] = Disabled, excludedKey
	}
	return s, problems
}

// IsOverride reports whether an annotation asks for a setting, rightly or not. It takes the prefix
// in any letter case, as the API server does, so that a typo is reported.
func IsOverride(name string) bool {
	n := len(guard.AnnotationPrefix)
	return len(name) >= n && strings.EqualFold(name[:n], guard.AnnotationPrefix) && !slices.Contains(records, name[n:])
}

// overriddenBy leaves a key with a mistake as it was inherited.
func (s Settings) overriddenBy(source Source, annotations map[string]string) (Settings, []Problem) {
	var problems []Problem
	for name := range annotations {
		if !IsOverride(name) {
			continue
		}
		var problem *Problem
		if s, problem = s.override(source, name, annotations); problem != nil {
			problems = append(problems, *problem)
		}
	}
	if len(problems) == 0 {
		return s, nil
	}
	// Only this copy goes to the heap, so that the usual call allocates nothing.
	own := s
	own.resolve(problems)
	return own, problems
}

func (s Settings) override(source Source, name string, annotations map[string]string) (Settings, *Problem) {
	own, value := s, annotations[name]
	i := indexOf(strings.TrimPrefix(name, guard.AnnotationPrefix))
	if i < 0 || keys[i].clusterOnly {
		problem := unknownAnnotation(name, annotations)
		return own, &problem
	}
	if err := keys[i].parse(&own, value); err != nil {
		problem := badValue(keys[i].name, name, value, err)
		return own, &problem
	}
	switch keys[i].name {
	case modeKey:
		// Admins own Namespaces, so one may go ahead of a dry run that the cluster has chosen.
		mayEnforce := source == FromNamespace && s.Mode == DryRun && !s.restrained
		if s.Mode.weakerThan(own.Mode) && !mayEnforce {
			return s, nil
		}
	case causeKindsKey:
		if len(own.CauseKinds) == 0 {
			return s, nil
		}
		merged := maps.Collect(maps.All(s.CauseKinds))
		maps.Copy(merged, own.CauseKinds)
		if own.CauseKinds = merged; s.sources[i] == Assumed {
			return own, nil
		}
	}
	own.sources[i] = source
	return own, nil
}
