package scheduler

import (
	"context"
	"math"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// holdsPayload returns fn as a closure over an object, and a weak pointer to that.
func holdsPayload(fn Func) (Func, weak.Pointer[[64]byte]) {
	payload := new([64]byte)
	return func(ctx context.Context) error {
		payload[0]++
		return fn(ctx)
	}, weak.Make(payload)
}

// countAlive collects garbage, and returns how many of pointers still lead somewhere.
func countAlive[T any](pointers ...weak.Pointer[T]) (n int) {
	synctest.Wait()
	runtime.GC()
	for _, p := range pointers {
		if p.Value() != nil {
			n++
		}
	}
	return n
}

func TestFinishedTaskLetsGoOfItsFunctionAndTheSchedulerOfTheTask(t *testing.T) {
	stopAll := func(_ *fixture, tasks []*Task) {
		for _, task := range tasks {
			task.Stop()
		}
	}
	for name, end := range map[string]func(*fixture, []*Task){
		"stopped":  stopAll,
		"canceled": func(f *fixture, _ []*Task) { f.ShutdownNow() },
		"ran":      func(*fixture, []*Task) { advance(time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			fewAndThrong(t, 2, func(t *testing.T, f *fixture, n int) {
				must(f.Schedule(aYear, nop)) // a worker sleeps until this
				kinds := []func(Func) *Task{
					func(fn Func) *Task { return must(f.Schedule(time.Minute, fn)) },
					func(fn Func) *Task { return must(f.ScheduleAtFixedRate(time.Minute, time.Minute, fn, MaxRuns(2))) },
					func(fn Func) *Task { return must(Call(f.Scheduler, time.Minute, yields(1, fn))).Task },
					func(fn Func) *Task { return must(f.Schedule(time.Minute, fn, CancelWith(t.Context()))) },
					func(fn Func) *Task { return must(f.Schedule(time.Minute, fn, Values(t.Context()), Timeout(aYear))) },
				}
				var tasks []*Task
				var handles []weak.Pointer[Task]
				var payloads []weak.Pointer[[64]byte]
				for i := range n {
					fn, payload := holdsPayload([]Func{nop, fail, panicsWith("ouch")}[i%3])
					task := kinds[i%len(kinds)](fn)
					tasks, handles, payloads = append(tasks, task), append(handles, weak.Make(task)), append(payloads, payload)
				}
				require.Equal(t, n, countAlive(payloads...))

				end(f, tasks)
				assert.Zero(t, countAlive(payloads...), "functions, with their handles held")
				clear(tasks)
				assert.Zero(t, countAlive(handles...), "tasks")
			}, WithErrorHandler(func(context.Context, Failure) {}))
		})
	}
}

func TestTasksStoppedAmongVeryManyAreGoneAtOnceWithTheirFunctions(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		occupyWorker(f, time.Second)
		live := f.Tasks()
		var payloads []weak.Pointer[[64]byte]
		var stopped []*Task
		for range 10 {
			fn, payload := holdsPayload(fail)
			payloads, stopped = append(payloads, payload), append(stopped, must(f.Schedule(time.Hour, fn)))
			live = append(live, scheduleMany(f, smallWheel/8, time.Hour, nop)...)
		}
		for _, task := range stopped {
			require.True(t, task.Stop())
		}
		assert.Zero(t, countAlive(payloads...))
		assert.Equal(t, len(live)-1, f.Stats().Pending)
		assertSameTasks(t, live, f.Tasks())
		advance(time.Hour)
		assert.EqualValues(t, len(live), f.Stats().Runs)
		assert.Empty(t, f.failures.all())
	})
}

func TestKeptEntryHoldsNoFunctionDecoratedOrNot(t *testing.T) {
	var events record[string]
	for _, hooks := range [][]DecorateTask{nil, {traces(&events, "hook")}} {
		bubble(t, 1, func(t *testing.T, f *fixture) {
			fn, payload := holdsPayload(nop)
			must(f.Schedule(time.Hour, fn)).Stop()
			assert.Zero(t, countAlive(payload))
			assert.Equal(t, 1, f.Stats().Pending)
		}, WithPolicy(Policy{KeepCanceled: true}), WithDecorateTask(hooks...))
	}
}

func TestContextKeptFromARunHoldsNoFunction(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		var kept context.Context
		fn, payload := holdsPayload(func(ctx context.Context) error {
			kept = ctx
			return nil
		})
		<-must(f.Submit(fn)).Done()
		assert.Zero(t, countAlive(payload))
		assert.Error(t, kept.Err())
	})
}

