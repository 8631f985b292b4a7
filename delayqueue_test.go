package scheduler

import (
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// A bareQueue is a delay queue with workers that only note what they take.
type bareQueue struct {
	delayQueue
	start   instant
	proceed chan struct{} // lets one busy worker go on

	// Guarded by the queue's lock.
	takes   []queueTake
	holding bool // workers stay busy after a take
	busy    int
}

type queueTake struct {
	seq uint64
	at  instant
}

func newBareQueue(workers int) *bareQueue {
	q := &bareQueue{proceed: make(chan struct{})}
	q.init(workers, func() { go q.work(&waiter{called: true}) })
	q.start = q.clock.now()
	return q
}

func (q *bareQueue) at(elapsed time.Duration) instant { return q.start.add(elapsed) }

func (q *bareQueue) work(w *waiter) {
	q.mu.Lock()
	defer q.unlock()
	q.arrive(w, q.clock.now())
	for {
		t, now := q.take(w, q.clock.now())
		if t == nil {
			return
		}
		if q.takes = append(q.takes, queueTake{t.seq, now}); q.holding {
			q.busy++
			q.unlock()
			<-q.proceed
			q.mu.Lock()
			q.busy--
		}
	}
}

// locked calls f under the lock, and lets the workers come to rest.
func (q *bareQueue) locked(f func(now instant)) {
	func() {
		q.mu.Lock()
		defer q.unlock()
		f(q.clock.now())
	}()
	synctest.Wait()
}

// put offers a task for each delay, in one hold of the lock.
func (q *bareQueue) put(delays ...time.Duration) (tasks []*Task) {
	q.locked(func(now instant) {
		for _, delay := range delays {
			t := &Task{due: now.add(delay), seq: q.nextSeq()}
			tasks = append(tasks, t)
			q.offer(t, now)
			q.signal(now)
		}
	})
	return tasks
}

func (q *bareQueue) close() {
	close(q.proceed)
	q.locked(func(instant) { q.setLimit(0) })
	q.alarm.Close()
}

func withBareQueue(t *testing.T, workers int, test func(*testing.T, *bareQueue)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		q := newBareQueue(workers)
		defer q.close()
		test(t, q)
	})
}

// A queueModel is a bareQueue as a sorted slice.
type queueModel struct {
	tasks       sortedTasks
	now         instant
	limit, busy int
	holding     bool
	takes       []queueTake
}

func (m *queueModel) pass(d time.Duration) {
	until := m.now.add(d)
	for m.tasks.due() <= until && m.busy < m.limit {
		t := m.tasks.cut(0)
		m.now = max(m.now, t.due)
		if m.takes = append(m.takes, queueTake{t.seq, m.now}); m.holding {
			m.busy++
		}
	}
	m.now = until
}

func TestQueueAgreesWithASortedSlice(t *testing.T) {
	delays := rapid.OneOf(
		rapid.Custom(func(t *rapid.T) time.Duration {
			return rapid.SampledFrom(boundaryDelays).Draw(t, "boundary") + time.Duration(rapid.IntRange(-1, 1).Draw(t, "nudge"))
		}),
		rapid.Map(rapid.Int64Min(0), func(n int64) time.Duration { return time.Duration(n) }),
	)
	checkSeeded(t, 60, 30, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := queueModel{limit: rapid.IntRange(1, 4).Draw(t, "workers")}
			q := newBareQueue(m.limit)
			defer q.close()
			m.now = q.start
			q.smallHeap = rapid.SampledFrom([]int{0, 1, smallHeap}).Draw(t, "small heap")
			q.idleTimeout = rapid.OneOf(rapid.Just(time.Duration(0)), delays).Draw(t, "idle timeout")
			change := func(f func(task *Task, now instant)) {
				which := int(rapid.Uint16().Draw(t, "which"))
				for i := range min(rapid.SampledFrom([]int{1, 1, 3, maxHoles}).Draw(t, "count"), len(m.tasks)) {
					task := m.tasks.cut(which * (i + 1) % len(m.tasks))
					q.locked(func(now instant) { f(task, now) })
				}
			}
			offer := func(t *rapid.T, n int) {
				batch := make([]time.Duration, n)
				first, spread := delays.Draw(t, "delay"), delays.Draw(t, "spread")
				rng := rand.New(rand.NewPCG(1, uint64(spread)))
				for i := range batch {
					batch[i] = modelLater(first, time.Duration(rng.Uint64N(uint64(spread)+1)))
				}
				m.tasks = append(m.tasks, q.put(batch...)...)
				slices.SortFunc(m.tasks, dueOrder)
			}
			offer(t, rapid.SampledFrom([]int{0, 0, 0, 0, smallWheel + smallHeap + maxHoles}).Draw(t, "crowd"))
			t.Repeat(map[string]func(*rapid.T){
				"offer": func(t *rapid.T) {
					offer(t, rapid.SampledFrom([]int{1, 1, 2, 5, smallHeap + 1, sliceLen + 1, q.heapRoom(instant(near)) + 1}).Draw(t, "count"))
				},
				"remove": func(*rapid.T) {
					change(func(task *Task, _ instant) {
						if q.remove(task); q.len() == 0 {
							q.release()
						}
					})
				},
				"move": func(t *rapid.T) {
					delay := delays.Draw(t, "delay")
					change(func(task *Task, now instant) {
						q.move(task, now.add(delay), now)
						m.tasks.insert(task)
					})
				},
				"pass": func(t *rapid.T) {
					d := min(delays.Draw(t, "time"), (modelHorizon-time.Duration(m.now))/4)
					advance(d)
					m.pass(d)
				},
				"hold or not": func(*rapid.T) {
					m.holding = !m.holding
					q.locked(func(instant) { q.holding = m.holding })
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
						require.Len(t, m.tasks, q.len())
						require.Equal(t, m.busy, q.busy)
						require.NoError(t, q.checkInvariants(q.busy))
						m.takes, q.takes = nil, nil
					})
				},
			})
		})
	})
}

