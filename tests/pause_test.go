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

func TestPauseAndResumeReportWhetherTheyChangedAnything(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*ms, Nop)
		assert.False(t, task.Resume())
		assert.True(t, task.Pause())
		assert.False(t, task.Pause())
		Advance(4 * ms)
		assert.Equal(t, scheduler.Paused, task.State())
		assert.Zero(t, task.Delay())

		assert.True(t, task.Resume())
		assert.False(t, task.Resume())
		assert.Equal(t, scheduler.Pending, task.State())
		Advance(6 * ms)
		assert.Equal(t, Millis(10), log.starts.All(), "a time still to come is kept")

		task.Stop()
		assert.False(t, task.Pause())
		assert.False(t, task.Resume())
	})
}

func TestResumeGivesOneRunAtOnceAndReplaysNothing(t *testing.T) {
	for _, policy := range []scheduler.MissedPolicy{scheduler.CatchUp, scheduler.Coalesce, scheduler.Skip} {
		t.Run(policy.String(), func(t *testing.T) {
			allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
				task, log := m.launch(f, 10*ms, Nop)
				task.Pause()
				Advance(45 * ms)
				task.Resume()
				Advance(20 * ms)
				switch m.name {
				case viaRate.name, viaTrigger.name:
					want := Millis(45, 50, 60)
					if policy == scheduler.Skip {
						want = Millis(50, 60)
					}
					assert.Equal(t, want, log.starts.All())
					assert.EqualValues(t, 6-len(want), f.Stats().Missed)
				case viaDelay.name:
					assert.Equal(t, Millis(45, 55, 65), log.starts.All())
				default:
					assert.Equal(t, Millis(45), log.starts.All())
				}
			}, scheduler.WithTaskDefaults(scheduler.OnMissed(policy)))
		})
	}
}

func TestResumeAfterAYearGivesOneRun(t *testing.T) {
	for _, policy := range []scheduler.MissedPolicy{scheduler.CatchUp, scheduler.Coalesce} {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			task, log := viaRate.launch(f, time.Second, Nop, scheduler.Jitter(time.Second), scheduler.OnMissed(policy))
			task.Pause()
			Advance(Year)
			task.Resume()
			Advance(time.Second - 1)
			assert.Equal(t, []time.Duration{Year}, log.starts.All())
			assert.Equal(t, []time.Duration{Year}, log.slots())
		})
	}
}

func TestResumeLeavesCatchUpInForceForLaterSlots(t *testing.T) {
	gridMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*ms, Nop, scheduler.OnMissed(scheduler.CatchUp))
		task.Pause()
		Must(f.Submit(Sleeps(65 * ms)))
		Advance(35 * ms)
		task.Resume()
		Advance(30 * ms)
		assert.Equal(t, Millis(30, 40, 50, 60), log.slots())
	})
}

func TestResumedTaskQueuesBehindThoseAlreadyDue(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		Must(f.Submit(Sleeps(30 * ms)))
		task, overdue := Must(f.Schedule(ms, Nop)), Must(f.Schedule(15*ms, Nop))
		task.Pause()
		Advance(20 * ms)
		task.Resume()
		assert.Equal(t, []*scheduler.Task{overdue, task}, f.Tasks()[1:])
		assert.Equal(t, 5*ms, f.Stats().Lag, "the pause is not lag")
	})
}

func TestPauseDuringARunHoldsBackOnlyTheNext(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*ms, atFirst(Sleeps(25*ms)))
		Advance(12 * ms)
		assert.True(t, task.Pause())
		assert.False(t, task.Pause())
		assert.Equal(t, scheduler.Running, task.State())
		Advance(43 * ms)
		assert.Equal(t, scheduler.Paused, task.State())
		task.Resume()
		Advance(4 * ms)
		assert.Equal(t, Millis(10, 55), log.starts.All())
	})
}

func TestPauseUndoneDuringTheSameRunChangesNothing(t *testing.T) {
	gridMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*ms, Sleeps(5*ms))
		Advance(12 * ms)
		assert.True(t, task.Pause())
		assert.True(t, task.Resume())
		Advance(10 * ms)
		assert.Equal(t, Millis(10, 20), log.starts.All())
	})
}

func TestPauseIsFalseForARunningOneShot(t *testing.T) {
	oneShotMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*ms, atFirst(FailsAfter(5*ms, ErrBoom)), retryEvery(ms))
		Advance(12 * ms)
		assert.False(t, task.Pause())
		Advance(time.Second)
		assert.Equal(t, Millis(10, 16), log.starts.All())
	})
}

func TestPauseAndResumeAreFalseForATaskStoppedInMidRun(t *testing.T) {
	for _, paused := range []bool{false, true} {
		periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
			task, _ := m.launch(f, 10*ms, Sleeps(5*ms))
			Advance(12 * ms)
			if paused {
				task.Pause()
			}
			assert.True(t, task.Stop())
			assert.False(t, task.Pause())
			assert.False(t, task.Resume())
			Advance(3 * ms)
			assert.Equal(t, scheduler.Canceled, task.State())
		})
	}
}

