package tests

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

func TestMissedSlotsFollowThePolicy(t *testing.T) {
	type timeline struct {
		starts, slots []time.Duration
		missed        []int
	}
	for name, c := range map[string]struct {
		busy  time.Duration    // the one worker, from the start
		first []scheduler.Func // the first attempts; slots are 10 ms apart
		want  map[scheduler.MissedPolicy]timeline
	}{
		"overrun": {0, []scheduler.Func{Sleeps(35 * ms)}, map[scheduler.MissedPolicy]timeline{
			scheduler.CatchUp:  {Millis(10, 45, 45, 45, 50, 60), Millis(10, 20, 30, 40, 50, 60), []int{0, 0, 0, 0, 0, 0}},
			scheduler.Coalesce: {Millis(10, 45, 50, 60), Millis(10, 40, 50, 60), []int{0, 2, 0, 0}},
			scheduler.Skip:     {Millis(10, 50, 60), Millis(10, 50, 60), []int{0, 3, 0}},
		}},
		"overrun to a slot": {0, []scheduler.Func{Sleeps(30 * ms)}, map[scheduler.MissedPolicy]timeline{
			scheduler.Coalesce: {Millis(10, 40, 50, 60), Millis(10, 40, 50, 60), []int{0, 2, 0, 0}},
			scheduler.Skip:     {Millis(10, 40, 50, 60), Millis(10, 40, 50, 60), []int{0, 2, 0, 0}},
		}},
		"two overruns": {0, []scheduler.Func{Sleeps(21 * ms), Sleeps(11 * ms)}, map[scheduler.MissedPolicy]timeline{
			scheduler.Coalesce: {Millis(10, 31, 42, 50, 60), Millis(10, 30, 40, 50, 60), []int{0, 1, 0, 0, 0}},
			scheduler.Skip:     {Millis(10, 40, 60), Millis(10, 40, 60), []int{0, 2, 1}},
		}},
		"no free worker": {45 * ms, nil, map[scheduler.MissedPolicy]timeline{
			scheduler.CatchUp:  {Millis(45, 45, 45, 45, 50, 60), Millis(10, 20, 30, 40, 50, 60), []int{0, 0, 0, 0, 0, 0}},
			scheduler.Coalesce: {Millis(45, 50, 60), Millis(40, 50, 60), []int{3, 0, 0}},
			scheduler.Skip:     {Millis(45, 50, 60), Millis(10, 50, 60), []int{0, 3, 0}},
		}},
		"late within a period": {19 * ms, []scheduler.Func{Sleeps(35 * ms)}, map[scheduler.MissedPolicy]timeline{
			scheduler.Coalesce: {Millis(19, 54, 60), Millis(10, 50, 60), []int{0, 3, 0}},
			scheduler.Skip:     {Millis(19, 60), Millis(10, 60), []int{0, 4}},
		}},
		"a retry after 35 ms": {0, []scheduler.Func{Fail}, map[scheduler.MissedPolicy]timeline{
			scheduler.CatchUp:  {Millis(10, 45, 45, 45, 45, 50, 60), Millis(10, 10, 20, 30, 40, 50, 60), []int{0, 0, 0, 0, 0, 0, 0}},
			scheduler.Coalesce: {Millis(10, 45, 45, 50, 60), Millis(10, 10, 40, 50, 60), []int{0, 0, 2, 0, 0}},
			scheduler.Skip:     {Millis(10, 45, 50, 60), Millis(10, 10, 50, 60), []int{0, 0, 3, 0}},
		}},
	} {
		for policy, want := range c.want {
			t.Run(name+"/"+policy.String(), func(t *testing.T) {
				gridMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
					Must(f.Submit(Sleeps(c.busy)))
					_, log := m.launch(f, 10*ms, atFirst(c.first...), scheduler.OnMissed(policy), retryEvery(35*ms))
					Advance(60 * ms)
					assert.Equal(t, want, timeline{log.starts.All(), log.slots(), log.missed()})
					total := 0
					for _, n := range want.missed {
						total += n
					}
					assert.EqualValues(t, total, f.Stats().Missed)
				})
			})
		}
	}
}

func TestMissedPolicyDefaults(t *testing.T) {
	all, latest, future := Millis(10, 20, 30, 40), Millis(10, 30, 40), Millis(10, 40)
	for name, c := range map[string]struct {
		defaults []scheduler.TaskOption
		want     map[string][]time.Duration
	}{
		"none":     {nil, map[string][]time.Duration{"FixedRate": all, "Trigger": latest, "FixedDelay": Millis(10)}},
		"CatchUp":  {[]scheduler.TaskOption{scheduler.OnMissed(scheduler.CatchUp)}, map[string][]time.Duration{"FixedRate": all, "Trigger": all, "FixedDelay": Millis(10)}},
		"Coalesce": {[]scheduler.TaskOption{scheduler.OnMissed(scheduler.Coalesce)}, map[string][]time.Duration{"FixedRate": latest, "Trigger": latest, "FixedDelay": Millis(10)}},
		"Skip":     {[]scheduler.TaskOption{scheduler.OnMissed(scheduler.Skip)}, map[string][]time.Duration{"FixedRate": future, "Trigger": future, "FixedDelay": Millis(10)}},
	} {
		t.Run(name, func(t *testing.T) {
			periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
				_, log := m.launch(f, 10*ms, atFirst(Sleeps(25*ms)))
				Advance(40 * ms)
				assert.Equal(t, c.want[m.name], log.slots())
			}, scheduler.WithTaskDefaults(c.defaults...))
		})
	}
}

