package config

import (
	"testing"
	"time"
)

func TestParseDuration(t *testing.T) {
	const refused = -1
	for text, want := range map[string]time.Duration{
		"1s": time.Second, "1h30m": 90 * time.Minute, "+1h": time.Hour, ".5h": 30 * time.Minute, "1.m": time.Minute,
		"2000000us": 2 * time.Second, "2000000µs": 2 * time.Second, "2000000000ns": 2 * time.Second,
		"7d": 7 * day, "1.5d": 36 * time.Hour, "65535d": 65535 * day, " 10 Min\n": 10 * time.Minute, //nolint:gocritic // People type such spaces.
		"0": 0, "0s": 0, "999ms": 999 * time.Millisecond,
		"": refused, "12": refused, "-1h": refused, "yesterday": refused, "99999999d": refused, "100000d100000d": refused,
	} {
		if got, err := ParseDuration(text); got != max(want, 0) || (err != nil) != (want == refused) {
			t.Errorf("%q gives %v, %v; want %v", text, got, err, want)
		}
	}
}
