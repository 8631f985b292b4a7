package scheduler

import (
	"cmp"
	"runtime"
	"slices"
)

// sweep calls begin, and if that reports true, calls visit for every task that
// is unfinished, or kept in the queue, from then until its turn. It may visit a
// task twice, and may visit one that has ended or is new.
//
// Both are called under the lock, with no task in a lane. The lock is given up
// after each slice of work, so that a million tasks delay no heartbeat.
func (s *Scheduler) sweep(begin func() bool, visit func(*Task)) {
	s.sweepMu.Lock()
	q := &s.queue
	q.mu.Lock()
	q.sweeping = true
	for set := q.lanes.Load(); set != nil; set = q.lanes.Load() {
		now := q.clock.now()
		q.drainLanes(set, now)
		q.signal(now)
		s.yield()
	}
	if begin() {
		for _, tasks := range s.gather() {
			for i, t := range tasks {
				if i%sliceLen == sliceLen-1 {
					s.yield()
				}
				visit(t)
			}
		}
	}
	q.sweeping = false
	if s.phase.Load() == draining {
		q.setLimit(s.size) // a flush may have held the workers back
	}
	if s.IsShutdown() {
		s.tryTerminate()
	}
	s.sweepMu.Unlock()
	q.unlock()
}

// yield lets a goroutine that waits for the lock have it. In a busy process
// stepping aside takes long, so no more time is given away than is kept.
func (s *Scheduler) yield() {
	q := &s.queue
	left := q.clock.now()
	if left < s.nextYield {
		q.breathe()
		return
	}
	q.unlock()
	runtime.Gosched()
	back := q.lockAt(q.clock.now())
	s.nextYield = back + (back - left)
}

// gather lists the tasks. Those that move while it works leave a trail.
func (s *Scheduler) gather() [2][]*Task {
	q := &s.queue
	n := s.unfinished() + s.kept
	q.unlock()
	var trail []*Task
	tasks := make([]*Task, 0, n+n/8)
	q.mu.Lock()

	q.trail = &trail
	for _, w := range s.workers {
		if w.run != nil {
			tasks = append(tasks, w.run.task)
		}
	}
	for _, slot := range q.heap {
		tasks = append(tasks, slot.task)
	}
	walk := func(b *bag) {
		for i := b.len; i > 0; i = min(i-1, b.len) {
			if tasks = append(tasks, *b.slot(i - 1)); len(tasks)%(8*sliceLen) == 0 {
				s.yield()
			}
		}
	}
	walk(&s.paused)
	walk(&s.blocked)
	for _, level := range q.wheel.levels {
		for i := 0; level != nil && i < wheelSlots; i++ {
			walk(&level.buckets[i].bag)
		}
	}
	q.trail = nil
	return [2][]*Task{tasks, trail}
}

// A listing collects tasks under the lock, to be sorted outside it.
type listing []listed

type listed struct {
	task  *Task
	group uint8 // running, pending, paused
	due   instant
	seq   uint64
}

func (l *listing) add(t *Task) {
	row := listed{t, 1, t.due, t.seq}
	if t.state == running {
		row.group = 0
	} else if t.place == inPaused {
		row.group = 2
	}
	*l = append(*l, row)
}

// newListing has room for all tasks, so that it need not grow under the lock.
func (s *Scheduler) newListing() listing {
	s.queue.mu.Lock()
	n, _ := s.queue.laneCounts()
	n += s.unfinished()
	s.queue.unlock()
	return make(listing, 0, n+n/8)
}

func (l listing) sorted() []*Task {
	slices.SortFunc(l, func(a, b listed) int {
		if a.group != b.group {
			return cmp.Compare(a.group, b.group)
		}
		if a.due != b.due {
			return cmp.Compare(a.due, b.due)
		}
		return cmp.Compare(a.seq, b.seq)
	})
	tasks := make([]*Task, len(l))
	for i, row := range l {
		tasks[i] = row.task
	}
	return tasks
}

// Tasks returns the unfinished tasks: the running ones, then the pending ones in
// due order, then the paused ones. The scheduler keeps working meanwhile, so a
// task that begins or ends during the call may or may not be listed.
func (s *Scheduler) Tasks() []*Task {
	list := s.newListing()
	s.sweep(func() bool { return true }, func(t *Task) {
		if !t.state.final() {
			list.add(t)
		}
	})
	tasks := list.sorted()
	seen := make(map[*Task]struct{}, len(tasks))
	return slices.DeleteFunc(tasks, func(t *Task) bool {
		n := len(seen)
		seen[t] = struct{}{}
		return len(seen) == n
	})
}
