package model

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/tests/testkit"
)

// These are the shortest forms of programs that are rare among the random ones.

func TestKeysNextRunIsDueWhenTheLastReturnsAfterShutdownToo(t *testing.T) {
	for _, policy := range []scheduler.Policy{{}, {CancelDelayedOnShutdown: true}} {
		testkit.Bubble(t, 2, func(t *testing.T, f *testkit.Fixture) {
			var dues testkit.Record[time.Duration]
			k := testkit.Must(scheduler.NewKeyed(f.Scheduler, func(ctx context.Context, _ int) error {
				run, _ := scheduler.RunInfo(ctx)
				dues.Add(run.Due.Sub(f.Start))
				time.Sleep(100 * time.Millisecond)
				return nil
			}))
			require.NoError(t, k.Set(1, 0))
			testkit.Advance(10 * time.Millisecond)
			require.NoError(t, k.Set(1, 0))
			require.NoError(t, f.Shutdown(t.Context()))
			assert.Equal(t, testkit.Millis(0, 100), dues.All(), "%+v", policy)
		}, scheduler.WithPolicy(policy))
	}
}

func TestKeptEntryThatFellDueGoesOnlyWhenAResizedPoolHasRoom(t *testing.T) {
	testkit.Bubble(t, 2, func(t *testing.T, f *testkit.Fixture) {
		testkit.Must(f.Submit(testkit.UntilCanceled))
		testkit.Must(f.Submit(testkit.Sleeps(time.Second)))
		testkit.Must(f.Schedule(time.Millisecond, testkit.Nop)).Stop()
		testkit.Advance(2 * time.Millisecond)
		assert.Equal(t, 1, f.Stats().Pending)

		require.NoError(t, f.SetWorkers(1))
		testkit.Advance(time.Second)
		assert.Equal(t, 1, f.Stats().Pending, "after a worker has left")

		require.NoError(t, f.SetWorkers(2))
		testkit.Advance(0)
		assert.Zero(t, f.Stats().Pending, "with room for another")
	}, scheduler.WithPolicy(scheduler.Policy{KeepCanceled: true}))
}

// Two tasks take turns at one worker, so each turn comes after more than a period.
func TestTaskThatDropsLateSlotsRunsForOneThatIsStillInTime(t *testing.T) {
	testkit.Bubble(t, 1, func(t *testing.T, f *testkit.Fixture) {
		testkit.Must(f.ScheduleAtFixedRate(0, time.Second, testkit.Sleeps(3*time.Second)))
		fn, starts := f.Timed(testkit.Nop)
		testkit.Must(f.ScheduleAtFixedRate(0, time.Second, fn, scheduler.StartWithin(4*time.Second)))
		testkit.Advance(15 * time.Second)
		assert.Equal(t, testkit.Millis(3000, 6000, 9000, 12000, 15000), starts.All())
	})
}
