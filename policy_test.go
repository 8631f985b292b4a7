package scheduler

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPolicyIsZeroByDefaultAndThenWhatWasSet(t *testing.T) {
	assert.Zero(t, newFixture(t, 1).Policy())
	first, second := Policy{KeepCanceled: true}, Policy{CancelDelayedOnShutdown: true, ContinuePeriodicAfterShutdown: true}
	f := newFixture(t, 1, WithPolicy(first))
	assert.Equal(t, first, f.Policy())
	f.SetPolicy(second)
	assert.Equal(t, second, f.Policy())
}

func TestSetPolicyBeforeShutdownCancelsNothing(t *testing.T) {
	rateAndDelay(t, 1, func(t *testing.T, f *fixture, repeat repeater) {
		once, periodic := must(f.Schedule(time.Hour, nop)), must(repeat(f.Scheduler, time.Hour, time.Hour, nop))
		f.SetPolicy(Policy{CancelDelayedOnShutdown: true})
		assertUnfinished(t, once, Pending)
		assertUnfinished(t, periodic, Pending)
	})
}

func TestKeepCanceledKeepsTheEntryOfAFinishedTaskUntilItIsDue(t *testing.T) {
	fewAndThrong(t, 1, func(t *testing.T, f *fixture, n int) {
		for _, task := range scheduleMany(f, n, time.Minute, nop) {
			require.True(t, task.Stop())
			assertOutcome(t, task, Canceled, ErrCanceled)
		}
		advance(time.Minute - 1)
		want := Stats{Workers: 1, Pending: n, Accepted: uint64(n), Canceled: uint64(n)}
		assert.Equal(t, want, f.Stats())
		assert.Empty(t, f.Tasks())
		advance(1)
		want.Pending = 0
		assert.Equal(t, want, f.Stats())
		assert.Zero(t, f.Purge())
	}, WithPolicy(Policy{KeepCanceled: true}))
}

func TestKeptEntryThatFallsDueInABusyPoolGoesWhenAWorkerIsFree(t *testing.T) {
	fewAndThrong(t, 1, func(t *testing.T, f *fixture, n int) {
		occupyWorker(f, time.Minute)
		for _, task := range scheduleMany(f, n, time.Second, nop) {
			task.Stop()
		}
		advance(time.Minute - 1)
		assert.Equal(t, n, f.Stats().Pending)
		assert.Zero(t, f.Stats().Lag, "a stopped task waits for no worker")
		advance(1)
		assert.Zero(t, f.Stats().Pending)
		assert.Zero(t, f.Purge())
	}, WithPolicy(Policy{KeepCanceled: true}))
}

func TestPurgeDropsOnlyKeptEntriesAndCountsThem(t *testing.T) {
	fewAndThrong(t, 1, func(t *testing.T, f *fixture, n int) {
		occupyWorker(f, time.Minute)
		var order record[int]
		for rank, task := range scheduleShuffled(f, n, func(rank int) Func { return appendsTo(&order, rank) }) {
			if rank%2 == 0 {
				task.Stop()
			}
		}
		advance(2 * time.Second)
		assert.Equal(t, n, f.Stats().Pending)
		assert.Equal(t, n/2, f.Purge())
		assert.Equal(t, n/2, f.Stats().Pending)
		assert.Zero(t, f.Purge())
		advance(time.Hour)
		assert.Len(t, order.all(), n/2)
		assert.IsIncreasing(t, order.all())
	}, WithPolicy(Policy{KeepCanceled: true}))
}

func TestKeepCanceledAppliesToStopsFromWhenItIsSet(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		for i, keep := range []bool{false, true, false} {
			task := must(f.Schedule(time.Hour, nop))
			f.SetPolicy(Policy{KeepCanceled: keep})
			task.Stop()
			assert.Equal(t, min(i, 1), f.Stats().Pending)
		}
		assert.Equal(t, 1, f.Purge())
	})
}

