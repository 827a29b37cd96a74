package turns

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/client-go/transport"
)

// placeTime is a little over a second, since one request takes longer than another to arrive.
const placeTime = 1050 * time.Millisecond

// An account has one turn's writes.
type account struct {
	turns   *Turns
	prepaid atomic.Int64
}

type accountKey struct{}

// Prepay charges a turn for the writes that it expects, the first of which Take has paid for. A client
// with LimitWrites charges any more that are made with the returned context.
func (t *Turns) Prepay(ctx context.Context, writes int, now time.Time) context.Context {
	t.Charge(writes-1, now)
	paid := &account{turns: t}
	paid.prepaid.Store(int64(writes))
	return context.WithValue(ctx, accountKey{}, paid)
}

// LimitWrites makes the clients of a config send at most so many writes in any second, all together.
// Turns keep only the average below that, since a turn makes its writes in one go.
func LimitWrites(perSecond int) transport.WrapperFunc {
	places := make(chan struct{}, perSecond)
	return func(next http.RoundTripper) http.RoundTripper { return limited{next, places} }
}

type limited struct {
	next http.RoundTripper
	// places has an entry for each write of the last placeTime.
	places chan struct{}
}

func (l limited) RoundTrip(request *http.Request) (*http.Response, error) {
	// A leader that is late to renew its Lease loses it.
	if request.Method == http.MethodGet || strings.HasPrefix(request.URL.Path, "/apis/coordination.k8s.io/") {
		return l.next.RoundTrip(request)
	}
	ctx := request.Context()
	if paid, ok := ctx.Value(accountKey{}).(*account); ok && paid.prepaid.Add(-1) < 0 {
		paid.turns.Charge(1, time.Now())
	}
	select {
	case l.places <- struct{}{}:
		time.AfterFunc(placeTime, func() { <-l.places })
		return l.next.RoundTrip(request)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// WrappedRoundTripper lets client-go close idle connections.
func (l limited) WrappedRoundTripper() http.RoundTripper { return l.next }
