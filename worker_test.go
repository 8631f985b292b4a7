package scheduler

import (
	"regexp"
	"runtime"
	"runtime/metrics"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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
	fewAndThrong(t, 5, func(t *testing.T, f *fixture, n int) {
		require.NoError(t, f.SetWorkers(4))
		assert.Zero(t, goroutinesInBubble())
		for range 10 {
			must(f.Submit(nop))
			synctest.Wait()
		}
		assert.Equal(t, 1, goroutinesInBubble(), "tasks that come one by one")
		scheduleMany(f, n, time.Second, sleeps(time.Second))
		assert.Equal(t, 1, goroutinesInBubble(), "tasks that wait")
		advance(time.Second)
		assert.Equal(t, 4, goroutinesInBubble(), "tasks that are due")
		advance(aYear)
		assert.Equal(t, 4, goroutinesInBubble(), "no idle timeout")
	})
}

func TestSetWorkersGrowsThePoolAtOnceEvenInADrain(t *testing.T) {
	fewAndThrong(t, 1, func(t *testing.T, f *fixture, n int) {
		fn, starts := f.timed(untilCanceled)
		scheduleMany(f, n, time.Second, fn)
		advance(2 * time.Second)
		require.NoError(t, f.SetWorkers(3))
		advance(time.Second)
		startDrain(f)
		require.NoError(t, f.SetWorkers(5))
		advance(time.Second)
		assert.Equal(t, atSeconds(1, 2, 2, 3, 3), starts.all())
		assert.Equal(t, 5, f.Stats().Workers)
	})
}

func TestSetWorkersShrinksThePoolAsRunsReturn(t *testing.T) {
	aloneAndCrowded(t, 3, func(t *testing.T, f *fixture) {
		for _, d := range atSeconds(1, 2, 3) {
			occupyWorker(f, d)
		}
		fn, starts := f.timed(sleeps(10 * time.Second))
		scheduleMany(f, 3, 0, fn)
		require.NoError(t, f.SetWorkers(1))
		for _, want := range []int{3, 2, 1, 1} {
			assert.Equal(t, want, goroutinesInBubble())
			assert.Equal(t, want, f.Stats().Running)
			advance(time.Second)
		}
		advance(time.Minute)
		assert.Equal(t, atSeconds(3, 13, 23), starts.all())
	})
}

func TestShrinkingDismissesIdleWorkersAndLosesNoDeadline(t *testing.T) {
	aloneAndCrowded(t, 4, func(t *testing.T, f *fixture) {
		scheduleMany(f, 4, 0, sleeps(time.Second))
		fn, starts := f.timed(sleeps(time.Second))
		scheduleMany(f, 3, 10*time.Second, fn)
		advance(2 * time.Second)
		require.NoError(t, f.SetWorkers(2))
		assert.Equal(t, 2, goroutinesInBubble())
		advance(time.Minute)
		assert.Equal(t, atSeconds(10, 10, 11), starts.all())
	})
}

func TestGrowingBackBeforeRunsReturnKeepsTheLimit(t *testing.T) {
	bubble(t, 3, func(t *testing.T, f *fixture) {
		fn, starts := f.timed(sleeps(time.Second))
		scheduleMany(f, 7, 0, fn)
		synctest.Wait()
		require.NoError(t, f.SetWorkers(1))
		require.NoError(t, f.SetWorkers(2))
		advance(time.Minute)
		assert.Equal(t, atSeconds(0, 0, 0, 1, 1, 2, 2), starts.all())
	})
}

func TestCancelFindsItsRunAfterOtherWorkersHaveExited(t *testing.T) {
	bubble(t, 4, func(t *testing.T, f *fixture) {
		occupyWorker(f, time.Second)
		var tasks []*Task
		for range 3 {
			tasks = append(tasks, must(f.Submit(untilCanceled)))
			synctest.Wait()
		}
		require.NoError(t, f.SetWorkers(1))
		advance(time.Second)
		for _, i := range []int{2, 0, 1} {
			assertUnfinished(t, tasks[i], Running)
			tasks[i].Cancel()
			synctest.Wait()
			assertOutcome(t, tasks[i], Canceled, ErrCanceled)
		}
	})
}

func TestEachWorkerExitsAfterItsIdleTimeoutAndThePoolComesBack(t *testing.T) {
	bubble(t, 2, func(t *testing.T, f *fixture) {
		for range 2 {
			occupyWorker(f, time.Second)
			occupyWorker(f, 30*time.Second)
			for _, step := range []struct {
				wait    time.Duration
				workers int
			}{{11*time.Second - 1, 2}, {1, 1}, {29*time.Second - 1, 1}, {1, 0}} {
				advance(step.wait)
				assert.Equal(t, step.workers, goroutinesInBubble(), "at %v", f.elapsed())
			}
		}
	}, WithIdleTimeout(10*time.Second))
}

