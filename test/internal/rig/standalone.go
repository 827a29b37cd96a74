package rig

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
)

// T is the part of testing.TB that the rig uses.
type T interface {
	Name() string
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Run plays a scenario outside go test, and returns its failures.
func Run(name string, scenario func(T)) error {
	t := &standalone{name: name}
	untilExit(func() { scenario(t) })
	for _, cleanup := range slices.Backward(t.cleanups) {
		untilExit(cleanup)
	}
	return errors.Join(t.failures...)
}

// untilExit gives f a goroutine that Fatalf can end.
func untilExit(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}

type standalone struct {
	name     string
	failures []error
	cleanups []func()
}

func (t *standalone) Name() string     { return t.name }
func (t *standalone) Helper()          {}
func (t *standalone) Failed() bool     { return len(t.failures) > 0 }
func (t *standalone) Cleanup(f func()) { t.cleanups = append(t.cleanups, f) }

func (t *standalone) Logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
}

func (t *standalone) Errorf(format string, args ...any) {
	t.failures = append(t.failures, fmt.Errorf(format, args...))
}

func (t *standalone) Fatalf(format string, args ...any) {
	t.Errorf(format, args...)
	runtime.Goexit()
}