func TestPauseHoldsBackARetryAndReplaysNoSlotAfterIt(t *testing.T) {
	for backoff, retryAt := range map[time.Duration]int{5 * ms: 45, 37 * ms: 47} {
		allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
			task, log := m.launch(f, 10*ms, atFirst(Fail), retryEvery(backoff))
			Advance(12 * ms)
			assert.True(t, task.Pause())
			Advance(33 * ms)
			task.Resume()
			Advance(4 * ms)
			assert.Equal(t, Millis(10, retryAt), log.starts.All())
			assert.Equal(t, Millis(10, 10), log.slots())
			assert.Equal(t, []int{1, 2}, log.attempts())
			assert.Equal(t, m.periodic, task.State() == scheduler.Pending)
		})
	}
}

func TestPauseOutlastsReset(t *testing.T) {
	for delay, want := range map[time.Duration]int{ms: 25, 28 * ms: 28} {
		allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
			task, log := m.launch(f, 10*ms, Nop)
			task.Pause()
			assert.True(t, task.Reset(delay))
			Advance(25 * ms)
			assert.Equal(t, scheduler.Paused, task.State())
			task.Resume()
			Advance(4 * ms)
			assert.Equal(t, Millis(want), log.starts.All())
		})
	}
}

func TestPausedTaskIsUnfinishedButNotPending(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, _ := m.launch(f, ms, Nop)
		task.Pause()
		Advance(10 * ms)
		assert.Equal(t, scheduler.Stats{Workers: 1, Accepted: 1}, f.Stats())
		_, err := f.Submit(Nop)
		assert.ErrorIs(t, err, scheduler.ErrFull)

		assert.True(t, task.Stop())
		assert.Equal(t, scheduler.ErrCanceled, task.Wait(t.Context()))
		assert.Equal(t, scheduler.Stats{Workers: 1, Accepted: 1, Rejected: 1, Canceled: 1}, f.Stats())
		_, err = f.Submit(Nop)
		assert.NoError(t, err)
	}, scheduler.WithMaxTasks(1), scheduler.WithPolicy(scheduler.Policy{KeepCanceled: true}))
}

func TestPausedTasksAreListedLast(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		paused, distant := Must(f.Schedule(ms, Nop)), Must(f.Schedule(Forever, Nop))
		paused.Pause()
		busy := Must(f.Submit(UntilCanceled))
		Advance(5 * ms)
		assert.Equal(t, []*scheduler.Task{busy, distant, paused}, f.Tasks())
		assert.Equal(t, []*scheduler.Task{distant, paused}, f.ShutdownNow())
		assertEndedByShutdown(t, paused)
	})
}

func TestPausedTaskIsCanceledByShutdown(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, ms, Nop)
		task.Pause()
		Advance(5 * ms)
		drainWithin(t, f, ms)
		assertEndedByShutdown(t, task)
		assert.False(t, task.Resume())
		assert.Empty(t, log.starts.All())
	}, lenientPolicy)
}

func TestPausedInMidRunIsCanceledByShutdownAndNotFlushed(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*ms, Sleeps(5*ms), scheduler.FlushOnShutdown())
		Advance(12 * ms)
		task.Pause()
		drainWithin(t, f, time.Second)
		assertEndedByShutdown(t, task)
		assert.Equal(t, Millis(10), log.starts.All())
	}, lenientPolicy)
}

func TestPauseIsFalseAfterShutdown(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*ms, Nop)
		startDrain(f)
		Advance(ms)
		assert.False(t, task.Pause())
		Advance(9 * ms)
		assert.Equal(t, Millis(10), log.starts.All())
	}, lenientPolicy)
}

func TestPauseFromAHookStartsATaskPaused(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*ms, Nop)
		Advance(15 * ms)
		require.True(t, task.Resume())
		Advance(ms)
		assert.Equal(t, Millis(15), log.starts.All())
	}, scheduler.WithDecorateTask(func(task *scheduler.Task, next scheduler.Func) scheduler.Func {
		task.Pause()
		return next
	}))
}

func TestResumeUnderSkipEndsATriggerWhoseSlotsHaveAllPassed(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task := Must(f.ScheduleOn(slotsAt(f, 10, 20), Nop, scheduler.OnMissed(scheduler.Skip)))
		task.Pause()
		Advance(time.Second)
		assert.True(t, task.Resume())
		synctest.Wait()
		AssertOutcome(t, task, scheduler.Succeeded)
		assert.Equal(t, scheduler.Stats{Workers: 1, Accepted: 1, Missed: 2}, f.Stats())
	})
}
