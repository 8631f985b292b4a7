package tests

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

// stopAndCancel runs test for the two ways of stopping a task.
func stopAndCancel(t *testing.T, test func(t *testing.T, stop func(*scheduler.Task) bool)) {
	t.Helper()
	t.Run("Stop", func(t *testing.T) { test(t, (*scheduler.Task).Stop) })
	t.Run("Cancel", func(t *testing.T) { test(t, (*scheduler.Task).Cancel) })
}

func TestStoppingAWaitingOneShotIsTrueOnceAndItNeverRuns(t *testing.T) {
	stopAndCancel(t, func(t *testing.T, stop func(*scheduler.Task) bool) {
		AloneAndCrowded(t, 1, func(t *testing.T, f *Fixture) {
			fn, starts := f.Timed(Nop)
			task := Must(f.Schedule(time.Second, fn))
			Must(f.Schedule(2*time.Second, fn))
			done := task.Done()
			Advance(time.Second - 1)
			assert.True(t, stop(task))
			assert.True(t, HasClosed(done))
			assert.False(t, stop(task))
			Advance(time.Hour)
			assert.Equal(t, AtSeconds(2), starts.All())
			AssertOutcome(t, task, scheduler.Canceled, scheduler.ErrCanceled, context.Canceled)
			assert.NotErrorIs(t, task.Err(), scheduler.ErrShutdown)
			assert.Empty(t, f.Failures.All())
		})
	})
}

func TestStoppingARunningOneShotIsFalseAndDoesNotWait(t *testing.T) {
	stopAndCancel(t, func(t *testing.T, stop func(*scheduler.Task) bool) {
		Bubble(t, 2, func(t *testing.T, f *Fixture) {
			plain := OccupyWorker(f, time.Second)
			named := Must(f.Submit(Sleeps(time.Second), scheduler.Name("named")))
			synctest.Wait()
			for _, task := range []*scheduler.Task{plain, named} {
				assert.False(t, stop(task))
				AssertUnfinished(t, task, scheduler.Running)
			}
			assert.Zero(t, f.Elapsed())
		})
	})
}

func TestStoppingAFinishedTaskIsFalseAndKeepsItsOutcome(t *testing.T) {
	stopAndCancel(t, func(t *testing.T, stop func(*scheduler.Task) bool) {
		RateAndDelay(t, 1, func(t *testing.T, f *Fixture, repeat Repeater) {
			good, bad := Must(f.Submit(Nop)), Must(repeat(f.Scheduler, 0, time.Second, Fail, scheduler.StopOnError()))
			synctest.Wait()
			assert.False(t, stop(good))
			assert.False(t, stop(bad))
			AssertOutcome(t, good, scheduler.Succeeded)
			AssertOutcome(t, bad, scheduler.Failed, ErrBoom)
		})
	})
}

func TestStoppingAPeriodicTaskBetweenRunsIsTrueOnce(t *testing.T) {
	stopAndCancel(t, func(t *testing.T, stop func(*scheduler.Task) bool) {
		RateAndDelay(t, 1, func(t *testing.T, f *Fixture, repeat Repeater) {
			fn, starts := f.Timed(Nop)
			task := Must(repeat(f.Scheduler, 0, 2*time.Second, fn))
			Advance(3 * time.Second)
			assert.True(t, stop(task))
			assert.False(t, stop(task))
			AssertOutcome(t, task, scheduler.Canceled, scheduler.ErrCanceled)
			Advance(time.Minute)
			assert.Equal(t, AtSeconds(0, 2), starts.All())
		})
	})
}

func TestPeriodicTaskStoppedInARunEndsOnlyWhenThatRunReturns(t *testing.T) {
	stopAndCancel(t, func(t *testing.T, stop func(*scheduler.Task) bool) {
		RateAndDelay(t, 2, func(t *testing.T, f *Fixture, repeat Repeater) {
			fn, starts := f.Timed(Sleeps(5 * time.Second))
			task := Must(repeat(f.Scheduler, 0, time.Second, fn))
			synctest.Wait()
			assert.True(t, stop(task))
			assert.False(t, stop(task))
			Advance(5*time.Second - 1)
			AssertUnfinished(t, task, scheduler.Running)
			Advance(1)
			AssertOutcome(t, task, scheduler.Canceled, scheduler.ErrCanceled)
			Advance(time.Minute)
			assert.Equal(t, AtSeconds(0), starts.All())
		})
	})
}

