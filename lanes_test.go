package scheduler

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// forceLanes opens lanes, as contention for the lock would.
func (s *Scheduler) forceLanes() {
	s.queue.mu.Lock()
	defer s.queue.unlock()
	s.openLanes(s.queue.clock.now())
}

func (t *Task) waitsInLane() bool {
	t.lane.mu.Lock()
	defer t.lane.mu.Unlock()
	return t.inLane
}

// laneTask schedules a task into a lane.
func laneTask(t *testing.T, f *fixture, delay time.Duration, fn Func) *Task {
	t.Helper()
	f.forceLanes()
	task := must(f.Schedule(delay, fn))
	require.True(t, task.waitsInLane())
	return task
}

func requireInvariants(t *testing.T, f *fixture) {
	t.Helper()
	synctest.Wait()
	require.NoError(t, f.checkInvariants())
}

func TestLanesTakeOnlyFarTasksThatNeedNothingBeforeTheirTime(t *testing.T) {
	const far = 2 * laneLife
	oneShot := func(delay time.Duration, opts ...TaskOption) func(*Scheduler) *Task {
		return func(s *Scheduler) *Task { return must(s.Schedule(delay, nop, opts...)) }
	}
	tests := map[string]struct {
		option   Option
		schedule func(*Scheduler) *Task
		want     bool
	}{
		"far":          {nil, oneShot(far), true},
		"never":        {nil, oneShot(forever), true},
		"named":        {nil, oneShot(far, Name("n"), Timeout(ms), DropOnShutdown()), true},
		"near":         {nil, oneShot(far - 1), false},
		"retried":      {nil, oneShot(far, Retry(ExponentialBackoff(2, ms, ms))), false},
		"CancelWith":   {nil, oneShot(far, CancelWith(context.Background())), false},
		"capped":       {WithMaxTasks(9), oneShot(far), false},
		"KeepCanceled": {WithPolicy(Policy{KeepCanceled: true}), oneShot(far), false},
		"decorated":    {WithDecorateTask(func(_ *Task, next Func) Func { return next }), oneShot(far), false},
		"periodic":     {nil, func(s *Scheduler) *Task { return must(s.ScheduleAtFixedRate(far, far, nop)) }, false},
		"wall clock":   {nil, func(s *Scheduler) *Task { return must(s.ScheduleAt(time.Now().Add(far), nop)) }, false},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			if test.option == nil {
				test.option = WithPolicy(Policy{})
			}
			bubble(t, 1, func(t *testing.T, f *fixture) {
				f.forceLanes()
				assert.Equal(t, test.want, test.schedule(f.Scheduler).waitsInLane())
				requireInvariants(t, f)
			}, test.option)
		})
	}
}

func TestLanesOpenWhenSchedulingCallsContend(t *testing.T) {
	f := newFixture(t, 1)
	// Not in a bubble, where a wait for a mutex cannot be awaited. A lane's
	// tasks keep pointing to it after it is drained.
	for must(f.Schedule(time.Hour, nop)).lane.direct {
		var wg sync.WaitGroup
		f.queue.mu.Lock()
		wg.Go(func() { must(f.Schedule(time.Hour, nop)).Stop() })
		runtime.Gosched()
		require.NotZero(t, f.lastCall)
		f.lastCall = f.queue.clock.now() + 1 // as if the holder were a later scheduling call
		f.queue.mu.Unlock()
		wg.Wait()
		require.Less(t, f.Stats().Accepted, uint64(100_000), "lanes never opened")
	}
}

func TestTasksFromLanesAndFromTheQueueStartOnTimeAndInOrder(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		type start struct {
			at time.Duration
			id int
		}
		var got record[start]
		var want []start
		inLanes := 0
		f.forceLanes()
		for id := range 20 * sliceLen {
			// The last third ties with the lanes' floor, and is on either side of it.
			delay := []time.Duration{time.Hour, 2*laneLife + time.Duration(id%5)*ms, 2*laneLife + time.Duration(id%7) - 3}[id%3]
			var opts []TaskOption
			if id%4 == 0 {
				opts = append(opts, CancelWith(t.Context()))
			}
			task := must(f.Schedule(delay, func(context.Context) error {
				got.add(start{f.elapsed(), id})
				return nil
			}, opts...))
			if want = append(want, start{delay, id}); task.waitsInLane() {
				inLanes++
			}
		}
		require.Greater(t, inLanes, 10*sliceLen)
		requireInvariants(t, f)

		advance(laneLife)
		assert.Nil(t, f.queue.lanes.Load())
		requireInvariants(t, f)
		advance(time.Hour)
		slices.SortStableFunc(want, func(a, b start) int { return cmp.Compare(a.at, b.at) })
		assert.Equal(t, want, got.all())
	})
}

