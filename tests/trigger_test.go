package tests

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

type nextFunc func(time.Time) time.Time

func (f nextFunc) Next(after time.Time) time.Time { return f(after) }

// slotsAt returns the trigger whose slots are so many milliseconds after the start.
func slotsAt(f *Fixture, offsets ...int) scheduler.Trigger {
	return nextFunc(func(after time.Time) time.Time {
		for _, d := range Millis(offsets...) {
			if slot := f.Start.Add(d); slot.After(after) {
				return slot
			}
		}
		return time.Time{}
	})
}

// brokenTriggers holds each way in which a trigger can fail, and what the error says of it.
var brokenTriggers = map[string]struct {
	next    nextFunc
	message string
}{
	"stands still": {func(after time.Time) time.Time { return after }, "does not advance"},
	"goes back":    {func(after time.Time) time.Time { return after.Add(-1) }, "does not advance"},
	"panics":       {func(time.Time) time.Time { panic("broken") }, "broken"},
	"Goexit":       {func(after time.Time) time.Time { abruptExits["Goexit"](); return after }, "Goexit"},
}

func TestEveryGivesTheMultiplesOfItsPeriodSinceTheEpoch(t *testing.T) {
	for _, period := range []time.Duration{1, 7 * ms, time.Hour, 7 * time.Hour, 7 * oneDay, 11 * Year} {
		for _, n := range []time.Duration{-3, -1, 0, 5} {
			slot := time.Unix(0, 0).Add(n * period).In(time.FixedZone("", 5*3600+45*60))
			next := slot.Add(period)
			assert.WithinDuration(t, next, scheduler.Every(period).Next(slot), 0, period)
			assert.WithinDuration(t, next, scheduler.Every(period).Next(next.Add(-1)), 0, period)
		}
	}
	beyondUnixNano := time.Date(3000, 1, 1, 0, 0, 0, 0, time.UTC)
	assert.WithinDuration(t, beyondUnixNano.Add(oneDay), scheduler.Every(oneDay).Next(beyondUnixNano), 0)
}

func TestScheduleAtRunsAtItsTimeOrNowIfThatHasPassed(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		Advance(5 * ms)
		fn, log := logRuns(f, Nop)
		times := []time.Time{{}, f.Start.Add(-Year), f.Start.Add(ms), f.Start.Add(20 * ms).In(time.FixedZone("", 3600))}
		for _, at := range times {
			assert.False(t, Must(f.ScheduleAt(at, fn)).IsPeriodic())
		}
		Advance(time.Second)
		assert.Equal(t, Millis(5, 5, 5, 20), log.starts.All())
		assert.Equal(t, times, pluck(log.runs.All(), func(r scheduler.Run) time.Time { return r.Scheduled }))
	})
}

func TestScheduleAtBeyondAnyDurationMeansNever(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		Advance(ms)
		task := Must(f.ScheduleAt(time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC), Nop))
		assert.Equal(t, Forever, task.Delay())
		drainWithin(t, f, ms)
		assertEndedByShutdown(t, task)
	})
}

func TestScheduleOnRunsEachSlotAndSucceedsAfterTheLast(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		fn, log := logRuns(f, Sleeps(ms))
		task := Must(f.ScheduleOn(slotsAt(f, -5, 0, 3, 10, 500), fn))
		assert.True(t, task.IsPeriodic())
		assert.Equal(t, 3*ms, task.Delay())
		assert.NoError(t, task.Wait(t.Context()))
		assert.Equal(t, Millis(3, 10, 500), log.starts.All())
		assert.Equal(t, 501*ms, f.Elapsed())
	})
}

func TestScheduledIsExactlyWhatTheTriggerReturned(t *testing.T) {
	zone := time.FixedZone("odd", 1234)
	for _, policy := range []scheduler.MissedPolicy{scheduler.CatchUp, scheduler.Coalesce, scheduler.Skip} {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			var returned Record[time.Time]
			fn, log := logRuns(f, atFirst(Sleeps(35*ms), Fail))
			task := Must(f.ScheduleOn(nextFunc(func(after time.Time) time.Time {
				next := scheduler.Every(10*ms + 7).Next(after).In(zone)
				returned.Add(next)
				return next
			}), fn, scheduler.OnMissed(policy), scheduler.Jitter(5*ms), retryEvery(ms), scheduler.MaxRuns(4)))
			f.StepWall(33) // too little to be noticed as a step
			<-task.Done()
			require.Len(t, log.runs.All(), 5)
			for _, run := range log.runs.All() {
				assert.Contains(t, returned.All(), run.Scheduled)
			}
		})
	}
}