func TestCancelEndsTheContextOfItsRunAndStopDoesNot(t *testing.T) {
	RateAndDelay(t, 3, func(t *testing.T, f *Fixture, repeat Repeater) {
		bystander := Must(f.Submit(UntilCanceled))
		contexts := make(chan context.Context)
		fn := func(ctx context.Context) error {
			contexts <- ctx
			return UntilCanceled(ctx)
		}
		for _, start := range []func() (*scheduler.Task, error){
			func() (*scheduler.Task, error) { return f.Submit(fn) },
			func() (*scheduler.Task, error) { return repeat(f.Scheduler, 0, time.Second, fn) },
		} {
			task, ctx := Must(start()), <-contexts
			task.Stop()
			Advance(time.Minute)
			require.NoError(t, ctx.Err())

			assert.False(t, task.Cancel())
			assert.Equal(t, context.Canceled, ctx.Err())
			assert.Equal(t, scheduler.ErrCanceled, context.Cause(ctx))
			synctest.Wait()
			AssertOutcome(t, task, scheduler.Canceled, scheduler.ErrCanceled)
		}
		AssertUnfinished(t, bystander, scheduler.Running)
	})
}

func TestCancelReachesARunThatLooksAtItsContextOnlyLater(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task := Must(f.Submit(func(ctx context.Context) error {
			time.Sleep(time.Second)
			assert.Equal(t, scheduler.ErrCanceled, context.Cause(ctx))
			return UntilCanceled(ctx)
		}))
		synctest.Wait()
		task.Cancel()
		Advance(time.Second)
		AssertOutcome(t, task, scheduler.Canceled, scheduler.ErrCanceled)
	})
}

func TestLateCancelLeavesTheWorkersNextRunAlone(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		finished, between := Must(f.Submit(Nop)), Must(f.ScheduleAtFixedRate(0, time.Hour, Nop))
		next := Must(f.Submit(UntilCanceled))
		synctest.Wait()
		finished.Cancel()
		between.Cancel()
		synctest.Wait()
		AssertUnfinished(t, next, scheduler.Running)
	})
}

func TestStoppedTaskLeavesTheQueueAtOnce(t *testing.T) {
	FewAndThrong(t, 1, func(t *testing.T, f *Fixture, n int) {
		for i, task := range ScheduleMany(f, n, time.Hour, Nop) {
			task.Stop()
			require.Equal(t, n-1-i, f.Stats().Pending)
		}
		assert.Zero(t, f.Purge())
	})
}

func TestResetMovesTheRunEarlierOrLaterOnTheSameHandle(t *testing.T) {
	for name, c := range map[string]struct{ first, reset time.Duration }{
		"earlier":          {time.Hour, time.Second},
		"a little earlier": {time.Hour + time.Second + 1, time.Hour},
		"to now":           {time.Hour, 0},
		"later":            {2 * time.Second, time.Hour},
		"a little later":   {time.Hour, time.Hour},
		"from never":       {Forever, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			AloneAndCrowded(t, 1, func(t *testing.T, f *Fixture) {
				fn, starts := f.Timed(Nop)
				task := Must(f.Schedule(c.first, fn))
				done := task.Done()
				Advance(time.Second)
				require.True(t, task.Reset(c.reset))
				assert.Equal(t, c.reset, task.Delay())
				Advance(10 * time.Hour)
				assert.Equal(t, []time.Duration{time.Second + c.reset}, starts.All())
				assert.True(t, HasClosed(done))
				AssertOutcome(t, task, scheduler.Succeeded)
			})
		})
	}
}

func TestTaskThatIsResetInTimeAgainAndAgainRunsOnlyAfterTheLast(t *testing.T) {
	AloneAndCrowded(t, 1, func(t *testing.T, f *Fixture) {
		fn, starts := f.Timed(Nop)
		task := Must(f.Schedule(2*time.Second, fn))
		for range 100 {
			Advance(time.Second)
			require.True(t, task.Reset(2*time.Second))
		}
		Advance(time.Hour)
		assert.Equal(t, AtSeconds(102), starts.All())
	})
}

