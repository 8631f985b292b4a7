package race

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/tests/testkit"
)

// On the real clock, shards number their tasks without a shared counter, which virtual time never shows.
func TestTiesKeepTheirOrderAcrossShardsAndGoroutines(t *testing.T) {
	const goroutines, each = 8, 100
	atEachProcs(t, func(t *testing.T) {
		defer watchdog(t.Name()).Stop()
		f := newSharded(t, 1)
		scheduled := make(chan struct{})
		testkit.Must(f.Submit(func(context.Context) error {
			<-scheduled
			return nil
		}))
		at := time.Now().Add(shardDelay)
		var mu sync.Mutex // puts the calls in one order
		var next int
		var runs []scheduler.Run
		var order []int
		together(goroutines, func(int) {
			for range each {
				mu.Lock()
				n := next
				next++
				testkit.Must(f.ScheduleAt(at, func(ctx context.Context) error {
					run, _ := scheduler.RunInfo(ctx)
					runs, order = append(runs, run), append(order, n)
					return nil
				}))
				mu.Unlock()
				runtime.Gosched()
			}
		})
		close(scheduled)
		require.NoError(t, f.Shutdown(t.Context()))
		require.Len(t, order, goroutines*each)
		for i := 1; i < len(order); i++ {
			// A wall clock that drifts can give one time two due times.
			if runs[i].Due.Equal(runs[i-1].Due) {
				require.Less(t, order[i-1], order[i])
			}
		}
	})
}
