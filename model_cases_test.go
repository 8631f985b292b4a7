package scheduler

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These are the shortest forms of programs that are rare among the random ones.

func TestKeysNextRunIsDueWhenTheLastReturnsAfterShutdownToo(t *testing.T) {
	for _, policy := range []Policy{{}, {CancelDelayedOnShutdown: true}} {
		bubble(t, 2, func(t *testing.T, f *fixture) {
			var dues record[time.Duration]
			k := must(NewKeyed(f.Scheduler, func(ctx context.Context, _ int) error {
				run, _ := RunInfo(ctx)
				dues.add(run.Due.Sub(f.start))
				time.Sleep(100 * ms)
				return nil
			}))
			require.NoError(t, k.Set(1, 0))
			advance(10 * ms)
			require.NoError(t, k.Set(1, 0))
			require.NoError(t, f.Shutdown(t.Context()))
			assert.Equal(t, millis(0, 100), dues.all(), "%+v", policy)
		}, WithPolicy(policy))
	}
}

func TestKeptEntryThatFellDueGoesOnlyWhenAResizedPoolHasRoom(t *testing.T) {
	bubble(t, 2, func(t *testing.T, f *fixture) {
		must(f.Submit(untilCanceled))
		must(f.Submit(sleeps(time.Second)))
		must(f.Schedule(ms, nop)).Stop()
		advance(2 * ms)
		assert.Equal(t, 1, f.Stats().Pending)

		require.NoError(t, f.SetWorkers(1))
		advance(time.Second)
		assert.Equal(t, 1, f.Stats().Pending, "after a worker has left")

		require.NoError(t, f.SetWorkers(2))
		advance(0)
		assert.Zero(t, f.Stats().Pending, "with room for another")
	}, WithPolicy(Policy{KeepCanceled: true}))
}
