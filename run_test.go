package scheduler

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRunContextLastsThroughTheHandlerAndEndsBeforeDone(t *testing.T) {
	for name, fn := range map[string]Func{"success": nop, "error": fail, "panic": panicsWith("ouch"), "Goexit": exitsGoroutine} {
		for _, watched := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " watched=", watched), func(t *testing.T) {
				var kept context.Context
				bubble(t, 1, func(t *testing.T, f *fixture) {
					<-must(f.Submit(func(ctx context.Context) error {
						if kept = ctx; watched {
							assert.False(t, hasClosed(ctx.Done()))
						}
						assert.NoError(t, ctx.Err())
						assert.NoError(t, context.Cause(ctx))
						return fn(ctx)
					})).Done()
					assert.True(t, hasClosed(kept.Done()))
					assert.Equal(t, context.Canceled, kept.Err())
					assert.Equal(t, context.Canceled, context.Cause(kept))
				}, WithErrorHandler(func(ctx context.Context, _ Failure) {
					assert.Same(t, kept, ctx)
					assert.NoError(t, ctx.Err())
				}))
			})
		}
	}
}

func TestEachPeriodicRunHasAContextOfItsOwn(t *testing.T) {
	rateAndDelay(t, 1, func(t *testing.T, f *fixture, repeat repeater) {
		var contexts record[context.Context]
		must(repeat(f.Scheduler, 0, time.Second, func(ctx context.Context) error {
			for _, earlier := range contexts.all() {
				assert.Error(t, earlier.Err())
			}
			contexts.add(ctx)
			return ctx.Err()
		}))
		advance(2 * time.Second)
		require.Len(t, contexts.all(), 3)
		for i, ctx := range contexts.all() {
			assert.Error(t, ctx.Err())
			run, _ := RunInfo(ctx)
			assert.Equal(t, time.Duration(i)*time.Second, run.Started.Sub(f.start))
		}
	})
}

func TestDerivingFromARunContextStartsNoGoroutineAndPassesOnTheCause(t *testing.T) {
	type key struct{}
	for name, opts := range map[string][]TaskOption{"plain": nil, "with features": {Values(t.Context()), Timeout(time.Hour)}} {
		t.Run(name, func(t *testing.T) {
			bubble(t, 1, func(t *testing.T, f *fixture) {
				contexts := make(chan context.Context)
				task := must(f.Submit(func(ctx context.Context) error {
					contexts <- ctx
					return sleeps(time.Second)(ctx)
				}, opts...))
				ctx := <-contexts
				before := goroutinesInBubble()
				child, cancel := context.WithCancel(ctx)
				defer cancel()
				timed, cancel := context.WithTimeout(context.WithValue(ctx, key{}, 1), time.Minute)
				defer cancel()
				defer context.AfterFunc(ctx, func() {})()
				assert.Equal(t, before, goroutinesInBubble())

				task.Cancel()
				assert.Equal(t, ErrCanceled, context.Cause(child))
				assert.Equal(t, ErrCanceled, context.Cause(timed))
			})
		})
	}
}

func TestPlainRunContextHasNoDeadlineOrValuesAndPrints(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		task := must(f.Submit(func(ctx context.Context) error {
			_, ok := ctx.Deadline()
			assert.False(t, ok)
			assert.Nil(t, ctx.Value("key"))
			assert.Nil(t, ctx.Value([]int{1}))
			assert.Contains(t, fmt.Sprint(ctx), "scheduler")
			return nil
		}))
		assert.NoError(t, task.Wait(t.Context()))
	})
}

func TestRunInfoAnswersOnlyForARunAndWhatDerivesFromIt(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		for _, ctx := range []context.Context{t.Context(), nil} {
			run, ok := RunInfo(ctx)
			assert.False(t, ok)
			assert.Zero(t, run)
		}
		future := must(Call(f.Scheduler, 0, func(ctx context.Context) (Run, error) {
			run, ok := RunInfo(context.WithoutCancel(ctx))
			assert.True(t, ok)
			return run, nil
		}))
		run := must(future.Get(t.Context()))
		assert.Same(t, future.Task, run.Task)
		assert.Equal(t, 1, run.Attempt)
		assert.Zero(t, run.Missed)
	})
}

// timesOfRuns wraps fn to record Scheduled, Due and Started of each run.
func timesOfRuns(f *fixture, fn Func) (Func, *record[[]time.Duration]) {
	times := new(record[[]time.Duration])
	return func(ctx context.Context) error {
		run, _ := RunInfo(ctx)
		times.add([]time.Duration{run.Scheduled.Sub(f.start), run.Due.Sub(f.start), run.Started.Sub(f.start)})
		return fn(ctx)
	}, times
}

func TestRunTellsItsSlotWhenItCouldStartAndWhenItDid(t *testing.T) {
	for name, c := range map[string]struct {
		start func(*fixture, Func)
		want  [][]time.Duration
	}{
		"one-shot": {
			func(f *fixture, fn Func) { must(f.Schedule(time.Second, fn)) },
			[][]time.Duration{atSeconds(1, 1, 4)},
		},
		"one-shot after Reset": {
			func(f *fixture, fn Func) { must(f.Schedule(time.Hour, fn)).Reset(2 * time.Second) },
			[][]time.Duration{atSeconds(2, 2, 4)},
		},
		"fixed rate": {
			func(f *fixture, fn Func) { must(f.ScheduleAtFixedRate(time.Second, 10*time.Second, fn)) },
			[][]time.Duration{atSeconds(1, 1, 4), atSeconds(11, 24, 24), atSeconds(21, 24, 24), atSeconds(31, 31, 31)},
		},
		"fixed delay": {
			func(f *fixture, fn Func) { must(f.ScheduleWithFixedDelay(time.Second, 10*time.Second, fn)) },
			[][]time.Duration{atSeconds(1, 1, 4), atSeconds(34, 34, 34)},
		},
	} {
		t.Run(name, func(t *testing.T) {
			aloneAndCrowded(t, 1, func(t *testing.T, f *fixture) {
				occupyWorker(f, 4*time.Second)
				fn, times := timesOfRuns(f, inTurn(sleeps(20*time.Second), nop))
				c.start(f, fn)
				advance(40 * time.Second)
				assert.Equal(t, c.want, times.all())
			})
		})
	}
}

func TestRunMovedIntoItsPredecessorIsDueWhenThatReturns(t *testing.T) {
	rateAndDelay(t, 2, func(t *testing.T, f *fixture, repeat repeater) {
		fn, times := timesOfRuns(f, inTurn(sleeps(10*time.Second), nop))
		task := must(repeat(f.Scheduler, 0, time.Hour, fn))
		synctest.Wait()
		require.True(t, task.Reset(time.Second))
		advance(time.Minute)
		assert.Equal(t, [][]time.Duration{atSeconds(0, 0, 0), atSeconds(1, 10, 10)}, times.all())
	})
}

func TestGoroutinesThatAskARunForDoneAtOnceGetTheSameChannel(t *testing.T) {
	runs, task := make([]run, 1<<16), new(Task)
	for i := range runs {
		runs[i].task = task
	}
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() { // one that is behind has less to do, and catches up
			for i := range runs {
				if done := runs[i].Done(); done != runs[i].Done() {
					assert.Fail(t, "Done gave two channels")
					return
				}
			}
		})
	}
	wg.Wait()
}
