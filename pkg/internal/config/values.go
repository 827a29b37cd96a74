package config

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/intstr"
)

// maxCount keeps sums far from overflow.
const maxCount = 1_000_000

var wordSeparators = strings.NewReplacer("-", "", "_", "", " ", "")

// fold drops what never carries meaning in a value: letter case, and the space around it.
func fold(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

func parseMode(text string) (Mode, error) {
	switch wordSeparators.Replace(fold(text)) {
	case "enforce":
		return Enforce, nil
	case "dryrun":
		return DryRun, nil
	case "disabled":
		return Disabled, nil
	}
	return "", errors.New("want enforce, dry-run or disabled")
}

func formatMode(m Mode) string { return string(m) }

func count(text string) (int, bool) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	return n, err == nil && n >= 0 && n <= maxCount
}

func parseLimit(text string) (int, error) {
	if n, ok := count(text); ok {
		return n, nil
	}
	return 0, fmt.Errorf("want a whole number from 1 to %d, or 0 for no limit", maxCount)
}

func parsePositive(text string) (int, error) {
	if n, ok := count(text); ok && n > 0 {
		return n, nil
	}
	return 0, fmt.Errorf("want a whole number from 1 to %d", maxCount)
}

func parseMaxNodes(text string) (intstr.IntOrString, error) {
	number, isPercentage := strings.CutSuffix(fold(text), "%")
	switch n, ok := count(number); {
	case ok && !isPercentage:
		return intstr.FromInt(n), nil
	case ok && n <= 100:
		return intstr.FromString(strconv.Itoa(n) + "%"), nil
	}
	return intstr.IntOrString{}, fmt.Errorf("want a percentage up to 100%%, such as 10%%, or a number of nodes up to %d", maxCount)
}

func formatMaxNodes(n intstr.IntOrString) string { return n.String() }

func parseRate(text string) (Rate, error) {
	number, period, hasPeriod := strings.Cut(strings.Replace(fold(text), " per ", "/", 1), "/")
	n, ok := count(number)
	if ok && n == 0 && !hasPeriod {
		return Rate{}, nil
	}
	if _, bare := units[strings.TrimSpace(period)]; bare {
		period = "1" + period
	}
	per, err := parseSettingDuration(period)
	switch {
	case !ok || err != nil:
		return Rate{}, fmt.Errorf("want a whole number up to %d per period of 1s to %s, such as 10/1m or 2/s, or 0 for no limit",
			maxCount, FormatDuration(maxDuration))
	case n == 0:
		return Rate{}, nil
	}
	return Rate{Count: n, Per: per}, nil
}

// String writes the rate as the ConfigMap takes it.
func (r Rate) String() string {
	if r.Count == 0 {
		return "0"
	}
	return strconv.Itoa(r.Count) + "/" + FormatDuration(r.Per)
}