func TestScheduleOnRefusesATriggerThatGivesNoFirstSlot(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		for _, c := range []struct {
			trigger scheduler.Trigger
			message string
		}{
			{nil, "nil"},
			{nextFunc(nil), "nil"},
			{scheduler.Every(0), "period"},
			{scheduler.Every(-time.Second), "period"},
			{slotsAt(f, -1, 0), "no slot"},
			{brokenTriggers["stands still"].next, "does not advance"},
			{brokenTriggers["goes back"].next, "does not advance"},
			{brokenTriggers["panics"].next, "broken"},
		} {
			task, err := f.ScheduleOn(c.trigger, Nop)
			assert.Nil(t, task)
			assert.ErrorIs(t, err, scheduler.ErrInvalid)
			assert.ErrorContains(t, err, "trigger")
			assert.ErrorContains(t, err, c.message)
		}
		assert.Equal(t, scheduler.Stats{Workers: 1}, f.Stats())
	})
}

func TestTriggerThatCallsGoexitAtSchedulingLeavesNothingBehind(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		go f.ScheduleOn(brokenTriggers["Goexit"].next, Nop) //nolint:errcheck // it does not return
		Advance(ms)
		drainWithin(t, f, ms)
		assert.Equal(t, scheduler.Stats{Workers: 1}, f.Stats())
	})
}

func TestTriggerThatBreaksFailsItsTaskThroughTheHandler(t *testing.T) {
	for name, broken := range brokenTriggers {
		for when, c := range map[string]struct {
			policy      scheduler.MissedPolicy
			busy, takes time.Duration
		}{
			"after a run":      {scheduler.CatchUp, 0, 0},
			"while coalescing": {scheduler.Coalesce, 45 * ms, 0},
			"while skipping":   {scheduler.Skip, 0, 35 * ms},
		} {
			t.Run(name+"/"+when, func(t *testing.T) {
				Bubble(t, 1, func(t *testing.T, f *Fixture) {
					Must(f.Submit(Sleeps(c.busy)))
					task := Must(f.ScheduleOn(nextFunc(func(after time.Time) time.Time {
						if after.Sub(f.Start) >= 20*ms {
							return broken.next(after)
						}
						return scheduler.Every(10 * ms).Next(after)
					}), Sleeps(c.takes), scheduler.OnMissed(c.policy), scheduler.ContinueOnError(), retryEvery(ms)))
					_, other := viaSchedule.launch(f, 50*ms, Nop)
					Advance(time.Second)

					assert.Equal(t, scheduler.Failed, task.State())
					assert.ErrorContains(t, task.Err(), broken.message)
					require.Equal(t, []bool{true}, finalFlags(f))
					assert.Equal(t, task.Err(), f.Failures.All()[0].Err)
					assert.Same(t, task, f.Failures.All()[0].Task)
					assert.Equal(t, Millis(50), other.starts.All(), "the pool keeps its size")
				})
			})
		}
	}
}

func TestTriggerMayCallTheSchedulerAndAStopFromThereWins(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		fn, log := logRuns(f, Nop)
		task := Must(f.ScheduleOn(nextFunc(func(after time.Time) time.Time {
			for _, task := range f.Tasks() {
				task.Stop()
			}
			return scheduler.Every(10 * ms).Next(after)
		}), fn))
		assert.ErrorIs(t, task.Wait(t.Context()), scheduler.ErrCanceled)
		assert.Equal(t, Millis(10), log.starts.All())
	})
}

