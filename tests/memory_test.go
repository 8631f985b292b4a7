package tests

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

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

// holdsPayload returns fn as a closure over an object, and a weak pointer to that.
func holdsPayload(fn scheduler.Func) (scheduler.Func, weak.Pointer[[64]byte]) {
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
	stopAll := func(_ *Fixture, tasks []*scheduler.Task) {
		for _, task := range tasks {
			task.Stop()
		}
	}
	for name, end := range map[string]func(*Fixture, []*scheduler.Task){
		"stopped":  stopAll,
		"canceled": func(f *Fixture, _ []*scheduler.Task) { f.ShutdownNow() },
		"ran":      func(*Fixture, []*scheduler.Task) { Advance(time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			FewAndThrong(t, 2, func(t *testing.T, f *Fixture, n int) {
				Must(f.Schedule(Year, Nop)) // a worker sleeps until this
				kinds := []func(scheduler.Func) *scheduler.Task{
					func(fn scheduler.Func) *scheduler.Task { return Must(f.Schedule(time.Minute, fn)) },
					func(fn scheduler.Func) *scheduler.Task {
						return Must(f.ScheduleAtFixedRate(time.Minute, time.Minute, fn, scheduler.MaxRuns(2)))
					},
					func(fn scheduler.Func) *scheduler.Task {
						return Must(scheduler.Call(f.Scheduler, time.Minute, yields(1, fn))).Task
					},
					func(fn scheduler.Func) *scheduler.Task {
						return Must(f.Schedule(time.Minute, fn, scheduler.CancelWith(t.Context())))
					},
					func(fn scheduler.Func) *scheduler.Task {
						return Must(f.Schedule(time.Minute, fn, scheduler.Values(t.Context()), scheduler.Timeout(Year)))
					},
				}
				var tasks []*scheduler.Task
				var handles []weak.Pointer[scheduler.Task]
				var payloads []weak.Pointer[[64]byte]
				for i := range n {
					fn, payload := holdsPayload([]scheduler.Func{Nop, Fail, panicsWith("ouch")}[i%3])
					task := kinds[i%len(kinds)](fn)
					tasks, handles, payloads = append(tasks, task), append(handles, weak.Make(task)), append(payloads, payload)
				}
				require.Equal(t, n, countAlive(payloads...))

				end(f, tasks)
				assert.Zero(t, countAlive(payloads...), "functions, with their handles held")
				clear(tasks)
				assert.Zero(t, countAlive(handles...), "tasks")
			}, scheduler.WithErrorHandler(func(context.Context, scheduler.Failure) {}))
		})
	}
}

func TestTasksStoppedAmongVeryManyAreGoneAtOnceWithTheirFunctions(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		OccupyWorker(f, time.Second)
		live := f.Tasks()
		var payloads []weak.Pointer[[64]byte]
		var stopped []*scheduler.Task
		for range 10 {
			fn, payload := holdsPayload(Fail)
			payloads, stopped = append(payloads, payload), append(stopped, Must(f.Schedule(time.Hour, fn)))
			live = append(live, ScheduleMany(f, thousands/8, time.Hour, Nop)...)
		}
		for _, task := range stopped {
			require.True(t, task.Stop())
		}
		assert.Zero(t, countAlive(payloads...))
		assert.Equal(t, len(live)-1, f.Stats().Pending)
		AssertSameTasks(t, live, f.Tasks())
		Advance(time.Hour)
		assert.EqualValues(t, len(live), f.Stats().Runs)
		assert.Empty(t, f.Failures.All())
	})
}

func TestKeptEntryHoldsNoFunctionDecoratedOrNot(t *testing.T) {
	var events Record[string]
	for _, hooks := range [][]scheduler.DecorateTask{nil, {traces(&events, "hook")}} {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			fn, payload := holdsPayload(Nop)
			Must(f.Schedule(time.Hour, fn)).Stop()
			assert.Zero(t, countAlive(payload))
			assert.Equal(t, 1, f.Stats().Pending)
		}, scheduler.WithPolicy(scheduler.Policy{KeepCanceled: true}), scheduler.WithDecorateTask(hooks...))
	}
}

