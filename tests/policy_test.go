package tests

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

func TestPolicyIsZeroByDefaultAndThenWhatWasSet(t *testing.T) {
	assert.Zero(t, NewFixture(t, 1).Policy())
	first, second := scheduler.Policy{KeepCanceled: true}, scheduler.Policy{CancelDelayedOnShutdown: true, ContinuePeriodicAfterShutdown: true}
	f := NewFixture(t, 1, scheduler.WithPolicy(first))
	assert.Equal(t, first, f.Policy())
	f.SetPolicy(second)
	assert.Equal(t, second, f.Policy())
}

func TestSetPolicyBeforeShutdownCancelsNothing(t *testing.T) {
	RateAndDelay(t, 1, func(t *testing.T, f *Fixture, repeat Repeater) {
		once, periodic := Must(f.Schedule(time.Hour, Nop)), Must(repeat(f.Scheduler, time.Hour, time.Hour, Nop))
		f.SetPolicy(scheduler.Policy{CancelDelayedOnShutdown: true})
		AssertUnfinished(t, once, scheduler.Pending)
		AssertUnfinished(t, periodic, scheduler.Pending)
	})
}

func TestKeepCanceledKeepsTheEntryOfAFinishedTaskUntilItIsDue(t *testing.T) {
	FewAndThrong(t, 1, func(t *testing.T, f *Fixture, n int) {
		for _, task := range ScheduleMany(f, n, time.Minute, Nop) {
			require.True(t, task.Stop())
			AssertOutcome(t, task, scheduler.Canceled, scheduler.ErrCanceled)
		}
		Advance(time.Minute - 1)
		want := scheduler.Stats{Workers: 1, Pending: n, Accepted: uint64(n), Canceled: uint64(n)}
		assert.Equal(t, want, f.Stats())
		assert.Empty(t, f.Tasks())
		Advance(1)
		want.Pending = 0
		assert.Equal(t, want, f.Stats())
		assert.Zero(t, f.Purge())
	}, scheduler.WithPolicy(scheduler.Policy{KeepCanceled: true}))
}

func TestKeptEntryThatFallsDueInABusyPoolGoesWhenAWorkerIsFree(t *testing.T) {
	FewAndThrong(t, 1, func(t *testing.T, f *Fixture, n int) {
		OccupyWorker(f, time.Minute)
		for _, task := range ScheduleMany(f, n, time.Second, Nop) {
			task.Stop()
		}
		Advance(time.Minute - 1)
		assert.Equal(t, n, f.Stats().Pending)
		assert.Zero(t, f.Stats().Lag, "a stopped task waits for no worker")
		Advance(1)
		assert.Zero(t, f.Stats().Pending)
		assert.Zero(t, f.Purge())
	}, scheduler.WithPolicy(scheduler.Policy{KeepCanceled: true}))
}

func TestPurgeDropsOnlyKeptEntriesAndCountsThem(t *testing.T) {
	FewAndThrong(t, 1, func(t *testing.T, f *Fixture, n int) {
		OccupyWorker(f, time.Minute)
		var order Record[int]
		for rank, task := range ScheduleShuffled(f, n, func(rank int) scheduler.Func { return AppendsTo(&order, rank) }) {
			if rank%2 == 0 {
				task.Stop()
			}
		}
		Advance(2 * time.Second)
		assert.Equal(t, n, f.Stats().Pending)
		assert.Equal(t, n/2, f.Purge())
		assert.Equal(t, n/2, f.Stats().Pending)
		assert.Zero(t, f.Purge())
		Advance(time.Hour)
		assert.Len(t, order.All(), n/2)
		assert.IsIncreasing(t, order.All())
	}, scheduler.WithPolicy(scheduler.Policy{KeepCanceled: true}))
}

func TestKeepCanceledAppliesToStopsFromWhenItIsSet(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		for i, keep := range []bool{false, true, false} {
			task := Must(f.Schedule(time.Hour, Nop))
			f.SetPolicy(scheduler.Policy{KeepCanceled: keep})
			task.Stop()
			assert.Equal(t, min(i, 1), f.Stats().Pending)
		}
		assert.Equal(t, 1, f.Purge())
	})
}