func TestResetIsFalseForAFinishedOrStoppedTaskAndARunningOneShot(t *testing.T) {
	for _, policy := range []scheduler.Policy{{}, {KeepCanceled: true}} {
		RateAndDelay(t, 2, func(t *testing.T, f *Fixture, repeat Repeater) {
			tasks := map[string]*scheduler.Task{
				"succeeded":           Must(f.Submit(Nop)),
				"failed":              Must(repeat(f.Scheduler, 0, time.Second, Fail, scheduler.StopOnError())),
				"running one-shot":    Must(f.Submit(Sleeps(time.Second))),
				"stopped in a run":    Must(repeat(f.Scheduler, 0, time.Second, Sleeps(time.Second))),
				"stopped before runs": Must(f.Schedule(time.Second, Nop)),
			}
			synctest.Wait()
			tasks["stopped in a run"].Stop()
			tasks["stopped before runs"].Stop()
			for name, task := range tasks {
				assert.False(t, task.Reset(2*time.Second), name)
			}
			Advance(time.Minute)
			assert.EqualValues(t, 4, f.Stats().Runs)
		}, scheduler.WithPolicy(policy))
	}
}

func TestResetOfAWaitingPeriodicTaskRestartsItsPeriodFromThere(t *testing.T) {
	RateAndDelay(t, 1, func(t *testing.T, f *Fixture, repeat Repeater) {
		fn, starts := f.Timed(Nop)
		task := Must(repeat(f.Scheduler, 0, 10*time.Second, fn))
		Advance(time.Second)
		require.True(t, task.Reset(2*time.Second))
		Advance(13 * time.Second)
		require.True(t, task.Reset(30*time.Second))
		Advance(45 * time.Second)
		assert.Equal(t, AtSeconds(0, 3, 13, 44, 54), starts.All())
	})
}

func TestPeriodicTaskChoosesItsNextDelayWithTheLastResetOfARun(t *testing.T) {
	choose := func(delays ...int) scheduler.Func {
		return func(ctx context.Context) error {
			run, _ := scheduler.RunInfo(ctx)
			for _, delay := range AtSeconds(delays...) {
				assert.True(t, run.Task.Reset(delay))
			}
			time.Sleep(time.Second)
			return nil
		}
	}
	RateAndDelay(t, 2, func(t *testing.T, f *Fixture, repeat Repeater) {
		fn, starts := f.Timed(InTurn(choose(3), choose(2, 25), choose(50, 4), Nop))
		Must(repeat(f.Scheduler, 0, 10*time.Second, fn))
		Advance(time.Minute)
		assert.Equal(t, AtSeconds(0, 3, 28, 32, 42, 52), starts.All())
	})
}

func TestResetForgivesAFixedRateItsBacklog(t *testing.T) {
	AloneAndCrowded(t, 1, func(t *testing.T, f *Fixture) {
		fn, starts := f.Timed(InTurn(Sleeps(45*time.Second), Nop))
		task := Must(f.ScheduleAtFixedRate(0, 10*time.Second, fn))
		Advance(44 * time.Second)
		require.True(t, task.Reset(3*time.Second))
		Advance(16 * time.Second)
		assert.Equal(t, AtSeconds(0, 47, 57), starts.All())
	})
}

func TestStopWinsOverAResetInTheSameRun(t *testing.T) {
	RateAndDelay(t, 1, func(t *testing.T, f *Fixture, repeat Repeater) {
		task := Must(repeat(f.Scheduler, 0, time.Hour, Sleeps(time.Second)))
		synctest.Wait()
		require.True(t, task.Reset(0))
		require.True(t, task.Stop())
		Advance(time.Second)
		AssertOutcome(t, task, scheduler.Canceled, scheduler.ErrCanceled)
	})
}

func TestStateAndDelayFollowATaskThroughItsLife(t *testing.T) {
	AloneAndCrowded(t, 1, func(t *testing.T, f *Fixture) {
		OccupyWorker(f, 8*time.Second)
		task := Must(f.ScheduleAtFixedRate(5*time.Second, 10*time.Second, InTurn(Sleeps(2*time.Second), Fail), scheduler.StopOnError()))
		for _, step := range []struct {
			at, delay time.Duration
			state     scheduler.State
		}{
			{0, 5, scheduler.Pending}, {3, 2, scheduler.Pending}, {7, -2, scheduler.Pending}, {9, 0, scheduler.Running}, {11, 4, scheduler.Pending}, {15, 0, scheduler.Failed},
		} {
			Advance(step.at*time.Second - f.Elapsed())
			assert.Equal(t, step.state, task.State(), "at %v", f.Elapsed())
			assert.Equal(t, step.delay*time.Second, task.Delay(), "at %v", f.Elapsed())
		}
		stopped := Must(f.Schedule(time.Hour, Nop))
		stopped.Stop()
		assert.Zero(t, stopped.Delay())
	})
}

