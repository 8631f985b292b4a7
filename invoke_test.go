package scheduler

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type intFunc = func(context.Context) (int, error)

// An invoker is InvokeAll or InvokeAny, with only its error.
type invoker func(context.Context, *Scheduler, ...intFunc) error

func allAndAny(t *testing.T, workers int, test func(*testing.T, *fixture, invoker), opts ...Option) {
	t.Helper()
	for name, invoke := range map[string]invoker{
		"InvokeAll": func(ctx context.Context, s *Scheduler, fns ...intFunc) error {
			return errorOf(InvokeAll(ctx, s, fns...))
		},
		"InvokeAny": func(ctx context.Context, s *Scheduler, fns ...intFunc) error {
			return errorOf(InvokeAny(ctx, s, fns...))
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, workers, func(t *testing.T, f *fixture) { test(t, f, invoke) }, opts...)
		})
	}
}

// slowToCancel returns a second after its context ends.
func slowToCancel(ctx context.Context) error {
	defer time.Sleep(time.Second)
	return untilCanceled(ctx)
}

func TestInvokeAllReturnsFinishedFuturesInInputOrder(t *testing.T) {
	fewAndThrong(t, 4, func(t *testing.T, f *fixture, n int) {
		fns := []intFunc{yields(0, sleeps(time.Hour))}
		for i := 1; i < n; i++ {
			fns = append(fns, yields(i, sleeps(time.Duration(n-i)*ms)))
		}
		futures := must(InvokeAll(t.Context(), f.Scheduler, fns...))
		assert.Equal(t, time.Hour, f.elapsed())
		require.Len(t, futures, n)
		for i, future := range futures {
			assert.Equal(t, Succeeded, future.State())
			assert.Equal(t, i, must(future.Get(t.Context())))
		}
	})
}

func TestInvokeAllLeavesFailuresInTheirFutures(t *testing.T) {
	bubble(t, 3, func(t *testing.T, f *fixture) {
		futures := must(InvokeAll(t.Context(), f.Scheduler, yields(0, fail), yields(1, sleeps(time.Second)), yields(2, panicsWith(errBoom))))
		assertOutcome(t, futures[0].Task, Failed, errBoom)
		assertOutcome(t, futures[1].Task, Succeeded)
		assertOutcome(t, futures[2].Task, Failed, errBoom)
		assert.Len(t, f.failures.all(), 2)
	})
}

func TestInvokeAllOfNothingIsEmpty(t *testing.T) {
	assert.Empty(t, must(InvokeAll[int](t.Context(), newFixture(t, 1).Scheduler)))
}

func TestInvokeAllStillReturnsTheFuturesWhenItsContextEnds(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		futures, err := InvokeAll(ctx, f.Scheduler, yields(7, nop), yields(8, untilCanceled), yields(9, nop))
		assert.Equal(t, context.DeadlineExceeded, err)
		require.Len(t, futures, 3)
		assert.Equal(t, 7, must(futures[0].Get(ctx)))
		assertOutcome(t, futures[1].Task, Canceled, ErrCanceled)
		assertOutcome(t, futures[2].Task, Canceled, ErrCanceled)

		futures, err = InvokeAll(ctx, f.Scheduler, yields(7, nop))
		assert.Equal(t, context.DeadlineExceeded, err)
		require.Len(t, futures, 1)
		assertOutcome(t, futures[0].Task, Canceled, ErrCanceled)
	})
}

func TestInvokeAnyReturnsTheFirstSuccessOnceTheRestAreCanceledAndHaveReturned(t *testing.T) {
	fewAndThrong(t, 3, func(t *testing.T, f *fixture, n int) {
		fns := []intFunc{yields(1, fail), yields(2, sleeps(5*time.Second+ms)), yields(3, slowToCancel), yields(4, sleeps(5*time.Second))}
		fns = append(fns, slices.Repeat([]intFunc{yields(5, untilCanceled)}, n)...)
		assert.Equal(t, 4, must(InvokeAny(t.Context(), f.Scheduler, fns...)))
		assert.Equal(t, 6*time.Second, f.elapsed())
		assert.Empty(t, f.Tasks())
		assert.Len(t, f.failures.all(), 1)
	})
}

func TestInvokeAnyJoinsAllTheErrorsWhenNoneSucceeds(t *testing.T) {
	bubble(t, 2, func(t *testing.T, f *fixture) {
		late := errors.New("late")
		v, err := InvokeAny(t.Context(), f.Scheduler, yields(1, failsAfter(time.Second, late)), yields(2, fail), yields(3, panicsWith("ouch")))
		assert.Zero(t, v)
		assert.ErrorIs(t, err, late)
		assert.ErrorIs(t, err, errBoom)
		assert.ErrorAs(t, err, new(*PanicError))
	})
}

