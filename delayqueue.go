package scheduler

import (
	"sync/atomic"
	"time"

	"github.com/scheduler/scheduler/internal/clock"
)

// How the queue works.
//
// The queue hands waiting tasks to workers in order of due time, and then of
// sequence number. A task is its own queue entry, and is in one of three places:
//
//   - the wheel of its shard, unsorted, while it is far off (wheel.go);
//   - the heap, once it is near (heap.go);
//   - the FIFO, if it was already due when it came, and came in order (fifo.go).
//
// A worker takes the earlier of the heap's head and the FIFO's, but only if it is
// earlier than every wheel's floor, before which nothing in that wheel is due.
// Between runs, workers turn the wheels, which moves tasks toward the heap. Idle
// workers wait as one leader and its followers (crew.go).
//
// Locks. Every task belongs for life to one shard (shard.go), whose lock guards
// it. One shard is home, and its lock is also the central lock, which guards the
// heap, the FIFO and the crew. Code that holds another shard's lock may wait for
// the central lock. Code that holds the central lock may only try another
// shard's. A far-off task outside home thus needs the central lock only when it
// makes its wheel need turning sooner than the workers were told.
//
// One change takes no lock: a due time that is not sealed may be raised with a
// compare-and-swap. So a task's place can be too early, but never too late. A
// worker that finds a task too early puts it back, and seals the due time of a
// task that it takes.

// An instant is a reading of the scheduler's monotonic clock.
type instant = clock.Instant

const never = clock.Never

const (
	// These decide when the heap takes a task that a wheel could hold. See heapRoom.
	smallHeap = 32
	near      = 70 * time.Millisecond
	imminent  = 3 * time.Millisecond
	atHand    = 100 * time.Microsecond

	// sliceLen is the most tasks that are moved in one hold of a lock.
	sliceLen = 128
)

// A delayQueue is the queue described above. A method that is given a task needs
// the lock of that task's shard. The others need the central lock, unless they
// take it or say otherwise.
type delayQueue struct {
	home shard

	// Guarded by the central lock.
	heap      taskHeap
	fifo      fifo
	away      visit // the earliest times of any wheel beside home's
	holds     int   // while it is positive, no task is taken
	smallHeap int
	crew

	counter atomic.Uint64 // the last sequence number, unless they come from the clock
	_       [64]byte

	// Every call reads these, so they are kept off the cache lines that calls write.
	clock       clock.Clock
	shards      atomic.Pointer[shardSet] // the shards beside home, once there are any
	spread      atomic.Bool              // new far-off tasks go to those shards
	stamped     bool                     // sequence numbers come from the clock
	idleTimeout time.Duration
}

func (q *delayQueue) init(workers int, spawn func()) {
	q.clock.Start()
	q.stamped = q.clock.AlwaysAdvances()
	q.home.wheel.visit, q.away = noVisit, noVisit
	q.smallHeap, q.limit, q.spawn = smallHeap, workers, spawn
}

// lock takes the central lock.
func (q *delayQueue) lock() { q.home.mu.Lock() }

// unlock releases the central lock.
func (q *delayQueue) unlock() { q.home.unlock() }

// join takes the central lock as well as sh's, which the caller holds.
func (q *delayQueue) join(sh *shard) {
	if sh != &q.home {
		q.home.mu.Lock()
	}
}

// leave undoes join.
func (q *delayQueue) leave(sh *shard) {
	if sh != &q.home {
		q.unlock()
	}
}

// reach takes sh's lock as well as the central lock, which the caller holds. It
// reports false if it had to let go of the central lock meanwhile.
func (q *delayQueue) reach(sh *shard) bool {
	if sh == &q.home || sh.mu.TryLock() {
		return true
	}
	q.unlock()
	sh.mu.Lock()
	q.lock()
	return false
}

// unreach undoes reach.
func (q *delayQueue) unreach(sh *shard) {
	if sh != &q.home {
		sh.mu.Unlock()
	}
}

// lockAt takes sh's lock. It returns now, or a new reading if it had to wait.
func (q *delayQueue) lockAt(sh *shard, now instant) instant {
	if sh.mu.TryLock() {
		return now
	}
	sh.mu.Lock()
	return q.clock.Now()
}

