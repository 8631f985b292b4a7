package scheduler

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPauseAndResumeReportWhetherTheyChangedAnything(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, log := m.launch(f, 10*ms, nop)
		assert.False(t, task.Resume())
		assert.True(t, task.Pause())
		assert.False(t, task.Pause())
		advance(4 * ms)
		assert.Equal(t, Paused, task.State())
		assert.Zero(t, task.Delay())

		assert.True(t, task.Resume())
		assert.False(t, task.Resume())
		assert.Equal(t, Pending, task.State())
		advance(6 * ms)
		assert.Equal(t, millis(10), log.starts.all(), "a time still to come is kept")

		task.Stop()
		assert.False(t, task.Pause())
		assert.False(t, task.Resume())
	})
}

func TestResumeGivesOneRunAtOnceAndReplaysNothing(t *testing.T) {
	for _, policy := range []MissedPolicy{CatchUp, Coalesce, Skip} {
		t.Run(policy.String(), func(t *testing.T) {
			allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
				task, log := m.launch(f, 10*ms, nop)
				task.Pause()
				advance(45 * ms)
				task.Resume()
				advance(20 * ms)
				switch m.name {
				case viaRate.name, viaTrigger.name:
					assert.Equal(t, millis(45, 50, 60), log.starts.all())
					assert.EqualValues(t, 3, f.Stats().Missed)
				case viaDelay.name:
					assert.Equal(t, millis(45, 55, 65), log.starts.all())
				default:
					assert.Equal(t, millis(45), log.starts.all())
				}
			}, WithTaskDefaults(OnMissed(policy)))
		})
	}
}

func TestResumeAfterAYearGivesOneRun(t *testing.T) {
	for _, policy := range []MissedPolicy{CatchUp, Coalesce, Skip} {
		bubble(t, 1, func(t *testing.T, f *fixture) {
			task, log := viaRate.launch(f, time.Second, nop, Jitter(time.Second), OnMissed(policy))
			task.Pause()
			advance(oneYear)
			task.Resume()
			advance(time.Second - 1)
			assert.Equal(t, []time.Duration{oneYear}, log.starts.all())
			assert.Equal(t, []time.Duration{oneYear}, log.slots())
		})
	}
}

func TestResumeLeavesCatchUpInForceForLaterSlots(t *testing.T) {
	gridMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, log := m.launch(f, 10*ms, nop, OnMissed(CatchUp))
		task.Pause()
		must(f.Submit(sleeps(65 * ms)))
		advance(35 * ms)
		task.Resume()
		advance(30 * ms)
		assert.Equal(t, millis(30, 40, 50, 60), log.slots())
	})
}

func TestResumedTaskQueuesBehindThoseAlreadyDue(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		must(f.Submit(sleeps(30 * ms)))
		task, overdue := must(f.Schedule(ms, nop)), must(f.Schedule(15*ms, nop))
		task.Pause()
		advance(20 * ms)
		task.Resume()
		assert.Equal(t, []*Task{overdue, task}, f.Tasks()[1:])
		assert.Equal(t, 5*ms, f.Stats().Lag, "the pause is not lag")
	})
}

func TestPauseDuringARunHoldsBackOnlyTheNext(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, log := m.launch(f, 10*ms, atFirst(sleeps(25*ms)))
		advance(12 * ms)
		assert.True(t, task.Pause())
		assert.False(t, task.Pause())
		assert.Equal(t, Running, task.State())
		advance(43 * ms)
		assert.Equal(t, Paused, task.State())
		task.Resume()
		advance(4 * ms)
		assert.Equal(t, millis(10, 55), log.starts.all())
	})
}

func TestPauseUndoneDuringTheSameRunChangesNothing(t *testing.T) {
	gridMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, log := m.launch(f, 10*ms, sleeps(5*ms))
		advance(12 * ms)
		assert.True(t, task.Pause())
		assert.True(t, task.Resume())
		advance(10 * ms)
		assert.Equal(t, millis(10, 20), log.starts.all())
	})
}

func TestPauseIsFalseForARunningOneShot(t *testing.T) {
	oneShotMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, log := m.launch(f, 10*ms, atFirst(failsAfter(5*ms, errBoom)), retryEvery(ms))
		advance(12 * ms)
		assert.False(t, task.Pause())
		advance(time.Second)
		assert.Equal(t, millis(10, 16), log.starts.all())
	})
}