func TestMissedPolicyLeavesTasksWithoutAGridAlone(t *testing.T) {
	for _, policy := range []scheduler.MissedPolicy{scheduler.Coalesce, scheduler.Skip} {
		append(makers{viaDelay}, oneShotMakers...).each(t, func(t *testing.T, f *Fixture, m maker) {
			Must(f.Submit(Sleeps(45 * ms)))
			_, log := m.launch(f, 10*ms, Nop)
			Advance(50 * ms)
			assert.Equal(t, Millis(10), log.slots())
			assert.Zero(t, f.Stats().Missed)
		}, scheduler.WithTaskDefaults(scheduler.OnMissed(policy)))
	}
}

func TestCoalescePicksItsSlotAtTheStartOfTheRun(t *testing.T) {
	gridMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		_, log := m.launch(f, 10*ms, atFirst(Sleeps(15*ms)), scheduler.OnMissed(scheduler.Coalesce))
		Must(f.Schedule(15*ms, Sleeps(30*ms))) // gets the worker at 25 ms
		Advance(55 * ms)
		assert.Equal(t, Millis(10, 50), log.slots())
		assert.Equal(t, []int{0, 3}, log.missed())
	})
}

func TestMissedSlotsOfAFixedRateAreCountedExactlyByTheMillion(t *testing.T) {
	const slots = int(oneDay / ms)
	for policy, want := range map[scheduler.MissedPolicy][]int{scheduler.Coalesce: {slots - 1, 0}, scheduler.Skip: {0, slots - 1}} {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			Must(f.Submit(Sleeps(oneDay + time.Microsecond)))
			_, log := viaRate.launch(f, ms, Nop, scheduler.OnMissed(policy))
			Advance(oneDay + ms)
			assert.Equal(t, []time.Duration{oneDay + time.Microsecond, oneDay + ms}, log.starts.All())
			assert.Equal(t, want, log.missed())
			assert.EqualValues(t, slots-1, f.Stats().Missed)
		})
	}
}

func TestCatchUpRunsEverySlotOfALongStall(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		Must(f.Submit(Sleeps(365 * time.Hour)))
		_, log := viaRate.launch(f, time.Hour, Nop)
		Advance(365 * time.Hour)
		assert.Equal(t, gridOf(time.Hour, 365), log.slots())
	})
}

func TestMissedSlotsOfATriggerAreCountedUpToAThousand(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		Must(f.Submit(Sleeps(1001*ms + 1)))
		_, log := viaTrigger.launch(f, ms, Nop)
		Advance(1001*ms + 1)
		assert.Equal(t, Millis(1001), log.slots())
		assert.Equal(t, []int{1000}, log.missed())
	})
}

func TestMissedSlotsOfATriggerTakeBoundedWorkAfterAYear(t *testing.T) {
	// Each second of the first minute of each hour: bisection must cross the gaps.
	bursts := func(after time.Time) time.Time {
		next := scheduler.Every(time.Second).Next(after)
		if next.Sub(next.Truncate(time.Hour)) >= time.Minute {
			return scheduler.Every(time.Hour).Next(after)
		}
		return next
	}
	for policy, want := range map[scheduler.MissedPolicy]time.Duration{scheduler.Coalesce: Year + 59*time.Second, scheduler.Skip: Year + time.Hour} {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			var asked atomic.Int32
			fn, log := logRuns(f, atFirst(Sleeps(time.Second)))
			task := Must(f.ScheduleOn(nextFunc(func(after time.Time) time.Time {
				asked.Add(1)
				return bursts(after)
			}), fn, scheduler.OnMissed(policy), scheduler.MaxRuns(2)))
			Advance(time.Second)
			f.StepWall(Year + 50*time.Minute)
			<-task.Done()

			require.Equal(t, []time.Duration{time.Second, want}, log.slots())
			assert.Less(t, asked.Load(), int32(1200))
			assert.GreaterOrEqual(t, log.missed()[1], 1000)
			assert.LessOrEqual(t, log.missed()[1], 365*24*60+58)
			assert.EqualValues(t, log.missed()[1], f.Stats().Missed)
		})
	}
}

func TestMissedSlotsAtTheEndOfATriggerAreCounted(t *testing.T) {
	for policy, want := range map[scheduler.MissedPolicy][]time.Duration{scheduler.Coalesce: Millis(10, 40), scheduler.Skip: Millis(10)} {
		t.Run(policy.String(), func(t *testing.T) {
			Bubble(t, 1, func(t *testing.T, f *Fixture) {
				fn, log := logRuns(f, Sleeps(time.Second))
				task := Must(f.ScheduleOn(slotsAt(f, 10, 20, 30, 40), fn, scheduler.OnMissed(policy)))
				assert.NoError(t, task.Wait(t.Context()))
				assert.Equal(t, want, log.slots())
				assert.EqualValues(t, 4-len(want), f.Stats().Missed)
			})
		})
	}
}

func TestMissedSlotsAreOnTheGridThatResetStarted(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task, log := viaRate.launch(f, 10*ms, atFirst(Sleeps(25*ms)), scheduler.OnMissed(scheduler.Skip))
		task.Reset(3 * ms)
		Advance(45 * ms)
		assert.Equal(t, Millis(3, 33, 43), log.slots())
		assert.Equal(t, []int{0, 2, 0}, log.missed())
	})
}

func TestMissedPolicyPrintsItsName(t *testing.T) {
	assert.Equal(t, []string{"CatchUp", "Coalesce", "Skip", "MissedPolicy(9)"},
		pluck([]scheduler.MissedPolicy{scheduler.CatchUp, scheduler.Coalesce, scheduler.Skip, 9}, scheduler.MissedPolicy.String))
}
