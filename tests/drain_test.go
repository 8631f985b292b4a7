package tests

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

func TestResetDuringADrainMovesARunEitherWay(t *testing.T) {
	for _, delay := range AtSeconds(3, 30) {
		allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
			task, log := m.launch(f, 10*time.Second, FailsAfter(0, scheduler.ErrFinished))
			startDrain(f)
			assert.True(t, task.Reset(delay))
			<-f.Done()
			assert.Equal(t, []time.Duration{delay}, log.starts.All())
			assert.Equal(t, delay, f.Elapsed())
		}, lenientPolicy)
	}
}

func TestResetDuringADrainSetsTheRunAfterTheCurrentOne(t *testing.T) {
	for _, delay := range AtSeconds(4, 40) {
		RateAndDelay(t, 1, func(t *testing.T, f *Fixture, repeat Repeater) {
			fn, starts := f.Timed(InTurn(Sleeps(time.Second), FailsAfter(0, scheduler.ErrFinished)))
			task := Must(repeat(f.Scheduler, 0, 10*time.Second, fn))
			synctest.Wait()
			startDrain(f)
			assert.True(t, task.Reset(delay))
			<-f.Done()
			assert.Equal(t, []time.Duration{0, delay}, starts.All())
		}, lenientPolicy)
	}
}

func TestResetDuringADrainIsFalseIfThePolicyCancelsTheTaskAtItsNewTime(t *testing.T) {
	for name, c := range map[string]struct {
		policy scheduler.Option
		delay  time.Duration
		stays  bool
	}{
		"never":           {lenientPolicy, Forever, false},
		"strict, delayed": {strictPolicy, 1, false},
		"strict, now":     {strictPolicy, 0, true},
	} {
		t.Run(name, func(t *testing.T) {
			oneShotMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
				OccupyWorker(f, 10*ms)
				task, _ := m.launch(f, ms, Nop)
				Advance(5 * ms)
				startDrain(f)
				assert.Equal(t, c.stays, task.Reset(c.delay))
				if !c.stays {
					assertEndedByShutdown(t, task)
				}
				<-f.Done()
				assert.Equal(t, c.stays, task.State() == scheduler.Succeeded)
				assert.Equal(t, 10*ms, f.Elapsed())
			}, c.policy)
		})
	}
}

func TestFlushedRunCannotBePostponed(t *testing.T) {
	for _, delay := range []time.Duration{time.Hour, Forever} {
		allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
			OccupyWorker(f, 10*ms)
			task, log := m.launch(f, time.Minute, Nop, scheduler.FlushOnShutdown())
			startDrain(f)
			assert.False(t, task.Reset(delay))
			<-f.Done()
			assert.Equal(t, Millis(10), log.starts.All())
		})
	}
}

func TestRetriesGoOnThroughADrainWithTheirBackoff(t *testing.T) {
	for name, c := range map[string]struct {
		makers  makers
		policy  scheduler.Policy
		opt     scheduler.TaskOption
		starts  []time.Duration
		outcome error
	}{
		"one-shot":                      {oneShotMakers, scheduler.Policy{}, scheduler.Name(""), Millis(10, 35, 60), ErrBoom},
		"CancelDelayedOnShutdown":       {oneShotMakers, scheduler.Policy{CancelDelayedOnShutdown: true}, scheduler.Name(""), Millis(10), scheduler.ErrShutdown},
		"periodic":                      {periodicMakers, scheduler.Policy{}, scheduler.Name(""), Millis(10), scheduler.ErrShutdown},
		"ContinuePeriodicAfterShutdown": {periodicMakers, scheduler.Policy{ContinuePeriodicAfterShutdown: true}, scheduler.MaxRuns(1), Millis(10, 35, 60), ErrBoom},
		"DropOnShutdown":                {allMakers, scheduler.Policy{ContinuePeriodicAfterShutdown: true}, scheduler.DropOnShutdown(), Millis(10), scheduler.ErrShutdown},
		"FlushOnShutdown":               {oneShotMakers, scheduler.Policy{CancelDelayedOnShutdown: true}, scheduler.FlushOnShutdown(), Millis(10, 15, 40), ErrBoom},
	} {
		t.Run(name, func(t *testing.T) {
			c.makers.each(t, func(t *testing.T, f *Fixture, m maker) {
				task, log := m.launch(f, 10*ms, FailsAfter(5*ms, ErrBoom), retryUpTo(3, 20*ms), c.opt)
				Advance(12 * ms) // the first attempt is running
				drainWithin(t, f, time.Second)
				assert.Equal(t, c.starts, log.starts.All())
				assert.ErrorIs(t, task.Err(), c.outcome)
				assert.Len(t, f.Failures.All(), len(c.starts))
			}, scheduler.WithPolicy(c.policy))
		})
	}
}

