package config

// Source says where a setting's value comes from. The plugin's JSON has these words.
type Source string

// The sources, each of which overrides those before it.
const (
	FromDefault   Source = "default"
	FromConfigMap Source = "ConfigMap"
	FromNamespace Source = "namespace"
	FromTemplate  Source = "annotation"

	// Assumed marks a value that is only a guess: see Unread and ParseLive.
	Assumed Source = "assumed"

	fromLastGood Source = "last good value"
	fromFallback Source = "fallback for a bad value"
)

// Entry is one setting, as it would be written, and where it came from.
type Entry struct {
	Key, Value string
	Source     Source
}

// Entries lists every setting, in the order of docs/settings.md.
func (s Settings) Entries() []Entry {
	entries := make([]Entry, len(keys))
	for i, k := range keys {
		entries[i] = Entry{Key: k.name, Value: k.format(&s), Source: s.source(i)}
	}
	return entries
}

// ModeSource says where Mode comes from.
func (s Settings) ModeSource() Source { return s.source(modeIndex) }

func (s *Settings) source(i int) Source {
	if s.sources[i] == "" {
		return FromDefault
	}
	return s.sources[i]
}

// Unread marks as Assumed every value that the ConfigMap or the Namespace could change, for settings
// that were worked out without it.
func (s Settings) Unread(unread Source) Settings {
	for i, k := range keys {
		var certain bool
		switch source := s.source(i); {
		case k.clusterOnly:
			certain = unread == FromNamespace
		case k.name == modeKey:
			// Whatever disables the guard wins. Any other mode can be overruled.
			certain = s.Mode == Disabled
		case k.name == causeKindsKey:
			// The lists add up.
		case unread == FromNamespace:
			certain = source == FromTemplate
		default:
			certain = source != FromDefault
		}
		if !certain {
			s.sources[i] = Assumed
		}
	}
	return s
}