func TestCancelDelayedOnShutdownSparesOnlyOneShotsThatAreDue(t *testing.T) {
	FewAndThrong(t, 1, func(t *testing.T, f *Fixture, n int) {
		OccupyWorker(f, 10*time.Second)
		due := append(ScheduleMany(f, n, time.Second, Nop), Must(f.Schedule(2*time.Second, Nop)))
		delayed := append(ScheduleMany(f, n, time.Hour, Nop), Must(f.Schedule(2*time.Second+1, Nop)))
		Advance(2 * time.Second)
		startDrain(f)
		for _, task := range delayed {
			AssertOutcome(t, task, scheduler.Canceled, scheduler.ErrCanceled, scheduler.ErrShutdown)
		}
		<-f.Done()
		assert.Equal(t, 10*time.Second, f.Elapsed())
		for _, task := range due {
			AssertOutcome(t, task, scheduler.Succeeded)
		}
	}, scheduler.WithPolicy(scheduler.Policy{CancelDelayedOnShutdown: true}))
}

func TestContinuePeriodicAfterShutdownKeepsATaskGoingUntilItIsEnded(t *testing.T) {
	for name, end := range map[string]func(*Fixture, *scheduler.Task){
		"by Stop":        func(_ *Fixture, task *scheduler.Task) { task.Stop() },
		"by SetPolicy":   func(f *Fixture, _ *scheduler.Task) { f.SetPolicy(scheduler.Policy{}) },
		"by ShutdownNow": func(f *Fixture, _ *scheduler.Task) { f.ShutdownNow() },
	} {
		t.Run(name, func(t *testing.T) {
			RateAndDelay(t, 1, func(t *testing.T, f *Fixture, repeat Repeater) {
				fn, starts := f.Timed(Nop)
				task := Must(repeat(f.Scheduler, 2*time.Second, 2*time.Second, fn))
				startDrain(f)
				Advance(7 * time.Second)
				require.False(t, HasClosed(f.Done()))
				end(f, task)
				AssertOutcome(t, task, scheduler.Canceled, scheduler.ErrCanceled)
				<-f.Done()
				assert.Equal(t, 7*time.Second, f.Elapsed())
				assert.Equal(t, AtSeconds(2, 4, 6), starts.All())
			}, scheduler.WithPolicy(scheduler.Policy{ContinuePeriodicAfterShutdown: true, CancelDelayedOnShutdown: true}))
		})
	}
}

func TestSetPolicyAfterShutdownAppliesAtOnceAndRevivesNothing(t *testing.T) {
	FewAndThrong(t, 1, func(t *testing.T, f *Fixture, n int) {
		OccupyWorker(f, 10*time.Second)
		dueByThen := Must(f.Schedule(time.Second, Nop))
		canceled := append(ScheduleMany(f, n, time.Hour, Nop), Must(f.ScheduleAtFixedRate(0, time.Second, Nop)))
		startDrain(f)
		Advance(2 * time.Second)
		f.SetPolicy(scheduler.Policy{CancelDelayedOnShutdown: true})
		f.SetPolicy(scheduler.Policy{ContinuePeriodicAfterShutdown: true})
		for _, task := range canceled {
			AssertOutcome(t, task, scheduler.Canceled, scheduler.ErrCanceled, scheduler.ErrShutdown)
		}
		<-f.Done()
		assert.Equal(t, 10*time.Second, f.Elapsed())
		AssertOutcome(t, dueByThen, scheduler.Succeeded)
	})
}

func TestRunningTaskMeetsThePolicyInForceWhenItReturns(t *testing.T) {
	for _, goesOn := range []bool{false, true} {
		RateAndDelay(t, 1, func(t *testing.T, f *Fixture, repeat Repeater) {
			task := Must(repeat(f.Scheduler, 0, time.Minute, Sleeps(time.Second)))
			synctest.Wait()
			startDrain(f)
			f.SetPolicy(scheduler.Policy{ContinuePeriodicAfterShutdown: !goesOn})
			f.SetPolicy(scheduler.Policy{ContinuePeriodicAfterShutdown: goesOn})
			Advance(time.Second)
			if goesOn {
				AssertUnfinished(t, task, scheduler.Pending)
			} else {
				AssertOutcome(t, task, scheduler.Canceled, scheduler.ErrCanceled, scheduler.ErrShutdown)
			}
			assert.Equal(t, !goesOn, HasClosed(f.Done()))
		}, scheduler.WithPolicy(scheduler.Policy{ContinuePeriodicAfterShutdown: !goesOn}))
	}
}
