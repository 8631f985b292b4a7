package scheduler

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/scheduler/scheduler/internal/cadence"
)

// A soleRun is a task in the role of its own run's context. A one-shot that can
// have only one attempt, with no deadline, then makes no garbage unless its
// function looks closely at the context. If it does, the soleRun makes a real
// run, and passes every call on to that. It needs no lock.
//
// Such a task has no further use for its sequence number once it has started, so
// Task.seq then holds the time of the start, and soleRunOver.
type soleRun Task

const soleRunOver = 1 << 63

// runsOnce reports whether t, which is about to start, can be its own context.
func (t *Task) runsOnce() bool {
	rare := t.config.rare
	_, inChain := t.values().(*lineage) // its context must be able to let go of it
	return t.config.timeout == 0 && t.cadence() == nil && !inChain &&
		rare.retry == nil && rare.cancelWith == nil
}

// taskOf returns the task of the context that a worker gave to a function.
func taskOf(ctx context.Context) *Task {
	if c, ok := ctx.(*soleRun); ok {
		return (*Task)(c)
	}
	return ctx.(*run).task.Load()
}

// made returns the real run, or nil if there is none yet.
func (c *soleRun) made() *run {
	if m := c.more.Load(); m != nil {
		return m.run.Load()
	}
	return nil
}

// run returns the real run, making it if need be.
func (c *soleRun) run() *run {
	r := c.made()
	if r == nil {
		r = &run{due: c.due.get(), started: instant(atomic.LoadUint64(&c.seq) &^ soleRunOver)}
		r.task.Store((*Task)(c))
		r.standFor(cadence.Attempt{Lead: r.due - (*Task)(c).slot()})
		if m := (*Task)(c).needMore(); !m.run.CompareAndSwap(nil, r) {
			r = m.run.Load()
		}
	}
	// end marks the task before it looks for a run, and this has made the run
	// before it looks for the mark, so at least one of the two ends the run.
	if c.isOver() && !r.isOver() {
		r.end()
	}
	return r
}

func (c *soleRun) isOver() bool { return atomic.LoadUint64(&c.seq) >= soleRunOver }

func (c *soleRun) end() {
	if atomic.AddUint64(&c.seq, soleRunOver); c.made() != nil {
		c.run()
	}
}

func (*soleRun) Deadline() (time.Time, bool) { return time.Time{}, false }

func (c *soleRun) Done() <-chan struct{} { return c.run().Done() }

func (c *soleRun) Err() error {
	if c.made() == nil && !c.isOver() {
		return nil
	}
	return c.run().Err()
}

func (c *soleRun) Value(key any) any {
	if c.made() == nil && key != (runKey{}) {
		return (*Task)(c).Value(key)
	}
	return c.run().Value(key)
}

// String keeps fmt from reading fields that other goroutines write.
func (*soleRun) String() string { return "scheduler.Run" }