// breathe lets others have the central lock for a moment, and returns the time.
func (q *delayQueue) breathe() instant {
	q.unlock()
	return q.lockAt(&q.home, q.clock.Now())
}

// sequence returns a number that is higher than that of every call that ended
// before this one began, at now. It needs no lock. A counter would be the one cache
// line that all cores write, so the time serves instead, unless the clock can
// stand still.
func (q *delayQueue) sequence(now instant) uint64 {
	if q.stamped {
		return uint64(now)
	}
	return q.counter.Add(1)
}

// offer queues t, and makes sure that a worker will come for it.
func (q *delayQueue) offer(t *Task, due, now instant) {
	sh := t.shard()
	sh.track(t)
	if due > now && (sh != &q.home || len(q.heap) >= q.heapRoom(sh, due-now)) {
		if added, sooner := sh.wheel.add(t, due, now); added {
			if sooner {
				q.callFor(sh, now)
			}
			return
		}
	}
	q.join(sh)
	q.place(t, due, now)
	q.signal(now)
	q.leave(sh)
}

// place puts t in the FIFO, the heap or its wheel. It needs both locks, and the
// caller must go on to signal or take.
func (q *delayQueue) place(t *Task, due, now instant) {
	if due <= now && q.fifo.push(entry{due, t}) {
		return
	}
	if sh := t.shard(); len(q.heap) >= q.heapRoom(sh, due-now) {
		if added, sooner := sh.wheel.add(t, due, now); added {
			if sooner {
				q.announce(sh)
			}
			return
		}
	}
	q.heap.push(entry{due, t})
}

// heapRoom returns the size below which the heap takes a task at this distance.
// A small heap is as cheap as a wheel, and needs no buckets and no wake-ups to
// move tasks. The nearer the task, the more that counts.
func (q *delayQueue) heapRoom(sh *shard, distance instant) int {
	switch {
	case distance <= instant(atHand):
		return q.smallHeap * 12
	case distance <= instant(imminent):
		return q.smallHeap * 8
	case distance <= instant(near):
		return q.smallHeap * 4
	case sh == &q.home:
		return q.smallHeap
	}
	return 0 // in the heap, stopping it would take the central lock
}

// canStay reports whether t's place is still right with this due time.
func (q *delayQueue) canStay(t *Task, due instant) bool {
	if t.place >= inWheel {
		return due >= t.shard().wheel.bucket(t.place).start
	}
	return t.place.queued() && due >= t.due.get()
}

// remove takes t out of the queue.
func (q *delayQueue) remove(t *Task) {
	sh := t.shard()
	var emptied bool
	if t.place >= inWheel {
		sh.wheel.remove(t)
		emptied = sh.wheel.len == 0
	} else {
		q.join(sh)
		q.removeNear(t)
		emptied = len(q.heap) == 0
		q.leave(sh)
	}
	if emptied && q.idleTimeout > 0 {
		// The last worker may be staying only for t. Have it look again in good time.
		now := q.clock.Now()
		if at := now.Add(q.idleTimeout); at < sh.wheel.opens {
			sh.wheel.opens = at
			q.callFor(sh, now)
		}
	}
}

func (q *delayQueue) removeNear(t *Task) {
	if t.place == inHeap {
		q.heap.remove(t)
	} else {
		q.fifo.remove(t)
	}
}

// callFor has a worker come for sh's wheel, which needs one sooner than before.
// It needs sh's lock.
func (q *delayQueue) callFor(sh *shard, now instant) {
	q.join(sh)
	q.announce(sh)
	q.signal(now)
	q.leave(sh)
}

// announce tells workers of the times of sh's wheel. It needs both locks. Home's
// wheel needs no announcing, since workers can read it.
func (q *delayQueue) announce(sh *shard) {
	if sh != &q.home {
		q.shards.Load().visits[sh.index] = sh.wheel.visit
		q.away = q.away.earliest(sh.wheel.visit)
	}
}

// head returns the earliest entry outside the wheels. It is due never if there is none.
func (q *delayQueue) head() entry {
	first := q.heap.first()
	if q.fifo.len > 0 {
		if e := q.fifo.first(); e.before(first) {
			return e
		}
	}
	return first
}

