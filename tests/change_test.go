package tests

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

// setPace gives a task that a periodic maker made a new period.
func setPace(m maker, task *scheduler.Task, period time.Duration) error {
	if m.name == viaTrigger.name {
		return task.SetTrigger(scheduler.Every(period))
	}
	return task.SetPeriod(period)
}

// The first run is due at 10 s, and so is the period until it is set. Each run takes 2 s.
func TestSetPeriodCountsFromTheLastSlotOrReturn(t *testing.T) {
	for name, c := range map[string]struct {
		at, period  time.Duration
		rate, delay []int
	}{
		"before the first run": {5, 20, []int{10, 30, 50}, []int{10, 32, 54}},
		"shorter, before it":   {5, 3, []int{10, 13, 16}, []int{10, 15, 20}},
		"longer":               {15, 20, []int{10, 30, 50}, []int{10, 32, 54}},
		"shorter":              {15, 7, []int{10, 17, 24}, []int{10, 19, 28}},
		"already passed":       {19, 3, []int{10, 19, 22}, []int{10, 19, 24}},
		"during a run":         {11, 20, []int{10, 30, 50}, []int{10, 32, 54}},
		"shorter than the run": {11, 1, []int{10, 12, 14}, []int{10, 13, 16}},
	} {
		t.Run(name, func(t *testing.T) {
			makers{viaRate, viaDelay}.each(t, func(t *testing.T, f *Fixture, m maker) {
				require.NoError(t, f.SetWorkers(2))
				task, log := m.launch(f, 10*time.Second, Sleeps(2*time.Second), scheduler.MaxRuns(3))
				Advance(c.at * time.Second)
				require.NoError(t, task.SetPeriod(c.period*time.Second))
				<-task.Done()
				assert.Equal(t, AtSeconds(map[string][]int{viaRate.name: c.rate, viaDelay.name: c.delay}[m.name]...), log.starts.All())
			})
		})
	}
}

func TestSetPeriodReplaysNothingAfterALongRun(t *testing.T) {
	AloneAndCrowded(t, 2, func(t *testing.T, f *Fixture) {
		task, log := viaRate.launch(f, 100*ms, atFirst(Sleeps(55*ms)))
		Advance(154 * ms)
		require.NoError(t, task.SetPeriod(10*ms))
		Advance(5 * ms)
		assert.Equal(t, Millis(100, 155), log.starts.All())
	})
}

func TestSetPeriodCountsFromTheSlotAndNotFromItsJitterOrALateStart(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		OccupyWorker(f, 14*ms)
		task, log := viaRate.launch(f, 10*ms, Nop, scheduler.Jitter(3*ms), scheduler.MaxRuns(3))
		Advance(15 * ms)
		require.NoError(t, errors.Join(task.SetPeriod(time.Hour), task.SetPeriod(30*ms)))
		<-task.Done()
		assert.Equal(t, Millis(10, 40, 70), log.slots())
	})
}

func TestSetPeriodToNeverAndBack(t *testing.T) {
	RateAndDelay(t, 1, func(t *testing.T, f *Fixture, repeat Repeater) {
		fn, starts := f.Timed(Nop)
		task := Must(repeat(f.Scheduler, 0, time.Second, fn))
		synctest.Wait()
		require.NoError(t, task.SetPeriod(Forever))
		assert.Equal(t, Forever, task.Delay())
		Advance(time.Minute)
		require.NoError(t, task.SetPeriod(7*time.Second))
		Advance(10 * time.Second)
		assert.Equal(t, AtSeconds(0, 60, 67), starts.All())
	})
}

// The old trigger's slots are 10 s apart. The first run takes 8 s.
func TestSetTriggerStartsWithItsFirstSlotInTheFuture(t *testing.T) {
	for name, c := range map[string]struct {
		at, period    time.Duration
		starts, slots []int
	}{
		"before the first run": {1, 25, []int{25, 50, 75}, []int{25, 50, 75}},
		"sooner":               {19, 1, []int{10, 20, 21}, []int{10, 20, 21}},
		"later":                {19, 25, []int{10, 25, 50}, []int{10, 25, 50}},
		"on one of its slots":  {18, 9, []int{10, 27, 36}, []int{10, 27, 36}},
		"during a run":         {11, 25, []int{10, 25, 50}, []int{10, 25, 50}},
		"due within the run":   {11, 15, []int{10, 18, 30}, []int{10, 15, 30}},
	} {
		t.Run(name, func(t *testing.T) {
			AloneAndCrowded(t, 2, func(t *testing.T, f *Fixture) {
				task, log := viaTrigger.launch(f, 10*time.Second, atFirst(Sleeps(8*time.Second)), scheduler.OnMissed(scheduler.CatchUp), scheduler.MaxRuns(3))
				Advance(c.at * time.Second)
				require.NoError(t, task.SetTrigger(scheduler.Every(c.period*time.Second)))
				<-task.Done()
				assert.Equal(t, AtSeconds(c.starts...), log.starts.All())
				assert.Equal(t, AtSeconds(c.slots...), log.slots())
				assert.Zero(t, f.Stats().Missed)
			})
		})
	}
}

func TestSetTriggerDuringTheOldOnesLastRunKeepsTheTaskGoing(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		fn, log := logRuns(f, atFirst(func(ctx context.Context) error {
			run, _ := scheduler.RunInfo(ctx)
			return run.Task.SetTrigger(slotsAt(f, 5, 30, 40))
		}))
		assert.NoError(t, Must(f.ScheduleOn(slotsAt(f, 10), fn)).Wait(t.Context()))
		assert.Equal(t, Millis(10, 30, 40), log.slots())
	})
}

