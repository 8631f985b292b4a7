package scheduler

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// yields returns a function that calls fn, and returns v with its error.
func yields(v int, fn Func) func(context.Context) (int, error) {
	return func(ctx context.Context) (int, error) { return v, fn(ctx) }
}

func TestGetWaitsForTheValueAndKeepsIt(t *testing.T) {
	aloneAndCrowded(t, 1, func(t *testing.T, f *fixture) {
		future := must(Call(f.Scheduler, 2*time.Second, yields(7, sleeps(time.Second))))
		for range 2 {
			assert.Equal(t, 7, must(future.Get(t.Context())))
			assert.Equal(t, 3*time.Second, f.elapsed())
		}
		assertOutcome(t, future.Task, Succeeded)
	})
}

func TestGetGivesTheZeroValueWithAnyError(t *testing.T) {
	for name, c := range map[string]struct {
		delay time.Duration
		fn    Func
		want  error
	}{
		"an error":             {0, fail, errBoom},
		"a panic":              {0, panicsWith(errBoom), errBoom},
		"canceled in its run":  {0, untilCanceled, ErrCanceled},
		"canceled before that": {time.Hour, nop, ErrCanceled},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, 1, func(t *testing.T, f *fixture) {
				future := must(Call(f.Scheduler, c.delay, yields(7, c.fn)))
				time.AfterFunc(time.Second, func() { future.Cancel() })
				v, err := future.Get(t.Context())
				assert.Zero(t, v)
				assert.ErrorIs(t, err, c.want)
			})
		})
	}
}

func TestGetGivesUpWithItsContextAndLeavesTheFutureAlone(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		future := must(Call(f.Scheduler, time.Minute, yields(7, nop)))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		v, err := future.Get(ctx)
		assert.Zero(t, v)
		assert.Equal(t, context.DeadlineExceeded, err)
		assert.Equal(t, 7, must(future.Get(t.Context())))
	})
}

func TestFutureKeepsAValueReturnedDespiteACancelOrWithErrFinished(t *testing.T) {
	for _, err := range []error{nil, ErrFinished} {
		bubble(t, 1, func(t *testing.T, f *fixture) {
			future := must(Call(f.Scheduler, 0, yields(7, failsAfter(2*time.Second, err))))
			advance(time.Second)
			assert.False(t, future.Cancel())
			assert.Equal(t, 7, must(future.Get(t.Context())))
		})
	}
}

func TestFutureIsAOneShotTaskWhoseFailureReachesTheHandler(t *testing.T) {
	aloneAndCrowded(t, 1, func(t *testing.T, f *fixture) {
		future := must(Call(f.Scheduler, time.Hour, yields(7, fail), Name("lookup")))
		assert.Equal(t, "lookup", future.Name())
		assert.False(t, future.IsPeriodic())
		assert.Same(t, future.Task, f.Tasks()[0])
		require.True(t, future.Reset(time.Second))
		advance(time.Second)
		require.Len(t, f.failures.all(), 1)
		assert.Same(t, future.Task, f.failures.all()[0].Task)
	})
}

func TestShutdownNowLeavesNoGetWaiting(t *testing.T) {
	fewAndThrong(t, 1, func(t *testing.T, f *fixture, n int) {
		var errs record[error]
		for i := range n {
			future := must(Call(f.Scheduler, time.Duration(i)*time.Second, yields(7, untilCanceled)))
			if i%(n/6) == 0 {
				go func() {
					_, err := future.Get(t.Context())
					errs.add(err)
				}()
			}
		}
		advance(2 * time.Second)
		f.ShutdownNow()
		advance(0)
		assert.Len(t, errs.all(), 6)
		for _, err := range errs.all() {
			assert.ErrorIs(t, err, ErrCanceled)
			assert.ErrorIs(t, err, ErrShutdown)
		}
	})
}
