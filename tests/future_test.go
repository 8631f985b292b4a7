package tests

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

// yields returns a function that calls fn, and returns v with its error.
func yields(v int, fn scheduler.Func) func(context.Context) (int, error) {
	return func(ctx context.Context) (int, error) { return v, fn(ctx) }
}

func TestGetWaitsForTheValueAndKeepsIt(t *testing.T) {
	AloneAndCrowded(t, 1, func(t *testing.T, f *Fixture) {
		future := Must(scheduler.Call(f.Scheduler, 2*time.Second, yields(7, Sleeps(time.Second))))
		for range 2 {
			assert.Equal(t, 7, Must(future.Get(t.Context())))
			assert.Equal(t, 3*time.Second, f.Elapsed())
		}
		AssertOutcome(t, future.Task, scheduler.Succeeded)
	})
}

func TestGetGivesTheZeroValueWithAnyError(t *testing.T) {
	for name, c := range map[string]struct {
		delay time.Duration
		fn    scheduler.Func
		want  error
	}{
		"an error":             {0, Fail, ErrBoom},
		"a panic":              {0, panicsWith(ErrBoom), ErrBoom},
		"canceled in its run":  {0, UntilCanceled, scheduler.ErrCanceled},
		"canceled before that": {time.Hour, Nop, scheduler.ErrCanceled},
	} {
		t.Run(name, func(t *testing.T) {
			Bubble(t, 1, func(t *testing.T, f *Fixture) {
				future := Must(scheduler.Call(f.Scheduler, c.delay, yields(7, c.fn)))
				time.AfterFunc(time.Second, func() { future.Cancel() })
				v, err := future.Get(t.Context())
				assert.Zero(t, v)
				assert.ErrorIs(t, err, c.want)
			})
		})
	}
}

func TestGetGivesUpWithItsContextAndLeavesTheFutureAlone(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		future := Must(scheduler.Call(f.Scheduler, time.Minute, yields(7, Nop)))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		v, err := future.Get(ctx)
		assert.Zero(t, v)
		assert.Equal(t, context.DeadlineExceeded, err)
		assert.Equal(t, 7, Must(future.Get(t.Context())))
	})
}

func TestFutureKeepsAValueReturnedDespiteACancelOrWithErrFinished(t *testing.T) {
	for _, err := range []error{nil, scheduler.ErrFinished} {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			future := Must(scheduler.Call(f.Scheduler, 0, yields(7, FailsAfter(2*time.Second, err))))
			Advance(time.Second)
			assert.False(t, future.Cancel())
			assert.Equal(t, 7, Must(future.Get(t.Context())))
		})
	}
}

func TestFutureIsAOneShotTaskWhoseFailureReachesTheHandler(t *testing.T) {
	AloneAndCrowded(t, 1, func(t *testing.T, f *Fixture) {
		future := Must(scheduler.Call(f.Scheduler, time.Hour, yields(7, Fail), scheduler.Name("lookup")))
		assert.Equal(t, "lookup", future.Name())
		assert.False(t, future.IsPeriodic())
		assert.Same(t, future.Task, f.Tasks()[0])
		require.True(t, future.Reset(time.Second))
		Advance(time.Second)
		require.Len(t, f.Failures.All(), 1)
		assert.Same(t, future.Task, f.Failures.All()[0].Task)
	})
}

func TestShutdownNowLeavesNoGetWaiting(t *testing.T) {
	FewAndThrong(t, 1, func(t *testing.T, f *Fixture, n int) {
		var errs Record[error]
		for i := range n {
			future := Must(scheduler.Call(f.Scheduler, time.Duration(i)*time.Second, yields(7, UntilCanceled)))
			if i%(n/6) == 0 {
				go func() {
					_, err := future.Get(t.Context())
					errs.Add(err)
				}()
			}
		}
		Advance(2 * time.Second)
		f.ShutdownNow()
		Advance(0)
		assert.Len(t, errs.All(), 6)
		for _, err := range errs.All() {
			assert.ErrorIs(t, err, scheduler.ErrCanceled)
			assert.ErrorIs(t, err, scheduler.ErrShutdown)
		}
	})
}
