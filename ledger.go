package scheduler

import "github.com/scheduler/scheduler/internal/quota"

// This file holds the books that each shard keeps of its tasks.

// A tally is the part of a shard's account that every task changes. The shard's
// lock guards it.
type tally struct {
	unfinished         int // admitted tasks that have not ended
	accepted, canceled uint64
	lastCall           instant // when the last scheduling call to get the lock began
	awaited            bool    // termination waits for unfinished to reach 0
}

// A ledger is the rest of a shard's account. The shard's lock guards it.
type ledger struct {
	active     []*worker // those that are running this shard's tasks
	lastReturn instant   // when a run last returned

	runs, failures, missed, rejected uint64

	purse           quota.Purse
	paused, blocked bag // waiting tasks that are out of the queue
	periodic        bag // unfinished periodic tasks, wherever they are
	wallTasks       int // unfinished tasks that follow the wall clock
}

// A history is what a periodic task keeps between its runs.
type history struct {
	seq            uint64 // the task's own, which a make-up run gives up for a while
	runs, failures int    // finished attempts

	// Of the last finished attempt.
	started, returned instant
	err               error

	succeeded instant // when the last attempt that succeeded returned
	index     uint32  // in ledger.periodic
}

// deactivate takes t's worker off the list of active ones.
func (l *ledger) deactivate(t *Task) {
	n := len(l.active) - 1
	if last := l.active[n]; int(t.index) != n {
		l.active[t.index], last.task.index = last, t.index
	}
	l.active[n], l.active = nil, l.active[:n]
	if n == 0 && cap(l.active) > minHeapCap {
		l.active = nil
	}
}

// count books the attempt that w has made. h may be nil.
func (l *ledger) count(h *history, w *worker, now instant) {
	l.runs++
	l.lastReturn = now
	if w.failure != nil {
		l.failures++
	}
	if h == nil {
		return
	}
	h.runs++
	h.started, h.returned, h.err = w.started, now, nil
	switch {
	case w.failure != nil:
		h.failures++
		h.returned, h.err = w.failedAt, w.failure
	case w.end == canceled:
		h.err = w.err
	default:
		h.succeeded = now
	}
}
