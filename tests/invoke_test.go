package tests

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

type intFunc = func(context.Context) (int, error)

// An invoker is InvokeAll or InvokeAny, with only its error.
type invoker func(context.Context, *scheduler.Scheduler, ...intFunc) error

func allAndAny(t *testing.T, workers int, test func(*testing.T, *Fixture, invoker), opts ...scheduler.Option) {
	t.Helper()
	for name, invoke := range map[string]invoker{
		"InvokeAll": func(ctx context.Context, s *scheduler.Scheduler, fns ...intFunc) error {
			return errorOf(scheduler.InvokeAll(ctx, s, fns...))
		},
		"InvokeAny": func(ctx context.Context, s *scheduler.Scheduler, fns ...intFunc) error {
			return errorOf(scheduler.InvokeAny(ctx, s, fns...))
		},
	} {
		t.Run(name, func(t *testing.T) {
			Bubble(t, workers, func(t *testing.T, f *Fixture) { test(t, f, invoke) }, opts...)
		})
	}
}

// slowToCancel returns a second after its context ends.
func slowToCancel(ctx context.Context) error {
	defer time.Sleep(time.Second)
	return UntilCanceled(ctx)
}

func TestInvokeAllReturnsFinishedFuturesInInputOrder(t *testing.T) {
	FewAndThrong(t, 4, func(t *testing.T, f *Fixture, n int) {
		fns := []intFunc{yields(0, Sleeps(time.Hour))}
		for i := 1; i < n; i++ {
			fns = append(fns, yields(i, Sleeps(time.Duration(n-i)*ms)))
		}
		futures := Must(scheduler.InvokeAll(t.Context(), f.Scheduler, fns...))
		assert.Equal(t, time.Hour, f.Elapsed())
		require.Len(t, futures, n)
		for i, future := range futures {
			assert.Equal(t, scheduler.Succeeded, future.State())
			assert.Equal(t, i, Must(future.Get(t.Context())))
		}
	})
}

func TestInvokeAllLeavesFailuresInTheirFutures(t *testing.T) {
	Bubble(t, 3, func(t *testing.T, f *Fixture) {
		futures := Must(scheduler.InvokeAll(t.Context(), f.Scheduler, yields(0, Fail), yields(1, Sleeps(time.Second)), yields(2, panicsWith(ErrBoom))))
		AssertOutcome(t, futures[0].Task, scheduler.Failed, ErrBoom)
		AssertOutcome(t, futures[1].Task, scheduler.Succeeded)
		AssertOutcome(t, futures[2].Task, scheduler.Failed, ErrBoom)
		assert.Len(t, f.Failures.All(), 2)
	})
}

func TestInvokeAllOfNothingIsEmpty(t *testing.T) {
	assert.Empty(t, Must(scheduler.InvokeAll[int](t.Context(), NewFixture(t, 1).Scheduler)))
}

func TestInvokeAllStillReturnsTheFuturesWhenItsContextEnds(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		futures, err := scheduler.InvokeAll(ctx, f.Scheduler, yields(7, Nop), yields(8, UntilCanceled), yields(9, Nop))
		assert.Equal(t, context.DeadlineExceeded, err)
		require.Len(t, futures, 3)
		assert.Equal(t, 7, Must(futures[0].Get(ctx)))
		AssertOutcome(t, futures[1].Task, scheduler.Canceled, scheduler.ErrCanceled)
		AssertOutcome(t, futures[2].Task, scheduler.Canceled, scheduler.ErrCanceled)

		futures, err = scheduler.InvokeAll(ctx, f.Scheduler, yields(7, Nop))
		assert.Equal(t, context.DeadlineExceeded, err)
		require.Len(t, futures, 1)
		AssertOutcome(t, futures[0].Task, scheduler.Canceled, scheduler.ErrCanceled)
	})
}

func TestInvokeAnyReturnsTheFirstSuccessOnceTheRestAreCanceledAndHaveReturned(t *testing.T) {
	FewAndThrong(t, 3, func(t *testing.T, f *Fixture, n int) {
		fns := []intFunc{yields(1, Fail), yields(2, Sleeps(5*time.Second+ms)), yields(3, slowToCancel), yields(4, Sleeps(5*time.Second))}
		fns = append(fns, slices.Repeat([]intFunc{yields(5, UntilCanceled)}, n)...)
		assert.Equal(t, 4, Must(scheduler.InvokeAny(t.Context(), f.Scheduler, fns...)))
		assert.Equal(t, 6*time.Second, f.Elapsed())
		assert.Empty(t, f.Tasks())
		assert.Len(t, f.Failures.All(), 1)
	})
}

func TestInvokeAnyJoinsAllTheErrorsWhenNoneSucceeds(t *testing.T) {
	Bubble(t, 2, func(t *testing.T, f *Fixture) {
		late := errors.New("late")
		v, err := scheduler.InvokeAny(t.Context(), f.Scheduler, yields(1, FailsAfter(time.Second, late)), yields(2, Fail), yields(3, panicsWith("ouch")))
		assert.Zero(t, v)
		assert.ErrorIs(t, err, late)
		assert.ErrorIs(t, err, ErrBoom)
		assert.ErrorAs(t, err, new(*scheduler.PanicError))
	})
}