func TestLastWorkerDoesNotTimeOutWhileATaskWaits(t *testing.T) {
	for _, timeout := range []time.Duration{1, time.Second} {
		fewAndThrong(t, 3, func(t *testing.T, f *fixture, n int) {
			scheduleMany(f, 3, 0, sleeps(time.Second))
			fn, starts := f.timed(nop)
			scheduleMany(f, n, time.Hour, fn)
			advance(time.Minute)
			assert.Equal(t, 1, goroutinesInBubble())
			advance(2 * time.Hour)
			require.Len(t, starts.all(), n)
			assert.Equal(t, time.Hour, starts.all()[n-1])
			assert.Zero(t, goroutinesInBubble())
		}, WithIdleTimeout(timeout))
	}
}

func TestWorkerThatTimesOutHandsItsDeadlineToAnother(t *testing.T) {
	aloneAndCrowded(t, 2, func(t *testing.T, f *fixture) {
		occupyWorker(f, 15*time.Second)
		fn, starts := f.timed(nop)
		must(f.Schedule(20*time.Second, fn))
		advance(time.Minute)
		assert.Equal(t, atSeconds(20), starts.all())
	}, WithIdleTimeout(10*time.Second))
}

func TestTaskKeepsItsTimeWhenTheOnlyWorkerLeftIsBusy(t *testing.T) {
	aloneAndCrowded(t, 2, func(t *testing.T, f *fixture) {
		occupyWorker(f, time.Hour)
		fn, starts := f.timed(nop)
		must(f.ScheduleAtFixedRate(time.Second, 10*time.Second, fn))
		advance(30 * time.Second)
		assert.Equal(t, atSeconds(1, 11, 21), starts.all())
	}, WithIdleTimeout(time.Second))
}

func TestLastWorkerTimesOutOnceTheWaitingTasksAreStopped(t *testing.T) {
	for name, meanwhile := range map[string]func(*fixture){
		"while it is idle":         func(*fixture) {},
		"while it is busy":         func(f *fixture) { occupyWorker(f, time.Second) },
		"before the last task ran": func(f *fixture) { must(f.Schedule(ms, nop)) },
	} {
		t.Run(name, func(t *testing.T) {
			fewAndThrong(t, 1, func(t *testing.T, f *fixture, n int) {
				tasks := scheduleMany(f, n, 24*time.Hour, nop)
				advance(time.Minute)
				meanwhile(f)
				for _, task := range tasks {
					task.Stop()
				}
				advance(11 * time.Second)
				assert.Zero(t, goroutinesInBubble())
			}, WithIdleTimeout(10*time.Second))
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
	const idle = 2 * aYear
	wakeUpsWhileIdle := func() uint64 {
		synctest.Wait()
		before := sampledWakeUps()
		advance(idle)
		return sampledWakeUps() - before
	}
	var polling uint64
	bubble(t, 1, func(_ *testing.T, f *fixture) {
		must(f.ScheduleAtFixedRate(0, 4*time.Hour, nop))
		polling = wakeUpsWhileIdle()
	})
	for _, timeout := range []time.Duration{0, 1, time.Second} {
		fewAndThrong(t, 4, func(t *testing.T, f *fixture, n int) {
			scheduleMany(f, 4, 0, sleeps(time.Second))
			assert.Less(t, wakeUpsWhileIdle(), polling/4, "with no task")
			scheduleMany(f, n, forever, nop)
			assert.Less(t, wakeUpsWhileIdle(), polling/4, "with tasks that are never due")
			scheduleMany(f, n, idle+1, nop)
			assert.Less(t, wakeUpsWhileIdle(), polling/4, "with far-off tasks")
		}, WithIdleTimeout(timeout))
	}
}

func TestLastWorkerIsNotReplacedWhileATaskWaits(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		onlyWorker := func() *worker {
			f.queue.mu.Lock()
			defer f.queue.mu.Unlock()
			require.Len(t, f.workers, 1)
			return f.workers[0]
		}
		must(f.ScheduleAtFixedRate(time.Minute, time.Minute, nop))
		first := onlyWorker()
		advance(time.Hour)
		assert.Same(t, first, onlyWorker())
	}, WithIdleTimeout(time.Second))
}
