// Package turns shares a rate among namespaces, so that one with many revisions in trouble keeps no
// other waiting. Nobody blocks: a key that must wait is called back.
package turns

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Turns hands out the tokens of a limiter. Half of its burst is kept for namespaces that have no line.
type Turns struct {
	limiter *rate.Limiter
	ready   func(types.NamespacedName)
	wake    chan struct{}

	mu sync.Mutex
	// lines has one for each namespace with keys that wait. The first is next.
	lines            [][]types.NamespacedName
	waiting, granted sets.Set[types.NamespacedName]
}

// New returns turns that call ready for a key whose own has come.
func New(limiter *rate.Limiter, ready func(types.NamespacedName)) *Turns {
	return &Turns{
		limiter: limiter, ready: ready, wake: make(chan struct{}, 1),
		waiting: sets.New[types.NamespacedName](), granted: sets.New[types.NamespacedName](),
	}
}

// Take reports whether it is a key's turn. If not, the key is in line.
func (t *Turns) Take(key types.NamespacedName, now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	line := slices.IndexFunc(t.lines, func(line []types.NamespacedName) bool { return line[0].Namespace == key.Namespace })
	switch {
	case t.granted.Has(key):
		t.granted.Delete(key)
		return true
	case t.waiting.Has(key):
		return false
	case line < 0 && t.limiter.AllowN(now, 1):
		return true
	}
	t.waiting.Insert(key)
	if line >= 0 {
		t.lines[line] = append(t.lines[line], key)
	} else {
		t.lines = append(t.lines, []types.NamespacedName{key})
	}
	select {
	case t.wake <- struct{}{}:
	default:
	}
	return false
}

// Charge takes more tokens for a turn that has used them. The next turns wait until they are made up for.
func (t *Turns) Charge(tokens int, now time.Time) {
	for range tokens {
		t.limiter.ReserveN(now, 1)
	}
}

// Forget drops a turn that a key has not used.
func (t *Turns) Forget(key types.NamespacedName) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.granted.Delete(key)
}

// Run serves the lines until the context ends.
func (t *Turns) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-t.wake:
		}
		for t.anyWaits() && t.AwaitSpare(ctx) == nil {
			t.ready(t.grant())
		}
	}
}

// AwaitSpare takes a token once the kept ones would stay.
func (t *Turns) AwaitSpare(ctx context.Context) error {
	kept := t.limiter.Burst() / 2
	for {
		lacking := float64(kept+1) - t.limiter.Tokens()
		if lacking <= 0 {
			return t.limiter.Wait(ctx)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Millisecond + time.Duration(lacking/float64(t.limiter.Limit())*float64(time.Second))):
		}
	}
}

func (t *Turns) anyWaits() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.lines) > 0
}

func (t *Turns) grant() types.NamespacedName {
	t.mu.Lock()
	defer t.mu.Unlock()
	key, rest := t.lines[0][0], t.lines[0][1:]
	if t.lines = t.lines[1:]; len(rest) > 0 {
		t.lines = append(t.lines, rest)
	}
	t.waiting.Delete(key)
	t.granted.Insert(key)
	return key
}