func TestSetTriggerWinsOverAnAnswerThatTheOldOneIsStillWorkingOut(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		fn, log := logRuns(f, Nop)
		task := Must(f.ScheduleOn(nextFunc(func(after time.Time) time.Time {
			if f.Elapsed() > 0 {
				time.Sleep(2 * ms)
			}
			return scheduler.Every(10 * ms).Next(after)
		}), fn, scheduler.OnMissed(scheduler.CatchUp)))
		Advance(11 * ms)
		require.NoError(t, task.SetTrigger(slotsAt(f, 35)))
		assert.NoError(t, task.Wait(t.Context()))
		assert.Equal(t, Millis(10, 35), log.slots())
	})
}

func TestNewTriggerFollowsTheWallClock(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task, log := viaTrigger.launch(f, oneDay, Nop, scheduler.MaxRuns(1))
		task.Reset(2 * time.Hour)
		require.NoError(t, task.SetTrigger(scheduler.Every(time.Hour)))
		assert.Equal(t, time.Hour, infoOf(f, task).Next)
		f.StepWall(20 * time.Minute)
		<-task.Done()
		log.assertPrompt(t, inMinutes(40))
	})
}

func TestChangeOfScheduleLeavesAWaitingRetryItsTime(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*ms, atFirst(Fail), retryEvery(7*ms), scheduler.MaxRuns(2))
		Advance(11 * ms)
		require.NoError(t, setPace(m, task, 50*ms))
		<-task.Done()
		next := map[string]int{viaRate.name: 60, viaDelay.name: 67, viaTrigger.name: 50}[m.name]
		assert.Equal(t, Millis(10, 17, next), log.starts.All())
		assert.Equal(t, Millis(10, 10, next), log.slots())
		assert.Equal(t, []int{1, 2, 1}, log.attempts())
	})
}

func TestChangeOfScheduleLeavesATaskPaused(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*ms, Nop, scheduler.MaxRuns(2))
		Advance(11 * ms)
		task.Pause()
		require.NoError(t, setPace(m, task, ms))
		Advance(20 * ms)
		require.NoError(t, setPace(m, task, 50*ms))
		assert.Equal(t, scheduler.Paused, task.State())
		task.Resume()
		<-task.Done()
		assert.Equal(t, Millis(10, map[bool]int{false: 60, true: 50}[m.name == viaTrigger.name]), log.starts.All())
	})
}

func TestChangeOfScheduleCannotPostponeAFlush(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*ms, Nop, scheduler.FlushOnShutdown())
		Advance(11 * ms)
		OccupyWorker(f, 4*ms)
		startDrain(f)
		_ = setPace(m, task, time.Hour) // either answer will do
		<-f.Done()
		assert.Equal(t, Millis(10, 15), log.starts.All())
	})
}

func TestBadChangeOfScheduleIsRefusedAndChangesNothing(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*ms, Nop)
		refused := []error{task.SetPeriod(0), task.SetPeriod(-1)}
		for _, trigger := range []scheduler.Trigger{nil, scheduler.Every(0), slotsAt(f, -1), brokenTriggers["stands still"].next, brokenTriggers["panics"].next} {
			refused = append(refused, task.SetTrigger(trigger))
		}
		if m.name != viaTrigger.name {
			refused = append(refused, task.SetTrigger(scheduler.Every(ms)))
		}
		if m.name == viaTrigger.name || !m.periodic {
			refused = append(refused, task.SetPeriod(ms))
		}
		for i, err := range refused {
			assert.ErrorIs(t, err, scheduler.ErrInvalid, "case %d", i)
		}
		Advance(25 * ms)
		assert.Equal(t, map[bool][]time.Duration{false: Millis(10), true: Millis(10, 20)}[m.periodic], log.starts.All())
	})
}

func TestChangeOfScheduleIsRefusedForAStoppedOrFinishedTask(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		finished, _ := m.launch(f, ms, Nop, scheduler.MaxRuns(1))
		waiting, _ := m.launch(f, time.Hour, Nop)
		running, _ := m.launch(f, 2*ms, Sleeps(5*ms))
		Advance(3 * ms)
		waiting.Stop()
		running.Stop()
		for _, task := range []*scheduler.Task{finished, waiting, running} {
			assert.ErrorIs(t, setPace(m, task, ms), scheduler.ErrInvalid)
		}
		Advance(time.Second)
		assert.EqualValues(t, 2, f.Stats().Runs)
	})
}

func TestSetTriggerUnderSkipDropsTheSlotsThatPassDuringTheRun(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task, log := viaTrigger.launch(f, 10*ms, atFirst(Sleeps(8*ms)), scheduler.OnMissed(scheduler.Skip), scheduler.MaxRuns(2))
		Advance(11 * ms)
		require.NoError(t, task.SetTrigger(scheduler.Every(4*ms)))
		<-task.Done()
		assert.Equal(t, Millis(10, 20), log.starts.All())
		assert.Equal(t, []int{0, 2}, log.missed())
	})
}

func TestInfoOfARunningTaskFollowsAChangeOfSchedule(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, _ := m.launch(f, 10*ms, UntilCanceled)
		Advance(11 * ms)
		require.NoError(t, setPace(m, task, 50*ms))
		assert.Equal(t, map[string]time.Duration{viaRate.name: 60 * ms, viaTrigger.name: 50 * ms}[m.name], infoOf(f, task).Next)
	})
}
