package config

import (
	"maps"
	"strings"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// For returns the settings of one revision, given its namespace and annotations. A bad annotation
// leaves the cluster's value in force. With no annotation of ours, For allocates nothing.
func (s Settings) For(namespace string, annotations map[string]string) (Settings, []Problem) {
	var problems []Problem
	for name, value := range annotations {
		if !isOverride(name) {
			continue
		}
		var problem *Problem
		if s, problem = s.override(name, value); problem != nil {
			problems = append(problems, *problem)
		}
	}
	if s.ExcludedNamespaces.Has(namespace) {
		s.Mode, s.sources[modeIndex] = Disabled, excludedKey
	}
	sortProblems(problems)
	return s, problems
}

// isOverride takes the prefix in any letter case, as the API server does, so that a slip is reported.
func isOverride(name string) bool {
	n := len(guard.AnnotationPrefix)
	return len(name) >= n && strings.EqualFold(name[:n], guard.AnnotationPrefix) && name != guard.HoldAnnotation
}

func (s Settings) override(name, value string) (Settings, *Problem) {
	i := indexOf(strings.TrimPrefix(name, guard.AnnotationPrefix))
	if i < 0 || keys[i].name == excludedKey {
		return s, &Problem{Key: name, Value: value, Unknown: true, Advice: adviseAnnotation(name[len(guard.AnnotationPrefix):])}
	}
	own := s
	if err := keys[i].parse(&own, value); err != nil {
		return s, &Problem{Key: name, Value: value, Advice: err.Error(), Using: keys[i].format(&s)}
	}
	switch keys[i].name {
	case modeKey:
		if s.Mode.weakerThan(own.Mode) {
			return s, nil
		}
	case causeKindsKey:
		if len(own.CauseKinds) == 0 {
			return s, nil
		}
		merged := maps.Collect(maps.All(s.CauseKinds))
		maps.Copy(merged, own.CauseKinds)
		own.CauseKinds = merged
	}
	own.sources[i] = sourceAnnotation
	return own, nil
}

func adviseAnnotation(name string) string {
	if strings.Contains(fold(name), "release") {
		return "to release a revision, annotate it with " + guard.ReleaseAnnotation + "=" + guard.ReleaseNow
	}
	closest, _ := nearestKey(name)
	if closest == excludedKey {
		return "only the ConfigMap can exclude namespaces; for one service, set " + guard.AnnotationPrefix + modeKey + " to disabled"
	}
	return "the nearest is " + guard.AnnotationPrefix + closest
}
