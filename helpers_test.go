package scheduler

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	ms      = time.Millisecond
	forever = time.Duration(never)
)

var errBoom = errors.New("boom")

func nop(context.Context) error { return nil }

func fail(context.Context) error { return errBoom }

// sleeps returns a function that takes d, whatever its context says.
func sleeps(d time.Duration) Func {
	return func(context.Context) error {
		time.Sleep(d)
		return nil
	}
}

func untilCanceled(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A fixture is a scheduler that is closed with its test, and a record of its failures.
type fixture struct {
	*Scheduler
	start    time.Time
	failures record[Failure]
}

func newFixture(t *testing.T, workers int, opts ...Option) *fixture {
	t.Helper()
	f := &fixture{start: time.Now()}
	handler := WithErrorHandler(func(_ context.Context, failure Failure) { f.failures.add(failure) })
	s, err := New(workers, append([]Option{handler}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	f.Scheduler = s
	return f
}

// bubble runs test in virtual time.
func bubble(t *testing.T, workers int, test func(*testing.T, *fixture), opts ...Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newFixture(t, workers, opts...)) })
}

func (f *fixture) elapsed() time.Duration { return time.Since(f.start) }

// timed returns a function that records when it starts, and then calls fn.
func (f *fixture) timed(fn Func) (Func, *record[time.Duration]) {
	starts := new(record[time.Duration])
	return func(ctx context.Context) error {
		starts.add(f.elapsed())
		return fn(ctx)
	}, starts
}

// stepWall steps the wall clock as the scheduler sees it.
func (f *fixture) stepWall(d time.Duration) { f.queue.clock.skew.Add(int64(d)) }

// advance lets d of virtual time pass, and all that is due by then happen.
func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// A record is a list that several goroutines add to.
type record[T any] struct {
	mu    sync.Mutex
	items []T
}

func (r *record[T]) add(v T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.items = append(r.items, v)
}

func (r *record[T]) all() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.items)
}

// millis returns its arguments as durations.
func millis(ns ...int) []time.Duration {
	var ds []time.Duration
	for _, n := range ns {
		ds = append(ds, time.Duration(n)*ms)
	}
	return ds
}
