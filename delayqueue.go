package scheduler

import (
	"sync"
	"sync/atomic"
	"time"
)

// A delayQueue hands tasks to workers in due order. The heap orders what runs;
// the wheel and the lanes only hold tasks back until their time nears.
//
// Every method needs mu, which is also the scheduler's one lock. Release it
// with unlock, which does what had to wait until then.
type delayQueue struct {
	// Read without the lock, on cache lines that the lock does not dirty.
	clock clock
	lanes atomic.Pointer[laneSet]
	_     [64]byte

	mu    sync.Mutex
	seq   uint64 // the last sequence number given out, unless lanes are open
	heap  taskHeap
	wheel wheel
	crew

	smallHeap      int           // a heap below this size takes any task
	warmth         uint64        // a sink, which keeps the compiler from dropping warm's reads
	stoppedInLanes uint64        // by lanes that are gone
	trail          *[]*Task      // if set, gets every task that is placed
	sweeping       bool          // afterUnlock must wait, since the sweep holds a lock too
	afterUnlock    []func() bool // calls that may reach user code
}

const (
	// See heapRoom.
	smallHeap = 32
	near      = 70 * time.Millisecond
	imminent  = 3 * time.Millisecond

	// sliceLen bounds the tasks that are handled in one hold of the lock.
	sliceLen = 128
)

func (q *delayQueue) init(workers int, spawn func()) {
	q.clock.base = time.Now().Add(-1)
	q.wheel.floor, q.wheel.opens = never, never
	q.smallHeap, q.limit, q.spawn = smallHeap, workers, spawn
}

func (q *delayQueue) unlock() {
	if q.roused == nil && q.afterUnlock == nil {
		q.mu.Unlock()
		return
	}
	roused := q.roused
	q.roused = nil
	var calls []func() bool
	if !q.sweeping {
		calls, q.afterUnlock = q.afterUnlock, nil
	}
	q.mu.Unlock()
	if roused != nil {
		roused.poke()
	}
	for _, call := range calls {
		call()
	}
}

// breathe lets others have the lock for a moment, and returns the time.
func (q *delayQueue) breathe() instant {
	q.unlock()
	return q.lockAt(q.clock.now())
}

// lockAt takes the lock. It returns now, or a new reading if it had to wait.
func (q *delayQueue) lockAt(now instant) instant {
	if q.mu.TryLock() {
		return now
	}
	q.mu.Lock()
	return q.clock.now()
}

func (q *delayQueue) nextSeq() uint64 {
	if set := q.lanes.Load(); set != nil {
		return set.seq.Add(1)
	}
	q.seq++
	return q.seq
}

// len counts the tasks in the heap and the wheel.
func (q *delayQueue) len() int { return len(q.heap) + q.wheel.len }

// offer queues t. The caller must go on to signal or take.
func (q *delayQueue) offer(t *Task, now instant) {
	q.track(t)
	if len(q.heap) >= q.heapRoom(t.due-now) {
		// With a backlog the cursor stays behind, so the heap stays small.
		q.wheel.advance(min(now, q.heap.due()))
		if q.wheel.add(t) {
			return
		}
	}
	q.heap.push(t)
}

// heapRoom returns the size below which the heap takes a task at this distance.
// A small heap is as cheap as the wheel, and needs no buckets and no wake-ups to
// move tasks; the nearer the task, the more that counts.
func (q *delayQueue) heapRoom(distance instant) int {
	switch {
	case distance > instant(near):
		return q.smallHeap
	case distance > instant(imminent):
		return q.smallHeap * 4
	}
	return q.smallHeap * 8
}

func (q *delayQueue) track(t *Task) {
	if q.trail != nil {
		*q.trail = append(*q.trail, t)
	}
}

func (q *delayQueue) remove(t *Task) {
	if t.place == inHeap {
		q.heap.remove(t)
	} else {
		q.wheel.remove(t)
	}
}

// move gives a queued task a new due time.
func (q *delayQueue) move(t *Task, due, now instant) {
	if t.place != inHeap && q.wheel.canStay(t, due) {
		t.due = due
		return
	}
	q.remove(t)
	t.due = due
	q.offer(t, now)
	q.signal(now)
}

// outside returns when tasks outside the heap next need moving, and a time
// before which none of them is due.
func (q *delayQueue) outside() (opens, floor instant) {
	if set := q.lanes.Load(); set != nil {
		return min(q.wheel.opens, set.opens), min(q.wheel.floor, set.floor)
	}
	return q.wheel.opens, q.wheel.floor
}

// next returns when a worker is next needed, to run a task or to move some.
func (q *delayQueue) next() instant {
	opens, _ := q.outside()
	return min(opens, q.heap.due())
}

// peek moves at most one slice of tasks toward the heap, and returns the
// earliest task if it is due. If it returns nil while next() <= now, there is
// more to move.
func (q *delayQueue) peek(now instant) *Task {
	opens, floor := q.outside()
	if horizon := min(now, q.heap.due()); opens <= horizon {
		if q.wheel.opens <= horizon {
			q.turnWheel(horizon, now)
		}
		if set := q.lanes.Load(); set != nil && set.opens <= horizon {
			q.drainLanes(set, now)
		}
		_, floor = q.outside()
	}
	if due := q.heap.due(); due <= now && due < floor {
		return q.heap[0].task
	}
	return nil
}

func (q *delayQueue) turnWheel(horizon, now instant) {
	q.wheel.advance(horizon)
	b := q.wheel.survey()
	if b == nil {
		return
	}
	n := min(b.len, sliceLen)
	q.warmth += warm(&b.bag, n, b.start-horizon <= 1<<finestShift)
	for range n {
		q.offer(q.wheel.pop(b), now)
	}
	if b.len == 0 {
		q.wheel.survey()
	}
}

// take blocks until a task is due, and returns it with the time. It returns nil
// when w should exit. The lock is released while it waits.
func (q *delayQueue) take(w *waiter, now instant) (*Task, instant) {
	w.retireAt = never
	if q.idleTimeout > 0 {
		w.retireAt = now.add(q.idleTimeout)
	}
	for q.workers <= q.limit {
		if t := q.peek(now); t != nil {
			q.heap.remove(t)
			q.taken++
			q.signal(now)
			return t, now
		}
		if q.next() <= now {
			now = q.breathe()
			continue
		}
		// The last free worker stays for as long as a task waits.
		if now >= w.retireAt && (q.next() == never || q.hasFreeWorker()) {
			break
		}
		now = q.wait(w, now)
	}
	q.workers--
	if q.standDown(w); w.timer != nil {
		w.timer.Stop()
	}
	q.signal(now)
	return nil, now
}
