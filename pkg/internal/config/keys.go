package config

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

const (
	modeKey       = "mode"
	causeKindsKey = "cause-kinds"
	excludedKey   = "excluded-namespaces"

	keyCount = 18
	// modeIndex is the place of modeKey in keys.
	modeIndex = 0
)

// key is one setting. A new setting is a field of Settings, its default, and a row of keys.
type key struct {
	name string
	// parse leaves the settings alone if it returns an error.
	parse  func(s *Settings, value string) error
	format func(s *Settings) string
	copy   func(to, from *Settings)
	// clusterOnly is set for a key that no annotation can override.
	clusterOnly bool
}

func (k key) forCluster() key {
	k.clusterOnly = true
	return k
}

var keys = [keyCount]key{
	newKey(modeKey, func(s *Settings) *Mode { return &s.Mode }, parseMode, formatMode),
	newKey("max-failures", func(s *Settings) *int { return &s.MaxFailures }, parseLimit, strconv.Itoa),
	newKey("max-restarts", func(s *Settings) *int { return &s.MaxRestarts }, parseLimit, strconv.Itoa),
	newKey("max-failure-rate", func(s *Settings) *Rate { return &s.MaxFailureRate }, parseRate, Rate.String),
	durationKey("failure-window", func(s *Settings) *time.Duration { return &s.FailureWindow }),
	durationKey("stable-after", func(s *Settings) *time.Duration { return &s.StableAfter }),
	durationKey("retry-delay", func(s *Settings) *time.Duration { return &s.RetryDelay }),
	durationKey("max-retry-delay", func(s *Settings) *time.Duration { return &s.MaxRetryDelay }),
	countOrWordKey("max-retries", func(s *Settings) *int { return &s.MaxRetries }, "auto", AutoRetries),
	newKey("revive-window", func(s *Settings) *time.Duration { return &s.ReviveWindow }, parseWindow, formatWindow),
	countOrWordKey("keep-failed-pods", func(s *Settings) *int { return &s.KeepFailedPods }, "all", KeepAll),
	newKey("rollback-window", func(s *Settings) *time.Duration { return &s.RollbackWindow }, parseWindow, formatWindow),
	newKey(causeKindsKey, func(s *Settings) *map[guard.Cause]failure.Kind { return &s.CauseKinds }, parseCauseKinds, formatCauseKinds),
	newKey(excludedKey, func(s *Settings) *sets.Set[string] { return &s.ExcludedNamespaces }, parseNamespaces, formatNamespaces).forCluster(),
	newKey("node-quarantine", func(s *Settings) *Mode { return &s.Quarantine.Mode }, parseMode, formatMode).forCluster(),
	newKey("quarantine-after", func(s *Settings) *int { return &s.Quarantine.After }, parsePositive, strconv.Itoa).forCluster(),
	durationKey("quarantine-duration", func(s *Settings) *time.Duration { return &s.Quarantine.Duration }).forCluster(),
	newKey("max-quarantined-nodes", func(s *Settings) *intstr.IntOrString { return &s.Quarantine.MaxNodes }, parseMaxNodes, formatMaxNodes).forCluster(),
}

func newKey[T any](name string, field func(*Settings) *T, parse func(string) (T, error), format func(T) string) key {
	return key{
		name: name,
		parse: func(s *Settings, text string) error {
			value, err := parse(text)
			if err == nil {
				*field(s) = value
			}
			return err
		},
		format: func(s *Settings) string { return format(*field(s)) },
		copy:   func(to, from *Settings) { *field(to) = *field(from) },
	}
}

func durationKey(name string, field func(*Settings) *time.Duration) key {
	return newKey(name, field, parseSettingDuration, FormatDuration)
}

// countOrWordKey is a count for which a word stands for one special value.
func countOrWordKey(name string, field func(*Settings) *int, word string, special int) key {
	parse := func(text string) (int, error) {
		if fold(text) == word {
			return special, nil
		}
		if n, ok := count(text); ok {
			return n, nil
		}
		return 0, fmt.Errorf("want %s, or a whole number from 0 to %d", word, maxCount)
	}
	return newKey(name, field, parse, func(n int) string {
		if n == special {
			return word
		}
		return strconv.Itoa(n)
	})
}

// indexOf returns the place of a key, or -1.
func indexOf(name string) int {
	return slices.IndexFunc(keys[:], func(k key) bool { return k.name == name })
}
