package tests

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

// jitterSamples is so many that the chance of all falling in one half of their
// range is below one in 10^14.
const jitterSamples = 50

// assertSpread checks that delays lie in [0, limit), and in both halves of it.
func assertSpread(t *testing.T, delays []time.Duration, limit time.Duration) {
	t.Helper()
	require.Len(t, delays, jitterSamples)
	assert.GreaterOrEqual(t, slices.Min(delays), time.Duration(0))
	assert.Less(t, slices.Min(delays), limit/2)
	assert.GreaterOrEqual(t, slices.Max(delays), limit/2)
	assert.Less(t, slices.Max(delays), limit)
}

// gridOf returns the first n multiples of period.
func gridOf(period time.Duration, n int) (slots []time.Duration) {
	for i := range n {
		slots = append(slots, time.Duration(i+1)*period)
	}
	return slots
}

func (l *runLog) lateness() []time.Duration {
	return pluck(l.runs.All(), func(r scheduler.Run) time.Duration { return r.Started.Sub(r.Scheduled) })
}

func TestJitterSpreadsOneShotsBelowItsLimit(t *testing.T) {
	for _, limit := range []time.Duration{2, 4 * ms} {
		oneShotMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
			fn, log := logRuns(f, Nop)
			for range jitterSamples {
				Must(m.make(f, 10*ms, fn))
			}
			Advance(time.Second)
			assertSpread(t, log.lateness(), limit)
			for _, run := range log.runs.All() {
				assert.Equal(t, 10*ms, run.Scheduled.Sub(f.Start))
				assert.WithinDuration(t, run.Started, run.Due, 0)
			}
		}, scheduler.WithTaskDefaults(scheduler.Jitter(limit)))
	}
}

func TestJitterNeitherShiftsAGridNorMissesASlot(t *testing.T) {
	for _, policy := range []scheduler.MissedPolicy{scheduler.CatchUp, scheduler.Coalesce, scheduler.Skip} {
		for _, c := range []struct{ limit, takes time.Duration }{{8 * ms, 0}, {8 * ms, 9 * ms}, {45 * ms, 0}, {45 * ms, 9 * ms}} {
			t.Run(policy.String()+"/"+c.limit.String()+"/"+c.takes.String(), func(t *testing.T) {
				gridMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
					task, log := m.launch(f, 10*ms, Sleeps(c.takes), scheduler.Jitter(c.limit), scheduler.OnMissed(policy), scheduler.MaxRuns(jitterSamples))
					<-task.Done()
					assert.Equal(t, gridOf(10*ms, jitterSamples), log.slots())
					assert.Zero(t, f.Stats().Missed)
					assert.GreaterOrEqual(t, slices.Min(log.lateness()), time.Duration(0))
					assert.Less(t, slices.Max(log.lateness()), c.limit)
				})
			})
		}
	}
}

func TestJitterIsDrawnAfreshForEachRun(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*ms, Nop, scheduler.Jitter(8*ms), scheduler.MaxRuns(jitterSamples))
		<-task.Done()
		assertSpread(t, log.lateness(), 8*ms)
	})
}

func TestJitterAddsToAFixedDelayOnce(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task, log := viaDelay.launch(f, 10*ms, Sleeps(3*ms), scheduler.Jitter(8*ms), scheduler.MaxRuns(jitterSamples+1))
		<-task.Done()
		var extra []time.Duration
		for starts := log.starts.All(); len(starts) > 1; starts = starts[1:] {
			extra = append(extra, starts[1]-starts[0]-13*ms)
		}
		assertSpread(t, extra, 8*ms)
	})
}

