package tests

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

// drainWithin shuts down, and requires termination within limit.
func drainWithin(t *testing.T, f *Fixture, limit time.Duration) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	require.NoError(t, f.Shutdown(ctx))
}

func assertEndedByShutdown(t *testing.T, task *scheduler.Task) {
	t.Helper()
	AssertOutcome(t, task, scheduler.Canceled, scheduler.ErrCanceled, scheduler.ErrShutdown)
}

var (
	lenientPolicy = scheduler.WithPolicy(scheduler.Policy{ContinuePeriodicAfterShutdown: true})
	strictPolicy  = scheduler.WithPolicy(scheduler.Policy{CancelDelayedOnShutdown: true})
)

func TestDropOnShutdownCancelsAWaitingTaskEvenIfOverdue(t *testing.T) {
	for _, due := range Millis(1, 100) {
		allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
			Must(f.Submit(Sleeps(10 * ms)))
			task, log := m.launch(f, due, Nop, scheduler.DropOnShutdown())
			spared := Must(f.Schedule(20*ms, Nop))
			Advance(5 * ms)
			drainWithin(t, f, 16*ms)
			assertEndedByShutdown(t, task)
			assert.Empty(t, log.starts.All())
			assert.Equal(t, scheduler.Succeeded, spared.State())
		}, lenientPolicy)
	}
}

func TestDropOnShutdownLetsTheCurrentRunReturn(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*ms, func(ctx context.Context) error {
			time.Sleep(25 * ms)
			assert.NoError(t, ctx.Err())
			return nil
		}, scheduler.DropOnShutdown())
		Advance(15 * ms)
		drainWithin(t, f, time.Second)
		assert.Equal(t, 35*ms, f.Elapsed())
		assert.Equal(t, Millis(10), log.starts.All())
		if m.periodic {
			assertEndedByShutdown(t, task)
		} else {
			assert.Equal(t, scheduler.Succeeded, task.State())
		}
	}, lenientPolicy)
}

func TestFlushOnShutdownRunsAWaitingTaskOnceAndAtOnce(t *testing.T) {
	for name, c := range map[string]struct {
		due    time.Duration
		policy scheduler.Option
		opts   []scheduler.TaskOption
	}{
		"strict policy":  {time.Hour, strictPolicy, nil},
		"lenient policy": {time.Hour, lenientPolicy, nil},
		"due never":      {Forever, strictPolicy, nil},
		"with jitter":    {ms, strictPolicy, []scheduler.TaskOption{scheduler.Jitter(Forever)}},
	} {
		t.Run(name, func(t *testing.T) {
			allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
				task, log := m.launch(f, c.due, func(ctx context.Context) error {
					time.Sleep(ms)
					assert.NoError(t, ctx.Err())
					return nil
				}, append(c.opts, scheduler.FlushOnShutdown())...)
				Advance(5 * ms)
				drainWithin(t, f, 2*ms)
				assert.Equal(t, Millis(5), log.starts.All())
				if m.periodic {
					assertEndedByShutdown(t, task)
				} else {
					assert.Equal(t, scheduler.Succeeded, task.State())
				}
			}, c.policy)
		})
	}
}

func TestFlushOnShutdownFollowsARunInProgressOnlyIfPeriodic(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		_, log := m.launch(f, 10*ms, Sleeps(4*ms), scheduler.FlushOnShutdown())
		Advance(11 * ms)
		drainWithin(t, f, time.Second)
		assert.Equal(t, map[bool][]time.Duration{false: Millis(10), true: Millis(10, 14)}[m.periodic], log.starts.All())
	})
}

func TestFlushOnShutdownGivesABacklogOneLastRun(t *testing.T) {
	gridMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		Must(f.Submit(Sleeps(55 * ms)))
		task, log := m.launch(f, 10*ms, Nop, scheduler.FlushOnShutdown(), scheduler.OnMissed(scheduler.CatchUp))
		Advance(45 * ms)
		drainWithin(t, f, time.Second)
		assert.Equal(t, Millis(55), log.starts.All())
		assertEndedByShutdown(t, task)
	}, lenientPolicy)
}

func TestFlushOnShutdownCannotBeExtended(t *testing.T) {
	for result, want := range map[error]error{nil: scheduler.ErrShutdown, ErrBoom: ErrBoom} {
		periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
			task, log := m.launch(f, time.Hour, func(ctx context.Context) error {
				run, _ := scheduler.RunInfo(ctx)
				time.Sleep(ms)
				run.Task.Reset(0)
				f.SetPolicy(scheduler.Policy{ContinuePeriodicAfterShutdown: true})
				return result
			}, scheduler.FlushOnShutdown(), scheduler.ContinueOnError())
			drainWithin(t, f, time.Second)
			assert.Equal(t, Millis(0), log.starts.All())
			assert.ErrorIs(t, task.Err(), want)
		})
	}
}

