package tests

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

func TestRunContextLastsThroughTheHandlerAndEndsBeforeDone(t *testing.T) {
	for name, fn := range map[string]scheduler.Func{"success": Nop, "error": Fail, "panic": panicsWith("ouch"), "Goexit": exitsGoroutine} {
		for _, watched := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " watched=", watched), func(t *testing.T) {
				var kept context.Context
				Bubble(t, 1, func(t *testing.T, f *Fixture) {
					<-Must(f.Submit(func(ctx context.Context) error {
						if kept = ctx; watched {
							assert.False(t, HasClosed(ctx.Done()))
						}
						assert.NoError(t, ctx.Err())
						assert.NoError(t, context.Cause(ctx))
						return fn(ctx)
					})).Done()
					assert.True(t, HasClosed(kept.Done()))
					assert.Equal(t, context.Canceled, kept.Err())
					assert.Equal(t, context.Canceled, context.Cause(kept))
				}, scheduler.WithErrorHandler(func(ctx context.Context, _ scheduler.Failure) {
					assert.Same(t, kept, ctx)
					assert.NoError(t, ctx.Err())
				}))
			})
		}
	}
}

func TestEachPeriodicRunHasAContextOfItsOwn(t *testing.T) {
	RateAndDelay(t, 1, func(t *testing.T, f *Fixture, repeat Repeater) {
		var contexts Record[context.Context]
		Must(repeat(f.Scheduler, 0, time.Second, func(ctx context.Context) error {
			for _, earlier := range contexts.All() {
				assert.Error(t, earlier.Err())
			}
			contexts.Add(ctx)
			return ctx.Err()
		}))
		Advance(2 * time.Second)
		require.Len(t, contexts.All(), 3)
		for i, ctx := range contexts.All() {
			assert.Error(t, ctx.Err())
			run, _ := scheduler.RunInfo(ctx)
			assert.Equal(t, time.Duration(i)*time.Second, run.Started.Sub(f.Start))
		}
	})
}

func TestDerivingFromARunContextStartsNoGoroutineAndPassesOnTheCause(t *testing.T) {
	type key struct{}
	for name, opts := range map[string][]scheduler.TaskOption{"plain": nil, "with features": {scheduler.Values(t.Context()), scheduler.Timeout(time.Hour)}} {
		t.Run(name, func(t *testing.T) {
			Bubble(t, 1, func(t *testing.T, f *Fixture) {
				contexts := make(chan context.Context)
				task := Must(f.Submit(func(ctx context.Context) error {
					contexts <- ctx
					return Sleeps(time.Second)(ctx)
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
				assert.Equal(t, scheduler.ErrCanceled, context.Cause(child))
				assert.Equal(t, scheduler.ErrCanceled, context.Cause(timed))
			})
		})
	}
}

func TestPlainRunContextHasNoDeadlineOrValuesAndPrints(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task := Must(f.Submit(func(ctx context.Context) error {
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
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		for _, ctx := range []context.Context{t.Context(), nil} {
			run, ok := scheduler.RunInfo(ctx)
			assert.False(t, ok)
			assert.Zero(t, run)
		}
		future := Must(scheduler.Call(f.Scheduler, 0, func(ctx context.Context) (scheduler.Run, error) {
			run, ok := scheduler.RunInfo(context.WithoutCancel(ctx))
			assert.True(t, ok)
			return run, nil
		}))
		run := Must(future.Get(t.Context()))
		assert.Same(t, future.Task, run.Task)
		assert.Equal(t, 1, run.Attempt)
		assert.Zero(t, run.Missed)
	})
}

// timesOfRuns wraps fn to record Scheduled, Due and Started of each run.
func timesOfRuns(f *Fixture, fn scheduler.Func) (scheduler.Func, *Record[[]time.Duration]) {
	times := new(Record[[]time.Duration])
	return func(ctx context.Context) error {
		run, _ := scheduler.RunInfo(ctx)
		times.Add([]time.Duration{run.Scheduled.Sub(f.Start), run.Due.Sub(f.Start), run.Started.Sub(f.Start)})
		return fn(ctx)
	}, times
}

func TestRunTellsItsSlotWhenItCouldStartAndWhenItDid(t *testing.T) {
	for name, c := range map[string]struct {
		start func(*Fixture, scheduler.Func)
		want  [][]time.Duration
	}{
		"one-shot": {
			func(f *Fixture, fn scheduler.Func) { Must(f.Schedule(time.Second, fn)) },
			[][]time.Duration{AtSeconds(1, 1, 4)},
		},
		"one-shot after Reset": {
			func(f *Fixture, fn scheduler.Func) { Must(f.Schedule(time.Hour, fn)).Reset(2 * time.Second) },
			[][]time.Duration{AtSeconds(2, 2, 4)},
		},
		"fixed rate": {
			func(f *Fixture, fn scheduler.Func) { Must(f.ScheduleAtFixedRate(time.Second, 10*time.Second, fn)) },
			[][]time.Duration{AtSeconds(1, 1, 4), AtSeconds(11, 24, 24), AtSeconds(21, 24, 24), AtSeconds(31, 31, 31)},
		},
		"fixed delay": {
			func(f *Fixture, fn scheduler.Func) { Must(f.ScheduleWithFixedDelay(time.Second, 10*time.Second, fn)) },
			[][]time.Duration{AtSeconds(1, 1, 4), AtSeconds(34, 34, 34)},
		},
	} {
		t.Run(name, func(t *testing.T) {
			AloneAndCrowded(t, 1, func(t *testing.T, f *Fixture) {
				OccupyWorker(f, 4*time.Second)
				fn, times := timesOfRuns(f, InTurn(Sleeps(20*time.Second), Nop))
				c.start(f, fn)
				Advance(40 * time.Second)
				assert.Equal(t, c.want, times.All())
			})
		})
	}
}

func TestRunMovedIntoItsPredecessorIsDueWhenThatReturns(t *testing.T) {
	RateAndDelay(t, 2, func(t *testing.T, f *Fixture, repeat Repeater) {
		fn, times := timesOfRuns(f, InTurn(Sleeps(10*time.Second), Nop))
		task := Must(repeat(f.Scheduler, 0, time.Hour, fn))
		synctest.Wait()
		require.True(t, task.Reset(time.Second))
		Advance(time.Minute)
		assert.Equal(t, [][]time.Duration{AtSeconds(0, 0, 0), AtSeconds(1, 10, 10)}, times.All())
	})
}

func TestGoroutinesThatAskARunForDoneAtOnceGetTheSameChannel(t *testing.T) {
	const n = 4000
	f := NewFixture(t, n)
	contexts, release := make(chan context.Context), make(chan struct{})
	defer close(release)
	ScheduleMany(f, n, 0, func(ctx context.Context) error {
		contexts <- ctx
		<-release
		return nil
	})
	var runs []context.Context
	for range n {
		runs = append(runs, <-contexts)
	}
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() { // one that is behind has less to do, and catches up
			for _, ctx := range runs {
				if done := ctx.Done(); done != ctx.Done() {
					assert.Fail(t, "Done gave two channels")
					return
				}
			}
		})
	}
	wg.Wait()
}
