package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const (
	ms      = time.Millisecond
	forever = time.Duration(never)
)

// advance lets d of virtual time pass, and all that is due by then happen.
func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// A bareQueue is a delay queue with workers that only note what they take.
type bareQueue struct {
	delayQueue
	start   instant
	used    []*shard // new tasks go to these in turn
	made    uint64
	proceed chan struct{} // lets one busy worker go on

	// Guarded by the central lock.
	takes    []queueTake
	stayBusy bool // after a take
	busy     int
}

type queueTake struct {
	seq uint64
	at  instant
}

// newBareQueue returns a queue that puts all tasks in its home shard.
func newBareQueue(workers int) *bareQueue {
	q := &bareQueue{proceed: make(chan struct{})}
	q.init(workers, func() { go q.work(&waiter{called: true}) })
	q.shards.Store(newShardSet(func(*shard) {}))
	q.start, q.used = q.clock.Now(), []*shard{&q.home}
	return q
}

func withBareQueue(t *testing.T, workers int, test func(*testing.T, *bareQueue)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		q := newBareQueue(workers)
		defer q.close()
		test(t, q)
	})
}

func (q *bareQueue) close() {
	close(q.proceed)
	q.locked(func(instant) { q.setLimit(0) })
	q.alarm.Close()
}

// useShards spreads new tasks over home and n-1 other shards.
func (q *bareQueue) useShards(n int) { q.used = slices.Collect(q.allShards)[:n] }

func (q *bareQueue) at(elapsed time.Duration) instant { return q.start.Add(elapsed) }

func (q *bareQueue) work(w *waiter) {
	q.lock()
	defer q.unlock()
	q.arrive(w, q.clock.Now())
	for {
		t, now := q.take(w, q.clock.Now())
		if t == nil {
			return
		}
		q.unreach(t.shard())
		if q.takes = append(q.takes, queueTake{t.seq, now}); q.stayBusy {
			q.busy++
			q.unlock()
			<-q.proceed
			q.lock()
			q.busy--
		}
	}
}

// locked calls f under the central lock, and lets the workers come to rest.
func (q *bareQueue) locked(f func(now instant)) {
	defer synctest.Wait()
	q.lock()
	defer q.unlock()
	f(q.clock.Now())
}

// edit calls f under the lock of t's shard, and lets the workers come to rest.
func (q *bareQueue) edit(t *Task, f func()) {
	defer synctest.Wait()
	defer t.lock().unlock()
	f()
}

// add offers a new task. Sequence numbers count from 1.
func (q *bareQueue) add(due, now instant) entry {
	q.made++
	e := newEntry(due, q.made)
	e.task.config = &config{shard: q.used[q.made%uint64(len(q.used))]}
	defer e.task.lock().unlock()
	q.offer(e.task, due, now)
	return e
}

// put adds a task for each delay, and lets the workers come to rest.
func (q *bareQueue) put(delays ...time.Duration) (entries []entry) {
	now := q.clock.Now()
	for _, delay := range delays {
		entries = append(entries, q.add(now.Add(delay), now))
	}
	synctest.Wait()
	return entries
}

// peek does one step of a worker's search, and returns the task that it finds, or nil.
func (q *bareQueue) peek(now instant) *Task {
	q.lock()
	defer q.unlock()
	t := q.front(q.head(), now).task
	if t != nil {
		q.unreach(t.shard())
	}
	return t
}

// check needs the workers to be at rest, and n tasks to be queued.
func (q *bareQueue) check(n int) error {
	q.lock()
	defer q.unlock()
	err, found := cmp.Or(q.heap.check(), q.fifo.check(), q.checkCrew(q.busy)), len(q.heap)+q.fifo.len
	for i, sh := range q.used {
		err, found = cmp.Or(err, sh.wheel.check()), found+sh.wheel.len
		if known := q.wheels(); known.earliest(sh.wheel.visit) != known {
			return fmt.Errorf("workers know of the visit %v, but wheel %d needs %v", known, i, sh.wheel.visit)
		}
	}
	if found != n {
		return fmt.Errorf("%d tasks are queued, want %d", found, n)
	}
	return err
}

// A queueModel is a bareQueue as a sorted slice.
type queueModel struct {
	entries     sortedEntries
	now         instant
	limit, busy int
	stayBusy    bool
	held        bool
	takes       []queueTake
}

