package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// A section is the heading of one table.
type section string

const (
	ending      section = "Ending a storm"
	starting    section = "Time until all pods are Ready"
	healing     section = "Time to Ready after a fault ends"
	stayingUp   section = "Staying up"
	costs       section = "What the guard costs"
	notMeasured section = "Not measured"
)

var sections = []section{ending, starting, healing, stayingUp, costs, notMeasured}

type row struct {
	section             section
	label, guard, stock string
}

// withStock puts each storm of stock Knative in the row of its label, or in a new one.
func withStock(rows []row, stock map[string]string) []row {
	for _, label := range slices.Sorted(maps.Keys(stock)) {
		if i := slices.IndexFunc(rows, func(r row) bool { return r.label == label }); i >= 0 {
			rows[i].stock = stock[label]
		} else {
			rows = append(rows, row{ending, label, "", stock[label]})
		}
	}
	return rows
}

// tables is Markdown, to paste into docs/performance.md as it is.
func tables(rows []row) string {
	var text strings.Builder
	for _, s := range sections {
		own := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.section != s })
		if len(own) == 0 {
			continue
		}
		fmt.Fprintf(&text, "\n## %s\n\n| Case | Guard | Stock |\n|---|---|---|\n", s)
		for _, r := range own {
			fmt.Fprintf(&text, "| %s | %s | %s |\n", r.label, r.guard, r.stock)
		}
	}
	return text.String()
}

// median takes the higher of two middle values.
func median[V cmp.Ordered](values []V) V {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

func each[In, Out any](items []In, get func(In) Out) []Out {
	values := make([]Out, len(items))
	for i, item := range items {
		values[i] = get(item)
	}
	return values
}

func seconds(d time.Duration) string {
	return fmt.Sprintf("%.1f s", d.Seconds())
}

func milliseconds(d time.Duration) string {
	return fmt.Sprintf("%d ms", d.Milliseconds())
}

type byteCount int64

const mebibyte byteCount = 1 << 20

func (n byteCount) String() string {
	if n < 20*mebibyte {
		return fmt.Sprintf("%.1f MiB", float64(n)/float64(mebibyte))
	}
	return fmt.Sprintf("%.0f MiB", float64(n)/float64(mebibyte))
}
