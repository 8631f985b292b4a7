package scheduler

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStatsCountTasksAndAttempts(t *testing.T) {
	bubble(t, 2, func(t *testing.T, f *fixture) {
		assert.Equal(t, Stats{Workers: 2}, f.Stats())
		must(f.Submit(nop))
		must(f.Submit(fail))
		must(f.Submit(panicsWith("ouch")))
		must(f.ScheduleAtFixedRate(0, time.Second, inTurn(fail, nop), ContinueOnError()))
		running, waiting := must(f.Submit(untilCanceled)), must(f.Schedule(time.Hour, nop))
		advance(2 * time.Second)
		assert.Equal(t, Stats{Workers: 2, Running: 1, Pending: 2, Accepted: 6, Runs: 6, Failures: 3}, f.Stats())

		for range 2 {
			running.Cancel()
			waiting.Stop()
		}
		<-running.Done()
		assert.Equal(t, Stats{Workers: 2, Pending: 1, Accepted: 6, Canceled: 2, Runs: 7, Failures: 3}, f.Stats())

		require.NoError(t, f.Close())
		assert.ErrorIs(t, errorOf(f.Submit(nop)), ErrShutdown)
		assert.Equal(t, Stats{Workers: 2, Accepted: 6, Rejected: 1, Canceled: 3, Runs: 7, Failures: 3}, f.Stats())
	})
}

func TestStatsHaveCountedATaskByTheTimeItIsDone(t *testing.T) {
	f := newFixture(t, 2)
	for n := uint64(1); n <= 100; n++ {
		<-must(f.Submit(fail)).Done()
		require.Equal(t, Stats{Workers: 2, Accepted: n, Runs: n, Failures: n}, f.Stats())
	}
}

func TestLagIsHowLongTheOldestDueTaskHasWaited(t *testing.T) {
	fewAndThrong(t, 1, func(t *testing.T, f *fixture, n int) {
		occupyWorker(f, time.Minute)
		second := scheduleMany(f, n, 20*time.Second, nop)
		first := must(f.Schedule(10*time.Second, nop))
		advance(9 * time.Second)
		assert.Zero(t, f.Stats().Lag, "nothing is due")
		advance(16 * time.Second)
		assert.Equal(t, 15*time.Second, f.Stats().Lag)
		first.Stop()
		assert.Equal(t, 5*time.Second, f.Stats().Lag)
		advance(35 * time.Second)
		assert.Zero(t, f.Stats().Lag, "the backlog is gone")
		assertOutcome(t, second[n-1], Succeeded)
	})
}

func TestLagOfAMakeUpRunCountsFromItsPredecessorsReturn(t *testing.T) {
	aloneAndCrowded(t, 1, func(t *testing.T, f *fixture) {
		must(f.ScheduleAtFixedRate(0, time.Second, sleeps(10*time.Second)))
		advance(9 * time.Second)
		assert.Zero(t, f.Stats().Lag)
		must(f.Submit(sleeps(time.Minute)))
		advance(4 * time.Second)
		assert.Equal(t, 3*time.Second, f.Stats().Lag)
	})
}

func TestReadingStatsChangesNoStartTime(t *testing.T) {
	fewAndThrong(t, 2, func(t *testing.T, f *fixture, n int) {
		fn, starts := f.timed(nop)
		scheduleShuffled(f, n, func(int) Func { return fn })
		var want []time.Duration
		for second := 1; second <= n/2; second++ {
			want = append(want, atSeconds(second, second)...)
			time.Sleep(time.Second)
			assert.Zero(t, f.Stats().Lag)
		}
		advance(0)
		assert.Equal(t, want, starts.all())
	})
}
