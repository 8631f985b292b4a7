package scheduler

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// abruptExits are the ways in which user code can fail to return.
var abruptExits = map[string]func(){"panic": func() { panic("broken") }, "Goexit": runtime.Goexit}

func TestRetryAsksTheBackoffAndReportsEachAttempt(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		var asked record[string]
		task, log := m.launch(f, 10*ms, func(ctx context.Context) error {
			time.Sleep(ms)
			run, _ := RunInfo(ctx)
			return fmt.Errorf("error %d", run.Attempt)
		}, Retry(func(attempt int, err error) (time.Duration, bool) {
			asked.add(fmt.Sprint(attempt, ": ", err))
			return time.Duration(attempt) * 20 * ms, attempt < 3
		}))

		assert.ErrorContains(t, task.Wait(t.Context()), "error 3")
		assert.Equal(t, Failed, task.State())
		assert.Equal(t, []string{"1: error 1", "2: error 2", "3: error 3"}, asked.all())
		assert.Equal(t, millis(10, 31, 72), log.starts.all())
		assert.Equal(t, millis(10, 31, 72), pluck(log.runs.all(), func(r Run) time.Duration { return r.Due.Sub(f.start) }))
		assert.Equal(t, millis(10, 10, 10), log.slots())
		assert.Equal(t, []bool{false, false, true}, f.finalFlags())
		assert.Equal(t, []int{1, 2, 3}, pluck(f.failures.all(), func(f Failure) int { return f.Attempt }))
		assert.Equal(t, Stats{Workers: 1, Accepted: 1, Runs: 3, Failures: 3}, f.Stats())
	})
}

func TestRetryWaitsInTheQueueAndNotOnAWorker(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, _ := m.launch(f, 10*ms, fail, retryEvery(time.Second))
		_, other := viaSchedule.launch(f, 11*ms, nop)
		advance(15 * ms)
		assert.Equal(t, millis(11), other.starts.all())
		assert.Equal(t, Pending, task.State())
		assert.NoError(t, task.Err())
		assert.Equal(t, 995*ms, task.Delay())
		assert.Equal(t, Stats{Workers: 1, Pending: 1, Accepted: 2, Runs: 2, Failures: 1}, f.Stats())
	})
}

func TestRetryDeliversTheValueOfTheAttemptThatSucceeds(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		outcome := atFirst(fail, fail)
		future := must(Call(f.Scheduler, 0, func(ctx context.Context) (int, error) {
			run, _ := RunInfo(ctx)
			return run.Attempt, outcome(ctx)
		}, retryEvery(ms)))
		assert.Equal(t, 3, must(future.Get(t.Context())))
	}, WithMaxTasks(1))
}

func TestRetryCountsAttemptsAfreshInEachRun(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, log := m.launch(f, 10*ms, atFirst(fail, nop, fail, fail, fail), ContinueOnError(), Retry(ExponentialBackoff(2, 0, ms)))
		advance(30 * ms)
		assert.Equal(t, millis(10, 10, 20, 20, 30, 30), log.slots())
		assert.Equal(t, []int{1, 2, 1, 2, 1, 2}, log.attempts())
		assert.Equal(t, []bool{false, false, false, false}, f.finalFlags())
		assert.Equal(t, Pending, task.State())
	})
}

func TestRetryGivesEachAttemptItsOwnTimeout(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		_, log := m.launch(f, 100*ms, atFirst(untilCanceled, untilCanceled, func(ctx context.Context) error {
			time.Sleep(4 * ms)
			return ctx.Err()
		}), Timeout(5*ms), retryEvery(20*ms))
		advance(190 * ms)
		assert.Equal(t, millis(100, 125, 150), log.starts.all())
		require.Len(t, f.failures.all(), 2)
		assert.ErrorIs(t, f.failures.all()[1].Err, context.DeadlineExceeded)
	})
}

func TestRetryIsNotAskedWithoutAReturnedFailure(t *testing.T) {
	for name, c := range map[string]struct {
		fn   Func
		want State
	}{
		"panic":       {panicsWith(errBoom), Failed},
		"Goexit":      {exitsGoroutine, Failed},
		"ErrFinished": {func(context.Context) error { return ErrFinished }, Succeeded},
		"canceled":    {untilCanceled, Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
				task, _ := m.launch(f, ms, c.fn, Retry(func(int, error) (time.Duration, bool) {
					assert.Fail(t, "the backoff was asked")
					return 0, false
				}))
				advance(ms)
				task.Cancel()
				<-task.Done()
				assert.Equal(t, c.want, task.State())
			})
		})
	}
}

func TestRetryOfNilOverridesTheDefault(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, _ := m.launch(f, ms, fail, Retry(nil))
		advance(ms)
		assert.Equal(t, Failed, task.State())
	}, WithTaskDefaults(retryEvery(ms)))
}

func TestRetryIsPreventedByStop(t *testing.T) {
	for name, at := range map[string]time.Duration{"during the attempt": 11 * ms, "during the wait": 15 * ms} {
		t.Run(name, func(t *testing.T) {
			allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
				task, log := m.launch(f, 10*ms, failsAfter(2*ms, errBoom), retryEvery(20*ms))
				advance(at)
				assert.Equal(t, m.periodic, task.Stop(), "a one-shot has run already")
				advance(2 * ms)
				assert.Equal(t, Canceled, task.State())
				advance(time.Second)
				assert.Equal(t, millis(10), log.starts.all())
				assert.Equal(t, []bool{false}, f.finalFlags())
			})
		})
	}
}

