package turns

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"
)

const podPath = "/api/v1/namespaces/a/pods/b"

type answering struct{}

func (answering) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{Body: http.NoBody}, nil
}

func send(ctx context.Context, client http.RoundTripper, method, path string) (took time.Duration, err error) {
	began := time.Now()
	response, err := client.RoundTrip(httptest.NewRequestWithContext(ctx, method, path, nil))
	if err == nil {
		err = response.Body.Close()
	}
	return time.Since(began), err
}

func TestAllClientsShareTheLimitOnWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit := LimitWrites(2)
		for _, c := range []struct {
			method, path string
			waits        bool
		}{
			{http.MethodPatch, podPath, false},
			{http.MethodDelete, podPath, false},
			{http.MethodGet, podPath, false},
			{http.MethodPut, "/apis/coordination.k8s.io/v1/namespaces/a/leases/b", false},
			{http.MethodPost, "/api/v1/namespaces/leases/events", true},
			{http.MethodPut, podPath, false},
		} {
			if took, err := send(t.Context(), limit(answering{}), c.method, c.path); err != nil || (took >= time.Second) != c.waits {
				t.Errorf("%s %s took %v, with the error %v", c.method, c.path, took, err)
			}
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := send(ctx, limit(answering{}), http.MethodPut, podPath); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a write that waits past its deadline has the error %v", err)
		}
	})
}

func TestATurnPaysForWhatItExpectsAndForAnyMore(t *testing.T) {
	for writes, want := range map[int]float64{1: 7, 3: 7, 5: 5} {
		synctest.Test(t, func(t *testing.T) {
			limiter := rate.NewLimiter(1, 10)
			line, client := New(limiter, nil), LimitWrites(10)(answering{})
			line.Take(key("a0"), time.Now())
			ctx := line.Prepay(t.Context(), 3, time.Now())
			for range writes {
				if _, err := send(ctx, client, http.MethodPut, podPath); err != nil {
					t.Fatal(err)
				}
			}
			if got := limiter.Tokens(); got != want {
				t.Errorf("%d writes leave %v tokens, want %v", writes, got, want)
			}
		})
	}
}
