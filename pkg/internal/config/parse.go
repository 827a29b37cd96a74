package config

import "slices"

const (
	// exampleKey holds documentation, as in all of Knative's ConfigMaps.
	exampleKey = "_example"
	// maxTypos is how many edits away from "mode" a key is still taken to mean it.
	maxTypos = 2
)

// Parse reads the ConfigMap's data. A missing key has its default. A key with a bad value keeps its
// value in last. At start last is nil, and such a key has its default, but for mode, which falls to
// dry-run. The problems are sorted by key.
func Parse(data map[string]string, last *Settings) (Settings, []Problem) {
	s := Defaults()
	var problems []Problem
	_, hasMode := data[modeKey]
	for name, value := range data {
		if name == exampleKey {
			continue
		}
		i := indexOf(name)
		if i < 0 {
			closest, _ := nearestKey(name)
			problem := Problem{Key: name, Value: value, Unknown: true, Advice: "the nearest is " + closest}
			if !hasMode && meansToWeakenMode(name, value) {
				s.fallBack(modeIndex, last)
				problem.Advice, problem.Using = "the nearest is "+modeKey, string(s.Mode)
			}
			problems = append(problems, problem)
			continue
		}
		if err := keys[i].parse(&s, value); err != nil {
			s.fallBack(i, last)
			problems = append(problems, Problem{Key: name, Value: value, Advice: err.Error(), Using: keys[i].format(&s)})
			continue
		}
		s.sources[i] = sourceConfigMap
	}
	sortProblems(problems)
	return s, problems
}

// meansToWeakenMode spots an unknown key such as "Mode: dry-run", "dry-run: true" or
// "enabled: false". Whoever wrote that must not get the default, which is to enforce.
func meansToWeakenMode(name, value string) bool {
	inName, _ := parseMode(name)
	inValue, _ := parseMode(value)
	closest, edits := nearestKey(name)
	switchedOff := slices.Contains([]string{"enable", "enabled", "enforce"}, fold(name)) &&
		slices.Contains([]string{"false", "no", "off", "0"}, fold(value))
	return inName == DryRun || inName == Disabled || fold(name) == "disable" || inValue == DryRun || switchedOff ||
		closest == modeKey && edits <= maxTypos && inValue != Enforce
}

// fallBack settles a key whose value is bad.
func (s *Settings) fallBack(i int, last *Settings) {
	switch {
	case last != nil:
		keys[i].copy(s, last)
		if s.sources[i] = last.sources[i]; s.sources[i] == sourceConfigMap {
			s.sources[i] = sourceLastGood
		}
	case i == modeIndex:
		s.Mode, s.sources[i] = DryRun, sourceFallback
	}
}