func TestPauseAndResumeAreFalseForATaskStoppedInMidRun(t *testing.T) {
	for _, paused := range []bool{false, true} {
		periodicMakers.each(t, func(t *testing.T, f *fixture, m maker) {
			task, _ := m.launch(f, 10*ms, sleeps(5*ms))
			advance(12 * ms)
			if paused {
				task.Pause()
			}
			assert.True(t, task.Stop())
			assert.False(t, task.Pause())
			assert.False(t, task.Resume())
			advance(3 * ms)
			assert.Equal(t, Canceled, task.State())
		})
	}
}

func TestPauseHoldsBackARetryAndReplaysNoSlotAfterIt(t *testing.T) {
	for backoff, retryAt := range map[time.Duration]int{5 * ms: 45, 37 * ms: 47} {
		allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
			task, log := m.launch(f, 10*ms, atFirst(fail), retryEvery(backoff))
			advance(12 * ms)
			assert.True(t, task.Pause())
			advance(33 * ms)
			task.Resume()
			advance(4 * ms)
			assert.Equal(t, millis(10, retryAt), log.starts.all())
			assert.Equal(t, millis(10, 10), log.slots())
			assert.Equal(t, []int{1, 2}, log.attempts())
			assert.Equal(t, m.periodic, task.State() == Pending)
		})
	}
}

func TestPauseOutlastsReset(t *testing.T) {
	for delay, want := range map[time.Duration]int{ms: 25, 28 * ms: 28} {
		allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
			task, log := m.launch(f, 10*ms, nop)
			task.Pause()
			assert.True(t, task.Reset(delay))
			advance(25 * ms)
			assert.Equal(t, Paused, task.State())
			task.Resume()
			advance(4 * ms)
			assert.Equal(t, millis(want), log.starts.all())
		})
	}
}

func TestPausedTaskIsUnfinishedButNotPending(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, _ := m.launch(f, ms, nop)
		task.Pause()
		advance(10 * ms)
		assert.Equal(t, Stats{Workers: 1, Accepted: 1}, f.Stats())
		_, err := f.Submit(nop)
		assert.ErrorIs(t, err, ErrFull)

		assert.True(t, task.Stop())
		assert.Equal(t, ErrCanceled, task.Wait(t.Context()))
		assert.Equal(t, Stats{Workers: 1, Accepted: 1, Rejected: 1, Canceled: 1}, f.Stats())
		_, err = f.Submit(nop)
		assert.NoError(t, err)
	}, WithMaxTasks(1), WithPolicy(Policy{KeepCanceled: true}))
}

func TestPausedTasksAreListedLast(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		paused, distant := must(f.Schedule(ms, nop)), must(f.Schedule(forever, nop))
		paused.Pause()
		busy := must(f.Submit(untilCanceled))
		advance(5 * ms)
		assert.Equal(t, []*Task{busy, distant, paused}, f.Tasks())
		assert.Equal(t, []*Task{distant, paused}, f.ShutdownNow())
		assertEndedByShutdown(t, paused)
	})
}

func TestPausedTaskIsCanceledByShutdown(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, log := m.launch(f, ms, nop)
		task.Pause()
		advance(5 * ms)
		f.drainWithin(t, ms)
		assertEndedByShutdown(t, task)
		assert.False(t, task.Resume())
		assert.Empty(t, log.starts.all())
	}, lenientPolicy)
}

func TestPausedInMidRunIsCanceledByShutdownAndNotFlushed(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, log := m.launch(f, 10*ms, sleeps(5*ms), FlushOnShutdown())
		advance(12 * ms)
		task.Pause()
		f.drainWithin(t, time.Second)
		assertEndedByShutdown(t, task)
		assert.Equal(t, millis(10), log.starts.all())
	}, lenientPolicy)
}

func TestPauseIsFalseAfterShutdown(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, log := m.launch(f, 10*ms, nop)
		startDrain(f)
		advance(ms)
		assert.False(t, task.Pause())
		advance(9 * ms)
		assert.Equal(t, millis(10), log.starts.all())
	}, lenientPolicy)
}

func TestPauseFromAHookStartsATaskPaused(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, log := m.launch(f, 10*ms, nop)
		advance(15 * ms)
		require.True(t, task.Resume())
		advance(ms)
		assert.Equal(t, millis(15), log.starts.all())
	}, WithDecorateTask(func(task *Task, next Func) Func {
		task.Pause()
		return next
	}))
}
