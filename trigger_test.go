package scheduler

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type nextFunc func(time.Time) time.Time

func (f nextFunc) Next(after time.Time) time.Time { return f(after) }

// slotsAt returns the trigger whose slots are so many milliseconds after the start.
func (f *fixture) slotsAt(offsets ...int) Trigger {
	return nextFunc(func(after time.Time) time.Time {
		for _, d := range millis(offsets...) {
			if slot := f.start.Add(d); slot.After(after) {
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
	for _, period := range []time.Duration{1, 7 * ms, time.Hour, 7 * time.Hour, 7 * oneDay, 11 * oneYear} {
		for _, n := range []time.Duration{-3, -1, 0, 5} {
			slot := time.Unix(0, 0).Add(n * period).In(time.FixedZone("", 5*3600+45*60))
			next := slot.Add(period)
			assert.WithinDuration(t, next, Every(period).Next(slot), 0, period)
			assert.WithinDuration(t, next, Every(period).Next(next.Add(-1)), 0, period)
		}
	}
	beyondUnixNano := time.Date(3000, 1, 1, 0, 0, 0, 0, time.UTC)
	assert.WithinDuration(t, beyondUnixNano.Add(oneDay), Every(oneDay).Next(beyondUnixNano), 0)
}

func TestScheduleAtRunsAtItsTimeOrNowIfThatHasPassed(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		advance(5 * ms)
		fn, log := f.logRuns(nop)
		times := []time.Time{{}, f.start.Add(-oneYear), f.start.Add(ms), f.start.Add(20 * ms).In(time.FixedZone("", 3600))}
		for _, at := range times {
			assert.False(t, must(f.ScheduleAt(at, fn)).IsPeriodic())
		}
		advance(time.Second)
		assert.Equal(t, millis(5, 5, 5, 20), log.starts.all())
		assert.Equal(t, times, pluck(log.runs.all(), func(r Run) time.Time { return r.Scheduled }))
	})
}

func TestScheduleAtBeyondAnyDurationMeansNever(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		advance(ms)
		task := must(f.ScheduleAt(time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC), nop))
		assert.Equal(t, forever, task.Delay())
		f.drainWithin(t, ms)
		assertEndedByShutdown(t, task)
	})
}

func TestScheduleOnRunsEachSlotAndSucceedsAfterTheLast(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		fn, log := f.logRuns(sleeps(ms))
		task := must(f.ScheduleOn(f.slotsAt(-5, 0, 3, 10, 500), fn))
		assert.True(t, task.IsPeriodic())
		assert.Equal(t, 3*ms, task.Delay())
		assert.NoError(t, task.Wait(t.Context()))
		assert.Equal(t, millis(3, 10, 500), log.starts.all())
		assert.Equal(t, 501*ms, f.elapsed())
	})
}

func TestScheduledIsExactlyWhatTheTriggerReturned(t *testing.T) {
	zone := time.FixedZone("odd", 1234)
	for _, policy := range []MissedPolicy{CatchUp, Coalesce, Skip} {
		bubble(t, 1, func(t *testing.T, f *fixture) {
			var returned record[time.Time]
			fn, log := f.logRuns(atFirst(sleeps(35*ms), fail))
			task := must(f.ScheduleOn(nextFunc(func(after time.Time) time.Time {
				next := Every(10*ms + 7).Next(after).In(zone)
				returned.add(next)
				return next
			}), fn, OnMissed(policy), Jitter(5*ms), retryEvery(ms), MaxRuns(4)))
			f.stepWall(33) // too little to be noticed as a step
			<-task.Done()
			require.Len(t, log.runs.all(), 5)
			for _, run := range log.runs.all() {
				assert.Contains(t, returned.all(), run.Scheduled)
			}
		})
	}
}

func TestScheduleOnRefusesATriggerThatGivesNoFirstSlot(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		for _, c := range []struct {
			trigger Trigger
			message string
		}{
			{nil, "nil"},
			{nextFunc(nil), "nil"},
			{Every(0), "period"},
			{Every(-time.Second), "period"},
			{f.slotsAt(-1, 0), "no slot"},
			{brokenTriggers["stands still"].next, "does not advance"},
			{brokenTriggers["goes back"].next, "does not advance"},
			{brokenTriggers["panics"].next, "broken"},
		} {
			task, err := f.ScheduleOn(c.trigger, nop)
			assert.Nil(t, task)
			assert.ErrorIs(t, err, ErrInvalid)
			assert.ErrorContains(t, err, "trigger")
			assert.ErrorContains(t, err, c.message)
		}
		assert.Equal(t, Stats{Workers: 1}, f.Stats())
	})
}

