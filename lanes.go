package scheduler

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// Lanes let goroutines on several cores schedule and stop timeouts without
// meeting at the queue's lock. A set of them opens when scheduling calls contend
// for it, and laneLife later a worker drains it into the queue.
//
// A task in a lane is guarded by the lane's lock, and only a stop is done there.
// Anything else first adopts it into the queue, for good. The queue's lock is
// taken before a lane's.
type laneSet struct {
	lanes []lane
	opens instant // when draining starts
	floor instant // the lanes refuse tasks due earlier

	drained int // lanes before this one are closed and empty; guarded by the queue's lock

	_   [64]byte
	seq atomic.Uint64 // stands in for the queue's
	_   [64]byte
}

type lane struct {
	s      *Scheduler
	direct bool // this is Scheduler.home, which holds nothing
	_      [64]byte

	mu      sync.Mutex
	tasks   bag
	spare   sparePages
	stopped uint64
	set     *laneSet // the one that it is open for, or nil
	_       [64]byte
}

const laneLife = 100 * time.Millisecond

// laneHints gives each core a number that it tends to keep.
var laneHints = sync.Pool{New: func() any { return new(rand.Uint32()) }}

// fitsLane reports whether t has no business with the scheduler until it is due.
func (s *Scheduler) fitsLane(t *Task, now instant) bool {
	x := t.extras()
	if s.hooks != nil || x.cancelWith != nil {
		return false // other goroutines may know t already
	}
	return t.due-now >= instant(2*laneLife) && x.plan == nil && x.owner == nil && s.maxTasks == 0
}

// openLanes needs the lock.
func (s *Scheduler) openLanes(now instant) {
	if s.queue.lanes.Load() != nil || s.queue.sweeping || s.IsShutdown() || s.policy.KeepCanceled {
		return
	}
	if s.lanes == nil { // made once, because a task keeps its lane in memory
		s.lanes = make([]lane, 2*runtime.GOMAXPROCS(0))
		for i := range s.lanes {
			s.lanes[i].s = s
		}
	}
	set := &laneSet{lanes: s.lanes, opens: now.add(laneLife), floor: now.add(2 * laneLife)}
	set.seq.Store(s.queue.seq)
	for i := range set.lanes {
		l := &set.lanes[i]
		l.mu.Lock()
		l.set = set
		l.mu.Unlock()
	}
	s.queue.lanes.Store(set)
	s.queue.signal(now)
}

// offer admits t, which no other goroutine knows yet, unless it reports false.
func (set *laneSet) offer(t *Task, fn Func) bool {
	if t.due < set.floor {
		return false
	}
	hint := laneHints.Get().(*uint32)
	l := &set.lanes[*hint%uint32(len(set.lanes))]
	if !l.mu.TryLock() {
		*hint = rand.Uint32() // next time, try another
		l.mu.Lock()
	}
	open := l.set == set
	if open {
		t.lane, t.inLane, t.state, t.fn, t.seq = l, true, waiting, fn, set.seq.Add(1)
		l.tasks.add(t, &l.spare)
	}
	l.mu.Unlock()
	laneHints.Put(hint)
	return open
}

// stop cancels t and reports true if t is still in the lane.
func (l *lane) stop(t *Task) bool {
	l.mu.Lock()
	found := t.inLane
	if found {
		l.remove(t)
		l.stopped++
		t.settle(canceled, nil)
	}
	l.mu.Unlock()
	return found
}

func (l *lane) remove(t *Task) {
	l.tasks.remove(t, &l.spare)
	t.inLane = false
}

// adopt moves t to the queue if it is still in its lane. No signal is needed: a
// worker is due to come for the lanes before t's time.
func (q *delayQueue) adopt(t *Task) {
	l := t.lane
	l.mu.Lock()
	if t.inLane {
		l.remove(t)
		q.offer(t, q.clock.now())
	}
	l.mu.Unlock()
}

// drainLanes moves one slice of tasks to the queue, and drops the set once it
// is empty.
func (q *delayQueue) drainLanes(set *laneSet, now instant) {
	l := &set.lanes[set.drained]
	l.mu.Lock()
	l.set = nil
	for range min(l.tasks.len, sliceLen) {
		t := l.tasks.last()
		l.remove(t)
		q.offer(t, now)
	}
	if l.tasks.len == 0 {
		q.stoppedInLanes += l.stopped
		l.stopped, l.tasks, l.spare = 0, bag{}, nil
		set.drained++
	}
	l.mu.Unlock()
	if set.drained == len(set.lanes) {
		q.seq = set.seq.Load()
		q.lanes.Store(nil)
	}
}

// laneCounts returns how many tasks wait in lanes, and how many were stopped there.
func (q *delayQueue) laneCounts() (pending int, stopped uint64) {
	if set := q.lanes.Load(); set != nil {
		for i := range set.lanes {
			l := &set.lanes[i]
			l.mu.Lock()
			pending += l.tasks.len
			stopped += l.stopped
			l.mu.Unlock()
		}
	}
	return pending, stopped + q.stoppedInLanes
}
