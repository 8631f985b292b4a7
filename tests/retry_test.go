package tests

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

// abruptExits are the ways in which user code can fail to return.
var abruptExits = map[string]func(){"panic": func() { panic("broken") }, "Goexit": runtime.Goexit}

func TestRetryAsksTheBackoffAndReportsEachAttempt(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		var asked Record[string]
		task, log := m.launch(f, 10*ms, func(ctx context.Context) error {
			time.Sleep(ms)
			run, _ := scheduler.RunInfo(ctx)
			return fmt.Errorf("error %d", run.Attempt)
		}, scheduler.Retry(func(attempt int, err error) (time.Duration, bool) {
			asked.Add(fmt.Sprint(attempt, ": ", err))
			return time.Duration(attempt) * 20 * ms, attempt < 3
		}))

		assert.ErrorContains(t, task.Wait(t.Context()), "error 3")
		assert.Equal(t, scheduler.Failed, task.State())
		assert.Equal(t, []string{"1: error 1", "2: error 2", "3: error 3"}, asked.All())
		assert.Equal(t, Millis(10, 31, 72), log.starts.All())
		assert.Equal(t, Millis(10, 31, 72), pluck(log.runs.All(), func(r scheduler.Run) time.Duration { return r.Due.Sub(f.Start) }))
		assert.Equal(t, Millis(10, 10, 10), log.slots())
		assert.Equal(t, []bool{false, false, true}, finalFlags(f))
		assert.Equal(t, []int{1, 2, 3}, pluck(f.Failures.All(), func(f scheduler.Failure) int { return f.Attempt }))
		assert.Equal(t, scheduler.Stats{Workers: 1, Accepted: 1, Runs: 3, Failures: 3}, f.Stats())
	}, stopOnErrorByDefault)
}

func TestRetryWaitsInTheQueueAndNotOnAWorker(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, _ := m.launch(f, 10*ms, Fail, retryEvery(time.Second))
		_, other := viaSchedule.launch(f, 11*ms, Nop)
		Advance(15 * ms)
		assert.Equal(t, Millis(11), other.starts.All())
		assert.Equal(t, scheduler.Pending, task.State())
		assert.NoError(t, task.Err())
		assert.Equal(t, 995*ms, task.Delay())
		assert.Equal(t, scheduler.Stats{Workers: 1, Pending: 1, Accepted: 2, Runs: 2, Failures: 1}, f.Stats())
	})
}

func TestRetryDeliversTheValueOfTheAttemptThatSucceeds(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		outcome := atFirst(Fail, Fail)
		future := Must(scheduler.Call(f.Scheduler, 0, func(ctx context.Context) (int, error) {
			run, _ := scheduler.RunInfo(ctx)
			return run.Attempt, outcome(ctx)
		}, retryEvery(ms)))
		assert.Equal(t, 3, Must(future.Get(t.Context())))
	}, scheduler.WithMaxTasks(1))
}

func TestRetryCountsAttemptsAfreshInEachRun(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*ms, atFirst(Fail, Nop, Fail, Fail, Fail), scheduler.Retry(scheduler.ExponentialBackoff(2, 0, ms)))
		Advance(30 * ms)
		assert.Equal(t, Millis(10, 10, 20, 20, 30, 30), log.slots())
		assert.Equal(t, []int{1, 2, 1, 2, 1, 2}, log.attempts())
		assert.Equal(t, []bool{false, false, false, false}, finalFlags(f))
		assert.Equal(t, scheduler.Pending, task.State())
	})
}

func TestRetryGivesEachAttemptItsOwnTimeout(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		_, log := m.launch(f, 100*ms, atFirst(UntilCanceled, UntilCanceled, func(ctx context.Context) error {
			time.Sleep(4 * ms)
			return ctx.Err()
		}), scheduler.Timeout(5*ms), retryEvery(20*ms))
		Advance(190 * ms)
		assert.Equal(t, Millis(100, 125, 150), log.starts.All())
		require.Len(t, f.Failures.All(), 2)
		assert.ErrorIs(t, f.Failures.All()[1].Err, context.DeadlineExceeded)
	})
}

