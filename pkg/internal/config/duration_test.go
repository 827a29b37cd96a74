package config

import (
	"testing"
	"time"
)

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"1s": time.Second, "1h30m": 90 * time.Minute, "+1h": time.Hour, ".5h": 30 * time.Minute, "1.m": time.Minute,
		"2000000us": 2 * time.Second, "2000000µs": 2 * time.Second, "2000000000ns": 2 * time.Second,
		"7d": 7 * day, "1.5d": 36 * time.Hour, "65535d": 65535 * day, " 10 Min\n": 10 * time.Minute,
		"": 0, "0": 0, "12": 0, "-1h": 0, "999ms": 0, "yesterday": 0, "99999999d": 0, "100000d100000d": 0,
	} {
		if got, err := ParseDuration(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q gives %v, %v; want %v", text, got, err, want)
		}
	}
}
