// Package testkit holds the fixture and the small functions that this module's
// tests share. It is not part of the library's API.
package testkit

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/internal/probe"
)

// Forever is the delay or period that a scheduler reads as "never".
const Forever = time.Duration(math.MaxInt64)

// ErrBoom is the error that Fail returns.
var ErrBoom = errors.New("boom")

// Nop succeeds at once.
func Nop(context.Context) error { return nil }

// Fail returns ErrBoom at once.
func Fail(context.Context) error { return ErrBoom }

// Sleeps returns a function that takes d, whatever its context says.
func Sleeps(d time.Duration) scheduler.Func {
	return func(context.Context) error {
		time.Sleep(d)
		return nil
	}
}

// UntilCanceled waits for ctx to end, and returns its error.
func UntilCanceled(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// Must returns v, and panics if err is not nil.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A Fixture is a scheduler that is closed with its test, and a record of its failures.
type Fixture struct {
	*scheduler.Scheduler
	Start    time.Time
	Failures Record[scheduler.Failure]
}

// NewFixture returns a fixture on the clock of its caller, real or virtual.
// An error handler in opts replaces the one that fills Failures. It logs nothing
// unless opts has a logger.
func NewFixture(t *testing.T, workers int, opts ...scheduler.Option) *Fixture {
	t.Helper()
	f := &Fixture{Start: time.Now()}
	handler := scheduler.WithErrorHandler(func(_ context.Context, failure scheduler.Failure) { f.Failures.Add(failure) })
	quiet := scheduler.WithLogger(slog.New(slog.DiscardHandler))
	s, err := scheduler.New(workers, append([]scheduler.Option{handler, quiet}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	f.Scheduler = s
	return f
}

// Bubble runs test with a new fixture in virtual time, which starts at
// midnight UTC on 1 January 2000.
func Bubble(t *testing.T, workers int, test func(*testing.T, *Fixture), opts ...scheduler.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, NewFixture(t, workers, opts...)) })
}

// Elapsed returns the time since the fixture was made.
func (f *Fixture) Elapsed() time.Duration { return time.Since(f.Start) }

// Timed returns a function that records when it starts, and then calls fn.
func (f *Fixture) Timed(fn scheduler.Func) (scheduler.Func, *Record[time.Duration]) {
	starts := new(Record[time.Duration])
	return func(ctx context.Context) error {
		starts.Add(f.Elapsed())
		return fn(ctx)
	}, starts
}

// StepWall steps the wall clock as the scheduler sees it.
func (f *Fixture) StepWall(d time.Duration) { probe.StepWall(f.Scheduler, d) }

// Advance lets d of virtual time pass, and all that is due by then happen.
func Advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// A Record is a list that several goroutines add to.
type Record[T any] struct {
	mu    sync.Mutex
	items []T
}

// Add appends v.
func (r *Record[T]) Add(v T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.items = append(r.items, v)
}

// All returns a copy of the list.
func (r *Record[T]) All() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.items)
}

// Millis returns its arguments, which count milliseconds, as durations.
func Millis(ns ...int) []time.Duration {
	var ds []time.Duration
	for _, n := range ns {
		ds = append(ds, time.Duration(n)*time.Millisecond)
	}
	return ds
}
