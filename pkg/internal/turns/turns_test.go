package turns

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
)

var noon = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)

func key(text string) types.NamespacedName {
	return types.NamespacedName{Namespace: text[:1], Name: text}
}

func TestNamespacesTakeTurns(t *testing.T) {
	called, limiter := make(chan types.NamespacedName), rate.NewLimiter(1, 1)
	line := New(limiter, func(key types.NamespacedName) { called <- key })
	for i, text := range []string{"a0", "a1", "a2", "a2", "a3", "b1", "c1", "b2"} {
		if got := line.Take(key(text), noon); got != (i == 0) {
			t.Fatalf("%s has its turn at once: %t", text, got)
		}
	}
	if line.Take(key("c2"), noon.Add(time.Hour)) {
		t.Error("a newcomer passes those of its namespace that wait")
	}

	limiter.SetLimit(rate.Inf)
	go line.Run(t.Context())
	for _, want := range []string{"a1", "b1", "c1", "a2", "b2", "c2", "a3"} {
		if got := <-called; got.Name != want || !line.Take(got, noon) {
			t.Fatalf("%s is called, want %s and its turn", got.Name, want)
		}
	}
}

func TestATurnIsGoodOnceUnlessItIsForgotten(t *testing.T) {
	for _, forgotten := range []bool{false, true} {
		line := New(rate.NewLimiter(1, 1), nil)
		line.Take(key("a0"), noon)
		line.Take(key("a1"), noon)
		if line.grant(); forgotten {
			line.Forget(key("a1"))
		}
		if first, second := line.Take(key("a1"), noon), line.Take(key("a1"), noon); first == forgotten || second {
			t.Errorf("forgotten is %t, and the turns are %t and %t", forgotten, first, second)
		}
	}
}

func TestACostlyTurnDelaysTheNext(t *testing.T) {
	for wait, want := range map[time.Duration]bool{3 * time.Second: false, 4 * time.Second: true} {
		line := New(rate.NewLimiter(1, 1), nil)
		line.Take(key("a0"), noon)
		line.Charge(3, noon)
		if got := line.Take(key("b0"), noon.Add(wait)); got != want {
			t.Errorf("after %v the next has its turn: %t", wait, got)
		}
	}
}

func TestACrowdGetsTheWholeRateAndKeepsNoOtherNamespaceWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const perSecond, cost, seconds = 35, 7, 10
		served := make(chan struct{}, 1000)
		var line *Turns
		try := func(key types.NamespacedName) bool {
			mine := line.Take(key, time.Now())
			if mine {
				line.Charge(cost-1, time.Now())
				served <- struct{}{}
			}
			return mine
		}
		line = New(rate.NewLimiter(perSecond, 30), func(key types.NamespacedName) { try(key) })
		go line.Run(t.Context())
		for i := range 500 {
			try(key(fmt.Sprint("a", i)))
		}
		for range seconds {
			time.Sleep(time.Second)
			if !try(key("b0")) || !try(key("c0")) {
				t.Fatal("another namespace waits for the crowd")
			}
		}
		if got := len(served) * cost; got < seconds*perSecond || got > (seconds+1)*perSecond {
			t.Errorf("%d tokens are used in %d seconds", got, seconds)
		}
	})
}
