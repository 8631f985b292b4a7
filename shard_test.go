package scheduler

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// patience is how long a test on the real clock waits before it fails.
const patience = 10 * time.Second

func nop(context.Context) error { return nil }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// newScheduler returns a scheduler of one worker that is closed with its test, and logs no failure.
func newScheduler(t *testing.T, opts ...Option) *Scheduler {
	t.Helper()
	s := must(New(1, append(opts, WithErrorHandler(func(context.Context, Failure) {}))...))
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// scheduleIn is Scheduler.Schedule in the given shard.
func scheduleIn(sh *shard, delay time.Duration, fn Func) *Task {
	now := sh.s.queue.clock.Now()
	return must((&Task{config: &sh.plain[oneShot]}).schedule(fn, now.Add(delay), now))
}

// contend holds sh's lock until call waits for a lock, and then calls meanwhile
// before it lets go. It is not for a bubble, where such a wait stops the clock.
func contend(t *testing.T, sh *shard, call, meanwhile func()) {
	t.Helper()
	var wg sync.WaitGroup
	defer wg.Wait()
	sh.mu.Lock()
	defer sh.unlock()
	wg.Go(call)
	stacks := make([]byte, 1<<20)
	require.Eventually(t, func() bool {
		return slices.ContainsFunc(bytes.Split(stacks[:runtime.Stack(stacks, true)], []byte("\n\n")), func(stack []byte) bool {
			return bytes.Contains(stack, []byte("[sync.Mutex.Lock")) && bytes.Contains(stack, []byte("sync.(*WaitGroup).Go"))
		})
	}, patience, ms, "the call never waited for the lock")
	meanwhile()
}

// A handle is what a task and a key have in common.
type handle interface {
	Reset(delay time.Duration) bool
	Stop() bool
}

// A keyHandle resets its key with Keyed.Set.
type keyHandle struct{ k *Keyed[string] }

func (h keyHandle) Reset(delay time.Duration) bool { return h.k.Set("key", delay) == nil }

func (h keyHandle) Stop() bool { return h.k.Stop("key") }

// A farOffKind readies s, and returns the call that gives a task which is due after farOff.
type farOffKind func(t *testing.T, s *Scheduler) func() handle

const farOff = 4 * time.Hour

func farOffOneShot(opts ...TaskOption) farOffKind {
	return func(_ *testing.T, s *Scheduler) func() handle {
		return func() handle { return must(s.Schedule(farOff, nop, opts...)) }
	}
}

func farOffKey(_ *testing.T, s *Scheduler) func() handle {
	k := must(NewKeyed(s, func(context.Context, string) error { return nil }))
	return func() handle { return keyHandle{must(k, k.Set("key", farOff))} }
}

func farOffRetry(t *testing.T, s *Scheduler) func() handle {
	fail := func(context.Context) error { return errors.New("failed") }
	task := must(s.Schedule(time.Hour, fail, Retry(func(int, error) (time.Duration, bool) { return farOff, true })))
	require.True(t, task.Reset(0))
	require.Eventually(t, func() bool { return task.Delay() > time.Hour }, patience, ms)
	return func() handle { return task }
}

func farOffRate(_ *testing.T, s *Scheduler) func() handle {
	return func() handle { return must(s.ScheduleAtFixedRate(farOff, farOff, nop)) }
}

func farOffDelay(_ *testing.T, s *Scheduler) func() handle {
	return func() handle { return must(s.ScheduleWithFixedDelay(farOff, farOff, nop)) }
}

func farOffWallTime(_ *testing.T, s *Scheduler) func() handle {
	schedule := func() handle { return must(s.ScheduleAt(time.Now().Add(farOff), nop)) }
	schedule() // the first such task wakes the watch
	return schedule
}

func TestFarOffTasksTakeNoSchedulerWideLock(t *testing.T) {
	tests := map[string]struct {
		kind farOffKind
		opts []Option
	}{
		"plain":         {kind: farOffOneShot()},
		"named":         {kind: farOffOneShot(Name("lease"), Timeout(time.Second), DropOnShutdown())},
		"Values":        {kind: farOffOneShot(Values(t.Context()))},
		"decorated":     {farOffOneShot(), []Option{WithDecorateTask(func(_ *Task, next Func) Func { return next })}},
		"keyed":         {kind: farOffKey},
		"capped":        {farOffOneShot(), []Option{WithMaxTasks(1000)}},
		"Retry":         {kind: farOffOneShot(Retry(ExponentialBackoff(3, ms, time.Second)))},
		"waiting retry": {kind: farOffRetry},
		"Jitter":        {kind: farOffOneShot(Jitter(time.Minute))},
		"CancelWith":    {kind: farOffOneShot(CancelWith(t.Context()))},
		"fixed rate":    {kind: farOffRate},
		"fixed delay":   {kind: farOffDelay},
		"wall clock":    {kind: farOffWallTime},
		"idle timeout":  {farOffOneShot(), []Option{WithIdleTimeout(10 * time.Minute)}},
	}
	for name, test := range tests {
		for wheels, emptied := range map[string]bool{"occupied wheels": false, "emptied wheels": true} {
			t.Run(name+"/"+wheels, func(t *testing.T) {
				s := newScheduler(t, test.opts...)
				s.spread()
				schedule := test.kind(t, s)
				for sh := range s.queue.allShards { // so that workers know of every wheel
					if earlier := scheduleIn(sh, farOff/8, nop); emptied {
						earlier.Stop()
					}
				}

				var h handle
				withoutWideLocks(t, s, "scheduling", func() { h = schedule() })
				withoutWideLocks(t, s, "a reset to later", func() { assert.True(t, h.Reset(2*farOff)) })
				withoutWideLocks(t, s, "a reset to earlier", func() { assert.True(t, h.Reset(farOff/2)) })
				withoutWideLocks(t, s, "stopping", func() { h.Stop() })
				assert.NotZero(t, s.Stats().Canceled)
				if task, ok := h.(*Task); ok {
					assert.Equal(t, Canceled, task.State())
				} else {
					assert.Zero(t, h.(keyHandle).k.Len())
				}
			})
		}
	}
}

// withoutWideLocks requires call to return while every lock that all of s shares is held.
func withoutWideLocks(t *testing.T, s *Scheduler, what string, call func()) {
	t.Helper()
	done := make(chan struct{})
	defer func() { <-done }()
	for _, mu := range []*sync.Mutex{&s.walking, &s.queue.home.mu, &s.watch.mu} {
		mu.Lock()
		defer mu.Unlock()
	}
	go func() {
		defer close(done)
		call()
	}()
	select {
	case <-done:
	case <-time.After(patience):
		require.FailNow(t, what+" waits for a scheduler-wide lock")
	}
}

func TestShardsOpenOnlyWhenSchedulingCallsContend(t *testing.T) {
	tests := map[string]struct {
		delay           time.Duration
		overtaken, want bool
	}{
		"behind a later scheduling call": {time.Hour, true, true},
		"behind a worker":                {time.Hour, false, false},
		"nearly due":                     {imminent, true, true},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			s := newScheduler(t)
			home := &s.queue.home
			contend(t, home, func() { must(s.Schedule(test.delay, nop)) }, func() {
				if test.overtaken {
					home.lastCall = s.queue.clock.Now() + 1
				}
			})
			assert.Equal(t, test.want, s.queue.shards.Load() != nil)
			assert.Equal(t, test.want, must(s.Schedule(time.Hour, nop)).shard() != home)
			assert.Same(t, home, must(s.Schedule(imminent, nop)).shard())
		})
	}
}