func (m *queueModel) pass(d time.Duration) {
	until := m.now.Add(d)
	for m.entries.first().due <= until && m.busy < m.limit && !m.held {
		e := m.entries[0]
		m.entries, m.now = m.entries[1:], max(m.now, e.due)
		if m.takes = append(m.takes, queueTake{e.task.seq, m.now}); m.stayBusy {
			m.busy++
		}
	}
	m.now = until
}

// queueDelays favors the distances at which the queue changes its ways.
func queueDelays() *rapid.Generator[time.Duration] {
	edges := []time.Duration{1, gapPerTask, maxGap, atHand, imminent, near, coarseLead, 2 * coarseLead, forever - 1}
	for level := range wheelLevels - 1 {
		width := time.Duration(1) << shiftOf(level)
		edges = append(edges, width, 2*width, wheelSlots*width)
	}
	return rapid.OneOf(
		rapid.Custom(func(t *rapid.T) time.Duration {
			return rapid.SampledFrom(edges).Draw(t, "edge") + time.Duration(rapid.IntRange(-1, 1).Draw(t, "nudge"))
		}),
		rapid.Map(rapid.Int64Min(0), func(n int64) time.Duration { return time.Duration(n) }),
	)
}

// A queueTrial does each random step to both a queue and its model.
type queueTrial struct {
	q      *bareQueue
	m      queueModel
	delays *rapid.Generator[time.Duration]
}

func (r *queueTrial) offer(t *rapid.T, n int) {
	batch := make([]time.Duration, n)
	first, spread := instant(r.delays.Draw(t, "delay")), uint64(r.delays.Draw(t, "spread"))
	rng := rand.New(rand.NewPCG(1, spread))
	for i := range batch {
		batch[i] = time.Duration(first.Add(time.Duration(rng.Uint64N(spread + 1))))
	}
	r.m.entries = append(r.m.entries, r.q.put(batch...)...)
	slices.SortFunc(r.m.entries, dueOrder)
}

// change takes some entries out of the model, and gives each to f.
func (r *queueTrial) change(t *rapid.T, f func(entry)) {
	which := int(rapid.Uint16().Draw(t, "which"))
	for i := range rapid.SampledFrom([]int{1, 1, 3, maxHoles + 1}).Draw(t, "count") {
		if n := len(r.m.entries); n > 0 {
			f(r.m.entries.cut(which * (i + 1) % n))
			r.m.pass(0)
		}
	}
}

func (r *queueTrial) steps() map[string]func(*rapid.T) {
	q, m := r.q, &r.m
	pass := func(t *rapid.T) {
		d := min(r.delays.Draw(t, "time"), time.Duration(1<<62-m.now)/4) // a bubble's clock overflows in 2262
		advance(d)
		m.pass(d)
	}
	return map[string]func(*rapid.T){
		"offer": func(t *rapid.T) {
			r.offer(t, rapid.SampledFrom([]int{1, 1, 2, 5, smallHeap + 1, sliceLen + 1, 12*smallHeap + 1}).Draw(t, "count"))
		},
		"offer due": func(t *rapid.T) {
			m.entries.insert(q.add(max(m.now-instant(rapid.IntRange(0, 2).Draw(t, "overdue")), 1), m.now))
			synctest.Wait()
		},
		"remove": func(t *rapid.T) {
			r.change(t, func(e entry) { q.edit(e.task, func() { q.remove(e.task) }) })
		},
		"postpone": func(t *rapid.T) {
			due := m.now.Add(r.delays.Draw(t, "delay"))
			r.change(t, func(e entry) {
				require.Equal(t, due >= e.due, e.task.due.postpone(due))
				m.entries.insert(entry{max(due, e.due), e.task})
			})
		},
		"move": func(t *rapid.T) {
			due := m.now.Add(r.delays.Draw(t, "delay"))
			r.change(t, func(e entry) {
				q.edit(e.task, func() {
					stays := q.canStay(e.task, due)
					if e.task.due.set(due, false); !stays {
						q.remove(e.task)
						q.offer(e.task, due, m.now)
					}
				})
				m.entries.insert(entry{due, e.task})
			})
		},
		"pass": pass,
		"pass under a hold": func(t *rapid.T) {
			q.locked(func(instant) { m.held = true; q.hold(true) })
			pass(t)
			q.locked(func(instant) { m.held = false; q.hold(false) })
		},
		"ask for the lag": func(t *rapid.T) {
			q.locked(func(now instant) {
				require.Equal(t, time.Duration(max(now-m.entries.first().due, 0)), q.lag(now))
			})
		},
		"stay busy or not": func(*rapid.T) {
			m.stayBusy = !m.stayBusy
			q.locked(func(instant) { q.stayBusy = m.stayBusy })
		},
		"free a worker": func(*rapid.T) {
			if m.busy > 0 {
				m.busy--
				q.proceed <- struct{}{}
				synctest.Wait()
			}
		},
		"resize": func(t *rapid.T) {
			m.limit = rapid.IntRange(1, 4).Draw(t, "workers")
			q.locked(func(instant) { q.setLimit(m.limit) })
		},
		"": func(t *rapid.T) {
			m.pass(0)
			q.locked(func(instant) {
				require.Equal(t, m.takes, q.takes)
				require.Equal(t, m.busy, q.busy)
				m.takes, q.takes = nil, nil
			})
			require.NoError(t, q.check(len(m.entries)))
		},
	}
}