func TestWaitGivesUpWithItsContextAndLeavesTheTaskAlone(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		running, waiting := Must(f.Submit(UntilCanceled)), Must(f.Schedule(time.Hour, Nop))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.Equal(t, context.DeadlineExceeded, running.Wait(ctx))
		assert.Equal(t, context.DeadlineExceeded, waiting.Wait(ctx))
		assert.Equal(t, time.Second, f.Elapsed())
		synctest.Wait()
		AssertUnfinished(t, running, scheduler.Running)
		AssertUnfinished(t, waiting, scheduler.Pending)
	})
}

func TestWaitPrefersTheOutcomeToAnEndedContext(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task := Must(f.Submit(Fail))
		synctest.Wait()
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for range 50 {
			require.Equal(t, ErrBoom, task.Wait(ctx))
		}
	})
}

func TestEveryWaiterGetsTheOutcome(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task, other := Must(f.Schedule(time.Second, Fail)), Must(f.Schedule(time.Hour, Nop))
		var errs Record[error]
		for _, ctx := range []context.Context{t.Context(), t.Context(), context.WithoutCancel(t.Context())} {
			go func() { errs.Add(task.Wait(ctx)) }()
		}
		Advance(time.Second)
		assert.Equal(t, []error{ErrBoom, ErrBoom, ErrBoom}, errs.All())
		AssertUnfinished(t, other, scheduler.Pending)
	}, scheduler.WithTaskDefaults(scheduler.Name("shared by both")))
}

func TestNameAndIsPeriodicOutliveTheTask(t *testing.T) {
	RateAndDelay(t, 1, func(t *testing.T, f *Fixture, repeat Repeater) {
		plain, once := Must(f.Submit(Nop)), Must(f.Submit(Fail, scheduler.Name("once")))
		periodic := Must(repeat(f.Scheduler, 0, time.Second, Nop, scheduler.Name("again")))
		for range 2 {
			assert.Equal(t, []string{"", "once", "again"}, []string{plain.Name(), once.Name(), periodic.Name()})
			assert.Equal(t, []bool{false, false, true}, []bool{plain.IsPeriodic(), once.IsPeriodic(), periodic.IsPeriodic()})
			require.NoError(t, f.Shutdown(t.Context()))
		}
	})
}

func TestStatesPrintTheirNames(t *testing.T) {
	assert.Equal(t, "Pending Running Succeeded Failed Canceled Paused State(6)",
		fmt.Sprint(scheduler.Pending, scheduler.Running, scheduler.Succeeded, scheduler.Failed, scheduler.Canceled, scheduler.Paused, scheduler.State(6)))
}

func TestTasksListsTheRunningAndThenTheWaitingInDueOrder(t *testing.T) {
	FewAndThrong(t, 1, func(t *testing.T, f *Fixture, n int) {
		assert.Empty(t, f.Tasks())
		Must(f.Submit(Nop))
		running := Must(f.ScheduleAtFixedRate(0, time.Hour, UntilCanceled))
		last := Must(f.Schedule(Forever, Nop))
		waiting := ScheduleShuffled(f, n, func(int) scheduler.Func { return Nop })
		Advance(2 * time.Second)
		require.True(t, running.Reset(Forever))
		require.True(t, waiting[0].Stop())
		AssertSameTasks(t, append(append([]*scheduler.Task{running}, waiting[1:]...), last), f.Tasks())
	}, scheduler.WithPolicy(scheduler.Policy{KeepCanceled: true}))
}

func TestStopAmongVeryManyWakesTheTasksWaiters(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task := ScheduleMany(f, thousands, time.Hour, Nop)[thousands/2]
		done := task.Done()
		assert.True(t, task.Stop())
		assert.True(t, HasClosed(done))
	})
}
