package scheduler

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// stopAndCancel runs test for the two ways of stopping a task.
func stopAndCancel(t *testing.T, test func(t *testing.T, stop func(*Task) bool)) {
	t.Helper()
	t.Run("Stop", func(t *testing.T) { test(t, (*Task).Stop) })
	t.Run("Cancel", func(t *testing.T) { test(t, (*Task).Cancel) })
}

func TestStoppingAWaitingOneShotIsTrueOnceAndItNeverRuns(t *testing.T) {
	stopAndCancel(t, func(t *testing.T, stop func(*Task) bool) {
		aloneAndCrowded(t, 1, func(t *testing.T, f *fixture) {
			fn, starts := f.timed(nop)
			task := must(f.Schedule(time.Second, fn))
			must(f.Schedule(2*time.Second, fn))
			done := task.Done()
			advance(time.Second - 1)
			assert.True(t, stop(task))
			assert.True(t, hasClosed(done))
			assert.False(t, stop(task))
			advance(time.Hour)
			assert.Equal(t, atSeconds(2), starts.all())
			assertOutcome(t, task, Canceled, ErrCanceled, context.Canceled)
			assert.NotErrorIs(t, task.Err(), ErrShutdown)
			assert.Empty(t, f.failures.all())
		})
	})
}

func TestStoppingARunningOneShotIsFalseAndDoesNotWait(t *testing.T) {
	stopAndCancel(t, func(t *testing.T, stop func(*Task) bool) {
		bubble(t, 2, func(t *testing.T, f *fixture) {
			plain := occupyWorker(f, time.Second)
			named := must(f.Submit(sleeps(time.Second), Name("named")))
			synctest.Wait()
			for _, task := range []*Task{plain, named} {
				assert.False(t, stop(task))
				assertUnfinished(t, task, Running)
			}
			assert.Zero(t, f.elapsed())
		})
	})
}

func TestStoppingAFinishedTaskIsFalseAndKeepsItsOutcome(t *testing.T) {
	stopAndCancel(t, func(t *testing.T, stop func(*Task) bool) {
		rateAndDelay(t, 1, func(t *testing.T, f *fixture, repeat repeater) {
			good, bad := must(f.Submit(nop)), must(repeat(f.Scheduler, 0, time.Second, fail))
			synctest.Wait()
			assert.False(t, stop(good))
			assert.False(t, stop(bad))
			assertOutcome(t, good, Succeeded)
			assertOutcome(t, bad, Failed, errBoom)
		})
	})
}

func TestStoppingAPeriodicTaskBetweenRunsIsTrueOnce(t *testing.T) {
	stopAndCancel(t, func(t *testing.T, stop func(*Task) bool) {
		rateAndDelay(t, 1, func(t *testing.T, f *fixture, repeat repeater) {
			fn, starts := f.timed(nop)
			task := must(repeat(f.Scheduler, 0, 2*time.Second, fn))
			advance(3 * time.Second)
			assert.True(t, stop(task))
			assert.False(t, stop(task))
			assertOutcome(t, task, Canceled, ErrCanceled)
			advance(time.Minute)
			assert.Equal(t, atSeconds(0, 2), starts.all())
		})
	})
}

func TestPeriodicTaskStoppedInARunEndsOnlyWhenThatRunReturns(t *testing.T) {
	stopAndCancel(t, func(t *testing.T, stop func(*Task) bool) {
		rateAndDelay(t, 2, func(t *testing.T, f *fixture, repeat repeater) {
			fn, starts := f.timed(sleeps(5 * time.Second))
			task := must(repeat(f.Scheduler, 0, time.Second, fn))
			synctest.Wait()
			assert.True(t, stop(task))
			assert.False(t, stop(task))
			advance(5*time.Second - 1)
			assertUnfinished(t, task, Running)
			advance(1)
			assertOutcome(t, task, Canceled, ErrCanceled)
			advance(time.Minute)
			assert.Equal(t, atSeconds(0), starts.all())
		})
	})
}

func TestCancelEndsTheContextOfItsRunAndStopDoesNot(t *testing.T) {
	rateAndDelay(t, 3, func(t *testing.T, f *fixture, repeat repeater) {
		bystander := must(f.Submit(untilCanceled))
		contexts := make(chan context.Context)
		fn := func(ctx context.Context) error {
			contexts <- ctx
			return untilCanceled(ctx)
		}
		for _, start := range []func() (*Task, error){
			func() (*Task, error) { return f.Submit(fn) },
			func() (*Task, error) { return repeat(f.Scheduler, 0, time.Second, fn) },
		} {
			task, ctx := must(start()), <-contexts
			task.Stop()
			advance(time.Minute)
			require.NoError(t, ctx.Err())

			assert.False(t, task.Cancel())
			assert.Equal(t, context.Canceled, ctx.Err())
			assert.Equal(t, ErrCanceled, context.Cause(ctx))
			synctest.Wait()
			assertOutcome(t, task, Canceled, ErrCanceled)
		}
		assertUnfinished(t, bystander, Running)
	})
}