func TestJitterDoesNotChangeWhichSlotsAnOverrunDrops(t *testing.T) {
	for policy, want := range map[scheduler.MissedPolicy][]time.Duration{scheduler.Coalesce: Millis(10, 30, 40), scheduler.Skip: Millis(10, 40, 50)} {
		t.Run(policy.String(), func(t *testing.T) {
			gridMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
				require.NoError(t, f.SetWorkers(jitterSamples))
				var logs []*runLog
				for range jitterSamples {
					_, log := m.launch(f, 10*ms, atFirst(Sleeps(25*ms)), scheduler.Jitter(10*ms), scheduler.OnMissed(policy), scheduler.MaxRuns(3))
					logs = append(logs, log)
				}
				Advance(time.Second)
				for _, log := range logs {
					require.Equal(t, want, log.slots())
				}
			})
		})
	}
}

func TestJitterWithCoalesceStillGivesOneRunAfterAStall(t *testing.T) {
	gridMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		Must(f.Submit(Sleeps(105 * ms)))
		var logs []*runLog
		for range jitterSamples {
			_, log := m.launch(f, 10*ms, Nop, scheduler.Jitter(10*ms), scheduler.OnMissed(scheduler.Coalesce))
			logs = append(logs, log)
		}
		Advance(109 * ms)
		for _, log := range logs {
			require.Equal(t, Millis(100), log.slots())
		}
	})
}

func TestJitterSparesResetAndRetries(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, time.Hour, atFirst(Fail, Fail), scheduler.Jitter(time.Hour), retryEvery(3*ms))
		require.True(t, task.Reset(5*ms))
		Advance(time.Second)
		assert.Equal(t, Millis(5, 8, 11), log.starts.All())
	})
}

func TestJitterThatResetUndidHidesNoMissedSlot(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		task, log := viaRate.launch(f, 10*ms, atFirst(Sleeps(25*ms)), scheduler.Jitter(time.Hour), scheduler.OnMissed(scheduler.Skip), scheduler.MaxRuns(2))
		task.Reset(3 * ms)
		<-task.Done()
		assert.Equal(t, Millis(3, 33), log.slots())
	})
}

func TestJitterSparesAResetFromWithinARun(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, log := m.launch(f, 10*ms, func(ctx context.Context) error {
			run, _ := scheduler.RunInfo(ctx)
			run.Task.Reset(3 * ms)
			return nil
		}, scheduler.Jitter(time.Second), scheduler.MaxRuns(2))
		<-task.Done()
		starts := log.starts.All()
		assert.Equal(t, 3*ms, starts[1]-starts[0])
	})
}

func TestJitterOfZeroOverridesTheDefault(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, _ := m.launch(f, 10*ms, Nop, scheduler.Jitter(0))
		assert.Equal(t, 10*ms, task.Delay())
	}, scheduler.WithTaskDefaults(scheduler.Jitter(time.Hour)))
}

func TestJitterOnNeverIsStillNever(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *Fixture, m maker) {
		task, _ := m.launch(f, Forever, Nop, scheduler.Jitter(Forever))
		assert.Equal(t, Forever, task.Delay())
	})
}

func TestJitterWithCoalesceStillGivesOneRunAfterASuspend(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		var logs []*runLog
		for range jitterSamples {
			_, log := viaTrigger.launch(f, time.Hour, Nop, scheduler.Jitter(time.Hour))
			logs = append(logs, log)
		}
		f.StepWall(10*time.Hour + 30*time.Minute)
		Advance(29 * time.Minute)
		for _, log := range logs {
			require.Equal(t, []time.Duration{10 * time.Hour}, log.slots())
		}
	})
}

func TestJitterOfAStalledRunHidesNoSlotThatItsOverrunDrops(t *testing.T) {
	for range jitterSamples {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			Must(f.Submit(Sleeps(105 * ms)))
			task, log := viaRate.launch(f, 10*ms, atFirst(Sleeps(15*ms)), scheduler.Jitter(10*ms), scheduler.OnMissed(scheduler.Coalesce), scheduler.MaxRuns(2))
			<-task.Done()
			require.Equal(t, Millis(100, 120), log.slots())
		})
	}
}
