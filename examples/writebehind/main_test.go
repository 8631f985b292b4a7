package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/tests/testkit"
)

var errDown = errors.New("the store is down")

// start needs a synctest bubble.
func start(t *testing.T, save saveFunc) (*scheduler.Scheduler, *batcher) {
	s := testkit.Must(scheduler.New(2, scheduler.WithLogger(slog.New(slog.DiscardHandler))))
	t.Cleanup(func() { s.Close() })
	return s, testkit.Must(newBatcher(s, save))
}

func TestDemoSavesDuringTheShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, run(&out))
		assert.Equal(t, `shutting down
visits: attempt 1: the store is busy
visits: attempt 2: the store is busy
visits: saved ["/" "/prices" "/signup"]
tables with unsaved rows: 0
`, out.String())
	})
}

func TestBatchIsSavedWhenItIsFullOrHasWaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, saves := time.Now(), make(chan string, 2)
		_, b := start(t, func(_ context.Context, _ string, rows []string) error {
			saves <- fmt.Sprint(len(rows), " after ", time.Since(began))
			return nil
		})
		for range fullBatch + 1 {
			require.NoError(t, b.add("visits", "/"))
			synctest.Wait()
		}
		assert.Equal(t, "100 after 0s", <-saves)
		assert.Equal(t, "1 after 1s", <-saves)
	})
}

// Saves are slow, half of them fail, and rows go on coming during the shutdown.
func TestEveryAcceptedRowIsSavedOnceAndInOrder(t *testing.T) {
	for seed := range uint64(50) {
		synctest.Test(t, func(t *testing.T) {
			var mu sync.Mutex
			luck, input := rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2))
			accepted, saved := map[string][]string{}, map[string][]string{}
			s, b := start(t, func(_ context.Context, table string, rows []string) error {
				time.Sleep(300 * time.Millisecond)
				mu.Lock()
				defer mu.Unlock()
				if luck.IntN(2) == 0 {
					return errDown
				}
				saved[table] = append(saved[table], rows...)
				return nil
			})

			shutdown := make(chan error)
			time.AfterFunc(10*time.Second, func() { shutdown <- s.ShutdownWithin(time.Hour) })
			for i := range 300 {
				table, row := fmt.Sprint("table ", input.IntN(3)), fmt.Sprint(i)
				if err := b.add(table, row); err == nil {
					accepted[table] = append(accepted[table], row)
				} else {
					require.ErrorIs(t, err, scheduler.ErrShutdown)
				}
				time.Sleep(time.Duration(input.IntN(100)) * time.Millisecond)
			}
			require.NoError(t, <-shutdown, "seed %d", seed)
			assert.Len(t, accepted, 3)
			assert.Equal(t, accepted, saved, "seed %d", seed)
		})
	}
}

func TestStoreThatStaysDownBoundsTheBufferAndFailsTheShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, b := start(t, func(context.Context, string, []string) error { return errDown })
		for range mostRows {
			require.NoError(t, b.add("visits", "/"))
		}
		assert.ErrorIs(t, b.add("visits", "/"), errBacklog)
		assert.ErrorIs(t, s.ShutdownWithin(20*time.Second), context.DeadlineExceeded)
		assert.Len(t, b.unsaved()["visits"], mostRows)
	})
}