func TestTerminatedSchedulerIsCollected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := must(New(2))
		must(s.ScheduleAtFixedRate(0, time.Second, nop, CancelWith(t.Context())))
		advance(time.Minute)
		require.NoError(t, s.Close())
		assert.Zero(t, countAlive(weak.Make(s)))
	})
}

// costPerCall returns the allocations and bytes of fn, rounded down so that the
// rare growth of a container does not count. It takes the cheapest of several
// rounds, since the runtime's own allocations are in the figures too.
func costPerCall(calls int, fn func(i int)) (allocs, bytes uint64) {
	const rounds = 4
	allocs, bytes = math.MaxUint64, math.MaxUint64
	n := calls / rounds
	for round := range rounds {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for i := range n {
			fn(round*n + i)
		}
		runtime.ReadMemStats(&after)
		allocs = min(allocs, (after.Mallocs-before.Mallocs)/uint64(n))
		bytes = min(bytes, (after.TotalAlloc-before.TotalAlloc)/uint64(n))
	}
	return allocs, bytes
}

func TestPlainTaskIsOneAllocationOfAtMost48Bytes(t *testing.T) {
	aloneAndCrowded(t, 1, func(t *testing.T, f *fixture) {
		// With the lanes closed and the worker busy, nothing else allocates or takes
		// the lock. The lanes use a sync.Pool, which the race detector makes leak.
		advance(time.Minute)
		occupyWorker(f, time.Second)
		allocs, bytes := costPerCall(4000, func(int) { must(f.Schedule(time.Hour, nop)).Stop() })
		assert.EqualValues(t, 1, allocs)
		assert.LessOrEqual(t, bytes, uint64(48))
	})
}

func TestResetStopAndStatsAllocateNothing(t *testing.T) {
	for _, n := range []int{smallHeap / 2, 10_000} {
		bubble(t, 1, func(t *testing.T, f *fixture) {
			occupyWorker(f, time.Second)
			tasks := scheduleMany(f, n, time.Hour, nop)
			periodic := must(f.ScheduleAtFixedRate(time.Hour, time.Hour, nop))
			delay := func(i int) time.Duration { return time.Duration(i*7919%5000) * time.Second }
			for name, call := range map[string]func(int){
				"Reset":          func(i int) { tasks[i%n].Reset(delay(i)) },
				"periodic Reset": func(i int) { periodic.Reset(delay(i)) },
				"Stats":          func(int) { f.Stats() },
			} {
				allocs, _ := costPerCall(2000, call)
				assert.Zero(t, allocs, "%s among %d", name, n)
			}
			allocs, _ := costPerCall(n, func(i int) { tasks[i].Stop() })
			assert.Zero(t, allocs, "Stop among %d", n)
		})
	}
}

func liveHeapBytes() int64 {
	synctest.Wait()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryReturnsAfterAPeak(t *testing.T) {
	const peak = 30_000
	stopAll := func(f *fixture, tasks []*Task) {
		for _, task := range tasks {
			task.Stop()
		}
		f.Purge()
	}
	for name, c := range map[string]struct {
		delay  time.Duration
		policy Policy
		end    func(*fixture, []*Task)
	}{
		"stopped when far off": {delay: time.Hour, end: stopAll},
		"stopped when due":     {end: stopAll},
		"purged":               {time.Hour, Policy{KeepCanceled: true}, stopAll},
		"run":                  {delay: time.Minute, end: func(*fixture, []*Task) { advance(time.Minute) }},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, 1, func(t *testing.T, f *fixture) {
				occupyWorker(f, time.Second)
				must(f.Schedule(aYear, nop))
				runtime.GC() // a sync.Pool takes two collections to empty
				base := liveHeapBytes()
				c.end(f, scheduleMany(f, peak, c.delay, nop))
				// A queue that kept even one pointer's room for each task would have 8 bytes.
				assert.Less(t, liveHeapBytes()-base, int64(4*peak))
				assert.Equal(t, 1, f.Stats().Pending)
			}, WithPolicy(c.policy))
		})
	}
}

func TestFinishedTaskLetsGoOfItsTrigger(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		trigger := new(nextFunc(Every(time.Hour).Next))
		task, pointer := must(f.ScheduleOn(trigger, nop)), weak.Make(trigger)
		task.Stop()
		assert.Zero(t, countAlive(pointer))
		runtime.KeepAlive(task)
	})
}