func TestTiesKeepTheirOrderAcrossShards(t *testing.T) {
	for name, stamped := range map[string]bool{"counter": false, "clock stamps": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, due := newScheduler(t), time.Now().Add(time.Hour)
				require.False(t, s.queue.stamped, "a clock that stands still cannot order calls")
				s.queue.stamped = stamped
				s.spread()
				shards := slices.Collect(s.queue.allShards)

				var got, want []int
				for id := range 10 * sliceLen {
					if stamped {
						time.Sleep(time.Nanosecond)
					}
					want = append(want, id)
					scheduleIn(shards[id*7%len(shards)], time.Until(due), func(context.Context) error {
						got = append(got, id)
						return nil
					})
				}
				synctest.Wait()
				require.NoError(t, s.check())
				assert.Equal(t, stamped, s.queue.counter.Load() == 0)
				require.NoError(t, s.Shutdown(t.Context()))
				assert.Equal(t, want, got)
			})
		})
	}
}

func TestTaskInAShardHeedsItsHandle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, began := newScheduler(t), time.Now()
		sh := &s.openShards().shards[0]
		var starts []time.Duration
		fn := func(context.Context) error {
			starts = append(starts, time.Since(began))
			return nil
		}
		assert.True(t, scheduleIn(sh, time.Hour, fn).Reset(ms))
		assert.True(t, scheduleIn(sh, time.Second, fn).Reset(2*time.Second))
		assert.Equal(t, 3*time.Second, scheduleIn(sh, 3*time.Second, fn).Delay())
		held, stopped := scheduleIn(sh, time.Second, fn), scheduleIn(sh, time.Second, fn)
		assert.True(t, held.Pause())
		done := stopped.Done()
		assert.True(t, stopped.Stop())
		<-done
		assert.False(t, stopped.Reset(time.Hour))
		assert.Nil(t, stopped.fn)

		advance(2 * time.Hour)
		require.NoError(t, s.check())
		assert.Equal(t, []time.Duration{ms, 2 * time.Second, 3 * time.Second}, starts)
		assert.Equal(t, Paused, held.State())
		assert.Equal(t, Stats{Workers: 1, Accepted: 5, Canceled: 1, Runs: 3}, s.Stats())
	})
}

