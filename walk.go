package scheduler

import (
	"cmp"
	"runtime"
	"slices"
)

// A walk finds tasks where they are, and moves none. It lets go of each lock after
// a slice of work, so that a million waiting tasks delay no heartbeat. Only the
// heap and the FIFO, which are small unless there is a backlog, are copied in one hold.
type walk struct {
	s         *Scheduler
	nextYield instant
}

// pause is called between slices, with no lock held. It lets other goroutines
// have the core. In a busy process that takes long, so a walk gives away no more
// time than it keeps.
func (w *walk) pause() {
	clock := &w.s.queue.clock
	if left := clock.Now(); left >= w.nextYield {
		runtime.Gosched()
		back := clock.Now()
		w.nextYield = back + (back - left)
	}
}

// gather returns every task that is unfinished throughout the call. It may
// return a task twice, and may return one that has ended or is new. No lock may
// be held.
func (w *walk) gather() []*Task {
	s := w.s
	s.walking.Lock()
	defer s.walking.Unlock()
	q := &s.queue

	// From here on, a task that gets a new place leaves a trail.
	shards, n := slices.Collect(q.allShards), 0
	trails := make([][]*Task, len(shards))
	for i, sh := range shards {
		sh.mu.Lock()
		sh.trail, n = &trails[i], n+sh.unfinished
		sh.unlock()
	}
	tasks := make([]*Task, 0, n+n/8)

	// A task leaves these two only for a new place or for a worker, so they go first.
	q.lock()
	for _, e := range q.heap {
		tasks = append(tasks, e.task)
	}
	for _, e := range q.fifo.entries[q.fifo.start:] {
		if e.task != nil {
			tasks = append(tasks, e.task)
		}
	}
	q.unlock()

	for i, sh := range shards {
		sh.mu.Lock()
		for _, worker := range sh.active {
			tasks = append(tasks, worker.task)
		}
		tasks = w.appendAll(tasks, sh, &sh.paused)
		tasks = w.appendAll(tasks, sh, &sh.blocked)
		for _, level := range sh.wheel.levels {
			for slot := 0; level != nil && slot < wheelSlots; slot++ {
				if b := level.buckets[slot]; b != nil {
					tasks = w.appendAll(tasks, sh, &b.bag)
				}
			}
		}
		sh.trail = nil
		sh.unlock()
		tasks = append(tasks, trails[i]...)
	}
	return tasks
}

// appendAll appends the tasks of b, one of sh's bags. It needs sh's lock, and
// lets go of it now and then.
func (w *walk) appendAll(tasks []*Task, sh *shard, b *bag) []*Task {
	for i := b.len; i > 0; i = min(i-1, b.len) {
		t := *b.slot(i - 1)
		if t == nil { // a hole
			continue
		}
		if tasks = append(tasks, t); len(tasks)%(8*sliceLen) == 0 {
			sh.unlock()
			tasks = slices.Grow(tasks, 8*sliceLen)
			w.pause()
			sh.mu.Lock()
		}
	}
	return tasks
}

// visit calls visit for each task, under that task's lock.
func (w *walk) visit(tasks []*Task, visit func(*Task)) {
	for slice := range slices.Chunk(tasks, sliceLen) {
		if len(slice) == sliceLen {
			w.pause()
		}
		for _, t := range slice { // as in bucket.prefetch
			runtime.KeepAlive(t.config.kind)
		}
		for _, t := range slice {
			sh := t.lock()
			visit(t)
			sh.unlock()
		}
	}
}

// A listing collects tasks under their locks, to be sorted outside them.
type listing []listed

type listed struct {
	task *Task
	rank uint8 // running, then pending, then paused
	at   instant
	seq  uint64
}

// add lists an unfinished task by when its run started, or else when it is due.
func (l *listing) add(t *Task) {
	switch {
	case t.state == running:
		*l = append(*l, listed{t, 0, t.worker().started, t.worker().seq})
	case t.is(paused):
		*l = append(*l, listed{t, 2, t.due.get(), t.seq})
	default:
		*l = append(*l, listed{t, 1, t.due.get(), t.seq})
	}
}

// addByAge lists a task by when it was first scheduled. For a periodic task that
// needs no lock.
func (l *listing) addByAge(t *Task) {
	if h := t.history(); h != nil {
		*l = append(*l, listed{task: t, seq: h.seq})
	} else {
		*l = append(*l, listed{task: t, seq: t.seq})
	}
}

// sorted returns the tasks in order. One that was listed twice alike is there once.
func (l listing) sorted() []*Task {
	slices.SortFunc(l, func(a, b listed) int {
		if a.rank != b.rank {
			return cmp.Compare(a.rank, b.rank)
		}
		if a.at != b.at {
			return cmp.Compare(a.at, b.at)
		}
		return cmp.Compare(a.seq, b.seq)
	})
	tasks := make([]*Task, 0, len(l))
	for i, row := range l {
		j := i - 1
		for j >= 0 && l[j].seq == row.seq && l[j].task != row.task {
			j--
		}
		if j < 0 || l[j].task != row.task {
			tasks = append(tasks, row.task)
		}
	}
	return tasks
}

// distinct drops each task that stands earlier in tasks too.
func distinct(tasks []*Task) []*Task {
	seen := make(map[*Task]struct{}, len(tasks))
	return slices.DeleteFunc(tasks, func(t *Task) bool {
		n := len(seen)
		seen[t] = struct{}{}
		return len(seen) == n
	})
}