func TestInvokeCancelsWhatIsUnfinishedWhenItsContextEndsAndWaitsForRuns(t *testing.T) {
	allAndAny(t, 2, func(t *testing.T, f *Fixture, invoke invoker) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		running, waiting := []intFunc{yields(1, slowToCancel), yields(2, UntilCanceled)}, slices.Repeat([]intFunc{yields(3, Nop)}, Throng)
		assert.Equal(t, context.DeadlineExceeded, invoke(ctx, f.Scheduler, slices.Concat(running, waiting)...))
		assert.Equal(t, 6*time.Second, f.Elapsed())
		assert.Equal(t, scheduler.Stats{Workers: 2, Accepted: 2 + Throng, Canceled: 2 + Throng, Runs: 2}, f.Stats())
	})
}

func TestInvokeRunsNothingIfItsContextHasEnded(t *testing.T) {
	allAndAny(t, 2, func(t *testing.T, f *Fixture, invoke invoker) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		assert.Equal(t, context.Canceled, invoke(ctx, f.Scheduler, slices.Repeat([]intFunc{yields(1, Nop)}, Throng)...))
		assert.Zero(t, f.Stats().Runs)
		assert.Empty(t, f.Tasks())
	})
}

func TestInvokeCancelsTheOthersWhenAFunctionIsRefusedAndWaitsForRuns(t *testing.T) {
	letEarlierOnesStart := scheduler.WithDecorateTask(onEachTask(func(*scheduler.Task) { synctest.Wait() }))
	allAndAny(t, 1, func(t *testing.T, f *Fixture, invoke invoker) {
		err := invoke(t.Context(), f.Scheduler, yields(1, slowToCancel), yields(2, Nop), yields(3, Nop), yields(4, Nop))
		assert.ErrorIs(t, err, scheduler.ErrFull)
		assert.Equal(t, time.Second, f.Elapsed())
		assert.Equal(t, scheduler.Stats{Workers: 1, Accepted: 2, Rejected: 1, Canceled: 2, Runs: 1}, f.Stats())
	}, scheduler.WithMaxTasks(2), letEarlierOnesStart)
}

func TestInvokeLeavesNothingRunningWhenAHookPanics(t *testing.T) {
	var hooked int
	panicsOnEverySecondTask := scheduler.WithDecorateTask(onEachTask(func(*scheduler.Task) {
		if hooked++; hooked%2 == 0 {
			synctest.Wait()
			panic("ouch")
		}
	}))
	allAndAny(t, 1, func(t *testing.T, f *Fixture, invoke invoker) {
		assert.PanicsWithValue(t, "ouch", func() { _ = invoke(t.Context(), f.Scheduler, yields(1, slowToCancel), yields(2, Nop)) })
		assert.Zero(t, f.Stats().Running)
	}, panicsOnEverySecondTask)
}

func TestInvokedFunctionsSeeTheCallersValuesButTheirOwnRun(t *testing.T) {
	type key struct{}
	allAndAny(t, 2, func(t *testing.T, f *Fixture, invoke invoker) {
		var seen Record[any]
		outer := Must(f.Submit(func(ctx context.Context) error {
			return invoke(context.WithValue(ctx, key{}, "request"), f.Scheduler, yields(1, func(ctx context.Context) error {
				run, _ := scheduler.RunInfo(ctx)
				seen.Add(ctx.Value(key{}))
				seen.Add(run.Task.Name())
				return nil
			}))
		}, scheduler.Name("outer")))
		require.NoError(t, outer.Wait(t.Context()))
		later := Must(scheduler.Call(f.Scheduler, 0, func(ctx context.Context) (any, error) { return ctx.Value(key{}), nil }))
		assert.Nil(t, Must(later.Get(t.Context())))
		assert.Equal(t, []any{"request", "default"}, seen.All())
	}, scheduler.WithTaskDefaults(scheduler.Name("default")))
}

func TestShutdownNowLeavesNoInvokeWaiting(t *testing.T) {
	FewAndThrong(t, 2, func(t *testing.T, f *Fixture, n int) {
		fns := slices.Repeat([]intFunc{yields(1, UntilCanceled)}, n)
		anyErr := make(chan error)
		go func() { anyErr <- errorOf(scheduler.InvokeAny(t.Context(), f.Scheduler, fns...)) }()
		time.AfterFunc(time.Second, func() { f.ShutdownNow() })
		futures := Must(scheduler.InvokeAll(t.Context(), f.Scheduler, fns...))
		assert.Len(t, futures, n)
		for _, future := range futures {
			AssertOutcome(t, future.Task, scheduler.Canceled, scheduler.ErrCanceled, scheduler.ErrShutdown)
		}
		assert.ErrorIs(t, <-anyErr, scheduler.ErrShutdown)
		assert.Equal(t, time.Second, f.Elapsed())
	})
}

func TestCancelingInvokedFunctionsFreesNoWorkerForThoseThatWait(t *testing.T) {
	allAndAny(t, 1, func(t *testing.T, f *Fixture, invoke invoker) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		fns := append([]intFunc{yields(1, UntilCanceled)}, slices.Repeat([]intFunc{yields(2, Nop)}, thousands)...)
		assert.Equal(t, context.DeadlineExceeded, invoke(ctx, f.Scheduler, fns...))
		assert.Equal(t, scheduler.Stats{Workers: 1, Accepted: 1 + thousands, Canceled: 1 + thousands, Runs: 1}, f.Stats())
	})
}

func TestFutureThatIsKeptFromInvokeAllKeepsNoOtherResult(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		result := func(context.Context) (*[64]byte, error) { return new([64]byte), nil }
		futures := Must(scheduler.InvokeAll(t.Context(), f.Scheduler, result, result))
		kept, other := futures[0], weak.Make(Must(futures[1].Get(t.Context())))
		clear(futures)
		assert.Zero(t, countAlive(other))
		runtime.KeepAlive(kept)
	})
}
