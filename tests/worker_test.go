package tests

import (
	"context"
	"regexp"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/scheduler/scheduler"
	. "github.com/scheduler/scheduler/tests/testkit" //nolint:revive // the tests' shared vocabulary
)

var bubbleTag = regexp.MustCompile(`synctest bubble \d+\b`)

// goroutinesInBubble lets the caller's bubble settle, and counts its goroutines
// other than those of package testing.
func goroutinesInBubble() (n int) {
	synctest.Wait()
	buf := make([]byte, 1<<17)
	stacks := strings.Split(string(buf[:runtime.Stack(buf, true)]), "\n\n")
	tag := bubbleTag.FindString(stacks[0])
	for _, stack := range stacks {
		if bubbleTag.FindString(stack) == tag && !strings.Contains(stack, "created by testing") {
			n++
		}
	}
	return n
}

func TestWorkersStartOnDemand(t *testing.T) {
	FewAndThrong(t, 5, func(t *testing.T, f *Fixture, n int) {
		require.NoError(t, f.SetWorkers(4))
		assert.Zero(t, goroutinesInBubble())
		for range 10 {
			Must(f.Submit(Nop))
			synctest.Wait()
		}
		assert.Equal(t, 1, goroutinesInBubble(), "tasks that come one by one")
		ScheduleMany(f, n, time.Second, Sleeps(time.Second))
		assert.Equal(t, 1, goroutinesInBubble(), "tasks that wait")
		Advance(time.Second)
		assert.Equal(t, 4, goroutinesInBubble(), "tasks that are due")
		Advance(Year)
		assert.Equal(t, 4, goroutinesInBubble(), "no idle timeout")
	})
}

func TestSetWorkersGrowsThePoolAtOnceEvenInADrain(t *testing.T) {
	FewAndThrong(t, 1, func(t *testing.T, f *Fixture, n int) {
		fn, starts := f.Timed(UntilCanceled)
		ScheduleMany(f, n, time.Second, fn)
		Advance(2 * time.Second)
		require.NoError(t, f.SetWorkers(3))
		Advance(time.Second)
		startDrain(f)
		require.NoError(t, f.SetWorkers(5))
		Advance(time.Second)
		assert.Equal(t, AtSeconds(1, 2, 2, 3, 3), starts.All())
		assert.Equal(t, 5, f.Stats().Workers)
	})
}

func TestSetWorkersShrinksThePoolAsRunsReturn(t *testing.T) {
	AloneAndCrowded(t, 3, func(t *testing.T, f *Fixture) {
		for _, d := range AtSeconds(1, 2, 3) {
			OccupyWorker(f, d)
		}
		fn, starts := f.Timed(Sleeps(10 * time.Second))
		ScheduleMany(f, 3, 0, fn)
		require.NoError(t, f.SetWorkers(1))
		for _, want := range []int{3, 2, 1, 1} {
			assert.Equal(t, want, goroutinesInBubble())
			assert.Equal(t, want, f.Stats().Running)
			Advance(time.Second)
		}
		Advance(time.Minute)
		assert.Equal(t, AtSeconds(3, 13, 23), starts.All())
	})
}

func TestShrinkingDismissesIdleWorkersAndLosesNoDeadline(t *testing.T) {
	AloneAndCrowded(t, 4, func(t *testing.T, f *Fixture) {
		ScheduleMany(f, 4, 0, Sleeps(time.Second))
		fn, starts := f.Timed(Sleeps(time.Second))
		ScheduleMany(f, 3, 10*time.Second, fn)
		Advance(2 * time.Second)
		require.NoError(t, f.SetWorkers(2))
		assert.Equal(t, 2, goroutinesInBubble())
		Advance(time.Minute)
		assert.Equal(t, AtSeconds(10, 10, 11), starts.All())
	})
}

func TestGrowingBackBeforeRunsReturnKeepsTheLimit(t *testing.T) {
	Bubble(t, 3, func(t *testing.T, f *Fixture) {
		fn, starts := f.Timed(Sleeps(time.Second))
		ScheduleMany(f, 7, 0, fn)
		synctest.Wait()
		require.NoError(t, f.SetWorkers(1))
		require.NoError(t, f.SetWorkers(2))
		Advance(time.Minute)
		assert.Equal(t, AtSeconds(0, 0, 0, 1, 1, 2, 2), starts.All())
	})
}

func TestCancelFindsItsRunAfterOtherWorkersHaveExited(t *testing.T) {
	Bubble(t, 4, func(t *testing.T, f *Fixture) {
		OccupyWorker(f, time.Second)
		var tasks []*scheduler.Task
		for range 3 {
			tasks = append(tasks, Must(f.Submit(UntilCanceled)))
			synctest.Wait()
		}
		require.NoError(t, f.SetWorkers(1))
		Advance(time.Second)
		for _, i := range []int{2, 0, 1} {
			AssertUnfinished(t, tasks[i], scheduler.Running)
			tasks[i].Cancel()
			synctest.Wait()
			AssertOutcome(t, tasks[i], scheduler.Canceled, scheduler.ErrCanceled)
		}
	})
}

