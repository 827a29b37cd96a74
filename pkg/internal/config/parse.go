package config

// exampleKey holds documentation, as in all of Knative's ConfigMaps.
const exampleKey = "_example"

// Parse reads the ConfigMap's data. A missing key has its default. last is what is in force, or nil
// at start; mistakes.go says what becomes of a mistake. The problems are sorted by key.
func Parse(data map[string]string, last *Settings) (Settings, []Problem) {
	s := Defaults()
	var problems []Problem
	for name, value := range data {
		if name == exampleKey {
			continue
		}
		if i := indexOf(name); i < 0 {
			problems = append(problems, unknownKey(name, "", data))
		} else if err := keys[i].parse(&s, value); err != nil {
			problems = append(problems, badValue(name, name, value, err))
		} else {
			s.sources[i] = FromConfigMap
		}
	}
	for _, p := range problems {
		if i := indexOf(p.keeps); i >= 0 && last != nil {
			keys[i].copy(&s, last)
			if s.sources[i] = last.sources[i]; s.sources[i] == FromConfigMap {
				s.sources[i] = fromLastGood
			}
		}
	}
	// The names that can be read in a bad list were surely meant.
	if names, err := parseNamespaces(data[excludedKey]); err != nil && len(names) > 0 {
		s.ExcludedNamespaces, s.sources[indexOf(excludedKey)] = names.Union(s.ExcludedNamespaces), fromFallback
	}
	s.resolve(problems)
	return s, problems
}

// ParseLive is Parse for one who looks at a running guard from outside. Only the guard knows its last
// good values, so a key that keeps one is Assumed. Whether the cluster's mode is enforce
// never depends on them.
func ParseLive(data map[string]string) (Settings, []Problem) {
	s, problems := Parse(data, nil)
	for i := range problems {
		p := &problems[i]
		if p.keeps != "" && p.keeps != modeKey {
			s.sources[indexOf(p.keeps)] = Assumed
		}
		if p.keeps != "" && !p.forcesDryRun {
			p.Using = "the last good value, or " + p.Using + " after a restart"
		}
	}
	return s, problems
}