func TestFlushThatFailsIsRetriedWithItsBackoffEvenIfThePolicyIsSetAgain(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, time.Hour, atFirst(Fail, Fail), scheduler.FlushOnShutdown(), retryEvery(20*ms))
		startDrain(f)
		Advance(5 * ms)
		f.SetPolicy(scheduler.Policy{CancelDelayedOnShutdown: true})
		drainWithin(t, f, time.Second)
		assert.Equal(t, Millis(0, 20, 40), log.starts.All())
		assert.Equal(t, map[bool]scheduler.State{false: scheduler.Succeeded, true: scheduler.Canceled}[m.periodic], task.State())
	})
}

func TestKeyedCallsDuringADrainMoveAPendingRunAndMakeNoNewOne(t *testing.T) {
	for name, c := range map[string]struct {
		at     time.Duration
		call   string
		delay  time.Duration
		taken  bool
		starts []time.Duration
	}{
		"Set, later":          {5 * ms, "Set", 30 * ms, true, Millis(35)},
		"Set, sooner":         {5 * ms, "Set", ms, true, Millis(6)},
		"SetEarlier, later":   {5 * ms, "SetEarlier", 30 * ms, true, Millis(10)},
		"SetEarlier, sooner":  {5 * ms, "SetEarlier", ms, true, Millis(6)},
		"Set, never":          {5 * ms, "Set", Forever, false, nil},
		"Set, running":        {15 * ms, "Set", 0, false, Millis(10)},
		"SetEarlier, running": {15 * ms, "SetEarlier", 0, false, Millis(10)},
		"Set, idle":           {25 * ms, "Set", 0, false, Millis(10)},
	} {
		t.Run(name, func(t *testing.T) {
			Bubble(t, 2, func(t *testing.T, f *Fixture) {
				Must(f.Schedule(time.Second, Nop)) // keeps the drain going
				k, log := logKeyed(f, Sleeps(10*ms))
				require.NoError(t, k.Set("a", 10*ms))
				Advance(c.at)
				startDrain(f)
				assert.Equal(t, c.taken, keyCalls[c.call](k, c.delay))
				assert.ErrorIs(t, k.Set("b", 0), scheduler.ErrShutdown)
				assert.ErrorIs(t, k.SetEarlier("b", 0), scheduler.ErrShutdown)
				<-f.Done()
				assert.Equal(t, c.starts, log.starts.All())
				assert.Zero(t, k.Len())
			})
		})
	}
}

func TestKeyedCallsDuringADrainLoseNoWaitingRetry(t *testing.T) {
	for _, call := range []string{"Set", "SetEarlier"} {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			k, log := logKeyed(f, atFirst(Fail), retryEvery(20*ms))
			require.NoError(t, k.Set("a", 0))
			Advance(5 * ms)
			startDrain(f)
			assert.True(t, keyCalls[call](k, ms), call)
			<-f.Done()
			assert.Equal(t, Millis(0, 6), log.starts.All(), call)
		})
	}
}

func TestKeyedSetDuringADrainLeavesAFlushedRunDue(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		OccupyWorker(f, 10*ms)
		k, log := logKeyed(f, Nop, scheduler.FlushOnShutdown())
		require.NoError(t, k.Set("a", time.Minute))
		startDrain(f)
		assert.NoError(t, k.Set("a", time.Hour), "the run that is due will see this edit")
		assert.NoError(t, k.SetEarlier("a", time.Hour))
		<-f.Done()
		assert.Equal(t, Millis(10), log.starts.All())
	})
}

// heedsAfter returns a function that takes d, and then returns its context's error.
func heedsAfter(d time.Duration) scheduler.Func {
	return func(ctx context.Context) error {
		time.Sleep(d)
		return ctx.Err()
	}
}

func TestCloseLetsTheRunOfAFlushTaskGoOnAndCancelsTheRest(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		require.NoError(t, f.SetWorkers(2))
		task, log := m.launch(f, 10*ms, heedsAfter(4*ms), scheduler.FlushOnShutdown())
		running, waiting := Must(f.Submit(UntilCanceled)), Must(f.Schedule(12*ms, Nop))
		Advance(11 * ms)
		require.NoError(t, f.Close())
		assertEndedByShutdown(t, running)
		assertEndedByShutdown(t, waiting)
		assert.Empty(t, f.Failures.All())
		if m.periodic {
			assert.Equal(t, Millis(10, 14), log.starts.All())
			assertEndedByShutdown(t, task)
		} else {
			AssertOutcome(t, task, scheduler.Succeeded)
		}
	})
}

func TestCloseGivesAFlushTaskOneAttempt(t *testing.T) {
	for at, starts := range map[time.Duration][]time.Duration{5 * ms: Millis(5), 15 * ms: Millis(10, 15)} {
		allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
			task, log := m.launch(f, 10*ms, Fail, scheduler.FlushOnShutdown(), retryEvery(time.Hour))
			Advance(at)
			require.NoError(t, f.Close())
			assert.Equal(t, starts, log.starts.All())
			assert.Equal(t, at, f.Elapsed())
			AssertOutcome(t, task, scheduler.Failed, ErrBoom)
		})
	}
}