func TestCancelReachesARunThatLooksAtItsContextOnlyLater(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		task := must(f.Submit(func(ctx context.Context) error {
			time.Sleep(time.Second)
			assert.Equal(t, ErrCanceled, context.Cause(ctx))
			return untilCanceled(ctx)
		}))
		synctest.Wait()
		task.Cancel()
		advance(time.Second)
		assertOutcome(t, task, Canceled, ErrCanceled)
	})
}

func TestLateCancelLeavesTheWorkersNextRunAlone(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		finished, between := must(f.Submit(nop)), must(f.ScheduleAtFixedRate(0, time.Hour, nop))
		next := must(f.Submit(untilCanceled))
		synctest.Wait()
		finished.Cancel()
		between.Cancel()
		synctest.Wait()
		assertUnfinished(t, next, Running)
	})
}

func TestStoppedTaskLeavesTheQueueAtOnce(t *testing.T) {
	fewAndThrong(t, 1, func(t *testing.T, f *fixture, n int) {
		for i, task := range scheduleMany(f, n, time.Hour, nop) {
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
		"from never":       {forever, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			aloneAndCrowded(t, 1, func(t *testing.T, f *fixture) {
				fn, starts := f.timed(nop)
				task := must(f.Schedule(c.first, fn))
				done := task.Done()
				advance(time.Second)
				require.True(t, task.Reset(c.reset))
				assert.Equal(t, c.reset, task.Delay())
				advance(10 * time.Hour)
				assert.Equal(t, []time.Duration{time.Second + c.reset}, starts.all())
				assert.True(t, hasClosed(done))
				assertOutcome(t, task, Succeeded)
			})
		})
	}
}

func TestTaskThatIsResetInTimeAgainAndAgainRunsOnlyAfterTheLast(t *testing.T) {
	aloneAndCrowded(t, 1, func(t *testing.T, f *fixture) {
		fn, starts := f.timed(nop)
		task := must(f.Schedule(2*time.Second, fn))
		for range 100 {
			advance(time.Second)
			require.True(t, task.Reset(2*time.Second))
		}
		advance(time.Hour)
		assert.Equal(t, atSeconds(102), starts.all())
	})
}

func TestResetIsFalseForAFinishedOrStoppedTaskAndARunningOneShot(t *testing.T) {
	for _, policy := range []Policy{{}, {KeepCanceled: true}} {
		rateAndDelay(t, 2, func(t *testing.T, f *fixture, repeat repeater) {
			tasks := map[string]*Task{
				"succeeded":           must(f.Submit(nop)),
				"failed":              must(repeat(f.Scheduler, 0, time.Second, fail)),
				"running one-shot":    must(f.Submit(sleeps(time.Second))),
				"stopped in a run":    must(repeat(f.Scheduler, 0, time.Second, sleeps(time.Second))),
				"stopped before runs": must(f.Schedule(time.Second, nop)),
			}
			synctest.Wait()
			tasks["stopped in a run"].Stop()
			tasks["stopped before runs"].Stop()
			for name, task := range tasks {
				assert.False(t, task.Reset(2*time.Second), name)
			}
			advance(time.Minute)
			assert.EqualValues(t, 4, f.Stats().Runs)
		}, WithPolicy(policy))
	}
}

func TestResetOfAWaitingPeriodicTaskRestartsItsPeriodFromThere(t *testing.T) {
	rateAndDelay(t, 1, func(t *testing.T, f *fixture, repeat repeater) {
		fn, starts := f.timed(nop)
		task := must(repeat(f.Scheduler, 0, 10*time.Second, fn))
		advance(time.Second)
		require.True(t, task.Reset(2*time.Second))
		advance(13 * time.Second)
		require.True(t, task.Reset(30*time.Second))
		advance(45 * time.Second)
		assert.Equal(t, atSeconds(0, 3, 13, 44, 54), starts.all())
	})
}

func TestPeriodicTaskChoosesItsNextDelayWithTheLastResetOfARun(t *testing.T) {
	choose := func(delays ...int) Func {
		return func(ctx context.Context) error {
			run, _ := RunInfo(ctx)
			for _, delay := range atSeconds(delays...) {
				assert.True(t, run.Task.Reset(delay))
			}
			time.Sleep(time.Second)
			return nil
		}
	}
	rateAndDelay(t, 2, func(t *testing.T, f *fixture, repeat repeater) {
		fn, starts := f.timed(inTurn(choose(3), choose(2, 25), choose(50, 4), nop))
		must(repeat(f.Scheduler, 0, 10*time.Second, fn))
		advance(time.Minute)
		assert.Equal(t, atSeconds(0, 3, 28, 32, 42, 52), starts.all())
	})
}

func TestResetForgivesAFixedRateItsBacklog(t *testing.T) {
	aloneAndCrowded(t, 1, func(t *testing.T, f *fixture) {
		fn, starts := f.timed(inTurn(sleeps(45*time.Second), nop))
		task := must(f.ScheduleAtFixedRate(0, 10*time.Second, fn))
		advance(44 * time.Second)
		require.True(t, task.Reset(3*time.Second))
		advance(16 * time.Second)
		assert.Equal(t, atSeconds(0, 47, 57), starts.all())
	})
}

func TestStopWinsOverAResetInTheSameRun(t *testing.T) {
	rateAndDelay(t, 1, func(t *testing.T, f *fixture, repeat repeater) {
		task := must(repeat(f.Scheduler, 0, time.Hour, sleeps(time.Second)))
		synctest.Wait()
		require.True(t, task.Reset(0))
		require.True(t, task.Stop())
		advance(time.Second)
		assertOutcome(t, task, Canceled, ErrCanceled)
	})
}

func TestStateAndDelayFollowATaskThroughItsLife(t *testing.T) {
	aloneAndCrowded(t, 1, func(t *testing.T, f *fixture) {
		occupyWorker(f, 8*time.Second)
		task := must(f.ScheduleAtFixedRate(5*time.Second, 10*time.Second, inTurn(sleeps(2*time.Second), fail)))
		for _, step := range []struct {
			at, delay time.Duration
			state     State
		}{
			{0, 5, Pending}, {3, 2, Pending}, {7, -2, Pending}, {9, 0, Running}, {11, 4, Pending}, {15, 0, Failed},
		} {
			advance(step.at*time.Second - f.elapsed())
			assert.Equal(t, step.state, task.State(), "at %v", f.elapsed())
			assert.Equal(t, step.delay*time.Second, task.Delay(), "at %v", f.elapsed())
		}
		stopped := must(f.Schedule(time.Hour, nop))
		stopped.Stop()
		assert.Zero(t, stopped.Delay())
	})
}

func TestWaitGivesUpWithItsContextAndLeavesTheTaskAlone(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		running, waiting := must(f.Submit(untilCanceled)), must(f.Schedule(time.Hour, nop))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.Equal(t, context.DeadlineExceeded, running.Wait(ctx))
		assert.Equal(t, context.DeadlineExceeded, waiting.Wait(ctx))
		assert.Equal(t, time.Second, f.elapsed())
		synctest.Wait()
		assertUnfinished(t, running, Running)
		assertUnfinished(t, waiting, Pending)
	})
}

