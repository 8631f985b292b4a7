package race

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/internal/probe"
	"github.com/scheduler/scheduler/tests/testkit"
)

// In a busy process a goroutine that yields waits out the others' time slices.
func TestCloseDoesNotQueueBehindBusyGoroutinesForEveryFewTasks(t *testing.T) {
	const tasks, tooMany = 50_000, 200
	setProcs(t, 1)
	f := testkit.NewFixture(t, 1)
	for range tasks {
		testkit.Must(f.Schedule(time.Hour, testkit.Nop))
	}
	var closed atomic.Bool
	turns := make(chan int)
	go func() {
		n := 0
		for ; n < tooMany && !closed.Load(); n++ {
			for start := time.Now(); time.Since(start) < 10*time.Millisecond && !closed.Load(); {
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

func TestLongLivedTasksDoNotEachPinASetOfShards(t *testing.T) {
	const tasks = 1000
	liveBytes := func() int64 {
		synctest.Wait()
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	setProcs(t, 16)
	testkit.Bubble(t, 1, func(t *testing.T, f *testkit.Fixture) {
		before := liveBytes()
		for range tasks {
			probe.OpenShards(f.Scheduler)
			testkit.Must(f.Schedule(24*time.Hour, testkit.Nop))
			testkit.Advance(100 * time.Millisecond)
		}
		assert.Less(t, (liveBytes()-before)/tasks, int64(1000), "bytes a task")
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

// Under a lock, the spy's calls would wait for themselves.
func TestUsersContextIsCalledUnderNoLock(t *testing.T) {
	for name, end := range map[string]func(*testkit.Fixture, *scheduler.Task){
		"Stop":        func(_ *testkit.Fixture, task *scheduler.Task) { task.Stop() },
		"Shutdown":    func(f *testkit.Fixture, _ *scheduler.Task) { assert.NoError(t, f.Shutdown(t.Context())) },
		"ShutdownNow": func(f *testkit.Fixture, _ *scheduler.Task) { f.ShutdownNow() },
	} {
		t.Run(name, func(t *testing.T) {
			defer watchdog(t.Name()).Stop()
			f := newSharded(t, 1)
			var calls atomic.Int64
			ctx := spyContext{t.Context(), func() {
				calls.Add(1)
				f.Tasks()
				f.Stats()
			}}
			task := testkit.Must(f.Schedule(testkit.Forever, testkit.Nop, scheduler.CancelWith(ctx)))
			calls.Store(0)
			end(f, task)
			require.NoError(t, f.Close())
			assert.Positive(t, calls.Load())
		})
	}
}

func TestNestedInvocationsFinishAndStayWithinThePool(t *testing.T) {
	const workers, depth = 3, 3
	atEachProcs(t, func(t *testing.T) {
		defer watchdog(t.Name()).Stop()
		f := testkit.NewFixture(t, workers)
		var active atomic.Int64
		// leaves counts the leaves of a binary tree of invocations.
		var leaves func(level int) func(context.Context) (int, error)
		leaves = func(level int) func(context.Context) (int, error) {
			return func(ctx context.Context) (int, error) {
				if level == 0 {
					assert.LessOrEqual(t, active.Add(1), int64(workers))
					dawdle(step)
					active.Add(-1)
					return 1, nil
				}
				below := leaves(level - 1)
				if level == 1 && coinFlip() {
					n, err := scheduler.InvokeAny(ctx, f.Scheduler, below, below)
					return 2 * n, err
				}
				futures, err := scheduler.InvokeAll(ctx, f.Scheduler, below, below)
				sum := 0
				for _, future := range futures {
					sum += testkit.Must(future.Get(ctx))
				}
				return sum, err
			}
		}
		together(2*workers, func(int) {
			for range 5 {
				n, err := testkit.Must(scheduler.Call(f.Scheduler, 0, leaves(depth))).Get(t.Context())
				assert.NoError(t, err)
				assert.Equal(t, 1<<depth, n)
			}
		})
		require.NoError(t, f.Close())
	})
}