func TestEachWorkerExitsAfterItsIdleTimeoutAndThePoolComesBack(t *testing.T) {
	Bubble(t, 2, func(t *testing.T, f *Fixture) {
		for range 2 {
			OccupyWorker(f, time.Second)
			OccupyWorker(f, 30*time.Second)
			for _, step := range []struct {
				wait    time.Duration
				workers int
			}{{11*time.Second - 1, 2}, {1, 1}, {29*time.Second - 1, 1}, {1, 0}} {
				Advance(step.wait)
				assert.Equal(t, step.workers, goroutinesInBubble(), "at %v", f.Elapsed())
			}
		}
	}, scheduler.WithIdleTimeout(10*time.Second))
}

func TestLastWorkerDoesNotTimeOutWhileATaskWaits(t *testing.T) {
	for _, timeout := range []time.Duration{1, time.Second} {
		FewAndThrong(t, 3, func(t *testing.T, f *Fixture, n int) {
			ScheduleMany(f, 3, 0, Sleeps(time.Second))
			fn, starts := f.Timed(Nop)
			ScheduleMany(f, n, time.Hour, fn)
			Advance(time.Minute)
			assert.Equal(t, 1, goroutinesInBubble())
			Advance(2 * time.Hour)
			require.Len(t, starts.All(), n)
			assert.Equal(t, time.Hour, starts.All()[n-1])
			assert.Zero(t, goroutinesInBubble())
		}, scheduler.WithIdleTimeout(timeout))
	}
}

func TestWorkerThatTimesOutHandsItsDeadlineToAnother(t *testing.T) {
	AloneAndCrowded(t, 2, func(t *testing.T, f *Fixture) {
		OccupyWorker(f, 15*time.Second)
		fn, starts := f.Timed(Nop)
		Must(f.Schedule(20*time.Second, fn))
		Advance(time.Minute)
		assert.Equal(t, AtSeconds(20), starts.All())
	}, scheduler.WithIdleTimeout(10*time.Second))
}

func TestTaskKeepsItsTimeWhenTheOnlyWorkerLeftIsBusy(t *testing.T) {
	AloneAndCrowded(t, 2, func(t *testing.T, f *Fixture) {
		OccupyWorker(f, time.Hour)
		fn, starts := f.Timed(Nop)
		Must(f.ScheduleAtFixedRate(time.Second, 10*time.Second, fn))
		Advance(30 * time.Second)
		assert.Equal(t, AtSeconds(1, 11, 21), starts.All())
	}, scheduler.WithIdleTimeout(time.Second))
}

func TestLastWorkerTimesOutOnceTheWaitingTasksAreStopped(t *testing.T) {
	for name, meanwhile := range map[string]func(*Fixture){
		"while it is idle":         func(*Fixture) {},
		"while it is busy":         func(f *Fixture) { OccupyWorker(f, time.Second) },
		"before the last task ran": func(f *Fixture) { Must(f.Schedule(ms, Nop)) },
	} {
		t.Run(name, func(t *testing.T) {
			FewAndThrong(t, 1, func(t *testing.T, f *Fixture, n int) {
				tasks := ScheduleMany(f, n, 24*time.Hour, Nop)
				Advance(time.Minute)
				meanwhile(f)
				for _, task := range tasks {
					task.Stop()
				}
				Advance(11 * time.Second)
				assert.Zero(t, goroutinesInBubble())
			}, scheduler.WithIdleTimeout(10*time.Second))
		})
	}
}

// sampledWakeUps returns the runtime's count of goroutines made runnable, which
// takes in about one of every eight.
func sampledWakeUps() (n uint64) {
	sample := []metrics.Sample{{Name: "/sched/latencies:seconds"}}
	metrics.Read(sample)
	for _, count := range sample[0].Value.Float64Histogram().Counts {
		n += count
	}
	return n
}

func TestIdlePoolDoesNotPoll(t *testing.T) {
	// A pool that spins holds virtual time still, and the test hangs.
	const idle = 2 * Year
	wakeUpsWhileIdle := func() uint64 {
		synctest.Wait()
		before := sampledWakeUps()
		Advance(idle)
		return sampledWakeUps() - before
	}
	var polling uint64
	Bubble(t, 1, func(_ *testing.T, f *Fixture) {
		Must(f.ScheduleAtFixedRate(0, 4*time.Hour, Nop))
		polling = wakeUpsWhileIdle()
	})
	for _, timeout := range []time.Duration{0, 1, time.Second} {
		FewAndThrong(t, 4, func(t *testing.T, f *Fixture, n int) {
			ScheduleMany(f, 4, 0, Sleeps(time.Second))
			assert.Less(t, wakeUpsWhileIdle(), polling/4, "with no task")
			ScheduleMany(f, n, Forever, Nop)
			assert.Less(t, wakeUpsWhileIdle(), polling/4, "with tasks that are never due")
			ScheduleMany(f, n, idle+1, Nop)
			assert.Less(t, wakeUpsWhileIdle(), polling/4, "with far-off tasks")
		}, scheduler.WithIdleTimeout(timeout))
	}
}

func TestLastWorkerIsNotReplacedWhileATaskWaits(t *testing.T) {
	Bubble(t, 1, func(t *testing.T, f *Fixture) {
		var ids Record[string]
		Must(f.ScheduleAtFixedRate(time.Minute, time.Minute, func(context.Context) error {
			ids.Add(strings.Fields(string(debug.Stack()))[1]) // "goroutine 7 [running]"
			return nil
		}))
		Advance(time.Hour)
		assert.Len(t, ids.All(), 60)
		assert.Len(t, slices.Compact(ids.All()), 1)
	}, scheduler.WithIdleTimeout(time.Second))
}