func TestQueueAgreesWithASortedSlice(t *testing.T) {
	delays := queueDelays()
	checkSeeded(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			q := newBareQueue(rapid.IntRange(1, 4).Draw(t, "workers"))
			defer q.close()
			q.useShards(rapid.IntRange(1, 4).Draw(t, "shards"))
			q.smallHeap = rapid.SampledFrom([]int{0, 1, smallHeap}).Draw(t, "small heap")
			q.idleTimeout = rapid.OneOf(rapid.Just(time.Duration(0)), delays).Draw(t, "idle timeout")
			r := queueTrial{q, queueModel{now: q.start, limit: q.limit}, delays}
			if len(q.used) == 1 && rapid.Bool().Draw(t, "large wheel") {
				r.offer(t, smallWheel+smallHeap+maxHoles)
			}
			t.Repeat(r.steps())
		})
	})
}

func TestOneOfManyIdleWorkersWaitsOnATimer(t *testing.T) {
	const workers = 8
	withBareQueue(t, workers, func(t *testing.T, q *bareQueue) {
		q.stayBusy = true
		q.put(make([]time.Duration, workers)...)
		q.locked(func(instant) { q.stayBusy = false })
		for range workers {
			q.proceed <- struct{}{}
		}
		synctest.Wait()

		// timers asks the timers themselves, which stops those of the followers.
		timers := func() (running int) {
			q.locked(func(instant) {
				for w := q.followers; w != nil; w = w.next {
					if w.timer.Stop() {
						running++
					}
				}
				if q.leader != nil {
					running++
				}
				assert.Equal(t, workers, q.workers)
			})
			return running
		}
		assert.Zero(t, timers())
		q.put(30*ms, 10*ms, 20*ms)
		for range 3 {
			assert.Equal(t, 1, timers())
			advance(10 * ms)
		}
		assert.Zero(t, timers())
		assert.Equal(t, []queueTake{{10, q.at(10 * ms)}, {11, q.at(20 * ms)}, {9, q.at(30 * ms)}}, q.takes[workers:])
	})
}

func TestLeaderIsDisturbedOnlyForAnEarlierDeadline(t *testing.T) {
	withBareQueue(t, 1, func(t *testing.T, q *bareQueue) {
		head := q.put(20 * ms)[0].task
		q.edit(head, func() { q.remove(head) })
		q.put(30 * ms)
		q.locked(func(instant) { assert.Equal(t, q.at(20*ms), q.leaderAt) })
		q.put(10 * ms)
		q.locked(func(instant) { assert.Equal(t, q.at(10*ms), q.leaderAt) })

		advance(time.Second)
		assert.Equal(t, []queueTake{{3, q.at(10 * ms)}, {2, q.at(30 * ms)}}, q.takes)
	})
}

func TestLeaderWhoseTimerIsDueIsLeftAlone(t *testing.T) {
	withBareQueue(t, 1, func(t *testing.T, q *bareQueue) {
		q.put(10 * ms)
		q.locked(func(instant) {
			q.signal(q.at(10 * ms)) // as a call that gets the lock just before the leader does
			assert.NotNil(t, q.leader)
			assert.Zero(t, q.coming)
		})
		advance(time.Second)
		assert.Equal(t, []queueTake{{1, q.at(10 * ms)}}, q.takes)
	})
}

