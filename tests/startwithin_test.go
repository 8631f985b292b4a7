package tests

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/internal/probe"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

func TestStartWithinFailsALateOneShotThroughTheHandlerWithoutARetry(t *testing.T) {
	for busy, late := range map[time.Duration]bool{15 * ms: false, 15*ms + 1: true} {
		oneShotMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
			OccupyWorker(f, busy)
			task, log := m.launch(f, 10*ms, Nop, scheduler.StartWithin(5*ms), retryEvery(ms))
			Advance(time.Second)
			if !late {
				AssertOutcome(t, task, scheduler.Succeeded)
				return
			}
			AssertOutcome(t, task, scheduler.Failed, scheduler.ErrLate)
			assert.Empty(t, log.slots())
			require.Equal(t, []bool{true}, finalFlags(f))
			failure := f.Failures.All()[0]
			assert.ErrorIs(t, failure.Err, scheduler.ErrLate)
			assert.Same(t, task, failure.Task)
			assert.Equal(t, 10*ms, failure.Scheduled.Sub(f.Start))
		})
	}
}

// The slots are 10 ms apart, and a run may start 4 ms after its own.
func TestStartWithinCountsALateSlotAsMissedAndGoesOn(t *testing.T) {
	for busy, want := range map[time.Duration]struct {
		starts, slots []time.Duration
		missed        int
	}{
		14 * ms: {Millis(14, 20), Millis(10, 20), 0},
		15 * ms: {Millis(20, 30), Millis(20, 30), 1},
		43 * ms: {Millis(43, 50), Millis(40, 50), 3},
		45 * ms: {Millis(50, 60), Millis(50, 60), 4},
	} {
		for _, policy := range []scheduler.MissedPolicy{scheduler.CatchUp, scheduler.Coalesce} {
			t.Run(fmt.Sprint(busy, "/", policy), func(t *testing.T) {
				gridMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
					OccupyWorker(f, busy)
					task, log := m.launch(f, 10*ms, Nop, scheduler.StartWithin(4*ms), scheduler.OnMissed(policy), scheduler.MaxRuns(2), scheduler.StopOnError())
					assert.NoError(t, task.Wait(t.Context()))
					assert.Equal(t, want.starts, log.starts.All())
					assert.Equal(t, want.slots, log.slots())
					assert.Equal(t, []int{want.missed, 0}, log.missed())
					assert.Equal(t, scheduler.Stats{Workers: 1, Accepted: 2, Runs: 3, Missed: uint64(want.missed)}, f.Stats())
					assert.Equal(t, 2, task.Info().Runs)
					assert.Empty(t, f.Failures.All())
				})
			})
		}
	}
}

func TestStartWithinGivesAFixedDelayAnotherDelay(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		OccupyWorker(f, 45*ms)
		task, log := viaDelay.launch(f, 10*ms, Nop, scheduler.StartWithin(4*ms), scheduler.MaxRuns(1))
		assert.NoError(t, task.Wait(t.Context()))
		assert.Equal(t, Millis(55), log.starts.All())
		assert.Equal(t, []int{1}, log.missed())
	})
}

func TestStartWithinCountsFromTheSlotOfAMakeUpRun(t *testing.T) {
	gridMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		_, log := m.launch(f, 10*ms, atFirst(Sleeps(45*ms)), scheduler.OnMissed(scheduler.CatchUp), scheduler.StartWithin(20*ms))
		Advance(60 * ms)
		assert.Equal(t, Millis(10, 40, 50, 60), log.slots())
		assert.Equal(t, []int{0, 2, 0, 0}, log.missed())
	})
}

func TestStartWithinDropsBillionsOfSlotsWithBoundedWork(t *testing.T) {
	const period = time.Microsecond
	gridMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		OccupyWorker(f, oneDay)
		task, log := m.launch(f, period, Nop, scheduler.OnMissed(scheduler.CatchUp), scheduler.StartWithin(2*period), scheduler.MaxRuns(3))
		<-task.Done() // one step for each slot would take hours
		assert.Equal(t, []time.Duration{oneDay - 2*period, oneDay - period, oneDay}, log.slots())
		assert.GreaterOrEqual(t, log.missed()[0], 1000)
	})
}

