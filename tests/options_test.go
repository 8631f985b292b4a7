package tests

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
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
func assertAllRefused(t *testing.T, f *Fixture, want error) {
	t.Helper()
	stats, refusal := f.Stats(), refusalBy(t)
	for _, err := range []error{
		refusal(f.Submit(Nop)),
		refusal(f.Schedule(time.Hour, Nop)),
		refusal(f.ScheduleAtFixedRate(0, time.Second, Nop)),
		refusal(f.ScheduleWithFixedDelay(0, time.Second, Nop)),
		refusal(scheduler.Call(f.Scheduler, 0, yields(1, Nop))),
		refusal(scheduler.InvokeAll(t.Context(), f.Scheduler, yields(1, Nop))),
		refusal(scheduler.InvokeAny(t.Context(), f.Scheduler, yields(1, Nop))),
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
		{"workers", refusal(scheduler.New(0))},
		{"workers", refusal(scheduler.New(-1))},
		{"option 1", refusal(scheduler.New(1, scheduler.WithMaxTasks(1), nil))},
		{"WithErrorHandler", refusal(scheduler.New(1, scheduler.WithErrorHandler(nil)))},
		{"WithDecorateTask", refusal(scheduler.New(1, scheduler.WithDecorateTask(onEachTask(func(*scheduler.Task) {}), nil)))},
		{"WithIdleTimeout", refusal(scheduler.New(1, scheduler.WithIdleTimeout(-1)))},
		{"WithLogger", refusal(scheduler.New(1, scheduler.WithLogger(nil)))},
		{"WithMaxTasks", refusal(scheduler.New(1, scheduler.WithMaxTasks(-1)))},
		{"task option 0", refusal(scheduler.New(1, scheduler.WithTaskDefaults(nil)))},
		{"MaxRuns", refusal(scheduler.New(1, scheduler.WithTaskDefaults(scheduler.MaxRuns(-1))))},
	} {
		assert.ErrorIs(t, c.err, scheduler.ErrInvalid, c.name)
		assert.ErrorContains(t, c.err, c.name)
	}
}

func TestBadArgumentIsNamedAndChangesNothing(t *testing.T) {
	var hooked int
	Bubble(t, 2, func(t *testing.T, f *Fixture) {
		s, ctx, one, refusal := f.Scheduler, t.Context(), yields(1, Nop), refusalBy(t)
		var noContext context.Context
		future := Must(scheduler.Call(s, time.Hour, one))
		for i, c := range []struct {
			name string
			err  error
		}{
			{"fn", refusal(s.Submit(nil))},
			{"fn", refusal(s.Schedule(time.Second, nil))},
			{"fn", refusal(s.ScheduleAtFixedRate(0, time.Second, nil))},
			{"fn", refusal(s.ScheduleWithFixedDelay(0, time.Second, nil))},
			{"fn", refusal(scheduler.Call[int](s, 0, nil))},
			{"fns[1]", refusal(scheduler.InvokeAll(ctx, s, one, nil))},
			{"fns[1]", refusal(scheduler.InvokeAny(ctx, s, one, nil))},
			{"fns", refusal(scheduler.InvokeAny[int](ctx, s))},
			{"period", refusal(s.ScheduleAtFixedRate(0, 0, Nop))},
			{"period", refusal(s.ScheduleAtFixedRate(0, -1, Nop))},
			{"delay", refusal(s.ScheduleWithFixedDelay(0, 0, Nop))},
			{"delay", refusal(s.ScheduleWithFixedDelay(0, -1, Nop))},
			{"option 1", refusal(s.Submit(Nop, scheduler.Name("a"), nil))},
			{"option 0", refusal(scheduler.Call(s, 0, one, nil))},
			{"ContinueOnError", refusal(s.Submit(Nop, scheduler.ContinueOnError()))},
			{"ContinueOnError", refusal(scheduler.Call(s, 0, one, scheduler.ContinueOnError()))},
			{"MaxRuns", refusal(s.Submit(Nop, scheduler.MaxRuns(2)))},
			{"OnMissed", refusal(s.Submit(Nop, scheduler.OnMissed(scheduler.Skip)))},
			{"OnMissed", refusal(s.ScheduleWithFixedDelay(0, time.Second, Nop, scheduler.OnMissed(scheduler.Skip)))},
			{"scheduler is nil", refusal(scheduler.Call(nil, 0, one))},
			{"scheduler is nil", refusal(scheduler.InvokeAll(ctx, nil, one))},
			{"scheduler is nil", refusal(scheduler.InvokeAny(ctx, nil, one))},
			{"ctx", refusal(scheduler.InvokeAll(noContext, s, one))},
			{"ctx", refusal(scheduler.InvokeAny(noContext, s, one))},
			{"ctx", refusal(future.Get(noContext))},
			{"ctx", future.Wait(noContext)},
			{"ctx", s.Shutdown(noContext)},
			{"workers", s.SetWorkers(0)},
			{"workers", s.SetWorkers(-1)},
		} {
			assert.ErrorIs(t, c.err, scheduler.ErrInvalid, "case %d", i)
			assert.ErrorContains(t, c.err, c.name, "case %d", i)
		}
		Advance(time.Minute)
		assert.Equal(t, scheduler.Stats{Workers: 2, Pending: 1, Accepted: 1}, f.Stats())
		assert.Equal(t, 1, hooked)
		assert.False(t, f.IsShutdown())
	}, scheduler.WithDecorateTask(onEachTask(func(*scheduler.Task) { hooked++ })))
}

