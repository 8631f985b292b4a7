package scheduler

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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
	return pluck(l.runs.all(), func(r Run) time.Duration { return r.Started.Sub(r.Scheduled) })
}

func TestJitterSpreadsOneShotsBelowItsLimit(t *testing.T) {
	for _, limit := range []time.Duration{2, 4 * ms} {
		oneShotMakers.each(t, func(t *testing.T, f *fixture, m maker) {
			fn, log := f.logRuns(nop)
			for range jitterSamples {
				must(m.make(f, 10*ms, fn))
			}
			advance(time.Second)
			assertSpread(t, log.lateness(), limit)
			for _, run := range log.runs.all() {
				assert.Equal(t, 10*ms, run.Scheduled.Sub(f.start))
				assert.WithinDuration(t, run.Started, run.Due, 0)
			}
		}, WithTaskDefaults(Jitter(limit)))
	}
}

func TestJitterNeitherShiftsAGridNorMissesASlot(t *testing.T) {
	for _, policy := range []MissedPolicy{CatchUp, Coalesce, Skip} {
		for _, c := range []struct{ limit, takes time.Duration }{{8 * ms, 0}, {8 * ms, 9 * ms}, {45 * ms, 0}, {45 * ms, 9 * ms}} {
			t.Run(policy.String()+"/"+c.limit.String()+"/"+c.takes.String(), func(t *testing.T) {
				gridMakers.each(t, func(t *testing.T, f *fixture, m maker) {
					task, log := m.launch(f, 10*ms, sleeps(c.takes), Jitter(c.limit), OnMissed(policy), MaxRuns(jitterSamples))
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
	periodicMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, log := m.launch(f, 10*ms, nop, Jitter(8*ms), MaxRuns(jitterSamples))
		<-task.Done()
		assertSpread(t, log.lateness(), 8*ms)
	})
}

func TestJitterAddsToAFixedDelayOnce(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		task, log := viaDelay.launch(f, 10*ms, sleeps(3*ms), Jitter(8*ms), MaxRuns(jitterSamples+1))
		<-task.Done()
		var extra []time.Duration
		for starts := log.starts.all(); len(starts) > 1; starts = starts[1:] {
			extra = append(extra, starts[1]-starts[0]-13*ms)
		}
		assertSpread(t, extra, 8*ms)
	})
}

func TestJitterDoesNotChangeWhichSlotsAnOverrunDrops(t *testing.T) {
	for policy, want := range map[MissedPolicy][]time.Duration{Coalesce: millis(10, 30, 40), Skip: millis(10, 40, 50)} {
		t.Run(policy.String(), func(t *testing.T) {
			gridMakers.each(t, func(t *testing.T, f *fixture, m maker) {
				require.NoError(t, f.SetWorkers(jitterSamples))
				var logs []*runLog
				for range jitterSamples {
					_, log := m.launch(f, 10*ms, atFirst(sleeps(25*ms)), Jitter(10*ms), OnMissed(policy), MaxRuns(3))
					logs = append(logs, log)
				}
				advance(time.Second)
				for _, log := range logs {
					require.Equal(t, want, log.slots())
				}
			})
		})
	}
}

func TestJitterWithCoalesceStillGivesOneRunAfterAStall(t *testing.T) {
	gridMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		must(f.Submit(sleeps(105 * ms)))
		var logs []*runLog
		for range jitterSamples {
			_, log := m.launch(f, 10*ms, nop, Jitter(10*ms), OnMissed(Coalesce))
			logs = append(logs, log)
		}
		advance(109 * ms)
		for _, log := range logs {
			require.Equal(t, millis(100), log.slots())
		}
	})
}

func TestJitterSparesResetAndRetries(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, log := m.launch(f, time.Hour, atFirst(fail, fail), Jitter(time.Hour), retryEvery(3*ms))
		require.True(t, task.Reset(5*ms))
		advance(time.Second)
		assert.Equal(t, millis(5, 8, 11), log.starts.all())
	})
}

func TestJitterThatResetUndidHidesNoMissedSlot(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		task, log := viaRate.launch(f, 10*ms, atFirst(sleeps(25*ms)), Jitter(time.Hour), OnMissed(Skip), MaxRuns(2))
		task.Reset(3 * ms)
		<-task.Done()
		assert.Equal(t, millis(3, 33), log.slots())
	})
}

func TestJitterSparesAResetFromWithinARun(t *testing.T) {
	periodicMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, log := m.launch(f, 10*ms, func(ctx context.Context) error {
			run, _ := RunInfo(ctx)
			run.Task.Reset(3 * ms)
			return nil
		}, Jitter(time.Second), MaxRuns(2))
		<-task.Done()
		starts := log.starts.all()
		assert.Equal(t, 3*ms, starts[1]-starts[0])
	})
}

func TestJitterOfZeroOverridesTheDefault(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, _ := m.launch(f, 10*ms, nop, Jitter(0))
		assert.Equal(t, 10*ms, task.Delay())
	}, WithTaskDefaults(Jitter(time.Hour)))
}

func TestJitterOnNeverIsStillNever(t *testing.T) {
	allMakers.each(t, func(t *testing.T, f *fixture, m maker) {
		task, _ := m.launch(f, forever, nop, Jitter(forever))
		assert.Equal(t, forever, task.Delay())
	})
}

func TestJitterWithCoalesceStillGivesOneRunAfterASuspend(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		var logs []*runLog
		for range jitterSamples {
			_, log := viaTrigger.launch(f, time.Hour, nop, Jitter(time.Hour))
			logs = append(logs, log)
		}
		f.stepWall(10*time.Hour + 30*time.Minute)
		advance(29 * time.Minute)
		for _, log := range logs {
			require.Equal(t, []time.Duration{10 * time.Hour}, log.slots())
		}
	})
}

func TestJitterOfAStalledRunHidesNoSlotThatItsOverrunDrops(t *testing.T) {
	for range jitterSamples {
		bubble(t, 1, func(t *testing.T, f *fixture) {
			must(f.Submit(sleeps(105 * ms)))
			task, log := viaRate.launch(f, 10*ms, atFirst(sleeps(15*ms)), Jitter(10*ms), OnMissed(Coalesce), MaxRuns(2))
			<-task.Done()
			require.Equal(t, millis(100, 120), log.slots())
		})
	}
}
