package tests

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

func TestNestedInvokeFinishesOnOneWorkerAtAnyDepth(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		var leaves func(depth int) intFunc
		leaves = func(depth int) intFunc {
			return func(ctx context.Context) (int, error) {
				if depth == 0 {
					return 1, Sleeps(time.Second)(ctx)
				}
				derived, cancel := context.WithTimeout(ctx, time.Hour)
				defer cancel()
				halves := Must(scheduler.InvokeAll(derived, f.Scheduler, leaves(depth-1), leaves(depth-1)))
				return Must(halves[0].Get(ctx)) + Must(halves[1].Get(ctx)), nil
			}
		}
		assert.Equal(t, 32, Must(Must(scheduler.Call(f.Scheduler, 0, leaves(5))).Get(t.Context())))
		assert.Equal(t, 32*time.Second, f.Elapsed())
		assertPoolIntact(t, f, 1)
	})
}

func TestNestedInvokeUsesItsOwnWorkerAndTheFreeOnesAndNoMore(t *testing.T) {
	Bubble(t, 3, func(t *testing.T, f *Fixture) {
		fn, starts := f.Timed(Sleeps(time.Second))
		outer := Must(f.Submit(func(ctx context.Context) error {
			return errorOf(scheduler.InvokeAll(ctx, f.Scheduler, slices.Repeat([]intFunc{yields(1, fn)}, 7)...))
		}))
		require.NoError(t, outer.Wait(t.Context()))
		assert.Equal(t, AtSeconds(0, 0, 0, 1, 1, 1, 2), starts.All())
	})
}

func TestNestedInvokeStartsNoMoreOtherTasksThanThePoolAllows(t *testing.T) {
	allAndAny(t, 2, func(t *testing.T, f *Fixture, invoke invoker) {
		var active atomic.Int32
		work := func(ctx context.Context) error {
			assert.LessOrEqual(t, active.Add(1), int32(2))
			defer active.Add(-1)
			return Sleeps(time.Second)(ctx)
		}
		var tasks []*scheduler.Task
		for range 5 {
			tasks = append(tasks, Must(f.Submit(func(ctx context.Context) error {
				return errors.Join(invoke(ctx, f.Scheduler, yields(1, work), yields(2, work)), work(ctx))
			})), Must(f.Submit(work)))
		}
		Advance(time.Minute)
		assert.Equal(t, map[scheduler.State]int{scheduler.Succeeded: 10}, tallyStates(tasks))
	})
}

func TestNestedInvokeFromSeveralGoroutinesOfARunLendsOneWorker(t *testing.T) {
	allAndAny(t, 1, func(t *testing.T, f *Fixture, invoke invoker) {
		fn, starts := f.Timed(Sleeps(time.Second))
		Must(f.Submit(func(ctx context.Context) error {
			var wg sync.WaitGroup
			for range 3 {
				wg.Go(func() { assert.NoError(t, invoke(ctx, f.Scheduler, yields(1, fn))) })
			}
			wg.Wait()
			return nil
		}))
		Advance(time.Minute)
		assert.Equal(t, AtSeconds(0, 1, 2), starts.All())
	})
}

func TestNestedInvokeKeepsAFaultInItsFunctionFromTheCaller(t *testing.T) {
	for _, fault := range []scheduler.Func{panicsWith("ouch"), exitsGoroutine} {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			outer := Must(scheduler.Call(f.Scheduler, 0, func(ctx context.Context) (int, error) {
				return scheduler.InvokeAny(ctx, f.Scheduler, yields(1, fault), yields(2, Nop))
			}))
			assert.Equal(t, 2, Must(outer.Get(t.Context())))
			assert.Len(t, f.Failures.All(), 1)
			assertPoolIntact(t, f, 1)
		})
	}
}

