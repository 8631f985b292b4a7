package main

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/tests/testkit"
)

// start needs a synctest bubble.
func start(t *testing.T, scale scaleFunc) (*scheduler.Scheduler, *controller) {
	s := testkit.Must(scheduler.New(4, scheduler.WithLogger(slog.New(slog.DiscardHandler))))
	t.Cleanup(func() { s.Close() })
	return s, testkit.Must(newController(s, scale))
}

func TestDemoRetriesUntilThereIsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, run(&out))
		assert.Equal(t, `web: 3 replicas
db: attempt 1: no node has room
db: attempt 2: no node has room
db: attempt 3: no node has room
db: 3 replicas
`, out.String())
	})
}

func TestChangesDuringARunGiveOneMoreRunAndThenAResync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen []int
		s, c := start(t, func(_ context.Context, _ string, replicas int) error {
			seen = append(seen, replicas)
			time.Sleep(time.Second)
			return nil
		})
		for replicas := range 5 {
			require.NoError(t, c.want("web", replicas))
			synctest.Wait()
		}
		time.Sleep(resync + time.Minute)
		require.NoError(t, s.ShutdownWithin(time.Second))
		assert.Equal(t, []int{0, 4, 4}, seen)
	})
}

func TestChangesToABrokenAppDoNotRestartItsBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := start(t, func(context.Context, string, int) error { return errors.New("broken") })
		const changes = 120
		for range changes {
			require.NoError(t, c.want("db", 3))
			time.Sleep(30 * time.Second)
		}
		// Each change gives one attempt. A dozen more come before the waits outgrow 30 s.
		assert.InDelta(t, changes+12, s.Stats().Runs, 6)
	})
}

func TestForgottenAppIsInterruptedAndLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := start(t, func(ctx context.Context, _ string, _ int) error { return testkit.UntilCanceled(ctx) })
		require.NoError(t, c.want("web", 3))
		synctest.Wait()
		c.forget("web")
		time.Sleep(2 * resync)
		assert.EqualValues(t, 1, s.Stats().Runs)
		assert.Zero(t, s.Stats().Failures)
		assert.Zero(t, c.queue.Len())
	})
}