func TestResetMovesOneRunOfATriggerWhichThenResumesFromThePresent(t *testing.T) {
	for name, c := range map[string]struct {
		at, delay time.Duration
		starts    []time.Duration
	}{
		"earlier":          {2 * ms, ms, Millis(3, 10, 20, 30, 40)},
		"later":            {2 * ms, 31 * ms, Millis(33, 40)},
		"onto a slot":      {2 * ms, 18 * ms, Millis(20, 30, 40)},
		"during a run":     {11 * ms, 22 * ms, Millis(10, 33, 40)},
		"just after a run": {12 * ms, 0, Millis(10, 12, 20, 30, 40)},
	} {
		for _, policy := range []scheduler.MissedPolicy{scheduler.CatchUp, scheduler.Coalesce, scheduler.Skip} {
			t.Run(name+"/"+policy.String(), func(t *testing.T) {
				Bubble(t, 1, func(t *testing.T, f *Fixture) {
					task, log := viaTrigger.launch(f, 10*ms, Sleeps(2*ms), scheduler.OnMissed(policy))
					Advance(c.at)
					assert.True(t, task.Reset(c.delay))
					Advance(45*ms - c.at)
					assert.Equal(t, c.starts, log.starts.All())
					assert.Equal(t, c.starts, log.slots())
					assert.Zero(t, f.Stats().Missed)
				})
			})
		}
	}
}

func TestResetDuringATriggersLastRunGivesOneMore(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		fn, log := logRuns(f, atFirst(func(ctx context.Context) error {
			run, _ := scheduler.RunInfo(ctx)
			assert.True(t, run.Task.Reset(5*ms))
			return nil
		}))
		assert.NoError(t, Must(f.ScheduleOn(slotsAt(f, 10), fn)).Wait(t.Context()))
		assert.Equal(t, Millis(10, 15), log.starts.All())
	})
}

func TestTriggersLastSlotIsStillRetried(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		fn, log := logRuns(f, atFirst(Fail))
		assert.NoError(t, Must(f.ScheduleOn(slotsAt(f, 10), fn, retryEvery(ms))).Wait(t.Context()))
		assert.Equal(t, Millis(10, 11), log.starts.All())
	})
}

func TestRunAfterASlowTriggerKnowsWhenItStarted(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		Must(f.ScheduleOn(nextFunc(func(after time.Time) time.Time {
			if f.Elapsed() == 10*ms {
				time.Sleep(5 * ms)
			}
			return scheduler.Every(10 * ms).Next(after)
		}), Nop, scheduler.OnMissed(scheduler.CatchUp)))
		_, log := viaSchedule.launch(f, 10*ms, Nop)
		Advance(15 * ms)
		assert.Equal(t, Millis(5), log.lateness())
	})
}

func TestTriggerWhoseLastRunFailsEndsFailed(t *testing.T) {
	for _, last := range []scheduler.Func{Fail, panicsWith(ErrBoom)} {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			task := Must(f.ScheduleOn(slotsAt(f, 10, 20), atFirst(FailsAfter(0, io.EOF), last)))
			Advance(20 * ms)
			AssertOutcome(t, task, scheduler.Failed, ErrBoom)
			assert.Equal(t, []bool{false, true}, finalFlags(f))
		})
	}
}

func TestStopWhileATriggerIsAskedBeforeARunPreventsThatRun(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		OccupyWorker(f, 45*ms)
		fn, log := logRuns(f, Nop)
		task := Must(f.ScheduleOn(slowTrigger(10*ms, ms), fn))
		Advance(45 * ms)
		assert.True(t, task.Stop())
		assert.ErrorIs(t, task.Wait(t.Context()), scheduler.ErrCanceled)
		assert.Empty(t, log.slots())
	})
}

func TestStopWhileResumeAsksATriggerWins(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task := Must(f.ScheduleOn(slowTrigger(10*ms, 2*ms), Nop, scheduler.OnMissed(scheduler.Skip)))
		task.Pause()
		Advance(45 * ms)
		time.AfterFunc(ms, func() { assert.True(t, task.Stop()) })
		assert.False(t, task.Resume())
		Advance(time.Second)
		assert.Equal(t, scheduler.Stats{Workers: 1, Accepted: 1, Canceled: 1}, f.Stats())
	})
}

// slowTrigger is Every(period), except that each answer takes d.
func slowTrigger(period, d time.Duration) scheduler.Trigger {
	return nextFunc(func(after time.Time) time.Time {
		time.Sleep(d)
		return scheduler.Every(period).Next(after)
	})
}
