package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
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

const wantCauseKinds = "want a list of Cause=kind, where kind is permanent, transient or benign"

var pairing = regexp.MustCompile(`[ \t]*[=:][ \t]*`)

// items splits a list at commas and white space. A lone dash is the bullet of a YAML list.
func items(text string) []string {
	fields := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	return slices.DeleteFunc(fields, func(field string) bool { return field == "-" })
}

func parseCauseKinds(text string) (map[guard.Cause]failure.Kind, error) {
	var kinds map[guard.Cause]failure.Kind
	for _, item := range items(pairing.ReplaceAllString(text, "=")) {
		cause, kind, err := parseCauseKind(item)
		if err != nil {
			return nil, fmt.Errorf("%w; %s", err, wantCauseKinds)
		}
		if earlier, ok := kinds[cause]; ok && earlier != kind {
			return nil, fmt.Errorf("%s is both %s and %s; %s", cause, earlier, kind, wantCauseKinds)
		}
		if kinds == nil {
			kinds = map[guard.Cause]failure.Kind{}
		}
		kinds[cause] = kind
	}
	return kinds, nil
}

func parseCauseKind(item string) (guard.Cause, failure.Kind, error) {
	name, value, _ := strings.Cut(item, "=")
	cause, ok := failure.ParseCause(name)
	if !ok {
		return "", "", fmt.Errorf("%s is not a cause (the nearest is %s)", quote(name), nearest(name, failure.Causes()))
	}
	switch kind := failure.Kind(fold(value)); {
	case kind == "":
		return "", "", fmt.Errorf("%s has no kind", cause)
	case kind != failure.Permanent && kind != failure.Transient && kind != failure.Benign:
		return "", "", fmt.Errorf("%s is not a kind", quote(value))
	case kind == failure.Permanent && failure.EffectOf(cause) == failure.Blocks:
		return "", "", fmt.Errorf("%s cannot be permanent, as it has no failed pod or restart to count", cause)
	default:
		return cause, kind, nil
	}
}

func formatCauseKinds(kinds map[guard.Cause]failure.Kind) string {
	pairs := make([]string, 0, len(kinds))
	for _, cause := range slices.Sorted(maps.Keys(kinds)) {
		pairs = append(pairs, string(cause)+"="+string(kinds[cause]))
	}
	return strings.Join(pairs, ", ")
}

// parseNamespaces returns the good names even with an error, which is about the first bad one.
func parseNamespaces(text string) (names sets.Set[string], err error) {
	for _, name := range items(fold(text)) {
		switch {
		case len(validation.IsDNS1123Label(name)) > 0:
			err = cmp.Or(err, fmt.Errorf("%s is not a namespace's name; want exact names, split by commas or lines", quote(name)))
		case names == nil:
			names = sets.New(name)
		default:
			names.Insert(name)
		}
	}
	return names, err
}

func formatNamespaces(names sets.Set[string]) string { return strings.Join(sets.List(names), ", ") }
