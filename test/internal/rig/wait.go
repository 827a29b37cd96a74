package rig

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Patience bounds a wait. It is long because tests share two cores, and only a failure pays for it.
const Patience = 2 * time.Minute

const pollInterval = 150 * time.Millisecond

// poll reports whether done turned true in time.
func poll(limit time.Duration, done func() bool) bool {
	// A long wait means a busy API server, which asking as often would only slow down.
	for began := time.Now(); !done(); time.Sleep(min(pollInterval+time.Since(began)/16, 3*pollInterval)) {
		if time.Since(began) > limit {
			return false
		}
	}
	return true
}

// Eventually fails the test unless holds turns true within Patience.
func (s *Scenario) Eventually(what string, holds func() bool) {
	s.t.Helper()
	s.Within(Patience, what, holds)
}

// Within is Eventually with a limit of its own.
func (s *Scenario) Within(limit time.Duration, what string, holds func() bool) {
	s.t.Helper()
	if !poll(limit, holds) {
		s.waitedInVain = what
		s.t.Fatalf("Waited %v in vain until %s", limit, what)
	}
}

// Stays fails the test unless holds is true now and for the next d.
func (s *Scenario) Stays(d time.Duration, what string, holds func() bool) {
	s.t.Helper()
	began := time.Now()
	if poll(d, func() bool { return !holds() }) {
		s.t.Fatalf("After %v it was no longer true that %s", time.Since(began).Round(time.Millisecond), what)
	}
}

// Must fails the test on an error.
func (s *Scenario) Must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%v", err)
	}
}

// read gets through an API server that has only just restarted. A missing object is an empty one.
func read[O any](s *Scenario, get func() (*O, error)) *O {
	s.t.Helper()
	var object *O
	var err error
	poll(Patience/4, func() bool {
		object, err = get()
		return err == nil || apierrors.IsNotFound(err)
	})
	if apierrors.IsNotFound(err) {
		return new(O)
	}
	s.Must(err)
	return object
}

// modify reads, edits and writes an object until the write meets no conflict.
func modify[O any](
	ctx context.Context,
	name string,
	get func(context.Context, string, metav1.GetOptions) (*O, error),
	update func(context.Context, *O, metav1.UpdateOptions) (*O, error),
	edit func(*O),
) (err error) {
	poll(Patience, func() bool {
		var object *O
		if object, err = get(ctx, name, metav1.GetOptions{}); err == nil {
			edit(object)
			_, err = update(ctx, object, metav1.UpdateOptions{})
		}
		return !apierrors.IsConflict(err)
	})
	return err
}
