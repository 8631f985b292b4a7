package scheduler

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	oneDay  = 24 * time.Hour
	oneYear = 365 * oneDay
)

func TestMissedSlotsFollowThePolicy(t *testing.T) {
	type timeline struct {
		starts, slots []time.Duration
		missed        []int
	}
	for name, c := range map[string]struct {
		busy  time.Duration // the one worker, from the start
		first []Func        // the first attempts; slots are 10 ms apart
		want  map[MissedPolicy]timeline
	}{
		"overrun": {0, []Func{sleeps(35 * ms)}, map[MissedPolicy]timeline{
			CatchUp:  {millis(10, 45, 45, 45, 50, 60), millis(10, 20, 30, 40, 50, 60), []int{0, 0, 0, 0, 0, 0}},
			Coalesce: {millis(10, 45, 50, 60), millis(10, 40, 50, 60), []int{0, 2, 0, 0}},
			Skip:     {millis(10, 50, 60), millis(10, 50, 60), []int{0, 3, 0}},
		}},
		"overrun to a slot": {0, []Func{sleeps(30 * ms)}, map[MissedPolicy]timeline{
			Coalesce: {millis(10, 40, 50, 60), millis(10, 40, 50, 60), []int{0, 2, 0, 0}},
			Skip:     {millis(10, 40, 50, 60), millis(10, 40, 50, 60), []int{0, 2, 0, 0}},
		}},
		"two overruns": {0, []Func{sleeps(21 * ms), sleeps(11 * ms)}, map[MissedPolicy]timeline{
			Coalesce: {millis(10, 31, 42, 50, 60), millis(10, 30, 40, 50, 60), []int{0, 1, 0, 0, 0}},
			Skip:     {millis(10, 40, 60), millis(10, 40, 60), []int{0, 2, 1}},
		}},
		"no free worker": {45 * ms, nil, map[MissedPolicy]timeline{
			CatchUp:  {millis(45, 45, 45, 45, 50, 60), millis(10, 20, 30, 40, 50, 60), []int{0, 0, 0, 0, 0, 0}},
			Coalesce: {millis(45, 50, 60), millis(40, 50, 60), []int{3, 0, 0}},
			Skip:     {millis(45, 50, 60), millis(10, 50, 60), []int{0, 3, 0}},
		}},
		"late within a period": {19 * ms, []Func{sleeps(35 * ms)}, map[MissedPolicy]timeline{
			Coalesce: {millis(19, 54, 60), millis(10, 50, 60), []int{0, 3, 0}},
			Skip:     {millis(19, 60), millis(10, 60), []int{0, 4}},
		}},
		"a retry after 35 ms": {0, []Func{fail}, map[MissedPolicy]timeline{
			CatchUp:  {millis(10, 45, 45, 45, 45, 50, 60), millis(10, 10, 20, 30, 40, 50, 60), []int{0, 0, 0, 0, 0, 0, 0}},
			Coalesce: {millis(10, 45, 45, 50, 60), millis(10, 10, 40, 50, 60), []int{0, 0, 2, 0, 0}},
			Skip:     {millis(10, 45, 50, 60), millis(10, 10, 50, 60), []int{0, 0, 3, 0}},
		}},
	} {
		for policy, want := range c.want {
			t.Run(name+"/"+policy.String(), func(t *testing.T) {
				gridMakers.each(t, func(t *testing.T, f *fixture, m maker) {
					must(f.Submit(sleeps(c.busy)))
					_, log := m.launch(f, 10*ms, atFirst(c.first...), OnMissed(policy), retryEvery(35*ms))
					advance(60 * ms)
					assert.Equal(t, want, timeline{log.starts.all(), log.slots(), log.missed()})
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
	all, latest, future := millis(10, 20, 30, 40), millis(10, 30, 40), millis(10, 40)
	for name, c := range map[string]struct {
		defaults []TaskOption
		want     map[string][]time.Duration
	}{
		"none":     {nil, map[string][]time.Duration{"FixedRate": all, "Trigger": latest, "FixedDelay": millis(10)}},
		"CatchUp":  {[]TaskOption{OnMissed(CatchUp)}, map[string][]time.Duration{"FixedRate": all, "Trigger": all, "FixedDelay": millis(10)}},
		"Coalesce": {[]TaskOption{OnMissed(Coalesce)}, map[string][]time.Duration{"FixedRate": latest, "Trigger": latest, "FixedDelay": millis(10)}},
		"Skip":     {[]TaskOption{OnMissed(Skip)}, map[string][]time.Duration{"FixedRate": future, "Trigger": future, "FixedDelay": millis(10)}},
	} {
		t.Run(name, func(t *testing.T) {
			periodicMakers.each(t, func(t *testing.T, f *fixture, m maker) {
				_, log := m.launch(f, 10*ms, atFirst(sleeps(25*ms)))
				advance(40 * ms)
				assert.Equal(t, c.want[m.name], log.slots())
			}, WithTaskDefaults(c.defaults...))
		})
	}
}

func TestMissedPolicyLeavesTasksWithoutAGridAlone(t *testing.T) {
	for _, policy := range []MissedPolicy{Coalesce, Skip} {
		append(makers{viaDelay}, oneShotMakers...).each(t, func(t *testing.T, f *fixture, m maker) {
			must(f.Submit(sleeps(45 * ms)))
			_, log := m.launch(f, 10*ms, nop)
			advance(50 * ms)
			assert.Equal(t, millis(10), log.slots())
			assert.Zero(t, f.Stats().Missed)
		}, WithTaskDefaults(OnMissed(policy)))
	}
}

func TestCoalescePicksItsSlotAtTheStartOfTheRun(t *testing.T) {
	gridMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		_, log := m.launch(f, 10*ms, atFirst(sleeps(15*ms)), OnMissed(Coalesce))
		must(f.Schedule(15*ms, sleeps(30*ms))) // gets the worker at 25 ms
		advance(55 * ms)
		assert.Equal(t, millis(10, 50), log.slots())
		assert.Equal(t, []int{0, 3}, log.missed())
	})
}

func TestMissedSlotsOfAFixedRateAreCountedExactlyAfterAYear(t *testing.T) {
	const slots = int(oneYear / time.Second)
	for policy, want := range map[MissedPolicy][]int{Coalesce: {slots - 1, 0}, Skip: {0, slots - 1}} {
		bubble(t, 1, func(t *testing.T, f *fixture) {
			must(f.Submit(sleeps(oneYear + ms)))
			_, log := viaRate.launch(f, time.Second, nop, OnMissed(policy))
			advance(oneYear + time.Second)
			assert.Equal(t, []time.Duration{oneYear + ms, oneYear + time.Second}, log.starts.all())
			assert.Equal(t, want, log.missed())
			assert.EqualValues(t, slots-1, f.Stats().Missed)
		})
	}
}

func TestCatchUpRunsEverySlotOfAYear(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		must(f.Submit(sleeps(oneYear)))
		_, log := viaRate.launch(f, oneDay, nop)
		advance(oneYear)
		assert.Equal(t, gridOf(oneDay, 365), log.slots())
	})
}

func TestMissedSlotsOfATriggerAreCountedUpToAThousand(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		must(f.Submit(sleeps(1001*ms + 1)))
		_, log := viaTrigger.launch(f, ms, nop)
		advance(1001*ms + 1)
		assert.Equal(t, millis(1001), log.slots())
		assert.Equal(t, []int{1000}, log.missed())
	})
}

