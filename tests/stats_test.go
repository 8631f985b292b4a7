package tests

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

func TestStatsCountTasksAndAttempts(t *testing.T) {
	Bubble(t, 2, func(t *testing.T, f *Fixture) {
		assert.Equal(t, scheduler.Stats{Workers: 2}, f.Stats())
		Must(f.Submit(Nop))
		Must(f.Submit(Fail))
		Must(f.Submit(panicsWith("ouch")))
		Must(f.ScheduleAtFixedRate(0, time.Second, InTurn(Fail, Nop)))
		running, waiting := Must(f.Submit(UntilCanceled)), Must(f.Schedule(time.Hour, Nop))
		Advance(2 * time.Second)
		assert.Equal(t, scheduler.Stats{Workers: 2, Running: 1, Pending: 2, Accepted: 6, Runs: 6, Failures: 3}, f.Stats())

		for range 2 {
			running.Cancel()
			waiting.Stop()
		}
		<-running.Done()
		assert.Equal(t, scheduler.Stats{Workers: 2, Pending: 1, Accepted: 6, Canceled: 2, Runs: 7, Failures: 3}, f.Stats())

		require.NoError(t, f.Close())
		assert.ErrorIs(t, errorOf(f.Submit(Nop)), scheduler.ErrShutdown)
		assert.Equal(t, scheduler.Stats{Workers: 2, Accepted: 6, Rejected: 1, Canceled: 3, Runs: 7, Failures: 3}, f.Stats())
	})
}

func TestStatsHaveCountedATaskByTheTimeItIsDone(t *testing.T) {
	f := NewFixture(t, 2)
	for n := uint64(1); n <= 100; n++ {
		<-Must(f.Submit(Fail)).Done()
		require.Equal(t, scheduler.Stats{Workers: 2, Accepted: n, Runs: n, Failures: n}, f.Stats())
	}
}

func TestLagIsHowLongTheOldestDueTaskHasWaited(t *testing.T) {
	FewAndThrong(t, 1, func(t *testing.T, f *Fixture, n int) {
		OccupyWorker(f, time.Minute)
		second := ScheduleMany(f, n, 20*time.Second, Nop)
		first := Must(f.Schedule(10*time.Second, Nop))
		Advance(9 * time.Second)
		assert.Zero(t, f.Stats().Lag, "nothing is due")
		Advance(16 * time.Second)
		assert.Equal(t, 15*time.Second, f.Stats().Lag)
		first.Stop()
		assert.Equal(t, 5*time.Second, f.Stats().Lag)
		Advance(35 * time.Second)
		assert.Zero(t, f.Stats().Lag, "the backlog is gone")
		AssertOutcome(t, second[n-1], scheduler.Succeeded)
	})
}

func TestLagOfAMakeUpRunCountsFromItsPredecessorsReturn(t *testing.T) {
	AloneAndCrowded(t, 1, func(t *testing.T, f *Fixture) {
		Must(f.ScheduleAtFixedRate(0, time.Second, Sleeps(10*time.Second)))
		Advance(9 * time.Second)
		assert.Zero(t, f.Stats().Lag)
		Must(f.Submit(Sleeps(time.Minute)))
		Advance(4 * time.Second)
		assert.Equal(t, 3*time.Second, f.Stats().Lag)
	})
}

func TestReadingStatsChangesNoStartTime(t *testing.T) {
	FewAndThrong(t, 2, func(t *testing.T, f *Fixture, n int) {
		fn, starts := f.Timed(Nop)
		ScheduleShuffled(f, n, func(int) scheduler.Func { return fn })
		var want []time.Duration
		for second := 1; second <= n/2; second++ {
			want = append(want, AtSeconds(second, second)...)
			time.Sleep(time.Second)
			assert.Zero(t, f.Stats().Lag)
		}
		Advance(0)
		assert.Equal(t, want, starts.All())
	})
}