func TestCancelDelayedOnShutdownSparesOnlyOneShotsThatAreDue(t *testing.T) {
	fewAndThrong(t, 1, func(t *testing.T, f *fixture, n int) {
		occupyWorker(f, 10*time.Second)
		due := append(scheduleMany(f, n, time.Second, nop), must(f.Schedule(2*time.Second, nop)))
		delayed := append(scheduleMany(f, n, time.Hour, nop), must(f.Schedule(2*time.Second+1, nop)))
		advance(2 * time.Second)
		startDrain(f)
		for _, task := range delayed {
			assertOutcome(t, task, Canceled, ErrCanceled, ErrShutdown)
		}
		<-f.Done()
		assert.Equal(t, 10*time.Second, f.elapsed())
		for _, task := range due {
			assertOutcome(t, task, Succeeded)
		}
	}, WithPolicy(Policy{CancelDelayedOnShutdown: true}))
}

func TestContinuePeriodicAfterShutdownKeepsATaskGoingUntilItIsEnded(t *testing.T) {
	for name, end := range map[string]func(*fixture, *Task){
		"by Stop":        func(_ *fixture, task *Task) { task.Stop() },
		"by SetPolicy":   func(f *fixture, _ *Task) { f.SetPolicy(Policy{}) },
		"by ShutdownNow": func(f *fixture, _ *Task) { f.ShutdownNow() },
	} {
		t.Run(name, func(t *testing.T) {
			rateAndDelay(t, 1, func(t *testing.T, f *fixture, repeat repeater) {
				fn, starts := f.timed(nop)
				task := must(repeat(f.Scheduler, 2*time.Second, 2*time.Second, fn))
				startDrain(f)
				advance(7 * time.Second)
				require.False(t, hasClosed(f.Done()))
				end(f, task)
				assertOutcome(t, task, Canceled, ErrCanceled)
				<-f.Done()
				assert.Equal(t, 7*time.Second, f.elapsed())
				assert.Equal(t, atSeconds(2, 4, 6), starts.all())
			}, WithPolicy(Policy{ContinuePeriodicAfterShutdown: true, CancelDelayedOnShutdown: true}))
		})
	}
}

func TestSetPolicyAfterShutdownAppliesAtOnceAndRevivesNothing(t *testing.T) {
	fewAndThrong(t, 1, func(t *testing.T, f *fixture, n int) {
		occupyWorker(f, 10*time.Second)
		dueByThen := must(f.Schedule(time.Second, nop))
		canceled := append(scheduleMany(f, n, time.Hour, nop), must(f.ScheduleAtFixedRate(0, time.Second, nop)))
		startDrain(f)
		advance(2 * time.Second)
		f.SetPolicy(Policy{CancelDelayedOnShutdown: true})
		f.SetPolicy(Policy{ContinuePeriodicAfterShutdown: true})
		for _, task := range canceled {
			assertOutcome(t, task, Canceled, ErrCanceled, ErrShutdown)
		}
		<-f.Done()
		assert.Equal(t, 10*time.Second, f.elapsed())
		assertOutcome(t, dueByThen, Succeeded)
	})
}

func TestRunningTaskMeetsThePolicyInForceWhenItReturns(t *testing.T) {
	for _, goesOn := range []bool{false, true} {
		rateAndDelay(t, 1, func(t *testing.T, f *fixture, repeat repeater) {
			task := must(repeat(f.Scheduler, 0, time.Minute, sleeps(time.Second)))
			synctest.Wait()
			startDrain(f)
			f.SetPolicy(Policy{ContinuePeriodicAfterShutdown: !goesOn})
			f.SetPolicy(Policy{ContinuePeriodicAfterShutdown: goesOn})
			advance(time.Second)
			if goesOn {
				assertUnfinished(t, task, Pending)
			} else {
				assertOutcome(t, task, Canceled, ErrCanceled, ErrShutdown)
			}
			assert.Equal(t, !goesOn, hasClosed(f.Done()))
		}, WithPolicy(Policy{ContinuePeriodicAfterShutdown: !goesOn}))
	}
}