func TestMissedSlotsOfATriggerTakeBoundedWorkAfterAYear(t *testing.T) {
	// Each second of the first minute of each hour: bisection must cross the gaps.
	bursts := func(after time.Time) time.Time {
		next := Every(time.Second).Next(after)
		if next.Sub(next.Truncate(time.Hour)) >= time.Minute {
			return Every(time.Hour).Next(after)
		}
		return next
	}
	for policy, want := range map[MissedPolicy]time.Duration{Coalesce: oneYear + 59*time.Second, Skip: oneYear + time.Hour} {
		bubble(t, 1, func(t *testing.T, f *fixture) {
			var asked atomic.Int32
			fn, log := f.logRuns(atFirst(sleeps(time.Second)))
			task := must(f.ScheduleOn(nextFunc(func(after time.Time) time.Time {
				asked.Add(1)
				return bursts(after)
			}), fn, OnMissed(policy), MaxRuns(2)))
			advance(time.Second)
			f.stepWall(oneYear + 50*time.Minute)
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
	for policy, want := range map[MissedPolicy][]time.Duration{Coalesce: millis(10, 40), Skip: millis(10)} {
		t.Run(policy.String(), func(t *testing.T) {
			bubble(t, 1, func(t *testing.T, f *fixture) {
				fn, log := f.logRuns(sleeps(time.Second))
				task := must(f.ScheduleOn(f.slotsAt(10, 20, 30, 40), fn, OnMissed(policy)))
				assert.NoError(t, task.Wait(t.Context()))
				assert.Equal(t, want, log.slots())
				assert.EqualValues(t, 4-len(want), f.Stats().Missed)
			})
		})
	}
}

func TestMissedSlotsAreOnTheGridThatResetStarted(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		task, log := viaRate.launch(f, 10*ms, atFirst(sleeps(25*ms)), OnMissed(Skip))
		task.Reset(3 * ms)
		advance(45 * ms)
		assert.Equal(t, millis(3, 33, 43), log.slots())
		assert.Equal(t, []int{0, 2, 0}, log.missed())
	})
}

func TestMissedPolicyPrintsItsName(t *testing.T) {
	assert.Equal(t, []string{"CatchUp", "Coalesce", "Skip", "MissedPolicy(9)"},
		pluck([]MissedPolicy{CatchUp, Coalesce, Skip, 9}, MissedPolicy.String))
}