func TestRetryIsNotAskedWithoutAReturnedFailure(t *testing.T) {
	for name, c := range map[string]struct {
		fn   scheduler.Func
		want scheduler.State
	}{
		"panic":       {panicsWith(ErrBoom), scheduler.Failed},
		"Goexit":      {exitsGoroutine, scheduler.Failed},
		"ErrFinished": {func(context.Context) error { return scheduler.ErrFinished }, scheduler.Succeeded},
		"canceled":    {UntilCanceled, scheduler.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
				task, _ := m.launch(f, ms, c.fn, scheduler.Retry(func(int, error) (time.Duration, bool) {
					assert.Fail(t, "the backoff was asked")
					return 0, false
				}))
				Advance(ms)
				task.Cancel()
				<-task.Done()
				assert.Equal(t, c.want, task.State())
			}, stopOnErrorByDefault)
		})
	}
}

func TestRetryOfNilOverridesTheDefault(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, _ := m.launch(f, ms, Fail, scheduler.Retry(nil))
		Advance(ms)
		assert.Equal(t, scheduler.Failed, task.State())
	}, scheduler.WithTaskDefaults(retryEvery(ms), scheduler.StopOnError()))
}

func TestRetryIsPreventedByStop(t *testing.T) {
	for name, at := range map[string]time.Duration{"during the attempt": 11 * ms, "during the wait": 15 * ms} {
		t.Run(name, func(t *testing.T) {
			allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
				task, log := m.launch(f, 10*ms, FailsAfter(2*ms, ErrBoom), retryEvery(20*ms))
				Advance(at)
				assert.Equal(t, m.periodic, task.Stop(), "a one-shot has run already")
				Advance(2 * ms)
				assert.Equal(t, scheduler.Canceled, task.State())
				Advance(time.Second)
				assert.Equal(t, Millis(10), log.starts.All())
				assert.Equal(t, []bool{false}, finalFlags(f))
			})
		})
	}
}

func TestRetryYieldsToAStopFromItsOwnBackoff(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task, log := viaSchedule.launch(f, ms, Fail, scheduler.Retry(func(int, error) (time.Duration, bool) {
			f.Tasks()[0].Stop()
			return ms, true
		}))
		assert.ErrorIs(t, task.Wait(t.Context()), scheduler.ErrCanceled)
		assert.Equal(t, Millis(1), log.starts.All())
	})
}

func TestRetryIsMovedByResetAndKeepsItsCount(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*ms, atFirst(Fail), retryEvery(Forever))
		Advance(12 * ms)
		assert.Equal(t, Forever, task.Delay())
		assert.True(t, task.Reset(3*ms))
		Advance(5 * ms)
		assert.Equal(t, Millis(10, 15), log.starts.All())
		assert.Equal(t, Millis(10, 10), log.slots())
		assert.Equal(t, []int{1, 2}, log.attempts())
	})
}

func TestRetryTakesANegativeBackoffAsZero(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		_, log := viaSchedule.launch(f, 10*ms, atFirst(Fail), retryEvery(-time.Hour))
		Advance(10 * ms)
		require.Equal(t, Millis(10, 10), log.starts.All())
		assert.Equal(t, 10*ms, log.runs.All()[1].Due.Sub(f.Start))
	})
}

func TestRetryThatWaitsAtShutdownFollowsItsTasksPolicy(t *testing.T) {
	for name, c := range map[string]struct {
		makers  makers
		policy  scheduler.Policy
		opt     scheduler.TaskOption
		starts  []time.Duration
		outcome error
	}{
		"one-shot":                      {oneShotMakers, scheduler.Policy{}, scheduler.Name(""), Millis(10, 30, 50), ErrBoom},
		"CancelDelayedOnShutdown":       {oneShotMakers, scheduler.Policy{CancelDelayedOnShutdown: true}, scheduler.Name(""), Millis(10), scheduler.ErrShutdown},
		"periodic":                      {periodicMakers, scheduler.Policy{}, scheduler.Name(""), Millis(10), scheduler.ErrShutdown},
		"ContinuePeriodicAfterShutdown": {periodicMakers, scheduler.Policy{ContinuePeriodicAfterShutdown: true}, scheduler.Name(""), Millis(10, 30, 50), ErrBoom},
		"DropOnShutdown":                {allMakers, scheduler.Policy{ContinuePeriodicAfterShutdown: true}, scheduler.DropOnShutdown(), Millis(10), scheduler.ErrShutdown},
		"FlushOnShutdown":               {allMakers, scheduler.Policy{CancelDelayedOnShutdown: true}, scheduler.FlushOnShutdown(), Millis(10, 15, 35), ErrBoom},
		"due never":                     {allMakers, scheduler.Policy{ContinuePeriodicAfterShutdown: true}, retryEvery(Forever), Millis(10), scheduler.ErrShutdown},
	} {
		t.Run(name, func(t *testing.T) {
			c.makers.each(t, func(t *testing.T, f *Fixture, m maker) {
				task, log := m.launch(f, 10*ms, Fail, retryUpTo(3, 20*ms), c.opt)
				Advance(15 * ms)
				drainWithin(t, f, time.Second)
				assert.Equal(t, c.starts, log.starts.All())
				assert.ErrorIs(t, task.Err(), c.outcome)
				assert.Equal(t, []bool{false, false, true}[:len(c.starts)], finalFlags(f))
			}, scheduler.WithPolicy(c.policy), stopOnErrorByDefault)
		})
	}
}

