package scheduler

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// drainWithin shuts down, and requires termination within limit.
func (f *fixture) drainWithin(t *testing.T, limit time.Duration) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	require.NoError(t, f.Shutdown(ctx))
}

func assertEndedByShutdown(t *testing.T, task *Task) {
	t.Helper()
	assertOutcome(t, task, Canceled, ErrCanceled, ErrShutdown)
}

var (
	lenientPolicy = WithPolicy(Policy{ContinuePeriodicAfterShutdown: true})
	strictPolicy  = WithPolicy(Policy{CancelDelayedOnShutdown: true})
)

func TestDropOnShutdownCancelsAWaitingTaskEvenIfOverdue(t *testing.T) {
	for _, due := range millis(1, 100) {
		allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
			must(f.Submit(sleeps(10 * ms)))
			task, log := m.launch(f, due, nop, DropOnShutdown())
			spared := must(f.Schedule(20*ms, nop))
			advance(5 * ms)
			f.drainWithin(t, 16*ms)
			assertEndedByShutdown(t, task)
			assert.Empty(t, log.starts.all())
			assert.Equal(t, Succeeded, spared.State())
		}, lenientPolicy)
	}
}

func TestDropOnShutdownLetsTheCurrentRunReturn(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, log := m.launch(f, 10*ms, func(ctx context.Context) error {
			time.Sleep(25 * ms)
			assert.NoError(t, ctx.Err())
			return nil
		}, DropOnShutdown())
		advance(15 * ms)
		f.drainWithin(t, time.Second)
		assert.Equal(t, 35*ms, f.elapsed())
		assert.Equal(t, millis(10), log.starts.all())
		if m.periodic {
			assertEndedByShutdown(t, task)
		} else {
			assert.Equal(t, Succeeded, task.State())
		}
	}, lenientPolicy)
}

func TestFlushOnShutdownRunsAWaitingTaskOnceAndAtOnce(t *testing.T) {
	for name, c := range map[string]struct {
		due    time.Duration
		policy Option
		opts   []TaskOption
	}{
		"strict policy":  {time.Hour, strictPolicy, nil},
		"lenient policy": {time.Hour, lenientPolicy, nil},
		"due never":      {forever, strictPolicy, nil},
		"with jitter":    {ms, strictPolicy, []TaskOption{Jitter(forever)}},
	} {
		t.Run(name, func(t *testing.T) {
			allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
				task, log := m.launch(f, c.due, func(ctx context.Context) error {
					time.Sleep(ms)
					assert.NoError(t, ctx.Err())
					return nil
				}, append(c.opts, FlushOnShutdown())...)
				advance(5 * ms)
				f.drainWithin(t, 2*ms)
				assert.Equal(t, millis(5), log.starts.all())
				if m.periodic {
					assertEndedByShutdown(t, task)
				} else {
					assert.Equal(t, Succeeded, task.State())
				}
			}, c.policy)
		})
	}
}

func TestFlushOnShutdownFollowsARunInProgressOnlyIfPeriodic(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		_, log := m.launch(f, 10*ms, sleeps(4*ms), FlushOnShutdown())
		advance(11 * ms)
		f.drainWithin(t, time.Second)
		assert.Equal(t, map[bool][]time.Duration{false: millis(10), true: millis(10, 14)}[m.periodic], log.starts.all())
	})
}

func TestFlushOnShutdownGivesABacklogOneLastRun(t *testing.T) {
	gridMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		must(f.Submit(sleeps(55 * ms)))
		task, log := m.launch(f, 10*ms, nop, FlushOnShutdown(), OnMissed(CatchUp))
		advance(45 * ms)
		f.drainWithin(t, time.Second)
		assert.Equal(t, millis(55), log.starts.all())
		assertEndedByShutdown(t, task)
	}, lenientPolicy)
}

func TestFlushOnShutdownCannotBeExtended(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, log := m.launch(f, time.Hour, func(ctx context.Context) error {
			run, _ := RunInfo(ctx)
			time.Sleep(ms)
			run.Task.Reset(0)
			f.SetPolicy(Policy{ContinuePeriodicAfterShutdown: true})
			return errBoom
		}, FlushOnShutdown(), ContinueOnError(), retryEvery(0))
		f.drainWithin(t, time.Second)
		assert.Equal(t, millis(0), log.starts.all())
		assert.Equal(t, []bool{false}, f.finalFlags())
		assertEndedByShutdown(t, task)
	})
}