func TestMaxTasksCountsWaitingAndRunningTasksButNoFinishedOnes(t *testing.T) {
	for _, limit := range []int{3, Throng} {
		for _, policy := range []scheduler.Policy{{}, {KeepCanceled: true}} {
			Bubble(t, 1, func(t *testing.T, f *Fixture) {
				OccupyWorker(f, time.Second)
				waiting := ScheduleMany(f, limit-1, time.Hour, Nop)
				assertAllRefused(t, f, scheduler.ErrFull)
				for _, freeOnePlace := range []func(){
					func() { waiting[0].Stop() },
					func() { Advance(time.Second) },
				} {
					freeOnePlace()
					assert.NoError(t, errorOf(f.Schedule(time.Hour, Nop)))
					assertAllRefused(t, f, scheduler.ErrFull)
				}
			}, scheduler.WithMaxTasks(limit), scheduler.WithPolicy(policy))
		}
	}
}

func TestNextRunOfAnAcceptedTaskIsNeverRefusedAsFull(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		fn, starts := f.Timed(func(context.Context) error { return errorOf(f.Submit(Nop)) })
		Must(f.ScheduleAtFixedRate(0, time.Second, fn))
		Advance(2 * time.Second)
		assert.Equal(t, AtSeconds(0, 1, 2), starts.All())
		assert.Equal(t, scheduler.Stats{Workers: 1, Pending: 1, Accepted: 1, Rejected: 3, Runs: 3, Failures: 3}, f.Stats())
	}, scheduler.WithMaxTasks(1))
}

func TestZeroSwitchesOffAnEarlierCapAndIdleTimeout(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		ScheduleMany(f, 3, time.Second, Nop)
		Advance(time.Hour)
		assert.Equal(t, 1, goroutinesInBubble())
	}, scheduler.WithMaxTasks(1), scheduler.WithIdleTimeout(1), scheduler.WithMaxTasks(0), scheduler.WithIdleTimeout(0))
}

func TestTaskOptionsApplyAfterTheDefaultsAndTheLastWins(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		assert.Equal(t, "y", Must(f.Submit(Nop, scheduler.Name("x"), scheduler.Name("y"))).Name())
		assert.Empty(t, Must(f.Submit(Nop, scheduler.Name(""))).Name())
		assert.Equal(t, "b", Must(f.Submit(Nop)).Name())
		assert.Equal(t, "b", Must(scheduler.Call(f.Scheduler, 0, yields(1, Nop))).Name())

		own, ownStarts := f.Timed(Nop)
		byDefault, defaultStarts := f.Timed(Nop)
		Must(f.ScheduleAtFixedRate(0, time.Second, own, scheduler.MaxRuns(1), scheduler.MaxRuns(3)))
		Must(f.ScheduleAtFixedRate(0, time.Second, byDefault))
		Advance(time.Minute)
		assert.Len(t, ownStarts.All(), 3)
		assert.Len(t, defaultStarts.All(), 2)
	}, scheduler.WithTaskDefaults(scheduler.Name("a"), scheduler.MaxRuns(2)), scheduler.WithTaskDefaults(scheduler.Name("b")))
}

func TestDefaultThatDoesNotFitATaskIsIgnored(t *testing.T) {
	Bubble(t, 3, func(t *testing.T, f *Fixture) {
		once := Must(f.Submit(Fail))
		rate, rateStarts := f.Timed(FailsAfter(3*time.Second, ErrBoom))
		delay, delayStarts := f.Timed(FailsAfter(3*time.Second, ErrBoom))
		Must(f.ScheduleAtFixedRate(0, 2*time.Second, rate))
		Must(f.ScheduleWithFixedDelay(0, 2*time.Second, delay))
		Advance(time.Minute)
		AssertOutcome(t, once, scheduler.Failed, ErrBoom)
		assert.Equal(t, AtSeconds(0, 4, 8), rateStarts.All())
		assert.Equal(t, AtSeconds(0, 5, 10), delayStarts.All())
	}, scheduler.WithTaskDefaults(scheduler.ContinueOnError(), scheduler.MaxRuns(3), scheduler.OnMissed(scheduler.Skip)))
}

func TestOptionsOfOneTaskOrSchedulerReachNoOther(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		NewFixture(t, 1, scheduler.WithTaskDefaults(scheduler.Name("other"), scheduler.StopOnError()))
		Must(f.ScheduleAtFixedRate(0, time.Hour, Nop, scheduler.Name("first"), scheduler.StopOnError()))
		task := Must(f.ScheduleAtFixedRate(0, time.Hour, Fail))
		synctest.Wait()
		require.Empty(t, task.Name())
		AssertUnfinished(t, task, scheduler.Pending)
	})
}
