package scheduler

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func setProcs(t *testing.T, n int) {
	t.Helper()
	old := runtime.GOMAXPROCS(n)
	t.Cleanup(func() { runtime.GOMAXPROCS(old) })
}

// In a busy process a goroutine that yields waits out the others' time slices.
func TestSweepDoesNotQueueBehindBusyGoroutinesForEverySlice(t *testing.T) {
	const slices, tooMany = 400, 200
	setProcs(t, 1)
	f := newFixture(t, 1)
	for range slices * sliceLen {
		must(f.Schedule(time.Hour, nop))
	}
	var closed atomic.Bool
	turns := make(chan int)
	go func() {
		n := 0
		for ; n < tooMany && !closed.Load(); n++ {
			for start := time.Now(); time.Since(start) < 10*ms && !closed.Load(); {
				continue
			}
			runtime.Gosched()
		}
		turns <- n
	}()
	require.NoError(t, f.Close())
	closed.Store(true)
	assert.Less(t, <-turns, tooMany)
}

func TestLongLivedTaskDoesNotPinASetOfLanes(t *testing.T) {
	const tasks = 1000
	setProcs(t, 16)
	bubble(t, 1, func(t *testing.T, f *fixture) {
		before := liveHeapBytes()
		for range tasks {
			f.forceLanes()
			must(f.Schedule(24*time.Hour, nop))
			advance(laneLife)
		}
		assert.Less(t, (liveHeapBytes()-before)/tasks, int64(1000), "bytes a task")
	})
}

// A spyContext is a user's own context, which runs spy when asked for a value.
type spyContext struct {
	context.Context
	spy func()
}

func (c spyContext) Value(key any) any {
	c.spy()
	return c.Context.Value(key)
}

func TestShutdownCallsAUsersContextUnderNoLock(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		var calls, locked int
		ctx := spyContext{t.Context(), func() {
			calls++
			if f.sweepMu.TryLock() {
				f.sweepMu.Unlock()
			} else {
				locked++ // Tasks, say, would wait for itself
			}
		}}
		must(f.Schedule(forever, nop, CancelWith(ctx)))
		calls = 0
		f.ShutdownNow()
		assert.Positive(t, calls)
		assert.Zero(t, locked)
	})
}