func TestCloseFlushesTheRunThatWaitsBehindItsKey(t *testing.T) {
	Bubble(t, 2, func(t *testing.T, f *Fixture) {
		k, log := logKeyed(f, heedsAfter(10*ms), scheduler.FlushOnShutdown())
		require.NoError(t, k.Set("a", 0))
		Advance(ms)
		require.NoError(t, k.Set("a", time.Hour))
		require.NoError(t, f.Close())
		assert.Equal(t, Millis(0, 10), log.starts.All())
		assert.Zero(t, f.Stats().Canceled)
	})
}

func TestCloseSparesNothingAfterAnotherShutdownAndShutdownNowEndsWhatItSpared(t *testing.T) {
	for name, end := range map[string]func(*Fixture) error{
		"Shutdown, then Close": func(f *Fixture) error {
			startDrain(f)
			time.Sleep(time.Second)
			return f.Close()
		},
		"Close, then ShutdownNow": func(f *Fixture) error {
			time.AfterFunc(time.Second, func() { f.ShutdownNow() })
			return f.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
				running, _ := m.launch(f, time.Hour, UntilCanceled, scheduler.FlushOnShutdown())
				waiting, log := m.launch(f, time.Hour, Nop, scheduler.FlushOnShutdown())
				require.NoError(t, end(f))
				assert.Equal(t, time.Second, f.Elapsed())
				assertEndedByShutdown(t, running)
				assertEndedByShutdown(t, waiting)
				assert.Empty(t, log.slots())
			})
		})
	}
}

func TestCloseDoesNotFlushAPausedTask(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, time.Hour, Nop, scheduler.FlushOnShutdown())
		task.Pause()
		require.NoError(t, f.Close())
		assertEndedByShutdown(t, task)
		assert.Empty(t, log.slots())
	})
}

// This one needs the real clock, on which two readings in a row differ.
func TestDueRunThatMergesWithARetrySurvivesCancelDelayed(t *testing.T) {
	f := NewFixture(t, 1, scheduler.WithPolicy(scheduler.Policy{CancelDelayedOnShutdown: true}))
	started, release := make(chan struct{}), make(chan struct{})
	var runs atomic.Int32
	k := Must(scheduler.NewKeyed(f.Scheduler, func(context.Context, string) error {
		if runs.Add(1) > 1 {
			return nil
		}
		close(started)
		<-release
		return ErrBoom
	}, scheduler.Retry(scheduler.ExponentialBackoff(3, time.Hour, time.Hour))))
	require.NoError(t, k.Set("a", 0))
	<-started
	require.NoError(t, k.SetEarlier("a", 0))

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, f.Shutdown(ended), context.Canceled)
	close(release)
	<-f.Done()
	assert.EqualValues(t, 2, runs.Load())
}

func TestDueRunOfAKeySurvivesASlowSweep(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		var runs atomic.Int32
		k := Must(scheduler.NewKeyed(f.Scheduler, func(context.Context, string) error {
			runs.Add(1)
			time.Sleep(time.Second)
			return nil
		}))
		require.NoError(t, k.Set("a", 0))
		synctest.Wait()
		require.NoError(t, k.Set("a", 0))

		// The sweep calls Ended, which here takes the time that many tasks would.
		feed := Must(f.NewFeed())
		slow := scheduler.Slot{Time: time.Now(), Ended: func(*scheduler.Task) { time.Sleep(2 * time.Second) }}
		Must(feed.Run(slow, Nop, scheduler.DropOnShutdown()))
		feed.Close()

		require.NoError(t, f.Shutdown(t.Context()))
		assert.EqualValues(t, 2, runs.Load())
	}, scheduler.WithPolicy(scheduler.Policy{CancelDelayedOnShutdown: true}))
}

// A task that the sweep ends first calls them, while their tasks have yet to meet the terms.
func TestSetAndResetDuringTheSweepReportThatThePolicyCancelsTheRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := scheduler.New(1, scheduler.WithPolicy(scheduler.Policy{CancelDelayedOnShutdown: true}))
		require.NoError(t, err)
		ran := false
		k, err := scheduler.NewKeyed(s, func(context.Context, int) error { ran = true; return nil })
		require.NoError(t, err)
		release := make(chan struct{})
		_, err = s.Submit(func(context.Context) error { <-release; return nil })
		require.NoError(t, err)
		synctest.Wait()

		feed, err := s.NewFeed()
		require.NoError(t, err)
		var setErr error
		lease := Must(s.Schedule(time.Minute, Nop))
		_, err = feed.Run(scheduler.Slot{Time: time.Now(), Ended: func(*scheduler.Task) {
			assert.True(t, s.IsShutdown())
			setErr = k.Set(1, time.Hour)
			assert.False(t, lease.Reset(time.Hour))
			close(release)
		}}, func(context.Context) error { return nil }, scheduler.DropOnShutdown())
		require.NoError(t, err)
		feed.Close()
		require.NoError(t, k.Set(1, time.Minute))

		require.NoError(t, s.Shutdown(t.Context()))
		assert.False(t, ran)
		assert.ErrorIs(t, setErr, scheduler.ErrShutdown)
	})
}