func TestRetryYieldsToAStopFromItsOwnBackoff(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		task, log := viaSchedule.launch(f, ms, fail, Retry(func(int, error) (time.Duration, bool) {
			f.Tasks()[0].Stop()
			return ms, true
		}))
		assert.ErrorIs(t, task.Wait(t.Context()), ErrCanceled)
		assert.Equal(t, millis(1), log.starts.all())
	})
}

func TestRetryIsMovedByResetAndKeepsItsCount(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, log := m.launch(f, 10*ms, atFirst(fail), retryEvery(forever))
		advance(12 * ms)
		assert.Equal(t, forever, task.Delay())
		assert.True(t, task.Reset(3*ms))
		advance(5 * ms)
		assert.Equal(t, millis(10, 15), log.starts.all())
		assert.Equal(t, millis(10, 10), log.slots())
		assert.Equal(t, []int{1, 2}, log.attempts())
	})
}

func TestRetryTakesANegativeBackoffAsZero(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		_, log := viaSchedule.launch(f, 10*ms, atFirst(fail), retryEvery(-time.Hour))
		advance(10 * ms)
		require.Equal(t, millis(10, 10), log.starts.all())
		assert.Equal(t, 10*ms, log.runs.all()[1].Due.Sub(f.start))
	})
}

func TestRetryThatWaitsAtShutdownFollowsItsTasksPolicy(t *testing.T) {
	for name, c := range map[string]struct {
		makers  makers
		policy  Policy
		opt     TaskOption
		starts  []time.Duration
		outcome error
	}{
		"one-shot":                      {oneShotMakers, Policy{}, Name(""), millis(10, 30), errBoom},
		"CancelDelayedOnShutdown":       {oneShotMakers, Policy{CancelDelayedOnShutdown: true}, Name(""), millis(10), ErrShutdown},
		"periodic":                      {periodicMakers, Policy{}, Name(""), millis(10), ErrShutdown},
		"ContinuePeriodicAfterShutdown": {periodicMakers, Policy{ContinuePeriodicAfterShutdown: true}, Name(""), millis(10, 30), errBoom},
		"DropOnShutdown":                {allMakers, Policy{ContinuePeriodicAfterShutdown: true}, DropOnShutdown(), millis(10), ErrShutdown},
		"FlushOnShutdown":               {allMakers, Policy{CancelDelayedOnShutdown: true}, FlushOnShutdown(), millis(10, 15), errBoom},
		"due never":                     {allMakers, Policy{ContinuePeriodicAfterShutdown: true}, retryEvery(forever), millis(10), ErrShutdown},
	} {
		t.Run(name, func(t *testing.T) {
			c.makers.each(t, func(t *testing.T, f *fixture, m maker) {
				task, log := m.launch(f, 10*ms, fail, retryEvery(20*ms), c.opt)
				advance(15 * ms)
				f.drainWithin(t, time.Second)
				assert.Equal(t, c.starts, log.starts.all())
				assert.ErrorIs(t, task.Err(), c.outcome)
				assert.Equal(t, []bool{false, true}[:len(c.starts)], f.finalFlags())
			}, WithPolicy(c.policy))
		})
	}
}

func TestRetryIsOffForAFailureAfterShutdown(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, log := m.launch(f, 10*ms, failsAfter(5*ms, errBoom), retryEvery(ms))
		advance(12 * ms)
		f.drainWithin(t, time.Second)
		assert.Equal(t, millis(10), log.starts.all())
		assert.Equal(t, Failed, task.State())
		assert.Equal(t, []bool{true}, f.finalFlags())
	})
}

func TestRetryWithABrokenBackoffReportsBothFaults(t *testing.T) {
	for name, exit := range abruptExits {
		broken := Retry(func(int, error) (time.Duration, bool) { exit(); return 0, true })
		t.Run(name, func(t *testing.T) {
			allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
				task, log := m.launch(f, 10*ms, fail, broken)
				_, other := viaSchedule.launch(f, 11*ms, nop)
				advance(time.Second)
				assert.ErrorIs(t, task.Err(), errBoom)
				assert.ErrorAs(t, task.Err(), new(*PanicError))
				assert.Equal(t, []bool{true}, f.finalFlags())
				assert.Equal(t, millis(10), log.starts.all())
				assert.Equal(t, millis(11), other.starts.all(), "the pool keeps its size")
			})
			periodicMakers.each(t, func(t *testing.T, f *fixture, m maker) {
				_, log := m.launch(f, 10*ms, fail, broken, ContinueOnError())
				advance(20 * ms)
				assert.Equal(t, millis(10, 20), log.starts.all())
				assert.Equal(t, []bool{false, false}, f.finalFlags())
			})
		})
	}
}

func TestExponentialBackoffAllowsItsAttemptsInAll(t *testing.T) {
	for _, attempts := range []int{1, 2, 5} {
		bubble(t, 1, func(t *testing.T, f *fixture) {
			<-must(f.Submit(fail, Retry(ExponentialBackoff(attempts, ms, time.Second)))).Done()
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
		{time.Hour, forever, 30, forever},
		{time.Hour, forever, 65, forever},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			backoff := ExponentialBackoff(math.MaxInt, c.first, c.limit)
			var cuts []time.Duration
			for range jitterSamples {
				delay, retry := backoff(c.attempt, errBoom)
				require.True(t, retry)
				cuts = append(cuts, c.full-delay)
			}
			assertSpread(t, cuts, c.full/2+1)
		})
	}
}

func TestExponentialBackoffWithBadArgumentsNeverRetriesWhenCalledDirectly(t *testing.T) {
	for _, backoff := range []Backoff{ExponentialBackoff(0, ms, ms), ExponentialBackoff(3, -1, ms), ExponentialBackoff(3, ms, 0)} {
		delay, retry := backoff(1, errBoom)
		assert.Zero(t, delay)
		assert.False(t, retry)
	}
}
