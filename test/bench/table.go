package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

type result string

const (
	met    result = "met"
	missed result = "MISSED"
	failed result = "NOT MEASURED"
)

func metIf(ok bool) result {
	if ok {
		return met
	}
	return missed
}

// row has no result if it has no target.
type row struct {
	measure, target, guard, stock string
	result                        result
}

// withStock puts each figure of stock Knative in the row of its measure, or in a new one.
func withStock(rows []row, stock map[string]string) []row {
	for _, measure := range slices.Sorted(maps.Keys(stock)) {
		if i := slices.IndexFunc(rows, func(r row) bool { return r.measure == measure }); i >= 0 {
			rows[i].stock = stock[measure]
		} else {
			rows = append(rows, row{measure: measure, stock: stock[measure]})
		}
	}
	return rows
}

func table(rows []row) string {
	var text strings.Builder
	text.WriteString("| Measure | Target | Guard | Stock | Result |\n|---|---|---|---|---|\n")
	for _, r := range rows {
		fmt.Fprintf(&text, "| %s | %s | %s | %s | %s |\n", r.measure, r.target, r.guard, r.stock, r.result)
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