func TestTaskInALaneIsStoppedWithoutTheQueuesLock(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		fn, starts := f.timed(nop)
		laneTask(t, f, time.Hour, nop)
		synctest.Wait()
		f.queue.mu.Lock()
		task := must(f.Schedule(time.Second, fn))
		stopped := task.Stop()
		f.queue.mu.Unlock()

		assert.True(t, stopped)
		assert.False(t, task.Stop())
		assert.False(t, task.Reset(0))
		assert.Equal(t, Canceled, task.State())
		assert.ErrorIs(t, task.Wait(t.Context()), ErrCanceled)
		assert.Nil(t, task.fn)

		want := Stats{Workers: 1, Pending: 1, Accepted: 2, Canceled: 1}
		assert.Equal(t, want, f.Stats())
		advance(time.Minute)
		assert.Equal(t, want, f.Stats(), "after the lanes are gone")
		assert.Empty(t, starts.all())
	})
}

func TestTaskInALaneHeedsItsHandle(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		fn, starts := f.timed(nop)
		assert.True(t, laneTask(t, f, time.Hour, fn).Reset(ms))
		assert.True(t, laneTask(t, f, time.Second, fn).Reset(2*time.Second))
		assert.Equal(t, 3*time.Second, laneTask(t, f, 3*time.Second, fn).Delay())
		paused := laneTask(t, f, time.Second, fn)
		assert.True(t, paused.Pause())
		awaited := laneTask(t, f, time.Second, fn)
		done := awaited.Done()
		assert.True(t, awaited.Cancel())
		<-done
		requireInvariants(t, f)

		advance(2 * time.Hour)
		assert.Equal(t, millis(1, 2000, 3000), starts.all())
		assert.Equal(t, Paused, paused.State())
	})
}

func TestLanesThatNoWorkerWasFreeToDrainKeepTheOrder(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		var order record[int]
		mark := func(id int) Func { return func(context.Context) error { order.add(id); return nil } }
		must(f.Submit(sleeps(time.Minute)))
		laneTask(t, f, 3*time.Second, mark(3))
		laneTask(t, f, time.Second, mark(1))
		must(f.ScheduleAt(time.Now().Add(2*time.Second), mark(2)))
		advance(30 * time.Second)
		laneTask(t, f, time.Second, mark(5))
		must(f.Submit(mark(4)))

		advance(time.Minute)
		assert.Equal(t, []int{1, 2, 3, 4, 5}, order.all())
	})
}

func TestLagCountsATaskThatFellDueInALane(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		must(f.Submit(untilCanceled))
		laneTask(t, f, time.Second, nop)
		advance(3 * time.Second)
		assert.Equal(t, Stats{Workers: 1, Running: 1, Pending: 1, Lag: 2 * time.Second, Accepted: 2}, f.Stats())
	})
}

func TestKeepCanceledKeepsATaskThatWasInALane(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		task := laneTask(t, f, time.Hour, nop)
		f.SetPolicy(Policy{KeepCanceled: true})
		assert.True(t, task.Stop())
		assert.Equal(t, 1, f.Purge())
	})
}

func TestLaneThatWasDrainedTakesNoMoreTasks(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		f.forceLanes()
		set := f.queue.lanes.Load() // as a scheduling call that is about to be preempted
		assert.False(t, set.offer(&Task{due: set.floor - 1}, nop), "too near")
		require.NoError(t, f.Shutdown(t.Context()))
		assert.False(t, set.offer(&Task{due: never}, nop))

		f.forceLanes()
		_, err := f.Schedule(time.Hour, nop)
		assert.ErrorIs(t, err, ErrShutdown)
	})
}

func TestStopThatRacesWithTheDrainingOfLanesIsCountedOnce(t *testing.T) {
	bubble(t, 2, func(t *testing.T, f *fixture) {
		const n = 16 * sliceLen
		var runs atomic.Int32
		var wg sync.WaitGroup
		for range 4 {
			tasks := make([]*Task, n/4)
			for i := range tasks {
				tasks[i] = laneTask(t, f, time.Second, func(context.Context) error { runs.Add(1); return nil })
			}
			wg.Go(func() {
				time.Sleep(laneLife)
				for _, task := range tasks[:len(tasks)/2] {
					assert.True(t, task.Stop())
				}
			})
		}
		wg.Wait()
		requireInvariants(t, f)
		advance(time.Second)
		assert.EqualValues(t, n/2, runs.Load())
		assert.Equal(t, Stats{Workers: 2, Accepted: n, Canceled: n / 2, Runs: n / 2}, f.Stats())
	})
}

func TestLanesStayClosedDuringASweep(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		f.sweep(func() bool {
			f.openLanes(f.queue.clock.now())
			assert.Nil(t, f.queue.lanes.Load())
			return false
		}, nil)
	})
}

func TestLaneThatOpenedAgainRefusesACallThatSawItsEarlierFloor(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		f.forceLanes()
		earlier := f.queue.lanes.Load()
		advance(laneLife)
		f.forceLanes()
		assert.False(t, earlier.offer(&Task{due: earlier.floor}, nop))
	})
}

func TestDrainedLaneKeepsNoPages(t *testing.T) {
	bubble(t, 1, func(t *testing.T, f *fixture) {
		l := laneTask(t, f, time.Hour, nop).lane
		advance(laneLife)
		assert.Zero(t, cap(l.tasks.pages))
		assert.Empty(t, l.spare)
	})
}
