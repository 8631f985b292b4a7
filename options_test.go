package scheduler

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func errorOf[T any](_ T, err error) error { return err }

// refusalBy checks that a call returned the zero value, and passes on its error.
func refusalBy(t *testing.T) func(any, error) error {
	return func(handle any, err error) error {
		t.Helper()
		assert.Zero(t, handle)
		return err
	}
}

// assertAllRefused checks that each scheduling call is refused with want, and
// changes nothing but the count of refusals.
func assertAllRefused(t *testing.T, f *fixture, want error) {
	t.Helper()
	stats, refusal := f.Stats(), refusalBy(t)
	for _, err := range []error{
		refusal(f.Submit(nop)),
		refusal(f.Schedule(time.Hour, nop)),
		refusal(f.ScheduleAtFixedRate(0, time.Second, nop)),
		refusal(f.ScheduleWithFixedDelay(0, time.Second, nop)),
		refusal(Call(f.Scheduler, 0, yields(1, nop))),
		refusal(InvokeAll(t.Context(), f.Scheduler, yields(1, nop))),
		refusal(InvokeAny(t.Context(), f.Scheduler, yields(1, nop))),
	} {
		assert.ErrorIs(t, err, want)
		stats.Rejected++
	}
	synctest.Wait()
	assert.Equal(t, stats, f.Stats())
}

func TestNewNamesABadArgumentOrOption(t *testing.T) {
	refusal := refusalBy(t)
	for _, c := range []struct {
		name string
		err  error
	}{
		{"workers", refusal(New(0))},
		{"workers", refusal(New(-1))},
		{"option 1", refusal(New(1, WithMaxTasks(1), nil))},
		{"WithErrorHandler", refusal(New(1, WithErrorHandler(nil)))},
		{"WithDecorateTask", refusal(New(1, WithDecorateTask(onEachTask(func(*Task) {}), nil)))},
		{"WithIdleTimeout", refusal(New(1, WithIdleTimeout(-1)))},
		{"WithMaxTasks", refusal(New(1, WithMaxTasks(-1)))},
		{"task option 0", refusal(New(1, WithTaskDefaults(nil)))},
		{"MaxRuns", refusal(New(1, WithTaskDefaults(MaxRuns(-1))))},
	} {
		assert.ErrorIs(t, c.err, ErrInvalid, c.name)
		assert.ErrorContains(t, c.err, c.name)
	}
}

func TestBadArgumentIsNamedAndChangesNothing(t *testing.T) {
	var hooked int
	bubble(t, 2, func(t *testing.T, f *fixture) {
		s, ctx, one, refusal := f.Scheduler, t.Context(), yields(1, nop), refusalBy(t)
		var noContext context.Context
		future := must(Call(s, time.Hour, one))
		for i, c := range []struct {
			name string
			err  error
		}{
			{"fn", refusal(s.Submit(nil))},
			{"fn", refusal(s.Schedule(time.Second, nil))},
			{"fn", refusal(s.ScheduleAtFixedRate(0, time.Second, nil))},
			{"fn", refusal(s.ScheduleWithFixedDelay(0, time.Second, nil))},
			{"fn", refusal(Call[int](s, 0, nil))},
			{"fns[1]", refusal(InvokeAll(ctx, s, one, nil))},
			{"fns[1]", refusal(InvokeAny(ctx, s, one, nil))},
			{"fns", refusal(InvokeAny[int](ctx, s))},
			{"period", refusal(s.ScheduleAtFixedRate(0, 0, nop))},
			{"period", refusal(s.ScheduleAtFixedRate(0, -1, nop))},
			{"delay", refusal(s.ScheduleWithFixedDelay(0, 0, nop))},
			{"delay", refusal(s.ScheduleWithFixedDelay(0, -1, nop))},
			{"option 1", refusal(s.Submit(nop, Name("a"), nil))},
			{"option 0", refusal(Call(s, 0, one, nil))},
			{"ContinueOnError", refusal(s.Submit(nop, ContinueOnError()))},
			{"ContinueOnError", refusal(Call(s, 0, one, ContinueOnError()))},
			{"MaxRuns", refusal(s.Submit(nop, MaxRuns(2)))},
			{"OnMissed", refusal(s.Submit(nop, OnMissed(Skip)))},
			{"OnMissed", refusal(s.ScheduleWithFixedDelay(0, time.Second, nop, OnMissed(Skip)))},
			{"scheduler is nil", refusal(Call(nil, 0, one))},
			{"scheduler is nil", refusal(InvokeAll(ctx, nil, one))},
			{"scheduler is nil", refusal(InvokeAny(ctx, nil, one))},
			{"ctx", refusal(InvokeAll(noContext, s, one))},
			{"ctx", refusal(InvokeAny(noContext, s, one))},
			{"ctx", refusal(future.Get(noContext))},
			{"ctx", future.Wait(noContext)},
			{"ctx", s.Shutdown(noContext)},
			{"workers", s.SetWorkers(0)},
			{"workers", s.SetWorkers(-1)},
		} {
			assert.ErrorIs(t, c.err, ErrInvalid, "case %d", i)
			assert.ErrorContains(t, c.err, c.name, "case %d", i)
		}
		advance(time.Minute)
		assert.Equal(t, Stats{Workers: 2, Pending: 1, Accepted: 1}, f.Stats())
		assert.Equal(t, 1, hooked)
		assert.False(t, f.IsShutdown())
	}, WithDecorateTask(onEachTask(func(*Task) { hooked++ })))
}