func TestStartWithinDropsWhatASuspendMadeLate(t *testing.T) {
	wallMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, oneDay, Nop, scheduler.StartWithin(time.Hour))
		f.StepWall(oneDay + 5*time.Hour)
		Advance(time.Hour)
		assert.Empty(t, log.slots())
		if m.periodic {
			assert.Equal(t, 2*oneDay, infoOf(f, task).Next)
			assert.EqualValues(t, 1, f.Stats().Missed)
		} else {
			AssertOutcome(t, task, scheduler.Failed, scheduler.ErrLate)
		}
	})
}

func TestStartWithinDropsATimeThatHadLongPassedWhenItWasScheduled(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		assert.NoError(t, Must(f.ScheduleAt(f.Start.Add(-time.Minute), Nop)).Wait(t.Context()))
		for _, at := range []time.Time{f.Start.Add(-oneDay), {}} {
			assert.ErrorIs(t, Must(f.ScheduleAt(at, Nop)).Wait(t.Context()), scheduler.ErrLate)
			assert.Equal(t, at, f.Failures.All()[len(f.Failures.All())-1].Scheduled)
		}
	}, scheduler.WithTaskDefaults(scheduler.StartWithin(time.Hour)))
}

func TestStartWithinEndsATriggerWhoseLastSlotIsLate(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		OccupyWorker(f, time.Second)
		assert.NoError(t, Must(f.ScheduleOn(slotsAt(f, 10, 20), Fail, scheduler.StartWithin(ms))).Wait(t.Context()))
		assert.Equal(t, scheduler.Stats{Workers: 1, Accepted: 2, Runs: 1, Missed: 2}, f.Stats())
	})
}

func TestStartWithinCountsFromTheTimeThatResetGave(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		OccupyWorker(f, 55*ms)
		task, log := m.launch(f, 10*ms, Nop, scheduler.StartWithin(4*ms))
		Advance(50 * ms)
		require.True(t, task.Reset(2*ms))
		Advance(6 * ms)
		assert.Equal(t, Millis(55), log.starts.All())
	})
}

func TestStartWithinLeavesJitterAside(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		probe.SetDice(f.Scheduler, func(limit time.Duration) time.Duration { return limit / 2 })
		OccupyWorker(f, 141*ms)
		_, log := m.launch(f, 100*ms, Nop, scheduler.Jitter(80*ms), scheduler.StartWithin(ms))
		Advance(150 * ms)
		assert.Equal(t, Millis(141), log.starts.All())
	})
}

func TestStartWithinSparesRetries(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		_, log := m.launch(f, 100*ms, atFirst(Fail), scheduler.StartWithin(ms), retryEvery(10*ms))
		Must(f.Schedule(105*ms, Sleeps(45*ms)))
		Advance(160 * ms)
		assert.Equal(t, Millis(100, 150), log.starts.All())
	})
}

func TestStartWithinSparesFlushes(t *testing.T) {
	for _, due := range Millis(2, 500) {
		allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
			OccupyWorker(f, 51*ms)
			_, log := m.launch(f, due, Nop, scheduler.StartWithin(1), scheduler.FlushOnShutdown())
			Advance(10 * ms)
			drainWithin(t, f, time.Second)
			assert.Equal(t, Millis(51), log.starts.All())
		})
	}
}

func TestStartWithinOfZeroOrNeverDropsNothing(t *testing.T) {
	for _, d := range []time.Duration{0, Forever} {
		allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
			OccupyWorker(f, 15*ms)
			_, log := m.launch(f, 10*ms, Nop, scheduler.StartWithin(d))
			Advance(15 * ms)
			assert.Equal(t, Millis(15), log.starts.All())
		}, scheduler.WithTaskDefaults(scheduler.StartWithin(ms)))
	}
}