func TestFlushOnShutdownReportsAFailedLastRun(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, _ := m.launch(f, time.Hour, untilCanceled, FlushOnShutdown(), Timeout(ms))
		f.drainWithin(t, 2*ms)
		assert.ErrorIs(t, task.Err(), context.DeadlineExceeded)
		assert.Equal(t, []bool{true}, f.finalFlags())
	})
}

func TestFlushOnShutdownKeepsOverdueTasksAhead(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		fn, log := f.logRuns(nop)
		must(f.Submit(sleeps(10 * ms)))
		must(f.Schedule(time.Hour, fn, Name("flushed"), FlushOnShutdown()))
		must(f.Schedule(2*ms, fn, Name("overdue")))
		must(f.Schedule(ms, fn, Name("overdue and flushed"), FlushOnShutdown()))
		advance(5 * ms)
		f.drainWithin(t, time.Second)
		assert.Equal(t, []string{"overdue and flushed", "overdue", "flushed"},
			pluck(log.runs.all(), func(r Run) string { return r.Task.Name() }))
	})
}

func TestFlushOnShutdownReachesEveryTaskOfMany(t *testing.T) {
	bubble(t, 2, func(t *testing.T, f *fixture) {
		for _, due := range gridOf(time.Minute, 500) {
			must(f.Schedule(due, nop))
		}
		f.drainWithin(t, ms)
		assert.Equal(t, Stats{Workers: 2, Accepted: 500, Runs: 500}, f.Stats())
	}, WithTaskDefaults(FlushOnShutdown()))
}

func TestFlushOnShutdownDoesNotRunAPausedOrCanceledTask(t *testing.T) {
	for name, before := range map[string]func(*fixture, *Task){
		"Pause":       func(_ *fixture, task *Task) { task.Pause() },
		"Stop":        func(_ *fixture, task *Task) { task.Stop() },
		"ShutdownNow": func(f *fixture, _ *Task) { f.ShutdownNow() },
	} {
		t.Run(name, func(t *testing.T) {
			allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
				task, log := m.launch(f, time.Hour, nop, FlushOnShutdown())
				before(f, task)
				f.drainWithin(t, ms)
				assert.Empty(t, log.starts.all())
				assert.Equal(t, Canceled, task.State())
			}, WithPolicy(Policy{KeepCanceled: true}))
		})
	}
}

func TestFlushOrDropWhicheverIsGivenLastWins(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		tasks := []*Task{
			must(f.Schedule(time.Hour, nop)),
			must(f.Schedule(time.Hour, nop, FlushOnShutdown())),
			must(f.Schedule(time.Hour, nop, FlushOnShutdown(), DropOnShutdown())),
		}
		f.drainWithin(t, ms)
		assert.Equal(t, []State{Canceled, Succeeded, Canceled}, pluck(tasks, (*Task).State))
	}, WithTaskDefaults(DropOnShutdown()))
}

func TestFlushOnShutdownRunsManyTasksInSchedulingOrder(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		var got record[int]
		var want []int
		for id := range 50 * sliceLen {
			want = append(want, id)
			must(f.Schedule(time.Hour+time.Duration(id%97)*time.Minute, func(context.Context) error {
				got.add(id)
				return nil
			}, FlushOnShutdown()))
		}
		require.NoError(t, f.Shutdown(t.Context()))
		assert.True(t, slices.Equal(want, got.all()))
	})
}

func TestJitterThatAFlushCutShortHidesNoMissedSlot(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		var missed record[int]
		must(f.ScheduleAtFixedRate(0, time.Second, func(ctx context.Context) error {
			run, _ := RunInfo(ctx)
			missed.add(run.Missed)
			return nil
		}, Jitter(forever/2), OnMissed(Coalesce), FlushOnShutdown()))
		must(f.Submit(sleeps(10 * time.Second)))
		advance(3 * time.Second)
		require.NoError(t, f.Shutdown(t.Context()))
		assert.Equal(t, []int{10}, missed.all(), "the slots of the stall")
	})
}