func TestRetryWithABrokenBackoffReportsBothFaults(t *testing.T) {
	for name, exit := range abruptExits {
		broken := scheduler.Retry(func(int, error) (time.Duration, bool) { exit(); return 0, true })
		t.Run(name, func(t *testing.T) {
			allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
				task, log := m.launch(f, 10*ms, Fail, broken)
				_, other := viaSchedule.launch(f, 11*ms, Nop)
				Advance(time.Second)
				assert.ErrorIs(t, task.Err(), ErrBoom)
				assert.ErrorAs(t, task.Err(), new(*scheduler.PanicError))
				assert.Equal(t, []bool{true}, finalFlags(f))
				assert.Equal(t, Millis(10), log.starts.All())
				assert.Equal(t, Millis(11), other.starts.All(), "the pool keeps its size")
			}, stopOnErrorByDefault)
			periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
				_, log := m.launch(f, 10*ms, Fail, broken, scheduler.ContinueOnError())
				Advance(20 * ms)
				assert.Equal(t, Millis(10, 20), log.starts.All())
				assert.Equal(t, []bool{false, false}, finalFlags(f))
			})
		})
	}
}

func TestExponentialBackoffAllowsItsAttemptsInAll(t *testing.T) {
	for _, attempts := range []int{1, 2, 5} {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			<-Must(f.Submit(Fail, scheduler.Retry(scheduler.ExponentialBackoff(attempts, ms, time.Second)))).Done()
			assert.EqualValues(t, attempts, f.Stats().Runs)
		})
	}
}

func TestExponentialBackoffDoublesUpToItsLimitAndShortensByAtMostHalf(t *testing.T) {
	for _, c := range []struct {
		first, limit time.Duration
		attempt      int
		full         time.Duration
	}{
		{10 * ms, 50 * ms, 1, 10 * ms},
		{10 * ms, 50 * ms, 2, 20 * ms},
		{10 * ms, 50 * ms, 3, 40 * ms},
		{10 * ms, 50 * ms, 4, 50 * ms},
		{10 * ms, 50 * ms, math.MaxInt - 1, 50 * ms},
		{time.Hour, 50 * ms, 1, 50 * ms},
		{time.Hour, Forever, 30, Forever},
		{time.Hour, Forever, 65, Forever},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			backoff := scheduler.ExponentialBackoff(math.MaxInt, c.first, c.limit)
			var cuts []time.Duration
			for range jitterSamples {
				delay, retry := backoff(c.attempt, ErrBoom)
				require.True(t, retry)
				cuts = append(cuts, c.full-delay)
			}
			assertSpread(t, cuts, c.full/2+1)
		})
	}
}

func TestExponentialBackoffWithBadArgumentsNeverRetriesWhenCalledDirectly(t *testing.T) {
	for _, backoff := range []scheduler.Backoff{scheduler.ExponentialBackoff(0, ms, ms), scheduler.ExponentialBackoff(3, -1, ms), scheduler.ExponentialBackoff(3, ms, 0)} {
		delay, retry := backoff(1, ErrBoom)
		assert.Zero(t, delay)
		assert.False(t, retry)
	}
}

func TestResetDuringAFailingAttemptSetsTheTimeOfItsRetry(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 100*ms, atFirst(FailsAfter(2*ms, ErrBoom)), retryEvery(ms))
		Advance(101 * ms)
		require.True(t, task.Reset(9*ms))
		Advance(50 * ms)
		assert.Equal(t, Millis(100, 110), log.starts.All())
		assert.Equal(t, []int{1, 2}, log.attempts())
	})
}