func TestOneOfManyIdleWorkersWaitsOnATimer(t *testing.T) {
	const workers = 8
	withBareQueue(t, workers, func(t *testing.T, q *bareQueue) {
		q.holding = true
		q.put(make([]time.Duration, workers)...)
		q.locked(func(instant) { q.holding = false })
		for range workers {
			q.proceed <- struct{}{}
		}
		synctest.Wait()

		// timers asks the timers themselves, which stops those of the followers.
		timers := func() (running int) {
			q.locked(func(instant) {
				for _, w := range q.followers {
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
		q.put(millis(30, 10, 20)...)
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
		head := q.put(20 * ms)[0]
		q.locked(func(instant) { q.remove(head) })
		q.put(30 * ms)
		q.locked(func(instant) { assert.Equal(t, q.at(20*ms), q.leaderAt) })
		q.put(10 * ms)
		q.locked(func(instant) { assert.Equal(t, q.at(10*ms), q.leaderAt) })

		advance(time.Second)
		assert.Equal(t, []queueTake{{3, q.at(10 * ms)}, {2, q.at(30 * ms)}}, q.takes)
	})
}

func TestWorkerStartsOnlyWhenNoneIsFree(t *testing.T) {
	withBareQueue(t, 3, func(t *testing.T, q *bareQueue) {
		q.holding = true
		q.put(forever)
		assert.Zero(t, q.workers)
		q.put(millis(10, 20, 30, 40)...)
		for _, want := range []int{1, 2, 3, 3, 3} {
			q.locked(func(instant) { assert.Equal(t, want, q.workers) })
			advance(10 * ms)
		}
		assert.Len(t, q.takes, 3)
	})
}

func TestFarTasksReachTheHeapEarlyAndInSlices(t *testing.T) {
	withBareQueue(t, 0, func(t *testing.T, q *bareQueue) {
		const n, due = 10 * sliceLen, instant(time.Hour)
		q.smallHeap = 0
		for seq := range uint64(n) {
			q.offer(&Task{due: due, seq: seq}, 0)
		}
		require.Empty(t, q.heap)

		for now := q.next(); now < due; now = max(now, q.next()) {
			var moved []*Task
			q.trail = &moved
			require.Nil(t, q.peek(now))
			require.LessOrEqual(t, len(moved), sliceLen)
			require.NoError(t, q.wheel.checkInvariants())
		}
		assert.Len(t, q.heap, n)
		assert.Zero(t, q.peek(due).seq)
	})
}

func TestMovingAFarTaskLaterLeavesItInItsBucket(t *testing.T) {
	withBareQueue(t, 1, func(t *testing.T, q *bareQueue) {
		q.smallHeap = 0
		task := q.put(time.Minute)[0]
		q.locked(func(now instant) {
			bucket := task.place
			q.move(task, q.at(time.Hour), now)
			assert.GreaterOrEqual(t, bucket, inWheel)
			assert.Equal(t, bucket, task.place)
		})
		advance(2 * time.Hour)
		assert.Equal(t, []queueTake{{1, q.at(time.Hour)}}, q.takes)
	})
}

func TestTaskInTheHeapWaitsForEarlierTiesInTheWheel(t *testing.T) {
	withBareQueue(t, 0, func(t *testing.T, q *bareQueue) {
		due := instant(4) << shiftOf(2) // where a bucket of every level up to its own starts
		q.smallHeap = 0
		for seq := range uint64(3 * sliceLen) {
			q.offer(&Task{due: due, seq: seq}, 0)
		}
		q.heap.push(&Task{due: due, seq: 3 * sliceLen})

		first := q.peek(due)
		for ; first == nil; first = q.peek(due) {
			require.LessOrEqual(t, q.next(), due)
		}
		assert.Zero(t, first.seq)
	})
}

func TestDenseDeadlinesShareAWakeUpThatIsPutOffByABoundedGap(t *testing.T) {
	withBareQueue(t, 1, func(t *testing.T, q *bareQueue) {
		q.put(0)
		q.locked(func(now instant) { q.wokeAt, q.taken = now, 1_000_000 }) // as after a real timer
		q.put(1, 2, maxGap+1)
		advance(time.Minute)
		assert.Equal(t, []queueTake{{2, q.at(maxGap)}, {3, q.at(maxGap)}, {4, q.at(maxGap + 2*gapPerTask)}}, q.takes[1:])
	})
}

func TestBacklogStaysOutOfTheHeap(t *testing.T) {
	withBareQueue(t, 0, func(t *testing.T, q *bareQueue) {
		for range 4 * q.heapRoom(0) {
			q.put(0)
			advance(ms)
		}
		assert.Len(t, q.heap, q.heapRoom(0))
	})
}

func TestWaitingForTheLockGivesAFreshTime(t *testing.T) {
	withBareQueue(t, 0, func(t *testing.T, q *bareQueue) {
		var got instant
		for try := 0; got == 0 && try < 10_000; try++ { // until the lock was still held
			q.mu.Lock()
			go q.mu.Unlock()
			got = q.lockAt(0)
			q.mu.Unlock()
		}
		assert.Equal(t, q.start, got)
	})
}
