package history

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/internal/failure"
)

var start = time.Date(2026, 3, 2, 14, 0, 0, 123456789, time.UTC)

func minute(n int) time.Time { return start.Add(time.Duration(n) * time.Minute) }

func tally(node string, count int32, first, last int) guard.Tally {
	return guard.Tally{Cause: failure.OutOfCPU, Node: node, Count: count, First: minute(first), Last: minute(last)}
}

func TestADayOfStormsStaysReadableAndLosesNoCount(t *testing.T) {
	causes, detail := failure.Causes(), strings.Repeat("x", failure.MaxDetail)
	name := strings.Repeat("x", 63)
	h := guard.History{Version: guard.HistoryVersion}
	for i := range 24 * 60 {
		news := tally(fmt.Sprintf("%0253d", i%100), 7, i, i)
		news.Cause, news.Detail = causes[i%len(causes)], detail
		news.Facts = guard.Facts{Container: name, Volume: name, Resource: name, Limit: name}
		h.Failures = append(h.Failures, news)
		h.Actions = append(h.Actions, guard.Action{Time: minute(i), Reason: []string{"Stopped", "Retrying"}[i%2], Count: 1, Detail: detail})
		h.CountedUntil = minute(i)
		h = Compact(h)
	}
	text, _ := json.Marshal(h)
	h, err := guard.ParseHistory(string(text), "")
	var failures, actions int32
	for _, tally := range h.Failures {
		failures += tally.Count
	}
	for _, action := range h.Actions {
		actions += action.Count
	}
	if err != nil || failures != 7*24*60 || actions != 24*60 || !h.Actions[0].Time.Equal(start) {
		t.Errorf("%d bytes have %d failures and %d actions: %v", len(text), failures, actions, err)
	}
}

func TestBoutsAndNodesStayApartWhileThereIsRoom(t *testing.T) {
	var h guard.History
	for i := range 200 {
		// Two bouts, with ten quiet hours between them.
		at := i + i/100*600
		h.Failures = append(h.Failures, tally("a", 1, at, at), tally("b", 1, at, at))
		h = Compact(h)
	}
	if slices.ContainsFunc(h.Failures, func(t guard.Tally) bool { return t.Node == "" || t.Last.Sub(t.First) > 20*time.Minute }) {
		t.Errorf("the tallies are %v", h.Failures)
	}
}

func TestRates(t *testing.T) {
	for name, tc := range map[string]struct {
		tallies []guard.Tally
		want    float64
	}{
		"none":                        {[]guard.Tally{tally("a", 9, 0, 5)}, 0},
		"a storm that has just begun": {[]guard.Tally{tally("a", 42, 20, 20)}, 42},
		"a steady pace":               {[]guard.Tally{tally("a", 40, 0, 20)}, 2},
		"one failure a while ago":     {[]guard.Tally{tally("a", 1, 16, 16)}, 0.25},
	} {
		if got := PerMinute(Since(tc.tallies, minute(10)), minute(20)); got != tc.want {
			t.Errorf("%s: got %v, want %v", name, got, tc.want)
		}
	}
}