func TestTimerThatFiredDuringARunIsNotTakenForALateOne(t *testing.T) {
	withBareQueue(t, 1, func(t *testing.T, q *bareQueue) {
		q.stayBusy = true
		q.put(10 * ms)
		q.put(0)
		advance(20 * ms)
		q.locked(func(instant) { q.stayBusy = false })
		q.put(ms)
		q.proceed <- struct{}{}
		synctest.Wait()
		q.put(0)
		q.put(1)
		advance(time.Second)
		want := []queueTake{{1, q.at(20 * ms)}, {4, q.at(20 * ms)}, {5, q.at(20*ms + 1)}, {3, q.at(21 * ms)}}
		assert.Equal(t, want, q.takes[1:])
	})
}

func TestLongWaitEndsEarlyAndThenOnTime(t *testing.T) {
	withBareQueue(t, 1, func(t *testing.T, q *bareQueue) {
		q.put(time.Minute)
		q.locked(func(instant) { assert.Equal(t, q.at(time.Minute-coarseLead), q.ringsAt) })
		advance(time.Hour)
		assert.Equal(t, []queueTake{{1, q.at(time.Minute)}}, q.takes)
	})
}

func TestWorkerStartsOnlyWhenNoneIsFree(t *testing.T) {
	withBareQueue(t, 3, func(t *testing.T, q *bareQueue) {
		q.stayBusy = true
		q.put(forever)
		assert.Zero(t, q.workers)
		q.put(10*ms, 20*ms, 30*ms, 40*ms)
		for _, want := range []int{1, 2, 3, 3, 3} {
			q.locked(func(instant) { assert.Equal(t, want, q.workers) })
			advance(10 * ms)
		}
		assert.Len(t, q.takes, 3)
	})
}

func TestLastWorkerRetiresOnceTheTaskThatItStayedForIsRemoved(t *testing.T) {
	for _, shards := range []int{1, 2} {
		withBareQueue(t, 1, func(t *testing.T, q *bareQueue) {
			q.useShards(shards)
			q.idleTimeout = time.Second
			task := q.put(time.Hour)[0].task
			advance(time.Minute)
			q.edit(task, func() {
				assert.Equal(t, 1, q.workers)
				q.remove(task)
			})
			advance(time.Second)
			q.locked(func(instant) { assert.Zero(t, q.workers, "with %d shards", shards) })
		})
	}
}

func TestDenseDeadlinesShareAWakeUpThatIsPutOffByABoundedGap(t *testing.T) {
	withBareQueue(t, 1, func(t *testing.T, q *bareQueue) {
		q.put(0)
		q.locked(func(now instant) { q.wokeAt, q.taken = now, 1_000_000 }) // as after a real timer
		q.put(1, 2, maxGap+1, time.Second)
		advance(time.Minute)
		want := []queueTake{{2, q.at(maxGap)}, {3, q.at(maxGap)}, {4, q.at(maxGap + 2*gapPerTask)}, {5, q.at(time.Second)}}
		assert.Equal(t, want, q.takes[1:])
	})
}

func TestFarTasksReachTheHeapEarlyAndInSlices(t *testing.T) {
	withBareQueue(t, 0, func(t *testing.T, q *bareQueue) {
		const n, due = 10 * sliceLen, instant(time.Hour)
		q.useShards(3)
		q.smallHeap = 0
		for range n {
			q.add(due, 0)
		}
		require.Empty(t, q.heap)

		var moved []*Task
		for _, sh := range q.used {
			sh.trail = &moved
		}
		for now := q.next(); now < due; now = max(now, q.next()) {
			moved = nil
			require.Nil(t, q.peek(now))
			require.LessOrEqual(t, len(moved), sliceLen)
			require.NoError(t, q.check(n))
		}
		assert.Len(t, q.heap, n)
		assert.EqualValues(t, 1, q.peek(due).seq)
	})
}

func TestFarTaskCanStayInItsBucketUnlessItComesBeforeIt(t *testing.T) {
	withBareQueue(t, 0, func(t *testing.T, q *bareQueue) {
		q.smallHeap = 0
		task := q.put(time.Minute)[0].task
		start := q.home.wheel.bucket(task.place).start
		assert.True(t, q.canStay(task, q.at(time.Hour)))
		assert.True(t, q.canStay(task, start))
		assert.False(t, q.canStay(task, start-1))
	})
}