func TestFlushOnShutdownReportsAFailedLastRun(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, _ := m.launch(f, time.Hour, UntilCanceled, scheduler.FlushOnShutdown(), scheduler.Timeout(ms))
		drainWithin(t, f, 2*ms)
		assert.ErrorIs(t, task.Err(), context.DeadlineExceeded)
		assert.Equal(t, []bool{true}, finalFlags(f))
	})
}

func TestFlushOnShutdownKeepsOverdueTasksAhead(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		fn, log := logRuns(f, Nop)
		Must(f.Submit(Sleeps(10 * ms)))
		Must(f.Schedule(time.Hour, fn, scheduler.Name("flushed"), scheduler.FlushOnShutdown()))
		Must(f.Schedule(2*ms, fn, scheduler.Name("overdue")))
		Must(f.Schedule(ms, fn, scheduler.Name("overdue and flushed"), scheduler.FlushOnShutdown()))
		Advance(5 * ms)
		drainWithin(t, f, time.Second)
		assert.Equal(t, []string{"overdue and flushed", "overdue", "flushed"},
			pluck(log.runs.All(), func(r scheduler.Run) string { return r.Task.Name() }))
	})
}

func TestFlushOnShutdownReachesEveryTaskOfMany(t *testing.T) {
	Bubble(t, 2, func(t *testing.T, f *Fixture) {
		for _, due := range gridOf(time.Minute, 500) {
			Must(f.Schedule(due, Nop))
		}
		drainWithin(t, f, ms)
		assert.Equal(t, scheduler.Stats{Workers: 2, Accepted: 500, Runs: 500}, f.Stats())
	}, scheduler.WithTaskDefaults(scheduler.FlushOnShutdown()))
}

func TestFlushOnShutdownDoesNotRunAPausedOrCanceledTask(t *testing.T) {
	for name, before := range map[string]func(*Fixture, *scheduler.Task){
		"Pause":       func(_ *Fixture, task *scheduler.Task) { task.Pause() },
		"Stop":        func(_ *Fixture, task *scheduler.Task) { task.Stop() },
		"ShutdownNow": func(f *Fixture, _ *scheduler.Task) { f.ShutdownNow() },
	} {
		t.Run(name, func(t *testing.T) {
			allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
				task, log := m.launch(f, time.Hour, Nop, scheduler.FlushOnShutdown())
				before(f, task)
				drainWithin(t, f, ms)
				assert.Empty(t, log.starts.All())
				assert.Equal(t, scheduler.Canceled, task.State())
			}, scheduler.WithPolicy(scheduler.Policy{KeepCanceled: true}))
		})
	}
}

func TestFlushOrDropWhicheverIsGivenLastWins(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		tasks := []*scheduler.Task{
			Must(f.Schedule(time.Hour, Nop)),
			Must(f.Schedule(time.Hour, Nop, scheduler.FlushOnShutdown())),
			Must(f.Schedule(time.Hour, Nop, scheduler.FlushOnShutdown(), scheduler.DropOnShutdown())),
		}
		drainWithin(t, f, ms)
		assert.Equal(t, []scheduler.State{scheduler.Canceled, scheduler.Succeeded, scheduler.Canceled}, pluck(tasks, (*scheduler.Task).State))
	}, scheduler.WithTaskDefaults(scheduler.DropOnShutdown()))
}

func TestFlushOnShutdownRunsManyTasksInSchedulingOrder(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		var got Record[int]
		var want []int
		for id := range thousands {
			want = append(want, id)
			Must(f.Schedule(time.Hour+time.Duration(id%97)*time.Minute, func(context.Context) error {
				got.Add(id)
				return nil
			}, scheduler.FlushOnShutdown()))
		}
		require.NoError(t, f.Shutdown(t.Context()))
		assert.True(t, slices.Equal(want, got.All()))
	})
}

func TestJitterThatAFlushCutShortHidesNoMissedSlot(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		var missed Record[int]
		Must(f.ScheduleAtFixedRate(0, time.Second, func(ctx context.Context) error {
			run, _ := scheduler.RunInfo(ctx)
			missed.Add(run.Missed)
			return nil
		}, scheduler.Jitter(Forever/2), scheduler.OnMissed(scheduler.Coalesce), scheduler.FlushOnShutdown()))
		Must(f.Submit(Sleeps(10 * time.Second)))
		Advance(3 * time.Second)
		require.NoError(t, f.Shutdown(t.Context()))
		assert.Equal(t, []int{10}, missed.All(), "the slots of the stall")
	})
}