func TestMaxTasksCountsWaitingAndRunningTasksButNoFinishedOnes(t *testing.T) {
	for _, limit := range []int{3, throng} {
		for _, policy := range []Policy{{}, {KeepCanceled: true}} {
			bubble(t, 1, func(t *testing.T, f *fixture) {
				occupyWorker(f, time.Second)
				waiting := scheduleMany(f, limit-1, time.Hour, nop)
				assertAllRefused(t, f, ErrFull)
				for _, freeOnePlace := range []func(){
					func() { waiting[0].Stop() },
					func() { advance(time.Second) },
				} {
					freeOnePlace()
					assert.NoError(t, errorOf(f.Schedule(time.Hour, nop)))
					assertAllRefused(t, f, ErrFull)
				}
			}, WithMaxTasks(limit), WithPolicy(policy))
		}
	}
}

func TestNextRunOfAnAcceptedTaskIsNeverRefusedAsFull(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		fn, starts := f.timed(func(context.Context) error { return errorOf(f.Submit(nop)) })
		must(f.ScheduleAtFixedRate(0, time.Second, fn, ContinueOnError()))
		advance(2 * time.Second)
		assert.Equal(t, atSeconds(0, 1, 2), starts.all())
		assert.Equal(t, Stats{Workers: 1, Pending: 1, Accepted: 1, Rejected: 3, Runs: 3, Failures: 3}, f.Stats())
	}, WithMaxTasks(1))
}

func TestZeroSwitchesOffAnEarlierCapAndIdleTimeout(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		scheduleMany(f, 3, time.Second, nop)
		advance(time.Hour)
		assert.Equal(t, 1, goroutinesInBubble())
	}, WithMaxTasks(1), WithIdleTimeout(1), WithMaxTasks(0), WithIdleTimeout(0))
}

func TestTaskOptionsApplyAfterTheDefaultsAndTheLastWins(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		assert.Equal(t, "y", must(f.Submit(nop, Name("x"), Name("y"))).Name())
		assert.Empty(t, must(f.Submit(nop, Name(""))).Name())
		assert.Equal(t, "b", must(f.Submit(nop)).Name())
		assert.Equal(t, "b", must(Call(f.Scheduler, 0, yields(1, nop))).Name())

		own, ownStarts := f.timed(nop)
		byDefault, defaultStarts := f.timed(nop)
		must(f.ScheduleAtFixedRate(0, time.Second, own, MaxRuns(1), MaxRuns(3)))
		must(f.ScheduleAtFixedRate(0, time.Second, byDefault))
		advance(time.Minute)
		assert.Len(t, ownStarts.all(), 3)
		assert.Len(t, defaultStarts.all(), 2)
	}, WithTaskDefaults(Name("a"), MaxRuns(2)), WithTaskDefaults(Name("b")))
}

func TestDefaultThatDoesNotFitATaskIsIgnored(t *testing.T) {
	bubble(t, 3, func(t *testing.T, f *fixture) {
		once := must(f.Submit(fail))
		rate, rateStarts := f.timed(failsAfter(3*time.Second, errBoom))
		delay, delayStarts := f.timed(failsAfter(3*time.Second, errBoom))
		must(f.ScheduleAtFixedRate(0, 2*time.Second, rate))
		must(f.ScheduleWithFixedDelay(0, 2*time.Second, delay))
		advance(time.Minute)
		assertOutcome(t, once, Failed, errBoom)
		assert.Equal(t, atSeconds(0, 4, 8), rateStarts.all())
		assert.Equal(t, atSeconds(0, 5, 10), delayStarts.all())
	}, WithTaskDefaults(ContinueOnError(), MaxRuns(3), OnMissed(Skip)))
}

func TestOptionsOfOneTaskOrSchedulerReachNoOther(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		newFixture(t, 1, WithTaskDefaults(Name("other"), ContinueOnError()))
		must(f.ScheduleAtFixedRate(0, time.Hour, nop, Name("first"), ContinueOnError()))
		task := must(f.ScheduleAtFixedRate(0, time.Hour, fail))
		synctest.Wait()
		require.Empty(t, task.Name())
		assertOutcome(t, task, Failed, errBoom)
	})
}