// wheels returns the earliest times of any wheel.
func (q *delayQueue) wheels() visit { return q.away.earliest(q.home.wheel.visit) }

// next returns when a worker is next needed, to run a task or to turn a wheel.
func (q *delayQueue) next() instant {
	if q.holds > 0 {
		return never
	}
	return min(q.wheels().opens, q.head().due)
}

// hold stops workers from taking tasks until it is called again with false.
func (q *delayQueue) hold(on bool) {
	if on {
		q.holds++
	} else {
		q.holds--
		q.signal(q.clock.Now())
	}
}

// front does a bounded amount of work toward finding the earliest task, given
// the head e. If that task is due, front returns its entry, and the caller must unreach its shard.
// Otherwise the entry has no task, and there is more to do if next() <= now.
// The central lock may be released meanwhile.
func (q *delayQueue) front(e entry, now instant) entry {
	if horizon := min(now, e.due); q.wheels().opens <= horizon {
		q.turn(horizon, now)
		e = q.head()
	}
	if e.due > now || e.due >= q.wheels().floor {
		return entry{}
	}
	t, sh := e.task, e.task.shard()
	if sh == &q.home || q.reach(sh) || e == q.head() && e.due < q.wheels().floor {
		due := t.due.get()
		if due == e.due {
			return e
		}
		q.removeNear(t)
		sh.track(t)
		q.place(t, due, now)
	}
	q.unreach(sh)
	return entry{}
}

// turn moves a slice of tasks inward, from the wheel that most needs it. With a
// backlog the horizon stays behind now, so that the heap stays small.
func (q *delayQueue) turn(horizon, now instant) {
	sh, set := &q.home, q.shards.Load()
	if q.away.opens < sh.wheel.opens {
		sh = set.soonest()
	}
	q.reach(sh)
	if b := sh.wheel.survey(horizon); b != nil {
		n := min(b.len, sliceLen)
		b.prefetch(n, b.start-now < instant(imminent))
		// Finer buckets pay only for a crowd. A few tasks would each need another turn.
		few, end := b.len <= q.smallHeap && time.Duration(1)<<b.shift < atHand, b.start+1<<b.shift
		for range n {
			t := sh.wheel.pop(b)
			sh.track(t)
			if due := t.due.get(); few && due < end {
				q.heap.push(entry{due, t})
			} else {
				q.place(t, due, now)
			}
		}
		if b.len == 0 {
			sh.wheel.survey(horizon)
		}
	}
	if sh != &q.home {
		q.announce(sh)
		q.away = set.earliest()
	}
	q.unreach(sh)
}

// take blocks until a task is due, and returns it with the time. The caller then
// holds the lock of the task's shard as well. take returns nil when w should
// exit. The central lock is released while it waits.
func (q *delayQueue) take(w *waiter, now instant) (*Task, instant) {
	w.retireAt = never
	if q.idleTimeout > 0 {
		w.retireAt = now.Add(q.idleTimeout)
	}
	for q.workers <= q.limit {
		head := q.head()
		if q.holds > 0 || min(head.due, q.wheels().opens) > now {
			// The last free worker stays for as long as a task waits.
			if now >= w.retireAt && (q.next() == never || q.hasFreeWorker()) {
				break
			}
			now = q.wait(w, now)
			continue
		}
		if e := q.front(head, now); e.task != nil {
			if q.workers <= q.limit && q.holds == 0 && e.task.due.sealAt(e.due) {
				q.removeNear(e.task)
				q.relieve(e.due, now)
				return e.task, now
			}
			q.unreach(e.task.shard())
		}
		now = q.breathe()
	}
	q.retire(w, now)
	return nil, now
}

// lag returns how long the oldest due task has waited. If every worker is busy,
// it first turns the wheels as the next free one would have to.
func (q *delayQueue) lag(now instant) time.Duration {
	for {
		e := q.front(q.head(), now)
		if e.task != nil {
			q.unreach(e.task.shard())
		}
		if q.signal(now); e.task != nil {
			return time.Duration(now - e.due)
		}
		if min(q.head().due, q.wheels().floor) > now {
			return 0
		}
		q.breathe()
	}
}
