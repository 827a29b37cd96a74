package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	day = 24 * time.Hour
	// maxDuration keeps sums and doublings of a setting far from overflow.
	maxDuration = 30 * day
)

var (
	errDuration        = errors.New("want a duration with a unit, such as 30m or 12h")
	errSettingDuration = errors.New("want a duration with a unit, such as 30s, 2m or 1h, from 1s to " + FormatDuration(maxDuration))

	durationPart = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)\s*(\pL+)\s*`)
)

var units = map[string]time.Duration{
	"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond, "ms": time.Millisecond,
	"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": day, "day": day, "days": day,
}

// ParseDuration reads Go's durations, and also days and units in words, such as 7d or "10 min".
// Only 0 needs no unit.
func ParseDuration(text string) (total time.Duration, err error) {
	rest := strings.TrimPrefix(fold(text), "+")
	if rest == "0" {
		return 0, nil
	}
	for {
		m := durationPart.FindStringSubmatch(rest)
		if m == nil {
			return 0, errDuration
		}
		number, err := strconv.ParseFloat(m[1], 64)
		unit, ok := units[m[2]]
		part := number * float64(unit)
		if err != nil || !ok || part >= float64(math.MaxInt64-total) {
			return 0, errDuration
		}
		total += time.Duration(part).Round(time.Millisecond)
		if rest = rest[len(m[0]):]; rest == "" {
			return total, nil
		}
	}
}

// FormatDuration writes 2m where Go writes 2m0s.
func FormatDuration(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// parseSettingDuration refuses less than a second, since Kubernetes keeps times no finer.
func parseSettingDuration(text string) (time.Duration, error) {
	if d, err := ParseDuration(text); err == nil && d >= time.Second && d <= maxDuration {
		return d, nil
	}
	return 0, errSettingDuration
}

// parseWindow takes a duration, or 0 for off, with or without a unit.
func parseWindow(text string) (time.Duration, error) {
	if d, err := ParseDuration(text); err == nil && d == 0 {
		return 0, nil
	}
	d, err := parseSettingDuration(text)
	if err != nil {
		return 0, fmt.Errorf("%w, or 0 for off", err)
	}
	return d, nil
}

func formatWindow(d time.Duration) string {
	if d == 0 {
		return "0"
	}
	return FormatDuration(d)
}