func TestContextKeptFromARunHoldsNoFunction(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		var kept context.Context
		fn, payload := holdsPayload(func(ctx context.Context) error {
			kept = ctx
			return nil
		})
		<-Must(f.Submit(fn)).Done()
		assert.Zero(t, countAlive(payload))
		assert.Error(t, kept.Err())
	})
}

func TestTerminatedSchedulerIsCollected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := Must(scheduler.New(2))
		Must(s.ScheduleAtFixedRate(0, time.Second, Nop, scheduler.CancelWith(t.Context())))
		Advance(time.Minute)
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
	AloneAndCrowded(t, 1, func(t *testing.T, f *Fixture) {
		// With the worker busy, nothing else allocates.
		Advance(time.Minute)
		OccupyWorker(f, time.Second)
		allocs, bytes := costPerCall(4000, func(int) { Must(f.Schedule(time.Hour, Nop)).Stop() })
		assert.EqualValues(t, 1, allocs)
		if !underRaceDetector() { // which makes a sync.Pool drop some of its items
			assert.LessOrEqual(t, bytes, uint64(48))
		}
	})
}

func TestResetStopAndStatsAllocateNothing(t *testing.T) {
	for _, n := range []int{16, 10_000} {
		Bubble(t, 1, func(t *testing.T, f *Fixture) {
			OccupyWorker(f, time.Second)
			tasks := ScheduleMany(f, n, time.Hour, Nop)
			periodic := Must(f.ScheduleAtFixedRate(time.Hour, time.Hour, Nop))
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
	stopAll := func(f *Fixture, tasks []*scheduler.Task) {
		for _, task := range tasks {
			task.Stop()
		}
		f.Purge()
	}
	for name, c := range map[string]struct {
		delay  time.Duration
		policy scheduler.Policy
		end    func(*Fixture, []*scheduler.Task)
	}{
		"stopped when far off": {delay: time.Hour, end: stopAll},
		"stopped when due":     {end: stopAll},
		"purged":               {time.Hour, scheduler.Policy{KeepCanceled: true}, stopAll},
		"run":                  {delay: time.Minute, end: func(*Fixture, []*scheduler.Task) { Advance(time.Minute) }},
	} {
		t.Run(name, func(t *testing.T) {
			Bubble(t, 1, func(t *testing.T, f *Fixture) {
				OccupyWorker(f, time.Second)
				Must(f.Schedule(Year, Nop))
				runtime.GC() // a sync.Pool takes two collections to empty
				base := liveHeapBytes()
				c.end(f, ScheduleMany(f, peak, c.delay, Nop))
				// A queue that kept even one pointer's room for each task would have 8 bytes.
				assert.Less(t, liveHeapBytes()-base, int64(4*peak))
				assert.Equal(t, 1, f.Stats().Pending)
			}, scheduler.WithPolicy(c.policy))
		})
	}
}

func TestFinishedTaskLetsGoOfItsTrigger(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		trigger := new(nextFunc(scheduler.Every(time.Hour).Next))
		task, pointer := Must(f.ScheduleOn(trigger, Nop)), weak.Make(trigger)
		task.Stop()
		assert.Zero(t, countAlive(pointer))
		runtime.KeepAlive(task)
	})
}

func TestAllButAFewHandlesStoppedAmongThousandsAreCollected(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		var handles []weak.Pointer[scheduler.Task]
		for i, task := range ScheduleMany(f, 4*thousands, time.Hour, Nop) {
			if i%10 == 0 {
				require.True(t, task.Stop())
				handles = append(handles, weak.Make(task))
			}
		}
		assert.Less(t, countAlive(handles...), len(handles)/10)
	})
}