func TestInvokeCancelsWhatIsUnfinishedWhenItsContextEndsAndWaitsForRuns(t *testing.T) {
	allAndAny(t, 2, func(t *testing.T, f *fixture, invoke invoker) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		running, waiting := []intFunc{yields(1, slowToCancel), yields(2, untilCanceled)}, slices.Repeat([]intFunc{yields(3, nop)}, throng)
		assert.Equal(t, context.DeadlineExceeded, invoke(ctx, f.Scheduler, slices.Concat(running, waiting)...))
		assert.Equal(t, 6*time.Second, f.elapsed())
		assert.Equal(t, Stats{Workers: 2, Accepted: 2 + throng, Canceled: 2 + throng, Runs: 2}, f.Stats())
	})
}

func TestInvokeRunsNothingIfItsContextHasEnded(t *testing.T) {
	allAndAny(t, 2, func(t *testing.T, f *fixture, invoke invoker) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		assert.Equal(t, context.Canceled, invoke(ctx, f.Scheduler, slices.Repeat([]intFunc{yields(1, nop)}, throng)...))
		assert.Zero(t, f.Stats().Runs)
		assert.Empty(t, f.Tasks())
	})
}

func TestInvokeCancelsTheOthersWhenAFunctionIsRefusedAndWaitsForRuns(t *testing.T) {
	letEarlierOnesStart := WithDecorateTask(onEachTask(func(*Task) { synctest.Wait() }))
	allAndAny(t, 1, func(t *testing.T, f *fixture, invoke invoker) {
		err := invoke(t.Context(), f.Scheduler, yields(1, slowToCancel), yields(2, nop), yields(3, nop), yields(4, nop))
		assert.ErrorIs(t, err, ErrFull)
		assert.Equal(t, time.Second, f.elapsed())
		assert.Equal(t, Stats{Workers: 1, Accepted: 2, Rejected: 1, Canceled: 2, Runs: 1}, f.Stats())
	}, WithMaxTasks(2), letEarlierOnesStart)
}

func TestInvokeLeavesNothingRunningWhenAHookPanics(t *testing.T) {
	var hooked int
	panicsOnEverySecondTask := WithDecorateTask(onEachTask(func(*Task) {
		if hooked++; hooked%2 == 0 {
			synctest.Wait()
			panic("ouch")
		}
	}))
	allAndAny(t, 1, func(t *testing.T, f *fixture, invoke invoker) {
		assert.PanicsWithValue(t, "ouch", func() { _ = invoke(t.Context(), f.Scheduler, yields(1, slowToCancel), yields(2, nop)) })
		assert.Zero(t, f.Stats().Running)
	}, panicsOnEverySecondTask)
}

func TestInvokedFunctionsSeeTheCallersValuesButTheirOwnRun(t *testing.T) {
	type key struct{}
	allAndAny(t, 2, func(t *testing.T, f *fixture, invoke invoker) {
		var seen record[any]
		outer := must(f.Submit(func(ctx context.Context) error {
			return invoke(context.WithValue(ctx, key{}, "request"), f.Scheduler, yields(1, func(ctx context.Context) error {
				run, _ := RunInfo(ctx)
				seen.add(ctx.Value(key{}))
				seen.add(run.Task.Name())
				return nil
			}))
		}, Name("outer")))
		require.NoError(t, outer.Wait(t.Context()))
		later := must(Call(f.Scheduler, 0, func(ctx context.Context) (any, error) { return ctx.Value(key{}), nil }))
		assert.Nil(t, must(later.Get(t.Context())))
		assert.Equal(t, []any{"request", "default"}, seen.all())
	}, WithTaskDefaults(Name("default")))
}

func TestShutdownNowLeavesNoInvokeWaiting(t *testing.T) {
	fewAndThrong(t, 2, func(t *testing.T, f *fixture, n int) {
		fns := slices.Repeat([]intFunc{yields(1, untilCanceled)}, n)
		anyErr := make(chan error)
		go func() { anyErr <- errorOf(InvokeAny(t.Context(), f.Scheduler, fns...)) }()
		time.AfterFunc(time.Second, func() { f.ShutdownNow() })
		futures := must(InvokeAll(t.Context(), f.Scheduler, fns...))
		assert.Len(t, futures, n)
		for _, future := range futures {
			assertOutcome(t, future.Task, Canceled, ErrCanceled, ErrShutdown)
		}
		assert.ErrorIs(t, <-anyErr, ErrShutdown)
		assert.Equal(t, time.Second, f.elapsed())
	})
}

func TestCancelingInvokedFunctionsFreesNoWorkerForThoseThatWait(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		slowToStop := &hookedContext{t.Context(), func() { time.Sleep(ms) }}
		futures := []*Future[int]{
			must(Call(f.Scheduler, 0, yields(1, untilCanceled))),
			must(Call(f.Scheduler, 0, yields(2, nop), CancelWith(slowToStop))),
			must(Call(f.Scheduler, 0, yields(3, nop))),
		}
		synctest.Wait()
		cancelAndWait(futures)
		assert.Equal(t, Stats{Workers: 1, Accepted: 3, Canceled: 3, Runs: 1}, f.Stats())
	})
}