func TestPostponedTaskIsTakenOnlyAtItsNewTimeAndThenSealed(t *testing.T) {
	for want, delay := range map[place]time.Duration{inFIFO: 0, inHeap: ms, inWheel: time.Minute} {
		withBareQueue(t, 0, func(t *testing.T, q *bareQueue) {
			if want == inWheel {
				q.useShards(2)
			}
			task := q.put(delay)[0].task
			require.Equal(t, want, min(task.place, inWheel))
			require.True(t, task.due.postpone(q.at(time.Hour)))
			q.locked(func(instant) { q.setLimit(1) })
			advance(2 * time.Hour)
			assert.Equal(t, []queueTake{{1, q.at(time.Hour)}}, q.takes)
			assert.False(t, task.due.postpone(never))
		})
	}
}

func TestTaskInTheHeapWaitsForEarlierTiesInTheWheels(t *testing.T) {
	withBareQueue(t, 0, func(t *testing.T, q *bareQueue) {
		due := instant(4) << shiftOf(2) // where a bucket of every level up to its own starts
		q.useShards(2)
		q.smallHeap = 0
		for range 6 * sliceLen {
			q.add(due, 0)
		}
		q.useShards(1)
		q.smallHeap = smallHeap
		require.Equal(t, inHeap, q.add(due, 0).task.place)

		first := q.peek(due)
		for ; first == nil; first = q.peek(due) {
			require.LessOrEqual(t, q.next(), due)
		}
		assert.EqualValues(t, 1, first.seq)
	})
}

func TestWorkThatIsDueAtOnceStaysOutOfTheHeap(t *testing.T) {
	withBareQueue(t, 0, func(t *testing.T, q *bareQueue) {
		q.useShards(3)
		for range 1000 {
			q.put(0, 0)
			advance(ms)
		}
		assert.Empty(t, q.heap)
		assert.Equal(t, 2000, q.fifo.len)
	})
}

func TestBacklogOfABurstKeepsTheHeapSmall(t *testing.T) {
	const n, window = 100_000, ms
	for _, shards := range []int{1, 4} {
		withBareQueue(t, 0, func(t *testing.T, q *bareQueue) {
			q.useShards(shards)
			rng := rand.New(rand.NewPCG(1, 2))
			for range n {
				q.add(q.at(time.Second+time.Duration(rng.Int64N(int64(window)))), q.start)
			}
			// The test is the only worker, and comes when the whole burst is overdue.
			q.lock()
			defer q.unlock()
			peak, last, now := 0, instant(0), q.at(time.Second+window)
			for range n {
				now += 50
				task, _ := q.take(new(waiter), now)
				q.unreach(task.shard())
				if task.due.get() < last {
					require.Failf(t, "out of order", "%d follows %d", task.due.get(), last)
				}
				peak, last = max(peak, len(q.heap)), task.due.get()
			}
			assert.Less(t, peak, n/100, "with %d shards", shards)
		})
	}
}

func TestWaitingForTheLockGivesAFreshTime(t *testing.T) {
	q := newBareQueue(0)
	assert.Zero(t, q.lockAt(&q.home, 0), "a free lock costs no reading")
	q.unlock()

	var got, released instant
	contend(t, &q.home, func() {
		got = q.lockAt(&q.home, 0)
		q.unlock()
	}, func() { released = q.clock.Now() })
	assert.GreaterOrEqual(t, got, released)
}

func TestWorkerThatWaitsForAShardLetsGoOfTheCentralLockAndLooksAgain(t *testing.T) {
	q := newBareQueue(0)
	q.useShards(2)
	task := q.add(1, 1).task
	found := task
	contend(t, task.shard(), func() { found = q.peek(1) }, func() {
		require.True(t, q.home.mu.TryLock())
		defer q.unlock()
		q.removeNear(task)
	})
	assert.Nil(t, found)
}

// The gap explains a little lateness. A backlog that is older needs more workers at once.
func TestDenseDeadlinesDoNotHoldWorkersBackFromABacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workers = 4
		s, err := New(workers)
		require.NoError(t, err)
		defer s.Close()
		submitAll := func(fn Func) {
			for range workers {
				_, err := s.Submit(fn)
				require.NoError(t, err)
			}
		}
		var started sync.WaitGroup
		started.Add(workers)
		submitAll(func(context.Context) error { started.Done(); started.Wait(); return nil })
		synctest.Wait()

		q := &s.queue
		q.lock()
		q.hold(true)
		q.unlock()
		submitAll(func(ctx context.Context) error { <-ctx.Done(); return nil })
		advance(10 * ms)
		q.lock()
		q.dense, q.wokeAt = true, q.clock.Now() // as after two real wake-ups in a row
		q.hold(false)
		q.unlock()
		synctest.Wait()
		assert.Len(t, s.RunningTasks(), workers)
	})
}