func TestWaitPrefersTheOutcomeToAnEndedContext(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		task := must(f.Submit(fail))
		synctest.Wait()
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for range 50 {
			require.Equal(t, errBoom, task.Wait(ctx))
		}
	})
}

func TestEveryWaiterGetsTheOutcome(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		task, other := must(f.Schedule(time.Second, fail)), must(f.Schedule(time.Hour, nop))
		var errs record[error]
		for _, ctx := range []context.Context{t.Context(), t.Context(), context.WithoutCancel(t.Context())} {
			go func() { errs.add(task.Wait(ctx)) }()
		}
		advance(time.Second)
		assert.Equal(t, []error{errBoom, errBoom, errBoom}, errs.all())
		assertUnfinished(t, other, Pending)
	}, WithTaskDefaults(Name("shared by both")))
}

func TestNameAndIsPeriodicOutliveTheTask(t *testing.T) {
	rateAndDelay(t, 1, func(t *testing.T, f *fixture, repeat repeater) {
		plain, once := must(f.Submit(nop)), must(f.Submit(fail, Name("once")))
		periodic := must(repeat(f.Scheduler, 0, time.Second, nop, Name("again")))
		for range 2 {
			assert.Equal(t, []string{"", "once", "again"}, []string{plain.Name(), once.Name(), periodic.Name()})
			assert.Equal(t, []bool{false, false, true}, []bool{plain.IsPeriodic(), once.IsPeriodic(), periodic.IsPeriodic()})
			require.NoError(t, f.Shutdown(t.Context()))
		}
	})
}

func TestStatesPrintTheirNames(t *testing.T) {
	assert.Equal(t, "Pending Running Succeeded Failed Canceled Paused State(6)",
		fmt.Sprint(Pending, Running, Succeeded, Failed, Canceled, Paused, State(6)))
}

func TestTasksListsTheRunningAndThenTheWaitingInDueOrder(t *testing.T) {
	fewAndThrong(t, 1, func(t *testing.T, f *fixture, n int) {
		assert.Empty(t, f.Tasks())
		must(f.Submit(nop))
		running := must(f.ScheduleAtFixedRate(0, time.Hour, untilCanceled))
		last := must(f.Schedule(forever, nop))
		waiting := scheduleShuffled(f, n, func(int) Func { return nop })
		advance(2 * time.Second)
		require.True(t, running.Reset(forever))
		require.True(t, waiting[0].Stop())
		assertSameTasks(t, append(append([]*Task{running}, waiting[1:]...), last), f.Tasks())
	}, WithPolicy(Policy{KeepCanceled: true}))
}

func TestStopAmongVeryManyWakesTheTasksWaiters(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		task := scheduleMany(f, 2*smallWheel, time.Hour, nop)[smallWheel]
		done := task.Done()
		assert.True(t, task.Stop())
		assert.True(t, hasClosed(done))
	})
}