func TestNestedInvokeAnyCancelsTheLoserOnTheCallersWorker(t *testing.T) {
	for winner := range 2 {
		Bubble(t, 2, func(t *testing.T, f *Fixture) {
			fns := []intFunc{yields(0, UntilCanceled), yields(0, UntilCanceled)}
			fns[winner] = yields(7, Sleeps(time.Second))
			outer := Must(scheduler.Call(f.Scheduler, 0, func(ctx context.Context) (int, error) { return scheduler.InvokeAny(ctx, f.Scheduler, fns...) }))
			assert.Equal(t, 7, Must(outer.Get(t.Context())))
			assert.Equal(t, time.Second, f.Elapsed())
		})
	}
}

func TestNestedInvokeEndsWithItsCallersRun(t *testing.T) {
	for name, end := range map[string]func(*Fixture, *scheduler.Task){
		"Cancel":      func(_ *Fixture, task *scheduler.Task) { task.Cancel() },
		"ShutdownNow": func(f *Fixture, _ *scheduler.Task) { f.ShutdownNow() },
	} {
		t.Run(name, func(t *testing.T) {
			allAndAny(t, 1, func(t *testing.T, f *Fixture, invoke invoker) {
				outer := Must(f.Submit(func(ctx context.Context) error {
					return errors.Join(invoke(ctx, f.Scheduler, yields(1, UntilCanceled), yields(2, UntilCanceled)), ctx.Err())
				}))
				Advance(time.Second)
				end(f, outer)
				synctest.Wait()
				AssertOutcome(t, outer, scheduler.Canceled, scheduler.ErrCanceled)
				assert.Empty(t, f.Tasks())
			})
		})
	}
}

func TestInvokeBorrowsNoWorkerFromAnotherSchedulerOrARunThatIsOver(t *testing.T) {
	allAndAny(t, 1, func(t *testing.T, f *Fixture, invoke invoker) {
		over := Must(Must(scheduler.Call(f.Scheduler, 0, func(ctx context.Context) (context.Context, error) {
			return context.WithoutCancel(ctx), nil
		})).Get(t.Context()))
		OccupyWorker(f, time.Second)
		fn, starts := f.Timed(Nop)
		foreign := Must(NewFixture(t, 1).Submit(func(ctx context.Context) error { return invoke(ctx, f.Scheduler, yields(1, fn)) }))
		assert.NoError(t, invoke(over, f.Scheduler, yields(1, fn)))
		assert.NoError(t, foreign.Wait(t.Context()))
		assert.Equal(t, AtSeconds(1, 1), starts.All())
	})
}

func TestNestedInvokeWaitsOutTheBackoffOfItsFunctions(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		fn, log := logRuns(f, atFirst(Fail, Fail, Fail))
		outer := Must(f.Submit(func(ctx context.Context) error {
			return errorOf(scheduler.InvokeAll(ctx, f.Scheduler, yields(1, fn), yields(2, fn)))
		}))
		assert.NoError(t, outer.Wait(t.Context()))
		assert.Equal(t, AtSeconds(0, 0, 5, 5, 10), log.starts.All())
	}, scheduler.WithTaskDefaults(retryEvery(5*time.Second)))
}

func TestNestedInvokeGoesOnThroughADrain(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		fn, starts := f.Timed(Sleeps(time.Second))
		Must(f.Submit(func(ctx context.Context) error {
			return errorOf(scheduler.InvokeAll(ctx, f.Scheduler, yields(1, fn), yields(2, fn), yields(3, fn)))
		}))
		synctest.Wait()
		assert.NoError(t, f.ShutdownWithin(time.Minute))
		assert.Equal(t, AtSeconds(0, 1, 2), starts.All())
	})
}

func TestInvokeThatOutlivesItsCallersRunGivesTheWorkerBack(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		fn, starts := f.Timed(Sleeps(2 * time.Second))
		Must(f.Submit(func(ctx context.Context) error {
			go func() {
				Must(scheduler.InvokeAll(context.WithoutCancel(ctx), f.Scheduler, yields(1, fn), yields(2, fn)))
			}()
			return Sleeps(time.Second)(ctx)
		}))
		Must(f.Submit(Sleeps(10 * time.Second)))
		Advance(time.Minute)
		assert.Equal(t, AtSeconds(0, 11), starts.All())
	})
}