func TestTriggerThatCallsGoexitAtSchedulingLeavesNothingBehind(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		go f.ScheduleOn(brokenTriggers["Goexit"].next, nop) //nolint:errcheck // it does not return
		advance(ms)
		f.drainWithin(t, ms)
		assert.Equal(t, Stats{Workers: 1}, f.Stats())
	})
}

func TestTriggerThatBreaksFailsItsTaskThroughTheHandler(t *testing.T) {
	for name, broken := range brokenTriggers {
		for when, c := range map[string]struct {
			policy      MissedPolicy
			busy, takes time.Duration
		}{
			"after a run":      {CatchUp, 0, 0},
			"while coalescing": {Coalesce, 45 * ms, 0},
			"while skipping":   {Skip, 0, 35 * ms},
		} {
			t.Run(name+"/"+when, func(t *testing.T) {
				bubble(t, 1, func(t *testing.T, f *fixture) {
					must(f.Submit(sleeps(c.busy)))
					task := must(f.ScheduleOn(nextFunc(func(after time.Time) time.Time {
						if after.Sub(f.start) >= 20*ms {
							return broken.next(after)
						}
						return Every(10 * ms).Next(after)
					}), sleeps(c.takes), OnMissed(c.policy), ContinueOnError(), retryEvery(ms)))
					_, other := viaSchedule.launch(f, 50*ms, nop)
					advance(time.Second)

					assert.Equal(t, Failed, task.State())
					assert.ErrorContains(t, task.Err(), broken.message)
					require.Equal(t, []bool{true}, f.finalFlags())
					assert.Equal(t, task.Err(), f.failures.all()[0].Err)
					assert.Same(t, task, f.failures.all()[0].Task)
					assert.Equal(t, millis(50), other.starts.all(), "the pool keeps its size")
				})
			})
		}
	}
}

func TestTriggerMayCallTheSchedulerAndAStopFromThereWins(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		fn, log := f.logRuns(nop)
		task := must(f.ScheduleOn(nextFunc(func(after time.Time) time.Time {
			for _, task := range f.Tasks() {
				task.Stop()
			}
			return Every(10 * ms).Next(after)
		}), fn))
		assert.ErrorIs(t, task.Wait(t.Context()), ErrCanceled)
		assert.Equal(t, millis(10), log.starts.all())
	})
}

func TestResetMovesOneRunOfATriggerWhichThenResumesFromThePresent(t *testing.T) {
	for name, c := range map[string]struct {
		at, delay time.Duration
		starts    []time.Duration
	}{
		"earlier":          {2 * ms, ms, millis(3, 10, 20, 30, 40)},
		"later":            {2 * ms, 31 * ms, millis(33, 40)},
		"onto a slot":      {2 * ms, 18 * ms, millis(20, 30, 40)},
		"during a run":     {11 * ms, 22 * ms, millis(10, 33, 40)},
		"just after a run": {12 * ms, 0, millis(10, 12, 20, 30, 40)},
	} {
		for _, policy := range []MissedPolicy{CatchUp, Coalesce, Skip} {
			t.Run(name+"/"+policy.String(), func(t *testing.T) {
				bubble(t, 1, func(t *testing.T, f *fixture) {
					task, log := viaTrigger.launch(f, 10*ms, sleeps(2*ms), OnMissed(policy))
					advance(c.at)
					assert.True(t, task.Reset(c.delay))
					advance(45*ms - c.at)
					assert.Equal(t, c.starts, log.starts.all())
					assert.Equal(t, c.starts, log.slots())
					assert.Zero(t, f.Stats().Missed)
				})
			})
		}
	}
}

func TestResetDuringATriggersLastRunGivesOneMore(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		fn, log := f.logRuns(atFirst(func(ctx context.Context) error {
			run, _ := RunInfo(ctx)
			assert.True(t, run.Task.Reset(5*ms))
			return nil
		}))
		assert.NoError(t, must(f.ScheduleOn(f.slotsAt(10), fn)).Wait(t.Context()))
		assert.Equal(t, millis(10, 15), log.starts.all())
	})
}

func TestTriggersLastSlotIsStillRetried(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		fn, log := f.logRuns(atFirst(fail))
		assert.NoError(t, must(f.ScheduleOn(f.slotsAt(10), fn, retryEvery(ms))).Wait(t.Context()))
		assert.Equal(t, millis(10, 11), log.starts.all())
	})
}

func TestRunAfterASlowTriggerKnowsWhenItStarted(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		must(f.ScheduleOn(nextFunc(func(after time.Time) time.Time {
			if f.elapsed() == 10*ms {
				time.Sleep(5 * ms)
			}
			return Every(10 * ms).Next(after)
		}), nop, OnMissed(CatchUp)))
		_, log := viaSchedule.launch(f, 10*ms, nop)
		advance(15 * ms)
		assert.Equal(t, millis(5), log.lateness())
	})
}