func TestTasksThatFallDueInShardsWhileNoWorkerIsFreeCountAsLagAndKeepTheirOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t)
		shards := s.openShards().shards
		var order []int
		mark := func(id int) Func { return func(context.Context) error { order = append(order, id); return nil } }
		must(s.Submit(func(context.Context) error { time.Sleep(time.Minute); return nil }))
		scheduleIn(&shards[0], 3*time.Second, mark(3))
		scheduleIn(&shards[1], time.Second, mark(1))
		must(s.ScheduleAt(time.Now().Add(2*time.Second), mark(2)))
		advance(30 * time.Second)
		scheduleIn(&shards[0], time.Second, mark(5))
		must(s.Submit(mark(4)))
		assert.Equal(t, 29*time.Second, s.Stats().Lag)

		advance(time.Minute)
		assert.Equal(t, []int{1, 2, 3, 4, 5}, order)
	})
}

func TestKeepCanceledKeepsATaskOfAnyShard(t *testing.T) {
	s := newScheduler(t)
	task := scheduleIn(&s.openShards().shards[0], time.Hour, nop)
	s.SetPolicy(Policy{KeepCanceled: true})
	assert.True(t, task.Stop())
	assert.Equal(t, 1, s.Purge())
}

func TestShardThatOpensAfterAShutdownRefusesTasks(t *testing.T) {
	s := newScheduler(t)
	require.NoError(t, s.Shutdown(t.Context()))
	s.spread()
	_, err := s.Schedule(time.Hour, nop)
	assert.ErrorIs(t, err, ErrShutdown)
}

func TestDueTimeIsRaisedWithoutALockOnlyUntilItIsSealed(t *testing.T) {
	var d dueTime
	d.set(10, false)
	assert.False(t, d.postpone(9))
	assert.True(t, d.postpone(20))
	assert.False(t, d.sealAt(10), "it has been raised")
	assert.False(t, d.isSealed())
	assert.True(t, d.sealAt(20))
	assert.False(t, d.postpone(never))
	assert.Equal(t, instant(20), d.get())

	d.set(never, false)
	assert.Equal(t, never, d.seal())
	assert.True(t, d.sealAt(never))
	assert.False(t, d.postpone(never))
}

func TestErrandsAreDoneOnceAndWithTheLockFree(t *testing.T) {
	var sh shard
	first, second := make(doorbell, 1), make(doorbell, 1)
	var free []bool
	sh.mu.Lock()
	sh.ringLater(first)
	sh.ringLater(second)
	sh.later(func() { free = append(free, sh.mu.TryLock()) })
	assert.Empty(t, second)
	sh.unlock()
	require.Equal(t, []bool{true}, free)
	sh.unlock() // the errand took the lock
	assert.Len(t, free, 1)
	assert.Len(t, first, 1)
	assert.Len(t, second, 1)
}

func TestLayoutFitsCacheLines(t *testing.T) {
	if unsafe.Sizeof(uintptr(0)) != 8 {
		t.Skip("the layout is for 64-bit machines")
	}
	const line = 64
	assert.EqualValues(t, 48, unsafe.Sizeof(Task{}))
	assert.EqualValues(t, 64, unsafe.Sizeof(config{}))
	assert.Zero(t, unsafe.Sizeof(shard{})%line)
	assert.Zero(t, unsafe.Offsetof(shard{}.mu)%line)
	assert.Zero(t, unsafe.Sizeof(keyedPart[string]{})%line)
	assert.Zero(t, unsafe.Sizeof(groupStripe{})%line)

	set := newShardSet(func(*shard) {})
	assert.Zero(t, uintptr(unsafe.Pointer(&set.shards[0].mu))%line, "the allocator has shifted the shards")
}

func TestDoneStaysOpenUntilIdleWorkersHaveExited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t)
		must(s.Submit(nop))
		synctest.Wait()
		// The idle worker goes on waiting at its old doorbell, and so misses the call to exit.
		s.queue.lock()
		idle := s.queue.followers
		bell := idle.wake
		idle.wake = make(doorbell, 1)
		s.queue.unlock()

		s.ShutdownNow()
		advance(time.Hour)
		select {
		case <-s.Done():
			assert.Fail(t, "Done is closed, and a worker is left")
		default:
		}
		bell.ring()
		<-s.Done()
	})
}
